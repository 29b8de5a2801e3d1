"""A store in this process's memory.

Unbounded, it loses nothing. Bounded, it gives up the least recently used entries and ledger rows first, and facts only
when nothing else is left. Losing an entry changes its scope's version, and a scope with nothing in it takes no room.
"""

import itertools
import sys
import threading
import time as clock
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from ctxbudget.store.base import FACTS, LedgerRow, Scope

RECORD_BYTES = 1024  # what an entry or a row costs beside its content, with a scope of its own to keep

_Place = tuple[Scope, str | int]  # an entry's key, or a ledger row's number


class _Contents:
    __slots__ = ("active", "entries", "rows")

    def __init__(self) -> None:
        self.entries: dict[str, tuple[bytes, float]] = {}  # the value, and when it was written
        self.rows: dict[int, LedgerRow] = {}
        self.active = 0.0


class MemoryStore:
    def __init__(self, max_bytes: int | None = None) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self._scopes: dict[Scope, _Contents] = {}
        self._versions: dict[Scope, int] = {}
        self._others: OrderedDict[_Place, int] = OrderedDict()  # sizes, least recently used first
        self._facts: OrderedDict[_Place, int] = OrderedDict()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()

    def version(self, scope: Scope) -> int:
        return self._versions.get(scope, 0)

    def get(self, scope: Scope, keys: Sequence[str]) -> dict[str, bytes]:
        with self._lock:
            if scope not in self._versions:
                return {}
            entries = self._scopes[scope].entries
            found = {key: entries[key][0] for key in keys if key in entries}
            for key in found:
                self._queue(key).move_to_end((scope, key))
            return found

    def commit(self, scope: Scope, entries: Mapping[str, bytes], expect: Mapping[str, bytes | None]) -> bool:
        with self._lock:
            contents = self._scopes.get(scope) or _Contents()
            if any(contents.entries.get(key, (None,))[0] != value for key, value in expect.items()):
                return False
            if entries:
                now = clock.time()
                self._scopes[scope] = contents
                contents.active = max(contents.active, now)
                for key, value in entries.items():
                    contents.entries[key] = value, now
                    self._charge(scope, key, sys.getsizeof(key) + len(value))
                self._versions[scope] = next(self._numbers)
                self._evict()
            return True

    def log(self, scope: Scope, row: LedgerRow) -> None:
        with self._lock:
            contents = self._scopes.get(scope) or self._scopes.setdefault(scope, _Contents())
            number = next(self._numbers)
            contents.rows[number] = row
            contents.active = max(contents.active, row.time)
            self._charge(scope, number, len(row.model) + len(row.thread))
            if FACTS in contents.entries:
                # A conversation in use rarely reads its facts again, and must not lose them to idle ones.
                self._facts.move_to_end((scope, FACTS))
            self._evict()

    def ledger(self, scope: Scope | None = None) -> Iterator[tuple[Scope, LedgerRow]]:
        with self._lock:
            scopes = self._scopes.keys() if scope is None else self._scopes.keys() & {scope}
            rows = [(row.time, number, each, row) for each in scopes for number, row in self._scopes[each].rows.items()]
        return ((each, row) for _, _, each, row in sorted(rows))

    def delete(self, name: str, tenant: str | None = None) -> int:
        with self._lock:
            scopes = [scope for scope in self._scopes if name and scope.name == name and tenant in (None, scope.tenant)]
            for scope in scopes:
                self._remove(scope, *self._scopes[scope].entries, *self._scopes[scope].rows)
            return len(scopes)

    def delete_before(self, time: datetime) -> int:
        cutoff, removed = time.timestamp(), 0
        with self._lock:
            for scope, contents in list(self._scopes.items()):
                if scope.name and contents.active >= cutoff:
                    continue
                keys = [key for key, (_, written) in contents.entries.items() if written < cutoff]
                removed += len(keys)
                self._remove(scope, *keys, *(number for number, row in contents.rows.items() if row.time < cutoff))
        return removed

    def close(self) -> None:
        """There is nothing to release."""

    def _queue(self, key: str | int) -> OrderedDict[_Place, int]:
        return self._facts if key == FACTS else self._others

    def _charge(self, scope: Scope, key: str | int, size: int) -> None:
        queue = self._queue(key)
        size += RECORD_BYTES + len(scope.tenant) + len(scope.name)
        self.size += size - queue.pop((scope, key), 0)
        queue[scope, key] = size

    def _evict(self) -> None:
        while self.max_bytes is not None and self.size > self.max_bytes:
            self._remove(*next(iter(self._others or self._facts)))

    def _remove(self, scope: Scope, *keys: str | int) -> None:
        contents = self._scopes[scope]
        for key in keys:
            self.size -= self._queue(key).pop((scope, key))
            if isinstance(key, int):
                del contents.rows[key]
            else:
                del contents.entries[key]
                self._versions[scope] = next(self._numbers)
        if not contents.entries:
            self._versions.pop(scope, None)
            if not contents.rows:
                del self._scopes[scope]
