"""A cache that is bounded by the size of what it holds, and safe to share between threads.

It is here, not cachetools, because lookups are on every turn's path and this one takes a fraction of the time.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sized
from functools import wraps
from sys import getsizeof
from typing import Any, Generic, TypeVar, cast

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
F = TypeVar("F", bound=Callable[..., Sized])

ENTRY_BYTES = 256  # the cache's own cost for an entry, so that many small ones are bounded too
PIECE_BYTES = 128  # for a piece of a text and its place in a list or a set, less its characters


class Lru(Generic[K, V]):
    """Holds at most `max_bytes`; the least recently used entries go first."""

    __slots__ = ("_entries", "_lock", "max_bytes", "size")

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.size = 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.get(key)
            if entry is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: K, value: V, size: int = 0) -> None:
        """Set or replace an entry whose key and value take `size` bytes. One larger than the cache is not kept."""
        size += ENTRY_BYTES
        entries = self._entries
        with self._lock:
            if old := entries.pop(key, None):
                self.size -= old[1]
            if size > self.max_bytes:
                return
            entries[key] = value, size
            self.size += size
            while self.size > self.max_bytes:
                self.size -= entries.popitem(last=False)[1][1]

    def pop(self, key: K) -> V | None:
        with self._lock:
            entry = self._entries.pop(key, None)
            if entry is None:
                return None
            self.size -= entry[1]
            return entry[0]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.size = 0


_derived: Lru[tuple[object, ...], Sized] = Lru(16 * 1024 * 1024)


def remembered(derive: F) -> F:
    """For a function that shortens a text or takes it apart. Callers share its results, and must not change them."""

    @wraps(derive)
    def derive_once(*given: Any) -> Sized:
        if (found := _derived.get(key := (derive, *given))) is None:
            found = derive(*given)
            pieces = 1 if isinstance(found, str) else len(found)
            _derived.put(key, found, 3 * sum(map(getsizeof, given)) + PIECE_BYTES * pieces)
        return found

    return cast(F, derive_once)
