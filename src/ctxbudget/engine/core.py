"""The steps behind `Conversation`, shared by its sync and async methods.

A step never waits for a model: when it needs a summary it returns the call to make, and is taken again with the answer.
An ordinary turn reads one version number from the store, and a decision is used only once it is stored.
"""

import threading
import time
from typing import Any, NamedTuple

from ctxbudget.compaction.compactor import SummaryWanted
from ctxbudget.compaction.edits import Draft
from ctxbudget.compaction.markup import Facts, missing_facts
from ctxbudget.compaction.plan import Plan
from ctxbudget.compaction.units import unpaired
from ctxbudget.config import Config
from ctxbudget.engine.decide import Turn, decide, unchecked_results
from ctxbudget.engine.history import History
from ctxbudget.engine.limits import Limits
from ctxbudget.engine.reader import DIRECT, Reader, Via
from ctxbudget.engine.report import Report, log
from ctxbudget.engine.state import State
from ctxbudget.engine.summaries import Summarizer, SummaryCall, remote_provider, summary_call
from ctxbudget.engine.window import Window
from ctxbudget.errors import CannotFit, ConfigError
from ctxbudget.formats import classify, read_reply
from ctxbudget.formats.base import Format
from ctxbudget.formats.view import Reply
from ctxbudget.jsonio import Json
from ctxbudget.meter import Calibration, Measurement, Reading, Scale
from ctxbudget.store import LedgerRow


class _Fitted(NamedTuple):
    """The last request to leave, so that `record` and `recover` know it when it comes back."""

    given: Json
    sent: Json
    messages: list[Any]  # as sent
    format: Format
    reading: Reading
    report: Report


