"""The proxy's own routes, under /_ctxbudget/. A conversation is reached with the credential that its requests carry."""

import asyncio
from dataclasses import asdict

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ctxbudget import jsonio
from ctxbudget.errors import InputError
from ctxbudget.integrations.exchange import error_body
from ctxbudget.integrations.pool import Pool
from ctxbudget.integrations.proxy.guarded import GuardedStore
from ctxbudget.integrations.proxy.metrics import Metrics
from ctxbudget.integrations.proxy.upstream import Upstream
from ctxbudget.store import Scope


def json_response(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")


def routes(upstream: Upstream, pool: Pool, store: GuardedStore, metrics: Metrics) -> list[web.RouteDef]:
    def scope(request: web.Request) -> Scope:
        return Scope(upstream.account(request), request.match_info["name"])

    async def health(request: web.Request) -> web.Response:
        # Requests are served without the store too, so its failure must not take every replica out of service.
        healthy = await asyncio.to_thread(store.healthy)
        return json_response(200, jsonio.dumps({"status": "ok" if healthy else "degraded"}))

    async def exposition(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.registry), headers={"content-type": CONTENT_TYPE_LATEST})

    async def show(request: web.Request) -> web.Response:
        chat = pool.named(scope(request))
        found = await asyncio.to_thread(lambda: {"facts": dict(chat.facts), "usage": asdict(chat.usage)})
        return json_response(200, jsonio.dumps(found))

    async def forget(request: web.Request) -> web.Response:
        tenant, name = scope(request)
        await asyncio.to_thread(store.delete, name, tenant)
        return web.Response(status=204)

    async def pin(request: web.Request) -> web.Response:
        fact = jsonio.loads(await request.read())
        if not isinstance(fact, dict) or "text" not in fact:
            raise InputError('a fact is sent as {"text": "..."}')
        await asyncio.to_thread(pool.named(scope(request)).pin, request.match_info["key"], fact["text"])
        return web.Response(status=204)

    async def unpin(request: web.Request) -> web.Response:
        await asyncio.to_thread(pool.named(scope(request)).unpin, request.match_info["key"])
        return web.Response(status=204)

    async def unknown(request: web.Request) -> web.Response:
        return json_response(404, error_body("there is no such route", "not_found", "not_found_error"))

    conversation = "/_ctxbudget/conversations/{name}"
    return [
        web.get("/_ctxbudget/health", health),
        web.get("/_ctxbudget/metrics", exposition),
        web.get(conversation, show),
        web.delete(conversation, forget),
        web.put(conversation + "/facts/{key}", pin),
        web.delete(conversation + "/facts/{key}", unpin),
        web.route("*", "/_ctxbudget/{rest:.*}", unknown),
    ]
