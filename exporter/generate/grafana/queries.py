"""PromQL for the dashboards. Replicas export the same values, so series are merged by min or max before any sum."""

from dataclasses import dataclass

from exporter.generate.rules import WATCHDOG_ALERT_NAME

# A result is an order that succeeded or failed. These are result counts per window.
# Below this count, a ratio is not significant.
MIN_SIGNIFICANT_RESULTS = 20
# From this count, a ratio has little noise.
MIN_STABLE_RESULTS = 100
# From this count, a ratio is compared with its threshold without a significance test.
MIN_CONCLUSIVE_RESULTS = 300

CHANNEL_LEVEL_MATCHER = 'subchannel=""'
RESULT_MATCHER = 'outcome=~"success|fail"'
FIRING_MATCHER = 'alertstate="firing"'
CRITICAL_MATCHER = 'severity="critical"'
# The job may be empty, because the alert about an exporter that was never scraped has no `job` label.
SELF_MONITORING_ALERTS = (
    f'ALERTS{{alertname=~"Payrate.+", alertname!="{WATCHDOG_ALERT_NAME}", {FIRING_MATCHER}, job=~`${{job:regex}}|`}}'
)


def match_variables(*variable_names: str) -> str:
    """Returns a matcher per dashboard variable. In a raw string, quotes and backslashes need no second escaping."""
    return ", ".join(f"{name}=~`${{{name}:regex}}`" for name in variable_names)


def select_metric(metric: str, *matchers: str) -> str:
    """Returns a selector for `metric` in the selected job."""
    return f"{metric}{{{', '.join([match_variables('job'), *matchers])}}}"


def query_rate_per_minute(counter: str, group_labels: str) -> str:
    # Without the `and`, rate() declines to zero after the samples stop, which would look like a recovery.
    return f"60 * max by ({group_labels}) (rate({counter}[$__rate_interval]) and {counter})"


def query_increase(counter: str, group_labels: str, window: str) -> str:
    return f"max by ({group_labels}) (increase({counter}[{window}]))"


def query_over_range(function: str, selector: str) -> str:
    """Applies `function` once to the dashboard's time range, so that a topk selects the same series at every step."""
    return f"{function}({selector}[$__range] @ end())"


@dataclass(frozen=True)
class Scope:
    """Builds the queries for a set of channels, at the channel level or the subchannel level."""

    channel_matchers: tuple[str, ...] = (match_variables("channel"),)
    level_matcher: str = CHANNEL_LEVEL_MATCHER
    group_labels: str = "channel"

    def select_metric(self, metric: str, *matchers: str) -> str:
        return select_metric(metric, *self.channel_matchers, *matchers)

    def select_window(self, metric: str, window: str, *matchers: str) -> str:
        return self.select_metric(metric, self.level_matcher, f'window="{window}"', *matchers)

    def select_ratio(self, ratio_type: str, window: str) -> str:
        return self.select_window("payrate_success_ratio", window, f'caliber="{ratio_type}"')

    def select_alerts(self, *matchers: str) -> str:
        """Includes the alerts of subchannels. Failover alerts are excluded from a selection of critical alerts."""
        exclusions = ['alertname!~"PaymentFailover.+"'] if CRITICAL_MATCHER in matchers else []
        return self.select_metric("ALERTS", 'alertname=~"Payment.+"', *exclusions, *matchers)

    def query_ratio(self, ratio_type: str, window: str) -> str:
        return f"min by ({self.group_labels}) ({self.select_ratio(ratio_type, window)})"

    def query_stable_ratio(self, ratio_type: str) -> str:
        """Uses the 1m window if it has MIN_STABLE_RESULTS, and otherwise the 5m window."""
        is_stable = f"{self.query_result_count('1m')} >= {MIN_STABLE_RESULTS}"
        return f"({self.query_ratio(ratio_type, '1m')} and {is_stable} or {self.query_ratio(ratio_type, '5m')})"

    def query_significant_ratio(self) -> str:
        """The stable realtime ratio, where the 5m window has MIN_SIGNIFICANT_RESULTS."""
        is_significant = f"{self.query_result_count('5m')} >= {MIN_SIGNIFICANT_RESULTS}"
        return f"({self.query_stable_ratio('realtime')} and {is_significant})"

    def query_order_count(self, window: str, *matchers: str) -> str:
        return self.sum_outcomes(self.select_window("payrate_orders", window, *matchers))

    def query_result_count(self, window: str) -> str:
        return self.query_order_count(window, RESULT_MATCHER)

    def sum_outcomes(self, query: str) -> str:
        return f"sum by ({self.group_labels}) (max by ({self.group_labels}, outcome) ({query}))"

    def query_threshold(self) -> str:
        selector = self.select_metric("channel:payrate_threshold:ratio", self.level_matcher)
        return f"max by ({self.group_labels}) ({selector})"

    def select_significant_failures(self, level_matcher: str) -> str:
        return self.select_metric("window:payrate_excess:significant", 'outcome="fail"', level_matcher)

    def query_completeness(self, window: str) -> str:
        selector = self.select_metric("payrate_window_completeness_ratio", f'window="{window}"')
        return f"min by (channel) ({selector})"


SELECTED_CHANNELS = Scope()
ALL_CHANNELS = Scope(channel_matchers=())
SUBCHANNELS = Scope(level_matcher='subchannel!=""', group_labels="channel, subchannel")
SLICES = Scope(level_matcher='dimension!="subchannel"', group_labels="dimension, value")


def query_channel_rows(info_selector: str) -> str:
    """Returns one series per channel, for 1h after its last sample, so that it is listed while Redis is down."""
    recent_channels = f"{info_selector} or 0 * last_over_time({info_selector}[1h])"
    return f"group by (channel, owner) (topk by (channel) (1, {recent_channels}))"


CHANNEL_INFO = SELECTED_CHANNELS.select_metric("payrate_channel_info", match_variables("owner"))
CHANNEL_ROWS = query_channel_rows(CHANNEL_INFO)


def filter_by_owner(query: str) -> str:
    """Keeps the channels of the selected owners. This needs a join, because most series have no `owner` label."""
    return f"({query}) and on (channel) {query_over_range('last_over_time', CHANNEL_INFO)}"


def query_total_rate(counter_name: str, *matchers: str) -> str:
    """The rate per minute, summed over the selected channels."""
    counter = SELECTED_CHANNELS.select_metric(counter_name, *matchers)
    return f"sum({filter_by_owner(query_rate_per_minute(counter, 'channel'))})"
