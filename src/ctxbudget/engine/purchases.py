"""Summaries that are on order or paid for, and not yet stored. None is bought twice, or while the store fails."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Lock

from msgspec import Struct
from msgspec.structs import astuple

from ctxbudget import jsonio
from ctxbudget.compaction import carry
from ctxbudget.compaction.compactor import Span, Unprompted
from ctxbudget.engine import tracing
from ctxbudget.engine.history import History
from ctxbudget.engine.proof import has_calls, proof_of
from ctxbudget.engine.state import State, decoded
from ctxbudget.engine.summaries import SummaryCall
from ctxbudget.errors import StoreError
from ctxbudget.formats.view import Reply

MAX_UNSPENT = 4
RECENT = 64  # messages among which an earlier order is looked for


class Subject(Struct, frozen=True):
    """What a summary is of. This is a stored format."""

    span: Span
    marks: list[str]  # of the history up to the end of the span, like the digest
    digest: str
    prompt: str
    proof: str  # the calls that end the whole history, if they identify its conversation
    unprompted: bool

    def is_in(self, history: History, state: State) -> bool:
        """Like a checkpoint, it outlasts rewritten results and a new prompt in what is provably one conversation."""
        end, marks = self.span[1], history.marks()
        if marks[:end] != self.marks:
            return False
        if state.home.name or has_calls(marks, self.proof):
            return True
        return history.digest(end) == self.digest and (self.unprompted or history.prompt() == self.prompt)

    def labelled(self, reply: Reply) -> Reply:
        return Unprompted(*astuple(reply)) if self.unprompted else reply


class Order(Struct, frozen=True):
    """A summary for the background, as it is stored: empty until it arrives."""

    subject: Subject | None = None
    text: str = ""


class Purchase:
    """One summary. The first to ask for it makes the call, and any others wait for that."""

    def __init__(self, call: SummaryCall, history: History, state: State) -> None:
        from concurrent.futures import Future

        self.span, self._call, self._state = call.span, call, state
        proof, end = proof_of(history), call.span[1]
        known_by = history.marks()[:end], history.digest(end), history.prompt(), "" if proof.asked else proof.calls
        self._subject = Subject(call.span, *known_by, call.unprompted)
        self.in_background = ""  # if no request waits for it, the key that it is stored under when it arrives
        self.arrived = False  # as of the last look under the engine's lock, so that one decision sees one state
        self._claim = Lock()
        self.reply: Future[Reply] = Future()
        self.reply.set_running_or_notify_cancel()  # so that a waiter that is cancelled does not cancel it

    def is_for(self, history: History) -> bool:
        return self._subject.is_in(history, self._state)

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
        self.reply.set_result(self._subject.labelled(reply))
        if self.in_background and reply.finished:  # the next request may reach another process
            with suppress(StoreError):
                self._state.write(self.in_background, Order(self._subject, reply.text))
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

    def stored(self, history: History) -> dict[Span, Reply]:
        """The summaries for this history's next compaction that arrived in the background, in any process."""
        orders = (decoded(each, Order) for each in self._state.get(_order_keys(history)).values())
        return {
            subject.span: subject.labelled(Reply(text=each.text, finished=True))
            for each in orders
            if (subject := each.subject) and subject.is_in(history, self._state)
        }

    def first_order(self, history: History) -> str:
        """The key for an order in the background; empty if any process has made one for this compaction already.

        That one was lost to a client that changes old messages, or is still on its way, and so would the next be.
        """
        if not (keys := _order_keys(history)) or self._state.get(keys):
            return ""
        key = keys[len(keys) // 2]  # clients change their newest reply, and drop their oldest
        self._state.write(key, Order())
        return key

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


def _order_keys(history: History) -> list[str]:
    folds, marks = history.layout.plan.folds, history.marks()[-RECENT:]
    since = folds[-1].ref if folds else ""
    return [f"order:{since}:{mark[1 : carry.GIST]}" for mark in marks if mark[0] in carry.REPLIES]
