"""What each panel must show for the events of tests/support/dashboard_stack.py."""

from exporter.generate.grafana.states import ChannelState
from tests.support.dashboards import SPECIAL_CHANNEL


class Between:
    """Equals any value from `minimum` to `maximum`."""

    def __init__(self, minimum, maximum):
        self.minimum = minimum
        self.maximum = maximum

    def __eq__(self, value):
        return self.minimum <= value <= self.maximum

    def __repr__(self):
        return f"{self.minimum}..{self.maximum}"


def expect_increase(count):
    """Prometheus extrapolates a little past the samples. Replicas that were summed would give twice the count."""
    return Between(0.99 * count, 1.6 * count)


def expect_rate(count):
    """The rate per minute of `count` events in the rate interval of 5m."""
    return expect_increase(count / 5)


def encode_state(state, failure_ratio):
    return state + failure_ratio / 2


COMPLETENESS = Between(0.5, 1)

# With no configured threshold and no baseline, a channel's threshold is a margin below its own level.
CHANNEL_ROWS = {
    SPECIAL_CHANNEL: [encode_state(ChannelState.PAGING, 0.65), 0.35, 0.35, 0.8, 0.28, 1000, COMPLETENESS],
    "visa": [encode_state(ChannelState.OK, 0.03), 0.97, 0.97, Between(0.93, 0.94), 0.97, 400, COMPLETENESS],
    "quiet": [encode_state(ChannelState.INSUFFICIENT_RESULTS, 0.5), 0.5, 0.5, 0.4, 0.5, 4, COMPLETENESS],
}


def transpose_rows(rows):
    return [dict(zip(rows, column, strict=True)) for column in zip(*rows.values(), strict=True)]


def expect_age_rates(recent_count):
    return [expect_rate(recent_count), 0, 0, expect_rate(7), expect_rate(2)]


# For each query of a panel: its one value, or its values by legend or by row.
EXPECTED_VALUES = {
    "overview/Paging": [1],
    "overview/To watch": [0],
    "overview/Not judged": [1],
    "overview/OK": [1],
    "overview/Orders, 5m": [1404],
    "overview/Monitor": [2],
    "overview/Channels, worst first": transpose_rows(CHANNEL_ROWS),
    "overview/Realtime ratio: paged in red": [{SPECIAL_CHANNEL: 0.35}, {"visa": 0.97}, {}],
    "overview/Failures by reason, before retries": [
        {f"{SPECIAL_CHANNEL}: TIMEOUT": expect_rate(200)},
        {f"{SPECIAL_CHANNEL}: BUSY": expect_rate(60), "visa: BANK": expect_rate(6), "quiet: CHANCE": expect_rate(1)},
    ],
    "channel/State": [CHANNEL_ROWS[SPECIAL_CHANNEL][0]],
    "channel/Alerts firing": [
        {"PaymentSubchannelDegraded": 1, "PaymentUnrecognizedStatus": 1, "PaymentEventsTooOld": 1}
    ],
    "channel/Realtime, 5m": [0.35],
    "channel/Threshold": [0.8],
    "channel/Overall, 5m": [0.28],
    "channel/Orders, 5m": [1000],
    "channel/Complete, 5m": [COMPLETENESS],
    "channel/Success ratio against the threshold": [0.35, {}, 0.28, 0.8],
    "channel/Outcomes": [140, 260, 40, 10, 20, 30],
    "channel/Failures by reason, before retries": [{"TIMEOUT": expect_rate(200)}, {"BUSY": expect_rate(60)}],
    "channel/Declines by reason, before retries": [{"NO_FUNDS": expect_rate(40)}, {}],
    "channel/Slices with the most failures": transpose_rows({"upi": [400, 0, 400], "card": [120, 2 / 3, 440]}),
    # Interpolated in the bucket from 0.25 s to 0.5 s.
    "channel/Latency": [0.375, 0.4875, 0.4975],
    "channel/Subchannels, worst first": transpose_rows(
        {
            "bad": [encode_state(ChannelState.PAGING, 13 / 14), 1 / 14, 0.8, 520, 560],
            "good": [ChannelState.OK, 1, 0.8, 0, 240],
        }
    ),
    "channel/Backups": transpose_rows({"visa": CHANNEL_ROWS["visa"]}),
    "channel/Realtime ratio beside its backups": [{SPECIAL_CHANNEL: 0.35}, {"backup: visa": 0.97}],
    "channel/Subchannels' realtime ratio": [{"bad": 1 / 14}, {"good": 1}, {}],
    "channel/Stuck orders": [0.06, 0.04],
    "channel/Event age": expect_age_rates(500),
    "pipeline/Monitor": [2],
    "pipeline/Exporters up": [2],
    "pipeline/Least complete, 5m": [COMPLETENESS],
    "pipeline/Longest lag": [Between(0, 10)],
    "pipeline/Rejected, 5m": [expect_increase(12)],
    "pipeline/Late, 5m": [expect_increase(9)],
    "pipeline/Source lag": [{"http": Between(0, 10)}],
    "pipeline/Completeness, 1m": [COMPLETENESS, {"http": COMPLETENESS}],
    "pipeline/Event age": expect_age_rates(714),
    "pipeline/Late events": [expect_rate(9), {SPECIAL_CHANNEL: expect_rate(9)}],
    "pipeline/Events too old to count, in all": [{SPECIAL_CHANNEL: 4}],
    "pipeline/Unusable fields": transpose_rows({"latency_ms": [Between(1, 2), 2]}),
    "pipeline/Order retention": [72, 72],
    "pipeline/Order records": [1418],
    "pipeline/Rejected events": [expect_rate(12), {"http: malformed": expect_rate(12)}],
    "pipeline/Unrecognized statuses": transpose_rows({"NEW_CODE": [expect_increase(20), 40]}),
    "pipeline/Corrections and duplicates": [expect_rate(4), expect_rate(8), expect_rate(3)],
    "pipeline/Redis memory": [Between(5e5, 5e7), {}],
    "pipeline/Job failures": [0, {}],
    "pipeline/Write time": [Between(1e-5, 5), Between(1e-5, 5)],
}


def get_expected_by_replica(replicas):
    seconds_since_start = Between(1, 600)
    expected_values = {
        "pipeline/Scrape time": [Between(1e-4, 2)],
        "pipeline/Processes": [0, seconds_since_start, seconds_since_start, 0],
        "pipeline/Queued events": [0],
        "pipeline/Process memory": [Between(2e7, 5e8)],
        "pipeline/Process CPU": [Between(1e-6, 1)],
    }
    return {name: [dict.fromkeys(replicas, value) for value in values] for name, values in expected_values.items()}
