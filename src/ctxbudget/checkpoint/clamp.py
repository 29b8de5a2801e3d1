"""Shortens one tool result. What is left says what was cut and how to get it, and JSON stays JSON.

JSON is cut as text, so all that stays is spelled as it was given.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache
from itertools import accumulate, islice
from typing import Any

from ctxbudget.checkpoint.extract import (
    GAP,
    MAX_DEPTH,
    PIECE,
    failures,
    json_fails,
    listed,
    may_be_outcome,
    parse_json,
    values,
)
from ctxbudget.checkpoint.text_budget import fair_share, largest
from ctxbudget.counting import Counter
from ctxbudget.errors import InputError

NARROW = "Narrow the query to get the rest."
CHARS_PER_TOKEN = 5  # more than most text has, so that a start of this length usually shows that a text is too long
IDS = 400  # characters for the ids of the elements that are cut, by which the model can ask for one
LINE = 16  # tokens that may stay unused, since a text is cut between lines
LEAST_FIELD = 80  # characters; a smaller part of a JSON value says nothing

Writer = Callable[[int], str]  # the result in about this many characters

_SKIP = json.JSONDecoder(parse_int=len, parse_float=len).raw_decode
_BETWEEN = re.compile(r"[\s,:]*")
_MORE = re.compile(r'^(?:"\.\.\.": ?)?"\[(\d{1,12}) more (?:items|keys)\]"$', re.MULTILINE)
_INDENT = re.compile(r"\r?\n\s*")


def clamp_text(text: str, limit: int, count: Counter, hint: str = NARROW, above: int = 0) -> str:
    """`text` within `limit` tokens; the same object if it already is. Its lines are numbered after `above` others."""
    guess = _chars_within(text, limit, count)
    if guess is None:
        return text
    if _is_json(text):
        return _clamp_json(text, limit, count, hint, guess) or "0"
    return (
        largest(
            _text_writer(text, hint, guess, above), count, limit, guess - len(hint) - PIECE // 2, len(text) - 1, LINE
        )
        or largest(lambda chars: _around(text, chars, "[truncated]"), count, limit, guess, len(text) - 1)
        or ""
    )


def clamp_result(result: Any, limit: int, count: Counter, hint: str = NARROW) -> Any:
    """A text or a JSON value within `limit` tokens; the same object if it already is."""
    if isinstance(result, str):
        return clamp_text(result, limit, count, hint)
    text = as_text(result)
    guess = _chars_within(text, limit, count)
    if guess is None:
        return result
    clamped = _clamp_json(text, limit, count, hint, guess)
    if clamped is None:
        raise InputError(f"a limit of {limit} tokens is too small to say that a JSON result was cut")
    return json.loads(clamped)


def as_text(result: Any) -> str:
    try:
        return result if isinstance(result, str) else json.dumps(result)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"a tool result must be text or a JSON value: {error}") from None


def pruned(text: str, chars: int, hint: str, above: int) -> str:
    """About `chars` characters of a result. Nothing is counted, so it is quick."""
    return _json_writer(text, hint)(chars) if _is_json(text) else _text_writer(text, hint, chars, above)(chars)


def shortened(text: str, limit: int, count: Counter) -> str:
    """Like `clamp_text`, for a text inside a checkpoint, which says once what the gaps mean and how to fill them."""
    guess = _chars_within(text, limit, count)
    if guess is None:
        return text
    return largest(_text_writer(text, None, guess), count, limit, guess, len(text) - 1, LINE) or GAP


def was_cut(text: str) -> bool:
    return " characters cut here" in text or '"truncated": true, "note": ' in text[:PIECE]


def partial_of(text: str) -> str:
    """What is left of a JSON result that was cut, as it is written. Empty for any other text."""
    cut = parse_json(text) if '"truncated":' in text[:PIECE] else None
    if not isinstance(cut, dict) or cut.keys() - {"ok"} != {"truncated", "note", "partial"}:
        return ""
    return next((each[_value_at(each) :] for each in _members(text.strip()) if each.startswith('"partial"')), "")


def _chars_within(text: str, limit: int, count: Counter) -> int | None:
    """About how many characters of a text are within the limit; None if all are. A long text is not counted whole."""
    size = CHARS_PER_TOKEN * limit + LEAST_FIELD
    while size < len(text) and (tokens := count(text[:size])) <= limit + limit // 8:
        size *= 4
    if size >= len(text):
        size, tokens = len(text), count(text)
    return limit * size // tokens if tokens > limit else None


def _is_json(text: str) -> bool:
    return parse_json(f"[{text}]" if text.startswith('"') and text.endswith('"') else text) is not None and (
        not text.startswith('"') or _SKIP(text)[1] == len(text)
    )


def _ends(text: str, chars: int) -> tuple[int, int]:
    """Where the kept start ends and the kept end starts: at a line's or a word's end if one is near."""
    head, tail, near = chars * 2 // 3, len(text) - chars // 3, min(chars // 8, PIECE)
    before = at if (at := text.rfind("\n", head - near, head)) > 0 else text.rfind(" ", head - near, head)
    after = at if (at := text.find("\n", tail, tail + near)) > 0 else text.find(" ", tail, tail + near)
    return before if before > 0 else head, after + 1 if after > 0 else tail


def _around(text: str, chars: int, middle: str) -> str:
    head, tail = _ends(text, chars)
    return f"{text[:head]}\n{middle}\n{text[tail:]}" if chars else middle


def _text_writer(text: str, hint: str | None, expected: int, above: int = 0) -> Writer:
    lines = above + text.count("\n") + 1
    start, end = _ends(text, min(expected // 2, len(text)))  # what is kept whatever the failures take
    start = text.rfind("\n", 0, start) + 1 if "\n" in text else start
    before = above + text.count("\n", 0, start) + 1
    trouble = failures(text[start:end], expected // PIECE + 1, plain_only=expected <= PIECE or hint is None)

    def cut_lines(chars: int) -> tuple[int, int, int]:
        head, tail = _ends(text, chars)
        return tail - head, above + text.count("\n", 0, head + 1) + 1, lines - text.count("\n", max(tail - 1, 0))

    def write(chars: int) -> str:
        saved, spare = {}, max(chars // 2, 0 if hint is None else min(chars, PIECE))
        for plain, place, line in trouble:
            if len(line) <= spare - (0 if plain else chars * 3 // 8):
                saved[before + place, line] = f"\nline {before + place}: {line}"
                spare -= len(line)
        chars = max(chars - sum(map(len, saved.values())), 0)
        size, first, last = cut_lines(chars)
        if hint is None:
            return _around(
                text,
                chars,
                f" {GAP} ".join(["", *(line for at, line in sorted(saved) if first <= at <= last), ""]).strip(),
            )
        where = f" The cut is in lines {first}-{last} of {lines}." if lines > above + 1 else ""
        quoted = "".join(shown for (number, _), shown in sorted(saved.items()) if first <= number <= last)
        note = f"truncated: {size:,} of {len(text):,} characters cut here. {hint}".strip() + where
        return _around(text, chars, f"[{note} From the cut part:{quoted}]" if quoted else f"[{note}]")

    return write


def _clamp_json(text: str, limit: int, count: Counter, hint: str, guess: int) -> str | None:
    write = _json_writer(text, hint)
    if clamped := largest(write, count, limit, guess, len(text), LINE):
        return clamped
    return next((each for each in (write(-1), '{"truncated": true}') if count(each) <= limit), None)


def _json_writer(text: str, hint: str) -> Writer:
    """A negative size gives the least that can be said."""
    source, ascii_only = _INDENT.sub("", text.strip()), text.isascii()
    members = cache(lambda value: list(_members(value)))
    writers: dict[str, tuple[int, Writer]] = {}
    if uncut := partial_of(source):  # cut before, so it needs no second wrapper
        source = uncut
    ids = list(dict.fromkeys(islice(values(parse_json(source)), IDS)))
    fields = members(source) if source[0] == "{" else []
    ok = "".join(field + ", " for field in fields if field.startswith('"ok"') and len(field) < LEAST_FIELD)

    def shrink(value: str, chars: int, depth: int) -> str:
        if len(value) <= max(chars, LEAST_FIELD // 2) or value[0] not in '"[{':
            return value
        if value[0] == '"':
            chars = max(chars - LEAST_FIELD, 0)
            # Its failures are found once, for all sizes near this.
            if value not in writers or chars > 2 * writers[value][0]:
                writers[value] = chars, _text_writer(json.loads(value), "", chars)
            return json.dumps(writers[value][1](chars), ensure_ascii=ascii_only)
        inner, keyed = members(value), value[0] == "{"
        kept = _chosen(inner, chars if depth < MAX_DEPTH else 0, keyed=keyed)
        if keyed and len(kept) < len(inner) and _MORE.fullmatch(inner[-1]):  # a key cannot stand twice
            kept.pop(len(inner) - 1, None)
        shown, expected = [], 0
        for at, room in sorted(kept.items()):
            start = _value_at(inner[at]) if keyed else 0
            shown += [f'"[{_number(inner[expected:at])} more items]"'] * (at > expected and not keyed)
            shown.append(inner[at][:start] + shrink(inner[at][start:], room - start, depth + 1))
            expected = at + 1
        if missing := _number([each for at, each in enumerate(inner) if at not in kept] if keyed else inner[expected:]):
            shown.append(f'"...": "[{missing} more keys]"' if keyed else f'"[{missing} more items]"')
        return value[0] + ", ".join(shown) + value[-1]

    def write(chars: int) -> str:
        spare = max(min(chars // 2, IDS, sum(map(len, ids))), 0)
        partial = shrink(source, chars - spare, 0) if chars >= 0 else "null"
        shown = partial + hint
        missing = [each for each in ids if each.rpartition("=")[2] not in shown]
        sizes = accumulate(len(each.rpartition("=")[2]) + 2 for each in missing)
        named = listed([each for each, size in zip(missing, sizes, strict=True) if size <= spare])
        note = f"About {max(len(source) - len(partial), 1):,} of {len(text):,} characters were cut. {hint}"
        note += f" Some ids in the cut part: {named}" if named else ""
        note = json.dumps(note if chars >= 0 else "cut", ensure_ascii=ascii_only)
        return f'{{{ok}"truncated": true, "note": {note}, "partial": {partial}}}'

    return write


def _number(members: list[str]) -> int:
    """How many these stand for, where some are the marks of an earlier cut."""
    return len(members) + sum(int(more) - 1 for more in _MORE.findall("\n".join(members)))


def _members(value: str) -> Iterator[str]:
    """The elements of an array, or an object's keys each with its value, as they are written."""
    at = _next(value, 1)
    while at < len(value) - 1:
        end = _SKIP(value, _value_at(value, at) if value[0] == "{" else at)[1]
        yield value[at:end]
        at = _next(value, end)


