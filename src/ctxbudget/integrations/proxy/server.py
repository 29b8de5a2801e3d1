"""The proxy's HTTP side: model calls go through an exchange, and everything else goes through as it is.

No status is sent before the upstream's is known. Nothing that a client sent is logged.
"""

import asyncio
import gc
import signal
import socket
import sys
import threading
import uuid
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import Any

from aiohttp import web
from msgspec.structs import replace

from ctxbudget.config import load_config
from ctxbudget.engine.background import finish_summaries
from ctxbudget.engine.fitted import CallContext
from ctxbudget.errors import ConfigError, StoreError
from ctxbudget.integrations.agents import Launched
from ctxbudget.integrations.calls import Call, forwarded
from ctxbudget.integrations.exchange import Exchange
from ctxbudget.integrations.fitter import Fitter
from ctxbudget.integrations.gateway import Gateway, bounded_store, log
from ctxbudget.integrations.loopback import foreign_header, host_name, is_loopback
from ctxbudget.integrations.proxy import control
from ctxbudget.integrations.proxy.downstream import SHUTDOWN_SECONDS, Runner, ask_for_body, relayed, whole_body
from ctxbudget.integrations.proxy.failures import failure, own_error
from ctxbudget.integrations.proxy.guarded import GuardedStore
from ctxbudget.integrations.proxy.metrics import Metrics
from ctxbudget.integrations.proxy.routing import Router, by_name
from ctxbudget.integrations.proxy.upstream import Link, Target, Upstream, end_to_end, new_session
from ctxbudget.integrations.resuming import Shortener
from ctxbudget.integrations.tenancy import Claim
from ctxbudget.status.saving import Savings
from ctxbudget.status.totals import Totals
from ctxbudget.store import LOCAL, LedgerRow, Scope

THREADS = 128  # made as needed: a request that waits for the database holds one
# A request needs the interpreter dozens of times, and during another's compaction waits this long each time.
SWITCH_SECONDS = 0.0002
YOUNG_OBJECTS = 5000  # with Python's 700, one large compaction sets off five full collections
SWEEP_SECONDS = 3600
SUMMARY_SECONDS = 3  # at the end, for one that is under way; a person is waiting


