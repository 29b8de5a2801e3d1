"""A conversation as it was sent, beside what `fit` would have sent.

Both sides are the engine's own local counts, priced as if the provider cached all that a request shares with the start
of the one before, until that expires by the log's own times. The replies are the recorded ones, and no model is called:
a summary is filler, and is billed as a real one would be.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct, field

from ctxbudget.audit.cost import add
from ctxbudget.audit.ledger import Stored
from ctxbudget.audit.options import Options
from ctxbudget.audit.run import apply, logs_in, stored_in
from ctxbudget.audit.walk import omitted_fixed, reply_tokens
from ctxbudget.compaction.strategies import STRATEGIES
from ctxbudget.compaction.strategies.cache import HOUR, LOOKBACK, MINUTES, Cache, is_marked
from ctxbudget.compaction.strategies.situation import SUMMARY
from ctxbudget.conversation import Conversation, measure
from ctxbudget.counting import count
from ctxbudget.engine.fitted import CallContext
from ctxbudget.engine.history import History
from ctxbudget.engine.report import Report
from ctxbudget.errors import CannotFit, InputError
from ctxbudget.formats import FORMATS
from ctxbudget.formats.view import Item, Reply, Usage
from ctxbudget.jsonio import Json
from ctxbudget.logs import Request, Transcript
from ctxbudget.meter import Reading, Tally
from ctxbudget.meter.identity import shared_start
from ctxbudget.usage import Skipped, Source
from ctxbudget.usage.pieces import key_of

CACHED_WEIGHT = 0.1  # what a cached token counts for, where prices are left out of it
MOST_PADDING = 10_000_000  # words


class Sent(Struct, frozen=True):
    """One request, on one side."""

    fixed: int
    retrieved: int
    conversation: int
    tool_results: int
    total: int
    cached: int
    cost_usd: float | None


class Step(Struct, frozen=True):
    number: int
    before: Sent
    after: Sent | None  # None if it cannot be fitted
    clamped: int = 0  # results
    compacted: bool = False
    pruned: int = 0  # results and calls
    folded: int = 0  # messages
    summaries: tuple[Sent, ...] = ()


class Side(Struct):
    """Sums over the requests that can be fitted."""

    input_tokens: int = 0
    cache_weighted_tokens: int = 0
    cost_usd: float | None = 0.0
    peak: int = 0
    over_window: int = 0

    def add(self, sent: Sent, window: int) -> None:
        self.input_tokens += sent.total
        self.cache_weighted_tokens += sent.total - sent.cached + round(CACHED_WEIGHT * sent.cached)
        self.cost_usd = add(self.cost_usd, sent.cost_usd)
        self.peak = max(self.peak, sent.total)
        self.over_window += sent.total > window


class Logged(Struct):
    """What the log's own usage says."""

    cost_usd: float | None = 0.0  # with the agent's summaries and side calls
    input_tokens: int = 0  # without them
    counted_tokens: int = 0  # the local count of the same requests

    def add(self, more: "Logged") -> None:
        self.cost_usd = add(self.cost_usd, more.cost_usd)
        self.input_tokens += more.input_tokens
        self.counted_tokens += more.counted_tokens


class Replayed(Struct):
    id: str
    file: str
    model: str
    window: int
    trigger: int
    fixed_inferred: bool
    requests: list[Step]
    strategy: str
    logged: Logged


class Comparison(Struct):
    requests: int = 0
    refused: int = 0
    clamped: int = 0
    compactions: int = 0
    pruned: int = 0
    folded: int = 0
    summaries: int = 0
    removed_tokens: int = 0  # from each conversation's last request
    before: Side = field(default_factory=Side)
    after: Side = field(default_factory=Side)
    logged: Logged = field(default_factory=Logged)

    def add(self, replayed: Replayed) -> "Comparison":
        self.logged.add(replayed.logged)
        for step in replayed.requests:
            self.requests += 1
            self.clamped += step.clamped
            self.compactions += step.compacted
            self.pruned += step.pruned
            self.folded += step.folded
            self.summaries += len(step.summaries)
            if step.after is None:
                self.refused += 1
            else:
                self.before.add(step.before, replayed.window)
                for sent in (step.after, *step.summaries):
                    self.after.add(sent, replayed.window)
        last = (step.before.total - step.after.total for step in reversed(replayed.requests) if step.after)
        self.removed_tokens += next(last, 0)
        return self


