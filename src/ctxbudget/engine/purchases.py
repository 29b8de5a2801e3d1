"""Summaries that are on order or paid for, and not yet stored. None is bought twice, or while the store fails."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from threading import Lock

from msgspec.structs import astuple

from ctxbudget import jsonio
from ctxbudget.compaction import carry
from ctxbudget.compaction.compactor import Span, Unprompted
from ctxbudget.engine import tracing
from ctxbudget.engine.history import History
from ctxbudget.engine.state import State
from ctxbudget.engine.summaries import SummaryCall
from ctxbudget.errors import StoreError
from ctxbudget.formats.view import Reply

MAX_UNSPENT = 4
RECENT = 64  # messages among which an earlier order is looked for


class Purchase:
    """One summary. The first to ask for it makes the call, and any others wait for that."""

    def __init__(self, call: SummaryCall, history: History, state: State) -> None:
        from concurrent.futures import Future

        self.span, self._call, self._state = call.span, call, state
        self._digest, self._prompt = history.digest(call.span[1]), history.prompt()
        self._marks, self._reply = history.marks()[: call.span[1]], history.marks()[history.last_reply()]
        self.in_background = False  # no request waits for it
        self.arrived = False  # as of the last look under the engine's lock, so that one decision sees one state
        self._claim = Lock()
        self.reply: Future[Reply] = Future()
        self.reply.set_running_or_notify_cancel()  # so that a waiter that is cancelled does not cancel it

    def is_for(self, history: History) -> bool:
        """Like a checkpoint, it outlasts rewritten results and a new prompt in what is provably one conversation."""
        end, marks = self.span[1], history.marks()
        if marks[:end] != self._marks:
            return False
        proven = self._state.home.name or (self._reply[0] == carry.ISSUED and self._reply in marks)
        if proven or history.digest(end) != self._digest:
            return bool(proven)
        return self._call.unprompted or history.prompt() == self._prompt

    def get(self) -> Reply:
        if self._claim.acquire(blocking=False):
            with self._ending(), tracing.span(tracing.SUMMARY, self._state.thread) as span:
                self._paid(tracing.describe_summary(span, self._call.route, self._call.make()))
        return self.reply.result()

    async def aget(self) -> Reply:
        import asyncio

        if self._claim.acquire(blocking=False):
            with self._ending(), tracing.span(tracing.SUMMARY, self._state.thread) as span:
                reply = tracing.describe_summary(span, self._call.route, await self._call.amake())
                await asyncio.to_thread(self._paid, reply)
        return await asyncio.wrap_future(self.reply)

    def _paid(self, reply: Reply) -> None:
        """A summary is billed whether or not it is then used."""
        self.reply.set_result(Unprompted(*astuple(reply)) if self._call.unprompted else reply)
        if reply.usage:
            self._state.log_summary(self._call.route, reply)

    @contextmanager
    def _ending(self) -> Iterator[None]:
        try:
            yield
        finally:
            if not self.reply.done():
                self.reply.set_result(Reply(error="it was interrupted"))


class Purchases:
    def __init__(self, state: State) -> None:
        self._state = state
        self._unspent: list[Purchase] = []
        self.store_failed = False  # the last decision could not be stored

    def paid(self, history: History) -> dict[Span, Reply]:
        """The summaries that have arrived for ranges of this history, and the failures that no request has met yet."""
        for each in self._unspent:
            each.arrived = each.reply.done()
        done = (each for each in self._unspent if each.arrived and each.is_for(history))
        return {each.span: each.reply.result() for each in done if each.in_background or not each.reply.result().error}

    def pending(self, history: History) -> Purchase | None:
        return next((each for each in self._unspent if not each.arrived and each.is_for(history)), None)

    def order(self, history: History, call: SummaryCall) -> Purchase:
        """One that is on its way for this history already, or a new one. Raises StoreError if it could not be kept."""
        if pending := self.pending(history):
            return pending
        self._state.check_room(2 * len(jsonio.dumps(call.request)))  # for the range's text and the notes on it
        self._unspent = [Purchase(call, history, self._state), *self._unspent][:MAX_UNSPENT]
        return self._unspent[0]

    def is_first_order(self, history: History) -> bool:
        """Whether no summary has been ordered for this compaction yet, by any process. From now on, one has.

        An earlier one was lost to a client that changes old messages, a restart or a replica, and so would the next be.
        """
        folds, marks = history.layout.plan.folds, history.marks()[-RECENT:]
        since = folds[-1].ref if folds else ""
        keys = [f"ordered:{since}:{mark[1 : carry.GIST]}" for mark in marks if mark[0] in carry.REPLIES]
        if not keys or self._state.get(keys):
            return False
        self._state.write(keys[len(keys) // 2], True)  # clients change their newest reply, and drop their oldest
        return True

    def spent(self, summaries: Mapping[Span, Reply]) -> None:
        self._unspent = [
            each
            for each in self._unspent
            if not each.reply.done() or summaries.get(each.span) is not each.reply.result()
        ]

    @contextmanager
    def storing(self) -> Iterator[None]:
        try:
            yield
        except StoreError:
            self.store_failed = True
            raise
        self.store_failed = False
