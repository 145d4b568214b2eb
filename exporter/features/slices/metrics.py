"""The live slices as Prometheus metrics."""

from collections.abc import Collection, Mapping

from prometheus_client import Metric

from exporter.config.schema import Config
from exporter.counting.snapshot import CountsSnapshot
from exporter.domain.durations import format_duration
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.domain.outcomes import OUTCOMES
from exporter.features.slices.live_view import LiveSliceView
from exporter.features.slices.models import OTHER_VALUE, SUBCHANNEL_DIMENSION, SliceGroup, ValueCounts
from exporter.features.slices.selection import GroupCounts, Selection, select_slices
from exporter.features.slices.window_counts import WindowCounts


async def collect_slice_metrics(
    view: LiveSliceView, snapshot: CountsSnapshot, config: Config, timeout_seconds: float | None
) -> list[Metric]:
    """The counts are as of the same second as those of `snapshot`."""
    if not config.dimensions:
        return []
    channels = [series.channel for series in snapshot.series_counts if not series.subchannel]
    readable_channels = [channel for channel in channels if channel not in snapshot.unreadable_channels]
    counts_by_channel = await view.read_counts(readable_channels, snapshot.now, timeout_seconds)
    groups = _list_groups(counts_by_channel, snapshot)
    selection = select_slices(groups, config.limits.slice_samples)
    complete_channels = counts_by_channel.keys() - {group.channel for group in groups if group not in selection}
    window_labels = [format_duration(window_seconds) for window_seconds in config.window_spec.windows_seconds]
    return [_build_order_metric(groups, selection, window_labels), _build_complete_metric(channels, complete_channels)]


def _list_groups(counts_by_channel: Mapping[str, WindowCounts], snapshot: CountsSnapshot) -> GroupCounts:
    """Omits the groups that have no order."""
    groups: dict[SliceGroup, list[ValueCounts]] = {
        SliceGroup(channel, dimension): [list(counts) for counts in windows]
        for channel, window_counts in counts_by_channel.items()
        for dimension, windows in window_counts.counts.items()
        if any(any(counts.values()) for counts in windows[-1])
    }
    for (channel, subchannel), series_counts in snapshot.series_counts.items():
        if not subchannel or not any(series_counts.counts[-1]):
            continue
        group = SliceGroup(channel, SUBCHANNEL_DIMENSION)
        if group not in groups:
            groups[group] = [[{} for _ in OUTCOMES] for _ in series_counts.counts]
        for value_counts, outcome_counts in zip(groups[group], series_counts.counts, strict=True):
            for counts_by_value, count in zip(value_counts, outcome_counts, strict=True):
                if count:
                    counts_by_value[subchannel] = count
    return groups


def _build_order_metric(groups: GroupCounts, selection: Selection, window_labels: list[str]) -> Metric:
    family = MetricFamilyBuilder(
        "slice_orders", "Orders in the window that have this value of a dimension. (other) is the unlisted values."
    )
    for group, outcomes_by_value in sorted(selection.items()):
        channel, dimension = group
        listed_values = outcomes_by_value.keys() - {OTHER_VALUE}
        for window, value_counts in zip(window_labels, groups[group], strict=True):
            for value, outcome_indexes in outcomes_by_value.items():
                for outcome_index in outcome_indexes:
                    counts = value_counts[outcome_index]
                    if value == OTHER_VALUE:
                        count = sum(counts.values()) - sum([counts.get(listed, 0) for listed in listed_values])
                    else:
                        count = counts.get(value, 0)
                    # After a reload has widened a window, it may have a removal whose addition had already expired.
                    family.add_value(
                        max(count, 0),
                        channel=channel,
                        dimension=dimension,
                        value=value,
                        window=window,
                        outcome=OUTCOMES[outcome_index],
                    )
    return family


def _build_complete_metric(channels: Collection[str], complete_channels: Collection[str]) -> Metric:
    family = MetricFamilyBuilder(
        "slices_complete", "1 if payrate_slice_orders has each dimension of the channel that has orders, else 0."
    )
    for channel in channels:
        family.add_value(int(channel in complete_channels), channel=channel)
    return family
