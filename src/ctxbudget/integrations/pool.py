"""Hands each request to the `Conversation` that saw its previous turn.

Decisions live in the store, so any object gives the right answer; the right one gives it quickly, and calibrated. A
named conversation is found by its name, an unnamed one by the last reply in its last request, since clients change what
follows that. Neither crosses tenants.
"""

import threading
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ctxbudget.conversation import Conversation
from ctxbudget.errors import InputError
from ctxbudget.formats import Format
from ctxbudget.formats.view import Item, Part
from ctxbudget.lru import Lru
from ctxbudget.meter.identity import has_issued_id, same_message
from ctxbudget.store import Scope

MAX_ALIKE = 256  # histories that end in the same message, such as an opening "Hi"
MAX_OPENING = 16  # messages before the first reply

# What a conversation holds in memory: for itself, for a message, and for a byte of its last request.
_OWN_BYTES, _MESSAGE_BYTES, _COPIES = 12_000, 1500, 3


class _Seat(NamedTuple):
    conversation: Conversation
    history: list[Any]  # up to its last reply, or all of it if it has none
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
            named = self.named(scope)
            self._seats.put(scope, [_Seat(named, [], size)], size)
            return named
        history = messages[format.lead(messages) :]
        if not history:
            return self._make(scope)
        with self._lock:  # or a request that arrives while its conversation changes seats would start another
            return self._unnamed(scope, format, history, size)

    def _unnamed(self, scope: Scope, format: Format, history: list[Any], size: int) -> Conversation:
        key, known, conversation = None, history, None
        for at in reversed(range(len(history))):
            item = _item(format, history[at])
            if item.role != "assistant":
                continue
            if key is None:
                key, known = _key(scope, format, item), history[: at + 1]
            if conversation := self._take(scope, format, history, at + 1, item):
                break
        else:
            # The same opening again is a retry, unless it is a lone message, which anybody may have written.
            for length in range(min(len(history) - (len(history) == 1), MAX_OPENING), 0, -1):
                if conversation := self._take(scope, format, history, length, _item(format, history[length - 1])):
                    break
        key, conversation = key or _key(scope, format, _item(format, history[-1])), conversation or self._make(scope)
        self._seat(key, [_Seat(conversation, known, size), *(self._seats.pop(key) or ())])
        return conversation

    def _take(self, scope: Scope, format: Format, history: list[Any], length: int, last: Item) -> Conversation | None:
        """Unseat the conversation that is known by the first `length` messages, so that it follows only one history."""
        key = _key(scope, format, last)
        for seat in (seats := self._seats.get(key) or []):
            known = seat.history
            if history[:length] == known or has_issued_id(last) or _is_respelled(format, history[:length], known):
                self._seats.pop(key)
                if len(seats) > 1:
                    self._seat(key, [each for each in seats if each is not seat])
                return seat.conversation
        return None

    def _seat(self, key: Hashable, seats: list[_Seat]) -> None:
        del seats[MAX_ALIKE:]
        size = sum([seat.size for seat in seats])
        while size > self._seats.max_bytes // 2 and len(seats) > 1:
            size -= seats.pop().size
        self._seats.put(key, seats, size)


def _key(scope: Scope, format: Format, item: Item) -> Hashable:
    """It is the same for the same message, and costs less than its spelling."""
    said = [(part.text, part.name, part.id) for part in item.parts if part.kind != "reasoning"]
    return scope.tenant, format.name, hash((item.role, *said))


def _is_respelled(format: Format, history: list[Any], known: list[Any]) -> bool:
    return len(history) == len(known) and all(
        one == other or same_message(_item(format, one), _item(format, other))
        for one, other in zip(known, history, strict=True)
    )


def _item(format: Format, message: Any) -> Item:
    try:
        return format.item(message)
    except InputError:  # its conversation must still be found, for the edits that it holds
        return Item("user", (Part("other", repr(message)),))