class Engine:
    def __init__(
        self,
        config: Config,
        state: State,
        reader: Reader,
        calibration: Calibration,
        limits: Limits,
        summarizer: Summarizer | None,
    ) -> None:
        self.config, self.state, self.reader, self.calibration = config, state, reader, calibration
        self.limits, self.summarizer = limits, summarizer
        self.lock = threading.RLock()
        self.report: Report | None = None
        self._facts: Facts = {}
        self._last: _Fitted | None = None
        self._recorded = False

    def measure(self, request: Json, via: Via) -> Measurement:
        with self.lock:
            history, _ = self.reader.read(request, via)
            return self.calibration.measure(history.tally, history.lead)

    def observe(self, request: Json, via: Via) -> Report:
        with self.lock:
            history, messages = self.reader.read(request, via)
            measured = self.calibration.measure(history.tally, history.lead)
            report = _report(measured, measured, self.limits.window(history.tally.route, via.variant, measured.total))
            self._leave(_Fitted(request, request, messages[:], history.format, history.tally.reading(), report))
            return report

    def _leave(self, fitted: _Fitted) -> None:
        self._last, self.report, self._recorded = fitted, fitted.report, False
        fitted.report.emit()

    def result_limit(self) -> int | None:
        """The limit for one result outside any request, on the route last used."""
        if self.report and self.report.budget:
            return self.report.budget.max_tool_result
        window = self.limits.window(self.reader.likely_route(), "", 0)
        return window.policy.budget.max_tool_result if window else self.config.budget.max_tool_result

    def step(self, turn: Turn) -> Json | SummaryCall | None:
        """The request to send, or the summary to get first. None if a refused request cannot be improved."""
        with self.lock:
            history, messages = self.reader.read(turn.request, turn.via)
            route, variant = history.tally.route, turn.via.variant
            while True:
                fresh = self._look_up(history)
                after = self.calibration.measure(history.layout.tally, history.lead)
                window = self.limits.window(route, variant, after.total)
                if window is None and turn.via is DIRECT and turn.refusal is None:
                    raise ConfigError(no_window(route.model))
                limit = window.policy.budget.max_tool_result if window else self.config.budget.max_tool_result
                if not self._has_work(history, turn, window, limit, after):
                    return self._finish(history, messages, turn, window, after, None)
                if not fresh:
                    history.version = None  # somebody may have decided this already
                    continue
                try:
                    draft = self._decide(history, turn, window, limit, after)
                except CannotFit:
                    if turn.refusal:
                        return None
                    if self.limits.doubt(route, variant):
                        continue
                    raise
                if isinstance(draft, SummaryCall):
                    return draft
                if self._commit(history, draft):
                    rejected, after = after, self.calibration.measure(history.layout.tally, history.lead)
                    sent = self._finish(history, messages, turn, window, after, draft)
                    return sent if turn.refusal is None or self._improved(turn, draft, rejected) else None
                if turn.refusal or turn.mode == "manual":
                    turn.mode, turn.refusal = "auto", None  # another writer has just done it

    def _look_up(self, history: History) -> bool:
        """Take up the stored plan and facts if the store has changed. Returns whether it was read."""
        version = self.state.store.version(self.state.scope)
        if version == history.version:
            return False
        held = history.layout.plan
        plan, self._facts = None, {}
        if version or self.state.scope is not self.state.home:
            plan, self._facts = self.state.lookup(history.digests(held.length))
            if plan is None and held.length:
                plan, self._facts = self.state.lookup(history.digests())
        if plan is None and held.length:
            history.checked = 0  # the store has lost its clamps
        if (plan := plan or Plan()) != held:
            history.use(plan)
        history.version = version
        return True

    def _has_work(
        self, history: History, turn: Turn, window: Window | None, limit: int | None, now: Measurement
    ) -> bool:
        return bool(
            turn.mode != "auto"
            or turn.refusal
            or (limit and unchecked_results(history, limit))
            or (self._facts and missing_facts(self._facts, history.layout.shown_facts()))
            or (window and window.policy.pressed(now) and history.tally.route.compaction.auto)
        )

    def _decide(
        self, history: History, turn: Turn, window: Window | None, limit: int | None, now: Measurement
    ) -> Draft | SummaryCall:
        route = history.tally.route
        summarizer = self.summarizer or turn.via.summarizer
        can_ask = bool(summarizer or remote_provider(self.config, route))

        def within(window: Window | None) -> Draft | SummaryCall:
            found = decide(
                history, turn, window, limit, self._facts, self.calibration, self.state.notes, has_summarizer=can_ask
            )
            if not isinstance(found, SummaryWanted):
                return found
            assert window is not None
            scale = turn.scale or self.calibration.scale(found.layout.tally.reading())
            return summary_call(found, turn.request, self.config, window.size, scale, summarizer)

        if turn.mode != "overflow":
            return within(window)
        try:
            if window:
                return within(window)
        except CannotFit:
            pass  # our count or the stated limit may be wrong, and the provider is the judge
        return within(self.limits.narrowed(route, now.total))

    def _commit(self, history: History, draft: Draft) -> bool:
        if draft.layout is history.layout:
            return True
        history.version = None
        if not self.state.commit(history.digests(len(history.messages))[0], history.layout.plan, draft):
            return False
        history.adopt(draft.layout)
        return True

    def _finish(
        self,
        history: History,
        messages: list[Any],
        turn: Turn,
        window: Window | None,
        after: Measurement,
        draft: Draft | None,
    ) -> Json:
        format, tally, request = history.format, history.layout.tally, turn.request
        before = after if tally is history.tally else self.calibration.measure(history.tally, history.lead)
        report = _report(before, after, window)
        if draft:
            report.clamped, report.pruned, report.folded = draft.clamped, draft.pruned, draft.folded
            report.discarded_summary = draft.discarded_summary
            report.unpaired = 0 if tally.header.partial else unpaired(history.tally.items)
        history.checked = len(history.messages)
        arranged = history.arrange(messages, history.lead)
        sent = request if arranged is messages else {**request, format.history_key: arranged}
        if window and window.shared:
            total = turn.scale.total(tally.reading().total) if turn.scale else after.total
            report.output_limit = window.output_room(format.output_limit(request), total)
            if report.output_limit:
                sent = format.with_output_limit(sent, report.output_limit)
        self._leave(_Fitted(request, sent, arranged[:], format, tally.reading(), report))
        return sent

    def _improved(self, turn: Turn, draft: Draft, rejected: Measurement) -> bool:
        assert self.report is not None
        if turn.refusal and turn.refusal.kind == "signature":
            return turn.rejected_messages != (self._last and self._last.messages)
        return self.report.after.total < rejected.total or self.report.output_limit not in (None, turn.rejected_output)

    def answer(self, turn: Turn, call: SummaryCall, reply: Reply) -> None:
        turn.summaries[call.key] = reply
        if reply.usage:
            route = call.route
            self.state.log(
                LedgerRow(time.time(), self.state.thread, route.provider, route.model, reply.usage, True, reply.context)
            )

    def recovery(self, request: Json, error: Any, via: Via) -> Turn | None:
        """The turn that answers a refusal, if it is one that can be answered and retries are left."""
        with self.lock:
            last = self._last
            if last and (request is last.sent or request == last.sent):
                request = last.given  # so that the caller's next request, with its own history, finds the decision
            history, messages = self.reader.read(request, via)
            route = history.tally.route
            refusal = classify(error, route.compaction.overflow_patterns)
            if refusal is None:
                return None
            self._look_up(history)
            turn = Turn(request, via, refusal=refusal, rejected_messages=history.arrange(messages, history.lead)[:])
            history.retries[refusal.kind] += 1
            if refusal.kind == "signature":
                log.info("the provider refused earlier thinking, which is now left out")
                return turn if history.retries[refusal.kind] == 1 else None

            reading = history.layout.tally.reading()
            total, asked = self.calibration.scale(reading).total(reading.total), history.format.output_limit(request)
            turn.rejected_output = last.report.output_limit if last and last.given is request else None
            self.limits.window(route, via.variant, total)
            self.limits.learn(route, via.variant, refusal, total, asked)
            if not route.compaction.auto or history.retries[refusal.kind] > route.compaction.max_overflow_retries:
                return None
            turn.mode = "overflow"
            if (stated := refusal.input_tokens) and total / 2 <= stated <= total * 2:
                turn.scale = Scale(max(stated, total) / reading.total)
                window = self.limits.window(route, via.variant, total)
                if refusal.counts_output and window and stated < window.policy.trigger:
                    turn.mode = "auto"  # only the reserved output was too much, so no history need go
            return turn

    def record(self, sent: Json, response: Any, via: Via) -> None:
        with self.lock:
            last = self._last
            if last and sent is last.sent and not self._recorded and self._intact(last):
                format, reading, report = last.format, last.reading, last.report
                predicted = report.after
            else:
                history, _ = self.reader.read_sent(sent, via)
                format, reading, predicted = (
                    history.format,
                    history.tally.reading(),
                    self.calibration.measure(history.tally),
                )
                report = self.report or Report(predicted, predicted)
            self._recorded = True
        reply = response if isinstance(response, Reply) else read_reply(format, response)
        with self.lock:
            if self.calibration.record(reading, reply):
                report.truncated_by_server = True
                log.warning(
                    "the server counted %s input tokens of about %s, so it has probably cut the prompt",
                    *(f"{tokens:,}" for tokens in (reply.context, reading.total)),
                )
            elif reply.error is None:
                self.limits.accepted = max(self.limits.accepted, reply.context)
        if reply.usage and (reply.usage.prompt or reply.usage.output):
            self.state.log(_ledger_row(self.state.thread, reading, reply, predicted, report))

    @staticmethod
    def _intact(last: _Fitted) -> bool:
        return len(last.format.messages(last.sent)) == len(last.messages)


def _report(before: Measurement, after: Measurement, window: Window | None) -> Report:
    if window is None:
        return Report(before, after)
    return Report(before, after, window.policy.budget, window.policy.trigger, window.source)


def _ledger_row(thread: str, reading: Reading, reply: Reply, predicted: Measurement, report: Report) -> LedgerRow:
    assert reply.usage is not None
    return LedgerRow(
        time=time.time(),
        thread=thread,
        provider=reading.route.provider,
        model=reading.route.model or reply.model,
        usage=reply.usage,
        reported=reply.context,
        predicted=predicted.total,
        baseline=predicted.baseline,
        fixed=predicted.fixed,
        retrieved=predicted.retrieved,
        conversation=predicted.conversation,
        tool_results=predicted.tool_results,
        window=report.window,
        compacted=report.compacted,
    )


def no_window(model: str) -> str:
    whose = f"of {model!r}" if model else "of a request with no model"
    return f"the context window {whose} is not known: pass window=, or set compaction.context_window"