def replay_all(
    found: Sequence[Source], options: Options, *, compare: bool = True
) -> Iterator[dict[str, Replayed] | Skipped]:
    """Each conversation under the configured strategy, and then under the others if they are to be compared.

    A request that several logs hold, as a fork holds its parent's, is a step only of the one that began first.
    A store gives only the window of a session that ran behind ctxbudget.
    """
    if not (logs := logs_in(found)) and found:
        raise InputError("a store has no messages to replay; use `ctxbudget audit` for a store")
    skipped: list[Skipped] = []
    counted = set(options.only.inherited if options.only else ())
    replay = partial(_replay, counted, stored_in(found, options, skipped), compare)
    yield from skipped
    for source in logs:
        yield from apply(replay, source, options)


def _replay(
    counted: set[bytes], stored: Stored, compare: bool, transcript: Transcript, file: str, options: Options
) -> dict[str, Replayed]:
    if not (requests := [request for request in transcript.requests if request.kind != "summary"]):
        raise InputError("holds only summaries")
    setup = requests[-1].setup
    route = options.route(setup)
    kept_to = (stored.window(each.key, each.time, each.reply.usage) for each in requests[::-1] if each.reply.usage)
    if (policy := options.policy(route, next(filter(None, kept_to), setup.window))) is None:
        raise InputError(options.no_window(route.model))
    logged = Logged()

    def is_new(request: Request) -> bool:
        """If so, its bill is added."""
        if request.key and (key := key_of(request.key)) in counted:
            return False
        if request.key:
            counted.add(key)
        if (usage := request.reply.usage) and usage.prompt:
            its = options.route(request.setup)
            logged.add(Logged(its.prices.cost(usage, its.model, its.provider, request.time or None)))
        return True

    for request in transcript.requests:
        if request.kind == "summary":
            is_new(request)
    window, padding = policy.budget.window, _padding(requests, options)
    settings: dict[str, Any] = {"summarization_provider": "", "summarization_model": ""}  # so that nothing is called
    if route.compaction.cache_seconds is None and is_marked(route, setup.format):
        # Logs leave out cache markers, but the usage tells which lifetime they had.
        hourly = any(request.reply.usage and request.reply.usage.cache_write_1h for request in requests)
        settings["cache_seconds"] = HOUR if hourly else MINUTES
    options = dataclasses.replace(options, config=options.config.with_compaction(**settings))
    original, chosen = _Billing(), route.compaction.strategy
    sides = {name: _Fitting(options, window, name) for name in (chosen, *(STRATEGIES if compare else ()))}
    replays = {
        name: Replayed(transcript.id, file, route.model, window, policy.trigger, bool(padding), [], name, logged)
        for name in sides
    }
    for number, (request, body, unchanged) in enumerate(_bodies(requests, padding), 1):
        reports = [side.fit(request, body, unchanged) for side in sides.values()]
        given = sides[chosen].history.tally
        output = reply_tokens(request, given)
        before, new = original.send(request, body, given, output), is_new(request)
        if new and request.reply.context:
            logged.add(Logged(0.0, request.reply.context, before.total))
        for (name, side), report in zip(sides.items(), reports, strict=True):
            if report is None:
                step = Step(number, before, None)
            else:
                after = side.billing.send(request, body, side.history.layout.tally, output)
                done = report.clamped, report.compacted, report.pruned, report.folded
                step = Step(number, before, after, *done, tuple(side.summaries))
            replays[name].requests += [step] * new
    return replays


