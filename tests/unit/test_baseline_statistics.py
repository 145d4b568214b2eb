"""The statistics that are learned from hourly counts."""

import calendar
import math
import random
from statistics import median

import pytest

from exporter.domain.durations import HOUR
from exporter.domain.times import HOURS_PER_WEEK
from exporter.features.baselines.expected_volume import compute_expected_volumes
from exporter.features.baselines.models import HourSample
from exporter.features.baselines.statistics import compute_hourly_statistics


def make_samples(all_counts):
    """Makes consecutive hours from Monday 00:00 on, from the counts of the first outcomes."""
    return [
        HourSample(index * HOUR, index % HOURS_PER_WEEK, [*counts, 0, 0, 0, 0][:6])
        for index, counts in enumerate(all_counts)
    ]


def compute_baseline(success_ratios, orders_per_hour=3000):
    """Returns the number of usable hours, the mean and the 5th percentile."""
    success_counts = [round(ratio * orders_per_hour) for ratio in success_ratios]
    samples = make_samples((count, orders_per_hour - count) for count in success_counts)
    hour_count, ratios, _ = compute_hourly_statistics(samples, include_overall=False)
    return hour_count, *ratios["realtime"]


def simulate_failure_baseline(success_ratios, order_count, drift, autocorrelation=0, seed=1):
    rng = random.Random(seed)
    offset = rng.gauss(sigma=drift)
    all_counts = []
    for ratio in success_ratios:
        offset = autocorrelation * offset + math.sqrt(1 - autocorrelation**2) * rng.gauss(sigma=drift)
        success_count = rng.binomialvariate(order_count, ratio / (ratio + (1 - ratio) * math.exp(offset)))
        all_counts.append((success_count, order_count - success_count))
    return compute_hourly_statistics(make_samples(all_counts), include_overall=False).outcomes["fail"]


@pytest.mark.parametrize(("success_ratio", "order_count"), [(0.35, 200), (0.63, 200), (0.99, 100_000)])
@pytest.mark.parametrize("drift", [0, 0.15, 0.3])
@pytest.mark.parametrize("autocorrelation", [0, 0.8])
def test_a_month_gives_the_level_and_the_drift(success_ratio, order_count, drift, autocorrelation):
    baseline = simulate_failure_baseline([success_ratio] * 720, order_count, drift, autocorrelation)
    assert baseline.ratios == [pytest.approx(1 - success_ratio, rel=0.08)]
    assert drift * 0.85 <= baseline.drift <= drift + 0.06


def test_the_drift_of_a_short_history_is_widened():
    drifts = [simulate_failure_baseline([0.63] * 24, 5000, 0.2, 0.8, seed).drift for seed in range(40)]
    assert min(drifts) > 0.12
    assert 0.22 < median(drifts) < 0.33


def test_a_history_without_failures_has_a_positive_ratio_and_about_the_prior_drift():
    baseline = simulate_failure_baseline([1] * 24, 20, 0)
    assert 0 < baseline.ratios[0] < 0.002
    assert 0.25 <= baseline.drift < 0.5


def test_max_dispersion_is_above_the_hourly_variance():
    assert 1 <= simulate_failure_baseline([0.9] * 720, 200, 0).max_dispersion < 1.3
    clustered_counts = [(200 - count, count) for count in random.Random(1).choices([12, 28], k=720)]
    outcomes = compute_hourly_statistics(make_samples(clustered_counts), include_overall=False).outcomes
    assert 64 / 18 < outcomes["fail"].max_dispersion < 4.2


@pytest.mark.parametrize(
    ("success_ratios", "order_count", "expected_ratio"),
    [
        ([0.63] * 10 + [0.3] * 14 + [0.63] * 12, 200, 0.37),
        ([0.63] * 36 + [0.3] * 14, 200, 0.37),
        ([0.99] * 20 + [0.7, 0.85, 0.8, 0.75] + [0.99] * 12, 5000, 0.01),
        ([0.96] * 36 + [0] * 36, 1000, 0.04),
        ([0.96] * 660 + [0.8] * 60, 1000, 0.04),
        ([0.96] * 400 + [0] * 96 + [0.96] * 24, 1000, 0.04),
        ([0.96] * 648 + [0.8] * 72, 1000, 0.2),
        ([0.96] * 300 + [0.8] * 420, 1000, 0.2),
        ([0.96] * 100 + [0.8] * 620, 1000, 0.2),
        ([0.7] * 648 + [0.95] * 72, 1000, 0.05),
        ([0.7] * 400 + [0.95] * 320, 1000, 0.05),
    ],
)
def test_an_outage_is_excluded_and_a_level_of_three_days_is_learned(success_ratios, order_count, expected_ratio):
    baseline = simulate_failure_baseline(success_ratios, order_count, 0.15)
    assert baseline.ratios == [pytest.approx(expected_ratio, rel=0.12)]
    assert baseline.drift < 0.34


