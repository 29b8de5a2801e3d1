"""Where a word or an id went: when it came into a conversation, what was done to it, and whether it is still sent."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from ctxbudget import jsonio
from ctxbudget.engine.outline import block
from ctxbudget.ui.changes import in_plan
from ctxbudget.ui.contents import FRAMING, Piece, contents
from ctxbudget.ui.ledgers import Thread
from ctxbudget.ui.opened import Strand

AROUND = 110  # characters shown on each side


class Sighting(NamedTuple):
    number: int
    what: str  # "came", "left" (by the agent's doing), or the kind of an edit
    kind: str  # of a piece
    name: str
    excerpt: tuple[str, str, str]  # before, the match, after
    kept: bool = True  # in what took its place
    ref: str = ""
    store: str = ""  # that has the reference


class Trace(NamedTuple):
    sightings: list[Sighting]  # in order
    latest: list[Piece]  # those of the latest request that hold it
    unknown: int  # pieces of the latest request whose text is not kept


class Word:
    def __init__(self, text: str) -> None:
        # A tool's JSON may have escaped it.
        self._spellings = dict.fromkeys(map(_lowered, (text, json.dumps(text)[1:-1])))

    def excerpt(self, text: str | None) -> tuple[str, str, str] | None:
        if not text:
            return None
        lowered = _lowered(text)
        for spelling in self._spellings:
            if (start := lowered.find(spelling)) >= 0:
                end, before = start + len(spelling), text[max(start - AROUND, 0) : start]
                return "…" * (start > AROUND) + before, text[start:end], text[end : end + AROUND]
        return None


def _lowered(text: str) -> str:
    """With every character in its place: the dotted capital I is the only one whose lower case is longer."""
    return text.replace("İ", "i").lower()


def trace(strand: Strand, word: Word) -> Trace:
    sightings = [*_in_log(strand, word), *(each for thread in strand.threads for each in _cut(strand, thread, word))]
    latest = contents(strand, len(strand.rows))
    unknown = sum(piece.text is None and piece.name != FRAMING for piece in latest)
    holding = [piece for piece in latest if word.excerpt(piece.text)]
    return Trace(sorted(sightings, key=lambda each: each.number), holding, unknown)


def _in_log(strand: Strand, word: Word) -> Iterator[Sighting]:
    live: list[tuple[int, Sighting]] = []  # each with its message's place in the history
    names: dict[str, str] = {}
    for number, request, _, _ in strand.steps:
        dropped = []
        while live and live[-1][0] >= request.keep:
            dropped.append(live.pop()[1])
        gone = {each[2:5]: each for each in dropped}
        for place, entry in enumerate(request.added, request.keep):
            for part in entry.item.parts:
                if part.kind == "call":
                    names[part.id] = part.name
                if excerpt := word.excerpt(part.whole):
                    each = block(place, entry.item, part, 0, names)
                    live.append((place, sighting := Sighting(number, "came", each.kind, each.name, excerpt)))
                    if gone.pop(sighting[2:5], None) is None:
                        yield sighting
        yield from (each._replace(number=number, what="left", kept=False) for each in gone.values())


def _cut(strand: Strand, thread: Thread, word: Word) -> Iterator[Sighting]:
    """A checkpoint is judged by the messages that it newly covers, and by the checkpoint that it takes over from."""
    store = thread.ledger.store
    rows = {n: noted.row for n, noted in strand.noted.items() if noted.thread is thread and noted.row.refs}
    refs = {ref for row in rows.values() for ref in row.refs}
    chains = {key[6:]: jsonio.loads(value) for key, value in store.find([f"chain:{ref}" for ref in refs]).items()}
    keys = {ref: f"text:{(chains.get(ref) or [ref])[-1]}" for ref in refs}
    stored = store.find(list(keys.values()))
    found = {ref: word.excerpt(stored.get(key, b"").decode(errors="surrogatepass")) for ref, key in keys.items()}
    rows = {n: row for n, row in rows.items() if any(found[ref] or ref in chains for ref in row.refs)}
    carried = None
    for (number, row), plan in zip(rows.items(), thread.ledger.plans(rows.values()), strict=True):
        sent = {each.ref: each.text for each in in_plan(plan, refs)} if plan else {}
        kinds = {edit[4]: edit[0] for edit in row.outline.edits} if row.outline else {}
        for ref in row.refs:
            if plan and ref not in sent:  # it was cut, and then went into a checkpoint for the same request
                continue
            before, after = found[ref], word.excerpt(sent.get(ref))
            if ref in chains:
                before, carried = before or carried, after
            if excerpt := after or before:
                what = "checkpoint" if ref in chains else kinds.get(ref, "cut")
                what = what if plan else "unrecorded"
                yield Sighting(number, what, "result", "", excerpt, bool(after), ref, thread.ledger.path)
