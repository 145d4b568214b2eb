"""Applies the counting rules to any number of events in bounded memory.

The events are merged in memory. Whenever MAX_RESULTS_IN_MEMORY is reached, the merged results are written to a
temporary file, partitioned by a hash of the order id. Each partition is then merged in the same way.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from exporter.domain.orders import WHOLE_ORDER, Result, merge_results, select_counted_results
from exporter.features.history.spill_file import SpillFile

MAX_RESULTS_IN_MEMORY = 100_000
# Each level of partitioning uses the next bits of the hash.
_BITS_PER_LEVEL = 8
_PARTITION_MASK = 2**_BITS_PER_LEVEL - 1
# A partition that is still too large at this level has an order with very many attempts, so it is split by attempt.
_FIRST_ATTEMPT_LEVEL = 2
_ANY_ATTEMPT = "*"

# A channel, an order id, and an attempt id or WHOLE_ORDER.
type ResultKey = tuple[str, str, str]
type KeyedResult = tuple[ResultKey, Result]


def merge_orders(batches: Iterable[Iterable[KeyedResult]]) -> Iterator[tuple[str, Result]]:
    """Yields each counted result with its channel, in no particular order."""
    for partition in _merge_partitions(batches, level=0):
        yield from _select_counted_results(partition)


def _merge_partitions(batches: Iterable[Iterable[KeyedResult]], level: int) -> Iterator[Iterable[KeyedResult]]:
    """Yields partitions with one result for each key. Below _FIRST_ATTEMPT_LEVEL, no order is in two of them."""
    results: dict[ResultKey, Result] = {}
    with SpillFile[int, KeyedResult](KeyedResult) as spill_file:
        for batch in batches:
            for key, incoming in batch:
                stored = results.setdefault(key, incoming)
                if stored is not incoming:
                    results[key] = merge_results(stored, incoming)
            if len(results) >= MAX_RESULTS_IN_MEMORY:
                _spill_results(results, spill_file, level)
        if not spill_file.list_partitions():
            yield results.items()
            return

        _spill_results(results, spill_file, level)
        for index in spill_file.list_partitions():
            partitions = _merge_partitions(spill_file.read_batches(index), level + 1)
            if level + 1 == _FIRST_ATTEMPT_LEVEL:
                yield chain.from_iterable(partitions)
            else:
                yield from partitions


def _spill_results(results: dict[ResultKey, Result], spill_file: SpillFile[int, KeyedResult], level: int) -> None:
    """Empties `results`."""
    rows_by_partition = defaultdict(list)
    shift = level * _BITS_PER_LEVEL
    is_by_order = level < _FIRST_ATTEMPT_LEVEL
    for row in results.items():
        key = row[0]
        rows_by_partition[hash(key[:2] if is_by_order else key) >> shift & _PARTITION_MASK].append(row)
    for index, rows in rows_by_partition.items():
        spill_file.write_rows(index, rows)
    results.clear()


def _select_counted_results(partition: Iterable[KeyedResult]) -> Iterator[tuple[str, Result]]:
    """Every attempt counts. Whether the order as a whole does depends only on its attempt of the highest precedence."""
    whole_orders = []
    best_attempts: dict[tuple[str, str], Result] = {}
    for row in partition:
        (channel, order_id, attempt_id), result = row
        if not attempt_id:
            whole_orders.append(row)
            continue
        yield channel, result
        best_attempt = best_attempts.get((channel, order_id))
        if best_attempt is None or result.outcome_index < best_attempt.outcome_index:
            best_attempts[channel, order_id] = result

    for (channel, order_id, _), result in whole_orders:
        attempt = best_attempts.get((channel, order_id)) if best_attempts else None
        if attempt is None or WHOLE_ORDER in select_counted_results({WHOLE_ORDER: result, _ANY_ATTEMPT: attempt}):
            yield channel, result
