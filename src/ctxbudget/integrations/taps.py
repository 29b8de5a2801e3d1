"""Watches a response go by, and keeps what is needed to recover from it or to record it.

Of a stream only a few events are kept, so its length costs no memory. The patterns pick candidates from raw JSON, where
the quotes in a model's text are escaped and cannot match; the formats decide what a candidate means.
"""

import re
from collections import deque
from collections.abc import Callable

from ctxbudget.jsonio import MAX_BYTES, loads

MAX_KEPT = 32  # events
SAMPLE_BYTES = 16_384

_END = re.compile(rb"\r?\n\r?\n")
_ERROR = re.compile(rb'"error"\s*:\s*[{"]|"(?:type|object)"\s*:\s*"error"|\Aevent: ?error')
_RECORDED = re.compile(
    rb'"(?:usage(?:Metadata)?"\s*:\s*\{|(?:signature|thought_signature|encrypted_content)"|error"(?!:null)'
    rb'|(?:server_tool_use|mcp_tool_use|tool_use_id)")'  # usage is not the request's size once the server runs a tool
)
_PREAMBLE = re.compile(rb'"type"\s*:\s*"(?:response\.(?:created|queued|in_progress)|ping|keepalive)"')
_NO_CHOICES = re.compile(rb'"choices"\s*:\s*\[\s*\]')
_WRITTEN = re.compile(rb'"(?:content|reasoning(?:_content)?|refusal|name|arguments)"\s*:\s*"((?:[^"\\]++|\\.)*+)"')


class Output:
    """What the model writes in a Chat Completions stream: its start, and how long the whole is."""

    def __init__(self) -> None:
        self._sample = bytearray()
        self._size = 0

    def note(self, event: bytes) -> None:
        for piece in dict.fromkeys(_WRITTEN.findall(event)):  # some servers give reasoning under both names
            self._size += len(piece)
            if len(self._sample) < SAMPLE_BYTES:
                self._sample += piece

    def tokens(self, count: Callable[[str], int]) -> int:
        return self._size and count(loads(b'"%s"' % self._sample)) * self._size // len(self._sample)


class BodyTap:
    """For one JSON document. If it `streams`, it is an array that grows as the model writes."""

    def __init__(self, *, failed: bool, streams: bool) -> None:
        self._failed, self._streams = failed, streams
        self._body = bytearray()
        self.begun = False  # whether the model has begun to answer, after which there is no going back

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes, or none at the end. Returns what to pass on."""
        if len(self._body) <= MAX_BYTES:
            self._body += chunk
        self.begun = self.begun or (self._streams and b'"candidates"' in chunk)
        return chunk

    def error(self) -> bytes | None:
        return bytes(self._body) if self._failed or (not self.begun and _ERROR.search(self._body)) else None

    def kept(self) -> bytes:
        return b"" if self._failed else bytes(self._body)


class EventTap:
    """For an event stream. With `hides_usage`, the chunk that holds only usage is not passed on."""

    def __init__(self, *, hides_usage: bool, output: Output | None = None) -> None:
        self._hides_usage, self._output = hides_usage, output
        self._pending = bytearray()
        self._first = b""  # of those to record: Anthropic gives the input's size there
        self._latest = deque[bytes](maxlen=MAX_KEPT)
        self._error: bytes | None = None
        self.begun = False

    def feed(self, chunk: bytes) -> bytes:
        pending, start, events = self._pending, 0, []
        searched = max(len(pending) - 3, 0)
        pending += chunk
        ends = [found.end() for found in _END.finditer(pending, searched)]
        if pending and (not chunk or len(pending) > MAX_BYTES):
            ends.append(len(pending))
        for end in ends:
            events.append(bytes(pending[start:end]))
            start = end
        del pending[:start]
        shown = [event for event in events if self._note(event)]
        return b"".join(shown) if self._hides_usage else chunk

    def _note(self, event: bytes) -> bool:
        """Returns whether the client is to see it."""
        if not self.begun and b"data:" in event and not _PREAMBLE.search(event):
            self.begun = True
            self._error = event if _ERROR.search(event) else None
        if self._output:
            self._output.note(event)
        if not _RECORDED.search(event):
            return True
        if self._first:
            self._latest.append(event)
        else:
            self._first = event
        return not (b'"prompt_tokens"' in event and _NO_CHOICES.search(event))

    def error(self) -> bytes | None:
        """The first event after the preamble, if it is an error."""
        return self._error

    def kept(self) -> bytes:
        return self._first + b"".join(self._latest)
