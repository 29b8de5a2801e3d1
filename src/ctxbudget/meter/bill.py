"""What a series of requests was billed."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctxbudget.formats.view import Usage


@dataclass(frozen=True, slots=True)
class Bill:
    """The billed tokens and cost of a series of requests, summaries included. The four counts do not overlap.

    >>> chat = Conversation(window=128_000)
    >>> sent = chat.fit({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]})
    >>> chat.record(sent, {"choices": [], "usage": {"prompt_tokens": 8, "completion_tokens": 100}})
    >>> chat.usage.output, round(chat.usage.cost_usd, 3)
    (100, 0.001)
    """

    input: int  # uncached: neither a cache read nor a cache write
    cache_read: int
    cache_write: int
    output: int
    requests: int
    cost_usd: float | None  # None if any request's price is unknown

    @property
    def input_tokens(self) -> int:
        """All input tokens, cached or not."""
        return self.input + self.cache_read + self.cache_write

    @classmethod
    def of(cls, requests: Iterable[tuple[Usage, float | None]]) -> "Bill":
        """Add up requests, each given as its usage and its cost in US dollars (None if unknown)."""
        fresh = read = written = output = number = 0
        total: float | None = 0.0
        for usage, cost in requests:
            fresh, read, written = fresh + usage.input, read + usage.cache_read, written + usage.cache_write
            output, number = output + usage.output, number + 1
            total = None if total is None or cost is None else total + cost
        return cls(fresh, read, written, output, number, total)
