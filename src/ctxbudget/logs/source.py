"""Files to JSON records: one document or JSON Lines; plain, gzip or zstd; `-` for standard input.

Limits apply after decompression, which goes a little at a time, so a small file that unpacks to gigabytes is refused at
the limit. A line that cannot be read is noted in `Damage` and skipped, but a LimitError refuses the whole file.
Errors here do not name the file; `naming` does.
"""

import io
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

import zstandard

from ctxbudget.errors import InputError, LimitError
from ctxbudget.formats import FORMATS
from ctxbudget.jsonio import MAX_BYTES, MAX_DEPTH, NOT_UTF8, TOO_LARGE, check_depth, check_unparsed, loads

STDIN = "-"
HISTORY_KEYS = tuple(dict.fromkeys(format.history_key for format in FORMATS.values()))

_SQLITE = b"SQLite format 3\0"
_NEXT_DOCUMENT = re.compile(rb"(?<=\n\})(?=\s*\{)")  # in one document, a comma would stand between
_MOST_DAMAGE = 100_000
_BUFFER = 1 << 16
_PACKED_STEP = 1024  # zstd can grow 32,768 times, so this unpacks to 32 MiB at most
_SAMPLE = 8  # lines that decide between one document and JSON Lines


class NotALog(InputError):
    """A file is of no kind that holds a conversation. In a folder, that takes nothing from the totals."""


@dataclass(slots=True)
class Damage:
    """What was left out of a file."""

    lines: int = 0
    first: str = ""
    torn: bool = False  # the compressed data stops short, or is corrupt from some point on

    def note(self, line: int, cause: object) -> None:
        self.lines += 1
        self.first = self.first or (f"line {line}: {cause}" if line else str(cause))
        if self.lines > _MOST_DAMAGE:
            raise LimitError(f"more than {_MOST_DAMAGE:,} damaged lines ({self.first})")

    def refuse(self) -> None:
        """Raise if anything was left out, for a caller that has no use for the rest."""
        if self.lines or self.torn:
            raise InputError(self.first or str(self))

    def __str__(self) -> str:
        notes = (
            [f"{self.lines:,} damaged {'line' if self.lines == 1 else 'lines'} ({self.first})"] if self.lines else []
        )
        return "; ".join([*notes, "the compressed data is cut short or corrupt"] if self.torn else notes)


def label(path: str) -> str:
    return "standard input" if path == STDIN else path


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Turn a failure to read `path` into an InputError that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{label(path)}: {NOT_UTF8}") from None
    except NotALog as error:
        raise NotALog(f"{label(path)}: {error}") from None
    except (InputError, UnicodeError, OverflowError) as error:
        raise InputError(f"{label(path)}: {error}") from None
    except OSError as error:
        raise InputError(f"{label(path)}: {error.strerror or error}") from None


def read_text(path: str) -> str:
    with naming(path):
        return read_bytes(path).decode("utf-8-sig")


def read_bytes(path: str) -> bytes:
    damage = Damage()
    with _opened(path, damage) as stream:
        content = stream.read(MAX_BYTES + 1)
    damage.refuse()
    if len(content) > MAX_BYTES:
        raise LimitError(TOO_LARGE)
    return content


def records(path: str, damage: Damage) -> Iterator[tuple[int, Any]]:
    """Each record with its line number, which is 0 for a document that spans lines."""
    with _opened(path, damage) as stream:
        lines = _lines(stream)
        head = list(islice(lines, 1))
        if not head:
            damage.refuse()
            raise NotALog("the file is empty")
        try:
            first = parse(head[0][1])
        except LimitError:
            raise
        except InputError:
            head += _sample(lines, MAX_BYTES - len(head[0][1]))
            if 2 * sum(_is_object(line) for _, line in head[1:]) < len(head):
                yield from ((0, document) for document in _documents(head, stream))
                return
        else:
            yield head.pop()[0], first
        yield from parse_lines(chain(head, lines), damage)


def parse_lines(lines: Iterable[tuple[int, bytes]], damage: Damage) -> Iterator[tuple[int, Any]]:
    for number, line in lines:
        try:
            record = parse(line)
        except LimitError as error:
            raise LimitError(f"line {number}: {error}") from None
        except InputError as error:
            if not line.isascii() and _is_object(line.decode("latin-1").encode()):  # whole, so not cut in a character
                raise InputError(f"line {number}: {NOT_UTF8}") from None
            damage.note(number, error)
        else:
            yield number, record