class _Fitting:
    """A conversation's requests under one strategy."""

    def __init__(self, options: Options, window: int, strategy: str) -> None:
        self.billing = _Billing()
        self.summaries: list[Sent] = []  # that the last request bought
        self._provider = options.provider
        self._new = partial(
            Conversation,
            window=window,
            model=options.model,
            config=options.config,
            strategy=strategy,
            summarizer=self._summarize,
        )
        self._chats: dict[tuple[str, str | None], Conversation] = {}
        self._last: tuple[Conversation, Request] | None = None

    @property
    def history(self) -> History:
        """Of the last request."""
        history = self._last and self._last[0].engine.histories.latest
        assert history
        return history

    def fit(self, request: Request, body: Json, unchanged: int) -> Report | None:
        """None if the request cannot be fitted."""
        format, provider = key = request.setup.format, self._provider or request.setup.provider
        if (chat := self._chats.get(key)) is None:
            chat = self._chats[key] = self._new(provider=provider, format=format)
        context = CallContext(time=request.time, unchanged=unchanged if self._last and chat is self._last[0] else 0)
        self._last, self.summaries = (chat, request), []
        try:
            return chat.engine.fit(body, context).report
        except CannotFit:
            return None

    def _summarize(self, body: Json) -> Reply:
        """Filler of a summary's usual length."""
        assert self._last is not None
        history = self.history
        limit, messages = history.format.output_limit(body), history.format.messages(body)
        length = SUMMARY if limit is None else min(SUMMARY, limit // 3)
        tally, lead = history.layout.tally, history.format.lead(messages)
        told = messages[lead:-1]
        # The range may be a transcript inside the one message; or it was never sent whole, and may have been pruned.
        if not (told and self.billing.has_sent):
            tally, told = Tally(tally.route, history.format.header(body, messages[:lead])), told or messages[lead:]
            tally.extend(map(history.format.item, told))
        self.summaries.append(self.billing.summary(self._last[1], body, tally, len(told), length))
        return Reply(text=" the" * length, finished=True)


def _bodies(requests: list[Request], padding: list[Json]) -> Iterator[tuple[Request, Json, int]]:
    """Each answered request with its body, and how much of its history is as in the last. They share one list."""
    messages: list[Json] = []
    setup, lead, unchanged = None, 0, 0
    for request in requests:
        body, format = request.setup.body, FORMATS[request.setup.format]
        unchanged = min(unchanged, request.keep)
        if request.setup is not setup:
            leading = [*padding, *body[format.history_key]]
            messages[:lead], setup, lead, unchanged = leading, request.setup, len(leading), 0
        messages[lead + request.keep :] = [entry.message for entry in request.added]
        if request.kind != "failed":
            yield request, {**body, format.history_key: messages}, unchanged if format.lead(messages) == lead else 0
            unchanged = len(messages) - lead


def _padding(requests: list[Request], options: Options) -> list[Json]:
    """A system message that takes the room of the fixed context that the log omits."""
    for request, body, _ in _bodies(requests, []) if requests[0].setup.omits_fixed else ():
        if request.reply.context:
            setup = request.setup
            local = measure(
                body,
                provider=options.provider or setup.provider,
                model=options.model,
                format=setup.format,
                config=options.config,
            )
            tokens = omitted_fixed(request, local.total) or 0
            words = tokens * 1000 // max(count(" the" * 1000, local.tokenizer), 1)
            if words > MOST_PADDING:
                raise InputError(
                    f"the reported usage implies {tokens:,} tokens of fixed context, which no model accepts"
                )
            return [{"role": "system", "content": " the" * words}] if words else []
    return []


class _Billing:
    """Prices a series of requests, each by what it shares with the one before."""

    def __init__(self) -> None:
        self._last: Reading | None = None
        self._items: list[Item] = []  # the last request's are the first `_length`
        self._length = 0
        self._time: float | None = None

    @property
    def has_sent(self) -> bool:
        return self._last is not None

    def send(self, request: Request, body: Json, tally: Tally, output: int) -> Sent:
        now = tally.reading()
        sent = self._priced(request, body, tally, now, output)
        self._last, self._items, self._length, self._time = now, tally.items, len(tally.items), request.time
        return sent

    def summary(self, request: Request, body: Json, tally: Tally, length: int, output: int) -> Sent:
        """The request for a summary of the first `length` messages."""
        return self._priced(request, body, tally, tally.reading(min(length, len(tally.items))), output)

    def _priced(self, request: Request, body: Json, tally: Tally, now: Reading, output: int) -> Sent:
        route, cache = now.route, Cache.of(tally, request.setup.format, body)
        cached = min(self._cached(request, tally, cache), now.total)
        written = (now.total - cached) * bool(cache.seconds)
        usage = Usage(now.total - cached - written, cached, written, output, written * cache.is_hourly)
        cost = route.prices.cost(usage, route.model, route.provider, request.time or None)
        return Sent(now.fixed, now.retrieved, now.conversation, now.tool_results, now.total, cached, cost)

    def _cached(self, request: Request, tally: Tally, cache: Cache) -> int:
        last = self._last
        if not (last and self._length and cache.seconds and last.route is tally.route and last.header == tally.header):
            return 0
        if request.time and self._time and request.time - self._time > cache.seconds:
            return 0
        kept = shared_start(self._items, self._length, tally.items)
        return tally.reading(0 if cache.marked and self._length - kept > LOOKBACK else kept).total
