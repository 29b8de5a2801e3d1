"""Fits one conversation's requests, and takes in the provider's answers.

Every method returns its whole result, so requests that are in flight together cannot mix. A step never waits for a
model: when it needs a summary it returns the call to make, and is taken again with the answer. An ordinary turn reads
one version number from the store, and a decision is used only once it is stored.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, cast

from msgspec.structs import replace

from ctxbudget.checkpoint.markup import Facts
from ctxbudget.compaction.compactor import SummaryWanted
from ctxbudget.compaction.strategies import Strategy, get_strategy
from ctxbudget.compaction.window import Window, find_window, unknown_window
from ctxbudget.config import Config
from ctxbudget.engine import recovery, tracing
from ctxbudget.engine.branches import branch
from ctxbudget.engine.decide import Decision, Inputs, Turn, decide
from ctxbudget.engine.fitted import CallContext, Fitted
from ctxbudget.engine.histories import Histories
from ctxbudget.engine.history import History
from ctxbudget.engine.limits import Limits
from ctxbudget.engine.lookup import Finder, Lookup
from ctxbudget.engine.outline import outline
from ctxbudget.engine.plans import Plans
from ctxbudget.engine.purchases import Purchase, Purchases
from ctxbudget.engine.report import Report, log
from ctxbudget.engine.state import State
from ctxbudget.engine.summaries import Summarizer, remote_provider, summary_call
from ctxbudget.engine.usage import Recorder
from ctxbudget.errors import CannotFit, StoreError
from ctxbudget.formats import classify, read_reply
from ctxbudget.jsonio import Json
from ctxbudget.meter import Measurement, Reading, Scale
from ctxbudget.meter.calibration import measured


class Engine:
    """What `Conversation` and the integrations drive. It is safe to share between threads and tasks."""

    def __init__(
        self,
        config: Config,
        state: State,
        histories: Histories,
        *,
        window: int | None,
        summarizer: Summarizer | None,
        strategy: Strategy | None,
        on_report: Callable[[Report], object] | None,
    ) -> None:
        self.config, self.state, self.histories = config, state, histories
        self.lock = threading.RLock()
        self.last_report: Report | None = None  # for people to look at; nothing is decided by it
        self._summarizer, self._strategy, self._on_report = summarizer, strategy, on_report
        self._calibration = histories.calibration
        self._limits = Limits(state, config.budget, window)
        self._plans, self._finder = Plans(state), Finder(state)
        self._purchases = Purchases(state)
        self._recorder = Recorder(state, self._calibration, self._limits)
        self._facts: Facts = {}
        self._refused = False  # the last request, for a window that only the catalogue gives

    def measure(self, request: Json, context: CallContext) -> Measurement:
        with self.lock:
            history, _ = self.histories.read(request, context)
            self._recorder.restore(history)
            found = self._calibration.measure(history.tally, history.lead)
            found.items = list(found.items)  # whoever measures wants them, perhaps as JSON
            return found

    def observe(self, request: Json, context: CallContext) -> Fitted:
        """A request that will be sent as it is. Nothing is decided, replayed or stored."""
        return self._announce(self.unfitted(request, context))

    def unfitted(self, request: Json, context: CallContext) -> Fitted:
        """The same without a report to the log, for `record` or `recover` on a request that was not fitted here."""
        with self.lock:
            history, _ = self.histories.read(request, context)
            with suppress(StoreError):
                self._recorder.restore(history)
            tally, now = history.tally, self._calibration.measure(history.tally, history.lead)
            report = self._report(now, now, self._limits.window(tally.route, tally.header, context, now.total))
            noted = outline(history, (), edited=False) if self._recorder.keeps_outlines else None
            return Fitted(request, request, report, history.format, tally.reading(), context, noted)

    def fit(self, request: Json, context: CallContext, *, force: bool = False) -> Fitted:
        """`force` compacts even below the trigger."""
        return cast(
            Fitted, self._run(Turn(request, context, context.time or time.time(), "manual" if force else "auto"))
        )

    async def afit(self, request: Json, context: CallContext, *, force: bool = False) -> Fitted:
        turn = Turn(request, context, context.time or time.time(), "manual" if force else "auto")
        return cast(Fitted, await self._arun(turn))

    def fit_if_ordinary(self, request: Json, context: CallContext) -> Fitted | None:
        """`fit` for an event loop to call itself. None where that needs `afit`: for a new edit, or for a span."""
        if tracing.configured():
            return None
        outcome = self._step(Turn(request, context, context.time or time.time()), may_work=False)
        return self._announce(outcome) if isinstance(outcome, Fitted) else None

    async def afold(self, request: Json, context: CallContext) -> Fitted:
        """Compacts down to the newest step, as after an overflow."""
        return cast(Fitted, await self._arun(Turn(request, context, context.time or time.time(), "overflow")))

    def preview(self, request: Json, context: CallContext) -> Json:
        """What `fit` would send, but for a new summary. Nothing is bought, stored or reported."""
        with self.lock:
            history, messages = self.histories.read(request, context)
            inputs = self._inputs(history, Turn(request, context, context.time or time.time()))
            layout = history.layout
            if inputs.has_work():
                with suppress(CannotFit):
                    decision = decide(inputs, self.config.budget, self.state.notes, may_ask=False)
                    layout = cast(Decision, decision).draft.layout
            if not layout.plan.edits:
                return request
            return {**request, history.format.history_key: layout.arrange(messages, layout.made, history.lead)}

    def replay(self, request: Json) -> Json:
        """The request with only the edits that are already held, for when `fit` has failed. Reads no store."""
        with self.lock:
            return self.histories.replay(request, named=bool(self.state.home.name))

    def recover(self, fitted: Fitted, error: Any) -> Fitted | None:
        """What to send after an overflow or refused thinking; None for another error or with no retry left."""
        turn = self._recovery(fitted, error)
        return self._run(turn) if turn else None

    async def arecover(self, fitted: Fitted, error: Any) -> Fitted | None:
        import asyncio

        turn = await asyncio.to_thread(self._recovery, fitted, error)
        return await self._arun(turn) if turn else None

    def record(self, fitted: Fitted, response: Any) -> None:
        """Calibrate and bill by the response to `fitted.sent`."""
        reply = read_reply(fitted.format, response)
        with self.lock:
            believed = self._recorder.learn(fitted, reply)
            saved = self._recorder.to_save(fitted.reading.route, self.histories.latest) if believed else None
        self._recorder.bill(fitted, reply)
        if believed:
            self._recorder.keep(fitted, reply, saved)

    def result_limit(self) -> int | None:
        """The limit for one result outside any request, on the route last used."""
        if self.last_report and self.last_report.budget:
            return self.last_report.budget.max_tool_result
        route = self.histories.likely_route()
        window = self._limits.window(route, self.histories.likely_header(), CallContext(), 0)
        return window.policy.budget.max_tool_result if window else self.config.budget.max_tool_result

    def _run(self, turn: Turn) -> Fitted | None:
        if not tracing.configured():  # even an empty context manager would show in an ordinary turn's time
            return self._steps(turn)
        with tracing.span(tracing.FIT, self.state.thread) as span:
            return tracing.describe_fit(span, self._steps(turn), turn.mode)

    def _steps(self, turn: Turn) -> Fitted | None:
        while isinstance(outcome := self._step(turn), Purchase):
            turn.summaries[outcome.span] = outcome.get()
        return outcome and self._announce(outcome)

    async def _arun(self, turn: Turn) -> Fitted | None:
        """The work goes on if the caller is cancelled, as when a client hangs up, since a summary may be paid for."""
        import asyncio

        from ctxbudget.engine.background import to_its_end

        async def steps() -> Fitted | None:
            with tracing.span(tracing.FIT, self.state.thread) as span:
                # A step may compact or wait for a database, which must not stall the event loop.
                try:
                    while isinstance(outcome := await asyncio.to_thread(self._step, turn), Purchase):
                        turn.summaries[outcome.span] = await outcome.aget()
                finally:
                    for purchase in turn.ordered:
                        to_its_end(purchase.aget())
                return tracing.describe_fit(span, outcome and self._announce(outcome), turn.mode)

        return await asyncio.shield(to_its_end(steps()))

    def _announce(self, fitted: Fitted) -> Fitted:
        self.last_report = report = fitted.report
        report.emit()
        if self._on_report:
            try:
                self._on_report(report)
            except Exception:
                log.exception("on_report failed")
        return fitted

    def _step(self, turn: Turn, *, may_work: bool = True) -> Fitted | Purchase | None:
        """The result, or the summary to get first. None if a refused request cannot be improved."""
        with self.lock:
            history, messages = self.histories.read(turn.request, turn.context)
            inputs = self._inputs(history, turn)
            if inputs.window is None and turn.context.strict and turn.refusal is None:
                raise unknown_window(history.tally.route.model)
            decision = None
            if inputs.has_work():
                if not may_work:
                    return None
                try:
                    outcome = self._work(inputs)
                except CannotFit:
                    if turn.refusal:
                        return None
                    raise
                if isinstance(outcome, Purchase):
                    return outcome
                inputs, decision = outcome
            else:
                self._refused = False
            fitted = self._finish(inputs, messages, decision)
            if not self.state.private:
                self.state.keep_alive(lambda: self._plans.keys_in_use(history))
            return fitted if turn.refusal is None or recovery.improves(turn, history.layout, fitted.report) else None

    def _inputs(self, history: History, turn: Turn) -> Inputs:
        """Take up what the store has for the history, if that may have changed, and measure the result."""
        state, tally = self.state, history.layout.tally
        if not state.private:
            self._recorder.restore(history)
        reading = tally.reading()
        scale = turn.scale or self._calibration.scale(reading)
        window = self._limits.window(tally.route, tally.header, turn.context, scale.total(reading.total))
        if (state.version(), window.known if window else 0) != history.looked_up:
            self._look_up(history, window)
            return self._measured(history, turn, window)
        return self._measured(history, turn, window, reading, scale)

    def _measured(
        self,
        history: History,
        turn: Turn,
        window: Window | None,
        reading: Reading | None = None,
        scale: Scale | None = None,
    ) -> Inputs:
        tally = history.layout.tally
        reading = reading or tally.reading()
        scale = scale or turn.scale or self._calibration.scale(reading)
        limit = self.config.budget.max_tool_result
        if window and not limit and not turn.context.agent:
            limit = window.policy.budget.max_tool_result
        strategy = self._strategy or get_strategy(tally.route.compaction.strategy)
        now = measured(tally, reading, scale, history.lead)
        summarizer = self._summarizer or turn.context.summarizer or remote_provider(self.config, tally.route)
        asks = bool(summarizer) and tally.route.compaction.summarize
        sheds = tally.media[0] and tally.route.compaction.auto
        most = self._limits.load(tally.route, turn.context) if sheds else None
        return Inputs(
            history, turn, window, limit, self._facts, self._calibration, strategy, reading, scale, now, asks, most
        )

    def _look_up(self, history: History, window: Window | None, now: Measurement | None = None) -> Lookup:
        """`now` is the request as it stands, if it needs new edits unless the store has some."""
        version, known = self.state.version(), window.known if window else 0
        if history.planned_for != (known, history.tally.route.model):
            history.forget_plan()
        triggered = bool(window and now and window.policy.is_triggered(now))
        over = bool(window and now and now.total > window.size and not history.layout.plan.compacted)
        lookup = self._finder.find(history, known, triggered=triggered, over=over, empty=not version)
        if lookup.found:
            history.take(*lookup.found)
        history.looked_up, history.planned_for = (version, known), (known, history.tally.route.model)
        history.forked, self._facts = lookup.forked, lookup.facts
        return lookup

    def _work(self, inputs: Inputs) -> tuple[Inputs, Decision | None] | Purchase:
        """Decide and store new edits, unless somebody else has made them by now."""
        history, turn, window = inputs.history, inputs.turn, inputs.window
        while True:
            lookup = self._look_up(history, window, inputs.now)
            inputs = self._measured(history, turn, window)
            alike = None if history.layout.plan.folds else lookup.alike  # its own checkpoint is the better start
            if alike and inputs.wanted(history.layout, inputs.now, inputs.scale, inputs.strategy):
                history.take(*alike)
                inputs = self._measured(history, turn, window)
            if not inputs.has_work():
                return inputs, None
            turn.summaries |= self._purchases.paid(history)
            turn.awaited = (turn.awaited or self._purchases.pending(history)) if inputs.can_put_off() else None
            decision = self._decide(inputs)
            if isinstance(decision, SummaryWanted):
                if (stored := self._purchases.stored(history)).keys() - turn.summaries.keys():
                    turn.summaries = stored | turn.summaries
                    continue
                summarizer = self._summarizer or turn.context.summarizer
                purchase = self._purchases.order(history, summary_call(decision, turn.request, self.config, summarizer))
                if not (inputs.can_put_off() and (key := self._purchases.first_order(history))):
                    return purchase
                turn.awaited, purchase.in_background = purchase, key
                turn.ordered.append(purchase)
                continue
            if self._commit(inputs, decision, lookup):
                return self._measured(history, turn, inputs.window), decision
            turn.mode, turn.refusal = "auto", None  # another writer has just answered this same request

    def _decide(self, inputs: Inputs) -> Decision | SummaryWanted:
        """Only the user's or the server's own figure, against our own count, refuses a request for good."""
        turn, route, budget = inputs.turn, inputs.history.tally.route, self.config.budget
        header, context = inputs.history.tally.header, turn.context
        may_ask = inputs.summarizes and not self._purchases.store_failed
        doubting = replace(inputs)
        while True:
            try:
                return decide(doubting, budget, self.state.notes, may_ask=may_ask)
            except CannotFit:
                window, (_, scale) = doubting.window, doubting.measure(inputs.history.layout)
                if turn.refusal or window is None:
                    raise
                if self._limits.drop_guess(route, context):
                    inputs.window = doubting.window = self._limits.window(route, header, context, 0)
                elif scale.offset > window.size / 8:
                    turn.scale = Scale(scale.ratio)
                elif window.size == window.certain:
                    raise
                elif context.strict and window.source != "stated by the provider" and not self._refused:
                    self._refused = True  # the caller hears of it once, and the provider judges if it asks again
                    raise
                else:
                    certain = find_window(route, budget, window.certain) if window.certain else None
                    doubting.window = certain if certain and certain.size == certain.certain else None

    def _commit(self, inputs: Inputs, decision: Decision, lookup: Lookup) -> bool:
        history, draft = inputs.history, decision.draft
        if decision.fleeting:
            self.state.keep_cut(draft)
            history.unsaved = draft
        elif draft.layout is not history.layout or history.unsaved or history.forked:
            if draft.layout is history.layout:
                draft.layout = draft.layout.revised()
            known, model = history.planned_for
            draft.layout.plan = replace(draft.layout.plan, window=known, model=model)
            history.looked_up = None
            with self._purchases.storing():
                if (origin := self._plans.commit(history, draft, lookup.entries)) is None:
                    return False
            history.origin, history.unsaved, history.forked = origin, None, False
            self._purchases.spent(inputs.turn.summaries)
        if files := inputs.turn.context.files:
            try:
                self.state.copy_to(files, draft, fleeting=decision.fleeting)
            except StoreError as error:
                log.warning("could not write the cut text to a file; ctxbudget show can still print it: %s", error)
        history.outdated = None
        history.adopt(draft.layout)
        return True

    def _finish(self, inputs: Inputs, messages: list[Any], decision: Decision | None) -> Fitted:
        history, turn, window = inputs.history, inputs.turn, inputs.window
        format, layout, request = history.format, history.layout, turn.request
        tally, after = layout.tally, inputs.now
        before = after if tally is history.tally else self._calibration.measure(history.tally, history.lead)
        report = self._report(before, after, window)
        report.cache_break = history.cache_break or None
        if decision:
            draft = decision.draft
            report.clamped, report.pruned, report.folded = draft.clamped, draft.pruned, draft.folded
            report.edits, report.reason = tuple(decision.edits), decision.reason
            report.discarded_summary = draft.discarded_summary
            report.unpaired = decision.unpaired
            if report.compacted and not report.cache_break:
                report.cache_break = "compaction"
        history.checked = len(history.messages)
        history.leave(layout, turn.time)
        arranged = history.arrange(messages, history.lead)
        sent = request if arranged is messages else {**request, format.history_key: arranged}
        if window and window.shared and after.total < window.shared:
            report.output_limit = window.output_room(format.output_limit(request), after.total)
            if report.output_limit:
                sent = format.with_output_limit(sent, report.output_limit)
        noted = outline(history, report.edits) if self._recorder.keeps_outlines else None
        on = "" if self.state.private else branch(history, history.planned_for[0], history.last_reply())
        planned, compacted = history.origin.saved.plan.length if history.origin else 0, bool(layout.plan.compacted)
        return Fitted(request, sent, report, format, inputs.reading, turn.context, noted, compacted, on, planned)

    def _report(self, before: Measurement, after: Measurement, window: Window | None) -> Report:
        if window is None:
            return Report(before, after, conversation=self.state.thread)
        return Report(before, after, window.policy.budget, window.policy.trigger, window.source, self.state.thread)

    def _recovery(self, fitted: Fitted, error: Any) -> Turn | None:
        if (refusal := classify(error, fitted.reading.route.compaction.overflow_patterns)) is None:
            return None
        with self.lock:
            history, _ = self.histories.read(fitted.given, fitted.context)
            return recovery.retry(refusal, fitted, history, self._limits, partial(self._inputs, history))
