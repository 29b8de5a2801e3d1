"""What a strategy is told, and what it answers. Every size is in the provider's tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ctxbudget.compaction.plan import Layout
from ctxbudget.compaction.policy import Policy
from ctxbudget.compaction.shape import Shape
from ctxbudget.compaction.strategies.cache import ASSUMED, Cache
from ctxbudget.formats.view import Item
from ctxbudget.jsonio import Json
from ctxbudget.meter import Measurement, Scale
from ctxbudget.profiles import Rates

SUMMARY = 1000  # tokens that a model is expected to write


@dataclass(frozen=True, slots=True)
class Compaction:
    """What a strategy returns to compact now. Sizes are in tokens, and positions index `Situation.messages`.

    >>> Compaction("the cache has expired", goal=30_000, keep=10_000).method
    'either'
    """

    reason: str  # for the report and the log, so it must hold no message text
    goal: int | None = None  # the size to get below; at most three quarters of the trigger, which is the default
    keep: int | None = None  # how much of the newest history stays whole; by default as configured, less for a low goal
    method: Literal["either", "prune", "checkpoint"] = "either"  # "either" prunes if that is enough for the goal
    start: int = 0  # pruning leaves the messages before this position alone, so that they stay cached
    end: int | None = None  # in place of `keep`: the messages from this position on stay whole
    calls: bool = False  # pruning also shrinks the bulky arguments of calls
    detail: int | None = None  # the most tokens for a checkpoint's steps and names, or for the names of what is pruned
    detail_beside_summary: int | None = None  # in place of `detail`, for a checkpoint that has a model's summary


class Situation:
    """What a strategy is given: the request about to be sent, with earlier edits applied.

    Sizes are in the provider's tokens. Expensive attributes are computed only when read.

    >>> def when_the_cache_has_expired(now: Situation) -> Compaction | None:
    ...     return Compaction("the cache has expired") if now.is_cold and now.tokens > 50_000 else None
    """

    def __init__(
        self,
        layout: Layout,
        measured: Measurement,
        scale: Scale,
        policy: Policy,
        idle_seconds: float | None = None,
        cached: Callable[[Layout], int] = lambda layout: 0,
        *,
        request: Json | None = None,
        time: float | None = None,
        summarizes: bool = False,
        edits_calls: bool = True,
    ) -> None:
        self.layout, self.measured, self.scale, self.policy = layout, measured, scale, policy
        self.idle_seconds = idle_seconds  # since this history's last request; None if this process may not have seen it
        self.summarizes = summarizes  # whether a checkpoint would buy a summary
        self.edits_calls = edits_calls  # whether the arguments of calls can be shrunk
        self._cached, self._request, self._time = cached, request or {}, time

    @property
    def tokens(self) -> int:
        """The request's input tokens."""
        return self.measured.total

    @property
    def window(self) -> int:
        """The context window in tokens."""
        return self.policy.budget.window

    @property
    def trigger(self) -> int:
        """The compaction threshold: the request size, in tokens, at which the `window` strategy compacts."""
        return self.policy.trigger

    @property
    def model(self) -> str:
        """The model's name."""
        return self.layout.tally.route.model

    @property
    def messages(self) -> Sequence[Item]:
        """The messages that would be sent, without the system prompt."""
        return self.layout.tally.items

    @cached_property
    def sizes(self) -> Sequence[int]:
        """The tokens of each of `messages`."""
        sizes, ratio = self.layout.tally.sizes(), self.scale.ratio
        return sizes if ratio == 1 else [round(size * ratio) for size in sizes]

    @property
    def removable_tokens(self) -> int:
        """The tokens that a new checkpoint could replace: those between the last checkpoint and the newest turn."""
        return round(self.shape.foldable * self.scale.ratio)

    @cached_property
    def cached_messages(self) -> int:
        """How many of `messages` the previous request began with. The provider has those cached unless `is_cold`.

        If this process did not see the previous request, all messages before the last reply are counted.
        """
        if self.idle_seconds is not None:
            return self._cached(self.layout)
        roles = [item.role == "assistant" for item in self.messages]
        return next((at for at in reversed(range(1, len(roles))) if roles[at] and not roles[at - 1]), 0)

    @cached_property
    def cache(self) -> Cache:
        """The rules of the provider's prompt cache for this request, such as its lifetime in `seconds`."""
        return Cache.of(self.layout.tally, self.layout.format.name, self._request)

    @property
    def is_cold(self) -> bool:
        """Whether the provider has no prompt cache, or the cache's lifetime has passed. Reported misses are ignored."""
        return not self.cache.seconds or (self.idle_seconds or 0) > self.cache.seconds

    @property
    def is_decided(self) -> bool:
        """Whether this very request has been compacted, here or by another process, and is now being retried."""
        plan = self.layout.plan
        return bool(plan.compacted) and plan.length == len(self.layout.messages)

    @property
    def cached_tokens(self) -> int:
        """The tokens of `cached_messages` with the system prompt and tools, or 0 if there are none."""
        shared = self.cached_messages
        return self.scale.total(self.layout.tally.reading(shared).total) if shared else 0

    @cached_property
    def prices(self) -> Rates | None:
        """US dollars per token: `input`, `cache_read`, `cache_write` and `output`. None if the prices are unknown."""
        route = self.layout.tally.route
        return route.prices.rates(route.model, route.provider, self._time)

    def summary_cost(self, end: int) -> float:
        """The cost in US dollars of summarizing `messages[:end]`; 0 if no summary would be requested."""
        if not self.summarizes:
            return 0
        route, prompt = self.layout.tally.route, self.tokens - sum(self.sizes[end:])
        settings, rates = route.compaction, self.prices or ASSUMED
        cached = not self.is_cold and self.cached_messages >= end
        if settings.summarization_provider or settings.summarization_model not in (None, route.model):
            provider, model = settings.summarization_provider, settings.summarization_model
            other = route.prices.rates(model or route.model, provider or route.provider, self._time)
            rates, cached = (self.prices and other) or rates, False
        rates = rates.at(prompt)
        return prompt * (rates.cache_read if cached else rates.input) + SUMMARY * rates.output

    def thinking_cost(self, end: int) -> float:
        """The cost in US dollars of regenerating the thinking in `messages[end:]`, if an edit would invalidate it."""
        tally = self.layout.tally
        if not tally.route.profile.binds_thinking:
            return 0
        priced = zip(tally.items[end:], tally.prices[end:], strict=True)
        parts = (pair for item, price in priced for pair in zip(item.parts, price.parts, strict=True))
        return sum(tokens for part, tokens in parts if part.kind == "reasoning") * (self.prices or ASSUMED).output

    @cached_property
    def shape(self) -> Shape:
        """The sizes of the request's parts, and where the history can be cut, before calibration."""
        return Shape(self.layout)


Strategy = Callable[[Situation], Compaction | None]