@pytest.mark.parametrize("low_ratio", [0.93, 0.85])
@pytest.mark.parametrize("day_count", [3, 7])
def test_a_drop_is_a_pattern_only_if_it_recurs_on_three_days(low_ratio, day_count):
    low_day = [low_ratio] * 5 + [0.96] * 19
    ratios = simulate_failure_baseline(low_day * day_count, 5000, 0.1).ratios
    assert (ratios[2], ratios[12]) == pytest.approx((1 - low_ratio, 0.04), rel=0.2)
    assert len(simulate_failure_baseline(low_day * 2 + [0.96] * 24 * (day_count - 2), 5000, 0.1).ratios) == 1


def test_each_outcome_that_occurs_has_its_own_outliers():
    samples = make_samples([(900, 9, 100)] * 30 + [(900, 9, 5000)] * 6)
    statistics = compute_hourly_statistics(samples, include_overall=False)
    assert statistics.usable_hour_count == 36
    assert {name: outcome.ratios for name, outcome in statistics.outcomes.items()} == {
        "fail": [0.009901],
        "declined": [0.1],
    }


@pytest.mark.parametrize(
    ("high_ratio", "low_ratio", "mean"), [(0.96333, 0.93, 0.96), (0.76, 0.66, 0.75), (0.994, 0.954, 0.99)]
)
@pytest.mark.parametrize("incident_hours", [0, 100])
def test_the_baseline_includes_normal_low_hours_and_excludes_outliers(high_ratio, low_ratio, mean, incident_hours):
    success_ratios = [high_ratio] * 540 + [low_ratio] * 60 + [high_ratio * 0.7, 0] * (incident_hours // 2)
    random.Random(1).shuffle(success_ratios)
    hour_count, *statistics = compute_baseline(success_ratios)
    # A low hour beside an outage counts as part of it.
    assert 560 <= hour_count <= 600
    assert statistics == pytest.approx([mean, low_ratio], abs=0.003)


@pytest.mark.parametrize("success_ratio", [0.6, 0.8, 0.96, 0.995])
@pytest.mark.parametrize("order_count", [30, 300])
def test_sampling_noise_is_not_an_outlier(success_ratio, order_count):
    rng = random.Random(2)
    success_counts = [sum(rng.random() < success_ratio for _ in range(order_count)) for _ in range(720)]
    samples = make_samples((count, order_count - count) for count in success_counts)
    hour_count, ratios, _ = compute_hourly_statistics(samples, include_overall=False)
    assert hour_count >= 0.985 * 720
    assert ratios["realtime"][0] == pytest.approx(success_ratio, abs=0.01)


@pytest.mark.parametrize(
    "is_low",
    [lambda hour_index: hour_index % 24 < 4, lambda hour_index: hour_index % 168 >= 120],
    ids=["nights", "weekends"],
)
def test_the_baseline_includes_a_recurring_drop(is_low):
    assert compute_baseline(0.7 if is_low(hour_index) else 0.88 for hour_index in range(672))[::2] == (672, 0.7)


def test_the_baseline_excludes_low_volume_hours():
    assert compute_hourly_statistics(make_samples([(960, 40)] * 30 + [(90, 9)] * 10), include_overall=False)[:2] == (
        30,
        {"realtime": (0.96, 0.96)},
    )
    assert compute_hourly_statistics(make_samples([(19, 0)] * 100), include_overall=True) == (0, {}, {})


def test_expected_volume_is_low_at_opening_at_weekends_and_after_a_spike():
    def get_volume(hour_of_week):
        weekday, hour_of_day = divmod(hour_of_week, 24)
        if not 9 <= hour_of_day < 18:
            return 0
        if weekday >= calendar.SATURDAY:
            return 100
        return 50_000 if weekday == calendar.WEDNESDAY else 1000

    volumes = compute_expected_volumes(make_samples((get_volume(hour_index), 0) for hour_index in range(168)), ())
    assert volumes[48:72] == [0] * 10 + [1000] * 7 + [0] * 7
    assert volumes[120 + 12] == 100
    three_day_volumes = compute_expected_volumes(
        make_samples((get_volume(hour_index), 0) for hour_index in range(72)), ()
    )
    assert (three_day_volumes[72 + 12], three_day_volumes[120 + 12]) == (1000, None)
    assert set(compute_expected_volumes(make_samples([(1000, 0)] * 48), ())) == {None}
