"""A series' running statistics of its windows, and the reference that follows from them. No I/O.

The ledger has settled counts by hour. A profile adds what only the live windows show: the level of a new series, the
bias of short windows from delivery lag and retries, the dispersion between minutes, and the current volume.
"""

import msgspec

from exporter.domain.durations import HOUR, MINUTE
from exporter.domain.outcomes import CLOSED, DECLINED, FAIL, OUTCOMES, PENDING, SUCCESS, UNKNOWN
from exporter.features.baselines.models import Baseline
from exporter.features.baselines.outcome_profile import LearnedLevel, OutcomeProfile, OutcomeSample
from exporter.features.baselines.reference import MEDIUM_WINDOW, Reference, WindowSample
from exporter.features.baselines.volume_profile import VolumeProfile

_TESTED_OUTCOMES = (FAIL, DECLINED, CLOSED, UNKNOWN, PENDING)
# Card testing, a rush of new orders and a batch of timeouts raise these while as many orders are paid as before.
_OUTCOMES_THAT_RISE_HARMLESSLY = frozenset({DECLINED, CLOSED, PENDING})
# Pairs of a maximum age and the sampling interval up to that age.
_EARLY_SAMPLE_INTERVALS_SECONDS = ((5 * MINUTE, 15), (HOUR, MINUTE))
# A baseline's drift includes the error of its level, so the level needs fewer usable hours than its P5 does.
_MIN_LEVEL_HOURS = 12
_SAMPLE_INTERVAL_SECONDS = 5 * MINUTE


class Profile(msgspec.Struct, array_like=True):
    """Stored as a JSON array, so the order of the fields is fixed."""

    started_at: int = 0  # the time of the first usable sample with an order
    next_sample_at: int = 0
    outcomes: dict[str, OutcomeProfile] = {}  # by outcome name
    volume: VolumeProfile = msgspec.field(default_factory=VolumeProfile)


def update_profile(profile: Profile, sample: WindowSample, baseline: Baseline | None) -> None:
    """Adds `sample` to `profile`, and sets `profile.next_sample_at`."""
    if not profile.started_at and sample.is_usable and any(sample.counts[-1]):
        profile.started_at = sample.time
    age_seconds = sample.time - profile.started_at if profile.started_at else 0
    interval_seconds = _get_sample_interval(age_seconds)
    # All series of one age are due in the same second, so one snapshot serves them.
    profile.next_sample_at = sample.time - sample.time % interval_seconds + interval_seconds
    if not sample.is_usable or not profile.started_at:
        return

    has_lost_paid_orders = profile.volume.is_paid_rate_low(sample)
    has_surge = False
    for outcome_index in _TESTED_OUTCOMES:
        name = OUTCOMES[outcome_index]
        outcome_profile = profile.outcomes.get(name)
        if outcome_profile is None:
            outcome_profile = profile.outcomes[name] = OutcomeProfile()
        outcome_sample = OutcomeSample(
            time=sample.time,
            interval_seconds=interval_seconds,
            is_failure=outcome_index == FAIL,
            counts=[counts[outcome_index] for counts in sample.counts],
            totals=[counts[outcome_index] + counts[SUCCESS] for counts in sample.counts],
        )
        may_be_outage = has_lost_paid_orders or outcome_index not in _OUTCOMES_THAT_RISE_HARMLESSLY
        learned_level = _find_learned_level(baseline, name, sample.hour_of_day)
        is_outlier = outcome_profile.add_sample(outcome_sample, learned_level, may_be_outage=may_be_outage)
        has_surge |= is_outlier and sample.counts[MEDIUM_WINDOW][outcome_index] > 0
    profile.volume.add_sample(sample, has_surge=has_surge)


def compute_reference(profile: Profile, baseline: Baseline | None, hour_of_day: int) -> Reference:
    """The result has no outcomes until `profile` has a sample."""
    return Reference(
        outcomes={
            name: outcome_profile.compute_reference(
                _find_learned_level(baseline, name, hour_of_day), is_failure=name == OUTCOMES[FAIL]
            )
            for name, outcome_profile in profile.outcomes.items()
        },
        order_rate=profile.volume.order_rate,
        paid_rate=profile.volume.paid_rate,
    )


def _get_sample_interval(age_seconds: int) -> int:
    for max_age_seconds, interval_seconds in _EARLY_SAMPLE_INTERVALS_SECONDS:
        if age_seconds < max_age_seconds:
            return interval_seconds
    return _SAMPLE_INTERVAL_SECONDS


def _find_learned_level(baseline: Baseline | None, outcome: str, hour_of_day: int) -> LearnedLevel | None:
    if baseline is None or baseline.hours < _MIN_LEVEL_HOURS or outcome not in baseline.outcomes:
        return None
    learned = baseline.outcomes[outcome]
    return LearnedLevel(learned.ratios[hour_of_day % len(learned.ratios)], learned.drift, learned.max_dispersion)
