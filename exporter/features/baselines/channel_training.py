"""Computes the baselines and the expected volumes of one channel from its hourly counts. No I/O."""

from collections.abc import Collection, Mapping

from exporter.domain.durations import HOUR
from exporter.domain.series import Series
from exporter.features.baselines.disruptions import Disruptions, select_isolated_hours
from exporter.features.baselines.expected_volume import compute_expected_volumes
from exporter.features.baselines.models import Baseline, HourSample
from exporter.features.baselines.statistics import compute_hourly_statistics
from exporter.features.history.models import HourlyCounts
from exporter.generate.parameters import MIN_USABLE_HOURS

_REFRESH_INTERVAL_HOURS = 6


class ChannelTraining:
    """Call `compute_subchannel_baseline` for every subchannel before `compute_channel_baseline`."""

    def __init__(
        self,
        channel_series: Series,
        channel_counts: HourlyCounts,
        disruptions: Disruptions,
        hour_of_week_by_hour: Mapping[int, int],
        current_hour: int,
    ) -> None:
        self._channel_series = channel_series
        self._channel_counts = channel_counts
        self._disruptions = disruptions
        self._hour_of_week_by_hour = hour_of_week_by_hour
        self._current_hour = current_hour
        self._excluded_hours = self._select_excluded_hours(channel_series)
        # The channel's counts, less those of each subchannel in the hours that are excluded for that subchannel.
        self._adjusted_counts = dict(channel_counts)

    def compute_expected_volumes(self) -> list[int | None]:
        maintenance_hours = self._disruptions.maintenance_hours[self._channel_series]
        failover_hours = self._disruptions.failover_hours[self._channel_series.channel]
        samples = self._build_samples(self._channel_counts, maintenance_hours | failover_hours)
        fallback_samples = self._build_samples(self._channel_counts, failover_hours) if maintenance_hours else []
        return compute_expected_volumes(samples, fallback_samples)

    def compute_subchannel_baseline(self, series: Series, hourly_counts: HourlyCounts) -> Baseline:
        excluded_hours = self._select_excluded_hours(series)
        # A subchannel's maintenance or incident must neither lower the channel's baseline nor exclude the hour from it.
        for hour in excluded_hours & hourly_counts.keys() & self._adjusted_counts.keys():
            count_pairs = zip(self._adjusted_counts[hour], hourly_counts[hour], strict=True)
            self._adjusted_counts[hour] = [
                max(channel_count - subchannel_count, 0) for channel_count, subchannel_count in count_pairs
            ]
        samples = self._build_samples(hourly_counts, self._excluded_hours | excluded_hours)
        return self._compute_baseline(samples, include_overall=False)

    def compute_channel_baseline(self) -> Baseline:
        samples = self._build_samples(self._adjusted_counts, self._excluded_hours)
        return self._compute_baseline(samples, include_overall=True)

    def _select_excluded_hours(self, series: Series) -> set[int]:
        # Incidents that recur may indicate a wrong baseline, so only the outlier rule can exclude their hours.
        incident_hours = select_isolated_hours(self._disruptions.incident_hours[series])
        return self._disruptions.maintenance_hours[series] | incident_hours

    def _build_samples(self, hourly_counts: HourlyCounts, excluded_hours: Collection[int]) -> list[HourSample]:
        return [
            HourSample(hour, self._hour_of_week_by_hour[hour], counts)
            for hour, counts in sorted(hourly_counts.items())
            if hour not in excluded_hours
        ]

    def _compute_baseline(self, samples: list[HourSample], *, include_overall: bool) -> Baseline:
        usable_hour_count, ratio_statistics, outcomes = compute_hourly_statistics(
            samples, include_overall=include_overall
        )
        delay_hours = _REFRESH_INTERVAL_HOURS
        if usable_hour_count < MIN_USABLE_HOURS:
            # The refresh is due as soon as the series can have enough hours for the alert rules.
            delay_hours = min(delay_hours, MIN_USABLE_HOURS - usable_hour_count)
        return Baseline(self._current_hour + delay_hours * HOUR, usable_hour_count, ratio_statistics, outcomes)
