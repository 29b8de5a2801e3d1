"""One call's dealings with its conversation: find it, fit the request, recover from a refusal, record the usage.

A failure here never fails the request. On an event loop, an ordinary turn is done in place, since handing it to a
thread takes longer than the turn. All else goes to a thread.
"""

import asyncio
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

from msgspec.structs import replace

from ctxbudget import jsonio
from ctxbudget.counting import counter
from ctxbudget.counting.registry import is_built_in
from ctxbudget.engine.core import Engine
from ctxbudget.engine.fitted import CallContext, Fitted
from ctxbudget.engine.report import Report
from ctxbudget.errors import CannotFit, InputError, LimitError
from ctxbudget.formats import Format, classify
from ctxbudget.formats.base import Counted
from ctxbudget.formats.relay import Relay
from ctxbudget.formats.streams import Output
from ctxbudget.formats.view import Reply, Usage
from ctxbudget.integrations.calls import Call, decompressed, digest
from ctxbudget.integrations.following import Trail
from ctxbudget.integrations.gateway import Gateway
from ctxbudget.integrations.links import Answer, Link
from ctxbudget.integrations.server_windows import Inquiry
from ctxbudget.integrations.summarizing import summarizer
from ctxbudget.integrations.tenancy import Claim
from ctxbudget.jsonio import Json
from ctxbudget.profiles import provider_at, region_at

LEAST_WINDOW = 2048  # tokens that a server is taken to have until it says
QUICK_BYTES = 1 << 20  # a larger request is parsed and fitted off the event loop
QUICK_NEW_BYTES = 1 << 16  # one with more that is new is fitted there too

_NO_WINDOW = (
    "the context window of %r is not known, so requests are counted but not shortened until a window is set "
    "or the provider refuses a request as too long"
)
_NO_USAGE = "streams from %r report no usage, so their bill is an estimate: set stream_options.include_usage"
_SIGNED = (
    "calls to %r are under an AWS signature, so they are metered and not fitted: wrap the client, or use an API key"
)

# A user's summarizer may call the wrapped client, which must not fit that.
deciding = ContextVar("deciding", default=False)

T = TypeVar("T")


