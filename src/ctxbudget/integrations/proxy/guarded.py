"""A store for a server: a slow, locked or lost database holds up as few requests as it can.

Ledger rows are written by one thread of their own, and wait for the database to come back. Writers take only a few of
the connections, so readers always find one. After a failure, calls of that kind fail at once until a trial succeeds.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from ctxbudget.errors import StoreError
from ctxbudget.store import LedgerRow, Listed, Scope, Store

MAX_WRITERS = 4
MAX_WAITING_ROWS = 20_000
REST = 1.0  # seconds between trials of a database that has failed
WAIT = 3.0  # seconds for a turn to write, or for the ledger to catch up

T = TypeVar("T")


class _Breaker:
    def __init__(self) -> None:
        self.error: str | None = None
        self._failed_at = 0.0
        self._trial = threading.Lock()

    def call(self, job: Callable[..., T], *arguments: Any) -> T:
        error = self.error
        if error and (time.monotonic() < self._failed_at + REST or not self._trial.acquire(blocking=False)):
            raise StoreError(error)
        try:
            result = job(*arguments)
            self.error = None
            return result
        except StoreError as failure:
            self.error, self._failed_at = str(failure), time.monotonic()
            raise
        finally:
            if error:
                self._trial.release()


class GuardedStore:
    """`complete` is given each ledger row once, and returns the row to write."""

    def __init__(
        self,
        store: Store,
        on_failure: Callable[[StoreError], object],
        complete: Callable[[Scope, LedgerRow], LedgerRow] = lambda scope, row: row,
    ) -> None:
        self._store, self._on_failure, self._complete = store, on_failure, complete
        self._reads_quickly = getattr(store, "reads_quickly", False)
        self._reads, self._writes = _Breaker(), _Breaker()
        self._writers = threading.Semaphore(MAX_WRITERS)
        self._rows = queue.Queue[Callable[[], None] | None](MAX_WAITING_ROWS)
        self._closed = threading.Event()
        self._ledger_fails = False
        threading.Thread(target=self._write_rows, name="ctxbudget-ledger", daemon=True).start()

    @property
    def is_quick(self) -> bool:
        """Whether an event loop may make the calls of an ordinary turn, whose writes are all left for later."""
        return self._reads_quickly and not self._reads.error

    def healthy(self) -> bool:
        """Whether the database can be read now, and took the last ledger row."""
        try:
            self.version(Scope())
        except StoreError:
            return False
        return not self._ledger_fails

    def version(self, scope: Scope) -> int:
        return self._reads.call(self._store.version, scope)

    def get(self, scope: Scope, keys: Sequence[str]) -> dict[str, bytes]:
        return self._reads.call(self._store.get, scope, keys)

    def find(self, keys: Sequence[str]) -> dict[str, bytes]:
        return self._reads.call(self._store.find, keys)

    def touch(self, scope: Scope, keys: Sequence[str]) -> None:
        self._later(partial(self._store.touch, scope, keys))

    def note(self, scope: Scope, key: str, value: bytes) -> None:
        self._later(partial(self._store.note, scope, key, value))

    def commit(self, scope: Scope, entries: Mapping[str, bytes], expect: Mapping[str, bytes | None]) -> bool:
        return self._writes.call(lambda: self._in_turn(self._store.commit, scope, entries, expect))

    def _in_turn(self, write: Callable[..., T], *arguments: Any) -> T:
        if not self._writers.acquire(timeout=WAIT):
            raise StoreError("the store is too slow to take more writes")
        try:
            return write(*arguments)
        finally:
            self._writers.release()

    def log(self, scope: Scope, row: LedgerRow) -> None:
        self._later(partial(self._store.log, scope, self._complete(scope, row)))

    def _later(self, write: Callable[[], None]) -> None:
        try:
            self._rows.put_nowait(write)
        except queue.Full:
            raise StoreError("too many usage records are waiting to be written") from None

    def last_on(self, scope: Scope, branches: Sequence[str]) -> LedgerRow | None:
        return self._reads.call(self._store.last_on, scope, branches)

    def ledger(self, scope: Scope | None = None) -> Iterator[tuple[Scope, LedgerRow]]:
        self._catch_up()
        return self._store.ledger(scope)

    def ledger_since(self, cursor: int = 0) -> Iterator[tuple[int, Scope, LedgerRow]]:
        self._catch_up()
        return self._store.ledger_since(cursor)

    def conversations(self) -> list[Listed]:
        self._catch_up()
        return self._store.conversations()

    def delete(self, name: str, tenant: str | None = None) -> int:
        self._catch_up()
        return self._in_turn(self._store.delete, name, tenant)

    def delete_before(self, time: datetime) -> int:
        self._catch_up()
        return self._in_turn(self._store.delete_before, time)

    def close(self) -> None:
        self._catch_up()
        self._closed.set()
        if not self._rows.full():
            self._rows.put(None)
        self._store.close()

    def _catch_up(self) -> None:
        with self._rows.all_tasks_done:
            self._rows.all_tasks_done.wait_for(lambda: not self._rows.unfinished_tasks, WAIT)

    def _write_rows(self) -> None:
        while not self._closed.is_set() and (waiting := self._rows.get()):
            while not self._write_row(waiting) and not self._closed.wait(REST):
                pass
            self._rows.task_done()

    def _write_row(self, write: Callable[[], None]) -> bool:
        try:
            write()
        except StoreError as error:
            if not self._ledger_fails:
                self._on_failure(error)
            self._ledger_fails = True
        else:
            self._ledger_fails = False
        return not self._ledger_fails
