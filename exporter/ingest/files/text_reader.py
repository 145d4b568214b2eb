"""Reads a file, a gzip file or standard input as chunks of text."""

import codecs
import gzip
import io
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from exporter.domain.errors import PayrateError

BYTE_ORDER_MARK = "\ufeff"
_MEBIBYTE = 1024 * 1024
MAX_RECORD_LENGTH = 16 * _MEBIBYTE
_CHUNK_BYTES = 256 * 1024
_MAX_PREFIX_LENGTH = _CHUNK_BYTES
_ZIP_SIGNATURE = b"PK\x03\x04"
# Only the first byte of the signature, because a pipe may not have delivered the second yet.
_GZIP_FIRST_BYTE = b"\x1f"
_STDIN_PATH = "-"


class TextReader:
    """A single-pass reader. Every line ending is translated to a line feed."""

    def __init__(self, name: str, file: io.BufferedReader, encoding: str) -> None:
        self.name = name
        self.encoding = encoding
        self._file = file
        self._size_bytes = os.fstat(file.fileno()).st_size if file.seekable() else None
        if file.peek(len(_ZIP_SIGNATURE)).startswith(_ZIP_SIGNATURE):
            raise self.make_error("this is a spreadsheet or a zip archive; save it as CSV")
        stream = gzip.GzipFile(fileobj=file) if file.peek(1).startswith(_GZIP_FIRST_BYTE) else file
        # read() would block on a pipe until a whole chunk has arrived; read1() returns the available bytes.
        self._read_bytes = stream.read if file.seekable() else stream.read1
        self._decoder = _create_decoder(encoding)
        self._is_at_eof = False
        # The start of the text, buffered for format detection. The first chunk may contain only a byte order mark.
        self.prefix = self._read_chunk().removeprefix(BYTE_ORDER_MARK) or self._read_chunk()
        # The number of terminated lines that `read_line_blocks` has yielded.
        self.line_count = 0

    def extend_prefix(self) -> bool:
        """Appends one chunk to `prefix`. Returns False at the end of the file or at the maximum length."""
        if len(self.prefix) >= _MAX_PREFIX_LENGTH:
            return False
        chunk = self._read_chunk()
        self.prefix += chunk
        return bool(chunk)

    @property
    def progress_ratio(self) -> float | None:
        """The ratio of bytes read to the file size. None for a pipe, whose size is unknown."""
        return self._file.tell() / self._size_bytes if self._size_bytes else None

    def make_error(self, message: str, line_number: int | None = None) -> PayrateError:
        """Returns an error whose message starts with the file name and `line_number`."""
        location = self.name if line_number is None else f"{self.name}, line {line_number}"
        return PayrateError(f"{location}: {message}")

    def read_chunks(self) -> Iterator[str]:
        """Yields the whole text, starting with `prefix`."""
        chunk = self.prefix
        while chunk:
            yield chunk
            chunk = self._read_chunk()

    def read_line_blocks(self) -> Iterator[tuple[int, str]]:
        """Yields (first line number, block). A block is a run of complete lines without the final line feed."""
        line_number = 1
        partial_line = ""
        for chunk in self.read_chunks():
            block, line_feed, remainder = chunk.rpartition("\n")
            if line_feed:
                self.line_count += chunk.count("\n")
                yield line_number, partial_line + block
                line_number = self.line_count + 1
                partial_line = ""
            partial_line += remainder
            if len(partial_line) > MAX_RECORD_LENGTH:
                raise self.make_error(f"the line is longer than {MAX_RECORD_LENGTH // _MEBIBYTE} MiB", line_number)
        if partial_line:
            yield line_number, partial_line

    def _read_chunk(self) -> str:
        """Returns an empty string only at the end of the file."""
        try:
            # A terminal would block if it were read again after the end of its input.
            while not self._is_at_eof and (data := self._read_bytes(_CHUNK_BYTES)):
                if chunk := self._decoder.decode(data):
                    return chunk
            self._is_at_eof = True
            return self._decoder.decode(b"", final=True)
        except UnicodeError:
            raise self.make_error(
                f"this is not {self.encoding} text; name its encoding with --encoding, such as gbk or utf-16"
            ) from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise self.make_error(f"the gzip data is corrupt or truncated: {error}") from None


def _create_decoder(encoding: str) -> io.IncrementalNewlineDecoder:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)  # rejects codecs that are not text encodings, such as hex
        return io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    except LookupError:
        raise PayrateError(f"--encoding {encoding!r} is not known; try utf-8, gbk or utf-16") from None


@contextmanager
def open_text(path: Path | str, encoding: str) -> Iterator[TextReader]:
    """A `path` of `-` is standard input."""
    is_stdin = str(path) == _STDIN_PATH
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin))
        except OSError as error:
            raise PayrateError(f"cannot read {path}: {error.strerror}") from None
        yield TextReader("standard input" if is_stdin else str(path), file, encoding)
