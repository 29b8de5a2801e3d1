"""HTTP clients that fit what they send, and leave the sending to the client that they were made from.

That client keeps its transport, proxies, hooks and authentication, and its errors pass through as they are. The classes
are put together on first use, since the OpenAI SDK takes a client of either httpx2 or httpx.
"""

import inspect
import sys
import threading
import time
import weakref
from collections.abc import AsyncIterator, Iterator
from datetime import timedelta
from functools import cache
from types import ModuleType
from typing import Any

from msgspec.structs import replace

from ctxbudget import jsonio
from ctxbudget.errors import CannotFit, ConfigError, LimitError
from ctxbudget.integrations.calls import CONVERSATION_HEADER, Call, credentials, forwarded
from ctxbudget.integrations.exchange import Exchange
from ctxbudget.integrations.fitter import Fitter, deciding
from ctxbudget.integrations.gateway import Gateway
from ctxbudget.integrations.links import finish
from ctxbudget.integrations.refusals import refusal
from ctxbudget.integrations.server_windows import ASK_SECONDS
from ctxbudget.integrations.tenancy import Owner
from ctxbudget.jsonio import Json

SIGN_AGAIN = "ctxbudget.sign_again"  # a request's extension: a function, sync or async, that signs an edited copy

_SHARED = ("auth", "params", "headers", "timeout", "follow_redirects", "base_url", "event_hooks")


class _Answer:
    _chunks: Any

    def __init__(self, response: Any, blocks: bool) -> None:
        self.response, self._blocks = response, blocks
        self.status, self.content_type = response.status_code, response.headers.get("content-type", "")
        if response.is_stream_consumed:
            self._chunks, self._waits = iter([response.content]), False
        elif "content-encoding" in response.headers:
            self._chunks, self._waits = response.iter_bytes() if blocks else response.aiter_bytes(), not blocks
        else:
            self._chunks, self._waits = response.iter_raw() if blocks else response.aiter_raw(), not blocks

    async def read(self, patience: float | None = None) -> bytes:
        """A read that is given up takes the connection with it, so this one waits for as long as the client would."""
        chunk: bytes = await anext(self._chunks, b"") if self._waits else next(self._chunks, b"")
        return chunk

    async def close(self) -> None:
        if self._blocks:
            self.response.close()
        else:
            await self.response.aclose()


class _Link:
    """`options` are those of the caller's `send`."""

    def __init__(self, client: "Fitting", request: Any, call: Call, options: dict[str, Any]) -> None:
        self._client, self._request, self._call, self._options = client, request, call, options
        self.blocks = client.blocks

    async def send(self, content: bytes | None, *, again: bool, summary_by: str | None = None) -> _Answer:
        request, url = self._request, self._request.url
        if summary_by is not None:
            path, mark, query = url.raw_path.decode().partition("?")
            url = url.copy_with(raw_path=(self._call.endpoint.summary_path(path, summary_by) + mark + query).encode())
        if content is not None or again or self._call.name:
            headers = _raw(forwarded(_fields(request.headers), rewritten=content is not None, again=again))
            body = {"stream": request.stream} if content is None else {"content": content}
            request = type(request)(request.method, url, headers=headers, extensions=request.extensions, **body)
            request.read()  # hooks and signatures look at it
        sign = content is not None and request.extensions.get(SIGN_AGAIN)
        if sign and inspect.isawaitable(signing := sign(request)):
            await signing
        return _Answer(await self._client.pass_on(request, **self._options), self.blocks)

    async def ask(self, path: str, body: Json | None) -> Any:
        request = self._request
        url = request.url.copy_with(raw_path=(self._call.endpoint.root + path).encode())
        headers = _raw(forwarded(_fields(request.headers), rewritten=True, again=True))
        if body is None:
            timeout = self._client.library.Timeout(ASK_SECONDS).as_dict()
            request = type(request)("GET", url, headers=headers, extensions={**request.extensions, "timeout": timeout})
        else:
            request = type(request)("POST", url, headers=headers, json=body, extensions=request.extensions)
        options = self._options | {"stream": False, "follow_redirects": False}
        return (await self._client.pass_on(request, **options)).raise_for_status().json()


class _Body:
    """The stream of the response that the caller gets."""

    response: Any

    def __init__(self, exchange: Exchange[_Answer], started: float) -> None:
        self._exchange, self._started = exchange, started
        self._reachable = weakref.ref(self, lambda _: None)  # one with a callback is cleared before any finalizer runs

    def __iter__(self) -> Iterator[bytes]:
        try:
            while chunk := finish(self._exchange.read()):
                yield chunk
        finally:
            self.close()

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            while chunk := await self._exchange.read():
                yield chunk
        finally:
            await self.aclose()

    def close(self) -> None:
        if self._reachable():
            finish(self.aclose())
        else:  # the garbage collector is closing an abandoned stream, perhaps while this thread holds the store's lock
            threading.Thread(target=lambda: finish(self.aclose()), daemon=True).start()

    async def aclose(self) -> None:
        self.response.elapsed = timedelta(seconds=time.perf_counter() - self._started)
        await self._exchange.close()


