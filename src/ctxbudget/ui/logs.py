"""Audited logs, kept until their files change. Text is kept only for the few that were opened last."""

import threading
from collections import defaultdict
from typing import NamedTuple

from ctxbudget.audit.options import Options
from ctxbudget.audit.rows import Audited
from ctxbudget.audit.run import apply, names_of
from ctxbudget.audit.walk import walk
from ctxbudget.harnesses.passages import BUILT_IN
from ctxbudget.logs import Request, Transcript
from ctxbudget.lru import Lru
from ctxbudget.meter import Route, Tally
from ctxbudget.profiles.base import ItemPrice
from ctxbudget.usage import Skipped, Source

TEXT_BYTES = 96 << 20  # of files whose text is held
AUDIT_BYTES = 256 << 20
ROW_BYTES = 1024
OPENING = 200  # characters
QUICK_BYTES = 1 << 20  # a smaller file is read again in a moment, so it is held only once it has been opened


class Step(NamedTuple):
    """How one request's history differs from the one before."""

    number: int  # a failed request has that of the next one
    request: Request
    route: Route
    prices: list[ItemPrice]  # of `request.added`


class Logged(NamedTuple):
    """One transcript of a file."""

    audited: Audited
    names: frozenset[str]  # of the conversations that `usage` counts its calls in
    opening: str  # the start of the user's first words


_NONE = Logged(Audited("", "", ""), frozenset(), "")


class Logs:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._audits: Lru[str, tuple[Source, list[Logged]]] = Lru(AUDIT_BYTES)
        self._texts: Lru[str, tuple[Source, list[list[Step]]]] = Lru(TEXT_BYTES)
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def audited(self, source: Source) -> list[Logged]:
        with self._locks[source.path]:
            held = self._audits.get(source.path)
            return held[1] if held and held[0] == source else self._read(source, source.size > QUICK_BYTES)[0]

    def steps(self, source: Source) -> list[list[Step]]:
        """For each transcript, in the order of `audited`."""
        with self._locks[source.path]:
            held = self._texts.get(source.path)
            return held[1] if held and held[0] == source else self._read(source, True)[1]

    def opening(self, sources: list[Source], name: str) -> str:
        """Of the conversation of this name, if one of these files has been audited. Nothing is read for it."""
        held = [each for source in sources if (known := self._audits.get(source.path)) for each in known[1]]
        own = (each for each in held if name in each.names or name == each.audited.file)
        return max(own, key=lambda each: each.audited.id == name, default=_NONE).opening

    def _read(self, source: Source, hold_text: bool) -> tuple[list[Logged], list[list[Step]]]:
        found = [each for each in apply(_walk, source, self._options) if not isinstance(each, Skipped)]
        logged, steps = [each[0] for each in found], [each[1] for each in found]
        self._audits.put(source.path, (source, logged), ROW_BYTES * sum(map(len, steps)))
        if hold_text:
            self._texts.put(source.path, (source, steps), min(source.size, TEXT_BYTES // 2))
        return logged, steps


def _walk(transcript: Transcript, file: str, options: Options) -> tuple[Logged, list[Step]]:
    steps: list[Step] = []

    def seen(request: Request, tally: Tally) -> None:
        number = steps[-1].number + (steps[-1].request.kind == "answered") if steps else 1
        steps.append(Step(number, request, tally.route, tally.prices[request.keep :]))

    audited = walk(transcript, file, options, seen)
    return Logged(audited, names_of(transcript, file), _opening(steps)), steps


def _opening(steps: list[Step]) -> str:
    items = (entry.item for step in steps[:3] for entry in step.request.added if entry.item.role == "user")
    return " ".join(next(filter(None, map(BUILT_IN.own_words, items)), "")[:OPENING].split())
