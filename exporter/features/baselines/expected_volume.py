"""Computes a conservative estimate of a channel's orders in each hour of the week."""

from calendar import SATURDAY
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain

from exporter.domain.periods import DAYS_PER_WEEK
from exporter.domain.times import HOURS_PER_WEEK
from exporter.features.baselines.models import HOURS_PER_DAY, MIN_SAMPLE_DAYS, HourSample

_QUARTILE_COUNT = 4


def compute_expected_volumes(hours: Iterable[HourSample], fallback_hours: Iterable[HourSample]) -> list[int | None]:
    """Returns, for each hour of the week, the minimum of its estimate and those of the two adjacent hours.

    `fallback_hours` are used where `hours` give no estimate. Otherwise an hour that is in maintenance every day would
    leave its adjacent hours without a value. A value is None if there are too few samples.
    """
    volumes = _group_volumes_by_hour_of_week(hours)
    fallback_volumes = _group_volumes_by_hour_of_week(fallback_hours)
    estimates = []
    for hour_of_week in range(HOURS_PER_WEEK):
        estimate = _estimate_volume(hour_of_week, volumes)
        if estimate is None:
            estimate = _estimate_volume(hour_of_week, fallback_volumes)
        estimates.append(estimate)
    return [_get_adjacent_minimum(estimates, hour_of_week) for hour_of_week in range(HOURS_PER_WEEK)]


def _get_adjacent_minimum(estimates: list[int | None], hour_of_week: int) -> int | None:
    previous_estimate = estimates[hour_of_week - 1]
    estimate = estimates[hour_of_week]
    next_estimate = estimates[(hour_of_week + 1) % HOURS_PER_WEEK]
    if previous_estimate is None or estimate is None or next_estimate is None:
        return None
    return min(previous_estimate, estimate, next_estimate)


def _group_volumes_by_hour_of_week(hours: Iterable[HourSample]) -> dict[int, list[int]]:
    volumes = defaultdict(list)
    for _, hour_of_week, counts in hours:
        volumes[hour_of_week].append(sum(counts))
    return volumes


def _estimate_volume(hour_of_week: int, volumes: Mapping[int, list[int]]) -> int | None:
    """Returns the lowest first quartile of this hour of the day, among the same weekday and among similar days.

    Monday to Friday are similar, and so are Saturday and Sunday. If those have too few samples, all days count too.
    """
    weekday, hour_of_day = divmod(hour_of_week, HOURS_PER_DAY)
    volumes_by_weekday = [volumes.get(day * HOURS_PER_DAY + hour_of_day, []) for day in range(DAYS_PER_WEEK)]
    same_day_volumes = volumes_by_weekday[weekday]
    is_weekend = weekday >= SATURDAY
    if is_weekend and not same_day_volumes:
        # No other day predicts the volume of a Saturday or a Sunday.
        return None

    similar_days = volumes_by_weekday[SATURDAY:] if is_weekend else volumes_by_weekday[:SATURDAY]
    similar_day_volumes = list(chain.from_iterable(similar_days))
    groups = [similar_day_volumes, same_day_volumes]
    if len(similar_day_volumes) < MIN_SAMPLE_DAYS:
        all_day_volumes = list(chain.from_iterable(volumes_by_weekday))
        if len(all_day_volumes) < MIN_SAMPLE_DAYS or not similar_day_volumes:
            return None
        groups.append(all_day_volumes)
    return min(sorted(group)[len(group) // _QUARTILE_COUNT] for group in groups if group)
