"""Splits the bytes of a stream into its events, as they arrive. There are three ways to frame them.

`feed` takes the next bytes, or none at the end, and gives the events that they complete. A stream that was cut gives
what it has. These are written here because the readers in HTTP clients pull from a connection, while a relay is handed
bytes that it must pass on unchanged.
"""

import codecs
import json
import re
import struct
from base64 import b64decode
from typing import Any, Protocol

from msgspec import Struct

from ctxbudget.errors import InputError
from ctxbudget.jsonio import MAX_BYTES, Json, loads

_BLANK_LINE = re.compile(rb"\r?\n\r?\n|\r\r")
_USUAL_BLANK_LINE = re.compile(rb"\n\n")  # which is found several times as fast
_BETWEEN_VALUES = re.compile(r"[\s,\[\]]*")
_LONG_VALUE = 1 << 16  # characters; a longer one is parsed again only when it has grown by an eighth

_PRELUDE = struct.Struct(">III")  # the lengths of a frame and of its headers, and a checksum
_HEADER_SIZES = (0, 0, 1, 2, 4, 8, None, None, 8, 16)  # of a value, by its type; None where it states its own


class Frame(Struct, gc=False):
    event: Json | None  # None for a comment, a keep-alive or "[DONE]"
    raw: bytes = b""  # as it arrived; only server-sent events give it


class Framing(Protocol):
    def feed(self, chunk: bytes) -> list[Frame]: ...


class ServerSentEvents:
    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> list[Frame]:
        pending = self._pending
        searched = max(len(pending) - 3, 0)
        pending += chunk
        blank_line = _BLANK_LINE if pending.find(b"\r", searched) >= 0 else _USUAL_BLANK_LINE
        ends = [found.end() for found in blank_line.finditer(pending, searched)]
        if pending and (not chunk or len(pending) > MAX_BYTES):
            ends.append(len(pending))
        events = [bytes(pending[start:end]) for start, end in zip([0, *ends], ends, strict=False)]
        del pending[: ends[-1] if ends else 0]
        return [Frame(_server_sent(raw), raw) for raw in events]


def _server_sent(raw: bytes) -> Json | None:
    lines = raw.removeprefix(codecs.BOM_UTF8).splitlines()
    data = b"\n".join([line[5:] for line in lines if line.startswith(b"data:")])
    value = _parsed(data) if data else None
    if (b"event: error" in lines or b"event:error" in lines) and not (isinstance(value, dict) and value.get("error")):
        return {"type": "error", "error": value}
    return value if isinstance(value, dict) else None


def _parsed(data: bytes) -> Any:
    """JSON as its value, and anything else as text."""
    try:
        return loads(data)
    except InputError:
        return data.decode(errors="replace").strip()


class JsonValues:
    """Objects on lines of their own, or in one array that grows."""

    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8-sig")("replace").decode
        self._parse = json.JSONDecoder().raw_decode
        self._pieces: list[str] = []
        self._size = self._next_try = 0

    def feed(self, chunk: bytes) -> list[Frame]:
        if self._size > MAX_BYTES:
            return []
        self._pieces.append(self._decode(chunk))
        self._size += len(self._pieces[-1])
        if chunk and (b"}" not in chunk or self._size < self._next_try):
            return []
        text, frames, end = "".join(self._pieces), [], 0
        while (gap := _BETWEEN_VALUES.match(text, end)) and text.startswith("{", end := gap.end()):
            try:
                event, end = self._parse(text, end)
            except (ValueError, RecursionError):
                break
            frames.append(Frame(event))
        self._pieces, self._size = [text[end:]], len(text) - end
        self._next_try = self._size + self._size // 8 if self._size > _LONG_VALUE else 0
        return frames


class AwsFrames:
    """AWS's binary event stream. An event is `{its type: its payload}`, as boto3 gives it.

    Checksums are left to the client, which gets the same bytes.
    """

    def __init__(self) -> None:
        self._pending = bytearray()
        self._broken = False

    def feed(self, chunk: bytes) -> list[Frame]:
        pending, frames = self._pending, []
        pending += b"" if self._broken else chunk
        while len(pending) >= _PRELUDE.size:
            length, header_length, _ = _PRELUDE.unpack_from(pending)
            start = _PRELUDE.size + header_length
            if not start + 4 <= length <= MAX_BYTES:
                self._broken = True
                pending.clear()
            elif length <= len(pending):
                headers = _aws_headers(bytes(pending[_PRELUDE.size : start]))
                frames.append(Frame(_aws_event(headers, _parsed(bytes(pending[start : length - 4])))))
                del pending[:length]
            else:
                break
        return frames


def _aws_headers(data: bytes) -> dict[bytes, str]:
    headers, at = {}, 0
    while at < len(data) and (kind := at + 1 + data[at]) < len(data) and data[kind] < len(_HEADER_SIZES):
        name, start = data[at + 1 : kind], kind + 1
        if (size := _HEADER_SIZES[data[kind]]) is None:
            size, start = int.from_bytes(data[start : start + 2]), start + 2
        at = start + size
        headers[name] = data[start:at].decode(errors="replace")
    return headers


def _aws_event(headers: dict[bytes, str], payload: Any) -> Any:
    if headers.get(b":message-type", "event") == "event":
        return unwrapped({headers.get(b":event-type", ""): payload})
    code = headers.get(b":exception-type") or headers.get(b":error-code")
    return {"type": "error", "error": {"type": code, "message": headers.get(b":error-message"), "body": payload}}


def unwrapped(event: Any) -> Any:
    """Bedrock's InvokeModel puts each of the model's own events in a `chunk`. Any other event is returned itself."""
    chunk = event.get("chunk") if isinstance(event, dict) else None
    if not isinstance(chunk, dict) or not isinstance(data := chunk.get("bytes"), str | bytes):
        return event
    try:
        inner = loads(b64decode(data) if isinstance(data, str) else data)
    except (InputError, ValueError):
        return event
    return inner if isinstance(inner, dict) else event
