"""What makes two messages the same message, for the engine, the audit, replay and DeepSeek Harness alike.

Identity leaves out what clients move or drop between requests: cache markers, reasoning, and whether a text is a string
or one block. Digests are stored, so the fields below are fixed: a field that is added to the view does not change them.
"""

import re
from hashlib import blake2b
from typing import Any

from msgspec.structs import replace

from ctxbudget import jsonio
from ctxbudget.formats.view import Header, Item, Part

_RANDOM = re.compile(r"[A-Za-z0-9]{12,}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}")
_MILLISECONDS = re.compile(r"(?<![0-9])[12][0-9]{12}(?![0-9])")


def spelling(item: Item) -> bytes:
    """Bytes that are equal for two items exactly when they are the same message."""
    return jsonio.dumps((item.role, item.name, [_fields(part) for part in item.parts if part.kind != "reasoning"]))


def same_message(one: Item, other: Item) -> bool:
    return one is other or one == other or spelling(one) == spelling(other)


def same_prompt(one: Item, other: Item) -> bool:
    """Whether it is the same message with the same reasoning, so that its tokens and the cache still hold."""
    return one is other or replace(one, cache=other.cache) == other


def shared_start(earlier: list[Item], length: int, items: list[Item]) -> int:
    """How many of `items` a request began with that held the first `length` of `earlier`. Both are tallies' lists."""
    if items is earlier:  # such a list only grows
        return length
    shared = min(length, len(items))
    return next((at for at in range(shared) if not same_prompt(earlier[at], items[at])), shared)


def has_issued_id(item: Item) -> bool:
    """Whether it holds a call whose id two conversations would not share by chance, unlike `call_1`.

    That is a random id, or one with the time to the millisecond, as Gemini CLI makes.
    """
    return any(random_runs(part.id) or _MILLISECONDS.search(part.id) for part in item.parts if part.kind == "call")


def random_runs(id: str) -> list[str]:
    """The parts of an id that nobody could guess: not a counter, a time, or words as in "getUserDetails"."""
    runs = (run for run in _RANDOM.findall(id) if len(set(run)) >= 7 and not run.isdigit())
    return [run for run in runs if not run.isalpha() or 4 * sum(map(str.isupper, run)) > len(run)]


def prompt_digest(header: Header) -> str:
    """Of all that a summariser reads beside the history, any of which can be private to one customer.

    That is the system prompt, the tools in any order, and the settings, which can name a stored prompt, fill its
    variables or hold documents.
    """
    tools = sorted(jsonio.dumps(tool.raw) for tool in header.tools)
    settings = jsonio.dumps(header.settings) if header.settings else b""
    spelled = b"".join((*map(spelling, header.system), *tools, settings))
    return blake2b(spelled, digest_size=8).hexdigest()


def extended(digest: bytes, item: Item) -> bytes:
    """The digest of a history, from that of all but its last message. An empty history's is empty."""
    return blake2b(digest + spelling(item), digest_size=20).digest()


def _fields(part: Part) -> dict[str, Any]:
    media = part.media
    return {
        "kind": part.kind,
        "text": part.text,
        "name": part.name,
        "id": part.id,
        "failed": part.failed,
        "opaque": part.opaque,
        "media": media
        and {"data": media.data, "reference": media.reference, "mime": media.mime, "detail": media.detail},
        "nested": [_fields(inner) for inner in part.nested],
    }
