"""The Channel dashboard, which shows why one channel is degraded."""

from grafana_foundation_sdk.builders import stat, table, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.models.common import BigValueColorMode, BigValueTextMode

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
    enable_stacking,
)
from exporter.generate.grafana.queries import (
    ALL_CHANNELS,
    CHANNEL_INFO,
    CHANNEL_ROWS,
    FIRING_MATCHER,
    MIN_SIGNIFICANT_RESULTS,
    RESULT_MATCHER,
    SELECTED_CHANNELS,
    SLICES,
    SUBCHANNELS,
    query_channel_rows,
    query_over_range,
    query_rate_per_minute,
)
from exporter.generate.grafana.shared_panels import (
    build_decline_reason_graph,
    build_event_age_graph,
    build_failure_reason_graph,
    build_lowest_ratios_graph,
    build_ratio_graph,
)
from exporter.generate.grafana.states import (
    COUNT_COLUMN_STYLE,
    PERCENT_COLUMN_STYLE,
    STATE_DESCRIPTIONS,
    build_channel_table,
    build_completeness_thresholds,
    build_state_column,
    build_state_mappings,
    query_state,
)

_OUTCOME_COLORS = frozendict(
    success="dark-green", fail="red", declined="blue", closed=GRAY, unknown="purple", pending="yellow"
)
_TOP_SLICE_COUNT = 20
_LATENCY_QUANTILE_COLORS = frozendict({0.5: "blue", 0.95: "purple", 0.99: "orange"})


def build_channel_dashboard() -> Dashboard:
    dashboard = build_payment_dashboard("channel", "Why is this channel in trouble?", is_single_channel=True)
    for name, severity, color in [("Pages", "critical", "red"), ("Warnings", "warning", "yellow")]:
        alerts = SELECTED_CHANNELS.select_alerts(FIRING_MATCHER, f'severity="{severity}"')
        dashboard.annotation(build_alert_annotation(name, alerts, color))
    for panel in (
        _build_state_stat().span(4),
        _build_firing_alerts_stat().span(5),
        *(stat_panel.span(3) for stat_panel in _build_window_stats()),
        _build_success_ratio_graph().span(12),
        _build_outcome_graph().span(12),
        build_failure_reason_graph("{{reason}}").span(10).height(7),
        _build_subchannel_table().span(14).height(7),
        build_decline_reason_graph("{{reason}}").no_value("No declines").span(10).height(7),
        _build_slice_table().span(14).height(7),
        _build_backup_table().span(24).height(5),
        _build_backup_ratio_graph().span(12).height(7),
        _build_subchannel_ratio_graph().span(12).height(7),
        _build_latency_graph().span(8).height(7),
        _build_stuck_order_graph().span(8).height(7),
        build_event_age_graph().span(8).height(7),
    ):
        dashboard.with_panel(panel)
    return dashboard


def _build_state_stat() -> stat.Panel:
    return (
        build_stat("State", STATE_DESCRIPTIONS, "none", query_state(SELECTED_CHANNELS, CHANNEL_ROWS))
        .mappings(build_state_mappings())
        .thresholds(build_thresholds(GRAY))
        .color_mode(BigValueColorMode.BACKGROUND_SOLID)
    )


def _build_firing_alerts_stat() -> stat.Panel:
    firing_alerts = f"group by (alertname) ({SELECTED_CHANNELS.select_alerts(FIRING_MATCHER)})"
    placeholder = f'label_replace(0 * group({CHANNEL_INFO}), "alertname", "None", "", "")'
    panel = build_stat(
        "Alerts firing",
        "The alerts of this channel and its subchannels.",
        "none",
        f"{firing_alerts} or on () {placeholder}",
        "{{alertname}}",
    )
    return panel.text_mode(BigValueTextMode.NAME).thresholds(build_thresholds(TEXT_COLOR, (1, "orange")))


