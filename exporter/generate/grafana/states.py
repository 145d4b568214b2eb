"""The state of a channel or subchannel, and the table that lists channels by state."""

from enum import IntEnum

from grafana_foundation_sdk.builders import dashboard, table
from grafana_foundation_sdk.models.dashboard import ValueMapping

from exporter.generate.grafana.base import format_dashboard_url
from exporter.generate.grafana.panels import (
    COLORED_CELL_STYLE,
    COLORED_TEXT_STYLE,
    GRAY,
    TEXT_COLOR,
    Column,
    build_table,
    build_thresholds,
    build_value_mappings,
)
from exporter.generate.grafana.queries import (
    CHANNEL_LEVEL_MATCHER,
    CRITICAL_MATCHER,
    FIRING_MATCHER,
    MIN_CONCLUSIVE_RESULTS,
    MIN_SIGNIFICANT_RESULTS,
    Scope,
)


class ChannelState(IntEnum):
    """Ordered by increasing severity."""

    OK = 0
    NO_TRAFFIC = 1
    INSUFFICIENT_RESULTS = 2
    MAINTENANCE = 3
    INCOMPLETE = 4
    NO_DATA = 5
    NO_RESULTS = 6
    WARNING = 7
    AT_RISK = 8
    PAGING = 9


MIN_COMPLETENESS_RATIO = 0.9
STATE_DESCRIPTIONS = (
    "Paging, Warning: a critical or a warning alert is firing. "
    "At risk: a critical alert is pending, or the realtime ratio is significantly below the threshold. "
    "No results: orders, but no success or failure, in 5m. "
    f"Incomplete: events could be counted for under {MIN_COMPLETENESS_RATIO:.0%} of the last minute. "
    f"Too few to judge: under {MIN_SIGNIFICANT_RESULTS} results in 5m, "
    "a drop that is not statistically significant, or no threshold yet. "
    "No data: the exporter, Redis or the rules are missing."
)
PERCENT_COLUMN_STYLE = frozendict({"decimals": 1, "custom.width": 115})
COUNT_COLUMN_STYLE = frozendict({"unit": "locale", "decimals": 0, "custom.width": 100})


def build_state_mappings() -> list[ValueMapping]:
    return build_value_mappings(
        {
            ChannelState.PAGING: ("Paging", "dark-red"),
            ChannelState.AT_RISK: ("At risk", "orange"),
            ChannelState.NO_DATA: ("No data", "purple"),
            ChannelState.WARNING: ("Warning", "yellow"),
            ChannelState.NO_RESULTS: ("No results", "yellow"),
            ChannelState.INCOMPLETE: ("Incomplete", "purple"),
            ChannelState.MAINTENANCE: ("Maintenance", "dark-blue"),
            ChannelState.INSUFFICIENT_RESULTS: ("Too few to judge", GRAY),
            ChannelState.NO_TRAFFIC: ("No traffic", GRAY),
            ChannelState.OK: ("OK", "dark-green"),
        }
    )


def build_completeness_thresholds() -> dashboard.ThresholdsConfig:
    return build_thresholds("orange", (MIN_COMPLETENESS_RATIO, TEXT_COLOR))


def query_state(scope: Scope, row_query: str) -> str:
    """Each row's state plus half of its failure ratio, so that one sort key orders the rows by both."""
    group_labels = scope.group_labels
    state_query = "\n  or ".join(
        f"{state.value} * group by ({group_labels}) ({condition})"
        for state, condition in _list_state_conditions(scope, row_query)
    )
    fraction = f"(1 - {scope.query_ratio('realtime', '5m')}) / 2 or 0 * group by ({group_labels}) ({row_query})"
    return f"(({state_query})\n + ({fraction}))\n * on ({group_labels}) group_left (owner) ({row_query})"


