"""Counts of the retained orders over time, and their reasons."""

from collections.abc import Iterable, Sequence

from exporter.counting import window_scripts
from exporter.counting.deferred_totals import DeferredTotalsRepository
from exporter.counting.models import RangeQuery, ReasonCount, TimeSeries, WindowQuery
from exporter.counting.reasons import ReasonRepository, parse_reason_counts
from exporter.domain.series import Series
from exporter.storage.context import StorageContext
from exporter.storage.repository import Repository


class TimeSeriesRepository(Repository):
    def __init__(self, storage: StorageContext) -> None:
        super().__init__(storage)
        self._reason_repository = ReasonRepository(storage)

    async def read_time_series(
        self,
        all_series: Iterable[Series],
        end_time: int,
        step_seconds: int,
        step_count: int,
        outcomes: Sequence[str] = (),
    ) -> dict[Series, TimeSeries]:
        """Reads the same range, which ends at `end`, of each series. Empty `outcomes` selects all outcomes."""
        queries = [
            RangeQuery(series, end_time - step_seconds * step_count, step_seconds, step_count) for series in all_series
        ]
        results = await self.read_ranges(queries, outcomes)
        return {query.series: time_series for query, time_series in zip(queries, results, strict=True)}

    async def read_window_totals(self, windows: Iterable[WindowQuery]) -> dict[WindowQuery, dict[str, int]]:
        """Returns the order counts of each window, by outcome."""
        unique_windows = dict.fromkeys(windows)
        results = await self.read_ranges(
            [
                RangeQuery(series, end_time - window_seconds, window_seconds, step_count=1)
                for series, end_time, window_seconds in unique_windows
            ]
        )
        return {
            window: time_series.list_points()[0].counts
            for window, time_series in zip(unique_windows, results, strict=True)
        }

    async def read_ranges(self, queries: Sequence[RangeQuery], outcomes: Sequence[str] = ()) -> list[TimeSeries]:
        """Returns the result of each query. Empty `outcomes` selects all outcomes."""
        outcomes = outcomes or self._window_spec.outcomes
        outcome_indexes = [self._window_spec.outcomes.index(outcome) for outcome in outcomes]
        channel_queries = [query for query in queries if not query.series.subchannel]
        subchannel_queries = [query for query in queries if query.series.subchannel]
        await DeferredTotalsRepository(self._storage).apply_totals(
            {query.series.channel for query in subchannel_queries}
        )
        calls = window_scripts.build_read_time_series_calls(self._storage, channel_queries, outcome_indexes)
        calls += window_scripts.build_read_subchannel_time_series_calls(
            self._storage, subchannel_queries, outcome_indexes
        )
        all_counts = []
        for reply in await self._client.execute_pipeline(calls):
            all_counts += window_scripts.parse_read_time_series_reply(reply, outcomes=outcomes)
        counts_by_query = dict(zip([*channel_queries, *subchannel_queries], all_counts, strict=True))
        return [TimeSeries(query.start, query.step_seconds, counts_by_query[query]) for query in queries]

    async def read_top_reasons(self, channel: str, since: int, until: int, outcome_index: int) -> list[ReasonCount]:
        """Returns the most frequent reason first, over the minutes that overlap the range. It must be within `hold`."""
        await DeferredTotalsRepository(self._storage).apply_totals([channel])
        command = self._reason_repository.build_read_minutes_command(channel, since, until, outcome_index)
        return parse_reason_counts(self._config, await self._client.execute_command(*command))
