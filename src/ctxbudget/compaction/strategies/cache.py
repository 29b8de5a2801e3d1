"""How the provider's prompt cache treats a request, and what its tokens cost."""

from dataclasses import dataclass
from typing import Any

from ctxbudget.jsonio import Json
from ctxbudget.meter import Route, Tally
from ctxbudget.profiles import Rates

MINUTES, HOUR, DAY = 300, 3600, 86_400
# Only the ratios matter to a decision.
ASSUMED = Rates(input=1e-6, cache_read=1e-7, cache_write=1e-6, cache_write_1h=1e-6, output=5e-6)
ASSUMPTION = "no price is known, so cached tokens are assumed to cost 10% of the input price"

LOOKBACK = 20  # blocks before a marker in which a cached prefix is found

_MARKED_FORMATS = ("anthropic", "bedrock-converse")
_NEWEST = 8  # messages; a client moves its markers to the newest ones


@dataclass(frozen=True, slots=True)
class Cache:
    """`seconds` is the longest that an unused prefix may stay, so after that it has surely expired."""

    seconds: float  # 0 if the history is not cached at all
    marked: bool = False  # it is searched only just behind the request's markers, so an edit loses all the history

    @classmethod
    def of(cls, tally: Tally, format: str, request: Json) -> "Cache":
        route, marked = tally.route, is_marked(tally.route, format)
        if route.compaction.cache_seconds is not None:
            return cls(route.compaction.cache_seconds, marked)
        markers = [request.get("cache_control"), *(item.cache for item in tally.items[-_NEWEST:])] if marked else []
        seconds: float
        if any(markers):
            seconds = HOUR if any(map(_lasts_an_hour, markers)) else MINUTES
        elif marked and format in _MARKED_FORMATS and not any(item.cache for item in tally.items):
            seconds = 0
        else:  # OpenAI keeps a prefix for up to an hour unless asked for a day, and DeepSeek for hours or days
            long = request.get("prompt_cache_retention") == "24h" or route.maker == "deepseek"
            seconds = DAY if long else HOUR
        return cls(seconds, marked)

    @property
    def is_hourly(self) -> bool:
        """Whether writes are billed at the price for an hour."""
        return self.marked and self.seconds >= HOUR

    def prices(self, rates: Rates, prompt: int) -> tuple[float, float]:
        """Of one token of the history in a prompt of this size: if it was sent before, and if it is new."""
        rates = rates.at(prompt)
        if not self.seconds:
            return rates.input, rates.input
        return rates.cache_read, rates.cache_write_1h if self.is_hourly else rates.cache_write


def is_marked(route: Route, format: str) -> bool:
    return format == "bedrock-converse" or route.maker == "anthropic"


def _lasts_an_hour(marker: Any) -> bool:
    return isinstance(marker, dict) and (marker.get("ttl") == "1h" or any(map(_lasts_an_hour, marker.values())))
