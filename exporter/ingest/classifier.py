"""Validates payment events, maps each to an outcome, and groups them by channel. This is the hot loop."""

from bisect import bisect_left
from collections.abc import Container, Sequence
from functools import lru_cache
from math import inf

import msgspec

from exporter.config.schema import Config
from exporter.domain.counter_fields import LATE_THRESHOLD_SECONDS, STATUS_FIELD_PREFIX, UNUSABLE_FIELD_PREFIX
from exporter.domain.events import ATTEMPT_SEPARATOR, Event, InvalidEvent
from exporter.domain.orders import WHOLE_ORDER, Result
from exporter.domain.outcomes import IGNORE, OUTCOMES, OUTCOMES_WITH_REASONS, UNKNOWN
from exporter.domain.series import Series
from exporter.domain.times import MAX_CLOCK_SKEW_SECONDS, MAX_TIMESTAMP, MIN_TIMESTAMP
from exporter.ingest.batch import AGE_BOUNDS_SECONDS, AGE_COUNTERS, Batch, IngestResult
from exporter.ingest.details import DetailReader, UnusableFields
from exporter.ingest.field_checks import InvalidEventError, make_future_time_error, parse_event_time, validate_name

_CACHE_SIZE = 20_000
_MAX_CACHED_KEY_LENGTH = 512
_STATUS_MAP_CACHE_SIZE = 1024
_MAX_UTF8_BYTES_PER_CHARACTER = 4

# An event's channel, subchannel, status, reason and source, as they were sent.
type ClassificationKey = tuple[str | int, str | int | None, str | int, str | int | None, str]


class Classification(msgspec.Struct, eq=False, gc=False):
    channel: str
    subchannel: str
    all_series: tuple[Series, ...]  # the channel's, then the subchannel's if there is one
    outcome_index: int | None  # None if the status maps to `ignore`
    reason: str  # empty unless the outcome is in OUTCOMES_WITH_REASONS
    unrecognized_counter: str | None  # the counter of this status, if it is not mapped
    is_repeat: bool  # see CodeLayer.repeats


def _to_text(value: str | int | None) -> str:
    return "" if value is None else str(value).strip()


