"""A temporary file of partitioned rows, for data that does not fit in memory."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import IO, Any, Self

import msgspec

from exporter.domain.errors import PayrateError


class SpillFile[PartitionT: Hashable, RowT]:
    """Only its owner can read the file. It has no name, so the system deletes it even if the process is killed."""

    def __init__(self, row_type: Any) -> None:
        """`row_type` is RowT. The file is created by the first write."""
        self._decoder: msgspec.msgpack.Decoder[list[RowT]] = msgspec.msgpack.Decoder(list[row_type])
        self._file: IO[bytes] | None = None
        self._size_bytes = 0
        self._offsets_and_sizes: defaultdict[PartitionT, list[tuple[int, int]]] = defaultdict(list)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception_info: object) -> None:
        if self._file:
            self._file.close()

    def list_partitions(self) -> list[PartitionT]:
        return list(self._offsets_and_sizes)

    def write_rows(self, partition: PartitionT, rows: Sequence[RowT]) -> None:
        block = msgspec.msgpack.encode(rows)
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(prefix="payrate-", buffering=0)  # noqa: SIM115 - __exit__ closes it
            written_bytes = 0
            while written_bytes < len(block):
                written_bytes += self._file.write(block[written_bytes:])
        except OSError as error:
            directory = tempfile.tempdir or "the temporary directory"
            raise PayrateError(
                f"nothing was stored: cannot write a temporary file in {directory}: {error.strerror}; "
                "set TMPDIR to a directory with free space for several times the uncompressed input"
            ) from None
        self._offsets_and_sizes[partition].append((self._size_bytes, len(block)))
        self._size_bytes += len(block)

    def read_batches(self, partition: PartitionT) -> Iterator[list[RowT]]:
        """Yields the rows of each write to `partition`."""
        for offset, size_bytes in self._offsets_and_sizes.get(partition, ()):
            assert self._file
            yield self._decoder.decode(os.pread(self._file.fileno(), size_bytes, offset))
