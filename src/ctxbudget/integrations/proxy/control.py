"""The proxy's own routes, under /_ctxbudget/ at each upstream's address, and its own answers.

A conversation is reached with the credential that its requests carry.
"""

import asyncio
from collections.abc import Callable
from dataclasses import asdict

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from ctxbudget import jsonio
from ctxbudget.conversation import Conversation
from ctxbudget.engine.recall import LEAST_PAGE
from ctxbudget.errors import InputError
from ctxbudget.integrations.gateway import Gateway, log
from ctxbudget.integrations.proxy.guarded import GuardedStore
from ctxbudget.integrations.proxy.metrics import Metrics
from ctxbudget.integrations.refusals import error_body
from ctxbudget.store import Scope

_ROOT = "/{upstream:(?:.*/)?}_ctxbudget"
_KINDS = {403: "permission_error", 404: "not_found_error"}


def json_response(status: int, body: bytes) -> web.Response:
    return web.Response(status=status, body=body, content_type="application/json")


def refused(status: int, body: bytes, why: str) -> web.Response:
    """An error that is the proxy's and not the upstream's. Agents often hide it, so it is logged too."""
    log.warning("answered HTTP %d: %s", status, why)
    return json_response(status, body)


def own_error(status: int, message: str, code: str) -> web.Response:
    kind = _KINDS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return refused(status, error_body(message, code, kind), message)


def routes(
    locate: Callable[[web.Request, str], tuple[Gateway, Scope]], store: GuardedStore, metrics: Metrics
) -> list[web.RouteDef]:
    """`locate` finds the conversation of a name for the sender of a request. It may wait for the store."""

    async def scope_of(request: web.Request) -> tuple[Gateway, Scope]:
        return await asyncio.to_thread(locate, request, request.match_info.get("name", ""))

    async def conversation(request: web.Request) -> Conversation:
        gateway, scope = await scope_of(request)
        return gateway.pool.named(scope)

    async def health(request: web.Request) -> web.Response:
        # Requests are served without the store too, so its failure must not take every replica out of service.
        healthy = await asyncio.to_thread(store.healthy)
        return json_response(200, jsonio.dumps({"status": "ok" if healthy else "degraded"}))

    async def exposition(request: web.Request) -> web.Response:
        return web.Response(body=generate_latest(metrics.registry), headers={"content-type": CONTENT_TYPE_LATEST})

    async def show(request: web.Request) -> web.Response:
        chat = await conversation(request)
        found = await asyncio.to_thread(lambda: {"facts": dict(chat.facts), "usage": asdict(chat.usage)})
        return json_response(200, jsonio.dumps(found))

    async def forget(request: web.Request) -> web.Response:
        _, (tenant, name) = await scope_of(request)
        if not await asyncio.to_thread(store.delete, name, tenant):
            return own_error(404, "nothing was deleted: this credential has no conversation of that name", "not_found")
        return web.Response(status=204)

    async def pin(request: web.Request) -> web.Response:
        fact = jsonio.loads(await request.read())
        if not isinstance(fact, dict) or "text" not in fact:
            raise InputError('send the fact as {"text": "..."}')
        await asyncio.to_thread((await conversation(request)).pin, request.match_info["key"], fact["text"])
        return web.Response(status=204)

    async def unpin(request: web.Request) -> web.Response:
        chat, key = await conversation(request), request.match_info["key"]
        if key not in await asyncio.to_thread(lambda: chat.facts):
            return own_error(404, "nothing was withdrawn: the conversation has no fact of that key", "not_found")
        await asyncio.to_thread(chat.unpin, key)
        return web.Response(status=204)

    async def recall(request: web.Request) -> web.Response:
        chat, ref, query = await conversation(request), request.match_info["ref"], request.query.get("query")
        page, most = _number(request, "page", 1) or 1, _number(request, "max_tokens", LEAST_PAGE)
        try:
            text = await asyncio.to_thread(chat.recall, ref, page=page, query=query, max_tokens=most)
        except InputError as error:
            return own_error(404, str(error), "not_found")
        headers = {"content-type": "text/plain; charset=utf-8", "x-content-type-options": "nosniff"}
        return web.Response(body=text.encode(errors="backslashreplace"), headers=headers)

    async def unknown(request: web.Request) -> web.Response:
        return own_error(404, "there is no such route", "not_found")

    named = _ROOT + "/conversations/{name}"
    return [
        web.get(_ROOT + "/health", health),
        web.get(_ROOT + "/metrics", exposition),
        web.get(_ROOT + "/recall/{ref}", recall),
        web.get(named, show),
        web.delete(named, forget),
        web.put(named + "/facts/{key}", pin),
        web.delete(named + "/facts/{key}", unpin),
        web.get(named + "/recall/{ref}", recall),
        web.route("*", _ROOT + "/{rest:.*}", unknown),
    ]


def _number(request: web.Request, name: str, least: int) -> int | None:
    if (text := request.query.get(name)) is None:
        return None
    if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
        raise InputError(f"{name} must be a whole number of at least {least}")
    return int(text)
