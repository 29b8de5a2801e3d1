"""Prices and windows, from the catalogue that genai-prices bundles. Nothing here touches the network.

The catalogue is slow to import, and slow to price a request with. So it is imported on first use and asked once for
each set of rates, and only a request with media tokens or fees goes through its own arithmetic.
"""

import re
import time as clock
from bisect import bisect_right
from calendar import timegm
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec import Struct

from ctxbudget.caching import kept
from ctxbudget.formats.view import Usage
from ctxbudget.profiles.names import bare_name, maker_of
from ctxbudget.profiles.regions import CHANGES, premium
from ctxbudget.profiles.table import profile_for

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, ModelPrice, Provider

_CATALOGUE_IDS = {"vertex": "google", "gemini": "google", "xai": "x-ai", "bedrock": "aws"}
_OPENROUTER_MAKERS = {"xai": "x-ai", "mistral": "mistralai", "zai": "z-ai"}
_STANDARD = frozenset(
    {
        "",
        "auto",
        "default",
        "standard",
        "on_demand",
        "unspecified",
        "traffic_type_unspecified",
        "global",
        "not_available",
    }
)
QUARTER = 900  # seconds. No price changes within a quarter of an hour on the clock
_LAST_DAY = 253_402_214_400  # of what a datetime can hold


class Rates(Struct, frozen=True):
    """US dollars for one token of each class."""

    input: float
    cache_read: float
    cache_write: float
    cache_write_1h: float
    output: float
    request: float = 0.0  # a fee for each request
    longer: tuple[tuple[int, "Rates"], ...] = ()  # a prompt above this size pays these on all its tokens; ascending

    def at(self, prompt: int) -> "Rates":
        """The rates for a prompt of this size."""
        rates = self
        for start, longer in self.longer:
            if prompt > start:
                rates = longer
        return rates

    def cost(self, usage: Usage) -> float:
        """Of the tokens of one pass, all taken for text."""
        rates = self.at(usage.prompt) if self.longer else self
        return rates.flat_cost(usage) + rates.request

    def flat_cost(self, usage: Usage) -> float:
        """Of tokens at these very rates, however many they are."""
        return (
            usage.input * self.input
            + usage.cache_read * self.cache_read
            + (usage.cache_write - usage.cache_write_1h) * self.cache_write
            + usage.cache_write_1h * self.cache_write_1h
            + usage.output * self.output
        )


class Total(NamedTuple):
    input: int
    cache_read: int
    cache_write: int
    output: int
    known_usd: float  # of the requests that have a price
    unpriced: int


class Prices:
    """What requests cost. `own` gives the rates that the user set for a provider and model, which come first.

    With no provider, the model's maker is assumed. `time` is in seconds since the epoch, and is now if it is None.

    >>> round(Prices().cost(Usage(input=1000, output=100), "gpt-4o", "openai"), 4)
    0.0035
    """

    def __init__(self, own: Callable[[str | None, str], Rates | None] = lambda provider, model: None) -> None:
        self._own = lru_cache(maxsize=256)(own)
        self._tariffs = lru_cache(maxsize=256)(self._look_up)

    def rates(self, model: str, provider: str | None, time: float | None = None, like: Usage = Usage()) -> Rates | None:  # noqa: B008
        """The rates of a request that is served as `like` was (tier, speed, region), or None if they are unknown."""
        tariff = self._tariff(like, model, provider, time)
        return tariff.rates if tariff else None

    def cost(self, usage: Usage, model: str, provider: str | None, time: float | None = None) -> float | None:
        """US dollars for one request, or None if any part of it has no known price."""
        if usage.unknown:
            return None
        if not usage.passes:
            tariff = self._tariff(usage, model, provider, time)
            return tariff.cost(usage) if tariff else None
        total = 0.0
        for each, name in usage.split(model):
            tariff = self._tariff(each, name, provider, time)
            if tariff is None or (cost := tariff.cost(each)) is None:
                return None
            total += cost
        return total

    def total(self, usages: Sequence[Usage], model: str, provider: str | None, time: float | None) -> Total:
        """Of many requests at one time. Those that pay the same rates are added up first, which is far faster."""
        first = usages[0]
        tariff, tier, speed, region = self._tariff(first, model, provider, time), first.tier, first.speed, first.region
        longest = tariff.longest_flat() if tariff else -1
        fresh = read = written = output = hour = 0
        others = []
        for each in usages:
            a, b, c = each.input, each.cache_read, each.cache_write
            alike = each.tier == tier and each.speed == speed and each.region == region and each.model == first.model
            if alike and a + b + c <= longest and not (each.extras or each.passes or each.unknown):
                fresh += a
                read += b
                written += c
                output += each.output
                hour += each.cache_write_1h
            else:
                others.append(each)
        usd, unpriced = 0.0, 0
        if tariff:
            usd = tariff.rates.flat_cost(Usage(fresh, read, written, output, hour))
            usd += tariff.rates.request * (len(usages) - len(others))
        for each in others:
            cost = self.cost(each, model, provider, time)
            usd, unpriced = usd + (cost or 0.0), unpriced + (cost is None)
            fresh, read = fresh + each.input, read + each.cache_read
            written, output = written + each.cache_write, output + each.output
        return Total(fresh, read, written, output, usd, unpriced)

    def _tariff(self, usage: Usage, model: str, provider: str | None, time: float | None) -> "_Tariff | None":
        quarter = (clock.time() if time is None else time) // QUARTER
        return self._tariffs(usage.model, model, provider, quarter, usage.tier, usage.speed, usage.region)

    def _look_up(
        self, answered: str, model: str, provider: str | None, quarter: float, *served: str
    ) -> "_Tariff | None":
        names = (answered, model) if answered else (model,)
        for name in names:
            if own := self._own(provider, name):
                return _Tariff(own)
        for name in names:
            if listing := _listing(name, provider):
                return _listed(name, provider, listing.start(min(max(quarter * QUARTER, 0), _LAST_DAY)), *served)
        return None


