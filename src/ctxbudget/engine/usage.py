"""Takes in reported usage: it calibrates the meter, corrects learned limits, and goes into the ledger."""

import time
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from ctxbudget import jsonio
from ctxbudget.compaction import carry
from ctxbudget.compaction.edits import reference
from ctxbudget.engine.fitted import Fitted
from ctxbudget.engine.history import History
from ctxbudget.engine.limits import Limits
from ctxbudget.engine.report import log
from ctxbudget.engine.state import State, decoded
from ctxbudget.errors import StoreError
from ctxbudget.formats.view import Reply, Usage
from ctxbudget.meter import Calibration, Route, truncation
from ctxbudget.meter.calibration import LARGE, SavedCalibration
from ctxbudget.meter.identity import has_issued_id
from ctxbudget.store import LedgerRow, MemoryStore
from ctxbudget.store.outline import Outline


class Recorder:
    def __init__(self, state: State, calibration: Calibration, limits: Limits) -> None:
        self._state, self._calibration, self._limits = state, calibration, limits
        self.keeps_outlines = not isinstance(state.store, MemoryStore)  # only another process would look at one
        self._restored: Route | None = None
        self._surprised = False  # by the last report
        self._fell_short = False  # the last report, as if the server had cut the prompt
        self._whole = 0  # the size of the last request that it did not cut
        self._tools: Mapping[str, int] | None = None  # as the ledger has them

    def learn(self, fitted: Fitted, reply: Reply) -> bool:
        """Calibrate by a reply, in memory. Returns whether its usage was believed."""
        reading, report = fitted.reading, fitted.report
        if reply.error is not None:
            return False
        # A server that reads web pages or runs its own tools bills them as input, and the next request is without them.
        odd = not (report.after.unpriced_files or reading.header.partial)
        odd = odd and reply.context > 2 * report.after.total + LARGE
        odd = odd and reply.context >= (report.trigger or reply.context + 1)
        first_odd, self._surprised = odd and not self._surprised, odd
        if first_odd:
            return False
        may_cut = reply.may_cut and reply.context > 0
        served = (fitted.context.server_window or reading.header.window) if may_cut else None
        short = may_cut and truncation.falls_short(report.after, reply.context, self._whole, served)
        again, self._fell_short = self._fell_short, short
        if short and again:
            self._limits.cut_to(reading.route, fitted.context, reply.context)
        short = short or self._calibration.record(reading, reply)
        if short or truncation.fills(report.after, reply.context, served):
            report.truncated_by_server = True
            message = (
                "the server counted %d input tokens where about %d were expected, so it has probably cut the prompt"
            )
            log.warning(message, reply.context, report.after.total)
        if short:
            return False
        self._whole = reply.context or self._whole
        return bool(reply.context or reply.finished or reply.usage)

    def keep(self, fitted: Fitted, reply: Reply, saved: tuple[str, SavedCalibration] | None) -> None:
        """Store what a believed reply has taught. The next one teaches as much, so a failure costs nothing."""
        report, route = fitted.report, fitted.reading.route
        with suppress(StoreError):
            self._limits.accepted(route, fitted.context, reply.context or report.after.total, report.window)
            if saved:
                self._state.store.note(self._state.scope, saved[0], jsonio.dumps(saved[1]))

    def bill(self, fitted: Fitted, reply: Reply) -> None:
        usage, report, route = reply.usage, fitted.report, fitted.reading.route
        if not (usage and (usage.prompt or usage.output)):
            if reply.error is not None or not (usage or reply.finished or reply.id or reply.text):
                return
            usage = Usage(unknown=True)  # it was billed, so it must not read as free
        sent = report.after
        row = LedgerRow(
            time=time.time(),
            thread=self._state.thread,
            provider=route.provider,
            model=route.model or reply.model,
            usage=replace(usage, model=usage.model or reply.model),
            reported=reply.context,
            predicted=sent.total,
            baseline=sent.baseline,
            fixed=sent.fixed,
            retrieved=sent.retrieved,
            conversation=sent.conversation,
            tool_results=sent.tool_results,
            window=report.window,
            compacted=report.compacted,
            reply_id=reply.id,
            given=report.before.total,
            clamped=report.clamped,
            pruned=report.pruned,
            folded=report.folded,
            reason=report.reason or "",
            refs=report.refs,
            cache_break=report.cache_break or "",
            outline=fitted.outline and self._with_header(fitted.outline, fitted),
            branch=fitted.branch,
            planned=fitted.planned,
        )
        self._state.log(row)
        self._tools = sent.tools

    def _with_header(self, outline: Outline, fitted: Fitted) -> Outline:
        tools = fitted.report.after.tools
        system = max(fitted.reading.fixed - sum(tools.values()), 0)
        return replace(outline, system=system, tools=None if tools == self._tools else dict(tools))

    def to_save(self, route: Route, history: History | None) -> tuple[str, SavedCalibration] | None:
        """The route's calibration and its key in the store, if it has changed and a later process can ask for it."""
        if self._state.private or history is None or (len(history.messages) < 2 and not self._state.home.name):
            return None  # a lone message is often a whole conversation, and anybody may have written it
        if (saved := self._calibration.to_save(route)) is None:
            return None
        return self._key(route, history, history.last_reply() + 1 or len(history.messages)), saved

    def restore(self, history: History) -> None:
        """Take up a stored calibration, when this object meets a route for the first time."""
        route = history.tally.route
        if route is self._restored or self._state.private or self._calibration.knows(route):
            return
        self._restored, items = route, history.tally.items
        if self._state.store.version(self._state.home):
            replies = [at for at, item in enumerate(items) if item.role == "assistant"]
            lengths = [*(at + 1 for at in reversed(replies)), replies[0] if replies else len(items)]
            keys = list(dict.fromkeys(self._key(route, history, length) for length in lengths))
            found = self._state.get(keys)
            if stored := next((found[key] for key in keys if key in found), None):
                self._calibration.restore(decoded(stored, SavedCalibration), history.tally.reading())

    def _key(self, route: Route, history: History, length: int) -> str:
        """An unnamed conversation is known by a reply that has a provider's id, or else by its history."""
        whose = ""
        if length and not self._state.home.name:
            last = history.tally.items[length - 1]
            whose = carry.mark(last) if last.role == "assistant" and has_issued_id(last) else history.digest(length)
        return "calibration:" + reference(f"{route.provider} {route.model} {route.tokenizer} {whose}")
