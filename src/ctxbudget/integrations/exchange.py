"""Sends a fitted request until there is an answer to hand over, and relays that answer.

A request that needs nothing is sent as the bytes that came.
"""

import time
from typing import Generic

from ctxbudget.formats.relay import relay_for
from ctxbudget.integrations.fitter import Fitter
from ctxbudget.integrations.links import A, Link

PATIENCE = 5.0  # seconds for which the start of a response is held back, in case it turns out to be an overflow


class Exchange(Generic[A]):
    """`send` it, `read` until that gives nothing, and `close` it."""

    answer: A

    def __init__(self, fitter: Fitter, link: Link[A]) -> None:
        """`fitter` has fitted the request."""
        self.fitter, self._link = fitter, link
        self._held = b""
        self._closed = self._judged = self.ended = False

    async def send(self) -> None:
        """Raises whatever the link raises."""
        fitter, again = self.fitter, False
        while True:
            body, asks_usage = fitter.body()
            self.answer = await self._link.send(body, again=again)
            try:
                await self._hold(hides_usage=asks_usage)
                if not (error := self._relay.error()):
                    return
                if not ((asks_usage and fitter.stop_asking_usage(error)) or await fitter.recover(error)):
                    self._judged = True
                    return
            except BaseException:
                await self.answer.close()
                raise
            await self.answer.close()
            again = True

    async def read(self) -> bytes:
        chunk, self._held = self._held, b""
        while not (chunk or self.ended):
            chunk = self._take(await self.answer.read())
        return chunk

    async def close(self) -> None:
        """Release the upstream call, and record as much as has arrived."""
        if self._closed:
            return
        self._closed = True
        try:
            await self.answer.close()
        finally:
            if self.answer.status < 300:
                await self.fitter.record(self._relay)
        if not self._judged and (error := self._relay.error()):
            await self.fitter.recover(error)  # too late to retry, but the caller's own retry will find the decision

    async def _hold(self, *, hides_usage: bool) -> None:
        """Read an error whole, or a stream up to its first event that is not a preamble."""
        answer, endpoint = self.answer, self.fitter.call.endpoint
        streams = endpoint.streams(self.fitter.given)
        self._relay = relay = relay_for(
            endpoint.format, answer.status, answer.content_type, streams=streams, hides_usage=hides_usage
        )
        self.ended = False
        held, deadline = [], time.monotonic() + PATIENCE
        while not (relay.begun or self.ended) and (left := deadline - time.monotonic()) > 0:
            held.append(self._take(await answer.read(left)))
        self._held = b"".join(held)

    def _take(self, chunk: bytes | None) -> bytes:
        if chunk is None:
            return b""
        self.ended = not chunk
        if self.fitter.listen and self.answer.status < 300:
            self.fitter.listen(chunk)
        return self._relay.feed(chunk)
