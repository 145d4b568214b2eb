"""The alerts and the dashboard panels of each example monitor."""

from tests.support.monitors import UNIQUE_IDS, MonitorHarness, make_hit_message, make_request_message


class MonitorPanelTests:
    """A subclass implements `query_panels(monitor, minute, *titles)`, which returns the values of each query."""

    def test_slow_requests_alert_until_a_whole_window_shows_recovery(self, make_harness):
        monitor = MonitorHarness(make_harness, "api_latency")
        monitor.simulate_minutes(6, lambda: [make_request_message(500) for _ in range(10)])
        monitor.simulate_minutes(3, lambda: [make_request_message(duration) for duration in [800] * 5 + [20] * 5])
        monitor.simulate_minutes(6, is_up=False)
        monitor.simulate_minutes(7, lambda: [make_request_message(20)])
        assert monitor.evaluate_alerts() == [("MonitorSlowRequests", 7, 20), ("MonitorBlind", 19, 19)]
        assert self.query_panels(monitor, 8, "Slow requests, 5m", "Completeness, 5m") == [[0.21], [], [0.05], [1]]

    def test_a_merchant_with_too_many_hits_alerts(self, make_harness):
        monitor = MonitorHarness(make_harness, "risk_hits")
        monitor.simulate_minutes(5, lambda: [make_hit_message(f"m{next(UNIQUE_IDS)}") for _ in range(20)])
        monitor.simulate_minutes(2, lambda: [make_hit_message("m") for _ in range(3)])
        monitor.simulate_minutes(17)
        assert monitor.evaluate_alerts() == [("MonitorKeyHits", 6, 11)]
        top_counts, thresholds, highest_counts, other_counts, threshold = self.query_panels(
            monitor, 7, "Most hits, 5m", "Hits, 5m"
        )
        assert (sorted(top_counts), thresholds, highest_counts, threshold) == ([1] * 9 + [72], [50] * 10, [72], [50])
        assert set(other_counts) <= {1}

    def test_spike_alert_fires_only_on_a_volume_increase(self, make_harness):
        """It fires neither on the first events, nor when they resume after an outage of the sidecar or the sender."""
        monitor = MonitorHarness(make_harness, "checkout")

        def make_traffic(multiplier):
            return lambda: [make_request_message() for _ in range(10 * multiplier)]

        monitor.simulate_minutes(8, make_traffic(1))
        monitor.simulate_minutes(3, is_up=False)
        monitor.simulate_minutes(32)
        monitor.simulate_minutes(9, make_traffic(1))
        monitor.simulate_minutes(3, make_traffic(6))
        monitor.simulate_minutes(3, make_traffic(1))
        assert monitor.evaluate_alerts() == [("MonitorBlind", 25, 43), ("MonitorVolumeSpike", 54, 56)]
        rates_1m, rates_5m, rates_1h, [spike_factor], _, threshold = self.query_panels(
            monitor, 54, "Request volume", "Volume against the usual"
        )
        assert (rates_1m, rates_5m, rates_1h, threshold) == ([720], [370], [], [3])
        assert 5 < spike_factor < 7
