"""JSON in and out, and the limits on input.

msgspec does the work. It refuses lone surrogates, which real requests and logs hold, so those take the standard module.
"""

import json
from typing import Any

import msgspec

from ctxbudget.errors import InputError, LimitError

Json = dict[str, Any]

MAX_BYTES = 128 * 1024 * 1024
MAX_MESSAGES = 100_000
MAX_DEPTH = 200
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode


def loads(data: bytes | str) -> Any:
    """Parse one JSON document, or raise InputError."""
    if len(data) > MAX_BYTES:
        raise LimitError(f"larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        try:
            return _decode(data)
        except (msgspec.DecodeError, UnicodeError):
            return json.loads(data)
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    except ValueError as error:
        raise InputError(f"not valid JSON: {error}") from None


def dumps(value: Any) -> bytes:
    """Compact JSON in UTF-8."""
    try:
        return _encode(value)
    except UnicodeError:
        return json.dumps(value, separators=(",", ":")).encode()


def compact(value: Any) -> str:
    """Compact JSON as text, with no escapes for non-ASCII characters."""
    return dumps(value).decode()


def plain(value: Any) -> Any:
    """The JSON value that an SDK would send for `value`, which may hold SDK objects at any depth."""
    try:
        return msgspec.to_builtins(value, enc_hook=_dump_model)
    except RecursionError:
        raise LimitError(TOO_DEEP) from None


def _dump_model(value: Any) -> Any:
    if hasattr(value, "model_dump") and not isinstance(value, type):
        return value.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
    if hasattr(value, "model_json_schema"):
        return value.model_json_schema()
    raise InputError(f"a {type(value).__name__} cannot be sent as JSON")
