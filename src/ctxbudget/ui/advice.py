"""Findings over many conversations. Counting their text takes a while, so a thread does it and the page catches up."""

import logging
import threading
import time
from dataclasses import replace
from queue import SimpleQueue
from typing import NamedTuple

from msgspec import structs

from ctxbudget.audit.ledger import Stored
from ctxbudget.audit.report import Report
from ctxbudget.audit.rows import Audited
from ctxbudget.lru import Lru
from ctxbudget.ui.library import Library, Listed, Snapshot
from ctxbudget.ui.opened import strands
from ctxbudget.ui.selection import Selection, weight
from ctxbudget.usage.copies import precedence

MOST_BYTES = 256 << 20  # of logs, taken from the costliest conversations
REST = 4  # before it goes over the same selection again, it rests this many times as long as that took
MOST_REST = 20  # seconds
KEPT = 8  # selections


class Advice(NamedTuple):
    version: int
    report: Report | None  # None if the audit failed
    homes: dict[str, Listed]  # the conversation of each strand
    covered: int
    conversations: int
    due: float  # when it may be renewed


class Adviser:
    def __init__(self, library: Library) -> None:
        self.finished = 0  # pieces of work
        self._library = library
        self._done: Lru[Selection, Advice] = Lru(KEPT << 20)
        self._waiting: set[Selection] = set()
        self._queue: SimpleQueue[Selection | None] = SimpleQueue()
        threading.Thread(target=self._work, name="ctxbudget-findings", daemon=True).start()

    def advice(self, selection: Selection) -> Advice | None:
        """The latest that there is. If it is outdated or missing, more is on its way."""
        held = self._done.get(selection)
        if (held is None or held.version != self._library.now.version) and selection not in self._waiting:
            self._waiting.add(selection)
            timer = threading.Timer(max(held.due - time.monotonic(), 0) if held else 0, self._queue.put, [selection])
            timer.daemon = True
            timer.start()
        return held

    def close(self) -> None:
        self._queue.put(None)

    def _work(self) -> None:
        while selection := self._queue.get():
            now = self._library.now
            try:
                advice = _advise(self._library, now, selection)
            except Exception:
                logging.getLogger("ctxbudget").exception("could not compute the findings")
                advice = Advice(now.version, None, {}, 0, 0, time.monotonic() + MOST_REST)
            self._done.put(selection, advice, 1 << 20)
            self._waiting.discard(selection)
            self.finished += 1


def _advise(library: Library, now: Snapshot, selection: Selection) -> Advice:
    start = time.monotonic()
    every = sorted(selection.conversations(now), key=lambda each: weight(each.totals), reverse=True)
    chosen, paths, size = [], set[str](), 0
    for each in every:
        if size < MOST_BYTES or not each.files:
            size += sum(file.size for file in each.files if file.path not in paths)
            paths.update(file.path for file in each.files)
            chosen.append(each)
    # The costliest is read last, so that its text is still held when it is opened.
    found = [(each, strand) for each in reversed(chosen) for strand in strands(library, now, each)]
    report = Report(replace(library.options, period=selection.period))
    logged = sorted((strand.audited for _, strand in reversed(found) if strand.has_log), key=_precedence)
    threads = dict.fromkeys(thread for _, strand in found for thread in strand.threads)
    stored = Stored([_copy(thread.audited) for thread in threads])
    for audited in map(_copy, logged):
        stored.match(audited)
        report.add(audited)
    for audited in stored.rest():
        report.add(audited)
    homes = {strand.audited.id: each for each, strand in found}
    due = time.monotonic() + min(REST * (time.monotonic() - start), MOST_REST)
    return Advice(now.version, report, homes, len(chosen), len(every), due)


def _precedence(audited: Audited) -> tuple[float, str]:
    began = min((charge.time for charge in audited.charges() if charge.time), default=0.0)
    return precedence(audited.source, began, audited.file)


def _copy(audited: Audited) -> Audited:
    """A report leaves requests out of what it is given, and matching moves summaries."""
    return structs.replace(audited, summaries=audited.summaries[:])