class Fitting:
    """What the synchronous and the asynchronous client share."""

    blocks: bool
    library: Any
    body_class: type[_Body]

    def __init__(self, inner: Any, gateway: Gateway, owner: Owner) -> None:
        settings = {name: getattr(inner, name) for name in _SHARED}
        unused = self.library.BaseTransport() if self.blocks else self.library.AsyncBaseTransport()
        super().__init__(transport=unused, **settings)  # type: ignore[call-arg]
        self.inner, self.gateway, self.owner = inner, gateway, owner
        self.cookies = inner.cookies.jar  # a bare jar is shared, where `Cookies` would be copied

    @property
    def is_closed(self) -> bool:
        return bool(self.inner.is_closed)

    async def pass_on(self, request: Any, **options: Any) -> Any:
        response = self.inner.send(request, **options)
        return response if self.blocks else await response

    async def _send_fitted(self, request: Any, stream: bool, options: dict[str, Any]) -> Any:
        url, started = request.url, time.perf_counter()
        # The library's own mapping searches every header for each name, and is slow to list them.
        encoding = request.headers.encoding
        fields = [(name.decode(encoding).lower(), value.decode(encoding)) for name, value in request.headers.raw]
        if len(headers := dict(fields)) < len(fields):
            headers = dict(request.headers.items())  # with the values of one name joined
        if deciding.get() or (call := Call.of(request.method, url.path, headers)) is None:
            request.headers.pop(CONVERSATION_HEADER, None)
            if not deciding.get():
                self.gateway.warn_if_unfitted(request.method, url.path)
            return await self.pass_on(request, stream=stream, **options)
        if call.signed and SIGN_AGAIN in request.extensions:
            call = replace(call, signed=False)
        claim = self.owner.claim(
            url, credentials(fields, url.query.decode()), call.name, bearer="authorization" in headers
        )
        link = _Link(self, request, call, {"stream": stream, **options})
        fitter = Fitter(self.gateway, link, call, claim, url.netloc.decode())
        try:
            await fitter.fit(request.read() if self.blocks else await request.aread())
        except (CannotFit, LimitError) as error:
            # An SDK would take an exception from here for a broken connection, and try again.
            status, message, code = refusal(error)
            content = jsonio.dumps(call.format.error_body(message, code))
            headers = {"content-type": "application/json", "x-should-retry": "false"}
            response = self.library.Response(status, headers=headers, content=content, request=request)
            response.elapsed = timedelta(seconds=time.perf_counter() - started)
            return response
        exchange = Exchange(fitter, link)
        await exchange.send()
        upstream = exchange.answer.response
        # An event stream may have had an event taken out. Any other answer that has been read is handed over itself.
        if not stream and exchange.ended and "event-stream" not in exchange.answer.content_type:
            await exchange.close()
            upstream.headers.update(fitter.headers())
            upstream.request = request
            return upstream
        body = self.body_class(exchange, started)
        response = body.response = self.library.Response(
            upstream.status_code,
            headers=_raw([*forwarded(_fields(upstream.headers), rewritten=True), *fitter.headers().items()]),
            stream=body,
            request=request,
            extensions=upstream.extensions,
            history=upstream.history,
        )
        if not stream:
            response.read() if self.blocks else await response.aread()
        return response


class _Sync(Fitting):
    blocks = True

    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        return finish(self._send_fitted(request, stream, options))

    def close(self) -> None:
        self.inner.close()

    def __exit__(self, *_: object) -> None:
        self.close()


class _Async(Fitting):
    blocks = False

    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        return await self._send_fitted(request, stream, options)

    async def aclose(self) -> None:
        await self.inner.aclose()

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def client_class(inner: Any) -> type[Fitting] | None:
    """The class that fits for this HTTP client; None for any other object."""
    for library in filter(None, map(sys.modules.get, ("httpx2", "httpx"))):
        if isinstance(inner, library.Client | library.AsyncClient):
            if isinstance(inner, Fitting):
                raise ConfigError("this client is wrapped already")
            return _assembled(library, isinstance(inner, library.Client))
    return None


@cache
def _assembled(library: ModuleType, blocks: bool) -> type[Fitting]:
    body = type("FittedStream", (_Body, library.SyncByteStream if blocks else library.AsyncByteStream), {})
    bases = (_Sync, library.Client) if blocks else (_Async, library.AsyncClient)
    return type(f"Fitting{bases[1].__name__}", bases, {"library": library, "body_class": body})


def _fields(headers: Any) -> list[tuple[str, str]]:
    """Headers as text that `_raw` turns back into the same bytes."""
    return [(name.decode("latin-1"), value.decode("latin-1")) for name, value in headers.raw]


def _raw(fields: list[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    return [(name.encode("latin-1"), value.encode("latin-1")) for name, value in fields]
