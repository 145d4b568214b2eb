"""The counts as Prometheus metrics. Their loops are inline, because a scrape has up to 300,000 samples."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily

from exporter.config.schema import Config
from exporter.counting.snapshot import CountsSnapshot
from exporter.domain.counter_fields import (
    AGE_BUCKETS,
    DECLINE_FIELD_PREFIX,
    LATE_AGE_BUCKETS,
    LATENCY_BUCKETS,
    LATENCY_SUM_FIELD,
    REASON_FIELD_PREFIX,
    REJECTED_FIELD_PREFIX,
    RESULT_FIELDS,
    STATUS_FIELD_PREFIX,
    TOO_OLD_FIELD,
    UNUSABLE_FIELD_PREFIX,
)
from exporter.domain.events import REJECTION_CAUSES
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.domain.outcomes import FAIL, OUTCOMES, SUCCESS, compute_success_ratios

_MILLISECONDS_PER_SECOND = 1000

# Each channel, with its counters by field.
type ChannelCounters = list[tuple[str, dict[str, int]]]


def build_window_metrics(snapshot: CountsSnapshot, window_labels: list[str]) -> Iterator[Metric]:
    orders = MetricFamilyBuilder(
        "orders", "Orders whose result time is in the window. The empty subchannel is the channel's total."
    )
    ratios = MetricFamilyBuilder(
        "success_ratio", "realtime: success / (success + fail). overall: success / all outcomes."
    )
    streaks = MetricFamilyBuilder(
        "streak_orders", "Failures since the last success, or the reverse. Only for a quiet series."
    )
    for (channel, subchannel), series_counts in snapshot.series_counts.items():
        if series_counts.streak:
            outcome = OUTCOMES[SUCCESS if series_counts.streak > 0 else FAIL]
            streaks.add_value(abs(series_counts.streak), channel=channel, subchannel=subchannel, outcome=outcome)
        for window, counts in zip(window_labels, series_counts.counts, strict=True):
            for outcome_index, count in enumerate(counts):
                # A subchannel omits the zeros of the outcomes after `fail`, to limit the number of samples.
                if count or outcome_index <= FAIL or not subchannel:
                    orders.add_value(
                        count, channel=channel, subchannel=subchannel, window=window, outcome=OUTCOMES[outcome_index]
                    )
            for ratio_type, ratio in compute_success_ratios(counts).items():
                ratios.add_value(ratio, channel=channel, subchannel=subchannel, window=window, caliber=ratio_type)
    yield from (orders, ratios, streaks)


def build_channel_metrics(
    completeness_by_channel: Mapping[str, list[float]], config: Config, window_labels: list[str]
) -> Iterator[Metric]:
    info = MetricFamilyBuilder("channel_info", "Always 1. Gives a channel's owner.")
    backups = MetricFamilyBuilder("channel_backup_info", "Always 1. Gives a channel's backups.")
    thresholds = MetricFamilyBuilder(
        "configured_threshold_ratio", "The threshold that the config sets, where it sets one."
    )
    completeness = MetricFamilyBuilder(
        "window_completeness_ratio", "Share of the window during which events could be counted."
    )
    for channel, ratios in completeness_by_channel.items():
        info.add_value(1, channel=channel, owner=config.get_channel_owner(channel))
        channel_config = config.get_channel_config(channel)
        for backup in channel_config.backups:
            backups.add_value(1, channel=channel, backup=backup)
        if channel_config.threshold:
            thresholds.add_value(channel_config.threshold, channel=channel, subchannel="")
        for window, ratio in zip(window_labels, ratios, strict=True):
            completeness.add_value(ratio, channel=channel, window=window)
    yield from (info, backups, thresholds, completeness)


def build_counter_metrics(channel_counters: ChannelCounters) -> Iterator[Metric]:
    events = MetricFamilyBuilder(
        "events_total", "Events by their age at arrival: over the bound before, and up to this one."
    )
    late_events = MetricFamilyBuilder("late_events_total", "Events that were over 10 minutes old at arrival.")
    results = MetricFamilyBuilder("results_total", "Orders that entered an outcome, also by a correction.")
    # Maps a counter's field to its family.
    required_families = {
        "duplicates": MetricFamilyBuilder("duplicate_events_total", "Events that changed nothing about a known order."),
        "corrections": MetricFamilyBuilder("corrections_total", "Orders that moved from one result to another."),
    }
    for channel, counters in channel_counters:
        for age in AGE_BUCKETS:
            events.add_value(counters.get(age, 0), channel=channel, age=age)
        late_events.add_value(sum(counters.get(age, 0) for age in LATE_AGE_BUCKETS), channel=channel)
        for outcome_index, field in enumerate(RESULT_FIELDS):
            if outcome_index <= FAIL or field in counters:
                results.add_value(counters.get(field, 0), channel=channel, outcome=OUTCOMES[outcome_index])
        for field, family in required_families.items():
            family.add_value(counters.get(field, 0), channel=channel)
    yield from (events, late_events, results, *required_families.values())
    yield from _build_sparse_counter_metrics(channel_counters)


def list_channel_counters(snapshot: CountsSnapshot) -> ChannelCounters:
    return [
        (series.channel, series_counts.counters)
        for series, series_counts in snapshot.series_counts.items()
        if not series.subchannel
    ]


def _build_sparse_counter_metrics(channel_counters: ChannelCounters) -> Iterator[Metric]:
    """These have no sample until their field exists."""
    families_by_field = {
        TOO_OLD_FIELD: MetricFamilyBuilder("too_old_events_total", "Events that were too old to count."),
        "ignored": MetricFamilyBuilder(
            "ignored_events_total", "Events with a status that maps to ignore, such as refunds."
        ),
        "overflow": MetricFamilyBuilder(
            "subchannel_overflow_total", "Events left out of their subchannel by limits.series."
        ),
    }
    failures = MetricFamilyBuilder(
        "failures_total", "Orders that failed, by reason; by status where no reason was given."
    )
    declines = MetricFamilyBuilder(
        "declines_total", "Orders that were declined, by reason; by status where no reason was given."
    )
    statuses = MetricFamilyBuilder("unrecognized_status_total", "Events with a status that is not mapped.")
    unusable_fields = MetricFamilyBuilder(
        "unusable_fields_total", "Events that were counted without a field, as its value was unusable."
    )
    families_and_labels_by_prefix = {
        REASON_FIELD_PREFIX: (failures, "reason"),
        DECLINE_FIELD_PREFIX: (declines, "reason"),
        STATUS_FIELD_PREFIX: (statuses, "status"),
        UNUSABLE_FIELD_PREFIX: (unusable_fields, "field"),
    }
    for channel, counters in channel_counters:
        for field, value in counters.items():
            kind, colon, label_value = field.partition(":")
            if colon and kind + colon in families_and_labels_by_prefix:
                family, label_name = families_and_labels_by_prefix[kind + colon]
                family.add_value(value, channel=channel, **{label_name: label_value})
            elif field in families_by_field:
                families_by_field[field].add_value(value, channel=channel)
    yield from (failures, declines, statuses, unusable_fields, *families_by_field.values())


def build_latency_metric(snapshot: CountsSnapshot) -> Metric:
    """Has only the channels whose events have had `latency_ms`."""
    family = HistogramMetricFamily(
        "payrate_latency_seconds", "The `latency_ms` of each result other than pending.", labels=["channel"]
    )
    bounds = [str(bound_ms / _MILLISECONDS_PER_SECOND).replace("inf", "+Inf") for bound_ms in LATENCY_BUCKETS.values()]
    for channel, counters in list_channel_counters(snapshot):
        if LATENCY_SUM_FIELD in counters:
            counts = accumulate(counters.get(field, 0) for field in LATENCY_BUCKETS)
            sum_seconds = counters[LATENCY_SUM_FIELD] / _MILLISECONDS_PER_SECOND
            family.add_metric([channel], list(zip(bounds, counts, strict=True)), sum_seconds)
    return family


def build_record_metrics(snapshot: CountsSnapshot, config: Config) -> Iterator[Metric]:
    record_count, evicted_until = snapshot.record_usage
    configured_seconds = config.order_retention_seconds
    yield MetricFamilyBuilder("order_records", "Orders that have a record, in the exported channels.").add_value(
        record_count
    )
    yield MetricFamilyBuilder(
        "order_retention_seconds", "The retention in effect: the age up to which every channel has all its records."
    ).add_value(min(configured_seconds, snapshot.now - evicted_until))
    yield MetricFamilyBuilder("configured_order_retention_seconds", "The config's order_retention.").add_value(
        configured_seconds
    )


def build_source_metrics(
    snapshot: CountsSnapshot, sidecar_counters: Mapping[str, int], window_labels: list[str]
) -> Iterator[Metric]:
    coverage = MetricFamilyBuilder(
        "source_coverage_ratio", "Share of the window during which the source was read and caught up."
    )
    lag = MetricFamilyBuilder(
        "source_lag_seconds", "How far the source is behind. While nobody reads it, the time since then."
    )
    rejected_events = MetricFamilyBuilder("rejected_events_total", "Events that could not be used.")
    for source, state in snapshot.sources.items():
        # The current second may not have had its heartbeat yet.
        unread_seconds = snapshot.now - state.read_at - 1
        lag.add_value(max(state.lag_seconds, unread_seconds), source=source)
        for window, ratio in zip(window_labels, state.coverage_ratios, strict=True):
            coverage.add_value(ratio, source=source, window=window)
        for cause in REJECTION_CAUSES:
            rejected_count = sidecar_counters.get(f"{REJECTED_FIELD_PREFIX}{cause}:{source}", 0)
            rejected_events.add_value(rejected_count, source=source, cause=cause)
    yield from (coverage, lag, rejected_events)
