"""A conversation as it was sent, beside what `fit` would have sent.

An agent's log is fitted by the rules that `ctxbudget run` has for that agent. `resent.py` sizes and prices both sides.
The replies are the recorded ones, and no model is called: a summary is filler, and is billed as a real one would be.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from ctxbudget.audit.cost import Charge, add
from ctxbudget.audit.ledger import Stored
from ctxbudget.audit.options import Options
from ctxbudget.audit.resent import Billing, Recorded, Sent, Sizer
from ctxbudget.audit.rows import Row
from ctxbudget.audit.run import apply, logs_in, stored_in
from ctxbudget.audit.walk import omitted_fixed, walk
from ctxbudget.compaction.strategies import STRATEGIES
from ctxbudget.compaction.strategies.cache import HOUR, MINUTES, is_marked
from ctxbudget.compaction.strategies.situation import SUMMARY
from ctxbudget.compaction.window import find_window
from ctxbudget.conversation import Conversation, measure
from ctxbudget.counting import count
from ctxbudget.engine.fitted import CallContext, Fitted
from ctxbudget.engine.history import History
from ctxbudget.errors import CannotFit, InputError
from ctxbudget.formats import FORMATS
from ctxbudget.formats.view import Reply
from ctxbudget.harnesses import HARNESSES
from ctxbudget.harnesses.starting import AgentLimits
from ctxbudget.jsonio import Json
from ctxbudget.logs import Request, Transcript
from ctxbudget.meter import Route, Tally
from ctxbudget.usage import Skipped, Source
from ctxbudget.usage.pieces import key_of

CACHED_WEIGHT = 0.1  # what a cached token counts for, where prices are left out of it
MOST_PADDING = 10_000_000  # words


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

    cost_usd: float | None = 0.0
    side_usd: float | None = 0.0  # the part of it for summaries and side calls, which neither side has
    shortened: int = 0  # requests whose usage is of less than the log holds
    estimated: int = 0  # other requests whose usage is missing, or is not that of one whole prompt

    def add(self, more: "Logged") -> None:
        self.cost_usd = add(self.cost_usd, more.cost_usd)
        self.side_usd = add(self.side_usd, more.side_usd)
        self.shortened += more.shortened
        self.estimated += more.estimated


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
    window_source: str
    agent: str | None  # whose rules it is fitted by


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
    A store only tells of a logged session that ran behind ctxbudget: its window, and which requests were cut.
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
    given, agent = _limits(transcript.source, requests, route, stored, options)
    if (window := find_window(route, options.config.budget, given, agent=agent)) is None:
        raise InputError(options.no_window(route.model))

    def is_new(key: bytes) -> bool:
        known = key in counted
        counted.add(key)
        return not known

    rows, summaries = _audited(transcript, file, stored, options)
    logged, padding = Logged(), _padding(requests, options)
    for charge in summaries:
        if charge.usage.prompt and (not charge.key or is_new(charge.key.to_bytes(8))):
            logged.add(Logged(charge.cost, charge.cost))
    settings: dict[str, Any] = {"summarization_provider": "", "summarization_model": ""}  # so that nothing is called
    if route.compaction.cache_seconds is None and is_marked(route, setup.format):
        # Logs leave out cache markers, but the usage tells which lifetime they had.
        hourly = any(request.reply.usage and request.reply.usage.cache_write_1h for request in requests)
        settings["cache_seconds"] = HOUR if hourly else MINUTES
    options = dataclasses.replace(options, config=options.config.with_compaction(**settings))
    original, chosen = Billing(), route.compaction.strategy
    sides = {name: _Fitting(options, given, agent, name) for name in (chosen, *(STRATEGIES if compare else ()))}
    about = transcript.id, file, route.model, window.size, window.policy.trigger, bool(padding)
    rules = window.source, transcript.source if agent else None
    replays = {name: Replayed(*about, [], name, logged, *rules) for name in sides}
    sizer: Sizer | None = None
    for number, (request, body, unchanged) in enumerate(_bodies(requests, padding), 1):
        row, new = rows[number - 1] if rows else None, not request.key or is_new(key_of(request.key))
        record, before = partial(Recorded, request, body, row=row, sizer=sizer), None
        for name, side in sides.items():
            recorded, fitted = side.fit(request, body, unchanged, record)
            before, sizer = before or original.send(recorded), recorded.sizer
            if fitted is None:
                step = Step(number, before, None)
            else:
                report = fitted.report
                done = report.clamped, report.compacted, report.pruned, report.folded
                step = Step(number, before, side.send(recorded, fitted), *done, tuple(side.summaries))
            replays[name].requests += [step] * new
        if new and row:
            billed = row.charge.cost if row.reported or (request.reply.usage and request.reply.usage.prompt) else 0.0
            estimated = not (recorded.usage or row.shortened)
            logged.add(Logged(billed, shortened=int(row.shortened), estimated=int(estimated)))
    return replays


def _limits(
    source: str, requests: list[Request], route: Route, stored: Stored, options: Options
) -> tuple[int | None, AgentLimits | None]:
    """The window that `run` would be given, and what it would know of the agent with its default settings."""
    kept_to = (stored.window(each.key, each.time, each.reply.usage) for each in requests[::-1] if each.reply.usage)
    logged = next(filter(None, kept_to), requests[-1].setup.window)
    agent = next((each.limits(route.model, {}) for each in HARNESSES if each.name == source), None)
    if agent and (own := find_window(route, options.config.budget, None, agent=agent)):
        if logged == own.size:
            logged = None  # as a given window, it would hide the size at which the agent compacts
        elif any(request.reply.context > own.size for request in requests):
            agent = AgentLimits()  # it was set to a larger window
    return options.window or route.compaction.context_window or logged, agent


def _audited(transcript: Transcript, file: str, stored: Stored, options: Options) -> tuple[list[Row], list[Charge]]:
    """The answered requests and the summaries as `audit` has them; nothing for a log without usage."""
    if not any(request.reply.context for request in transcript.requests):
        return [], []
    stored.match(audited := walk(transcript, file, options))
    return audited.requests, audited.summaries


class _Fitting:
    """A conversation's requests under one strategy."""

    def __init__(self, options: Options, window: int | None, agent: AgentLimits | None, strategy: str) -> None:
        self.summaries: list[Sent] = []  # that the last request bought
        self._billing, self._provider, self._agent = Billing(), options.provider, agent
        self._new = partial(Conversation, window=window, model=options.model, config=options.config, strategy=strategy)
        self._chats: dict[tuple[str, str | None], Conversation] = {}
        self._chat: Conversation | None = None  # of the last request

    @property
    def _history(self) -> History:
        history = self._chat and self._chat.engine.histories.latest
        assert history
        return history

    def fit(
        self, request: Request, body: Json, unchanged: int, record: Callable[[Tally], Recorded]
    ) -> tuple[Recorded, Fitted | None]:
        """The second is None if the request cannot be fitted."""
        format, provider = key = request.setup.format, self._provider or request.setup.provider
        if (chat := self._chats.get(key)) is None:
            chat = self._chats[key] = self._new(provider=provider, format=format)
        unchanged, summarizer = unchanged if chat is self._chat else 0, partial(self._summarize, record)
        context = CallContext(summarizer=summarizer, agent=self._agent, time=request.time, unchanged=unchanged)
        self._chat, self.summaries = chat, []
        try:
            fitted = chat.engine.fit(body, context)
        except CannotFit:
            fitted = None
        return record(self._history.tally), fitted

    def send(self, recorded: Recorded, fitted: Fitted) -> Sent:
        """The engine learns the size that the provider would have reported, and so compacts when it would live."""
        sent = self._billing.send(recorded, self._history.layout)
        if self._chat and recorded.sizer:
            reply = replace(recorded.request.reply, context=sent.total)
            self._chat.engine.histories.calibration.record(fitted.reading, reply)
        return sent

    def _summarize(self, record: Callable[[Tally], Recorded], body: Json) -> Reply:
        """Filler of a summary's usual length."""
        history = self._history
        limit, messages = history.format.output_limit(body), history.format.messages(body)
        length = SUMMARY if limit is None else min(SUMMARY, limit // 3)
        tally, lead = history.layout.tally, history.format.lead(messages)
        told = messages[lead:-1]
        # The range may be a transcript inside the one message; or it was never sent whole, and may have been pruned.
        if not (told and self._billing.has_sent):
            tally, told = Tally(tally.route, history.format.header(body, messages[:lead])), told or messages[lead:]
            tally.extend(map(history.format.item, told))
        sent = self._billing.summary(record(history.tally), body, history.layout, tally, len(told), length)
        self.summaries.append(sent)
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
