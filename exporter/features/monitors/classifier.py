"""Validates the times of a monitor's events, maps each event to an outcome, and groups them by series."""

from collections.abc import Container, Sequence
from functools import lru_cache

from exporter.domain.counter_fields import LATE_THRESHOLD_SECONDS
from exporter.domain.events import ATTEMPT_SEPARATOR, InvalidEvent
from exporter.domain.series import Series
from exporter.domain.times import MAX_CLOCK_SKEW_SECONDS, MAX_TIMESTAMP, MIN_TIMESTAMP
from exporter.features.monitors.models import Monitor, MonitorEvent
from exporter.ingest.batch import Batch, IngestResult
from exporter.ingest.field_checks import InvalidEventError, make_future_time_error, parse_event_time, validate_name

_SERIES_CACHE_SIZE = 20_000
# record_monitor_events.lua numbers a monitor's outcomes from 1. Only a slow monitor has a second one.
_DEFAULT_OUTCOME_NUMBER = 1
_FAST_OUTCOME_NUMBER = 2


class MonitorClassifier:
    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        # A cache hit costs the loop over the events no Python call.
        self.get_series = lru_cache(maxsize=_SERIES_CACHE_SIZE)(self._build_series)

    def create_batch(self, now: int, refused_series: Container[Series] = ()) -> MonitorBatch:
        return MonitorBatch(self, now, refused_series)

    def _build_series(self, name: str) -> Series:
        """`name` is a key, or the name of a top monitor, which the mapper has not validated."""
        return Series(validate_name("channel", name, self.monitor.config.limits.id_bytes))


class MonitorBatch(Batch[MonitorEvent]):
    """A top monitor has one series, whose members are `key, U+001F, id`. The other kinds have a series per key."""

    def __init__(self, classifier: MonitorClassifier, now: int, refused_series: Container[Series]) -> None:
        super().__init__(now, refused_series)
        self._monitor = classifier.monitor
        self._get_series = classifier.get_series

    # One function, with attributes copied to locals: a call for each event would reduce the throughput.
    def add_events(self, events: Sequence[MonitorEvent | InvalidEvent]) -> IngestResult:
        monitor = self._monitor
        now = self.now
        get_series = self._get_series
        refused_series = self.refused_series
        is_keyed = monitor.window_spec.is_keyed
        max_fast_value = monitor.settings.over
        hold_seconds = monitor.window_spec.hold_seconds
        retention_seconds = monitor.window_spec.retention_seconds
        max_on_time_age_seconds = min(LATE_THRESHOLD_SECONDS, hold_seconds)
        result = IngestResult()

        for index, event in enumerate(events):
            if isinstance(event, InvalidEvent):
                self._reject(result, index, event)
                continue
            series_name = monitor.name if is_keyed else event.key
            try:
                series = get_series(series_name)
                time = event.time
                if type(time) is not int or not MIN_TIMESTAMP <= time < MAX_TIMESTAMP:
                    time = parse_event_time(time, monitor.config.timezone, now)
                age_seconds = now - time
                if age_seconds < -MAX_CLOCK_SKEW_SECONDS:
                    raise make_future_time_error(age_seconds)
                if refused_series and series in refused_series:
                    raise self._make_limit_error()
            except InvalidEventError as error:
                self._reject(result, index, error.invalid_event)
                continue

            self.all_series.add(series)
            if age_seconds > max_on_time_age_seconds:
                result.late += age_seconds > LATE_THRESHOLD_SECONDS
                result.too_old += age_seconds > hold_seconds
                if age_seconds > retention_seconds:
                    continue
            member = event.id
            if is_keyed:
                member = f"{event.key}{ATTEMPT_SEPARATOR}{member}"
            is_fast = event.value is not None and event.value <= max_fast_value
            self.rows[series_name].append((member, _FAST_OUTCOME_NUMBER if is_fast else _DEFAULT_OUTCOME_NUMBER, time))

        self.event_count += len(events)
        result.accepted = len(events) - result.event_count
        return result

    def _make_limit_error(self) -> InvalidEventError:
        max_keys = self._monitor.config.limits.series
        return InvalidEventError(f"more than {max_keys} keys (monitors.{self._monitor.name}.keys)", "limit")
