"""Channels with a known right number of pages. The benchmark runs each on many seeds, and a test on one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from bench.fleet.model import ChannelModel, Clustering, Incident, Subchannel
from bench.fleet.population import SHORT_HISTORY_HOURS
from exporter.domain.durations import DAY, HOUR, MINUTE

# The live time before an incident.
WARM_UP_SECONDS = 3 * HOUR
_TUESDAY = 24
_BROKEN_SUBCHANNEL = "broken"

# The outcomes of a healthy channel that the blind-spot alerts must tolerate. Users replace the first two fields.
BLIND_SPOT_CHANNEL = ChannelModel(
    duration_seconds=HOUR,
    order_rate=1,
    success_ratio=0.988,
    drift=0.1,
    drift_correlation_seconds=30 * MINUTE,
    clustering=Clustering.RUNS,
    declined_ratio=0.15,
    closed_ratio=0.03,
    unknown_ratio=0.005,
    resend_ratio=0.03,
)
# Enough for an expected volume in every hour of the week.
VOLUME_HISTORY_HOURS = 21 * 24


class ExpectedPage(NamedTuple):
    name: str
    max_delay_seconds: int


class Scenario(NamedTuple):
    build_model: Callable[[int], ChannelModel]  # takes a seed
    expected_page: ExpectedPage | None = None

    @property
    def expected_page_count(self) -> int:
        return 1 if self.expected_page else 0


_CHANNEL_PAGE = ExpectedPage("PaymentChannelDegraded", 10 * MINUTE)
_SUBCHANNEL_PAGE = ExpectedPage("PaymentSubchannelDegraded", 5 * MINUTE)


def _build_cards_incident(seed: int) -> ChannelModel:
    duration_seconds = 4 * HOUR
    success_ratio = 0.99
    return ChannelModel(
        seed=seed,
        duration_seconds=WARM_UP_SECONDS + duration_seconds + HOUR,
        history_hours=SHORT_HISTORY_HOURS,
        start_hour_of_week=_TUESDAY + 10,
        order_rate=30_000 / HOUR,
        night_volume_factor=0.001,
        success_ratio=success_ratio,
        drift=0.3,
        declined_ratio=0.12,
        incidents=tuple(_draw_phases(np.random.default_rng([seed, 1]), duration_seconds, success_ratio)),
    )


def _draw_phases(rng: np.random.Generator, duration_seconds: int, normal_ratio: float) -> Iterator[Incident]:
    """Yields phases of 20 minutes at 60-88% and a reduced volume. Two of them end in a lull at over 90%."""
    phases = list(pairwise(range(WARM_UP_SECONDS, WARM_UP_SECONDS + duration_seconds + 1, 20 * MINUTE)))
    lull_indexes = rng.choice(range(1, len(phases) - 1), 2, replace=False)
    for index, (start, end) in enumerate(phases):
        volume_factor = rng.uniform(0.2, 0.8) if index else 1
        lull_seconds = int(rng.integers(5 * MINUTE, 15 * MINUTE)) if index in lull_indexes else 0
        lull_start = end - lull_seconds
        yield Incident(
            start, lull_start, success_factor=rng.uniform(0.6, 0.88) / normal_ratio, volume_factor=volume_factor
        )
        if lull_seconds:
            yield Incident(
                lull_start, end, success_factor=rng.uniform(0.91, 0.98) / normal_ratio, volume_factor=volume_factor
            )


def _build_gateway_incident(seed: int) -> ChannelModel:
    """The incident starts between 12:00 and 17:00, and lasts through the night."""
    share = 0.25
    end = WARM_UP_SECONDS + 14 * HOUR
    return ChannelModel(
        seed=seed,
        duration_seconds=end + HOUR,
        history_hours=SHORT_HISTORY_HOURS,
        start_hour_of_week=_TUESDAY + 9 + seed % 6,
        order_rate=330 / HOUR / share,
        night_volume_factor=15 / 330,
        success_ratio=0.63,
        subchannels=(Subchannel(_BROKEN_SUBCHANNEL, share), Subchannel("large", 0.6, -0.3), Subchannel("small", 0.15)),
        incidents=(Incident(WARM_UP_SECONDS, end, _BROKEN_SUBCHANNEL, success_factor=0.3 / 0.63),),
    )


def _build_subchannel_outage(share: float, seed: int) -> ChannelModel:
    end = WARM_UP_SECONDS + 20 * MINUTE
    return ChannelModel(
        seed=seed,
        duration_seconds=end + 20 * MINUTE,
        history_hours=SHORT_HISTORY_HOURS,
        order_rate=5,
        subchannels=(Subchannel(_BROKEN_SUBCHANNEL, share), Subchannel("healthy", 1 - share)),
        incidents=(Incident(WARM_UP_SECONDS, end, _BROKEN_SUBCHANNEL, success_factor=0),),
    )


def _build_first_day(success_ratio: float, seed: int) -> ChannelModel:
    """Lasts until a baseline has been learned and used."""
    return ChannelModel(
        seed=seed, duration_seconds=DAY + 3 * HOUR, order_rate=1, night_volume_factor=0.2, success_ratio=success_ratio
    )


def _build_first_day_fall(seed: int) -> ChannelModel:
    incident = Incident(HOUR, HOUR + 30 * MINUTE, success_factor=0.4 / 0.75)
    return replace(_build_first_day(0.75, seed), duration_seconds=2 * HOUR, incidents=(incident,))


def _build_outage_from_first_order(success_factor: float, seed: int) -> ChannelModel:
    incident = Incident(0, HOUR, success_factor=success_factor)
    return replace(_build_first_day(0.96, seed), duration_seconds=HOUR, incidents=(incident,))


def _build_evening_fade(seed: int) -> ChannelModel:
    """300 orders a minute fall linearly, over 1 to 3 hours, to between 10 and 25 at 23:00."""
    rng = np.random.default_rng([seed, 1])
    orders_per_minute = 300
    fade_end = 5 * HOUR
    fade_start = fade_end - int(rng.integers(HOUR, 3 * HOUR))
    return ChannelModel(
        seed=seed,
        duration_seconds=fade_end + 2 * HOUR,
        start_hour_of_week=_TUESDAY + 18,
        order_rate=orders_per_minute / MINUTE,
        volume_profile=((fade_start, 1), (fade_end, rng.uniform(10, 25) / orders_per_minute)),
        success_ratio=0.99,
        declined_ratio=0.12,
    )


SCENARIOS = frozendict(
    {
        "Cards: 99% to 60-88% for 4 hours, with lulls": Scenario(_build_cards_incident, _CHANNEL_PAGE),
        "Gateway: a subchannel from 63% to 30% for 14 hours": Scenario(
            _build_gateway_incident, _SUBCHANNEL_PAGE._replace(max_delay_seconds=HOUR)
        ),
        **{
            f"A subchannel with {share:.0%} of the orders falls to 0%": Scenario(
                partial(_build_subchannel_outage, share), _SUBCHANNEL_PAGE
            )
            for share in (0.15, 0.25, 0.4)
        },
        **{
            f"First day: steady at {ratio:.0%}": Scenario(partial(_build_first_day, ratio))
            for ratio in (0.75, 0.55, 0.35)
        },
        "First day: 75% falls to 40%": Scenario(_build_first_day_fall, _CHANNEL_PAGE),
        "First day: 0% from the first order": Scenario(partial(_build_outage_from_first_order, 0), _CHANNEL_PAGE),
        "First day: 5% from the first order": Scenario(partial(_build_outage_from_first_order, 0.05), _CHANNEL_PAGE),
        "First day: traffic fades to 10-25 orders a minute": Scenario(_build_evening_fade),
    }
)
