"""JSON in and out, and the limits on input.

msgspec does the work. It refuses lone surrogates, which real requests and logs hold, so those take the standard module.
"""

import gc
import json
import re
from contextlib import suppress
from itertools import count
from typing import Any

import msgspec

from ctxbudget.errors import InputError, LimitError

Json = dict[str, Any]

MAX_BYTES = 128 * 1024 * 1024
MAX_MESSAGES = 100_000
MAX_DEPTH = 200
TOO_LARGE = f"larger than the limit of {MAX_BYTES >> 20} MiB"
NOT_UTF8 = "not UTF-8 text; save it as UTF-8"
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

CURLY_QUOTES = ("“", "”", "‘", "’", "„")

_WORTH_COUNTING = 8 << 20  # bytes; parsed, a document can take 25 times its size
_SLIPS = {
    CURLY_QUOTES: "a curly quote",
    ("\xa0",): "a no-break space",
    ("\ufeff",): "a byte-order mark",
    ("//", "/*"): "a comment",
    ("```",): "a Markdown fence",
}
_UNPRINTABLE = re.compile("[\\x7f-\\x9f\\u061c\\u200e\\u200f\\u2028-\\u202e\\u2066-\\u2069]")
_PYTHON = ("'", "True", "False", "None")

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def loads(data: bytes | str) -> Any:
    """Parse one JSON document, or raise InputError."""
    if len(data) > MAX_BYTES:
        raise LimitError(TOO_LARGE)
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(data)
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    except json.JSONDecodeError as error:
        if error.msg == "Extra data" and isinstance(data, bytes) and b"\0" in data:
            raise InputError(f"JSON Lines in UTF-16: {NOT_UTF8}") from None
        raise InputError(f"not valid JSON: {_cause(error)}: line {error.lineno} column {error.colno}") from None
    except UnicodeError:
        raise InputError(f"not valid JSON: {NOT_UTF8}") from None
    except ValueError as error:
        raise InputError(f"not valid JSON: {error}") from None


def slip_at(text: str, position: int) -> str | None:
    """What a word processor or a web page has left at the place where a parser stopped."""
    return next((name for starts, name in _SLIPS.items() if text.startswith(starts, position)), None)


def _cause(error: json.JSONDecodeError) -> str:
    text, position = error.doc, error.pos
    if text.startswith(_PYTHON, position):
        return "Python's notation, where json.dump would write JSON"
    if text.startswith(("]", "}"), position) and text[max(position - 200, 0) : position].rstrip().endswith(","):
        return "a trailing comma"
    return slip_at(text, position) or error.msg.removesuffix(" at")


def check_messages(number: int) -> None:
    if number > MAX_MESSAGES:
        raise LimitError(f"more than the limit of {MAX_MESSAGES:,} messages in one request")


def check_depth(value: Any, depth: int = 0) -> None:
    """Refuse a plain JSON value that passes the limit on nesting, if it starts `depth` levels down."""
    level = [value]
    for _ in range(depth, MAX_DEPTH):
        if not (level := gc.get_referents(*level)):  # what the lists and objects hold, with no loop in Python
            return
    if any(isinstance(inner, dict | list | tuple) for inner in level):
        raise LimitError(TOO_DEEP)


def check_unparsed(data: bytes, *history_keys: str) -> None:
    """Refuse a large request for its number of messages without building them. Any other fault is left to `loads`."""
    if len(data) < _WORTH_COUNTING:
        return
    seen = count(1)

    class Message(msgspec.Struct):
        def __post_init__(self) -> None:
            check_messages(next(seen))

    request = msgspec.defstruct("Request", [(key, list[Message], ()) for key in history_keys])
    with suppress(ValueError, RecursionError):
        msgspec.json.decode(data, type=request)


def dumps(value: Any) -> bytes:
    """Compact JSON in UTF-8."""
    try:
        return _encode(value)
    except UnicodeError:
        return json.dumps(value, separators=(",", ":"), default=msgspec.to_builtins).encode()


def compact(value: Any) -> str:
    """Compact JSON as text, with no escapes for non-ASCII characters."""
    return dumps(value).decode()


def displayed(value: Any) -> str:
    """Compact JSON that a terminal can show: characters that could drive it, or reorder its text, are escaped."""
    return _UNPRINTABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", compact(value))


def plain(value: Any, *, keep_bytes: bool = False) -> Any:
    """The JSON value that an SDK would send for `value`, which may hold SDK objects at any depth."""
    try:
        return msgspec.to_builtins(value, enc_hook=_as_sent, builtin_types=(bytes,) if keep_bytes else None)
    except RecursionError:
        raise LimitError(TOO_DEEP) from None


def _as_sent(value: Any) -> Any:
    if isinstance(value, str | int | float):  # of a subclass, such as LangChain's `message.text`
        return json.loads(json.dumps(value))
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    if hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    raise InputError(f"a {type(value).__name__} cannot be sent as JSON")