def is_sqlite(path: str) -> bool:
    if not Path(path).is_file():
        return False
    with Path(path).open("rb") as file:
        return file.read(len(_SQLITE)) == _SQLITE


def _sample(lines: Iterator[tuple[int, bytes]], room: int) -> Iterator[tuple[int, bytes]]:
    for number, line in islice(lines, _SAMPLE - 1):
        yield number, line
        if (room := room - len(line)) < 0:
            return


def _documents(head: list[tuple[int, bytes]], stream: IO[bytes]) -> list[Any]:
    """One indented document, or several in a row, as `jq` and OpenTelemetry's console exporter write them."""
    # Blank lines are put back, so that an error gives the line that an editor shows.
    before = [0, *(number for number, _ in head)]
    if before[-1] > MAX_BYTES:
        raise LimitError(TOO_LARGE)
    start = b"".join(b"\n" * (number - last - 1) + line for last, (number, line) in zip(before, head, strict=False))
    content = start + stream.read(max(MAX_BYTES + 1 - len(start), 0))
    try:
        return [parse(content)]
    except LimitError:
        raise
    except InputError:
        if len(parts := _NEXT_DOCUMENT.split(content)) == 1:
            raise
    documents, line = [], 1
    for part in parts:
        try:
            documents.append(parse(part))
        except InputError as error:
            raise type(error)(f"in the document that starts on line {line}: {error}") from None
        line += part.count(b"\n")
    return documents


def _is_object(line: bytes) -> bool:
    try:
        return isinstance(loads(line.decode()), dict)  # as bytes, a piece of UTF-16 could pass for a line
    except (InputError, UnicodeError):
        return False


def parse(data: bytes) -> Any:
    check_unparsed(data, *HISTORY_KEYS)
    value = loads(data)
    if len(data) > 2 * MAX_DEPTH:
        check_depth(value)
    return value


def _lines(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    number = blank = 0
    while line := stream.readline(MAX_BYTES + 2):
        number += 1
        if blank + len(line) > MAX_BYTES + line.endswith(b"\n"):
            raise LimitError(f"line {number}: {TOO_LARGE}")
        if not line.isspace():
            blank = 0
            yield number, line
            continue
        # Blank lines go by the bufferful, and count towards the line that follows them.
        ahead = stream.peek()
        run = stream.read(ahead.rfind(b"\n", 0, len(ahead) - len(ahead.lstrip())) + 1)
        number, blank = number + run.count(b"\n"), blank + len(line) + len(run)


@contextmanager
def _opened(path: str, damage: Damage) -> Iterator[io.BufferedReader]:
    """The content, decompressed."""
    with nullcontext(sys.stdin.buffer) if path == STDIN else Path(path).open("rb", _BUFFER) as file:
        magic = file.read(4)
        packed = chain([magic], iter(partial(file.read, _PACKED_STEP), b""))
        if magic.startswith(b"\x1f\x8b"):
            chunks = _unpacked(packed, partial(zlib.decompressobj, wbits=31), damage)
        elif magic == zstandard.FRAME_HEADER:
            chunks = _unpacked(packed, zstandard.ZstdDecompressor().decompressobj, damage)
        elif path != STDIN and isinstance(file, io.BufferedReader) and file.seekable():
            file.seek(0)
            yield file
            return
        else:
            chunks = chain([magic], iter(partial(file.read, _BUFFER), b""))
        yield io.BufferedReader(_Chunks(chunks), _BUFFER)


def _unpacked(packed: Iterator[bytes], start: Any, damage: Damage) -> Iterator[bytes]:
    """Every frame in turn. The libraries' own file readers pass over a torn last frame, or lose what it holds."""
    frame = None
    with suppress(zlib.error, zstandard.ZstdError):
        for data in packed:
            while data:
                frame = frame or start()
                if content := frame.decompress(data):
                    yield content
                data, frame = (frame.unused_data, None) if frame.eof else (b"", frame)
    damage.torn = frame is not None


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(left))
        buffer[:size], self._left = left[:size], left[size:]
        return size
