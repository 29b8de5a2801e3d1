"""What requests cost, by billing class, at the prices of their time. An unknown price is None, never zero."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Self

from msgspec import Struct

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


def charge(
    usage: Usage, model: str, provider: str | None, time: float | None, key: int, price_as: str | None
) -> Charge:
    when = datetime.fromtimestamp(time, UTC) if time else None
    other = price_of(usage, price_as, None) if price_as else None
    return Charge(usage, model, _price(usage, model, provider, when), key, other)


def _price(usage: Usage, model: str, provider: str | None, when: datetime | None) -> Price | None:
    if (total := price_of(usage, model, provider, when=when)) is None:
        return None
    # Rates depend on the size of the prompt, so each is read off a prompt of this size.
    size = max(usage.prompt, 1)
    uncached = price_of(Usage(size), model, provider, when=when) or 0.0
    read = (price_of(Usage(0, size), model, provider, when=when) or 0.0) / size
    answered = price_of(Usage(size, output=size), model, provider, when=when) or 0.0
    fresh, output = uncached / size, (answered - uncached) / size
    rest = total - usage.input * fresh - usage.cache_read * read - usage.output * output
    return Price(total, fresh, read, rest / usage.cache_write if usage.cache_write else fresh, output)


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
    unpriced: dict[str, int] = field(default_factory=dict)  # requests, by model

    def add(self, charge: Charge) -> None:
        usage, price = charge.usage, charge.price
        self.requests += 1
        for name in CLASSES:
            self.tokens[name] += getattr(usage, name)
        if price is None:
            self.unpriced[charge.model] = self.unpriced.get(charge.model, 0) + 1
            return
        for name in CLASSES:
            self.dollars[name] += getattr(usage, name) * getattr(price, name)
        self.cache_saved += usage.prompt * price.input + usage.output * price.output - price.total

    @property
    def input_tokens(self) -> int:
        return self.tokens["input"] + self.tokens["cache_read"] + self.tokens["cache_write"]

    @property
    def known_usd(self) -> float:
        return sum(self.dollars.values())

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else self.known_usd