def _list_state_conditions(scope: Scope, row_query: str) -> list[tuple[ChannelState, str]]:
    """The first matching condition sets the state. The default is NO_DATA, so that missing data is never OK."""
    ratio = scope.query_ratio("realtime", "5m")
    threshold = scope.query_threshold()
    order_count = scope.query_order_count("5m")
    result_count = scope.query_result_count("5m")
    is_low = f"{ratio} < {threshold}"
    # The rules do not test a subchannel that fails together with its channel.
    is_significantly_low = (
        f"{scope.select_significant_failures(scope.level_matcher)} "
        f"or {is_low} and on (channel) {scope.select_significant_failures(CHANNEL_LEVEL_MATCHER)}"
    )
    # A new series has no threshold until it has a reference. The recording shows that the rules are evaluated.
    is_awaiting_threshold = (
        f"{order_count} and on (channel) {scope.select_metric('channel:payrate_channel_info:max')} unless {threshold}"
    )
    any_maintenance = scope.select_metric("payrate_maintenance_ratio", 'window="5m"')
    channel_maintenance = scope.select_metric("payrate_maintenance_ratio", 'window="5m"', CHANNEL_LEVEL_MATCHER)
    is_in_maintenance = (
        f"{order_count} and on (channel) {channel_maintenance} "
        f"or {any_maintenance} and on ({scope.group_labels}) {is_low}"
    )
    is_incomplete = f"{scope.query_completeness('1m')} < {MIN_COMPLETENESS_RATIO}"
    return [
        (ChannelState.PAGING, scope.select_alerts(FIRING_MATCHER, CRITICAL_MATCHER)),
        (ChannelState.AT_RISK, scope.select_alerts(CRITICAL_MATCHER)),
        (ChannelState.MAINTENANCE, is_in_maintenance),
        (ChannelState.AT_RISK, f"{is_significantly_low} or {is_low} and {result_count} >= {MIN_CONCLUSIVE_RESULTS}"),
        (ChannelState.WARNING, scope.select_alerts(FIRING_MATCHER)),
        (ChannelState.NO_RESULTS, f"{order_count} >= {MIN_SIGNIFICANT_RESULTS} unless {ratio}"),
        (ChannelState.INCOMPLETE, f"{order_count} and on (channel) {is_incomplete}"),
        (ChannelState.NO_TRAFFIC, f"{order_count} == 0"),
        (ChannelState.INSUFFICIENT_RESULTS, f"{result_count} < {MIN_SIGNIFICANT_RESULTS} or {is_low}"),
        (ChannelState.INSUFFICIENT_RESULTS, is_awaiting_threshold),
        (ChannelState.OK, f"{ratio} >= {threshold}"),
        (ChannelState.NO_DATA, row_query),
    ]


def build_state_column(scope: Scope, row_query: str) -> Column:
    style = {"mappings": build_state_mappings(), "custom.align": "center", "custom.width": 140, **COLORED_CELL_STYLE}
    return Column("State", query_state(scope, row_query), style)


def build_channel_table(title: str, description: str, scope: Scope, row_query: str) -> table.Panel:
    channel_url = format_dashboard_url("channel", "var-channel=${__value.raw:percentencode}")
    links = [{"title": "Open this channel", "url": channel_url}]
    completeness_style = {
        **PERCENT_COLUMN_STYLE,
        "decimals": 0,
        "thresholds": build_completeness_thresholds().build(),
        **COLORED_TEXT_STYLE,
    }
    columns = [
        build_state_column(scope, row_query),
        Column("Channel", settings={"custom.minWidth": 220, "custom.filterable": True, "links": links}),
        Column("Owner", settings={"custom.filterable": True}),
        Column("Realtime 1m", scope.query_ratio("realtime", "1m"), PERCENT_COLUMN_STYLE),
        Column("Realtime 5m", scope.query_ratio("realtime", "5m"), PERCENT_COLUMN_STYLE),
        Column("Threshold", scope.query_threshold(), PERCENT_COLUMN_STYLE),
        Column("Overall 5m", scope.query_ratio("overall", "5m"), PERCENT_COLUMN_STYLE),
        Column("Orders 5m", scope.query_order_count("5m"), COUNT_COLUMN_STYLE),
        Column("Complete 5m", scope.query_completeness("5m"), completeness_style),
    ]
    return build_table(title, f"{description} {STATE_DESCRIPTIONS}", "percentunit", row_query, "channel", columns)
