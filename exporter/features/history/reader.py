"""Opens a history file, detects whether it contains events or counts, and counts it."""

from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from datetime import date
from pathlib import Path

from exporter.config.schema import Config
from exporter.domain.json_paths import parse_path
from exporter.features.history.count_cells import COUNT_COLUMNS, KNOWN_COLUMNS
from exporter.features.history.count_files import read_count_file
from exporter.features.history.event_files import count_event_file
from exporter.features.history.models import FileCounts
from exporter.ingest.files.records import RecordReader, open_records
from exporter.ingest.mapping import create_event_mapper


class HistoryFileReader:
    def __init__(self, config: Config) -> None:
        self._config = config

    @asynccontextmanager
    async def open_counts(
        self,
        path: Path | str,
        encoding: str,
        source_name: str | None,
        now: int,
        default_day: date | None = None,
        *,
        should_sum_details: bool = False,
    ) -> AsyncIterator[FileCounts]:
        """`default_day` applies to a file without dates. A ValueError in the block is reported with the file's name."""
        mapper = create_event_mapper(self._config, source_name)
        with (
            open_records(path, encoding, KNOWN_COLUMNS, mapper, self._config.event_type) as records,
            ExitStack() as exit_stack,
        ):
            if _is_count_file(records):
                file_counts = read_count_file(self._config, records, now, default_day)
            else:
                file_counts = exit_stack.enter_context(
                    count_event_file(self._config, records, now, default_day, should_sum_details=should_sum_details)
                )
            try:
                yield file_counts
            except ValueError as error:
                raise records.text_reader.make_error(str(error)) from None


def _is_count_file(records: RecordReader) -> bool:
    """A file of counts has a count column and no order id column."""
    order_id_paths = ["order_id"]
    if records.mapper:
        order_id_paths += [selector.path for selector in records.mapper.selectors_by_field["order_id"] if selector.path]
    order_id_columns = {records.normalize_name(name) for path in order_id_paths for name in (path, parse_path(path)[0])}
    return order_id_columns.isdisjoint(records.field_names) and not COUNT_COLUMNS.isdisjoint(records.field_names)
