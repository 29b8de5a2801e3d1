"""The conversations in Claude Code's session logs. `claude_code_calls.py` reads what was billed.

One response is several lines that share `message.id`, with the results of its calls between them. A sub-agent is a
conversation of its own, and the copy of its messages in the parent's `progress` lines is left out. Recent versions log
the system prompt and tools.
"""

from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from ctxbudget.formats import FORMATS
from ctxbudget.formats.view import Item
from ctxbudget.jsonio import Json
from ctxbudget.logs import blocks
from ctxbudget.logs.blocks import typed
from ctxbudget.logs.calls import Call, seconds
from ctxbudget.logs.claude_code_calls import ClaudeCodeCalls
from ctxbudget.logs.reader import AgentReader, Hints
from ctxbudget.logs.transcript import Entry, Transcript

# In versions that do not log how an attachment was rendered: those that the model is shown, and where their text is.
_ATTACHED = {
    "deferred_tools_delta": "addedLines",
    "edited_text_file": "snippet",
    "hook_additional_context": "content",
    "mcp_instructions_delta": "addedBlocks",
    "queued_command": "prompt",
    "skill_listing": "content",
}
# The lines that come before a session's first message.
_OPENINGS = ("file-history-snapshot", "queue-operation", "api-request-route", "atis-latch", "permission-mode")
_SETTINGS = ("thinking", "output_config")


class _Kept(Struct, rename="camel"):
    anchor_uuid: str = ""
    uuids: list[str] = []


class _Compaction(Struct, rename="camel"):
    compacted_tool_ids: set[str] = set()
    preserved_messages: _Kept | None = None


class _Rendered(Struct):
    content: list[Json] | str = ""


class _Line(Struct, rename="camel"):
    type: str = ""
    subtype: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None
    session_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool = False
    timestamp: Any = None
    message: Any = None
    attachment: Json = {}
    rendered: list[_Rendered] | None = None
    rendered_role: str | None = None
    compact_metadata: _Compaction | None = None
    microcompact_metadata: _Compaction | None = None


class _Request(Struct, rename="camel"):
    shape_hash: str = ""
    shape: Json | None = None  # `system` and `tools`, as they were sent
    params: Json = {}


class _Tool(Struct):
    schema: Json


class _Snapshot(Struct, rename="camel"):
    system_prompt: list[str] = []
    tools: list[_Tool] | None = None


class _Response(Struct):
    content: list[Json] | str
    id: str | None = None
    model: str = ""
    usage: Any = None


@dataclass(slots=True)
class _Open:
    """A response that more lines may add to."""

    first: _Response
    timestamp: Any
    fixed: Json
    call: Call | None
    lines: list[Entry]
    after: list[Entry]


