"""Turns a channel's orders into what the sidecar would have counted, after payment times, retries and delivery lag."""

from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from bench.fleet.model import ChannelModel
from bench.fleet.order_process import Integers, OrderProcess
from exporter.domain.counter_fields import AGE_BUCKETS
from exporter.domain.durations import HOUR
from exporter.domain.outcomes import FAIL, PENDING, SUCCESS
from exporter.domain.series import Series
from exporter.features.backtest.counted_results import NEVER_REMOVED, CountedResults, CounterIncrements
from exporter.features.history.models import HourlyCounts

# An exponential delay is approximated by this many equally likely values.
_DELAY_COUNT = 8
_UNIT_DELAYS = -np.log(1 - (np.arange(_DELAY_COUNT) + 0.5) / _DELAY_COUNT)
_RESEND_DELAYS_SECONDS = (15, 240, 600, 1800)
# At most this ratio of successes follow a failed attempt.
_MAX_RETRIED_SUCCESS_RATIO = 0.5


class Traffic(NamedTuple):
    results: CountedResults
    history: dict[Series, HourlyCounts]


class _Cohorts(NamedTuple):
    """Each row is `count` orders that are alike."""

    subchannel_index: Integers  # into the model's subchannels
    outcome_index: Integers  # of the final outcome
    created_at: Integers
    count: Integers
    payment_seconds: Integers
    lag_seconds: Integers

    def select_rows(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))


class _Rows(NamedTuple):
    """The columns of CountedResults, in the model's times and subchannel indexes."""

    result_time: Integers
    added_at: Integers
    removed_at: Integers
    outcome_index: Integers
    subchannel_index: Integers
    count: Integers


def simulate_traffic(model: ChannelModel, channel: str) -> Traffic:
    rng = np.random.default_rng(model.seed)
    process = OrderProcess(model, rng)
    history = _build_history(model, channel, process.draw_history_counts())
    cohorts = _build_cohorts(model, process.draw_live_counts(), rng)
    first_attempts, retried, retry_seconds = _split_retries(model, cohorts, rng)
    parts = (*_deliver_first_attempts(model, first_attempts), *_deliver_retries(model, retried, retry_seconds))
    rows = _Rows(*map(np.concatenate, zip(*parts, strict=True)))

    subchannels = ("", *(subchannel.name for subchannel in model.subchannels if subchannel.name))
    subchannel_indexes = np.array([subchannels.index(subchannel.name) for subchannel in model.subchannels])
    results = CountedResults(
        channel=channel,
        result_time=rows.result_time + model.start_timestamp,
        added_at=rows.added_at + model.start_timestamp,
        removed_at=np.minimum(rows.removed_at + model.start_timestamp, NEVER_REMOVED),
        outcome_index=rows.outcome_index,
        subchannel_index=subchannel_indexes[rows.subchannel_index],
        count=rows.count,
        subchannels=subchannels,
        counters=_count_events(model, rows, rng),
    )
    return Traffic(results, history)


def _build_history(model: ChannelModel, channel: str, counts: Integers) -> dict[Series, HourlyCounts]:
    if not model.history_hours:
        return {}
    hours = range(model.start_timestamp - model.history_hours * HOUR, model.start_timestamp, HOUR)
    counts_by_series = {Series(channel): counts.sum(axis=0)}
    for subchannel, subchannel_counts in zip(model.subchannels, counts, strict=True):
        if subchannel.name:
            counts_by_series[Series(channel, subchannel.name)] = subchannel_counts
    return {
        series: dict(zip(hours, series_counts.T.tolist(), strict=True))
        for series, series_counts in counts_by_series.items()
    }


def _split_by_delay(cohorts: _Cohorts, rng: np.random.Generator) -> tuple[_Cohorts, np.ndarray]:
    """Gives each order an independent delay with a mean of 1, and returns a row for each cohort and delay."""
    counts = rng.multinomial(cohorts.count, np.full(_DELAY_COUNT, 1 / _DELAY_COUNT))
    rows, delay_indexes = np.nonzero(counts)
    return cohorts.select_rows(rows)._replace(count=counts[rows, delay_indexes]), _UNIT_DELAYS[delay_indexes]


def _round_seconds(seconds: np.ndarray) -> Integers:
    return np.rint(seconds).astype(np.int64)


def _build_cohorts(model: ChannelModel, counts: Integers, rng: np.random.Generator) -> _Cohorts:
    indexes = np.nonzero(counts)
    no_delays = np.zeros_like(indexes[0])
    cohorts = _Cohorts(*indexes, counts[indexes], no_delays, no_delays)
    if not (model.payment_seconds or model.lag_seconds):
        return cohorts
    # One draw gives both delays, because a second split would multiply the rows again.
    cohorts, unit_delays = _split_by_delay(cohorts, rng)
    return cohorts._replace(
        payment_seconds=_round_seconds(model.payment_seconds * unit_delays),
        lag_seconds=_round_seconds(model.lag_seconds * unit_delays),
    )


