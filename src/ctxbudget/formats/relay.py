"""Reads a response while it is relayed: whether the model has begun, whether it has failed, and what it used."""

from contextlib import suppress
from typing import Any

from ctxbudget.errors import InputError
from ctxbudget.formats.base import Format
from ctxbudget.formats.framing import AwsFrames, Frame, Framing, JsonValues, ServerSentEvents
from ctxbudget.formats.replies import read_reply
from ctxbudget.formats.streams import Output
from ctxbudget.formats.table import writer_of
from ctxbudget.formats.view import Reply
from ctxbudget.jsonio import MAX_BYTES, Json

BATCH_BYTES = 16_384  # once the model has begun, nothing waits for events, and they are read faster together


class BodyRelay:
    """For a response that is one document."""

    begun = False
    output = None

    def __init__(self, format: Format, status: int) -> None:
        self._format, self._status = format, status
        self._body = bytearray()
        self._reply: Reply | None = None

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes, or none at the end. Returns what to pass on."""
        if len(self._body) <= MAX_BYTES:
            self._body += chunk
            self._reply = None
        return chunk

    def error(self) -> Json | None:
        """The status and body of a response that failed before the model began, as `classify` reads them."""
        if self._status >= 300:
            return {"status_code": self._status, "body": self._body.decode(errors="replace")}
        try:
            return self.reply().error if b'"error"' in self._body else None
        except InputError:
            return None

    def reply(self) -> Reply:
        self._reply = self._reply or read_reply(self._format, self._body)
        return self._reply


class StreamRelay:
    """For a stream. With `hides_usage`, the event that holds only usage is not passed on."""

    def __init__(self, format: Format, framing: Framing, *, hides_usage: bool = False) -> None:
        self._format, self._framing = format, framing
        self._hides_usage = hides_usage and isinstance(framing, ServerSentEvents)
        self.output = Output(keeps_text=False)
        self._decoder = format.decoder(self.output)
        self._error: Any = None
        self._unread = bytearray()
        self.begun = False  # once the model has begun to answer, there is no going back

    def feed(self, chunk: bytes) -> bytes:
        if self._hides_usage:
            return b"".join([frame.raw for frame in self._framing.feed(chunk) if self._take(frame)])
        self._unread += chunk
        if not (self.begun and chunk and len(self._unread) < BATCH_BYTES):
            self._catch_up(ended=not chunk)
        return chunk

    def _catch_up(self, *, ended: bool = False) -> None:
        frames = self._framing.feed(bytes(self._unread)) if self._unread else []
        self._unread.clear()
        for frame in frames + self._framing.feed(b"") if ended else frames:
            self._take(frame)

    def _take(self, frame: Frame) -> bool:
        """Returns whether the client is to see it."""
        if (event := frame.event) is None:
            return True
        opens = not self.begun and not self._decoder.is_preamble(event)
        if opens and (writer := writer_of(event, self._format)) is not self._format:
            self._decoder = writer.decoder(self.output)
        with suppress(InputError):  # one odd event must not cost the usage that follows it
            self._decoder.take(event)
        if opens:
            self.begun, self._error = True, self._decoder.error
        return not self._decoder.is_usage_only(event)

    def error(self) -> Any:
        """The first event after the preamble, if it is an error."""
        return self._error

    def reply(self) -> Reply:
        """This also brings `output` up to date."""
        self._catch_up()
        return self._decoder.reply()


Relay = BodyRelay | StreamRelay


def relay_for(format: Format, status: int, content_type: str, *, streams: bool, hides_usage: bool = False) -> Relay:
    """The reader of a response. `streams` says whether the request asked for a stream, since some servers do not."""
    framing: type[Framing]
    if status >= 300:
        return BodyRelay(format, status)
    if "amazon.eventstream" in content_type:
        framing = AwsFrames
    elif "event-stream" in content_type:
        framing = ServerSentEvents
    elif not streams:
        return BodyRelay(format, status)
    else:
        framing = JsonValues if "json" in content_type else format.framing
    return StreamRelay(format, framing(), hides_usage=hides_usage)