class _Thread:
    """The main agent, or one sub-agent."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self._open: _Open | None = None
        self._responses: set[str | None] = set()
        self._epoch = 0  # how many times the history was cut back
        self._places: dict[str, tuple[int, int, int]] = {}  # after each line: epoch, responses, length of the history
        self._entries: dict[str | None, Entry] = {}  # by line, since the last compaction
        self._kept: tuple[str, list[Entry]] = ("", [])  # what a compaction keeps, and the line that it follows
        self._snapshot: Json = {}

    def feed(self, line: _Line, call: Call | None, fixed: Json) -> None:
        if line.uuid in self._places:  # resuming a session can log a line again
            return
        if line.type == "assistant":
            self._response(line, call, fixed)
        elif line.type == "user":
            self._user(line)
        elif line.type == "attachment":
            self._attachment(line)
        elif line.subtype == "compact_boundary":
            self._compact((line.compact_metadata or _Compaction()).preserved_messages or _Kept())
        elif line.microcompact_metadata:
            self.close()
            self.transcript.clear_results(line.microcompact_metadata.compacted_tool_ids)
        if line.uuid:
            if line.uuid == self._kept[0]:
                self.transcript.add(*self._kept[1])
            pending = 1 + len(self._open.after) if self._open else 0
            self._places[line.uuid] = self._epoch, len(self._responses), len(self.transcript.history) + pending

    def _compact(self, kept: _Kept) -> None:
        self.close()
        self.transcript.rewrite([], "compaction")
        self._kept = kept.anchor_uuid, [self._entries[uuid] for uuid in kept.uuids if uuid in self._entries]
        self._epoch, self._entries = self._epoch + 1, {}

    def _response(self, line: _Line, call: Call | None, fixed: Json) -> None:
        response = typed(line.message, _Response)
        content = [blocks.text(response.content)] if isinstance(response.content, str) else response.content
        entry = self._entries[line.uuid] = self.transcript.entry({"role": "assistant", "content": content})
        if (current := self._open) and response.id and response.id == current.first.id:
            current.call = call or current.call
            current.lines.append(entry)
        elif response.model == "<synthetic>" or (response.id and response.id in self._responses):
            self._add(entry)
        else:
            self.close()
            self._open = _Open(response, line.timestamp, fixed, call, [entry], [])
            self._responses.add(response.id)

    def _user(self, line: _Line) -> None:
        entry = self._entries[line.uuid] = self.transcript.entry(typed(line.message, dict))
        epoch, responses, length = self._places.get(line.parent_uuid or "", (-1, 0, 0))
        if entry.item.role == "user" and epoch == self._epoch and responses < len(self._responses):
            self.close()  # the user went back to before a response, and took another way
            self.transcript.rewrite(self.transcript.history[:length], "edit")
        self._add(entry)

    def _attachment(self, line: _Line) -> None:
        kind = str(line.attachment.get("type"))
        if kind == "prompt_snapshot" and (snapshot := typed(line.attachment, _Snapshot)).tools is not None:
            system = list(map(blocks.text, snapshot.system_prompt))
            self._snapshot = {"system": system, "tools": [tool.schema for tool in snapshot.tools]}
        elif line.rendered:
            shown = [each.content for each in line.rendered]
            content = [block for each in shown for block in ([blocks.text(each)] if isinstance(each, str) else each)]
            role = "system" if line.rendered_role == "system" else "user"
            self._add(self.transcript.entry({"role": role, "content": content}))
        elif self._responses:  # earlier ones are part of the inferred fixed context
            found = line.attachment.get(_ATTACHED.get(kind, ""))
            texts = [each for each in (found if isinstance(found, list) else [found]) if isinstance(each, str)]
            if any(texts):
                self._add(self.transcript.entry(blocks.user(blocks.text("\n".join(texts)))))

    def _add(self, entry: Entry) -> None:
        if self._open:
            self._open.after.append(entry)
        else:
            self.transcript.add(entry)

    def close(self) -> None:
        if (response := self._open) is None:
            return
        self._open, transcript, answer = None, self.transcript, response.lines[0]
        if len(response.lines) > 1:
            parts = tuple([part for line in response.lines for part in line.item.parts])
            content = [block for line in response.lines for block in line.message["content"]]
            answer = Entry(Item("assistant", parts), blocks.assistant(*content))
        # The snapshot of a request's tools is logged after its response.
        body = {**self._snapshot, **response.fixed, "model": response.first.model}
        transcript.configure(body, None, omits_fixed="tools" not in body)
        if response.call:
            transcript.billed(response.call, [answer])
        else:
            transcript.billed(None, [answer], time=seconds(response.timestamp), failed=bool(response.first.usage))
        transcript.add(answer, *response.after)


class ClaudeCode(AgentReader):
    source = "claude-code"
    Calls = ClaudeCodeCalls
    side_files = r"/agent-[^/]+\.meta\.json$|/sessions-index\.json$|/[0-9a-f-]{36}/tool-results/|/memory/.*\.md$"

    def __init__(self, path: str, hints: Hints) -> None:
        super().__init__(path, hints)
        self._threads: dict[str, _Thread] = {}
        self._sidechains: dict[str | None, str] = {}  # each line's sub-agent, in versions that log no agent id
        self._shapes: dict[str, Json] = {}
        self._fixed: Json = {}  # of the request that is under way

    @staticmethod
    def recognises(record: Json) -> bool:
        kind = record.get("type")
        if kind in ("user", "assistant"):
            return isinstance(record.get("message"), dict)
        return kind in _OPENINGS or (kind is not None and ("parentUuid" in record or "leafUuid" in record))

    def follow(self, record: Json, calls: list[Call]) -> None:
        kind = record.get("type")
        if kind in ("api-request", "api-request-shape"):
            self._request(typed(record, _Request))
        elif "uuid" in record or kind in ("user", "assistant", "system"):
            line = typed(record, _Line)
            self._thread(line).feed(line, calls[0] if calls else None, self._fixed)

    def _request(self, request: _Request) -> None:
        if request.shape:
            FORMATS["anthropic"].header(request.shape, [])  # a bad one is this line's fault
            self._shapes[request.shape_hash] = request.shape
        settings = {key: request.params[key] for key in _SETTINGS if isinstance(request.params.get(key), dict)}
        self._fixed = self._shapes.get(request.shape_hash, {}) | settings

    def _thread(self, line: _Line) -> _Thread:
        agent = ""
        if line.is_sidechain:
            agent = line.agent_id or self._sidechains.get(line.parent_uuid) or line.uuid or "sidechain"
            self._sidechains[line.uuid] = agent
        if agent not in self._threads:
            session = line.session_id or self.name
            id, parent = (f"{session}/agent-{agent}", session) if agent else (session, None)
            self._threads[agent] = _Thread(Transcript(id, self.source, "anthropic", parent))
        return self._threads[agent]

    def transcripts(self) -> list[Transcript]:
        threads = list(self._threads.values()) or [self._thread(_Line())]
        for thread in threads:
            thread.close()
        return [thread.transcript for thread in threads]
