"""What requests cost, by billing class, at the prices of their time. An unknown price is None, never zero."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from math import isclose
from operator import attrgetter
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from ctxbudget.formats.view import Usage
from ctxbudget.profiles import price_of

CLASSES = ("input", "cache_read", "cache_write", "output")


class Price(Struct, frozen=True):
    """One request's cost in dollars, and the rates per token that applied to it."""

    total: float
    input: float
    cache_read: float
    cache_write: float
    output: float

    def of(self, usage: Usage) -> float:
        cached = usage.cache_read * self.cache_read + usage.cache_write * self.cache_write
        return usage.input * self.input + cached + usage.output * self.output


class Charge(Struct, frozen=True):
    """What one request or summary was billed."""

    usage: Usage
    model: str
    price: Price | None
    key: int = 0  # the same for every copy of the request; 0 if copies cannot be told
    priced_as: float | None = None  # the cost at the what-if model's prices

    @property
    def cost(self) -> float | None:
        return self.price.total if self.price else None

    def average(self, tokens: int) -> float | None:
        """The cost of `tokens` of this request's input, at its mean rate."""
        if (price := self.price) is None:
            return None
        return tokens * (price.total - self.usage.output * price.output) / max(self.usage.prompt, 1)

    def leading(self, tokens: int) -> float | None:
        """The cost of the first `tokens` of input, which are the first to come from the cache."""
        if (price := self.price) is None:
            return None
        read = min(tokens, self.usage.cache_read)
        written = min(tokens - read, self.usage.cache_write)
        return read * price.cache_read + written * price.cache_write + (tokens - read - written) * price.input


class Till:
    """Prices a series of requests."""

    def __init__(self, price_as: str | None) -> None:
        self._price_as = price_as
        self._last: dict[tuple[str, str | None], Price] = {}

    def charge(self, usage: Usage, model: str, provider: str | None, time: float | None, key: int = 0) -> Charge:
        when = datetime.fromtimestamp(time, UTC) if time else None
        other = price_of(usage, self._price_as, None) if self._price_as else None
        if (total := price_of(usage, model, provider, when=when)) is None:
            return Charge(usage, model, None, key, other)
        # Rates seldom change from one request to the next, and the total shows when they have.
        price = self._last.get((model, provider))
        if price is None or not isclose(total, price.of(usage)):
            price = self._last[model, provider] = _rates(
                usage, total, partial(price_of, model=model, provider=provider, when=when)
            )
        return Charge(usage, model, replace(price, total=total), key, other)


def _rates(usage: Usage, total: float, cost: Callable[[Usage], float | None]) -> Price:
    """Rates depend on the size of the prompt, so each is read off a prompt of this size."""
    size = max(usage.prompt, 1)
    fresh, read, both = ((cost(each) or 0.0) / size for each in (Usage(size), Usage(0, size), Usage(size, output=size)))
    price = Price(total, fresh, read, 0.0, both - fresh)
    return replace(price, cache_write=(total - price.of(usage)) / usage.cache_write if usage.cache_write else fresh)


def add(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one + other


@dataclass(slots=True, kw_only=True)
class Stake:
    """A number of things, the tokens that they made requests send, and the cost of those."""

    count: int = 0
    tokens: int = 0
    cost_usd: float | None = 0.0
    known_usd: float = 0.0  # the part of it that has a price

    def add(self, count: int, tokens: int, cost: float | None) -> Self:
        return self.merge(Stake(count=count, tokens=tokens, cost_usd=cost, known_usd=cost or 0.0))

    def merge(self, other: "Stake") -> Self:
        self.count += other.count
        self.tokens += other.tokens
        self.cost_usd = add(self.cost_usd, other.cost_usd)
        self.known_usd += other.known_usd
        return self


@dataclass(slots=True)
class Spend:
    """A running sum of charges."""

    requests: int = 0
    tokens: dict[str, int] = field(default_factory=lambda: dict.fromkeys(CLASSES, 0))
    dollars: dict[str, float] = field(default_factory=lambda: dict.fromkeys(CLASSES, 0.0))  # of those with a price
    cache_saved: float = 0.0  # against sending all input uncached
    unpriced: Counter[str] = field(default_factory=Counter)  # requests, by model

    def add(self, charges: list[Charge]) -> None:
        self.requests += len(charges)
        self.unpriced.update(charge.model for charge in charges if charge.price is None)
        priced = [(charge.usage, charge.price) for charge in charges if charge.price]
        for name in CLASSES:
            get = attrgetter(name)
            self.tokens[name] += sum(get(charge.usage) for charge in charges)
            self.dollars[name] += sum(get(usage) * get(price) for usage, price in priced)
        self.cache_saved += sum(
            use.prompt * price.input + use.output * price.output - price.total for use, price in priced
        )

    @property
    def known_usd(self) -> float:
        return sum(self.dollars.values())

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else self.known_usd