class Fitter:
    """`host` is the upstream's name or URL. `complete` adds what can be said once the model is known."""

    engine: Engine | None = None
    report: Report | None = None
    usage: Usage | None = None  # once it is recorded
    listen: Callable[[bytes], None] | None = None  # wants each piece of a successful response

    _fitted: Fitted | None = None
    _counted: Counted | None = None  # for a request that only asks for a count of tokens
    _inquiry: Inquiry | None = None
    _trail: Trail | None = None
    _is_small = _stayed = _may_be_cut = _failed = False

    def __init__(
        self,
        gateway: Gateway,
        link: Link[Answer],
        call: Call,
        claim: Claim,
        host: str,
        complete: Callable[[CallContext, str], CallContext] | None = None,
    ) -> None:
        self._gateway, self._link, self.call, self._claim, self._complete = gateway, link, call, claim, complete
        self._format = call.endpoint.format  # of the conversation, which a count may hold in another than its own
        self._provider, self._region, self._variant = _route(host, claim.account, call.betas)
        self._observes = gateway.observes or call.sealed or call.signed
        self.given: Json = {}
        self._sent = self.given
        self.actions: list[str] = []

    @property
    def fitted(self) -> Fitted | None:
        """None if the request is only observed, or could not be fitted."""
        return None if self._observes else self._fitted

    def headers(self) -> dict[str, str]:
        found = {"x-ctxbudget-action": ", ".join(self.actions) or "none"}
        if report := self.report:
            found["x-ctxbudget-tokens"] = str(report.tokens_after)
            found["x-ctxbudget-tokens-given"] = str(report.tokens_before)
            if window := report.window:
                found["x-ctxbudget-window"] = str(window)
                found["x-ctxbudget-pressure"] = f"{report.pressure:.3f}"
        return found

    async def fit(self, content: bytes) -> None:
        """Raises CannotFit and LimitError."""
        gateway, call = self._gateway, self.call
        try:
            quick = len(content) <= QUICK_BYTES and call.encoding == "identity"
            content = self._read(content) if quick else await self._work(self._read, content)
            engine = gateway.conversation.engine if gateway.conversation else await self._find_engine(content)
            self._inquiry = inquiry = gateway.server_windows.inquiry(
                call, self._provider, self._claim.account, self._link.ask, self.given
            )
            if inquiry:
                self._learn_window(await inquiry.before_fitting())
            if self._counted:
                if not self._observes:
                    self._sent = await self._work(engine.preview, self.given, self._context)
                self.actions += ["edited"] if self._sent is not self.given else []
                return
            self.engine = engine
            report = await self._fit_with(engine)
            if (
                inquiry
                and inquiry.is_needed(report.window, report.window_source)
                and self._learn_window(await inquiry.for_unknown_window(report.tokens_after))
            ):
                await self._fit_with(engine)
            if self._observes:
                self.actions.append("observed")
                if call.signed and not gateway.observes:
                    gateway.say_once(_SIGNED, self._model)
        except (CannotFit, LimitError):
            raise
        except Exception as error:
            self._fail("fit", error)
            await self._work(self._replay)
        if self.report and self.report.window is None:
            gateway.say_once(_NO_WINDOW, self._model)

    def body(self) -> tuple[bytes | None, bool]:
        """What to send, or None for the caller's own bytes, and whether we have asked it for usage.

        A stream is asked for its usage only where the request is rewritten anyway.
        """
        request, format = self._sent, self.call.format
        if request is not self.given and not self._gateway.refuse_usage.get((self._variant, self._model)):
            request = format.asking_usage(request)
        asks_usage = request is not self._sent
        if self._counted:
            return None if request is self.given else jsonio.dumps(self._counted.body_for(request)), asks_usage
        # A request that is far inside the server's window stays untouched.
        report = self.report if request is self.given else None
        roomy = report and 2 * report.tokens_after <= (self._context.server_window or LEAST_WINDOW)
        body = request if roomy or self._observes else format.refusing_overflow(request)
        self._may_be_cut = body is request
        return None if body is self.given else self._gateway.bodies.write(body, format.history_key), asks_usage

    def stop_asking_usage(self, error: Any) -> bool:
        """Do so on this route if that is what the error is about. Returns whether it is."""
        if refused := self.call.format.refuses_usage(str(error)):
            self._gateway.refuse_usage.put((self._variant, self._model), True)
        return refused

    async def recover(self, error: Any) -> bool:
        """Whether there is now another body to send."""
        engine = self.engine
        if engine is None or self._observes or self._failed:
            return False
        try:
            assert self._fitted is not None
            if self._inquiry and classify(error):
                self._learn_window(await self._inquiry.after_overflow())
            refused = replace(self._fitted, context=self._context)
            retry = await self._decide(engine.recover, engine.arecover, refused, error)
        except Exception as failure:
            self._fail("recover", failure)
            return False
        if retry is not None:
            self._take(retry)
            self.actions += ["retried"] if "retried" not in self.actions else []
        return retry is not None

    async def record(self, relay: Relay) -> None:
        """Take in as much of a successful response as has arrived."""
        if (engine := self.engine) is None:
            return
        if not (self._stayed and _at_once(engine, self._record, engine, relay)):
            await self._work(self._record, engine, relay)

    @property
    def _model(self) -> str:
        return str(self.given.get("model") or self.call.model or "")[:200]

    async def _work(self, job: Callable[..., T], *arguments: Any) -> T:
        """Do what may take long or wait for a database. It runs to its end even if the caller is cancelled."""
        if self._link.blocks:
            return job(*arguments)
        return await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, job, *arguments))

    def _may_stay(self, engine: Engine) -> bool:
        """Whether an event loop may do this turn itself: nothing is to be loaded or counted afresh, or can be slow."""
        if self._link.blocks or not self._is_small or (latest := engine.histories.latest) is None:
            return False
        route, header = latest.tally.route, latest.tally.header
        return self._model in (route.model, header.model) and is_built_in(route.tokenizer)

    async def _decide(self, method: Callable[..., T], twin: Callable[..., Awaitable[T]], *given: Any) -> T:
        token = deciding.set(True)
        try:
            return method(*given) if self._link.blocks else await twin(*given)
        finally:
            deciding.reset(token)

    def _read(self, content: bytes) -> bytes:
        """Parse the request. Returns its bytes, decompressed."""
        endpoint, format = self.call.endpoint, self._format
        content = decompressed(content, self.call.encoding)
        request, new_bytes = self._gateway.bodies.parse(content, format.history_key, self._claim.scope.tenant)
        if endpoint.path.action == "count":
            self._counted = format, request, _ = format.counted(request)
        self._format, self._messages = format, format.messages(request)
        if (needs := endpoint.path.needs) and needs not in request:
            raise InputError(f"the request has no '{needs}', so it is for another kind of model")
        jsonio.check_messages(len(self._messages))
        _check_depth(request, format)
        self.given = self._sent = request
        self._is_small = new_bytes <= QUICK_NEW_BYTES and len(content) <= QUICK_BYTES
        summarize = summarizer(self._link, endpoint, request, self._region)
        context = CallContext(format.name, self._provider, endpoint.model, self._variant, summarize, frozen=True)
        self._context = self._complete(context, self._model) if self._complete else context
        return content

    async def _find_engine(self, content: bytes) -> Engine:
        gateway = self._gateway
        found = gateway.following.follow(self._claim, self._format, self.given, content)
        trail = found if isinstance(found, Trail) else await self._work(found)
        self._trail, self.listen = trail, gateway.following.listener(trail)
        sought = trail.scope, self._format, self._messages, len(content)
        quick = len(content) <= QUICK_BYTES
        engine = (gateway.serving(*sought) if quick else await self._work(gateway.serving, *sought)).engine
        if self.call.session and engine.state.session is None:
            session = self._claim._replace(scope=self._claim.scope._replace(name=self.call.session))
            engine.state.session = await self._work(gateway.following.home, session)
        return engine

    async def _fit_with(self, engine: Engine) -> Report:
        given = self.given, self._context
        if self._observes:
            fitted = await self._work(engine.observe, *given)
        else:
            ordinary = _at_once(engine, engine.fit_if_ordinary, *given) if self._may_stay(engine) else None
            self._stayed = bool(ordinary)
            fitted = ordinary or await self._decide(engine.fit, engine.afit, *given)
        self._take(fitted)
        return fitted.report

    def _learn_window(self, window: int | None) -> bool:
        """Take what the server says that it runs with. Returns whether it said."""
        if window:
            self._context = self._context._replace(server_window=window)
        return bool(window)

    def _take(self, fitted: Fitted) -> None:
        self._fitted, self._sent, self.report = fitted, fitted.sent, fitted.report
        if fitted.sent is not self.given:
            done = {
                "clamped": self.report.clamped,
                "pruned": self.report.pruned,
                "folded": self.report.folded,
                "output-lowered": self.report.output_limit,
                "edited": True,
            }
            self.actions += [action for action, was in done.items() if was and action not in self.actions]

    def _replay(self) -> None:
        if self.engine and not self._observes:
            try:
                self._sent = self.engine.replay(self.given)
            except Exception as error:
                self._fail("fit", error)
            self.actions += ["edited"] if self._sent is not self.given else []

    def _record(self, engine: Engine, relay: Relay) -> bool:
        """Always True, which tells `_at_once` from a job that was not done."""
        try:
            reply, output = relay.reply(), relay.output
            self.usage = reply.usage
            if self._trail and self.listen:
                self._gateway.following.keep_heard(self._trail, reply.id)
            if reply.may_cut and not self._may_be_cut:
                reply = replace(reply, may_cut=False)
            fitted = self._fitted or engine.unfitted(self._sent, self._context)
            if reply.usage or not (output and relay.begun and reply.error is None):
                engine.record(fitted, reply.in_region(self._region))
            else:
                engine.record(fitted, _estimate(fitted.report, output).in_region(self._region))
                if self.call.format.asking_usage(self._sent) is not self._sent:
                    self._gateway.say_once(_NO_USAGE, self._model)
        except Exception as error:
            self._fail("record", error)
        return True

    def _fail(self, stage: str, error: Exception) -> None:
        if not self._failed:
            self._failed = True
            self.actions.append("failed")
            route = f"in the {self.call.format.name} format for {self._model!r}"
            self._gateway.failed(stage, error, route if isinstance(error, InputError) else "")


def _at_once(engine: Engine, job: Callable[..., T], *arguments: Any) -> T | None:
    """Do a job on the event loop. None if the store or another request of the conversation could hold it up."""
    if not (getattr(engine.state.store, "is_quick", False) and engine.lock.acquire(blocking=False)):
        return None
    try:
        return job(*arguments)
    finally:
        engine.lock.release()


@lru_cache(maxsize=256)
def _route(host: str, account: str, betas: tuple[str, ...]) -> tuple[str, str, str]:
    """The provider, the region and `CallContext.variant`."""
    return provider_at(host), region_at(host), digest(account, betas)


def _check_depth(request: Json, format: Format) -> None:
    """Of the fields that nothing else reads."""
    for key, value in request.items():
        if key != format.history_key and key not in format.header_keys:
            jsonio.check_depth(value, 1)


def _estimate(report: Report, output: Output) -> Reply:
    """Our own counts, for a stream that gave none. With no `context` they are billed, and calibrate nothing."""
    written = output.tokens(counter(report.after.tokenizer, cached=False))
    return Reply(Usage(input=report.tokens_after, output=written))
