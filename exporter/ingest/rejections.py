"""Buffers counts and samples of rejected events until the next heartbeat writes them."""

from collections import Counter
from collections.abc import Callable

from exporter.counting.models import RejectionSample
from exporter.counting.rejections import RejectionRepository
from exporter.domain.counter_fields import REJECTED_FIELD_PREFIX
from exporter.domain.events import InvalidEvent
from exporter.ingest.clock import SidecarClock
from exporter.ingest.redaction import describe_json_structure, redact_error_message

_MAX_SAMPLES_PER_HEARTBEAT = 10


class RejectionBuffer:
    def __init__(self, pending_counters: Counter[str], clock: SidecarClock) -> None:
        self._pending_counters = pending_counters
        self._clock = clock
        self._samples_by_source: dict[str, dict[InvalidEvent, RejectionSample]] = {}

    def record_rejection(self, source_name: str, event: InvalidEvent, get_message: Callable[[], bytes] | None) -> None:
        self._pending_counters[f"{REJECTED_FIELD_PREFIX}{event.cause}:{source_name}"] += 1
        samples = self._samples_by_source.setdefault(source_name, {})
        if len(samples) < _MAX_SAMPLES_PER_HEARTBEAT and event not in samples:
            structure = describe_json_structure(get_message()) if get_message else ""
            samples[event] = RejectionSample(
                source_name, self._clock.get_time(), event.cause, redact_error_message(event.error), structure
            )

    async def flush_samples(self, repository: RejectionRepository) -> None:
        if self._samples_by_source:
            samples = [sample for samples in self._samples_by_source.values() for sample in samples.values()]
            self._samples_by_source = {}
            await repository.write_samples(samples)
