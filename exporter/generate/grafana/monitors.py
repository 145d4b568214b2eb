"""The Monitors dashboard, for the monitor kinds `slow`, `top` and `spike`."""

from grafana_foundation_sdk.builders import table, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard

from exporter.counting.completeness import MIN_COMPLETENESS
from exporter.generate.grafana.base import build_base_dashboard, build_label_variable, enable_multi_select
from exporter.generate.grafana.panels import GRAPH_HEIGHT, GRAY, Column, Line, build_graph, build_table
from exporter.generate.grafana.queries import match_variables, query_over_range, select_metric
from exporter.generate.grafana.shared_panels import TOP_SERIES_COUNT

_GROUP_LABELS = "monitor, key"
_LEGEND = "{{monitor}}: {{key}}"


def build_monitors_dashboard() -> Dashboard:
    dashboard = build_base_dashboard("monitors", "Is anything slow, hit too often or spiking?")
    dashboard.with_variable(enable_multi_select(build_label_variable("monitor", select_metric("payrate_monitor_info"))))
    hits = _select_monitor_metric("payrate_monitor_events", 'outcome="hit"')
    panels: list[timeseries.Panel | table.Panel] = [
        _build_threshold_graph(
            "Slow requests, 5m",
            "The fraction of requests slower than `over`. A gap means no requests.",
            "percentunit",
            "slow",
            _select_monitor_metric("payrate_monitor_slow_ratio", 'window="5m"'),
        ),
        _build_hit_table(hits),
        _build_volume_graph(),
        _build_threshold_graph(
            "Volume against the usual",
            "The last minute's volume as a multiple of the last hour's baseline. A gap was not evaluated.",
            "suffix:×",
            "spike",
            _select_monitor_metric("monitor_key:payrate_monitor_rise:ratio1m"),
        ),
        _build_threshold_graph(
            "Hits, 5m", "A gap means that the key was not among the top keys.", "locale", "top", hits
        ),
        _build_completeness_graph(),
    ]
    for panel in panels:
        dashboard.with_panel(panel.span(12))
    return dashboard


def _select_monitor_metric(metric: str, *matchers: str) -> str:
    return select_metric(metric, match_variables("monitor"), *matchers)


def _merge_replicas(query: str, group_labels: str = _GROUP_LABELS) -> str:
    return f"max by ({group_labels}) ({query})"


def _query_threshold(monitor_kind: str) -> str:
    thresholds = _merge_replicas(_select_monitor_metric("payrate_monitor_threshold"), "monitor")
    monitor_info = _select_monitor_metric("payrate_monitor_info", f'kind="{monitor_kind}"')
    return f"{thresholds} and on (monitor) {monitor_info}"


def _query_completeness(window: str) -> str:
    selector = _select_monitor_metric("payrate_monitor_completeness_ratio", f'window="{window}"')
    return _merge_replicas(selector, "monitor")


def _query_top_keys(selector: str, key_count: int) -> str:
    return f"topk({key_count}, {_merge_replicas(query_over_range('max_over_time', selector))})"


def _select_requests(window: str) -> str:
    return _select_monitor_metric("payrate_monitor_events", 'outcome="request"', f'window="{window}"')


def _build_threshold_graph(
    title: str, description: str, unit: str, monitor_kind: str, selector: str
) -> timeseries.Panel:
    values = _merge_replicas(selector)
    top_key = _query_top_keys(selector, 1)
    next_keys = f"{_query_top_keys(selector, TOP_SERIES_COUNT)} unless {top_key}"
    return build_graph(
        title,
        f"{description} The {TOP_SERIES_COUNT} highest keys in this range; the highest is orange.",
        unit,
        Line(_LEGEND, f"{values} and {top_key}", "orange"),
        Line(_LEGEND, f"{values} and {next_keys}", "blue", width_pixels=1),
        Line("{{monitor}}: threshold", _query_threshold(monitor_kind), GRAY, width_pixels=1, is_dashed=True),
    )


def _build_hit_table(hit_selector: str) -> table.Panel:
    hit_counts = _merge_replicas(hit_selector)
    return build_table(
        "Most hits, 5m",
        "The keys with the most hits now. `payrate monitor NAME KEY` looks up any other key.",
        "locale",
        hit_counts,
        _GROUP_LABELS,
        [
            Column("Monitor"),
            Column("Key"),
            Column("Hits", hit_counts),
            Column("Threshold", f"0 * {hit_counts} + on (monitor) group_left () ({_query_threshold('top')})"),
        ],
    ).height(GRAPH_HEIGHT)


def _build_volume_graph() -> timeseries.Panel:
    top_key = _query_top_keys(_select_requests("1m"), 1)
    lines = []
    for window, window_minutes, color in [("1m", 1, "orange"), ("5m", 5, "purple"), ("1h", 60, "blue")]:
        rate = f"{_merge_replicas(_select_requests(window))} / {window_minutes}"
        is_complete = f"{_query_completeness(window)} >= {MIN_COMPLETENESS}"
        lines.append(Line(f"{_LEGEND}, {window}", f"{rate} and {top_key} and on (monitor) {is_complete}", color))
    return build_graph(
        "Request volume",
        "Requests per minute over each window, for the key with the highest volume in this range. "
        "A gap means an incomplete window.",
        "suffix:/min",
        *lines,
    )


def _build_completeness_graph() -> timeseries.Panel:
    return build_graph(
        "Completeness, 5m",
        "The fraction of the window in which events could be counted. Under 90%, no alert resolves.",
        "percentunit",
        Line("{{monitor}}", _query_completeness("5m"), "blue"),
    ).max(1)
