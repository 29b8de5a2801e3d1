"""A store in this process's memory.

Attachments have a room of their own even in an unbounded store, since an agent's screenshots would fill any. Apart from
those, unbounded, it loses nothing. Bounded, it gives up the least recently used entries first, and facts only when
nothing else is left. Ledgers have a part of the room to themselves. When that is full, the ledger of the conversation
that was idle longest becomes one row of totals with no model, so that its cost reads as unknown and not as too low.
Losing an entry changes its scope's version, and a scope with nothing in it takes no room.
"""

import itertools
import sys
import threading
import time as clock
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from weakref import WeakValueDictionary

from msgspec.structs import replace

from ctxbudget.formats.view import Usage
from ctxbudget.jsonio import MAX_BYTES
from ctxbudget.store.base import FACTS, FIRST_OWNER, LedgerRow, Listed, Scope

RECORD_BYTES = 1024  # what an entry or a row costs beside its content, with a scope of its own to keep
LEDGER_PART, TOTALS_PART, ATTACHMENTS_PART = 1 / 4, 1 / 8, 1 / 4  # of `max_bytes`
ATTACHMENT_BYTES = MAX_BYTES  # in an unbounded store: all that one request can hold

_Place = tuple[Scope, str]  # an entry's key, or a ledger's thread


class _Contents:
    __slots__ = ("active", "entries", "ledgers")

    def __init__(self) -> None:
        self.entries: dict[str, tuple[bytes, float]] = {}  # the value, and when it was last written or touched
        self.ledgers: dict[str, dict[int, LedgerRow]] = {}  # by thread, and then by cursor
        self.active = 0.0


class _Queue(OrderedDict[_Place, int]):
    """Sizes, least recently used first."""

    size = 0

    def charge(self, place: _Place, size: int) -> None:
        self.size += size - self.pop(place, 0)
        self[place] = size

    def release(self, place: _Place) -> int:
        self.size -= (size := self.pop(place, 0))
        return size


