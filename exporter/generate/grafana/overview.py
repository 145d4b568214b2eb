"""The Overview dashboard, which shows the channels that are degraded now."""

from grafana_foundation_sdk.builders import stat
from grafana_foundation_sdk.builders.dashboard import Dashboard

from exporter.generate.grafana.base import build_payment_dashboard
from exporter.generate.grafana.panels import TEXT_COLOR, build_stat, build_thresholds
from exporter.generate.grafana.queries import CHANNEL_INFO, CHANNEL_ROWS, SELECTED_CHANNELS, filter_by_owner
from exporter.generate.grafana.shared_panels import (
    build_failure_reason_graph,
    build_health_stat,
    build_lowest_ratios_graph,
)
from exporter.generate.grafana.states import ChannelState, build_channel_table, query_state


def build_overview_dashboard() -> Dashboard:
    dashboard = build_payment_dashboard("overview", "Which channel is in trouble now?")
    for stat_panel in _build_summary_stats():
        dashboard.with_panel(stat_panel.span(4))
    description = "Realtime is success / (success + fail); overall is success / all outcomes."
    channel_table = build_channel_table("Channels, worst first", description, SELECTED_CHANNELS, CHANNEL_ROWS)
    return (
        dashboard.with_panel(channel_table.span(24).height(11))
        .with_panel(build_lowest_ratios_graph("Realtime ratio: paged in red", SELECTED_CHANNELS, "channel").span(12))
        .with_panel(build_failure_reason_graph("{{channel}}: {{reason}}").span(12))
    )


def _build_summary_stats() -> list[stat.Panel]:
    order_count = f"sum({filter_by_owner(SELECTED_CHANNELS.query_order_count('5m'))})"
    return [
        _build_state_count_stat(
            "Paging", "Channels with a critical alert firing.", "red", ChannelState.PAGING, ChannelState.PAGING
        ),
        _build_state_count_stat(
            "To watch",
            "Channels at risk, with a warning or with no results.",
            "orange",
            ChannelState.NO_RESULTS,
            ChannelState.AT_RISK,
        ),
        _build_state_count_stat(
            "Not judged",
            "Channels with no data, no traffic, too few results, an incomplete window or maintenance.",
            TEXT_COLOR,
            ChannelState.NO_TRAFFIC,
            ChannelState.NO_DATA,
        ),
        _build_state_count_stat(
            "OK",
            "Channels above their threshold, with enough results and no alert.",
            "green",
            ChannelState.OK,
            ChannelState.OK,
        ),
        build_stat("Orders, 5m", "Orders of every outcome in the selected channels.", "locale", order_count),
        build_health_stat(),
    ]


def _build_state_count_stat(
    title: str, description: str, color: str, min_state: ChannelState, max_state: ChannelState
) -> stat.Panel:
    states = f"floor({query_state(SELECTED_CHANNELS, CHANNEL_ROWS)})"
    # The fallback is 0 only while a channel is exported, so that missing data shows as "No data".
    query = f"count({states} >= {min_state.value} <= {max_state.value}) or 0 * count({CHANNEL_INFO})"
    return build_stat(title, description, "none", query).thresholds(build_thresholds(TEXT_COLOR, (1, color)))
