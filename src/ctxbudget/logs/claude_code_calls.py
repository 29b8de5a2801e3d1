"""The billed calls in Claude Code's session logs.

One response is several lines that share `message.id`, and the last has the final usage. Recent versions log each
compaction call in a file beside the sub-agents', and the session's totals in `cost-state` lines. What those totals hold
beyond the logged calls is billed as side calls.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from operator import add
from pathlib import Path
from typing import Any
from zlib import crc32

from msgspec import Struct, field, to_builtins

from ctxbudget.errors import InputError
from ctxbudget.formats import FORMATS
from ctxbudget.formats.view import Usage, extras
from ctxbudget.jsonio import Json
from ctxbudget.logs.blocks import Tokens
from ctxbudget.logs.calls import Call, CallKind, CallReader, beyond, seconds, shared_out
from ctxbudget.logs.lines import read_calls

_NOTHING = Usage()
_SHORT_ID = 12  # some gateways number their responses, so a short id is told apart by its time and size
_ORDINARY_PROMPT = 200_000  # tokens, above which some models have a higher price
_LAST_WORDS = 60  # seconds after the log's latest time in which a sub-agent's call is still in the totals


class _Details(Struct, frozen=True, gc=False):
    ephemeral_1h_input_tokens: Tokens | None = None
    thinking_tokens: Tokens | None = None
    web_search_requests: Tokens | None = None


_NO_DETAILS = _Details()


class _Counts(Struct, gc=False):
    input_tokens: Tokens | None = None
    cache_read_input_tokens: Tokens | None = None
    cache_creation_input_tokens: Tokens | None = None
    output_tokens: Tokens | None = None
    cache_creation: _Details | None = None
    output_tokens_details: _Details | None = None
    server_tool_use: _Details | None = None
    service_tier: str | None = None
    speed: str | None = None
    inference_geo: str | None = None
    iterations: list[Json] | None = None

    def billed(self) -> tuple[Usage, int]:
        """The usage, and the size of the request where the server made several passes."""
        if (passes := self.iterations) and (len(passes) > 1 or passes[0].get("type") != "message"):
            reply = FORMATS["anthropic"].reply({"usage": to_builtins(self)})
            return reply.usage or _NOTHING, reply.context
        written, output = self.cache_creation_input_tokens or 0, self.output_tokens or 0
        hour = (self.cache_creation or _NO_DETAILS).ephemeral_1h_input_tokens or 0
        thinking = (self.output_tokens_details or _NO_DETAILS).thinking_tokens or 0
        searches = (self.server_tool_use or _NO_DETAILS).web_search_requests
        usage = Usage(
            self.input_tokens or 0,
            self.cache_read_input_tokens or 0,
            written,
            output,
            hour and min(hour, written),
            thinking and min(thinking, output),
            self.service_tier or "",
            self.speed or "",
            self.inference_geo or "",
            "",
            extras(web_searches=searches) if searches else (),
        )
        return usage, 0


class _Billed(Struct, rename="camel", gc=False):
    id: str | None = None
    request_id: str | None = None
    model: str = ""
    usage: _Counts | None = None


class _ModelCall(Struct, gc=False):
    source: Any = None
    sent: _Billed | bool | None = None
    came: _Billed | None = None


class _Total(Struct, rename="camel"):
    input_tokens: Tokens = 0
    cache_read_input_tokens: Tokens = 0
    cache_creation_input_tokens: Tokens = 0
    output_tokens: Tokens = 0
    cache_write_1h: Tokens = field(default=0, name="cacheCreationEphemeral1hInputTokens")

    def usage(self) -> Usage:
        cached = self.cache_read_input_tokens, self.cache_creation_input_tokens
        return Usage(self.input_tokens, *cached, self.output_tokens, self.cache_write_1h)


class _BilledLine(Struct, rename="camel", gc=False):
    type: str = ""
    subtype: Any = None
    uuid: str | None = None
    session_id: str | None = None
    request_session_id: str | None = None
    cwd: str | None = None
    timestamp: Any = None
    request_id: str | None = None
    message: _Billed | str | None = None
    attachment: _ModelCall | None = None
    model_usage: dict[str, _Total] | None = None
    start_time: Any = None


class ClaudeCodeCalls(CallReader):
    Line = _BilledLine
    unbilled = re.compile(rb'\{"parentUuid"[^{]*"type":"user","message":\{')  # the next line has a later time

    session: str = ""
    project: str = ""
    timestamp: Any = None  # the latest
    asked: str = ""  # the model of the side call that is under way
    last: Call | None = None  # more lines may repeat it, so it is not yet in `counted`
    said: _Billed | None = None  # what its line held
    forked: bool = False  # the next totals include the parent's, whose calls are not all in this file
    earlier: list[Call] = field(default_factory=list)  # counted only once there are totals to explain
    seen: set[int] = field(default_factory=set)
    counted: dict[str, list[int]] = field(default_factory=dict)  # tokens by class, for each model

    def read(self, lines: Iterable[_BilledLine]) -> Iterator[Call]:
        for line in lines:
            self.timestamp = line.timestamp or self.timestamp
            if line.type == "assistant":
                message = line.message
                if type(message) is _Billed and (call := self._call(line, message, message.model, "reply")):
                    yield call
            elif line.model_usage:
                yield from self._unlisted(line, line.model_usage)
            elif side := line.attachment:
                kind: CallKind = "summary" if side.source == "compact" else "side"
                if isinstance(side.sent, _Billed):
                    self.asked = side.sent.model
                elif side.came and (call := self._call(line, side.came, self.asked, kind)):
                    yield call
            elif line.subtype == "compact_boundary" and not (self.last or self.earlier or self.seen):
                self.forked = True

    def _call(self, line: _BilledLine, billed: _Billed, model: str, kind: CallKind) -> Call | None:
        if billed.usage is None or model == "<synthetic>":
            return None
        if (said := self.said) and billed.id == said.id and billed == said and len(billed.id or "") > _SHORT_ID:
            return None  # each block of a reply is a line
        (usage, context), last, self.said = billed.usage.billed(), self.last, billed
        id = billed.id or billed.request_id or line.uuid or ""  # a gateway may send no request id
        if 0 < len(id) <= _SHORT_ID:
            id = f"{id} {usage.prompt} "
            id = last.id if last and last.id.startswith(id) else f"{id}{line.timestamp}"
        if not (usage.input or usage.cache_read or usage.cache_write):
            return None
        if last is None:
            if not (self.earlier or self.seen):
                self.session, self.project = line.session_id or "", line.cwd or ""
                self.forked = self.forked or line.request_session_id not in (None, line.session_id)
            time = seconds(line.timestamp)
        elif not id or last.id != id:
            self.earlier.append(last)
            time = seconds(line.timestamp)
        elif last.usage == usage:
            return None
        else:
            time = last.time
        self.last = Call(id, time, model, None, usage, self.session, self.project, kind, context)
        return self.last

    def _count(self, call: Call) -> bool:
        """Add a call to those that the totals need not explain. False if it was among them."""
        mark = crc32(call.id.encode(errors="replace"))
        if call.id and mark in self.seen:
            return False
        self.seen.add(mark)
        for usage, model in call.usage.split(call.model):
            self.counted[model] = list(map(add, self.counted.get(model) or _NOTHING.counts, usage.counts))
        return True

    def _unlisted(self, line: _BilledLine, totals: dict[str, _Total]) -> Iterator[Call]:
        """What the session's totals hold beyond its own lines and its sub-agents'."""
        for earlier in filter(None, (*self.earlier, self.last)):
            self._count(earlier)
        self.earlier, self.last = [], None
        time, session = seconds(self.timestamp), self.session or line.session_id or ""
        spent: dict[str, Usage] = {}
        for name, total in totals.items():
            model = name.partition("[")[0]  # as in "claude-opus-4-6[1m]"
            spent[model] = spent.get(model, _NOTHING) + total.usage()
        if any(self._left(spent)):
            for call in self._calls_beside():
                in_totals = not (time and call.time) or call.time <= time + _LAST_WORDS
                if in_totals and self._count(call) and call.kind != "reply":
                    yield call  # it belongs to this conversation, which has no line for it
        for model, usage in list(self._left(spent)):
            id = f"{line.start_time or session} {model} {spent[model].prompt} {spent[model].output}"
            call = Call(id, time, model, None, usage, session, self.project, "side")
            self._count(call)
            if usage.prompt and not self.forked:
                yield from shared_out(call, -(-usage.prompt // _ORDINARY_PROMPT))
        self.forked = False

    def _left(self, spent: dict[str, Usage]) -> Iterator[tuple[str, Usage]]:
        counted = dict.fromkeys(spent, _NOTHING)
        for name, (fresh, read, written, output, hour, _) in self.counted.items():
            # The totals have the name that was asked for, and a reply the name that answered.
            model = max(spent, key=lambda each: (each == name, each in name or name in each, spent[each].prompt))
            counted[model] += Usage(fresh, read, written, output, hour)
        return ((model, left) for model in spent if (left := beyond(spent[model], counted[model])))

    def _calls_beside(self) -> Iterator[Call]:
        folder = Path(self.path).parent / Path(self.path).name.partition(".")[0] / "subagents"
        self.beside = str(folder.absolute())
        for file in sorted(folder.rglob("*.jsonl*")):
            with suppress(InputError, OSError):  # it is reported when it is read for itself
                yield from read_calls(str(file), ClaudeCodeCalls)
