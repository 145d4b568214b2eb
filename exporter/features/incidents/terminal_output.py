"""Prints incidents and their evidence as tables and sparklines."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import tzinfo

from exporter.console.output import NumericHeading, print_table
from exporter.counting.models import Point
from exporter.domain.durations import format_duration
from exporter.domain.escaping import escape_control_characters
from exporter.domain.outcomes import OUTCOMES, compute_success_ratios
from exporter.domain.percent import format_percent
from exporter.domain.times import format_time
from exporter.features.incidents.models import Evidence, Incident, IncidentDetails

_STATE_LABELS = frozendict(unreported="no longer reported")
_RATIO_TYPES = ("realtime", "overall")
_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_MAX_SPARKLINE_COLUMNS = 64


def print_incident_table(incidents: Sequence[Incident], now: int, timezone: tzinfo | None) -> None:
    rows = (
        [
            incident.id,
            format_time(incident.started, timezone),
            _format_incident_duration(incident, now),
            _format_state(incident),
            *incident.series,
            incident.alert,
            incident.severity,
            incident.owner,
        ]
        for incident in incidents
    )
    print_table(
        ["id", "started", NumericHeading("lasted"), "state", "channel", "subchannel", "alert", "severity", "owner"],
        rows,
    )


def print_incident_details(details: IncidentDetails, now: int, timezone: tzinfo | None) -> None:
    _print_summary(details.incident, now, timezone)
    if details.evidence is None:
        return
    if details.time_series:
        _print_sparklines(details.incident, details.time_series, details.evidence.sampled_outcome, timezone)
    _print_evidence(details.evidence, timezone)


def _format_state(incident: Incident) -> str:
    return _STATE_LABELS.get(incident.state, incident.state)


def _format_incident_duration(incident: Incident, now: int) -> str:
    end = max(now, incident.last_active_at) if incident.is_firing else incident.last_active_at
    return format_duration(end - incident.started)


def _print_summary(incident: Incident, now: int, timezone: tzinfo | None) -> None:
    series_name = "/".join(filter(None, incident.series)) or "payrate"
    print(escape_control_characters(f"{incident.alert} on {series_name}: {_format_state(incident)}"))
    print(escape_control_characters(f"Severity {incident.severity or '-'}, owner {incident.owner or '-'}"))
    end_label = "ended" if incident.ended else "last reported"
    print(
        f"Started {format_time(incident.started, timezone)}, lasted {_format_incident_duration(incident, now)}, "
        f"{end_label} {format_time(incident.last_active_at, timezone)}"
    )
    for line in ("", incident.summary, *incident.description.splitlines()):
        print(escape_control_characters(line))


def _compute_ratios(outcome_counts: Mapping[str, int]) -> dict[str, float]:
    return compute_success_ratios([outcome_counts.get(outcome, 0) for outcome in OUTCOMES])


def _group_into_columns(points: Sequence[Point]) -> tuple[range, list[Counter[str]]]:
    """Returns the start times of the sparkline's columns, and each column's outcome counts."""
    start = points[0].time - points[0].seconds
    end = points[-1].time
    # A multiple of the longest point's duration, so that every column contains a point.
    max_point_seconds = max(point.seconds for point in points)
    column_seconds = max_point_seconds * math.ceil((end - start) / (_MAX_SPARKLINE_COLUMNS * max_point_seconds))
    start_times = range(start, end, column_seconds)
    columns: list[Counter[str]] = [Counter() for _ in start_times]
    for point in points:
        columns[(point.time - start - 1) // column_seconds].update(point.counts)
    return start_times, columns


def _print_sparklines(
    incident: Incident, points: Sequence[Point], sampled_outcome: str, timezone: tzinfo | None
) -> None:
    start_times, columns = _group_into_columns(points)
    column_seconds = start_times.step
    print(f"\nFrom {format_time(start_times.start, timezone)}, {format_duration(column_seconds)} a column")

    ratio_type = "realtime" if sampled_outcome == "fail" else "overall"
    ratios = [_compute_ratios(column).get(ratio_type) for column in columns]
    known_ratios = [ratio for ratio in ratios if ratio is not None]
    ratio_range = (
        f"{format_percent(min(known_ratios))} to {format_percent(max(known_ratios))}" if known_ratios else "no results"
    )
    print(f"{ratio_type:9}{_format_sparkline(ratios)}  {ratio_range}")

    order_counts = [column.total() for column in columns]
    max_order_count = max(order_counts)
    relative_volumes = [count / max_order_count if count else None for count in order_counts]
    print(f"orders   {_format_sparkline(relative_volumes)}  up to {max_order_count}")

    markers = (
        "^" if incident.started - column_seconds <= start < incident.last_active_at else " " for start in start_times
    )
    print(f"firing   {''.join(markers)}".rstrip())


def _format_sparkline(ratios: Sequence[float | None]) -> str:
    bar_count = len(_SPARKLINE_BARS)
    return "".join(
        "·" if ratio is None else _SPARKLINE_BARS[min(int(ratio * bar_count), bar_count - 1)] for ratio in ratios
    )


def _build_count_cells(outcome_counts: Mapping[str, int]) -> list[object]:
    ratios = _compute_ratios(outcome_counts)
    ratio_cells = [format_percent(ratios.get(ratio_type)) for ratio_type in _RATIO_TYPES]
    return [*ratio_cells, *(outcome_counts.get(outcome) for outcome in OUTCOMES)]


def _print_evidence(evidence: Evidence, timezone: tzinfo | None) -> None:
    if not evidence.counts_by_window:
        print("\nIts orders had expired when it was first reported.")
        return
    count_headings = [NumericHeading(name) for name in (*_RATIO_TYPES, *OUTCOMES)]
    print(f"\nAs of {format_time(evidence.captured_at, timezone)}")
    print_table(
        ["window", *count_headings, NumericHeading("complete")],
        (
            [window, *_build_count_cells(counts), format_percent(evidence.completeness_by_window[window])]
            for window, counts in evidence.counts_by_window.items()
        ),
    )
    if evidence.reasons:
        print(f"\nThe channel's {evidence.reason_noun}s in about {evidence.detail_window}")
        print_table(["reason", NumericHeading("orders")], ([entry.reason, entry.count] for entry in evidence.reasons))
    if evidence.counts_by_subchannel:
        print(f"\nSubchannels in {evidence.detail_window}")
        print_table(
            ["subchannel", *count_headings],
            ([subchannel, *_build_count_cells(counts)] for subchannel, counts in evidence.counts_by_subchannel.items()),
        )
    if evidence.orders:
        print(f"\nSome orders in `{evidence.sampled_outcome}`")
        print_table(
            ["order", "attempt", "since"],
            ([order.order_id, order.attempt_id or "", format_time(order.time, timezone)] for order in evidence.orders),
        )
