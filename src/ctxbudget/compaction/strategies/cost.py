"""Shrink aged history as soon as that is cheaper than going on sending it.

Nobody knows how long a run will last. So a rewrite is made once the requests since the last one have paid as much for
the removable text as the rewrite would cost, which is the batch size with the lowest cost for each request. Pruning
comes first and starts after what is already pruned. A checkpoint must pay for itself by what it removes beyond that.

All of this is read from the request as it would be sent, so a restart or another replica decides the same.
"""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate
from typing import NamedTuple

from ctxbudget.checkpoint import markup
from ctxbudget.checkpoint.clamp import was_cut
from ctxbudget.compaction.calls import GONE, SHRUNK_CALL, bulky_calls
from ctxbudget.compaction.edits import PRUNED_TOKENS, Draft
from ctxbudget.compaction.strategies.cache import ASSUMED, ASSUMPTION
from ctxbudget.compaction.strategies.situation import Compaction, Situation

KEEP = 6500  # tokens of the newest history that stay whole, unless `retain_tokens` is set
KEEP_STEPS = 2  # and the results of this many replies, however large
LEAST_GAIN = 2000  # tokens; even a free rewrite is not made for less
DETAIL = 8000  # tokens of steps and names in a checkpoint
NAMES = 1 / 12  # of what is pruned stays, as the names in it
RISK = 0.045  # of a run's input cost so far: the most that the broken cache of its first rewrite may cost


class _Rewrite(NamedTuple):
    gain: float  # tokens
    wasted: float  # dollars that earlier requests paid for them
    input: float  # dollars that it adds to this request's input; negative if it lowers the price
    output: float  # dollars for a summary, and for thinking again

    @property
    def extra(self) -> float:
        return self.input + self.output


def cost(situation: Situation) -> Compaction | None:
    if situation.is_decided or situation.tokens >= situation.trigger:
        return None
    account = _Account(situation)
    if sum(situation.sizes[: account.end]) < LEAST_GAIN:
        return None
    start, pruning = account.pruning()
    folding = account.folding()
    prunes = account.pays(pruning)
    folds = (
        account.pays(folding)
        and folding.gain - pruning.gain >= LEAST_GAIN
        and folding.wasted - pruning.wasted >= folding.extra - prunes * pruning.extra
    )
    if not (prunes or folds):
        return None
    if (folding if folds else pruning).extra <= 0 and not account.cached:
        reason = "the history is not in the cache, so shrinking it costs nothing"
    else:
        reason = "sending old history costs more than shrinking it"
    reason += "" if situation.prices else f" ({ASSUMPTION})"
    return Compaction(
        reason,
        method="checkpoint" if folds else "prune",
        start=start,
        end=account.end,
        calls=situation.edits_calls,
        detail=DETAIL if folds else round(NAMES * pruning.gain),
    )


def risk(read: float, write: float) -> float:
    """Where the cache is cheaper than a tenth, a run would have to be very long to bear so small a risk."""
    return RISK * min(max(write / 10 / read, 1), 2.5) if read else RISK