class EventClassifier(dict[ClassificationKey, Classification]):
    """A cache, as few combinations make up most traffic. Indexing a dict costs the hot loop no Python call."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.detail_reader = DetailReader(config)
        self.get_status_map = lru_cache(maxsize=_STATUS_MAP_CACHE_SIZE)(config.build_status_map)

    def __missing__(self, key: ClassificationKey) -> Classification:
        channel, subchannel, status, reason, source_name = key
        classification = self._classify(
            _to_text(channel), _to_text(subchannel), _to_text(status), _to_text(reason), source_name
        )
        if len(self) >= _CACHE_SIZE:
            self.clear()
        if len(repr(key)) < _MAX_CACHED_KEY_LENGTH:
            self[key] = classification
        return classification

    def _classify(self, channel: str, subchannel: str, status: str, reason: str, source_name: str) -> Classification:
        config = self.config
        validate_name("channel", channel, config.limits.id_bytes)
        if subchannel:
            validate_name("subchannel", subchannel, config.limits.id_bytes)
        if not status:
            raise InvalidEventError("status is empty")
        status_map = self.get_status_map(channel, source_name)
        outcome = status_map.get_outcome(status, reason)
        series = config.mask_series(Series(channel, subchannel))
        channel_series = Series(series.channel)
        outcome_index = OUTCOMES.index(outcome) if outcome in OUTCOMES else UNKNOWN
        return Classification(
            *series,
            all_series=(channel_series, series) if subchannel and outcome != IGNORE else (channel_series,),
            outcome_index=None if outcome == IGNORE else outcome_index,
            reason=config.mask_code(reason or status) if outcome_index in OUTCOMES_WITH_REASONS else "",
            unrecognized_counter=None if outcome else STATUS_FIELD_PREFIX + config.mask_code(status),
            is_repeat=status_map.is_repeat(status),
        )

    def is_ignored(self, event: Event) -> bool:
        try:
            return self[event.channel, event.subchannel, event.status, event.reason, event.source].outcome_index is None
        except InvalidEventError:
            return False

    def create_batch(self, now: int, refused_series: Container[Series] = ()) -> PaymentBatch:
        return PaymentBatch(self, now, refused_series, max_repeat_age_seconds=self.config.order_retention_seconds)


class PaymentBatch(Batch[Event]):
    """Its rows are of the type EventRow. Whether an event is too old depends on the store, so the writer reports it."""

    def __init__(
        self,
        classifier: EventClassifier,
        now: int,
        refused_series: Container[Series] = (),
        max_repeat_age_seconds: float = inf,
    ) -> None:
        """A repeat of at least `max_repeat_age_seconds` makes no row, so that it is not reported as a lost order."""
        super().__init__(now, refused_series)
        self._max_repeat_age_seconds = max_repeat_age_seconds
        self._classifier = classifier
        self._config = classifier.config

    # One function, with attributes copied to locals: a call for each event would cost a tenth of the throughput.
    def add_events(self, events: Sequence[Event | InvalidEvent]) -> IngestResult:  # noqa: C901
        classifier = self._classifier
        now = self.now
        refused_series = self.refused_series
        rows = self.rows
        used_classifications: set[Classification] = set()
        counters_by_channel = self.counters
        max_id_bytes = self._config.limits.id_bytes
        always_valid_id_length = max_id_bytes // _MAX_UTF8_BYTES_PER_CHARACTER
        read_details = classifier.detail_reader.read_details
        has_configured_details = self._config.event_type is not Event
        unusable_fields: UnusableFields = {}
        first_index = self.event_count
        result = IngestResult()

        for index, event in enumerate(events, first_index):
            try:
                if not isinstance(event, Event):
                    raise InvalidEventError(*event)
                classification = classifier[event.channel, event.subchannel, event.status, event.reason, event.source]
                channel = classification.channel
                outcome_index = classification.outcome_index
                if outcome_index is None and classification.all_series[0] not in refused_series:
                    # An ignored event needs neither an order id nor a time.
                    used_classifications.add(classification)
                    rows.setdefault(channel, [])
                    counters_by_channel[channel]["ignored"] += 1
                    result.ignored += 1
                    continue
                order_id = str(event.order_id)
                if (
                    not 0 < len(order_id) <= always_valid_id_length
                    or ATTEMPT_SEPARATOR in order_id
                    or order_id.isspace()
                ):
                    validate_name("order_id", order_id, max_id_bytes)
                attempt_id = WHOLE_ORDER
                if event.attempt_id is not None and event.attempt_id != "":
                    attempt_id = validate_name("attempt_id", str(event.attempt_id), max_id_bytes)
                time = event.time
                if type(time) is not int or not MIN_TIMESTAMP <= time < MAX_TIMESTAMP:
                    time = self._parse_time(event)
                age_seconds = now - time
                if age_seconds < -MAX_CLOCK_SKEW_SECONDS:
                    raise make_future_time_error(age_seconds)
                # An ignored event gets here only if its channel was refused.
                if outcome_index is None or (refused_series and classification.all_series[0] in refused_series):
                    raise self._make_limit_error()
            except InvalidEventError as error:
                self._reject(result, index - first_index, error.invalid_event)
                continue

            used_classifications.add(classification)
            counters_by_channel[channel][AGE_COUNTERS[bisect_left(AGE_BOUNDS_SECONDS, age_seconds)]] += 1
            if age_seconds > LATE_THRESHOLD_SECONDS:
                result.late += 1
                if classification.is_repeat and age_seconds >= self._max_repeat_age_seconds:
                    rows.setdefault(channel, [])
                    continue
            if classification.unrecognized_counter:
                self._count_unrecognized_status(result, channel, classification.unrecognized_counter, age_seconds)
            subchannel = classification.subchannel
            if refused_series and classification.all_series[-1] in refused_series:
                counters_by_channel[channel]["overflow"] += 1
                subchannel = ""
            # `unknown` and `pending` cannot be confirmed.
            is_confirmed = outcome_index < UNKNOWN if event.confirmed else False
            details = None
            if has_configured_details or event.latency_ms is not None:
                details = read_details(event, unusable_fields)
                if unusable_fields:
                    self._count_unusable_fields(result, channel, unusable_fields)
                    unusable_fields.clear()
            order_result = Result(outcome_index, time, subchannel, classification.reason, is_confirmed, details)
            rows[channel].append((order_id, attempt_id, order_result, index))

        for classification in used_classifications:
            self.all_series.update(classification.all_series)
        self.event_count += len(events)
        result.accepted = len(events) - result.event_count
        return result

    def _count_unrecognized_status(self, result: IngestResult, channel: str, counter: str, age_seconds: int) -> None:
        status = counter.removeprefix(STATUS_FIELD_PREFIX)
        result.unrecognized[status] = result.unrecognized.get(status, 0) + 1
        # An event that cannot be counted raises no alert about its status.
        if age_seconds < self._config.order_retention_seconds:
            self.counters[channel][counter] += 1

    def _count_unusable_fields(self, result: IngestResult, channel: str, unusable_fields: UnusableFields) -> None:
        for field in unusable_fields:
            result.unusable[field] = result.unusable.get(field, 0) + 1
            self.counters[channel][UNUSABLE_FIELD_PREFIX + field] += 1

    def _parse_time(self, event: Event) -> int:
        if event.confirmed and event.time in (None, ""):
            raise InvalidEventError("a confirmed event needs `time`", "time")
        return parse_event_time(event.time, self._config.timezone, self.now)

    def _make_limit_error(self) -> InvalidEventError:
        max_series = self._config.limits.series
        return InvalidEventError(f"more than {max_series} channels and subchannels (limits.series)", "limit")
