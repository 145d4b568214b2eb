"""The Pipeline dashboard, which shows whether the counts are complete and current."""

from grafana_foundation_sdk.builders import stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard

from exporter.counting.record_retention import MAX_MEMORY_USAGE_RATIO
from exporter.domain.durations import HOUR
from exporter.generate.grafana.base import build_alert_annotation, build_payment_dashboard
from exporter.generate.grafana.panels import (
    GRAY,
    TEXT_COLOR,
    Column,
    Line,
    build_graph,
    build_stat,
    build_table,
    build_thresholds,
)
from exporter.generate.grafana.processes import build_process_panels
from exporter.generate.grafana.queries import (
    SELECTED_CHANNELS,
    SELF_MONITORING_ALERTS,
    filter_by_owner,
    query_increase,
    query_over_range,
    query_rate_per_minute,
    query_total_rate,
    select_metric,
)
from exporter.generate.grafana.shared_panels import build_event_age_graph, build_health_stat
from exporter.generate.grafana.states import build_completeness_thresholds

_LAG_WARNING_SECONDS = 15
_TOP_LATE_CHANNEL_COUNT = 3
_SOURCE_LAG = f"max by (source) ({select_metric('payrate_source_lag_seconds')})"
_REJECTED_EVENTS = select_metric("payrate_rejected_events_total")
_LATE_EVENTS = SELECTED_CHANNELS.select_metric("payrate_late_events_total")


def build_pipeline_dashboard() -> Dashboard:
    dashboard = build_payment_dashboard("pipeline", "Can I trust these numbers?")
    dashboard.annotation(build_alert_annotation("Alerts", SELF_MONITORING_ALERTS, "red"))
    for stat_panel in _build_summary_stats():
        dashboard.with_panel(stat_panel.span(4))
    panels: list[timeseries.Panel | table.Panel] = [
        _build_lag_graph(),
        _build_completeness_graph(),
        build_event_age_graph(),
        _build_late_event_graph(),
        _build_too_old_event_graph(),
        _build_rejected_event_graph(),
        _build_unrecognized_status_table(),
        _build_unusable_field_table(),
        _build_correction_graph(),
    ]
    for panel in panels:
        dashboard.with_panel(panel.span(8).height(7))
    for panel in (
        _build_retention_graph(),
        _build_record_graph(),
        _build_redis_memory_graph(),
        _build_scrape_duration_graph(),
    ):
        dashboard.with_panel(panel.span(6).height(7))
    for panel in build_process_panels():
        dashboard.with_panel(panel.height(7))
    return dashboard


def _query_min_completeness(window: str) -> str:
    return f"min({filter_by_owner(SELECTED_CHANNELS.query_completeness(window))})"


def _build_summary_stats() -> list[stat.Panel]:
    exporter_stat = build_stat(
        "Exporters up",
        "Replicas whose last scrape succeeded and could read Redis.",
        "none",
        f"sum({select_metric('payrate_redis_up')} or on (instance) 0 * {select_metric('up')})",
    )
    completeness_stat = build_stat(
        "Least complete, 5m",
        "The lowest fraction of the window in which a selected channel's events could be counted.",
        "percentunit",
        _query_min_completeness("5m"),
    )
    lag_stat = build_stat("Longest lag", "The lag of the slowest source.", "s", f"max({_SOURCE_LAG})")
    return [
        build_health_stat(),
        exporter_stat.thresholds(build_thresholds("red", (1, TEXT_COLOR))),
        completeness_stat.decimals(0).thresholds(build_completeness_thresholds()),
        lag_stat.thresholds(build_thresholds(TEXT_COLOR, (_LAG_WARNING_SECONDS, "orange"))),
        _build_error_count_stat(
            "Rejected, 5m",
            "Events that were rejected, from any source.",
            query_increase(_REJECTED_EVENTS, "source, cause", "5m"),
        ),
        _build_error_count_stat(
            "Late, 5m",
            "The selected channels' events that were over 10 minutes old at arrival.",
            filter_by_owner(query_increase(_LATE_EVENTS, "channel", "5m")),
        ),
    ]


def _build_error_count_stat(title: str, description: str, query: str) -> stat.Panel:
    panel = build_stat(title, description, "locale", f"round(sum({query}))")
    return panel.thresholds(build_thresholds(TEXT_COLOR, (1, "orange")))


def _build_lag_graph() -> timeseries.Panel:
    return build_graph(
        "Source lag",
        "The lag of each source. While no sidecar reads a source, the time since its last read.",
        "s",
        Line("{{source}}", _SOURCE_LAG, "blue"),
    ).axis_soft_max(_LAG_WARNING_SECONDS)


def _build_completeness_graph() -> timeseries.Panel:
    coverage = select_metric("payrate_source_coverage_ratio", 'window="1m"')
    return build_graph(
        "Completeness, 1m",
        "The fraction of each minute in which a source was read without lag, and the minimum over the selected "
        "channels. Under 90%, only a severe outage raises a critical alert.",
        "percentunit",
        Line("least complete channel", _query_min_completeness("1m"), "orange", is_dashed=True),
        Line("{{source}}", f"min by (source) ({coverage})", "blue"),
    ).max(1)


