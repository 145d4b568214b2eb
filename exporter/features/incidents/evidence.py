"""Captures the evidence of new incidents, so that it outlives their orders."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import NamedTuple

from exporter.counting.coverage import CoverageRepository
from exporter.counting.registry import SeriesRepository
from exporter.counting.time_series import TimeSeriesRepository
from exporter.domain.durations import HOUR, MINUTE, format_duration
from exporter.domain.series import Series
from exporter.features.incidents.models import Evidence, EvidenceQuery, Incident, OutcomeCounts
from exporter.features.incidents.repository import EvidenceSourceRepository

_DEFAULT_DETAIL_WINDOW_SECONDS = 5 * MINUTE
_WINDOWS_SECONDS = (MINUTE, _DEFAULT_DETAIL_WINDOW_SECONDS, HOUR)
# With fewer orders in the default window, the details cover an hour.
_MIN_ORDER_COUNT = 20
# Of reasons, of subchannels and of sampled orders.
_MAX_LIST_LENGTH = 20
_COMPLETENESS_DECIMALS = 4
# Bounds the memory that the subchannels' counts take.
_MAX_TOTALS_PER_READ = 10_000
_DEFAULT_OUTCOMES = ("fail",)
# The outcomes that each alert is about.
_OUTCOMES_BY_ALERT = frozendict(
    PaymentOrdersStuck=("pending",),
    PaymentUnknownSurge=("unknown",),
    PaymentUnrecognizedStatus=("unknown",),
    PaymentDeclineSurge=("declined", "closed"),
    PaymentOverallRatioLow=("declined", "closed", "unknown"),
)
_HOURLY_ALERT = "PaymentOverallRatioLow"

type _CountsByWindow = dict[int, OutcomeCounts]
type _CountsBySubchannel = dict[str, OutcomeCounts]


class CaptureRequest(NamedTuple):
    incident: Incident
    time: int


class EvidenceCollector:
    def __init__(
        self,
        time_series: TimeSeriesRepository,
        coverage: CoverageRepository,
        series_registry: SeriesRepository,
        evidence_source: EvidenceSourceRepository,
    ) -> None:
        self._time_series = time_series
        self._coverage = coverage
        self._series_registry = series_registry
        self._evidence_source = evidence_source

    async def capture_evidence(self, requests: Sequence[CaptureRequest], retained_since: int) -> dict[str, Evidence]:
        """Returns the evidence by incident id. Orders before `retained_since` may have expired.

        Each read covers all of `requests`, so that a hundred incidents take as few round trips as one.
        """
        if not requests:
            return {}
        window_counts = await self._read_window_counts(requests, retained_since)
        completeness = await self._read_completeness(requests)
        queries = [_build_query(request, counts) for request, counts in zip(requests, window_counts, strict=True)]
        worst_subchannels = await self._read_worst_subchannels(queries, retained_since)
        top_reasons = await self._evidence_source.read_top_reasons(queries, _MAX_LIST_LENGTH)
        order_samples = await self._evidence_source.read_order_samples(queries, _MAX_LIST_LENGTH)

        evidence_by_id = {}
        for index, request in enumerate(requests):
            counts_by_window = window_counts[index]
            evidence_by_id[request.incident.id] = Evidence(
                captured_at=request.time,
                counts_by_window={format_duration(seconds): counts for seconds, counts in counts_by_window.items()},
                completeness_by_window={
                    format_duration(seconds): round(completeness[index][seconds], _COMPLETENESS_DECIMALS)
                    for seconds in counts_by_window
                },
                detail_window=format_duration(queries[index].window_seconds),
                reasons=top_reasons[index],
                counts_by_subchannel=worst_subchannels[index],
                sampled_outcome=queries[index].outcome,
                orders=order_samples[index],
                reason_outcome=queries[index].reason_outcome,
            )
        return evidence_by_id

    async def _read_window_counts(
        self, requests: Sequence[CaptureRequest], retained_since: int
    ) -> list[_CountsByWindow]:
        """Omits the windows that start before `retained_since`."""
        totals = await self._time_series.read_window_totals(
            (incident.series, time, seconds) for incident, time in requests for seconds in _WINDOWS_SECONDS
        )
        return [
            {
                seconds: totals[incident.series, time, seconds]
                for seconds in _WINDOWS_SECONDS
                if time - seconds >= retained_since
            }
            for incident, time in requests
        ]

    async def _read_completeness(self, requests: Sequence[CaptureRequest]) -> list[dict[int, float]]:
        channel_times = [(incident.channel, time) for incident, time in requests]
        ratio_rows = await self._coverage.read_completeness(channel_times, _WINDOWS_SECONDS)
        return [dict(zip(_WINDOWS_SECONDS, ratios, strict=True)) for ratios in ratio_rows]

    async def _read_worst_subchannels(
        self, queries: Sequence[EvidenceQuery], retained_since: int
    ) -> list[_CountsBySubchannel]:
        series_by_channel = await self._list_subchannel_series(retained_since - HOUR)
        # Queries with the same channel and window share one read.
        queries_by_window: dict[tuple[str, int, int], list[EvidenceQuery]] = defaultdict(list)
        for query in queries:
            queries_by_window[query.series.channel, query.end, query.window_seconds].append(query)
        max_subchannel_count = max(map(len, series_by_channel.values()), default=1)
        windows_per_read = max(_MAX_TOTALS_PER_READ // max_subchannel_count, 1)

        worst_by_query = {}
        for windows in batched(queries_by_window, windows_per_read):
            totals = await self._time_series.read_window_totals(
                (series, end, seconds) for channel, end, seconds in windows for series in series_by_channel[channel]
            )
            for channel, end, seconds in windows:
                counts = {series.subchannel: totals[series, end, seconds] for series in series_by_channel[channel]}
                for query in queries_by_window[channel, end, seconds]:
                    worst_by_query[query] = _select_worst_subchannels(counts, query.outcome)
        return [worst_by_query[query] for query in queries]

    async def _list_subchannel_series(self, active_since: int) -> defaultdict[str, list[Series]]:
        series_by_channel = defaultdict(list)
        for series in await self._series_registry.list_series_since(active_since):
            if series.subchannel:
                series_by_channel[series.channel].append(series)
        return series_by_channel


def _build_query(request: CaptureRequest, counts_by_window: _CountsByWindow) -> EvidenceQuery:
    incident = request.incident
    outcomes = _OUTCOMES_BY_ALERT.get(incident.alert, _DEFAULT_OUTCOMES)
    recent_counts = counts_by_window.get(_DEFAULT_DETAIL_WINDOW_SECONDS, {})
    is_low_volume = sum(recent_counts.values()) < _MIN_ORDER_COUNT or not any(map(recent_counts.get, outcomes))
    should_use_hour = HOUR in counts_by_window and (is_low_volume or incident.alert == _HOURLY_ALERT)
    window_seconds = HOUR if should_use_hour else _DEFAULT_DETAIL_WINDOW_SECONDS
    counts = counts_by_window.get(window_seconds, {})
    sampled_outcome = max(outcomes, key=lambda outcome: counts.get(outcome, 0))
    reason_outcome = "declined" if "declined" in outcomes and counts.get("declined") else "fail"
    return EvidenceQuery(incident.series, sampled_outcome, reason_outcome, request.time, window_seconds)


def _select_worst_subchannels(counts_by_subchannel: Mapping[str, OutcomeCounts], outcome: str) -> _CountsBySubchannel:
    subchannels = [subchannel for subchannel, counts in counts_by_subchannel.items() if any(counts.values())]
    subchannels.sort(key=lambda subchannel: counts_by_subchannel[subchannel][outcome], reverse=True)
    return {subchannel: counts_by_subchannel[subchannel] for subchannel in subchannels[:_MAX_LIST_LENGTH]}