def _next(value: str, at: int) -> int:
    return gap.end() if (gap := _BETWEEN.match(value, at)) else at


def _value_at(field: str, at: int = 0) -> int:
    return _next(field, _SKIP(field, at)[1])


def _chosen(members: list[str], chars: int, *, keyed: bool) -> dict[int, int]:
    """The characters that each kept member may take, by its place. Those that report a failure come first."""
    sizes = [len(each) + 2 for each in members]
    if keyed and (cap := fair_share(sizes, chars)) >= LEAST_FIELD and sum(size > cap for size in sizes) <= MAX_DEPTH:
        return dict.fromkeys(range(len(members)), cap)  # a few large fields share the room that the small ones leave
    failing = [at for at, each in enumerate(members) if json_fails(each)] if json_fails("".join(members)) else []
    fields = enumerate(members[:IDS] if keyed else ())
    flags = [at for at, each in fields if len(each) < PIECE and may_be_outcome(*parse_json(f"{{{each}}}").popitem())]
    kept, left = {}, chars
    for at in dict.fromkeys([*sorted(failing, key=lambda at: at not in flags), *flags, *range(len(members))]):
        if sizes[at] <= left:
            kept[at] = sizes[at]
        elif left > max(LEAST_FIELD, chars // 2):  # whole members would leave most of the room unused
            kept[at] = left // 2 if keyed else left
        elif not keyed:
            break
        left -= kept.get(at, 0)
    return kept
