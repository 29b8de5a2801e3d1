"""Parses a request's body, decoding only the messages that its conversation has not sent before.

The result is always that of `jsonio.loads`. A history that starts with the bytes of an earlier one gets that one's
message objects, which nobody changes. They are then not built, collected or compared character by character again.
"""

from typing import Any, NamedTuple

import msgspec

from ctxbudget import jsonio
from ctxbudget.lru import Lru

STEP = 16_384  # a history is filed under its last bytes before a multiple of this; a shorter one is not worth it
SAMPLE = 256
UNSETTLED = 4  # clients move their cache markers along the newest messages

_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_elements = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Prefix(NamedTuple):
    text: bytes  # a JSON array, up to where an element starts
    messages: list[Any]  # the elements before that


class Bodies:
    def __init__(self, max_bytes: int) -> None:
        self._prefixes: Lru[tuple[str, int, bytes], _Prefix] = Lru(max_bytes)

    def parse(self, content: bytes, history_key: str, tenant: str) -> Any:
        jsonio.check_unparsed(content, history_key)
        if not STEP < len(content) <= jsonio.MAX_BYTES:
            return jsonio.loads(content)
        try:
            return {
                key: self._history(bytes(raw), tenant) if key == history_key else jsonio.loads(bytes(raw))
                for key, raw in _fields(content).items()
            }
        except (ValueError, RecursionError):  # another shape, or what only the standard parser takes
            return jsonio.loads(content)

    def _history(self, text: bytes, tenant: str) -> list[Any]:
        known = self._take(text, tenant)
        rest = b"[" + text[len(known.text) :] if known else text
        unsettled = _elements(rest)[-UNSETTLED:]
        messages: list[Any] = (known.messages if known else []) + jsonio.loads(rest)
        end = len(text)
        for message in reversed(unsettled):
            end = text.rindex(bytes(message), 0, end)
        if unsettled and end >= STEP:
            prefix = _Prefix(text[:end], messages[: -len(unsettled)])
            self._prefixes.put(_key(text, end // STEP, tenant), prefix, 3 * end + 500 * len(messages))
        return messages

    def _take(self, text: bytes, tenant: str) -> _Prefix | None:
        for steps in range(len(text) // STEP, 0, -1):
            known = self._prefixes.get(key := _key(text, steps, tenant))
            if known and text.startswith(known.text):
                self._prefixes.pop(key)
                return known
        return None


def _key(text: bytes, steps: int, tenant: str) -> tuple[str, int, bytes]:
    return tenant, steps, text[steps * STEP - SAMPLE : steps * STEP]