def _build_window_stats() -> list[stat.Panel]:
    scope = SELECTED_CHANNELS
    completeness_stat = _build_percent_stat(
        "Complete, 5m", "The fraction of the window in which events could be counted.", scope.query_completeness("5m")
    )
    return [
        _build_percent_stat("Realtime, 5m", "success / (success + fail).", scope.query_ratio("realtime", "5m")),
        _build_percent_stat(
            "Threshold",
            "For the realtime ratio: configured, else a margin below the channel's level.",
            scope.query_threshold(),
        ),
        _build_percent_stat("Overall, 5m", "success / all outcomes.", scope.query_ratio("overall", "5m")),
        build_stat("Orders, 5m", "Orders of every outcome.", "locale", scope.query_order_count("5m")),
        completeness_stat.decimals(0).thresholds(build_completeness_thresholds()),
    ]


def _build_percent_stat(title: str, description: str, query: str) -> stat.Panel:
    return build_stat(title, description, "percentunit", query).decimals(1).no_value("-")


def _build_success_ratio_graph() -> timeseries.Panel:
    scope = SELECTED_CHANNELS
    insignificant_ratio = (
        f"{scope.query_stable_ratio('realtime')} and {scope.query_result_count('5m')} < {MIN_SIGNIFICANT_RESULTS}"
    )
    overall_ratio = (
        f"{scope.query_stable_ratio('overall')} and {scope.query_order_count('5m')} >= {MIN_SIGNIFICANT_RESULTS}"
    )
    return build_ratio_graph(
        "Success ratio against the threshold",
        "Realtime is success / (success + fail), which the PaymentChannelDegraded alert uses. "
        f"Overall is success / all outcomes. With under {MIN_SIGNIFICANT_RESULTS} results in 5m, realtime is grey.",
        Line("realtime", scope.query_significant_ratio(), "blue", width_pixels=3),
        Line("realtime, too few to judge", insignificant_ratio, GRAY, width_pixels=1),
        Line("overall", overall_ratio, "purple", width_pixels=1),
        Line("threshold", scope.query_threshold(), "red", width_pixels=1, is_dashed=True),
    )


def _build_outcome_graph() -> timeseries.Panel:
    lines = [
        Line(outcome, SELECTED_CHANNELS.query_order_count("1m", f'outcome="{outcome}"'), color, width_pixels=0)
        for outcome, color in _OUTCOME_COLORS.items()
    ]
    description = "Orders of the minute before each point, by outcome."
    return enable_stacking(build_graph("Outcomes", description, "suffix:/min", *lines))


def _build_subchannel_table() -> table.Panel:
    row_query = f"group by ({SUBCHANNELS.group_labels}) ({SUBCHANNELS.select_window('payrate_orders', '5m')})"
    return build_table(
        "Subchannels, worst first",
        f"Over 5m. Events with no subchannel count only in the channel's total. {STATE_DESCRIPTIONS}",
        "percentunit",
        row_query,
        SUBCHANNELS.group_labels,
        [
            build_state_column(SUBCHANNELS, row_query),
            Column("Subchannel", settings={"custom.minWidth": 100}),
            Column("Realtime", SUBCHANNELS.query_ratio("realtime", "5m"), PERCENT_COLUMN_STYLE),
            Column("Threshold", SUBCHANNELS.query_threshold(), PERCENT_COLUMN_STYLE),
            Column("Failed", SUBCHANNELS.query_order_count("5m", 'outcome="fail"'), COUNT_COLUMN_STYLE),
            Column("Orders", SUBCHANNELS.query_order_count("5m"), COUNT_COLUMN_STYLE),
        ],
    ).no_value("None reported")


def _query_slice_orders(*matchers: str) -> str:
    return SLICES.sum_outcomes(SLICES.select_window("payrate_slice_orders", "5m", *matchers))


