"""The connections of the proxy's clients.

This is aiohttp's low-level server. An application's router, middlewares and signals were a tenth of the time that the
proxy adds to a request. A response that breaks off upstream breaks off here too, so that the client cannot take it for
whole.
"""

import logging
from collections.abc import Awaitable, Callable

import aiohttp
from aiohttp import web

from ctxbudget import jsonio
from ctxbudget.errors import LimitError
from ctxbudget.integrations.gateway import log

SHUTDOWN_SECONDS = 10


class Runner(web.ServerRunner):
    """Gives every request to `handle`. `finish` runs when the last one has been answered."""

    def __init__(
        self,
        handle: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]],
        finish: Callable[[], Awaitable[None]],
    ) -> None:
        silent = logging.Logger("ctxbudget.http", logging.CRITICAL)  # aiohttp quotes a request that it cannot parse
        options = {"auto_decompress": False, "access_log": None, "logger": silent, "max_field_size": 65536}
        server = web.Server(handle, handler_cancellation=True, **options)  # type: ignore[arg-type]
        super().__init__(server, shutdown_timeout=SHUTDOWN_SECONDS)
        self._finish = finish

    async def cleanup(self) -> None:
        try:
            await super().cleanup()
        finally:
            await self._finish()


def ask_for_body(request: web.BaseRequest) -> None:
    """Some clients, such as curl, wait for this before they send a large body."""
    expects = request.headers.get("expect", "").lower() == "100-continue"
    if expects and request.version >= aiohttp.HttpVersion11 and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")


async def whole_body(request: web.BaseRequest) -> bytes:
    pieces: list[bytes] = []
    size = 0
    while max(size, request.content_length or 0) <= jsonio.MAX_BYTES:
        if not (piece := await request.content.readany()):
            return b"".join(pieces)
        pieces.append(piece)
        size += len(piece)
    raise LimitError(f"the request, of {max(size, request.content_length or 0):,} bytes or more, is {jsonio.TOO_LARGE}")


async def relayed(
    request: web.BaseRequest, response: web.StreamResponse, read: Callable[[], Awaitable[bytes]]
) -> web.StreamResponse:
    try:
        await response.prepare(request)
        while chunk := await read():
            await response.write(chunk)
        await response.write_eof()
    except (aiohttp.ClientError, TimeoutError, ConnectionError) as error:
        if request.transport and not request.transport.is_closing():
            log.warning("the upstream's response broke off (%s)", type(error).__name__)
            request.transport.close()
    return response
