"""What a series of requests was billed."""

from collections.abc import Iterable
from dataclasses import dataclass

from ctxbudget.formats.view import Usage
from ctxbudget.profiles import price_of


@dataclass(frozen=True, slots=True)
class Bill:
    """Tokens in four disjoint classes, summaries included."""

    input: int  # neither read from the cache nor written to it
    cache_read: int
    cache_write: int
    output: int
    requests: int
    cost_usd: float | None  # None if any request's price is unknown

    @property
    def input_tokens(self) -> int:
        """All input, cached or not."""
        return self.input + self.cache_read + self.cache_write

    @classmethod
    def of(cls, requests: Iterable[tuple[Usage, str, str | None]]) -> "Bill":
        """From each request's usage, model and provider. Each is priced alone, since rates can depend on its size."""
        total, number = Usage(), 0
        cost: float | None = 0.0
        for usage, model, provider in requests:
            total += usage
            number += 1
            price = price_of(usage, model, provider)
            cost = None if cost is None or price is None else cost + price
        return cls(total.input, total.cache_read, total.cache_write, total.output, number, cost)
