"""A background job that fails is logged and counted, and stops neither the process nor the other jobs."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf

from exporter.domain.durations import MINUTE
from exporter.domain.errors import PayrateError
from exporter.storage.errors import RedisCommandError, StorageUnavailableError

log = logging.getLogger(__name__)
_MIN_LOG_INTERVAL_SECONDS = MINUTE


class JobFailures:
    def __init__(self) -> None:
        self.counts: dict[str, int] = {}  # by the name of each job that this process has started
        self._logged_at: dict[str, float] = {}

    @contextmanager
    def catch(self, job_name: str) -> Iterator[None]:
        """Catches the exception of one run. An unavailable Redis is not counted, because it has a separate alert."""
        self.counts.setdefault(job_name, 0)
        try:
            yield
        except RedisCommandError as error:
            self._record_failure(job_name, error)
        except StorageUnavailableError as error:
            log.debug("job %s is postponed: %s", job_name, error)
        except Exception as error:
            self._record_failure(job_name, error)

    def _record_failure(self, job_name: str, error: Exception) -> None:
        self.counts[job_name] += 1
        if time.monotonic() - self._logged_at.get(job_name, -inf) >= _MIN_LOG_INTERVAL_SECONDS:
            self._logged_at[job_name] = time.monotonic()
            # A PayrateError's message is complete, and any other exception is a bug or unexpected data.
            traceback = None if isinstance(error, PayrateError) else error
            log.error("job %s failed: %s", job_name, error, exc_info=traceback)
