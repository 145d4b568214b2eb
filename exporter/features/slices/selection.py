"""Selects the slices that a scrape exports. No I/O.

The selection depends only on the counts, so all workers and replicas make the same one.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from exporter.domain.outcomes import FAIL, OUTCOMES
from exporter.features.slices.failing_values import find_failing_values, list_frequent_values
from exporter.features.slices.models import OTHER_VALUE, SliceGroup, ValueCounts

# The limit on a group's values that are selected for their size.
_MAX_LARGE_VALUES = 100
# If a group has more values than that, a large one has at least this many orders and this fraction of them.
# The ranks of smaller ones change all the time.
_MIN_LARGE_ORDERS = 20
_MIN_LARGE_FRACTION = 0.001
# It is added to a group's orders when its values are ranked by their fraction, so that tiny groups are not first.
_PRIOR_ORDER_COUNT = 100

# Each group's counts by window, in ascending order.
type GroupCounts = Mapping[SliceGroup, Sequence[ValueCounts]]
type _Slice = tuple[SliceGroup, str]
# The indexes of the outcomes to export, by value. A group that is exported has OTHER_VALUE.
type Selection = dict[SliceGroup, dict[str, list[int]]]


class _SelectionBuilder:
    def __init__(self, groups: GroupCounts, max_samples: int) -> None:
        self.selection: Selection = {}
        self.remaining_samples = max_samples
        self._groups = groups

    def try_add_slice(self, group: SliceGroup, value: str) -> bool:
        """Returns False if the slice does not fit, with its group's OTHER_VALUE."""
        selected_values = self.selection.get(group, {})
        windows = self._groups[group]
        new_values = {
            new_value: _list_exported_outcomes(windows[-1], new_value)
            for new_value in (OTHER_VALUE, value)
            if new_value not in selected_values
        }
        sample_count = len(windows) * sum(map(len, new_values.values()))
        if sample_count > self.remaining_samples:
            return False
        self.remaining_samples -= sample_count
        self.selection[group] = selected_values
        selected_values |= new_values
        return True


def select_slices(groups: GroupCounts, max_samples: int) -> Selection:
    """Selects every group's OTHER_VALUE, then the failing values, then the largest. Each group must have an order."""
    builder = _SelectionBuilder(groups, max_samples)
    # With too many groups to afford this, a group is exported only if one of its values is.
    if sum(map(len, groups.values())) * len(OUTCOMES) <= max_samples / 2:
        for group in groups:
            builder.try_add_slice(group, OTHER_VALUE)
    for group, value in _rank_failing_slices(groups):
        builder.try_add_slice(group, value)
    for group, value in _rank_large_slices(groups):
        if not builder.try_add_slice(group, value):
            break
    return builder.selection


def _list_exported_outcomes(widest_counts: ValueCounts, value: str) -> list[int]:
    """The widest window decides for all windows, so that a series does not come and go with single orders."""
    return [
        outcome_index
        for outcome_index, counts in enumerate(widest_counts)
        if outcome_index <= FAIL or (any(counts.values()) if value == OTHER_VALUE else counts.get(value))
    ]


def _rank_failing_slices(groups: GroupCounts) -> list[_Slice]:
    """A value that fails over all channels together is selected on each channel that has it."""
    groups_by_dimension = defaultdict(list)
    for group in groups:
        groups_by_dimension[group.dimension].append(group)
    pools = [[group] for group in groups] + [pool for pool in groups_by_dimension.values() if len(pool) > 1]
    severities: list[tuple[float, SliceGroup, str]] = []
    for pool in pools:
        for channel_counts in zip(*(groups[group] for group in pool), strict=True):
            severities += [
                (-severity, group, value)
                for value, severity in find_failing_values(channel_counts)
                for group in pool
                if any(counts.get(value) for counts in groups[group][-1])
            ]
    return list(dict.fromkeys((group, value) for _, group, value in sorted(severities)))


def _rank_large_slices(groups: GroupCounts) -> list[_Slice]:
    fractions = [
        (-fraction, group, value)
        for group, windows in groups.items()
        for value, fraction in _find_large_values(windows[-1])
    ]
    return [(group, value) for _, group, value in sorted(fractions)]


def _find_large_values(counts: ValueCounts) -> Iterator[tuple[str, float]]:
    """Yields each value with its fraction of the orders."""
    total_count = sum(sum(counts_by_value.values()) for counts_by_value in counts)
    has_many_values = max(map(len, counts)) > _MAX_LARGE_VALUES
    min_count = max(_MIN_LARGE_ORDERS, total_count * _MIN_LARGE_FRACTION) if has_many_values else 1
    min_outcome_count = min_count / len(OUTCOMES)
    candidates = {
        value for outcome_counts in counts for value in list_frequent_values(outcome_counts, min_outcome_count)
    }
    order_counts = [(sum([counts_by_value.get(value, 0) for counts_by_value in counts]), value) for value in candidates]
    for order_count, value in heapq.nlargest(_MAX_LARGE_VALUES, order_counts):
        if order_count >= min_count:
            yield value, order_count / (max(total_count, 0) + _PRIOR_ORDER_COUNT)
