"""Counts the alerts of a healthy fleet."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from bench.fleet.alerts import ChannelAlerts, Rule
from bench.fleet.burn_rate import can_burn_rate_rule_fire
from bench.fleet.model import Clustering
from bench.fleet.population import HISTORY_HOURS, draw_channel
from bench.fleet.runner import Runner
from bench.fleet.tables import print_table
from exporter.domain.durations import DAY

_RATE_BOUNDS = (0.005, 0.05, 0.5, 5, 50)
_PLAIN_RULE_MIN_SUCCESS_RATIO = 0.95


def measure_false_pages(runner: Runner, indexes: Sequence[int], duration_seconds: int) -> None:
    channels = runner.evaluate_channels(draw_channel(runner.seed, index, duration_seconds) for index in indexes)
    print_table(
        "False pages: count (per channel-day)",
        ("Channels", "Channel-days", *Rule, "payrate's warnings"),
        (_build_row(name, group) for name, group in _group_channels(channels) if group),
    )
    alert_counts = Counter((page.name, "critical") for channel in channels for page in channel.pages[Rule.PAYRATE])
    alert_counts.update((warning.name, "warning") for channel in channels for warning in channel.warnings)
    print_table(
        "payrate's alerts by name",
        ("Alert", "Severity", "Count"),
        ((*alert, count) for alert, count in alert_counts.most_common()),
    )
    print("\nA burn-rate limit of 100% or more is left as it is, so that pair of windows never fires.")
    print(f"To run one channel: false-pages --seed {runner.seed} --days {duration_seconds // DAY} --only INDEX\n")
    for index, channel in zip(indexes, channels, strict=True):
        if pages := channel.pages[Rule.PAYRATE]:
            print(f"- Channel {index}: {'; '.join(map(str, pages))}. `{channel.model}`")


def _group_channels(channels: list[ChannelAlerts]) -> Iterator[tuple[str, list[ChannelAlerts]]]:
    yield "All", channels
    for hours in HISTORY_HOURS:
        yield f"{hours} h of history", [channel for channel in channels if channel.model.history_hours == hours]
    for index, (low, high) in enumerate(pairwise(_RATE_BOUNDS)):
        yield (
            f"{low} to {high} orders/s at the peak",
            [channel for channel in channels if bisect_right(_RATE_BOUNDS[1:-1], channel.model.order_rate) == index],
        )
    yield "Independent failures", [channel for channel in channels if channel.model.clustering is Clustering.NONE]
    yield "Clustered failures", [channel for channel in channels if channel.model.clustering is not Clustering.NONE]
    # Each of the other rules is meaningful only on a part of the fleet.
    yield (
        f"Normally at {_PLAIN_RULE_MIN_SUCCESS_RATIO:.0%} or more",
        [channel for channel in channels if 1 - channel.model.failure_ratio >= _PLAIN_RULE_MIN_SUCCESS_RATIO],
    )
    yield "The burn-rate rule can fire", [channel for channel in channels if can_burn_rate_rule_fire(channel.model)]


def _build_row(name: str, channels: list[ChannelAlerts]) -> list[object]:
    day_count = sum(channel.model.duration_seconds for channel in channels) // DAY
    counts = [sum(len(channel.pages[rule]) for channel in channels) for rule in Rule]
    counts.append(sum(len(channel.warnings) for channel in channels))
    return [name, day_count, *(f"{count} ({count / day_count:.3g})" for count in counts)]
