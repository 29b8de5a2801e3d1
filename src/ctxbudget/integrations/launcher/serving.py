"""A run's proxy. Importing this is the slow part of a start, so it is done once the agent is on its way."""

import asyncio
import gc
import os
import socket
import ssl
import threading
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from aiohttp import web
from yarl import URL

from ctxbudget.formats import endpoint_at
from ctxbudget.harnesses.starting import CERTIFICATES
from ctxbudget.integrations.gateway import log
from ctxbudget.integrations.launcher.addresses import Addresses
from ctxbudget.integrations.loopback import is_loopback
from ctxbudget.integrations.proxy.routing import Router
from ctxbudget.integrations.proxy.server import Proxy
from ctxbudget.integrations.proxy.upstream import Upstream


def serve(
    listener: socket.socket, addresses: Addresses, store: str, options: Mapping[str, Any], stop: threading.Event
) -> list[str]:
    """Serve until `stop` is set. Returns the run's figures as lines, or none if no model was called."""
    route, called = router(addresses), threading.Event()

    def noting(path: str) -> tuple[Upstream, str] | None:
        if (found := route(path)) and not called.is_set() and endpoint_at(found[1]):
            called.set()
        return found

    proxy = Proxy(noting, store, local=True, rewrite=partial(_verified, addresses), **options)

    async def until_stopped() -> None:
        runner = await proxy.start(sock=listener)
        await asyncio.to_thread(stop.wait)
        await runner.cleanup()

    gc.freeze()
    asyncio.run(until_stopped())
    return proxy.totals.lines() if called.is_set() else []


def _verified(addresses: Addresses, request: web.BaseRequest) -> web.BaseRequest:
    found = addresses.verified(request.raw_path, request.headers.items())
    return request.clone(rel_url=URL(found[0], encoded=True), headers=found[1]) if found else request


def router(addresses: Addresses) -> Router:
    def route(path: str) -> tuple[Upstream, str] | None:
        target = addresses.target(path)
        # The proxy's own routes are left out, since every command that the agent runs inherits the address.
        if target is None or "/_ctxbudget/" in target.path or not (target.declared or endpoint_at(target.path)):
            return None
        return _upstream(target.origin), target.path

    return route


@lru_cache(256)
def _upstream(origin: str) -> Upstream:
    """Reached through the user's HTTP proxy, as the agent would have reached it."""
    url = urlsplit(origin)
    proxies = {} if is_loopback(url.hostname or "") or proxy_bypass(url.netloc) else getproxies()
    through = proxies.get(url.scheme) or proxies.get("all")
    through = through and (through if "://" in through else f"http://{through}")
    return Upstream(origin, through=through, trust=_trust() if url.scheme == "https" else None)


def _trust() -> ssl.SSLContext | None:
    """The system's authorities and those that the agent was told to trust, such as a company's."""
    if not (files := {os.environ[name] for name in CERTIFICATES if os.environ.get(name)}):
        return None
    context = ssl.create_default_context()
    for file in files:
        try:
            context.load_verify_locations(file)
        except OSError as error:
            log.warning("the certificates in %s cannot be read: %s", file, error.strerror)
    return context
