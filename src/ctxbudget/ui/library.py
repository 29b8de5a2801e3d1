"""All that the page is about: the sources, their usage, and their conversations. It follows them as they change."""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ctxbudget.audit.options import Options
from ctxbudget.errors import CtxBudgetError
from ctxbudget.logs import label
from ctxbudget.ui.ledgers import Ledger, Thread
from ctxbudget.ui.logs import Logs
from ctxbudget.usage import Found, Source, Totals, UsageReport, find_sources, read_usage, store_label
from ctxbudget.usage.pieces import STORE

GROUPS = ("day", "project", "model", "agent", "conversation", "tenant", "file")
IDLE = 4  # it looks for changes no more than a fifth of the time
LAG = 60  # seconds by which a log may date a request later than a store does


@dataclass(slots=True)
class Listed:
    """A conversation, as `usage` counts it: with its sub-agents and side calls."""

    name: str
    of: str  # tells apart those of one name in stores; empty for one that has a log
    agent: str
    project: str = ""
    totals: Totals = field(default_factory=Totals)
    models: dict[str, None] = field(default_factory=dict)
    day: str = ""  # of its last request
    written: float = 0.0  # when it was last added to
    ended: bool = False  # the run that made its last request has
    files: list[Source] = field(default_factory=list)
    thread: Thread | None = None


class Billed(NamedTuple):
    day: str
    project: str
    model: str
    agent: str
    conversation: Listed
    totals: Totals


class Snapshot(NamedTuple):
    version: int
    found: Found
    usage: UsageReport
    billed: list[Billed]
    conversations: dict[tuple[str, str], Listed]  # by `name` and `of`, the latest first
    ledgers: list[Ledger]


class Library:
    """`index` is that of `usage`. With no `paths`, it has every agent's logs and ctxbudget's store."""

    def __init__(
        self,
        paths: Sequence[str],
        options: Options,
        index: Path | None,
        progress: Callable[[int], object] | None = None,
    ) -> None:
        self.paths, self.options, self.logs = paths, options, Logs(options)
        self._index, self._ledgers = index, dict[str, Ledger]()
        self._lock, self._next_look = threading.Lock(), 0.0
        found = find_sources(paths)
        self._follow_stores(found)
        self.now = self._read(found, 0, progress)

    def refresh(self, patience: float = 0) -> None:
        """Take up what has changed, unless another thread is doing so or it was done a moment ago.

        `patience` is how many more seconds what is held will do.
        """
        if (start := time.monotonic()) < self._next_look + patience or not self._lock.acquire(blocking=False):
            return
        try:
            found = self._find()
            unsure = any(not (each.stamp or each.store or each.problem) for each in found.sources)
            if self._follow_stores(found) or unsure or _compared(found) != _compared(self.now.found):
                self.now = self._read(found, self.now.version + 1, None)
        finally:
            self._next_look = time.monotonic() + min(IDLE * (time.monotonic() - start), 10)
            self._lock.release()

    def close(self) -> None:
        for ledger in self._ledgers.values():
            ledger.store.close()

    def _find(self) -> Found:
        """What was named had to be readable at the start. Now a file that is gone must not take the others with it."""
        try:
            found = find_sources(self.paths)
        except CtxBudgetError:
            found = Found([], [])
            for path in self.paths:
                try:
                    found.sources.extend(each for each in find_sources(path).sources if each not in found.sources)
                except CtxBudgetError as error:
                    found.sources.append(Source(path, problem=str(error).removeprefix(f"{store_label(path)}: ")))
        return _lenient(found)

    def _follow_stores(self, found: Found) -> bool:
        ledgers, changed = {}, False
        for path in (each.path for each in found.sources if each.store):
            with suppress(CtxBudgetError):  # `usage` reports it
                ledger = self._ledgers.get(path) or Ledger(path, self.options)
                changed |= ledger.refresh()
                ledgers[path] = ledger
        changed, self._ledgers = changed or ledgers.keys() != self._ledgers.keys(), ledgers
        return changed

    def _read(self, found: Found, version: int, progress: Callable[[int], object] | None) -> Snapshot:
        usage = read_usage(found, by=GROUPS, config=self.options.config, index=self._index, progress=progress)
        found = _lenient(found)
        files: defaultdict[str, list[Source]] = defaultdict(list)
        for source in found.sources:
            files[store_label(label(source.path))].append(source)
        listed: dict[tuple[str, str], Listed] = {}
        billed = []
        for (day, project, model, agent, name, tenant, file), totals in usage.rows.items():
            of = blake2b(ascii((tenant, file)).encode(), digest_size=4).hexdigest() if agent == STORE else ""
            each = listed.get((name, of)) or listed.setdefault((name, of), Listed(name, of, agent))
            each.totals.add(totals)
            each.project, each.day, each.models[model] = each.project or project, max(each.day, day), None
            for source in files[file]:
                if not source.store and source not in each.files:
                    each.files.append(source)
                elif of and (ledger := self._ledgers.get(source.path)):
                    each.thread = each.thread or ledger.threads.get((tenant, name))
            billed.append(Billed(day, project, model, agent, each, totals))
        for each in self._unbilled(found, usage):
            listed.setdefault((each.name, ""), each)
        behind: defaultdict[str, list[Thread]] = defaultdict(list)  # each log's conversation, as stores have it
        for ledger in self._ledgers.values():
            for key, thread in ledger.threads.items():
                if key in usage.logged_as:
                    behind[usage.logged_as[key]].append(thread)
        for each in listed.values():
            if threads := [each.thread] if each.thread else behind.get(each.name):
                last = max(threads, key=lambda thread: thread.rows[-1].time)
                # It may have been resumed without ctxbudget.
                each.ended = last.has_ended and usage.logged.get(each.name, 0.0) < last.rows[-1].time + LAG
            each.written = each.thread.rows[-1].time if each.thread else max(map(_written, each.files), default=0.0)
        latest = sorted(listed.items(), key=lambda pair: (pair[1].day, pair[1].written), reverse=True)
        return Snapshot(version, found, usage, billed, dict(latest), list(self._ledgers.values()))

    def _unbilled(self, found: Found, usage: UsageReport) -> Iterator[Listed]:
        """Files that were asked for and hold no usage of their own, as a plain list of messages does."""
        known = {key[-1] for key in usage.rows} | {each.file for each in usage.skipped if each.whole}
        for source in found.sources if self.paths else ():
            if not source.store and label(source.path) not in known:
                yield Listed(label(source.path), "", "", files=[source])


def _lenient(found: Found) -> Found:
    """A source that is not named is skipped and reported where it cannot be read."""
    return found._replace(sources=[replace(each, named=False) if each.named else each for each in found.sources])


def _compared(found: Found) -> list[object]:
    """Reading a store touches its files, so its ledger must say whether it has changed."""
    return [each.path if each.store else each for each in found.sources]


def _written(source: Source) -> float:
    try:
        return Path(source.path).stat().st_mtime
    except OSError:
        return 0.0
