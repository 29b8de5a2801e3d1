"""Parses and writes requests' bodies, at the cost of the messages that a conversation has not sent before.

A parsed body is always that of `jsonio.loads`. A history that starts with an earlier one's bytes gets that one's
message objects, and its other fields where those are the same. Nobody changes them, so they are not scanned,
built or collected again.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import compress, count, islice
from operator import is_not
from typing import Any, NamedTuple

import msgspec

from ctxbudget import jsonio
from ctxbudget.jsonio import Json
from ctxbudget.lru import Lru

STEP = 16_384  # a history is filed under its last bytes before a multiple of this; a shorter one is not worth it
SAMPLE = 256
UNSETTLED = 4  # clients move their cache markers along the newest messages
MOST_OPENINGS = 4  # arrays under the history's name, which an earlier field may have inside it

# Takes the place of the known messages, and so shows that they were the history's. No request can guess it.
_STAND_IN = b'["%s",' % os.urandom(16).hex().encode()
_raw_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Prefix(NamedTuple):
    text: memoryview  # a JSON array within a body, up to where an element starts
    messages: list[Any]  # the elements before that
    fields: dict[str, tuple[bytes, Any]]  # the text and the value of that body's other fields, such as its tools


_NOTHING = _Prefix(memoryview(b"["), [], {})


class Bodies:
    def __init__(self, max_bytes: int) -> None:
        self._prefixes: Lru[tuple[str, int, bytes], _Prefix] = Lru(max_bytes)
        self._written: Lru[int, tuple[list[Any], list[bytes]]] = Lru(max_bytes // 4)  # by their first message's id

    def write(self, body: Json, history_key: str) -> bytes:
        """`jsonio.dumps` for an edited request. A message object that was written before keeps its bytes."""
        if not (isinstance(messages := body.get(history_key), list) and messages):
            return jsonio.dumps(body)
        known, texts = self._written.pop(id(messages[0])) or ([], [])
        same = next(compress(count(), map(is_not, known, messages)), min(len(known), len(messages)))
        texts[same:] = [b"," * bool(at) + jsonio.dumps(messages[at]) for at in range(same, len(messages))]
        pieces: list[bytes] = []
        for key, value in body.items():
            pieces += b"," if pieces else b"{", jsonio.dumps(key), b":"
            pieces += (b"[", *texts, b"]") if key == history_key else (jsonio.dumps(value),)
        if len(content := b"".join([*pieces, b"}"])) > STEP:
            self._written.put(id(messages[0]), (messages, texts), _held(content, messages))
        return content

    def parse(self, content: bytes, history_key: str, tenant: str) -> tuple[Any, int]:
        """The body's value, and how many of its bytes were new."""
        jsonio.check_unparsed(content, history_key)
        if STEP < len(content) <= jsonio.MAX_BYTES:
            with suppress(ValueError, RecursionError, KeyError):  # another shape, or only for the standard parser
                return self._parse(content, history_key, tenant)
        return jsonio.loads(content), len(content)

    def _parse(self, content: bytes, history_key: str, tenant: str) -> tuple[Json, int]:
        known, start, texts = self._split(content, history_key, tenant)
        rest, new_bytes = texts[history_key], 0
        request, fields = {}, {}
        for key, text in texts.items():
            if (field := known.fields.get(key)) is None or field[0] != text:
                field, new_bytes = (text, jsonio.loads(text)), new_bytes + len(text)
            fields[key], request[key] = field, field[1]
        unsettled = _elements(rest)[-UNSETTLED:]
        messages = request[history_key] = known.messages + fields.pop(history_key)[1]
        end = len(rest)
        for message in reversed(unsettled):
            end = rest.rindex(bytes(message), 0, end)
        if unsettled and (length := len(known.text) + end - 1) >= STEP:
            source = content if start else rest
            prefix = _Prefix(memoryview(source)[start : start + length], messages[: -len(unsettled)], fields)
            self._prefixes.put(_key(source, start, length // STEP, tenant), prefix, _held(content, messages))
        return request, new_bytes

    def _split(self, content: bytes, history_key: str, tenant: str) -> tuple[_Prefix, int, dict[str, bytes]]:
        """The known start of the history, where that is, and each field's text, with only the rest of the history."""
        for opening in islice(_openings(history_key)(content), MOST_OPENINGS):
            if known := self._take(content, start := opening.end(), tenant):
                fields = _fields(content[:start] + _STAND_IN + content[start + len(known.text) :])
                if (history := fields.get(history_key, b"")).startswith(_STAND_IN):
                    fields[history_key] = b"[" + history.removeprefix(_STAND_IN)
                    return known, start, fields
        return _NOTHING, 0, _fields(content)

    def _take(self, content: bytes, start: int, tenant: str) -> _Prefix | None:
        for steps in range((len(content) - start) // STEP, 0, -1):
            known = self._prefixes.get(key := _key(content, start, steps, tenant))
            if known and content.startswith(known.text, start):
                self._prefixes.pop(key)
                return known
        return None


def _held(content: bytes, messages: list[Any]) -> int:
    """About the memory that a body and its parsed messages take."""
    return 3 * len(content) + 500 * len(messages)


@cache
def _openings(history_key: str) -> Callable[[bytes], Iterator[re.Match[bytes]]]:
    return re.compile(rb'"%s"\s*:\s*(?=\[)' % history_key.encode()).finditer


def _fields(content: bytes) -> dict[str, bytes]:
    return {key: bytes(raw) for key, raw in _raw_fields(content).items()}


def _key(text: bytes, start: int, steps: int, tenant: str) -> tuple[str, int, bytes]:
    return tenant, steps, text[start + steps * STEP - SAMPLE : start + steps * STEP]