def _build_slice_table() -> table.Panel:
    failure_count = _query_slice_orders('outcome="fail"')
    success_count = _query_slice_orders('outcome="success"')
    label_style = {"custom.minWidth": 100}
    return build_table(
        "Slices with the most failures",
        f"Over 5m, the {_TOP_SLICE_COUNT} values of the configured `dimensions` with the most failed orders. "
        "An order is in one value of each dimension that it has. Compare Realtime within a dimension: "
        "a large slice has many failures even if it is healthy.",
        "percentunit",
        f"topk({_TOP_SLICE_COUNT}, {failure_count} > 0)",
        SLICES.group_labels,
        [
            Column("Dimension", settings=label_style),
            Column("Value", settings=label_style),
            Column("Failed", failure_count, COUNT_COLUMN_STYLE),
            Column("Realtime", f"{success_count} / {_query_slice_orders(RESULT_MATCHER)}", PERCENT_COLUMN_STYLE),
            Column("Orders", _query_slice_orders(), COUNT_COLUMN_STYLE),
        ],
    ).no_value("No failures, or no dimensions")


def _build_latency_graph() -> timeseries.Panel:
    bucket_rates = query_rate_per_minute(SELECTED_CHANNELS.select_metric("payrate_latency_seconds_bucket"), "le")
    lines = [
        Line(f"p{quantile * 100:.0f}", f"histogram_quantile({quantile}, {bucket_rates})", color)
        for quantile, color in _LATENCY_QUANTILE_COLORS.items()
    ]
    description = "Quantiles of the results' `latency_ms`, estimated from buckets. The highest bucket bound is 60 s."
    return build_graph("Latency", description, "s", *lines).no_value("No event has latency_ms")


def _build_subchannel_ratio_graph() -> timeseries.Panel:
    panel = build_lowest_ratios_graph("Subchannels' realtime ratio", SUBCHANNELS, "subchannel")
    return panel.no_value("No busy subchannel")


def _filter_backups(query: str) -> str:
    """Keeps the series of `query` whose channel is a backup of the selected channel."""
    backup_info = query_over_range("last_over_time", SELECTED_CHANNELS.select_metric("payrate_channel_backup_info"))
    return f'{query} and on (channel) label_replace({backup_info}, "channel", "$1", "backup", "(.+)")'


def _build_backup_table() -> table.Panel:
    backup_rows = _filter_backups(query_channel_rows(ALL_CHANNELS.select_metric("payrate_channel_info")))
    description = "The channels in this channel's `backups` config key."
    return build_channel_table("Backups", description, ALL_CHANNELS, f"({backup_rows})").no_value("No backups")


def _build_backup_ratio_graph() -> timeseries.Panel:
    return build_ratio_graph(
        "Realtime ratio beside its backups",
        "This channel is blue, and its backups are purple. If they drop together, they have a common cause. "
        f"Times with under {MIN_SIGNIFICANT_RESULTS} results in 5m are omitted.",
        Line("{{channel}}", SELECTED_CHANNELS.query_significant_ratio(), "blue", width_pixels=3),
        Line("backup: {{channel}}", _filter_backups(ALL_CHANNELS.query_significant_ratio()), "purple"),
    ).no_value("Too few results, or no data")


def _build_stuck_order_graph() -> timeseries.Panel:
    total_count = f"({SELECTED_CHANNELS.query_order_count('5m')} >= {MIN_SIGNIFICANT_RESULTS})"
    lines = []
    for outcome in ("pending", "unknown"):
        outcome_count = SELECTED_CHANNELS.query_order_count("5m", f'outcome="{outcome}"')
        lines.append(Line(outcome, f"{outcome_count} / {total_count}", _OUTCOME_COLORS[outcome]))
    panel = build_graph(
        "Stuck orders",
        "The fraction of the last 5 minutes' orders that are pending or unknown. The realtime ratio excludes both. "
        f"Times with under {MIN_SIGNIFICANT_RESULTS} orders are omitted.",
        "percentunit",
        *lines,
    )
    return panel.axis_soft_max(0.5).no_value("Too few orders, or no data")
