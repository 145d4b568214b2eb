"""Dashboard queries on exact input series, including missing and stale ones."""

import pytest

from exporter.generate.grafana.states import ChannelState
from tests.support.dashboards import PANELS, SPECIAL_CHANNEL, build_channel_series, format_selector, get_panel_query


class DashboardStateTests:
    """A subclass implements `assert_query_result(directory, series, expression, samples, at="1m")`."""

    @pytest.mark.parametrize(
        ("channel_options", "state"),
        [
            ({"success": 99, "fail": 1}, ChannelState.OK),
            ({}, ChannelState.NO_TRAFFIC),
            ({"success": 5}, ChannelState.INSUFFICIENT_RESULTS),
            ({"success": 1, "fail": 2}, ChannelState.INSUFFICIENT_RESULTS),
            ({"success": 34, "fail": 6}, ChannelState.INSUFFICIENT_RESULTS),
            ({"pending": 2}, ChannelState.INSUFFICIENT_RESULTS),
            ({"success": 890, "fail": 110}, ChannelState.AT_RISK),
            ({"success": 99, "maintenance": ""}, ChannelState.MAINTENANCE),
            ({"fail": 99, "maintenance": ""}, ChannelState.MAINTENANCE),
            ({"fail": 99, "maintenance": "bank"}, ChannelState.MAINTENANCE),
            ({"success": 99, "maintenance": "bank"}, ChannelState.OK),
            ({"fail": 99, "maintenance": "", "alert": ("firing", "critical")}, ChannelState.PAGING),
            ({"completeness": 0.5}, ChannelState.INCOMPLETE),
            ({"success": 99, "completeness": 0.5}, ChannelState.INCOMPLETE),
            ({"pending": 99}, ChannelState.NO_RESULTS),
            ({"success": 99, "alert": ("firing", "warning")}, ChannelState.WARNING),
            ({"success": 99, "is_live": False}, ChannelState.NO_DATA),
            ({"success": 99, "alert": ("pending", "critical")}, ChannelState.AT_RISK),
            ({"fail": 99, "significant_outcome": "fail"}, ChannelState.AT_RISK),
            ({"success": 99, "significant_outcome": "declined"}, ChannelState.OK),
            ({"threshold": None}, ChannelState.NO_TRAFFIC),
            ({"success": 99, "threshold": None}, ChannelState.INSUFFICIENT_RESULTS),
            ({"success": 99, "has_rules": False}, ChannelState.NO_DATA),
            ({"fail": 99, "alert": ("firing", "critical")}, ChannelState.PAGING),
        ],
    )
    @pytest.mark.integration
    def test_channel_has_one_row_with_the_expected_state(self, tmp_path, channel_options, state):
        row = {"channel": "c", "owner": "wallets"}
        self.assert_query_result(
            tmp_path,
            build_channel_series("c", **channel_options),
            f"floor({get_panel_query('Channels, worst first')})",
            [(row, state.value)],
        )

    @pytest.mark.parametrize(
        ("channel_options", "state"),
        [
            ({"success": 99}, ChannelState.OK),
            ({"success": 99, "threshold": None}, ChannelState.INSUFFICIENT_RESULTS),
            ({"fail": 99, "significant_outcome": "fail"}, ChannelState.AT_RISK),
        ],
    )
    @pytest.mark.integration
    def test_subchannel_has_one_row_with_the_expected_state(self, tmp_path, channel_options, state):
        self.assert_query_result(
            tmp_path,
            build_channel_series("c", **channel_options),
            f"floor({get_panel_query('Subchannels, worst first', 'channel', channel='c')})",
            [({"channel": "c", "subchannel": "bank"}, state.value)],
        )

    @pytest.mark.parametrize(
        ("variables", "order_count"), [({}, 111), ({"owner": "cards"}, 100), ({"channel": SPECIAL_CHANNEL}, 10)]
    )
    @pytest.mark.integration
    def test_variables_filter_and_replicas_are_deduplicated(self, tmp_path, variables, order_count):
        series = (
            build_channel_series("c", success=1)
            + build_channel_series(SPECIAL_CHANNEL, success=10)
            + build_channel_series("d", success=100, owner="cards")
        )
        self.assert_query_result(tmp_path, series, get_panel_query("Orders, 5m", **variables), [({}, order_count)])

    @pytest.mark.parametrize(("is_live", "samples"), [(True, [({}, 0)]), (False, [])])
    @pytest.mark.integration
    def test_paging_count_is_absent_without_data(self, tmp_path, is_live, samples):
        self.assert_query_result(
            tmp_path, build_channel_series("c", success=1, is_live=is_live), get_panel_query("Paging"), samples
        )

    @pytest.mark.parametrize(
        ("up", "redis_up", "status_text"), [(1, 1, "Up"), (1, 0, "Redis down"), (0, "stale", "Exporter down")]
    )
    @pytest.mark.integration
    def test_monitor_panel_names_the_component_that_is_down(self, tmp_path, up, redis_up, status_text):
        metric_values = {"up": up, "payrate_redis_up": redis_up}
        series = [
            {"series": format_selector(metric, job="j"), "values": f"1 {value}"}
            for metric, value in metric_values.items()
        ]
        mappings = [mapping["options"] for mapping in PANELS["overview/Monitor"]["fieldConfig"]["defaults"]["mappings"]]
        [value] = [mapping["from"] for mapping in mappings if mapping["result"]["text"] == status_text]
        self.assert_query_result(tmp_path, series, get_panel_query("Monitor"), [({}, value)])

    @pytest.mark.parametrize(("last_value", "samples"), [("20", [({}, 1)]), ("stale", [])])
    @pytest.mark.integration
    def test_failures_leave_a_gap_when_data_stops(self, tmp_path, last_value, samples):
        failures = {
            "series": format_selector("payrate_failures_total", job="j", channel="c"),
            "values": f"0 10 {last_value}",
        }
        expression = get_panel_query("Failures by reason, before retries")
        self.assert_query_result(
            tmp_path, [*build_channel_series("c"), failures], f"count({expression})", samples, at="2m"
        )