def window_of(model: str | None, provider: str | None) -> tuple[int, str] | None:
    """The advertised window, and where that figure came from."""
    listing = _listing(model or "", provider)
    if listing is None:
        return None
    if window := profile_for(model, provider, "").window:
        return window, "the model's profile"
    makers = _listing(model or "", None) if provider == "openrouter" else None
    window = listing.window or (makers.window if makers else None)
    return (window, "genai-prices") if window else None


class _Tariff(Struct, frozen=True):
    rates: Rates
    listed: tuple[str, str | None, int, str, str] | None = None  # the arguments of `_price`; None for the user's rates
    factor: float = 1.0
    prices_reasoning: bool = False  # apart from other output

    def longest_flat(self) -> float:
        """The longest prompt of text that `rates.flat_cost` is right for."""
        return -1 if self.prices_reasoning else self.rates.longer[0][0] if self.rates.longer else inf

    def cost(self, usage: Usage) -> float | None:
        if self.listed is None:
            return self.rates.cost(usage) if all(name.endswith("_tokens") for name, _ in usage.extras) else None
        if not usage.extras and not (usage.reasoning and self.prices_reasoning):
            return self.rates.cost(usage)
        listed = _price(*self.listed)
        assert listed is not None
        fees = [(name, number) for name, number in usage.extras if not name.endswith("_tokens")]
        rates: list[Any] = [getattr(listed, f"{name}_kcount", None) for name, _ in fees]
        if None in rates:
            return None
        tokens = {
            "input_tokens": usage.prompt,
            "cache_read_tokens": usage.cache_read,
            "cache_write_tokens": usage.cache_write,
            "cache_write_1h_tokens": usage.cache_write_1h,
            "output_tokens": usage.output,
            "output_reasoning_tokens": usage.reasoning,
        }
        for kind in ("audio", "image", "video") if usage.cache_read else ():
            tokens[f"cache_{kind}_read_tokens"] = 0  # unless the usage says otherwise, what was cached is text
        tokens.update(extra for extra in usage.extras if extra not in fees)
        try:
            cost = float(listed.calc_price(tokens)["total_price"]) * self.factor
        except ValueError:  # the counts contradict each other
            return None
        return cost + sum(number * float(rate) / 1000 for (_, number), rate in zip(fees, rates, strict=True))


class _Listing(Struct, frozen=True):
    window: int | None
    changes: tuple[int, ...]  # 0, and then each time at which a new price began
    hourly: bool  # its prices also change through the day

    def start(self, time: float) -> int:
        """A time no later than this one, with the same prices."""
        return int(time - time % QUARTER) if self.hourly else self.changes[bisect_right(self.changes, time) - 1]


@lru_cache(maxsize=1024)
def _entry(model: str, provider: str | None) -> tuple["Provider", "ModelInfo"] | None:
    maker = maker_of(model)
    # "qwen/qwen3-coder" is OpenRouter's spelling. "Qwen/Qwen3-Coder" is a repository, which any server may run.
    provider = provider or maker or ("openrouter" if "/" in model and model.islower() else None)
    if not model or not provider:
        return None
    import genai_prices

    wanted = _CATALOGUE_IDS.get(provider, provider)
    for name in _spellings(model, provider, maker):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=wanted)
        except LookupError:
            continue
        # Its own matching takes a host such as "openai.example.com" for OpenAI.
        return (found.provider, found.model) if found.provider.id == wanted else None
    return None