class MemoryStore:
    is_quick = reads_quickly = True  # an event loop may call it

    def __init__(self, max_bytes: int | None = None) -> None:
        self.max_bytes = max_bytes
        self._scopes: dict[Scope, _Contents] = {}
        self._versions: dict[Scope, int] = {}
        self._others, self._facts, self._ledgers, self._totals = _Queue(), _Queue(), _Queue(), _Queue()
        self._attachments = _Queue()
        self._branches = WeakValueDictionary[_Place, LedgerRow]()  # each goes with its ledger
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return self._others.size + self._facts.size + self._attachments.size + self._ledgers.size + self._totals.size

    def version(self, scope: Scope) -> int:
        return self._versions.get(scope, 0)

    def get(self, scope: Scope, keys: Sequence[str]) -> dict[str, bytes]:
        with self._lock:
            return self._use(scope, keys)

    def find(self, keys: Sequence[str]) -> dict[str, bytes]:
        with self._lock:
            wanted = dict.fromkeys(keys).keys()
            held = (contents.entries for contents in self._scopes.values())
            return {key: entries[key][0] for entries in held for key in entries.keys() & wanted}

    def touch(self, scope: Scope, keys: Sequence[str]) -> None:
        with self._lock:
            if contents := self._scopes.get(scope):
                now = clock.time()
                contents.active = max(contents.active, now)
                self._use(scope, [FACTS])
                contents.entries |= {key: (value, now) for key, value in self._use(scope, keys).items()}

    def note(self, scope: Scope, key: str, value: bytes) -> None:
        with self._lock:
            self._write(scope, {key: value}, self._versions.get(scope) or next(self._numbers))

    def commit(self, scope: Scope, entries: Mapping[str, bytes], expect: Mapping[str, bytes | None]) -> bool:
        with self._lock:
            contents = self._scopes.get(scope) or _Contents()
            if any(contents.entries.get(key, (None,))[0] != value for key, value in expect.items()):
                return False
            if entries:
                self._write(scope, entries, next(self._numbers))
            return True

    def _write(self, scope: Scope, entries: Mapping[str, bytes], version: int) -> None:
        contents, now = self._scopes.get(scope) or self._scopes.setdefault(scope, _Contents()), clock.time()
        contents.active = max(contents.active, now)
        for key, value in entries.items():
            contents.entries[key] = value, now
            self._queue(key).charge((scope, key), _overhead(scope) + sys.getsizeof(key) + len(value))
        self._versions[scope] = version
        self._evict()

    def log(self, scope: Scope, row: LedgerRow) -> None:
        if row.outline:  # only another process would look at it
            row = replace(row, outline=None)
        with self._lock:
            contents = self._scopes.get(scope) or self._scopes.setdefault(scope, _Contents())
            place = scope, "" if scope.name else row.thread
            contents.ledgers.setdefault(place[1], {})[next(self._numbers)] = row
            self._branches[scope, row.branch] = row
            contents.active = max(contents.active, row.time)
            held = self._ledgers.release(place) + self._totals.release(place)
            self._ledgers.charge(place, held + _overhead(scope) + len(row.model) + len(row.thread))
            self._use(scope, [FACTS])  # a conversation in use rarely reads them again, and must not lose them
            self._evict()

    def last_on(self, scope: Scope, branches: Sequence[str]) -> LedgerRow | None:
        with self._lock:
            rows = [row for each in branches if (row := self._branches.get((scope, each)))]
        return max(rows, key=lambda row: row.time, default=None)

    def ledger(self, scope: Scope | None = None) -> Iterator[tuple[Scope, LedgerRow]]:
        return ((each, row) for _, each, row in sorted(self._rows(scope), key=lambda it: (it[2].time, it[0])))

    def ledger_since(self, cursor: int = 0) -> Iterator[tuple[int, Scope, LedgerRow]]:
        return iter(sorted(each for each in self._rows(None) if each[0] > cursor))

    def conversations(self) -> list[Listed]:
        listed = []
        with self._lock:
            for scope, contents in self._scopes.items():
                for rows in contents.ledgers.values():
                    times, newest = [row.time for row in rows.values()], rows[max(rows)]
                    listed.append(Listed(scope, newest.thread, min(times), max(times), len(rows), newest.run))
        return sorted(listed, key=lambda each: -each.last)

    def delete(self, name: str, tenant: str | None = None) -> int:
        with self._lock:
            scopes = [scope for scope in self._scopes if name and scope.name == name and tenant in (None, scope.tenant)]
            for scope in scopes:
                self._remove(scope, list(self._scopes[scope].entries), list(self._scopes[scope].ledgers))
            return len(scopes)

    def delete_before(self, time: datetime) -> int:
        cutoff, removed = time.timestamp(), 0
        with self._lock:
            for scope, contents in list(self._scopes.items()):
                if scope.name and contents.active >= cutoff:
                    continue
                keys = [key for key, (_, written) in contents.entries.items() if written < cutoff]
                ledgers = contents.ledgers.items()
                idle = [thread for thread, rows in ledgers if all(row.time < cutoff for row in rows.values())]
                removed += len(keys)
                self._remove(scope, keys, idle)
        return removed

    def close(self) -> None:
        """There is nothing to release."""

    def _queue(self, key: str) -> _Queue:
        return self._facts if key == FACTS else self._attachments if key.startswith("file:") else self._others

    def _use(self, scope: Scope, keys: Sequence[str]) -> dict[str, bytes]:
        if scope not in self._versions:
            return {}
        entries = self._scopes[scope].entries
        found = {key: entries[key][0] for key in keys if key in entries}
        for key in found:
            if (scope, key) in self._queue(key):  # a first owner's entry may have left its queue
                self._queue(key).move_to_end((scope, key))
        return found

    def _rows(self, scope: Scope | None) -> list[tuple[int, Scope, LedgerRow]]:
        with self._lock:
            scopes = self._scopes.keys() if scope is None else self._scopes.keys() & {scope}
            ledgers = ((each, rows) for each in scopes for rows in self._scopes[each].ledgers.values())
            return [(number, each, row) for each, rows in ledgers for number, row in rows.items()]

    def _evict(self) -> None:
        room = ATTACHMENT_BYTES if self.max_bytes is None else self.max_bytes * ATTACHMENTS_PART
        while self._attachments.size > room:
            scope, key = next(iter(self._attachments))
            self._remove(scope, [key], [])
        if self.max_bytes is None:
            return
        while self._ledgers.size > self.max_bytes * LEDGER_PART:
            self._total(*next(iter(self._ledgers)))
        while self._totals.size > self.max_bytes * TOTALS_PART:
            scope, thread = next(iter(self._totals))
            self._remove(scope, [], [thread])
        while self.size > self.max_bytes:
            scope, key = next(iter(self._others or self._attachments or self._facts))
            if key.startswith(FIRST_OWNER):
                self._others.release((scope, key))
                self._remove(scope, [], [])
            else:
                self._remove(scope, [key], [])

    def _total(self, scope: Scope, thread: str) -> None:
        ledgers = self._scopes[scope].ledgers
        number, last = next(reversed(ledgers[thread].items()))
        if len(ledgers[thread]) > 1:
            usage = sum((row.usage for row in ledgers[thread].values()), Usage())
            ledgers[thread] = {number: LedgerRow(last.time, last.thread, None, "", usage)}
        self._ledgers.release((scope, thread))
        self._totals.charge((scope, thread), _overhead(scope) + len(last.model) + len(last.thread))

    def _remove(self, scope: Scope, keys: Sequence[str], threads: Sequence[str]) -> None:
        contents = self._scopes[scope]
        for key in keys:
            self._queue(key).release((scope, key))
            del contents.entries[key]
            self._versions[scope] = next(self._numbers)
        for thread in threads:
            self._ledgers.release((scope, thread))
            self._totals.release((scope, thread))
            del contents.ledgers[thread]
        if not contents.ledgers and all((scope, key) not in self._queue(key) for key in contents.entries):
            contents.entries.clear()  # only its owner's name was left
        if not contents.entries:
            self._versions.pop(scope, None)
            if not contents.ledgers:
                del self._scopes[scope]


def _overhead(scope: Scope) -> int:
    return RECORD_BYTES + len(scope.tenant) + len(scope.name)
