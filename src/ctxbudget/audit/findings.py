"""What is worth changing, with the tokens and the money at stake over all the requests that it touched.

Findings overlap: an oversized result is also part of a history that is over budget. Their sum means nothing.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise

from ctxbudget.audit.aged import aged_history
from ctxbudget.audit.cost import Stake, add
from ctxbudget.audit.rows import Audited, Result, Row
from ctxbudget.harnesses import HARNESSES
from ctxbudget.logs import AGENTS

REPEAT = 200  # tokens; shorter results are often the same without being waste
CACHEABLE = 2048  # providers cache nothing shorter, and cache in blocks
CACHE_SECONDS, LONG_CACHE_SECONDS = 300, 3600
FAIR_CHANCE = 3  # requests that a tool must be offered in before it counts as never called

_OVERSIZED = "Have the tool filter or page its output, or pass it through `ctxbudget.clamp`."
_OVERSIZED_IN_AGENT = "Tell the agent to search first and read only the lines that it needs."
_OVERSIZED_UNDER_RUN = (
    " `ctxbudget run` leaves such results whole while there is room, unless its `--config` file sets "
    "`budget.max_tool_result`."
)
_LAUNCHED = {harness.name for harness in HARNESSES if harness.launch}
_SHARES = {
    "fixed": (
        "Fixed context is over its share of the window",
        "Shorten the system prompt, and drop or tighten tool definitions: `ctxbudget tools FILE` prices those in a "
        "file. `budget.fixed` sets the share.",
    ),
    "retrieved": (
        "Retrieved context is over its share of the window",
        "Retrieve fewer or shorter passages, and drop those that have been used. `budget.retrieved` sets the share.",
    ),
    "conversation": (
        "Conversation and tool results are over their share of the window",
        "Start afresh between tasks, or compact sooner. `budget.conversation` sets the share, and ctxbudget compacts "
        "at it only with `budget.enforce = true`.",
    ),
}
_BREAKS = {
    "model": ("the model changed", "Each model has its own cache. Switch between conversations, not within one."),
    "tools": ("the tools changed", "Keep the tool list and its order the same; narrow it with the tool choice."),
    "system": (
        "the system prompt changed",
        "Move clocks and other changing text out of the system prompt, into the newest message.",
    ),
    "settings": ("a setting changed", "Keep thinking, effort and tool choice the same within a conversation."),
    "compaction": (
        "the history was compacted",
        "Expected once per compaction. An agent with a larger window reaches the next one later.",
    ),
    "prune": ("old results were cleared", "Shorten a result before it is first sent, and clear old results in bulk."),
    "edit": ("earlier messages changed", "Only append to the history."),
    "idle": ("the cache expired during a pause", "Use a longer cache lifetime, or compact before a break."),
    "turn": ("a new turn dropped earlier reasoning", "Where the provider offers it, keep reasoning across turns."),
    None: ("the log does not show why", "Look for text that changes near the start of the prompt; set a cache key."),
}


@dataclass(slots=True)
class Finding(Stake):
    kind: str
    subject: str  # the component, tool or cause
    title: str
    remedy: str
    unit: str  # what `count` counts
    conversation: str | None = None  # the one with the most at stake


class Carried:
    """What it took to carry tool results through a conversation's requests.

    A log's own count of the results in a request may exceed what was billed for them. They then share what was billed.
    """

    def __init__(self, audited: Audited) -> None:
        rows = audited.requests
        self._numbers = [row.number for row in rows]
        changes = [0] * (len(rows) + 1)
        for result in audited.results:
            start, end = self._span(result)
            changes[start] += result.tokens
            changes[end] -= result.tokens
        logged = accumulate(changes)
        sent = [min((row.tool_results + row.retrieved) / max(next(logged), 1), 1.0) for row in rows]
        rates = [row.charge.average(1) for row in rows]
        self._sent = [0.0, *accumulate(sent)]
        self._rates = [0.0, *accumulate(share * (rate or 0.0) for share, rate in zip(sent, rates, strict=True))]
        self._unpriced = [0, *accumulate(int(rate is None) for rate in rates)]

    def _span(self, result: Result) -> tuple[int, int]:
        start = bisect_left(self._numbers, result.first)
        return start, max(bisect_right(self._numbers, result.last), start)

    def of(self, result: Result, tokens: int) -> tuple[int, float | None]:
        """How many tokens this many of a result's made requests send, and their cost."""
        start, end = self._span(result)
        priced = self._unpriced[end] == self._unpriced[start]
        sent = int(tokens * (self._sent[end] - self._sent[start]) + 1e-6)
        return sent, tokens * (self._rates[end] - self._rates[start]) if priced else None


class Findings:
    """One finding for each kind and subject, over many conversations."""

    def __init__(self) -> None:
        self._found: dict[tuple[str, str], Finding] = {}
        self._worst: dict[tuple[str, str], tuple[float, int]] = {}  # the stake in the conversation that each names

    def __iter__(self) -> Iterator[Finding]:
        return iter(self._found.values())

    def add(self, audited: Audited, carried: Carried) -> None:
        own: defaultdict[tuple[str, str], Stake] = defaultdict(Stake)
        for each in _occurrences(audited, carried):
            key = each.kind, each.subject
            here = own[key].merge(each)
            if (finding := self._found.setdefault(key, each)) is not each:
                finding.merge(each)
            if (stake := (here.known_usd, here.tokens)) >= self._worst.get(key, stake):
                self._worst[key], finding.conversation = stake, audited.id