@kept
def _listing(model: str, provider: str | None) -> _Listing | None:
    if not (entry := _entry(model, provider)):
        return None
    from genai_prices.types import StartDateConstraint, TimeOfDateConstraint

    _, found = entry
    prices = found.prices if isinstance(found.prices, list) else []
    limits = [price.constraint for price in prices] + [each.constraint for each in found.price_variants or ()]
    hourly = any(isinstance(limit, TimeOfDateConstraint) for limit in limits)
    days = {limit.start_date for limit in limits if isinstance(limit, StartDateConstraint)}
    changes = {timegm(day.timetuple()) for day in days} | CHANGES
    return _Listing(found.context_window, (0, *sorted(changes)), hourly)


def _spellings(model: str, provider: str, maker: str | None) -> Iterator[str]:
    yield model
    bare = bare_name(model)
    if provider != "openrouter":
        yield bare
        return
    # These suffixes only choose among hosts. Others, such as ":free" and ":online", change the price.
    name = re.sub(r"^openrouter/(?=.*/)|:(nitro|floor|exacto)$|\[.*", "", model)
    yield name
    if maker and ":" not in name:
        undated = re.sub(r"-(\d{8}|\d{4}-\d\d-\d\d)$", "", bare)
        dotted = re.sub(r"(?<=\d)-(?=\d)", ".", undated) if maker == "anthropic" else undated
        yield f"{_OPENROUTER_MAKERS.get(maker, maker)}/{dotted}"


@kept
def _listed(model: str, provider: str | None, time: int, tier: str, speed: str, region: str) -> _Tariff | None:
    entry, asked, region = _entry(model, provider), (model, provider, time, tier, speed), region.lower()
    assert entry is not None
    host, found = entry
    factor = 1.0 if region in _STANDARD else premium(host.id, found.id, region, time)
    if factor is None or (listed := _price(*asked)) is None:
        return None
    if listed.input_mtok is None:
        return _Tariff(Rates(0, 0, 0, 0, 0)) if found.id.endswith(":free") else None
    return _Tariff(_rates(listed, factor), asked, factor, listed.output_reasoning_mtok is not None)


@lru_cache(maxsize=4096)
def _price(model: str, provider: str | None, time: int, tier: str, speed: str) -> "ModelPrice | None":
    entry, listing = _entry(model, provider), _listing(model, provider)
    assert entry is not None and listing is not None
    host, found = entry
    tier, speed = tier.lower().removeprefix("on_demand_"), speed.lower()
    tier = "" if (host.id, tier) == ("openrouter", "provisioned") else tier  # its own capacity, at list price
    asked = {"processing" if tier == "batch" else "service_tier": tier, "speed": speed}
    if not (context := {key: value for key, value in asked.items() if value not in _STANDARD}):
        return found.get_prices(datetime.fromtimestamp(time, UTC))
    resold = not any(each is found for each in host.models)
    return None if resold else _variant(found, listing.changes, context, time)


def _variant(model: "ModelInfo", changes: tuple[int, ...], context: dict[str, str], time: int) -> "ModelPrice | None":
    """The prices of a tier or speed. Asked for one that it lacks, the catalogue would answer with the standard ones.

    Its date for a tier is when the rates were checked. So they stand for earlier days with the same standard prices.
    """
    limits = [each.constraint for each in model.price_variants or () if each.when == context]
    moments = [datetime.fromtimestamp(each, UTC) for each in (time, *changes) if each >= time]
    for when in moments:
        if any(limit is None or limit.active(when) for limit in limits):
            return model.get_prices(when, context) if model.get_prices(when) == model.get_prices(moments[0]) else None
    return None


def _rates(listed: "ModelPrice", factor: float) -> Rates:
    def first(*prices: Any) -> Any:
        return next(price for price in prices if price is not None)

    write = first(listed.cache_write_5m_mtok, listed.cache_write_mtok, listed.input_mtok)
    classes = (
        listed.input_mtok,
        first(listed.cache_read_mtok, listed.input_mtok),
        write,
        first(listed.cache_write_1h_mtok, write),
        first(listed.output_mtok, 0),
    )

    def above(size: int, longer: tuple[tuple[int, Rates], ...] = ()) -> Rates:
        fresh, read, written, hour, output = (_rate(price, size) * factor / 1e6 for price in classes)
        return Rates(fresh, read, written, hour, output, float(first(listed.requests_kcount, 0)) / 1000, longer)

    starts = sorted({tier.start for price in classes for tier in getattr(price, "tiers", ())})
    return above(-1, tuple((start, above(start)) for start in starts))


def _rate(price: Any, size: int) -> float:
    """The price for a prompt that is just above `size`."""
    reached = [tier.price for tier in getattr(price, "tiers", ()) if tier.start <= size]
    return float(reached[-1] if reached else getattr(price, "base", price))
