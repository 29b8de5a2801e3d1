"""The proxy's own routes, under /_ctxbudget/ at each upstream's address.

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
from ctxbudget.integrations.gateway import Gateway
from ctxbudget.integrations.proxy.downstream import whole_body
from ctxbudget.integrations.proxy.failures import own_error
from ctxbudget.integrations.proxy.guarded import GuardedStore
from ctxbudget.integrations.proxy.metrics import Metrics
from ctxbudget.store import Scope

MARK = "/_ctxbudget/"
_UNKNOWN = "this credential has no conversation of that name"


class Control:
    """`locate` finds the conversation of a name for the sender of a request. It may wait for the store."""

    def __init__(
        self, locate: Callable[[web.BaseRequest, str], tuple[Gateway, Scope]], store: GuardedStore, metrics: Metrics
    ) -> None:
        self._locate, self._store, self._metrics = locate, store, metrics

    async def answer(self, request: web.BaseRequest) -> web.Response:
        parts = request.rel_url.parts
        route = parts[parts.index(MARK.strip("/")) + 1 :]
        method = "GET" if request.method == "HEAD" else request.method
        if (method, route) == ("GET", ("metrics",)):
            exposition = generate_latest(self._metrics.registry)
            return web.Response(body=exposition, headers={"content-type": CONTENT_TYPE_LATEST})
        body = await whole_body(request) if method == "PUT" else b""
        return await asyncio.to_thread(self._from_store, request, method, route if all(route) else (), body)

    def _from_store(self, request: web.BaseRequest, method: str, route: tuple[str, ...], body: bytes) -> web.Response:
        match method, *route:
            case "GET", "health":
                # Requests are served without the store too, so its failure must not take every replica out of service.
                return _json({"status": "ok" if self._store.healthy() else "degraded"})
            case "GET", "recall", ref:
                return _recall(self._conversation(request, ""), ref, request)
            case "GET", "conversations", name, "recall", ref:
                return _recall(self._conversation(request, name), ref, request)
            case "GET", "conversations", name:
                chat = self._conversation(request, name)
                facts, usage = dict(chat.facts), chat.usage
                note = {} if facts or usage.requests else {"note": _UNKNOWN}
                return _json({"facts": facts, "usage": asdict(usage), **note})
            case "DELETE", "conversations", name:
                _, scope = self._locate(request, name)
                if not self._store.delete(scope.name, scope.tenant):
                    return _missing(f"nothing was deleted: {_UNKNOWN}")
            case "PUT", "conversations", name, "facts", key:
                if not isinstance(fact := jsonio.loads(body), dict) or "text" not in fact:
                    raise InputError('send the fact as {"text": "..."}')
                self._conversation(request, name).pin(key, fact["text"])
            case "DELETE", "conversations", name, "facts", key:
                if key not in (chat := self._conversation(request, name)).facts:
                    return _missing("nothing was withdrawn: the conversation has no fact of that key")
                chat.unpin(key)
            case _:
                return _missing("there is no such route")
        return web.Response(status=204)

    def _conversation(self, request: web.BaseRequest, name: str) -> Conversation:
        gateway, scope = self._locate(request, name)
        return gateway.pool.named(scope)


def _json(value: object) -> web.Response:
    return web.Response(body=jsonio.dumps(value), content_type="application/json")


def _missing(message: str) -> web.Response:
    return own_error(404, message, "not_found")


def _recall(chat: Conversation, ref: str, request: web.BaseRequest) -> web.Response:
    page, most = _number(request, "page", 1) or 1, _number(request, "max_tokens", LEAST_PAGE)
    try:
        text = chat.recall(ref, page=page, query=request.query.get("query"), max_tokens=most)
    except InputError as error:
        return _missing(str(error))
    headers = {"content-type": "text/plain; charset=utf-8", "x-content-type-options": "nosniff"}
    return web.Response(body=text.encode(errors="backslashreplace"), headers=headers)


def _number(request: web.BaseRequest, name: str, least: int) -> int | None:
    if (text := request.query.get(name)) is None:
        return None
    if not (text.isdecimal() and len(text) < 10 and int(text) >= least):
        raise InputError(f"{name} must be a whole number of at least {least}")
    return int(text)