def _occurrences(audited: Audited, carried: Carried) -> Iterator[Finding]:
    yield from _over_budget(audited.requests)
    yield from _wasteful_results(audited, carried)
    if (saving := aged_history(audited.requests)).known_usd > 0:
        remedy = (
            "The strategy `cost` would save roughly this much, net of cache writes and summaries, or less if the agent "
            "fetches things again. `ctxbudget replay --strategy cost` works out a closer figure from a log."
        )
        title = "Old history is paid for in every request"
        yield Finding("aged_history", "", title, remedy, "suggested compaction").merge(saving)
    yield from (finding for _, finding in cache_breaks(audited.requests))
    for row in audited.requests:
        if row.truncated:
            yield Finding(
                "truncation",
                "",
                "The server probably cut the prompt",
                "The server counted under half of the prompt. Raise its context length, or set the real window.",
                "request",
            ).add(1, max(row.predicted - row.total, 0), 0.0)


def tools_offered(rows: list[Row]) -> Iterator[tuple[str, Stake]]:
    """What each tool's definition cost. Only the whole audit can tell whether it is never called."""
    for tools, group in groupby(rows, lambda row: row.tools):
        offered, listed = list(group), max(sum(tools.values()), 1)
        sent, cost = 0, Stake().cost_usd
        for row in offered if tools else ():
            billed = min(listed, row.fixed)
            sent, cost = sent + billed, add(cost, row.charge.leading(billed))
        for name, tokens in tools.items():
            share = None if cost is None else cost * tokens / listed
            yield name, Stake().add(len(offered), sent * tokens // listed, share)


def never_called(offered: dict[str, Stake], called: set[str]) -> Iterator[Finding]:
    unused = {name: each for name, each in offered.items() if name not in called and each.count >= FAIR_CHANCE}
    if not unused:
        return
    names = sorted(unused, key=lambda name: -unused[name].tokens)
    shown = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    remedy = "Remove them, or load them on demand. Every request pays for them; `ctxbudget tools FILE` shows how much."
    finding = Finding("unused_tools", ", ".join(names), f"Tools that are never called: {shown}", remedy, "tool")
    for each in unused.values():
        finding.merge(replace(each, count=1))
    yield finding


def _over_budget(rows: list[Row]) -> Iterator[Finding]:
    found = {name: Finding("over_share", name, *texts, "request") for name, texts in _SHARES.items()}
    for row in rows:
        for name, tokens, limit in row.breaches:
            cost = row.charge.leading if name == "fixed" else row.charge.average
            found[name].add(1, tokens - limit, cost(tokens - limit))
    yield from (finding for finding in found.values() if finding.count)


def oversized(audited: Audited) -> Iterator[tuple[Result, int]]:
    """Each result that is over the limit of the request that first carried it, and that limit."""
    limits = {row.number: row.policy.budget.max_tool_result for row in audited.requests if row.policy}
    for result in audited.results:
        if result.tokens > limits.get(result.first, result.tokens):
            yield result, limits[result.first]


def _wasteful_results(audited: Audited, carried: Carried) -> Iterator[Finding]:
    remedy = _OVERSIZED_IN_AGENT if audited.source in AGENTS else _OVERSIZED
    remedy += _OVERSIZED_UNDER_RUN if audited.source in _LAUNCHED else ""
    for result, limit in oversized(audited):
        finding = Finding("oversized_results", result.tool, f"Oversized results from {result.tool}", remedy, "result")
        yield finding.add(1, *carried.of(result, result.tokens - limit))
    for result in audited.results:
        if result.repeated and result.tokens >= REPEAT:
            remedy = "The same text was already in the context. Have the tool answer that nothing has changed."
            finding = Finding("repeated_results", result.tool, f"Repeated results from {result.tool}", remedy, "result")
            yield finding.add(1, *carried.of(result, result.tokens))


def cache_breaks(rows: list[Row]) -> Iterator[tuple[Row, Finding]]:
    """Each request that paid again for input that the one before had sent."""
    steps = [(before, row) for before, row in pairwise(rows) if before.reported and row.reported]
    cached = any(row.charge.usage.cache_read or row.charge.usage.cache_write for row in rows)
    lifetime = LONG_CACHE_SECONDS if any(row.charge.usage.cache_write_1h for row in rows) else CACHE_SECONDS
    settled = rows[0].total if rows else 0  # the start of the prompt, from before this turn's reasoning
    for before, row in steps:
        usage, price, shared = row.charge.usage, row.charge.price, min(before.total, row.total)
        kept, settled = settled, row.total if row.change else settled
        # A small miss may be only the cache's blocks, unless a compaction is known to have caused it.
        least = 1 if cached and row.change == "compaction" else CACHEABLE
        if (lost := shared - usage.cache_read) < max(least, shared // 10):
            continue
        cost = lost * ((price.cache_write if usage.cache_write else price.input) - price.cache_read) if price else None
        idle = before.time and row.time and row.time - before.time > lifetime
        cause = "idle" if idle and row.change in (None, "turn") else row.change
        # Dropped reasoning leaves the prompt before it cached, except in a cache that is written only at markers.
        if cause == "turn" and not usage.cache_write and kept - usage.cache_read >= max(CACHEABLE, kept // 10):
            cause = None
        if cached or cause not in (None, "turn", "idle"):
            why, remedy = _BREAKS[cause]
            finding = Finding("cache_break", cause or "unknown", f"Cache breaks: {why}", remedy, "request")
        else:
            remedy = "Turn on prompt caching: most of each request repeats the one before."
            finding = Finding("no_cache", "", "No input was read from a cache", remedy, "request")
        if cost != 0:
            yield row, finding.add(1, lost, cost)
