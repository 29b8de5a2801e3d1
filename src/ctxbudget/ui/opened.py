"""One conversation: its strands of requests, each joined from an agent's log and a store's ledger."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from msgspec.structs import replace

from ctxbudget.audit.cost import Stake
from ctxbudget.audit.findings import Finding, cache_breaks
from ctxbudget.audit.ledger import as_sent
from ctxbudget.audit.report import Report
from ctxbudget.audit.rows import Audited, Row
from ctxbudget.render.words import counted
from ctxbudget.status.totals import Totals as Saving
from ctxbudget.status.totals import cut_tokens
from ctxbudget.store import LedgerRow
from ctxbudget.ui.ledgers import Noted, Thread
from ctxbudget.ui.library import Library, Listed, Snapshot
from ctxbudget.ui.logs import Step
from ctxbudget.usage import Source


class Event(NamedTuple):
    """Why a request did not simply extend the one before."""

    row: Row
    before: int  # the size of the request before it
    what: str  # was done to the history, by whom and why
    broke: Finding | None  # the cache


class Strand:
    """The requests of the main agent, or of one sub-agent."""

    def __init__(self, library: Library, now: Snapshot, audited: Audited, place: tuple[Source, int] | Thread) -> None:
        self._library, self._now, self.audited, self._place = library, now, audited, place

    @property
    def has_log(self) -> bool:
        return not isinstance(self._place, Thread)

    @cached_property
    def steps(self) -> list[Step]:
        """Its text. Empty without a log."""
        if isinstance(self._place, Thread):
            return []
        source, at = self._place
        return next(iter(self._library.logs.steps(source)[at:]), [])

    @cached_property
    def noted(self) -> dict[int, Noted]:
        """By number, the requests that went through ctxbudget."""
        if isinstance(thread := self._place, Thread):
            return {at + 1: Noted(thread, at) for at in range(len(thread.requests))}
        twins = ((row.number, ledger.twin(row.charge)) for ledger in self._now.ledgers for row in self.audited.requests)
        found = {number: twin for number, twin in twins if twin}
        # One request with the same counts may be chance, and a fact must not be pinned to a stranger.
        matches, enough = Counter(twin.thread for twin in found.values()), min(len(self.audited.requests), 2)
        sure = {each for each, count in matches.items() if count >= enough or each.name == self.audited.id}
        return {number: found[number] for number in sorted(found) if found[number].thread in sure}

    @cached_property
    def threads(self) -> list[Thread]:
        """The latest comes last."""
        return list(dict.fromkeys(noted.thread for noted in reversed(self.noted.values())))[::-1]

    @cached_property
    def sent(self) -> Audited:
        """With the ledger's account of each request that it has."""
        if not (self.has_log and self.noted):
            return self.audited
        return as_sent(self.audited, {n: thread.audited.requests[at] for n, (thread, at) in self.noted.items()})

    @property
    def rows(self) -> list[Row]:
        return self.sent.requests

    @cached_property
    def breaks(self) -> dict[int, Finding]:
        return {row.number: finding for row, finding in cache_breaks(self.rows) if finding.kind == "cache_break"}

    @cached_property
    def events(self) -> list[Event]:
        return list(self._events())

    @property
    def saving(self) -> Saving | None:
        return Saving(row for thread in self.threads for row in thread.priced) if self.threads else None

    @property
    def summaries(self) -> Stake:
        """What ctxbudget's own summaries were billed."""
        stake = Stake()
        for row in (row for thread in self.threads for row in thread.priced if row.summary):
            stake.add(1, row.usage.prompt + row.usage.output, row.cost_usd)
        return stake

    def given(self, row: Row) -> int | None:
        """A request's size before ctxbudget fitted it."""
        noted = self.noted.get(row.number)
        return row.total + cut_tokens(noted.row) if noted and noted.row.given else None

    def report(self) -> Report:
        report = Report(self._library.options)
        report.add(replace(self.sent))
        return report

    def _events(self) -> Iterator[Event]:
        before = 0
        for row in self.rows:
            noted, broke = self.noted.get(row.number), self.breaks.get(row.number)
            what = _done(noted.row) if noted else ""
            if not what and row.change == "compaction":
                guessed = row.shortened and not noted
                what = "Far less was sent than the log holds" if guessed else "The agent compacted its history"
            elif not what and row.truncated:
                what = "The server probably cut the prompt"
            if what or broke:
                yield Event(row, before, what, broke)
            before = row.total


def strands(library: Library, now: Snapshot, listed: Listed) -> list[Strand]:
    """The main one first."""
    if listed.thread:
        return [Strand(library, now, listed.thread.audited, listed.thread)]
    found = [
        Strand(library, now, logged.audited, (source, at))
        for source in listed.files
        for at, logged in enumerate(library.logs.audited(source))
        if listed.name in logged.names or listed.name == logged.audited.id or not listed.agent
    ]
    return sorted(found, key=lambda each: (each.audited.id != listed.name, each.audited.parent is not None))


def _done(row: LedgerRow) -> str:
    """What ctxbudget did for a request, each thing before its reason."""
    reasons = {edit[0]: edit[1] for edit in row.outline.edits} if row.outline else {}
    compaction = row.reason or reasons.get("checkpoint", "")
    done = (
        (row.folded, f"replaced {counted(row.folded, 'message')} with a checkpoint", compaction),
        (row.pruned, f"pruned {counted(row.pruned, 'result')}", compaction),
        (row.compacted and not (row.folded or row.pruned), "compacted the history", compaction),
        (row.clamped, f"clamped {counted(row.clamped, 'result')}", reasons.get("clamp", "")),
        ("notice" in reasons, "added a notice", reasons.get("notice", "")),
        ("thinking" in reasons, "left out earlier thinking", reasons.get("thinking", "")),
    )
    grouped: dict[str, list[str]] = {}
    for _, what, why in filter(itemgetter(0), done):
        grouped.setdefault(why, []).append(what)
    said = "; ".join(" and ".join(what) + (why and f", because {why}") for why, what in grouped.items())
    return said and f"ctxbudget {said}"
