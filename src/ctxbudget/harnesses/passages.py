"""Splits what arrives in the user's role or in a result into passages, each of one kind.

The conventions of all harnesses apply to every conversation, since a request seldom says who sent it.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ctxbudget.formats.joining import is_ours
from ctxbudget.formats.view import Item
from ctxbudget.harnesses import HARNESSES, templates
from ctxbudget.harnesses.conventions import Kind, Marker, Place, Purpose
from ctxbudget.lru import remembered

NEAR = 200  # characters before its sign at which a marker may start
OPENING = 500  # characters of a result in which a marker for its start has its sign
RETRIEVED = ("document", "context")  # the kinds that are measured as retrieved

_FLAGS = (re.DOTALL | re.MULTILINE).value  # as a plain number, which `re` looks up faster
_KNOWN = [*(harness.conventions for harness in HARNESSES), templates.CONVENTIONS]
PURPOSES: dict[str, Purpose] = {name: purpose for each in _KNOWN for name, purpose in each.tools.items()}
COMMANDS = [pattern for each in _KNOWN for pattern in each.commands]


class Passage(NamedTuple):
    kind: Kind
    text: str  # as it was sent; the passages of a part add up to its text
    body: str  # without the marker's own words
    name: str = ""
    in_result: bool = False  # so any file or web page could have written it


class _Sieve:
    """Picks the markers whose sign is in a text. One quick search for a first character rules out many signs.

    A sign that only markers for the start of a text have is looked for in the first `opening` characters.
    """

    def __init__(self, markers: Iterable[Marker], opening: int | None = None) -> None:
        self._opening = opening
        self._by_sign: dict[str, list[tuple[int, Marker]]] = {}
        for rank, marker in enumerate(markers):
            self._by_sign.setdefault(marker.sign, []).append((rank, marker))
        self._early: dict[str, list[str]] = {}
        self._anywhere: dict[str, list[str]] = {}
        for sign, signed in self._by_sign.items():
            signs = self._early if all(each.starts_text for _, each in signed) else self._anywhere
            signs.setdefault(sign[:1], []).append(sign)

    def signed_in(self, text: str) -> list[Marker]:
        found = _signs_in(text[: self._opening], self._early) + _signs_in(text, self._anywhere)
        return [each for _, each in sorted(each for sign in found for each in self._by_sign[sign])] if found else []


def _signs_in(text: str, by_first: dict[str, list[str]]) -> list[str]:
    return [sign for first, signs in by_first.items() if first in text for sign in signs if sign in text]


class Markers:
    """The built-in markers, after any that the user has declared."""

    def __init__(self, declared: Sequence[Marker] = ()) -> None:
        # A plain block gives way to the same block with a known opening, whichever harness it comes from.
        known = sorted((each for own in _KNOWN for each in own.markers), key=lambda each: each.kind == "reminder")
        every = list(dict.fromkeys([*declared, *known]))
        self._at: dict[Place, _Sieve] = {
            "message": _Sieve(each for each in every if each.place in ("message", "anywhere")),
            "result": _Sieve((each for each in every if each.place in ("result", "anywhere")), OPENING),
            "system": _Sieve(each for each in every if each.kind in RETRIEVED and each.place != "result"),
        }
        self._stubs = [each for each in every if each.kind == "stub"]

    def is_stub(self, result: str) -> bool:
        return any(each.sign in result and any(_find(each, result, None)) for each in self._stubs)

    def of_result(self, text: str) -> list[Passage]:
        return self._passages(text, "result", None)

    def of_item(self, item: Item, previous: Item | None = None) -> dict[int, list[Passage]]:
        """The passages of each text part of a message that is not the assistant's, by the part's number."""
        found: dict[int, list[Passage]] = {}
        place: Place = "system" if item.role == "system" else "message"
        said = previous.text if previous else None
        announced = False  # the part before named a call, so this one is its output
        for number, part in enumerate(item.parts):
            if part.kind == "text" and is_ours(part.text):  # whatever it quotes has been told apart already
                found[number], announced = [Passage("user", part.text, part.text)], False
            elif part.kind == "text":
                found[number] = passages = self._passages(part.text, "result" if announced else place, said)
                announced = bool(passages) and passages[-1].kind == "call"
        return found

    def own_words(self, item: Item) -> str:
        """What the user says in a message, without all else that came in the user's role."""
        return "\n".join(filter(None, map(words_of, self.of_item(item).values())))

    def documents(self, item: Item) -> list[str]:
        """The retrieved documents that a template has pasted into a message or a system prompt."""
        texts = (part.text for part in item.parts if part.kind == "text" and not is_ours(part.text))
        if not any(any(_find(marker, text, None)) for text in texts for marker in self._at["system"].signed_in(text)):
            return []
        return [each.text for part in self.of_item(item).values() for each in part if each.kind in RETRIEVED]

    @remembered
    def _passages(self, text: str, place: Place, previous: str | None) -> list[Passage]:
        return list(self._split(text, place, previous))

    def _split(self, text: str, place: Place, previous: str | None) -> Iterator[Passage]:
        inside = place == "result"
        plain: Kind = "output" if inside else "user"
        found = [each for marker in self._at[place].signed_in(text) for each in _find(marker, text, previous)]
        at = 0
        for start, end, kind, body, name in sorted(found, key=lambda each: each[0]):
            if start < at:
                continue
            if start > at:
                yield Passage(plain, text[at:start], text[at:start], "", inside)
            yield Passage(kind, text[start:end], body, name, inside)
            at = end
            if kind == "call":
                yield from self._split(text[end:], "result", None)
                return
        if rest := text[at:]:
            yield Passage(plain, rest, rest, "", inside)


def words_of(passages: Sequence[Passage]) -> str:
    """The user's words among a part's passages. A part with no marker in it stays as it is."""
    said = [each.body for each in passages if each.kind == "user" and not each.in_result and each.body.strip()]
    return "".join(said) if len(passages) == 1 else "\n".join(each.strip() for each in said)


def _find(marker: Marker, text: str, previous: str | None) -> Iterator[tuple[int, int, Kind, str, str]]:
    if marker.after and previous is not None and not re.search(marker.after, previous):
        return
    pattern = re.compile(marker.pattern, _FLAGS)
    near = 0 if marker.starts_text else max(text.find(marker.sign) - NEAR, 0)
    for match in [pattern.match(text)] if marker.starts_text else pattern.finditer(text, near):
        if match and (groups := match.groupdict()).get("unclosed") is None:
            start, end = match.span("passage" if "passage" in groups else 0)
            body = groups.get("body", text[start:end]) or ""
            yield start, end, marker.kind, body.strip(), groups.get("name") or ""


BUILT_IN = Markers()
