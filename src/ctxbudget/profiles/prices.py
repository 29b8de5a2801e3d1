"""Windows and prices, from the catalogue that genai-prices bundles. Nothing here touches the network.

The catalogue is slow to import and to search, so it is imported on first use and each route is looked up once.
"""

from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from ctxbudget.formats.view import Usage
from ctxbudget.profiles.names import bare_name, maker_of
from ctxbudget.profiles.table import profile_for

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_CATALOGUE_IDS = {"vertex": "google", "gemini": "google", "xai": "x-ai", "bedrock": "aws"}


def window_of(model: str | None, provider: str | None) -> tuple[int, str] | None:
    """The advertised window, and where that figure came from."""
    entry = _entry(model, provider)
    if entry is None:
        return None
    if window := profile_for(model, provider, "").window:
        return window, "the model's profile"
    return (entry.context_window, "genai-prices") if entry.context_window else None


def price_of(usage: Usage, model: str | None, provider: str | None, *, when: datetime | None = None) -> float | None:
    """US dollars for one request, or None if the price is unknown."""
    entry = _entry(model, provider)
    if entry is None:
        return None
    rates = vars(entry.get_prices(when or datetime.now(UTC)))
    uncached = rates.get("input_mtok")
    if uncached is None:
        return None
    write = rates.get("cache_write_mtok", uncached)
    classes = (
        (usage.input, uncached),
        (usage.cache_read, rates.get("cache_read_mtok", uncached)),
        (usage.cache_write - usage.cache_write_1h, write),
        (usage.cache_write_1h, rates.get("cache_write_1h_mtok", write)),
        (usage.output, rates.get("output_mtok", 0)),
    )
    prompt = usage.prompt
    millions = sum(tokens * _rate(rate, prompt) for tokens, rate in classes if tokens) / 1e6
    return millions + float(rates.get("requests_kcount", 0)) / 1e3


def _rate(rate: Any, prompt: int) -> float:
    """A prompt that passes a tier's start pays that tier's rate on all of its tokens."""
    if not hasattr(rate, "tiers"):
        return float(rate)
    return float(next((tier.price for tier in reversed(rate.tiers) if prompt > tier.start), rate.base))


@lru_cache(maxsize=256)
def _entry(model: str | None, provider: str | None) -> "ModelInfo | None":
    provider = provider or maker_of(model)
    if not model or not provider:
        return None
    from genai_prices.data import providers

    # Ids are compared whole: the catalogue's own matching would take a host such as "openai.example.com" for OpenAI.
    wanted = _CATALOGUE_IDS.get(provider, provider)
    host = next((host for host in providers if host.id == wanted), None)
    if host is None:
        return None
    return host.find_model(model, all_providers=providers) or host.find_model(bare_name(model), all_providers=providers)