def _split_retries(
    model: ChannelModel, cohorts: _Cohorts, rng: np.random.Generator
) -> tuple[_Cohorts, _Cohorts, Integers]:
    """Returns the orders with one attempt, the successes that failed first, and the seconds between their attempts."""
    paid_retries_per_failure = model.retry_ratio / (1 - model.retry_ratio)
    retried_ratio = min(paid_retries_per_failure * (1 / model.success_ratio - 1), _MAX_RETRIED_SUCCESS_RATIO)
    retried_counts = rng.binomial(cohorts.count, retried_ratio * (cohorts.outcome_index == SUCCESS))
    retried, unit_delays = _split_by_delay(cohorts._replace(count=retried_counts).select_rows(retried_counts > 0), rng)
    remaining_counts = cohorts.count - retried_counts
    first_attempts = cohorts._replace(count=remaining_counts).select_rows(remaining_counts > 0)
    return first_attempts, retried, _round_seconds(model.retry_seconds * unit_delays)


def _deliver_first_attempts(model: ChannelModel, cohorts: _Cohorts) -> Iterator[_Rows]:
    is_abandoned = cohorts.outcome_index == PENDING
    yield _build_pending_rows(model, cohorts.select_rows(is_abandoned), NEVER_REMOVED)
    settled = cohorts.select_rows(~is_abandoned)
    results = _build_result_rows(model, settled)
    yield results
    if model.payment_seconds:
        yield _build_pending_rows(model, settled, results.added_at)


def _deliver_retries(model: ChannelModel, cohorts: _Cohorts, retry_seconds: Integers) -> Iterator[_Rows]:
    successes = _build_result_rows(model, cohorts._replace(payment_seconds=cohorts.payment_seconds + retry_seconds))
    failures = _build_result_rows(model, cohorts._replace(outcome_index=np.full_like(cohorts.outcome_index, FAIL)))
    yield successes
    yield failures._replace(removed_at=successes.added_at)
    if model.payment_seconds:
        yield _build_pending_rows(model, cohorts, failures.added_at)


def _build_pending_rows(model: ChannelModel, cohorts: _Cohorts, removed_at: Integers | int) -> _Rows:
    return _Rows(
        result_time=cohorts.created_at,
        added_at=_apply_backlog(model, cohorts.created_at + cohorts.lag_seconds),
        removed_at=np.full_like(cohorts.created_at, removed_at),
        outcome_index=np.full_like(cohorts.outcome_index, PENDING),
        subchannel_index=cohorts.subchannel_index,
        count=cohorts.count,
    )


def _build_result_rows(model: ChannelModel, cohorts: _Cohorts) -> _Rows:
    result_time = cohorts.created_at + cohorts.payment_seconds
    is_success = cohorts.outcome_index == SUCCESS
    sent_at = result_time + cohorts.lag_seconds + model.success_lag_seconds * is_success
    for incident in model.incidents:
        if incident.clock_lag_seconds or incident.delivery_delay_seconds or incident.success_delay_seconds:
            is_in_scope = np.array([incident.subchannel in (None, subchannel.name) for subchannel in model.subchannels])
            is_in_range = (cohorts.created_at >= incident.start) & (cohorts.created_at < incident.end)
            is_affected = is_in_range & is_in_scope[cohorts.subchannel_index]
            result_time[is_affected] -= incident.clock_lag_seconds
            sent_at[is_affected] += incident.delivery_delay_seconds
            sent_at[is_affected & is_success] += incident.success_delay_seconds
    return _Rows(
        result_time=result_time,
        added_at=_apply_backlog(model, sent_at),
        removed_at=np.full_like(result_time, NEVER_REMOVED),
        outcome_index=cohorts.outcome_index,
        subchannel_index=cohorts.subchannel_index,
        count=cohorts.count,
    )


def _apply_backlog(model: ChannelModel, sent_at: Integers) -> Integers:
    start, end = model.source_backlog
    return np.where((sent_at >= start) & (sent_at < end), end, sent_at)


def _count_events(model: ChannelModel, rows: _Rows, rng: np.random.Generator) -> dict[str, CounterIncrements]:
    """Each of `rows` is one event per order. Some results are also resent."""
    resent_counts = rng.binomial(rows.count, model.resend_ratio * (rows.outcome_index != PENDING))
    [resent_rows] = np.nonzero(resent_counts)
    resend_delays = rng.choice(_RESEND_DELAYS_SECONDS, len(resent_rows))
    resent_at = _apply_backlog(model, rows.added_at[resent_rows] + resend_delays)

    def sum_by_second(times: Integers, counts: Integers, is_selected: np.ndarray | slice) -> CounterIncrements:
        sums = np.bincount(times[is_selected], counts[is_selected]).astype(np.int64)
        [seconds] = np.nonzero(sums)
        return CounterIncrements(seconds + model.start_timestamp, sums[seconds])

    arrival_times = np.concatenate([rows.added_at, resent_at])
    event_counts = np.concatenate([rows.count, resent_counts[resent_rows]])
    ages = arrival_times - np.concatenate([rows.result_time, rows.result_time[resent_rows]])
    age_indexes = np.searchsorted(list(AGE_BUCKETS.values()), ages)
    is_corrected = (rows.outcome_index == FAIL) & (rows.removed_at != NEVER_REMOVED)
    counters = {
        "duplicates": sum_by_second(resent_at, resent_counts[resent_rows], slice(None)),
        "corrections": sum_by_second(rows.removed_at, rows.count, is_corrected),
    }
    for age_index, field in enumerate(AGE_BUCKETS):
        counters[field] = sum_by_second(arrival_times, event_counts, age_indexes == age_index)
    return {field: increments for field, increments in counters.items() if len(increments.times)}
