"""Baselines, expected volumes and references as Prometheus metrics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from prometheus_client import Metric

from exporter.counting.models import SeriesCounts
from exporter.domain.durations import HOUR, format_duration
from exporter.domain.metric_families import MetricFamilyBuilder
from exporter.domain.outcomes import FAIL, OUTCOMES
from exporter.domain.series import Series
from exporter.features.baselines.models import Baseline
from exporter.features.baselines.reference import LONG_WINDOW, TESTED_WINDOWS_SECONDS, Reference


def build_baseline_metrics(
    all_series: Iterable[Series], baselines: Mapping[Series, Baseline], expected_volumes: Mapping[str, int]
) -> Iterator[Metric]:
    ratio_family = MetricFamilyBuilder(
        "baseline_ratio", "Mean and 5th percentile of the hourly success ratio, over the usable hours."
    )
    observation_family = MetricFamilyBuilder(
        "baseline_observations", "How many hours of the last 30 days the baseline was learned from."
    )
    volume_family = MetricFamilyBuilder(
        "usual_orders_per_second", "A conservative estimate of the order rate in this hour of the week."
    )
    for series in all_series:
        channel, subchannel = series
        baseline = baselines.get(series)
        if baseline and baseline.hours:
            observation_family.add_value(baseline.hours, channel=channel, subchannel=subchannel)
            for ratio_type, (mean, p5) in baseline.ratios.items():
                ratio_family.add_value(
                    mean, channel=channel, subchannel=subchannel, caliber=ratio_type, statistic="mean"
                )
                ratio_family.add_value(p5, channel=channel, subchannel=subchannel, caliber=ratio_type, statistic="p5")
        if not subchannel and channel in expected_volumes:
            volume_family.add_value(expected_volumes[channel] / HOUR, channel=channel)
    yield from (ratio_family, observation_family, volume_family)


def build_reference_metrics(
    counts_by_series: Mapping[Series, SeriesCounts],
    references: Mapping[Series, Reference],
    windows_seconds: Sequence[int],
) -> Iterator[Metric]:
    """`windows_seconds` are the windows of `counts_by_series`."""
    ratios = MetricFamilyBuilder("expected_ratio", "The normal value of outcome / (outcome + success) in the window.")
    dispersions = MetricFamilyBuilder("dispersion", "The short-term variance of that ratio, over a binomial's.")
    drifts = MetricFamilyBuilder("drift", "The standard deviation of that ratio's log-odds between hours.")
    recent_excesses = MetricFamilyBuilder(
        "recent_excess_ratio", "How far that ratio was above its normal value in the last hour without an outage."
    )
    order_rates = MetricFamilyBuilder(
        "recent_orders_per_second", "A low estimate of the order rate of the last hour, without outages."
    )
    paid_rates = MetricFamilyBuilder(
        "recent_paid_orders_per_second", "The rate of successful orders in the last minutes, without outages."
    )
    window_labels = [format_duration(window_seconds) for window_seconds in TESTED_WINDOWS_SECONDS]
    long_window_index = windows_seconds.index(TESTED_WINDOWS_SECONDS[LONG_WINDOW])
    for series, series_counts in counts_by_series.items():
        reference = references.get(series)
        if reference is None:
            continue
        channel, subchannel = series
        for outcome, count in zip(OUTCOMES, series_counts.counts[long_window_index], strict=True):
            # An outcome with no order cannot alert, so it is omitted to limit the number of samples.
            if (count or outcome == OUTCOMES[FAIL]) and (expected := reference.outcomes.get(outcome)):
                for window, ratio in zip(window_labels, expected.ratios, strict=False):
                    ratios.add_value(ratio, channel=channel, subchannel=subchannel, window=window, outcome=outcome)
                dispersions.add_value(expected.dispersion, channel=channel, subchannel=subchannel, outcome=outcome)
                drifts.add_value(expected.drift, channel=channel, subchannel=subchannel, outcome=outcome)
                if expected.recent_excess:
                    recent_excesses.add_value(
                        expected.recent_excess, channel=channel, subchannel=subchannel, outcome=outcome
                    )
        if reference.order_rate is not None:
            order_rates.add_value(reference.order_rate, channel=channel, subchannel=subchannel)
        if reference.paid_rate is not None:
            paid_rates.add_value(reference.paid_rate, channel=channel, subchannel=subchannel)
    yield from (ratios, dispersions, drifts, recent_excesses, order_rates, paid_rates)
