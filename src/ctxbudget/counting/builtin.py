"""Counting in a vocabulary from the wheel, with the engine that suits how much the process counts.

Counting starts with the engine that loads soonest, and moves to a faster one when the text would repay its loading.
Once the process has had time to spare, as while it waits for a model, a thread loads the fastest, and no call waits.
"""

import threading
import time
from collections.abc import Callable, Sized
from functools import cache

from ctxbudget.counting import engines
from ctxbudget.counting.lookup import TooMuch
from ctxbudget.counting.runs import skipping_runs

LITTLE = 2_000_000  # the work allowed to the first engine, which takes about half the time of loading the second
MUCH = 12_000_000  # characters, on which the second engine loses about the time that the third takes to load
A_WHILE = 1.0  # seconds spent waiting

_TROUBLE = TooMuch, TypeError, UnicodeEncodeError  # the last two are how engines refuse a surrogate

_expected = 0
_one_at_a_time = threading.Lock()  # two loads at once would double the peak of memory


def expect(characters: int) -> None:
    """Say how much the process is about to count, so that it loads only the engine that suits that much."""
    global _expected
    _expected = characters


def _waited() -> float:
    """A clock that runs only while the process is not computing."""
    return time.monotonic() - time.process_time()


class Encoder:
    """One vocabulary. Its `engine` may at any moment be replaced by another that gives the same tokens."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._left, self._until = MUCH, _waited() + A_WHILE
        self._choosing, self._once = threading.Lock(), threading.Lock()
        self.engine = self._engine_for(_expected)

    def count(self, text: str) -> int:
        engine = self.engine
        try:
            return len(engine.encode(text))
        except _TROUBLE as error:
            return self.count(self._mend(error, engine, text))

    def ids(self, text: str) -> list[int]:
        engine = self.engine
        try:
            return engine.ids(engine.encode(text))
        except _TROUBLE as error:
            return self.ids(self._mend(error, engine, text))

    def speed_up(self) -> None:
        with _one_at_a_time:
            if fastest := engines.for_much(self.name):
                with self._choosing:
                    self.engine = fastest
                engines.return_memory()

    def _engine_for(self, characters: int) -> engines.Engine:
        if characters >= MUCH and (fastest := engines.for_much(self.name)):
            engines.return_memory()
            return fastest
        # With its new words, an ordinary text is about three times as much work as it has characters.
        slower = engines.for_little(self.name, LITTLE) if 3 * characters < LITTLE else engines.for_more(self.name)

        def encode(text: str) -> Sized:
            tokens = slower.encode(text)
            self._left -= len(text)
            if (self._left < 0 or _waited() > self._until) and self._once.acquire(blocking=False):
                threading.Thread(target=self.speed_up, name="ctxbudget-tokenizer", daemon=True).start()
            return tokens

        return slower._replace(encode=encode)

    def _mend(self, error: Exception, engine: engines.Engine, text: str) -> str:
        """Make ready to encode the text again."""
        if isinstance(error, TooMuch):
            with self._choosing:
                if self.engine is engine:
                    self.engine = self._engine_for(max(len(text), LITTLE))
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
