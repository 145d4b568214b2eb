"""Panels that are used by more than one dashboard."""

from grafana_foundation_sdk.builders import stat, timeseries

from exporter.generate.grafana.panels import (
    GRAY,
    Line,
    build_graph,
    build_stat,
    build_thresholds,
    build_value_mappings,
    enable_stacking,
)
from exporter.generate.grafana.queries import (
    CRITICAL_MATCHER,
    FIRING_MATCHER,
    MIN_STABLE_RESULTS,
    RESULT_MATCHER,
    SELECTED_CHANNELS,
    SELF_MONITORING_ALERTS,
    Scope,
    filter_by_owner,
    query_over_range,
    query_rate_per_minute,
    query_total_rate,
    select_metric,
)

TOP_SERIES_COUNT = 5
# For graphs whose queries read every channel at each step.
_EXPENSIVE_QUERY_STEP = "15s"
_HEALTH_DISPLAYS = frozendict(
    {-1: ("Exporter down", "red"), 0: ("Redis down", "red"), 1: ("Up", "green"), 2: ("Alerting", "orange")}
)
# The legend and color for each value of the `age` label.
_AGE_DISPLAYS = frozendict(
    {
        "15s": ("up to 15s", "blue"),
        "1m": ("to 1m", "purple"),
        "10m": ("to 10m", "orange"),
        "1d": ("to 1d", "red"),
        "older": ("older", GRAY),
    }
)


def build_ratio_graph(title: str, description: str, *lines: Line) -> timeseries.Panel:
    full_description = (
        f"{description} Each point covers 1m, or 5m where a minute has under {MIN_STABLE_RESULTS} results. "
        "A gap means no successes or failures, or no data."
    )
    return build_graph(title, full_description, "percentunit", *lines).max(1).axis_soft_min(0.5)


def build_lowest_ratios_graph(title: str, scope: Scope, legend_label: str) -> timeseries.Panel:
    min_over_range = query_over_range("min_over_time", scope.select_ratio("realtime", "5m"))
    min_ratios = filter_by_owner(f"min by ({scope.group_labels}) ({min_over_range})")
    critical_alerts = query_over_range("last_over_time", scope.select_alerts(FIRING_MATCHER, CRITICAL_MATCHER))
    has_alerted = f"group by ({scope.group_labels}) ({critical_alerts})"
    mean_results = query_over_range("avg_over_time", scope.select_window("payrate_orders", "5m", RESULT_MATCHER))
    non_alerting = f"{min_ratios} and {scope.sum_outcomes(mean_results)} >= {MIN_STABLE_RESULTS} unless {has_alerted}"

    lowest_alerting = f"bottomk({TOP_SERIES_COUNT}, {min_ratios} and {has_alerted})"
    lowest_non_alerting = f"bottomk(1, {non_alerting})"
    next_non_alerting = f"bottomk({TOP_SERIES_COUNT}, {non_alerting}) unless {lowest_non_alerting}"
    legend = "{{" + legend_label + "}}"
    return build_ratio_graph(
        title,
        f"Red: the {TOP_SERIES_COUNT} lowest of the {legend_label}s that had a critical alert in this range. "
        f"Purple: the lowest of the others. Blue: the next {TOP_SERIES_COUNT - 1}. "
        f"Those with under {MIN_STABLE_RESULTS} results in 5m on average are drawn only if they had a critical alert.",
        Line(legend, f"{scope.query_stable_ratio('realtime')} and {lowest_alerting}", "red", width_pixels=3),
        Line(legend, f"{scope.query_significant_ratio()} and {lowest_non_alerting}", "purple"),
        Line(legend, f"{scope.query_significant_ratio()} and {next_non_alerting}", "blue", width_pixels=1),
    ).interval(_EXPENSIVE_QUERY_STEP)


def build_failure_reason_graph(legend: str) -> timeseries.Panel:
    return _build_reason_graph("Failures by reason", "payrate_failures_total", legend)


def build_decline_reason_graph(legend: str) -> timeseries.Panel:
    return _build_reason_graph("Declines by reason", "payrate_declines_total", legend)


def _build_reason_graph(title: str, counter_name: str, legend: str) -> timeseries.Panel:
    counter = SELECTED_CHANNELS.select_metric(counter_name)
    group_labels = "channel, reason"
    rate = query_rate_per_minute(counter, group_labels)
    increases = filter_by_owner(f"max by ({group_labels}) ({query_over_range('increase', counter)}) > 0")
    top_reason = f"topk(1, {increases})"
    panel = build_graph(
        f"{title}, before retries",
        f"Orders per minute, for the {TOP_SERIES_COUNT} most frequent reasons in this range. "
        "The most frequent is orange. An order that is paid later stays in this graph. "
        "The status page and the report omit it.",
        "suffix:/min",
        Line(legend, f"{rate} and {top_reason}", "orange"),
        Line(legend, f"{rate} and topk({TOP_SERIES_COUNT}, {increases}) unless {top_reason}", "purple", width_pixels=1),
    )
    return panel.axis_soft_max(20).interval(_EXPENSIVE_QUERY_STEP)


def build_health_stat() -> stat.Panel:
    """The query's value is a key of _HEALTH_DISPLAYS."""
    redis_up = f"max({select_metric('payrate_redis_up')})"
    alerting = f"2 * group({SELF_MONITORING_ALERTS}) and on () {redis_up} == 1"
    exporter_down = f"-group({select_metric('up')} == 0)"
    panel = build_stat(
        "Monitor",
        "The health of payrate itself. Alerting: a Payrate… alert is firing.",
        "none",
        f"{alerting} or {redis_up} or {exporter_down}",
    )
    return panel.thresholds(build_thresholds("red")).mappings(build_value_mappings(_HEALTH_DISPLAYS))


def build_event_age_graph() -> timeseries.Panel:
    lines = [
        Line(legend, query_total_rate("payrate_events_total", f'age="{age}"'), color, width_pixels=0)
        for age, (legend, color) in _AGE_DISPLAYS.items()
    ]
    description = "Events per minute, by age at arrival. An event that is older than a window is not counted in it."
    return enable_stacking(build_graph("Event age", description, "suffix:/min", *lines))
