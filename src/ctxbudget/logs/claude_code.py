"""Claude Code's session logs.

One response is several lines that share `message.id`, with the results of its calls between them; the last has the
final usage. The system prompt and tools are not logged. A sub-agent is a conversation of its own, and the copy of its
messages in the parent's `progress` lines is left out.
"""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from ctxbudget.formats.view import Item, Reply
from ctxbudget.jsonio import Json
from ctxbudget.logs import blocks
from ctxbudget.logs.blocks import typed
from ctxbudget.logs.transcript import Entry, Hints, Reader, Transcript, seconds

# The attachments that the model is shown, and the field that holds their text.
_ATTACHED = {
    "deferred_tools_delta": "addedLines",
    "edited_text_file": "snippet",
    "hook_additional_context": "content",
    "mcp_instructions_delta": "addedBlocks",
    "queued_command": "prompt",
    "skill_listing": "content",
}


class _Microcompaction(Struct, rename="camel"):
    compacted_tool_ids: set[str] = set()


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
    microcompact_metadata: _Microcompaction | None = None


class _Response(Struct):
    content: list[Json] | str
    id: str | None = None
    model: str = ""
    usage: Json | None = None


@dataclass(slots=True)
class _Open:
    """A response that more lines may add to."""

    first: _Response
    timestamp: Any
    reply: Reply
    lines: list[Entry]
    after: list[Entry] = field(default_factory=list)


class _Thread:
    """The main agent, or one sub-agent."""

    def __init__(self, transcript: Transcript) -> None:
        self.transcript = transcript
        self._open: _Open | None = None
        self._responses: set[str | None] = set()
        self._epoch = 0  # how many times the history was cut back
        self._places: dict[str, tuple[int, int, int]] = {}  # after each line: epoch, responses, length of the history

    def feed(self, line: _Line) -> None:
        if line.uuid in self._places:  # resuming a session can log a line again
            return
        if line.type == "assistant":
            self._response(line)
        elif line.type == "user":
            self._user(line)
        elif line.type == "attachment" and self._responses:  # earlier ones are part of the inferred fixed context
            self._attachment(line.attachment)
        elif line.subtype == "compact_boundary":
            self.close()
            self.transcript.rewrite([], "compaction")
            self._epoch += 1
        elif line.microcompact_metadata:
            self.close()
            self.transcript.clear_results(line.microcompact_metadata.compacted_tool_ids)
        if line.uuid:
            pending = 1 + len(self._open.after) if self._open else 0
            self._places[line.uuid] = self._epoch, len(self._responses), len(self.transcript.history) + pending

    def _response(self, line: _Line) -> None:
        response = typed(line.message, _Response)
        content = [blocks.text(response.content)] if isinstance(response.content, str) else response.content
        entry = self.transcript.entry({"role": "assistant", "content": content})
        read_usage, current = self.transcript.format.reply, self._open
        if current and response.id and response.id == current.first.id:
            if response.usage != current.first.usage and (reply := read_usage({"usage": response.usage})).context:
                current.reply = reply
            current.lines.append(entry)
        elif response.model == "<synthetic>" or (response.id and response.id in self._responses):
            self._add(entry)
        else:
            reply = read_usage({"usage": response.usage})
            self.close()
            self._open = _Open(response, line.timestamp, reply, [entry])
            self._responses.add(response.id)

    def _user(self, line: _Line) -> None:
        entry = self.transcript.entry(typed(line.message, dict))
        epoch, responses, length = self._places.get(line.parent_uuid or "", (-1, 0, 0))
        if entry.item.role == "user" and epoch == self._epoch and responses < len(self._responses):
            self.close()  # the user went back to before a response, and took another way
            self.transcript.rewrite(self.transcript.history[:length], "edit")
        self._add(entry)

    def _attachment(self, attachment: Json) -> None:
        content = attachment.get(_ATTACHED.get(str(attachment.get("type")), ""))
        texts = [each for each in (content if isinstance(content, list) else [content]) if isinstance(each, str)]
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
        self._open, transcript, reply = None, self.transcript, response.reply
        parts = tuple(part for line in response.lines for part in line.item.parts)
        content = (block for line in response.lines for block in line.message["content"])
        answer, id = Entry(Item("assistant", parts), blocks.assistant(*content)), response.first.id
        transcript.configure({"model": response.first.model}, None)
        key = f"{id} {response.timestamp} {reply.context}" if id else ""
        failed = reply.usage is not None and not reply.context
        transcript.request(reply, [answer], time=seconds(response.timestamp), key=key, failed=failed)
        transcript.add(answer, *response.after)


class ClaudeCode(Reader):
    def __init__(self, name: str, hints: Hints) -> None:
        super().__init__(name, hints)
        self._threads: dict[str, _Thread] = {}
        self._sidechains: dict[str | None, str] = {}  # each line's sub-agent, in versions that log no agent id

    @staticmethod
    def recognises(record: Json) -> bool:
        kind = record.get("type")
        if kind in ("user", "assistant"):
            return isinstance(record.get("message"), dict)
        return kind == "file-history-snapshot" or (kind is not None and ("sessionId" in record or "leafUuid" in record))

    def feed(self, record: Json) -> None:
        if "uuid" not in record and "message" not in record and record.get("type") != "system":
            return
        line = typed(record, _Line)
        agent = ""
        if line.is_sidechain:
            agent = line.agent_id or self._sidechains.get(line.parent_uuid) or line.uuid or "sidechain"
            self._sidechains[line.uuid] = agent
        if agent not in self._threads:
            session = line.session_id or self.name
            id, parent = (f"{session}/agent-{agent}", session) if agent else (session, None)
            self._threads[agent] = _Thread(Transcript(id, "claude-code", "anthropic", parent))
        self._threads[agent].feed(line)

    def finish(self) -> None:
        for thread in self._threads.values():
            thread.close()
            self.done.append(thread.transcript)
