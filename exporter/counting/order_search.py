"""Finds counted orders: one order by its id, or a sample of a window."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

from exporter.counting.models import CountedOrder
from exporter.counting.records import RecordRepository
from exporter.counting.registry import SeriesRepository
from exporter.domain.events import parse_member
from exporter.domain.orders import Result, get_results, select_counted_results
from exporter.domain.outcomes import OUTCOMES, PENDING
from exporter.domain.series import Series
from exporter.storage.context import StorageContext
from exporter.storage.nodes import Command
from exporter.storage.repository import Repository

# A subchannel's sample is taken from this many orders of its channel.
_SUBCHANNEL_SEARCH_SIZE = 5000

# An order id, an attempt id and the result time.
type SampleItem = tuple[str, str | None, int]


class SampleQuery(NamedTuple):
    """Selects the newest orders of `(since, until]`, or the oldest pending ones, as those may be stuck."""

    series: Series
    outcome: str
    since: int
    until: int


def _parse_sample(members_and_scores: list[str]) -> Iterator[SampleItem]:
    for member, score in batched(members_and_scores, 2, strict=True):
        order_id, attempt_id = parse_member(member)
        yield order_id, attempt_id or None, int(float(score))


class OrderSearchRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        self._series_repository = SeriesRepository(storage)
        self._record_repository = RecordRepository(storage)

    async def find_order(self, order_id: str) -> list[CountedOrder]:
        """Returns an item for each series in which the order, or an attempt of it, is counted."""
        lookback_seconds = self._config.order_retention_seconds + self._config.limits.idle
        all_series = await self._series_repository.list_series_since(await self._clock.get_time() - lookback_seconds)
        channels = [series.channel for series in all_series if not series.subchannel]
        counted_orders = []
        for channel, records in (await self._record_repository.read_records(channels, [order_id])).items():
            for attempt_id, result in select_counted_results(records.get(order_id)).items():
                counted_orders += [
                    self._build_counted_order(Series(channel, subchannel), attempt_id, result)
                    for subchannel in {"", result.subchannel}
                ]
        return sorted(counted_orders, key=lambda order: (*order[:2], order.outcome, order.attempt_id or ""))

    async def read_samples(
        self, queries: Sequence[SampleQuery], sample_size: int
    ) -> dict[SampleQuery, list[SampleItem]]:
        channel_queries = [query for query in queries if not query.series.subchannel]
        replies = await self._client.execute_pipeline(
            self._build_sample_command(query, sample_size) for query in channel_queries
        )
        samples = {query: list(_parse_sample(reply)) for query, reply in zip(channel_queries, replies, strict=True)}

        # The subchannels of one channel share a read.
        subchannel_queries: dict[SampleQuery, list[SampleQuery]] = {}
        for query in queries:
            if query.series.subchannel:
                subchannel_queries.setdefault(query._replace(series=Series(query.series.channel)), []).append(query)
        for channel_query, sharing_queries in subchannel_queries.items():
            items_by_subchannel = await self._read_items_by_subchannel(channel_query)
            for query in sharing_queries:
                samples[query] = items_by_subchannel.get(query.series.subchannel, [])[:sample_size]
        return samples

    async def _read_items_by_subchannel(self, query: SampleQuery) -> dict[str, list[SampleItem]]:
        """Only the records tell the subchannels of the orders in a channel's window."""
        channel = query.series.channel
        reply = await self._client.execute_command(*self._build_sample_command(query, _SUBCHANNEL_SEARCH_SIZE))
        items = list(_parse_sample(reply))
        records = (await self._record_repository.read_records([channel], [item[0] for item in items]))[channel]
        items_by_subchannel: dict[str, list[SampleItem]] = {}
        for order_id, attempt_id, time in items:
            if result := get_results(records.get(order_id)).get(attempt_id or ""):
                items_by_subchannel.setdefault(result.subchannel, []).append((order_id, attempt_id, time))
        return items_by_subchannel

    def _build_sample_command(self, query: SampleQuery, sample_size: int) -> Command:
        outcome_index = OUTCOMES.index(query.outcome)
        key = self._keys.get_channel_keys(query.series.channel).windows[outcome_index]
        options = ("WITHSCORES", "LIMIT", 0, sample_size)
        if outcome_index == PENDING:
            return "ZRANGEBYSCORE", key, f"({query.since}", query.until, *options
        return "ZREVRANGEBYSCORE", key, query.until, f"({query.since}", *options

    def _build_counted_order(self, series: Series, attempt_id: str, result: Result) -> CountedOrder:
        return CountedOrder(
            *self._config.mask_series(series),
            attempt_id=attempt_id or None,
            outcome=OUTCOMES[result.outcome_index],
            time=result.time,
            confirmed=result.is_confirmed,
            reason=result.reason or None,
            fields=result.details or {},
        )
