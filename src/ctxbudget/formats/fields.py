"""Typed access to the fields of a wire object, and the blocks that several formats spell alike.

A field that is missing or null reads as empty. A field of another type is an InputError that names it.
"""

import re
from base64 import b64encode
from collections.abc import Callable, Collection, Iterable
from typing import Any, NoReturn

from ctxbudget.errors import InputError
from ctxbudget.formats.view import Kind, Media, Part
from ctxbudget.jsonio import TOO_DEEP, Json, compact

ARGUMENTS = ("arguments", "input", "args", "action", "actions", "operation", "code")  # each kind of call has one
CACHE_KEYS = ("cache_control", "prompt_cache_breakpoint")
CREDENTIALS = ("authorization", "authorization_token", "headers")  # of a remote tool server; never part of a view

_TOOL_BLOCK = re.compile(r"(?i)(?:tool|function)[-_]?(?:use|call|invocation|result|response)")
_NAMES = {dict: "an object", list: "a list", str: "text", bool: "true or false", type(None): "null"}


def wrong(what: str, wanted: str, value: Any) -> NoReturn:
    found = _NAMES.get(type(value)) or ("a number" if isinstance(value, int | float) else type(value).__name__)
    raise InputError(f"{what} must be {wanted}, not {found}")


def as_object(value: Any, what: str) -> Json:
    return value if isinstance(value, dict) else wrong(what, "an object", value)


def string(owner: Json, key: str) -> str:
    value = owner.get(key)
    if isinstance(value, str):
        return value
    return "" if value is None else wrong(f"'{key}'", "text", value)


def binary(owner: Json, key: str) -> str:
    """Bytes as base64, which is how they are sent. An SDK's arguments hold them raw."""
    value = owner.get(key)
    return b64encode(value).decode() if isinstance(value, bytes) else string(owner, key)


def child(owner: Json, key: str) -> Json:
    value = owner.get(key)
    if isinstance(value, dict):
        return value
    return {} if value is None else wrong(f"'{key}'", "an object", value)


def array(owner: Json, key: str) -> list[Any]:
    value = owner.get(key)
    if isinstance(value, list):
        return value
    if isinstance(value, tuple):
        return list(value)
    return [] if value is None else wrong(f"'{key}'", "a list", value)


def children(owner: Json, key: str) -> list[Json]:
    if not isinstance(values := owner.get(key), list):
        values = array(owner, key)
    for value in values:
        if not isinstance(value, dict):
            wrong(f"each entry of '{key}'", "an object", value)
    return values


def number(owner: Json, key: str) -> int:
    """A count of tokens. Some hosts write 12.0, and some write -1 for "none"."""
    value = owner.get(key)
    if (type(value) is int or (isinstance(value, float) and value.is_integer())) and value < 2**53:
        return max(int(value), 0)
    return 0 if value is None else wrong(f"'{key}'", "a whole number", value)


def blocks(owner: Json, key: str, text_type: str = "text") -> list[Json]:
    """Content as a list of blocks, even if it was given as a string."""
    value = owner.get(key)
    if isinstance(value, str):
        return [{"type": text_type, "text": value}] if value else []
    return children(owner, key)


def as_text(value: Any) -> str:
    """Text as it is, and any other value as JSON."""
    if isinstance(value, str):
        return value
    try:
        return "" if value is None else compact(value)
    except RecursionError:
        raise InputError(TOO_DEEP) from None
    except TypeError as error:
        raise InputError(f"not a JSON value: {error}") from None


def without(owner: Json, keys: Collection[str]) -> Json:
    return {key: value for key, value in owner.items() if key not in keys}


def given(owner: Json, keys: Iterable[str]) -> Json:
    return {key: owner[key] for key in keys if owner.get(key) is not None}


def cache_marker(owners: Iterable[Json]) -> Json | None:
    """The last cache marker on any of these, as the field to put on another block."""
    marker = None
    for owner in owners:
        for key in CACHE_KEYS:
            if key in owner and owner[key] is not None:
                marker = {key: owner[key]}
    return marker


def unknown(block: Json, name: str = "") -> Part:
    shown = {key: value for key, value in block.items() if value is not None and key not in CACHE_KEYS}
    return Part("other", as_text(shown), name or string(block, "type"))


def check_own(message: Json, parts: Iterable[Part], format: str) -> None:
    """Refuse a message of another format. Read as unknown blocks, its calls and results could be cut apart."""
    if message.get("content") is None and message.get("parts"):
        raise InputError(f"a message in the {format} format has 'content', not 'parts'")
    for part in parts:
        if part.kind == "other" and not part.name:
            raise InputError(f"each content block in the {format} format needs a 'type'")
        if part.kind == "other" and _TOOL_BLOCK.fullmatch(part.name):
            raise InputError(f"a {part.name!r} block is not part of the {format} format")


def media_at(url: str, mime: str = "", detail: str = "") -> Media:
    """What a data URL holds, or a reference to any other."""
    if url.startswith("data:"):
        head, _, data = url.partition(",")
        if head.endswith(";base64"):
            return Media(data, "", head[5:].partition(";")[0] or mime, detail)
    return Media("", url, mime, detail)


def kind_of(mime: str) -> Kind:
    if mime.startswith("image/"):
        return "image"
    return "audio" if mime.startswith(("audio/", "video/")) else "file"


def result(parts: Iterable[Part], id: str, name: str = "", failed: bool = False) -> Part:
    """The result that is made of these parts."""
    texts, nested = [], []
    for part in parts:
        if part.kind == "text":
            texts.append(part.text)
        else:
            nested.append(part)
    return Part("result", "\n".join(texts), name, id, failed, nested=tuple(nested))


def with_text(
    owner: Json, key: str, text: str, keep_media: bool, view: Callable[[Json], Part], text_type: str = "text"
) -> Json:
    """`owner` with `text` in place of the text under `key`. The new block takes over a dropped cache marker."""
    if not isinstance(owner.get(key), list | tuple):
        return {**owner, key: text}
    kept: list[Json] = []
    dropped: list[Json] = []
    for block in children(owner, key):
        (kept if keep_media and view(block).kind not in ("text", "document") else dropped).append(block)
    first = next((block for block in dropped if view(block).kind == "text"), {"type": text_type})
    block = {**without(first, ("citations",)), "text": text, **(cache_marker(dropped) or {})}
    return {**owner, key: [block, *kept] if text else kept}