def _build_late_event_graph() -> timeseries.Panel:
    increases = filter_by_owner(f"max by (channel) ({query_over_range('increase', _LATE_EVENTS)}) > 0")
    top_channels = f"topk({_TOP_LATE_CHANNEL_COUNT}, {increases})"
    return build_graph(
        "Late events",
        "Events per minute that were over 10 minutes old, in total and for the top "
        f"{_TOP_LATE_CHANNEL_COUNT} channels in this range.",
        "suffix:/min",
        Line("all", query_total_rate("payrate_late_events_total"), GRAY),
        Line("{{channel}}", f"{query_rate_per_minute(_LATE_EVENTS, 'channel')} and {top_channels}", "orange"),
    )


def _build_rejected_event_graph() -> timeseries.Panel:
    rate = query_rate_per_minute(_REJECTED_EVENTS, "source, cause")
    has_rejections = f"{query_over_range('increase', _REJECTED_EVENTS)} > 0"
    return build_graph(
        "Rejected events",
        "Rejected events per minute, by source and cause. `payrate rejects` shows a sample.",
        "suffix:/min",
        Line("all", f"sum({rate})", GRAY),
        Line("{{source}}: {{cause}}", f"{rate} and on (source, cause) {has_rejections}", "red"),
    )


def _build_too_old_event_graph() -> timeseries.Panel:
    counter = SELECTED_CHANNELS.select_metric("payrate_too_old_events_total")
    # The total, because a rate would miss the events with which the counter first appears.
    return build_graph(
        "Events too old to count, in all",
        "Each channel's total of events that were older than the retention in effect. They are in no count. "
        "A flat line means that no more are arriving.",
        "locale",
        Line("{{channel}}", filter_by_owner(f"max by (channel) ({counter})"), "red"),
    ).no_value("None reported")


def _build_unrecognized_status_table() -> table.Panel:
    return _build_counter_table(
        "Unrecognized statuses",
        "Events with a status that is not mapped: they count as unknown. A status expires a day after its last event.",
        "payrate_unrecognized_status_total",
        "status",
    )


def _build_unusable_field_table() -> table.Panel:
    return _build_counter_table(
        "Unusable fields",
        "Events that were counted without a dimension, amount or latency, because its value was unusable. "
        "`payrate explain` gives the cause.",
        "payrate_unusable_fields_total",
        "field",
    )


def _build_counter_table(title: str, description: str, counter_name: str, label: str) -> table.Panel:
    counter = SELECTED_CHANNELS.select_metric(counter_name)
    group_labels = f"channel, {label}"
    totals = f"({filter_by_owner(f'max by ({group_labels}) ({counter})')})"
    label_style = {"custom.minWidth": 100}
    count_style = {"custom.width": 80}
    return build_table(
        title,
        description,
        "locale",
        totals,
        group_labels,
        [
            Column("Channel", settings=label_style),
            Column(label.title(), settings=label_style),
            Column("In 5m", f"round({query_increase(counter, group_labels, '5m')})", count_style),
            Column("In all", totals, count_style),
        ],
    ).no_value("None reported")


def _build_retention_graph() -> timeseries.Panel:
    configured_retention = f"max({select_metric('payrate_configured_order_retention_seconds')})"
    return build_graph(
        "Order retention",
        "The age up to which every order has its record, so that resends and corrections count exactly. It falls "
        "under `order_retention` at `limits.order_records`, or when Redis nears its memory limit.",
        "suffix:h",
        Line("in effect", f"min({select_metric('payrate_order_retention_seconds')}) / {HOUR}", "blue"),
        Line("configured", f"{configured_retention} / {HOUR}", "orange", width_pixels=1, is_dashed=True),
    )


def _build_record_graph() -> timeseries.Panel:
    return build_graph(
        "Order records",
        "Orders that have a record, in all channels. Past `limits.order_records`, the oldest are deleted.",
        "short",
        Line("records", f"max({select_metric('payrate_order_records')})", "blue"),
    )


def _build_correction_graph() -> timeseries.Panel:
    return build_graph(
        "Corrections and duplicates",
        "Corrections change an order's result. Duplicates change nothing. "
        "Ignored events have a status that maps to `ignore`.",
        "suffix:/min",
        Line("corrections", query_total_rate("payrate_corrections_total"), "orange"),
        Line("duplicates", query_total_rate("payrate_duplicate_events_total"), "blue"),
        Line("ignored", query_total_rate("payrate_ignored_events_total"), GRAY),
    )


def _build_redis_memory_graph() -> timeseries.Panel:
    memory_limit = f"max({select_metric('payrate_redis_memory_limit_bytes')}) > 0"
    return build_graph(
        "Redis memory",
        f"Redis's memory usage, and its `maxmemory` if set. Above {MAX_MEMORY_USAGE_RATIO:.0%} of that, "
        "the oldest order records are deleted. A gap means that no exporter could read Redis.",
        "bytes",
        Line("used", f"max({select_metric('payrate_redis_memory_bytes')})", "blue"),
        Line("limit", memory_limit, "red", width_pixels=1, is_dashed=True),
    )


def _build_scrape_duration_graph() -> timeseries.Panel:
    return build_graph(
        "Scrape time",
        "For each replica. The Redis timeout is 60% of the scrape timeout: 3 s of the default 5 s.",
        "s",
        Line("{{instance}}", f"max by (instance) ({select_metric('scrape_duration_seconds')})", "blue", width_pixels=1),
    ).axis_soft_max(0.5)
