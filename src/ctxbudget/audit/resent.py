"""The size and the bill of a logged request, had it been sent with another history.

What the provider reported is taken as it is, and the local count gives only the difference that an edit makes. So a
request with no edit is the audit's own, and an edited one misses the cache wherever the real one did. Without usage,
the provider is taken to cache all that a request shares with the start of the one before, until that expires.
"""

from bisect import bisect_left, bisect_right
from functools import cached_property
from operator import attrgetter

from msgspec import Struct
from msgspec.structs import replace

from ctxbudget.audit.rows import COMPONENTS, Row
from ctxbudget.audit.walk import STRETCH, reply_tokens
from ctxbudget.compaction.plan import Layout
from ctxbudget.compaction.strategies.cache import LOOKBACK, Cache
from ctxbudget.formats.view import Item, Usage
from ctxbudget.jsonio import Json
from ctxbudget.logs import Request
from ctxbudget.meter import Reading, Tally
from ctxbudget.meter.identity import shared_start

_parts = attrgetter(*COMPONENTS)


class Sent(Struct, frozen=True):
    """One request, on one side."""

    fixed: int
    retrieved: int
    conversation: int
    tool_results: int
    total: int
    cached: int
    cost_usd: float | None


class Sizer:
    """Turns local counts into the provider's, by one request whose size is known both ways."""

    def __init__(self, row: Row, local: Reading) -> None:
        self._ratio = min((row.total - row.fixed) / max(local.total - local.fixed, 1), STRETCH[1])
        self._known = list(zip(_parts(row), _parts(local), strict=True))

    def parts(self, now: Reading) -> list[int]:
        counts = zip(self._known, _parts(now), strict=True)
        return [max(reported + round(self._ratio * (local - then)), 0) for (reported, then), local in counts]


class Recorded:
    """A request with its whole history, and what the log has shown by then."""

    def __init__(self, request: Request, body: Json, tally: Tally, row: Row | None, sizer: Sizer | None) -> None:
        """`sizer` is that of the request before. It stays unless this one's usage is of the whole history."""
        self.request, self.body, self.tally = request, body, tally
        self.output = reply_tokens(request, tally)
        self.sizer = sizer
        self.usage: Usage | None = None
        if row and row.reported and not (row.shortened or row.truncated):
            self.sizer = Sizer(row, tally.reading())
            if request.reply.usage and row.charge.usage.prompt == row.reported:  # else it sums several calls
                self.usage = row.charge.usage

    def parts(self, now: Reading) -> list[int]:
        return self.sizer.parts(now) if self.sizer else list(_parts(now))

    def size(self, tally: Tally, length: int) -> int:
        """Of a request with only the first `length` messages."""
        return sum(self.parts(tally.reading(min(length, len(tally.items)))))

    def cached(self, layout: Layout | None) -> int | None:
        """What an edited history has before the place that the real cache reached, if the usage shows that."""
        if self.usage is None:
            return None
        if layout is None or layout.tally is self.tally:
            return self.usage.cache_read
        length, more = self._reached
        at = bisect_left(range(len(layout.tally.items)), length, key=layout.index)
        return min(self.size(layout.tally, at) + more, self.size(layout.tally, at + 1))

    @cached_property
    def _reached(self) -> tuple[int, int]:
        """The messages that were read from the cache whole, and the tokens beyond them."""
        assert self.usage
        read, lengths = self.usage.cache_read, range(1, len(self.tally.items) + 1)
        length = bisect_right(lengths, read, key=lambda each: self.size(self.tally, each))
        return length, read - self.size(self.tally, length)


class Billing:
    """Prices a series of requests."""

    def __init__(self) -> None:
        self._last: Reading | None = None
        self._items: list[Item] = []  # the last request's are the first `_length`
        self._length = 0
        self._time: float | None = None

    @property
    def has_sent(self) -> bool:
        return self._last is not None

    def send(self, recorded: Recorded, layout: Layout | None = None) -> Sent:
        """With no layout, the request as the log has it."""
        tally = layout.tally if layout else recorded.tally
        now, cache = tally.reading(), Cache.of(tally, recorded.request.setup.format, recorded.body)
        if (cached := recorded.cached(layout)) is None:
            cached = self._shared(recorded, tally, cache)
        elif tally is not recorded.tally and shared_start(self._items, self._length, tally.items) < self._length:
            cached = min(cached, self._shared(recorded, tally, cache))
        self._last, self._items, self._length, self._time = now, tally.items, len(tally.items), recorded.request.time
        return _priced(recorded, now, cached, cache, recorded.usage or Usage(output=recorded.output))

    def summary(self, recorded: Recorded, body: Json, layout: Layout, tally: Tally, length: int, output: int) -> Sent:
        """The request for a summary of the first `length` messages of `tally`."""
        cache = Cache.of(tally, recorded.request.setup.format, body)
        cached = self._shared(recorded, tally, cache)
        if (reached := recorded.cached(layout)) is not None:
            cached = min(cached, reached)
        return _priced(recorded, tally.reading(min(length, len(tally.items))), cached, cache, Usage(output=output))

    def _shared(self, recorded: Recorded, tally: Tally, cache: Cache) -> int:
        """What a cache that never fails would hold of this history."""
        last, time = self._last, recorded.request.time
        if not (last and self._length and cache.seconds and last.route is tally.route and last.header == tally.header):
            return 0
        if time and self._time and time - self._time > cache.seconds:
            return 0
        kept = shared_start(self._items, self._length, tally.items)
        return recorded.size(tally, 0 if cache.marked and self._length - kept > LOOKBACK else kept)


def _priced(recorded: Recorded, now: Reading, cached: int, cache: Cache, like: Usage) -> Sent:
    """`like` gives the output, the tier, and how much input is never written to the cache."""
    fixed, retrieved, conversation, results = parts = recorded.parts(now)
    total, route = sum(parts), now.route
    cached = min(cached, total)
    written = max(total - cached - like.input, 0) if cache.seconds or like.cache_write else 0
    hourly = written * like.cache_write_1h // like.cache_write if like.cache_write else written * cache.is_hourly
    usage = replace(like, input=total - cached - written, cache_read=cached, cache_write=written, cache_write_1h=hourly)
    cost = route.prices.cost(usage, route.model, route.provider, recorded.request.time or None)
    return Sent(fixed, retrieved, conversation, results, total, cached, cost)
