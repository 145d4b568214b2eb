"""Trains a channel's baselines whenever the sidecar's job would have."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from exporter.config.schema import Config
from exporter.domain.durations import HOUR
from exporter.domain.series import Series
from exporter.domain.times import floor_to_hour, get_hour_of_week, get_hour_offset_seconds
from exporter.features.backtest.channel_state import ChannelState
from exporter.features.backtest.hourly_ledger import HourlyLedger
from exporter.features.baselines.channel_training import ChannelTraining
from exporter.features.baselines.disruptions import Disruptions, select_maintenance_hours
from exporter.features.baselines.models import Baseline
from exporter.features.baselines.training import TRAINING_JOB_INTERVAL_SECONDS, TRAINING_PERIOD_SECONDS


class TrainingResult(NamedTuple):
    """Applies from `tick` until the next result."""

    tick: int
    baselines: dict[Series, Baseline]
    expected_volumes: list[int | None] | None  # by hour of the week


def replay_training(state: ChannelState, ledger: HourlyLedger, config: Config) -> Iterator[TrainingResult]:
    """The first result is at tick 0, where `payrate learn` has trained the series of the history."""
    job_ticks = np.union1d([0], state.list_job_ticks(TRAINING_JOB_INTERVAL_SECONDS))
    job_times = state.times[job_ticks]
    activity = state.find_active_series(job_times)
    has_activity_changed = np.diff(activity, axis=1, prepend=~activity[:, :1]).any(axis=0)
    find_hour_of_week = cache(partial(get_hour_of_week, config.timezone))
    refresh_at = None
    for job_index, now in enumerate(job_times.tolist()):
        if not has_activity_changed[job_index] and (refresh_at is None or now < refresh_at):
            continue
        result = TrainingResult(int(job_ticks[job_index]), {}, None)
        if activity[0, job_index]:
            current_hour = floor_to_hour(now, get_hour_offset_seconds(config.timezone, now))
            hours = range(current_hour - TRAINING_PERIOD_SECONDS, current_hour, HOUR)
            all_counts = ledger.read_complete_hours(hours, now)
            # A replay has no incidents and no failovers.
            maintenance_hours = select_maintenance_hours(state.maintenance_windows, hours)
            disruptions = Disruptions(maintenance_hours, defaultdict(set), defaultdict(set))
            hour_of_week_by_hour = {hour: find_hour_of_week(hour) for hour in hours}
            training = ChannelTraining(
                state.all_series[0], all_counts[0], disruptions, hour_of_week_by_hour, current_hour
            )
            result = result._replace(expected_volumes=training.compute_expected_volumes())
            for index in np.flatnonzero(activity[:, job_index])[1:]:
                series = state.all_series[index]
                result.baselines[series] = training.compute_subchannel_baseline(series, all_counts[index])
            result.baselines[state.all_series[0]] = training.compute_channel_baseline()
        refresh_at = min((baseline.refresh_at for baseline in result.baselines.values()), default=None)
        yield result