class _Account:
    """The sums for one request."""

    def __init__(self, situation: Situation) -> None:
        self.situation, items = situation, situation.messages
        self.sizes, self.total = situation.sizes, situation.tokens
        self.before = [0, *accumulate(self.sizes)]  # tokens of history before each position
        self.fixed = self.total - self.before[-1]
        self.replies = [  # each earlier request ended before one of these
            at for at in range(1, len(items)) if items[at].role == "assistant" != items[at - 1].role
        ]
        tally = situation.layout.tally
        configured = tally.route.compaction.retain_tokens
        keep = min(KEEP, situation.policy.retain) if configured is None else configured
        self.waited = self._waits(keep)
        self.end = min(len(self.waited), self._newest(keep))
        self.cached = 0 if situation.is_cold else situation.cached_messages

    def _newest(self, keep: int) -> int:
        """Where the messages start that are within `keep` by their text alone, whatever a template adds to it."""
        items, count = self.situation.messages, self.situation.layout.tally.route.count
        for at in reversed(range(len(items))):
            for part in items[at].parts:
                keep -= count(part.whole)
            if keep < 0:
                return at + 1
        return 0

    def _waits(self, keep: int) -> list[int]:
        """For each message that is no longer among the newest, how many earlier requests it was not either."""
        ends, before = [*self.replies, len(self.sizes)], self.before
        waited: list[int] = []
        for number in range(KEEP_STEPS, len(ends)):
            last, newest = ends[number - KEEP_STEPS], before[ends[number]] - keep
            waited += [len(ends) - 1 - number] * (bisect_left(before, newest, 0, last) - len(waited))
        return waited

    def pruning(self) -> tuple[int, _Rewrite]:
        """Where it would start, and its sums."""
        layout, ratio = self.situation.layout, self.situation.scale.ratio
        bulky = Draft(layout).bulky(0, self.end, again=False)
        found = [(at, tokens - PRUNED_TOKENS) for (at, _), tokens in bulky.items()]
        if self.situation.edits_calls:
            found += [(at, tokens - SHRUNK_CALL) for (at, _), tokens in bulky_calls(layout.tally, 0, self.end)]
        gains: dict[int, float] = {}
        for at, tokens in found:
            gains[at] = gains.get(at, 0) + tokens * ratio * (1 - NAMES)
        start = min(gains, default=self.end)
        return start, self._rewrite(start, gains)

    def folding(self) -> _Rewrite:
        """The user's words stay, and a new checkpoint grows with what it replaces until its detail is used up."""
        items, sizes = self.situation.messages, self.sizes
        older = sizes[0] if items[0].text.startswith(markup.CHECKPOINT) else 0
        gains: dict[int, float] = {at: sizes[at] for at in range(self.end) if items[at].role != "user"}
        whole = sum(gains.values())
        kept = min(max(DETAIL - older, 0) / max(whole, 1), 2 / 3)
        rewrite = self._rewrite(0, {at: tokens * (1 - kept) for at, tokens in gains.items()})
        return rewrite._replace(output=rewrite.output + self.situation.summary_cost(self.end))

    def _rewrite(self, start: int, gains: Mapping[int, float]) -> _Rewrite:
        situation, gain = self.situation, sum(gains.values())
        still = 0 if situation.cache.marked else min(start, self.cached)
        extra = self._price(self.total - gain, still) - self._price(self.total, self.cached)
        read, _ = situation.cache.prices(situation.prices or ASSUMED, self.total)
        wasted = read * sum(tokens * self.waited[at] for at, tokens in gains.items())
        return _Rewrite(gain, wasted, extra, situation.thinking_cost(self.end))

    def _price(self, total: float, cached: int) -> float:
        """Of a request whose first messages are cached. The fixed context is taken to be so in any case."""
        read, write = self.situation.cache.prices(self.situation.prices or ASSUMED, round(total))
        shared = self.fixed + self.before[cached]
        return read * shared + write * (total - shared)

    def pays(self, rewrite: _Rewrite) -> bool:
        if rewrite.gain < LEAST_GAIN or rewrite.wasted < rewrite.extra:
            return False
        read, write = self.situation.cache.prices(self.situation.prices or ASSUMED, 0)
        spent = write * self.total + read * sum(self.fixed + self.before[at] for at in self.replies)
        return rewrite.input <= risk(read, write) * spent or self._has_saved()

    def _has_saved(self) -> bool:
        """Whether there was an earlier rewrite. By the time that another pays, it has saved what both cost."""
        items = self.situation.messages[: self.end]
        if items[0].text.startswith(markup.CHECKPOINT):
            return True
        return sum(GONE in part.text or was_cut(part.text) for item in items for part in item.parts) > 1
