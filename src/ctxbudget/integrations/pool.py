"""Hands each request to the `Conversation` that saw its previous turn.

Decisions live in the store, so any object gives the right answer; the right one gives it quickly, and calibrated. A
named conversation is found by its name, an unnamed one by the history that it extends. Neither crosses tenants.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ctxbudget.conversation import Conversation
from ctxbudget.errors import InputError
from ctxbudget.formats import Format
from ctxbudget.lru import Lru
from ctxbudget.store import Scope

MAX_ALIKE = 256  # histories of one length that end in the same message, such as an opening "Hi"

# What a conversation holds in memory: for itself, for a message, and for a byte of its last request.
_OWN_BYTES, _MESSAGE_BYTES, _COPIES = 12_000, 1500, 3


class _Seat(NamedTuple):
    conversation: Conversation
    history: list[Any]
    size: int


class Pool:
    """Holds about `max_bytes`; the conversations that were idle longest go first."""

    def __init__(self, make: Callable[[Scope], Conversation], max_bytes: int) -> None:
        self._make = make
        self._seats: Lru[Hashable, list[_Seat]] = Lru(max_bytes)
        self._named = WeakValueDictionary[Scope, Conversation]()  # one that the caller holds stays the one in use
        self._lock = threading.Lock()

    @property
    def size(self) -> int:
        return self._seats.size

    def named(self, scope: Scope) -> Conversation:
        with self._lock:
            if (conversation := self._named.get(scope)) is None:
                conversation = self._named[scope] = self._make(scope)
            return conversation

    def serving(self, scope: Scope, format: Format, messages: list[Any], request_bytes: int) -> Conversation:
        """The conversation for a request with these messages."""
        size = _OWN_BYTES + _MESSAGE_BYTES * len(messages) + _COPIES * request_bytes
        if scope.name:
            conversation = self.named(scope)
            self._seats.put(scope, [_Seat(conversation, [], size)], size)
            return conversation
        history = messages[format.lead(messages) :]
        if not history:
            return self._make(scope)
        key = _key(scope, format, history, len(history))
        # The same history again is a retry, unless it is a lone opening, which anybody may have written.
        longest = len(history) - (len(history) == 1)
        found = (self._take(scope, format, history, length) for length in range(longest, 0, -1))
        conversation = next(filter(None, found), None) or self._make(scope)
        with self._lock:
            self._seat(key, [_Seat(conversation, history, size), *(self._seats.pop(key) or ())])
        return conversation

    def _take(self, scope: Scope, format: Format, history: list[Any], length: int) -> Conversation | None:
        """Unseat the conversation whose last request was the first `length` messages, so that it follows only one."""
        key = _key(scope, format, history, length)
        for seat in self._seats.get(key) or ():
            pairs = zip(seat.history, history, strict=False)
            if all(one is other or one == other or _gist(format, one) == _gist(format, other) for one, other in pairs):
                with self._lock:
                    alike = self._seats.pop(key) or []
                    others = [each for each in alike if each is not seat]
                    self._seat(key, others)
                if len(others) < len(alike):
                    return seat.conversation
        return None

    def _seat(self, key: Hashable, seats: list[_Seat]) -> None:
        del seats[MAX_ALIKE:]
        while (size := sum(seat.size for seat in seats)) > self._seats.max_bytes // 2 and len(seats) > 1:
            seats.pop()
        if seats:
            self._seats.put(key, seats, size)


def _key(scope: Scope, format: Format, history: list[Any], length: int) -> Hashable:
    return scope.tenant, format.name, length, hash(_gist(format, history[length - 1]))


def _gist(format: Format, message: Any) -> Hashable:
    """A message less what clients move or drop between requests: cache markers, spelling and reasoning."""
    try:
        item = format.item(message)
    except InputError:
        return repr(message)  # its conversation must still be found, for the edits that it holds
    return item.role, item.name, *(part for part in item.parts if part.kind != "reasoning")
