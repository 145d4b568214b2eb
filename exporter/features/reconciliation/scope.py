"""Determines the day, hours and outcomes for which a reference file is authoritative. No I/O."""

from collections import Counter
from datetime import UTC, date, tzinfo

from exporter.config.schema import Config
from exporter.counting.ledger import LEDGER_TTL_SECONDS, get_first_retained_hour
from exporter.domain.durations import DAY, HOUR
from exporter.domain.periods import ONE_DAY, get_day_start, get_local_date
from exporter.domain.series import Series
from exporter.domain.times import floor_to_hour, get_hour_offset_seconds
from exporter.features.history.models import FileCounts, HourlyCounts
from exporter.features.reconciliation.models import ComparisonScope, ReconciliationRequest

# Without --day, one day must have this ratio of the file's orders.
_MIN_MAIN_DAY_RATIO = 0.95
_MAX_LISTED_DAYS = 5
_MAX_AGE_SECONDS = LEDGER_TTL_SECONDS - DAY


def determine_scope(
    file_counts: FileCounts,
    request: ReconciliationRequest,
    requested_day: date | None,
    config: Config,
    now: int,
) -> ComparisonScope:
    """Raises ValueError if the file cannot be compared."""
    timezone = config.timezone or UTC
    day, other_day_order_count = _select_day(file_counts, requested_day, timezone)
    outcome_indexes = _select_outcomes(file_counts, request)
    day_start = get_day_start(day, timezone)
    day_end = get_day_start(day + ONE_DAY, timezone)
    if day_start < now - _MAX_AGE_SECONDS:
        raise ValueError(f"{day} is older than the {_MAX_AGE_SECONDS // DAY} days that the ledger keeps")
    is_rolled_up = day_start < get_first_retained_hour(timezone, now)
    is_hourly = file_counts.has_hours and not is_rolled_up

    day_hours = range(floor_to_hour(day_start + HOUR - 1, get_hour_offset_seconds(timezone, now)), day_end, HOUR)
    compared_hours = [hour for hour in day_hours if hour <= now]
    # Events count for `order_retention`, but nearly all arrive within `hold`, and a repair tolerates the rest.
    first_open_hour = now - config.window_spec.hold_seconds + 1 - (HOUR - 1)
    open_hour_count = 0
    is_provisional = False
    if not request.force and day_hours[-1] >= first_open_hour:
        is_provisional = not is_hourly or _find_first_hour(file_counts, day_start, day_end) >= first_open_hour
        if not is_provisional:
            compared_hours = [hour for hour in day_hours if hour < first_open_hour]
            open_hour_count = len(day_hours) - len(compared_hours)

    return ComparisonScope(
        day=day,
        timezone=timezone,
        day_start=day_start,
        day_end=day_end,
        final_at=day_end + config.window_spec.hold_seconds,
        outcome_indexes=outcome_indexes,
        start_times=[day_start] if is_rolled_up else compared_hours,
        is_rolled_up=is_rolled_up,
        is_hourly=is_hourly,
        open_hour_count=open_hour_count,
        is_provisional=is_provisional,
        has_dates=file_counts.has_dates,
        other_day_order_count=other_day_order_count,
    )


def select_reference_counts(file_counts: FileCounts, scope: ComparisonScope) -> dict[Series, HourlyCounts]:
    """Returns the file's counts within `scope`, for each series that has any row on that day."""
    reference_counts: dict[Series, HourlyCounts] = {}
    for channel in file_counts.counts_by_channel:
        for hour, file_hour in sorted(file_counts.read_hours(channel).items()):
            if not scope.day_start <= hour < scope.day_end:
                continue
            for subchannel, counts in file_hour.counts_by_subchannel.items():
                hourly_counts = reference_counts.setdefault(Series(channel, subchannel), {})
                if not scope.is_hourly or hour in scope.start_times:
                    hourly_counts[hour] = counts
    return dict(sorted(reference_counts.items()))


def _select_day(file_counts: FileCounts, requested_day: date | None, timezone: tzinfo) -> tuple[date, int]:
    """Returns the day to compare, and the number of the file's orders on other days."""
    order_counts = _count_orders_by_day(file_counts, timezone)
    if not order_counts:
        raise ValueError(_describe_empty_file(file_counts, requested_day))
    top_days = order_counts.most_common(_MAX_LISTED_DAYS)
    main_day, _ = top_days[0]
    day_summary = ", ".join(f"{day} ({order_count:,})" for day, order_count in sorted(top_days))
    selected_day = requested_day or main_day
    if selected_day not in order_counts:
        raise ValueError(f"it has nothing for {selected_day}; in {timezone}, its orders are on {day_summary}")
    if requested_day is None and order_counts[main_day] < _MIN_MAIN_DAY_RATIO * order_counts.total():
        raise ValueError(f"in {timezone}, its orders are on {day_summary}; choose one with --day, or check `timezone`")
    return selected_day, order_counts.total() - order_counts[selected_day]


def _count_orders_by_day(file_counts: FileCounts, timezone: tzinfo) -> Counter[date]:
    order_counts: Counter[date] = Counter()
    for hour, order_count in file_counts.count_orders_by_hour().items():
        order_counts[get_local_date(hour, timezone)] += order_count
    return order_counts


def _describe_empty_file(file_counts: FileCounts, requested_day: date | None) -> str:
    errors = file_counts.error_summary.error_messages
    if not errors:
        return "it has no orders"
    description = f"no row can be used; {errors[0]}"
    if requested_day is None and file_counts.is_first_rejection_undated:
        description += "; a file with no dates needs --day"
    return description


def _select_outcomes(file_counts: FileCounts, request: ReconciliationRequest) -> list[int]:
    outcome_indexes = file_counts.listed_outcomes
    if not outcome_indexes:
        raise ValueError("counts need a column for each outcome, such as `success`, or `status` and `count`")
    return sorted(set(request.outcome_indexes) or outcome_indexes)


def _find_first_hour(file_counts: FileCounts, day_start: int, day_end: int) -> int:
    return min(hour for hour in file_counts.count_orders_by_hour() if day_start <= hour < day_end)