class Proxy:
    """`upstream` is a base URL, or a router. `retention` is in days, with 0 for no end, and `timeout` in seconds.

    With `local`, all state is the local user's whatever the credential, and so the router must know a secret in the
    path. `allowed_hosts` may be in Host and Origin beside this machine. `rewrite` gets each request first. `options`
    are those of each gateway.
    """

    def __init__(
        self,
        upstream: str | Router,
        store: str,
        *,
        retention: float,
        timeout: float,
        memory: int,
        local: bool = False,
        allowed_hosts: Collection[str] = (),
        run_id: str = "",
        launched: Launched | None = None,
        rewrite: Callable[[web.BaseRequest], web.BaseRequest] | None = None,
        **options: Any,
    ) -> None:
        self._route = by_name({"": Upstream(upstream)}) if isinstance(upstream, str) else upstream
        self._retention, self._timeout, self._local = retention, timeout, local
        self._allowed_hosts, self._on_loopback = {host_name(each) for each in allowed_hosts} - {""}, True
        self._rewrite = rewrite
        self._closing: set[asyncio.Task[None]] = set()
        self._launched, self._shortener = launched or Launched(), Shortener()
        self.run_id = run_id or uuid.uuid4().hex[:16]  # marks this process's rows in the ledger
        self.totals = Totals()  # of this process's requests
        config = load_config(options.pop("config", None))
        self._savings, self._counting = Savings(config.prices()), threading.Lock()
        self._gateways: dict[tuple[str | None, int | None], Gateway] = {}
        self._metrics = metrics = Metrics(lambda: sum(each.pool.size for each in self._gateways.values()))
        self._store = GuardedStore(bounded_store(store, memory), self._ledger_failed, self._complete)
        self._control = control.Control(self._conversation, self._store, metrics)
        self._options: dict[str, Any] = options | {"store": self._store, "memory": memory, "config": config}
        self._options["on_failure"] = lambda stage: metrics.failures.labels(stage).inc()
        self._gateways[None, None] = Gateway(**self._options)

    def run(self, host: str, port: int, on_ready: Callable[[str], object]) -> None:
        """Serve until the process is interrupted or terminated. `on_ready` is given the URL."""

        async def serve() -> None:
            runner, loop, stop = await self.start(host, port), asyncio.get_running_loop(), asyncio.Event()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
            on_ready(f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}")
            await stop.wait()
            await runner.cleanup()

        sys.setswitchinterval(SWITCH_SECONDS)
        gc.freeze()  # or each full collection would walk the libraries too, while every request waits
        gc.set_threshold(YOUNG_OBJECTS)
        asyncio.run(serve())

    async def start(self, host: str = "", port: int = 0, *, sock: socket.socket | None = None) -> Runner:
        """Listen on an address or on a socket that is bound already, until the runner is cleaned up."""
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(THREADS, "ctxbudget"))
        self._session, self._sweeper = new_session(self._timeout), asyncio.create_task(self._sweep())
        runner = Runner(self._handle, self._finish)
        await runner.setup()
        try:
            site = web.SockSite(runner, sock) if sock else web.TCPSite(runner, host, port, backlog=1024)
            await site.start()
        except OSError as error:
            await runner.cleanup()
            raise ConfigError(f"cannot listen on {host}:{port}: {error.strerror}") from None
        self._on_loopback = all(is_loopback(address[0]) for address in runner.addresses)
        return runner

    async def wait_for_summaries(self, seconds: float) -> None:
        """Give the summaries that are being made this long to arrive, so that they are billed, and end the rest."""
        await finish_summaries(seconds)

    async def before_sending(self) -> None:
        """For a subclass: runs between fitting a request and sending it."""

    def _gateway(self, upstream: Upstream) -> Gateway:
        if (key := (upstream.provider, upstream.window)) not in self._gateways:
            own: dict[str, Any] = {
                name: value for name, value in zip(("provider", "window"), key, strict=True) if value
            }
            self._gateways.setdefault(key, Gateway(**self._options | own))
        return self._gateways[key]

    def _target(self, request: web.BaseRequest) -> Target:
        path = request.rel_url.raw_path
        if not path.startswith("/") or (found := self._route(path)) is None:
            raise web.HTTPNotFound(reason="no upstream is served under this path")
        return Target(request, found[0], found[0].path(found[1]), self._session)

    def _conversation(self, request: web.BaseRequest, name: str) -> tuple[Gateway, Scope]:
        target = self._target(request)
        gateway = self._gateway(target.upstream)
        return gateway, gateway.following.home(self._claim(target, name))

    def _claim(self, target: Target, name: str) -> Claim:
        account = target.account()
        if self._local:
            return Claim(Scope(LOCAL, name), account, self.run_id, "local user")
        return Claim(Scope(account, name), account, target.upstream.url)

    def _complete(self, scope: Scope, row: LedgerRow) -> LedgerRow:
        with self._counting:
            row = replace(self._savings.priced(scope, row), run=self.run_id)
            self.totals.add(row)
        return row

    def _ledger_failed(self, error: StoreError) -> None:
        self._gateways[None, None].failed("record", error)

    async def _finish(self) -> None:
        async with self._session:
            if self._closing:  # or the last request of an agent that has just quit would miss the ledger
                await asyncio.wait(self._closing, timeout=SHUTDOWN_SECONDS)
            await self.wait_for_summaries(SUMMARY_SECONDS)
        self._sweeper.cancel()
        await asyncio.to_thread(self._store.close)

    async def _sweep(self) -> None:
        while self._retention:
            try:
                await asyncio.to_thread(self._store.delete_before, datetime.now(UTC) - timedelta(self._retention))
            except StoreError as error:
                log.warning("could not delete expired conversations: %s", error)
                self._metrics.failures.labels("expire").inc()
            await asyncio.sleep(SWEEP_SECONDS)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        call = target = None
        try:
            request = self._rewrite(request) if self._rewrite else request
            host, origin = request.headers.get("host"), request.headers.get("origin")
            if self._on_loopback and (header := foreign_header(host, origin, self._allowed_hosts)):
                return own_error(403, f"the {header} is not this machine; --allow-host admits it", "foreign_host")
            ask_for_body(request)
            path = request.rel_url.raw_path
            if control.MARK in path and (not self._local or self._route(path)):
                return await self._control.answer(request)
            target = self._target(request)
            self._metrics.in_flight += 1
            call = Call.of(request.method, target.path, request.headers)
            response = await (self._exchange(target, call) if call else self._pass(target))
        except Exception as error:
            response = failure(error, call.format if call else None, target.upstream.origin if target else None)
        finally:
            self._metrics.in_flight -= bool(target)
        if target and not response.prepared:
            self._count(call, response.status)
        return response

    def _count(self, call: Call | None, status: int) -> None:
        self._metrics.requests[call.format.name if call else "other", status] += 1

    async def _exchange(self, target: Target, call: Call) -> web.StreamResponse:
        request, upstream = target.request, target.upstream
        content, claim = await whole_body(request), self._claim(target, call.name)
        link = Link(target, call, content)

        def complete(context: CallContext, model: str) -> CallContext:
            return self._launched.context(request.headers, context, model)

        fitter = Fitter(self._gateway(upstream), link, call, claim, upstream.origin, complete)
        await fitter.fit(content)
        await self.before_sending()
        if own := await self._shortener.answer(fitter):
            return web.Response(status=own.status, content_type=own.content_type, body=own.body)
        exchange = Exchange(fitter, link)
        await exchange.send()
        read = self._shortener.reader(exchange)
        try:
            status, fields = exchange.answer.status, exchange.answer.response.headers.items()
            headers = end_to_end(forwarded(fields, rewritten=True))
            headers.update(fitter.headers())
            self._count(call, status)
            if exchange.ended:
                whole = web.Response(status=status, headers=headers, body=await read())
                return await relayed(request, whole, read)
            return await relayed(request, web.StreamResponse(status=status, headers=headers), read)
        finally:
            self._closing.add(closing := asyncio.create_task(self._close(exchange)))
            closing.add_done_callback(self._closing.discard)
            await asyncio.shield(closing)  # many clients hang up as soon as they have their answer

    async def _close(self, exchange: Exchange[Any]) -> None:
        await exchange.close()
        self._metrics.count(exchange.fitter)

    async def _pass(self, target: Target) -> web.StreamResponse:
        request, path = target.request, target.path
        if request.headers.get("upgrade", "").lower() == "websocket":
            # Nothing sent over one could be fitted. This is the status on which Codex goes over to HTTP.
            return own_error(426, "WebSockets are not relayed; use HTTP", "websocket_refused")
        headers = end_to_end(forwarded(request.headers.items()))
        self._gateway(target.upstream).warn_if_unfitted(request.method, path)
        body = request.content if request.body_exists else None
        async with await target.send(path, headers, body, decompress=False) as upstream:
            response = web.StreamResponse(status=upstream.status, headers=end_to_end(upstream.headers.items()))
            self._count(None, upstream.status)
            return await relayed(request, response, upstream.content.readany)
