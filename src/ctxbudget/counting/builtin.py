"""Counting in a vocabulary from the wheel, with the engine that suits how much the process counts.

Counting starts with an engine that needs no loading. A process that outgrows it, or is still counting after a while,
is likely to go on, and loads the fastest. A command knows the size of its input, and loads only what that size repays.
"""

import os
import threading
import time
from collections.abc import Callable, Sized
from contextlib import suppress
from functools import cache

from ctxbudget.counting import engines
from ctxbudget.counting.lookup import TooMuch
from ctxbudget.counting.runs import skipping_runs

LITTLE = 2_000_000  # the work allowed to the first engine. Ordinary text is three times as much work as it is long
MUCH = 12_000_000  # characters, on which tiktoken loses about the time that tokenizers takes to load
A_WHILE = 0.5  # seconds
FORK_WAIT = 10  # seconds. The load may itself need a lock that another library holds for the fork

_TROUBLE = TooMuch, TypeError, UnicodeEncodeError  # the last two are how engines refuse a surrogate

_expected = 0
_loading = threading.RLock()  # two loads at once would double the peak of memory


def _before_fork() -> None:
    """A child that was forked during a load would wait for ever for the locks that the loading thread holds."""
    _loading.acquire(timeout=FORK_WAIT)


def _after_fork() -> None:
    with suppress(RuntimeError):  # the wait ran out
        _loading.release()


def _in_child() -> None:
    global _loading
    _loading = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)


def expect(characters: int) -> None:
    """Say how much the process is about to count. 0 means that this is not known."""
    global _expected
    _expected = characters


class Encoder:
    """One vocabulary. Its `engine` may at any moment be replaced by another that gives the same tokens."""

    engine: engines.Engine

    def __init__(self, name: str) -> None:
        self.name, self._loaded = name, False
        if 3 * _expected >= LITTLE:
            self.load()
            return
        first, due, once = engines.for_little(name, LITTLE), time.monotonic() + A_WHILE, threading.Lock()

        def encode(text: str) -> Sized:
            if not _expected and time.monotonic() > due and once.acquire(blocking=False):
                with suppress(RuntimeError):  # no thread can start, as while Python exits
                    threading.Thread(target=self.load, name="ctxbudget-tokenizer", daemon=True).start()
            return first.encode(text)

        self.engine = first._replace(encode=encode)

    def count(self, text: str) -> int:
        try:
            return len(self.engine.encode(text))
        except _TROUBLE as error:
            return self.count(self._mend(error, text))

    def ids(self, text: str) -> list[int]:
        encode, ids = self.engine
        try:
            return ids(encode(text))
        except _TROUBLE as error:
            return self.ids(self._mend(error, text))

    def load(self) -> None:
        """Move to the engine that the process keeps."""
        with _loading:
            if not self._loaded:
                fastest = None if 0 < _expected < MUCH else engines.for_much(self.name)
                self.engine, self._loaded = fastest or engines.for_more(self.name), True

    def _mend(self, error: Exception, text: str) -> str:
        """Make ready to encode the text again."""
        if isinstance(error, TooMuch):
            self.load()
            return text
        if (whole := without_surrogates(text)) == text:
            raise error
        return whole


encoder = cache(Encoder)


def load(name: str) -> Callable[[str], int]:
    return skipping_runs(encoder(name).count)


def without_surrogates(text: str) -> str:
    """A lone surrogate counts as U+FFFD, as it does in tiktoken."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
