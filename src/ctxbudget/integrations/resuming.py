"""Keeps an agent's own history short enough to be resumed without the proxy.

Behind the proxy an agent sees small usage and never compacts, so its history would outgrow what any provider takes.
Once it passes `AgentLimits.resumable`, the agent is made to compact, in the way that it responds to:

| Agent       | Is told                                    | Its summary is                               |
|-------------|--------------------------------------------|----------------------------------------------|
| Claude Code | that the request is too long               | our checkpoint, so the user's words stay     |
| Codex       | the history's real size, as `total_tokens` | the provider's; Codex keeps the user's words |

Input and output tokens are never changed, so the agent's own account of its cost stays true.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from ctxbudget import jsonio
from ctxbudget.checkpoint.markup import CHECKPOINT, NOTICE
from ctxbudget.engine.fitted import Fitted
from ctxbudget.integrations.exchange import Exchange
from ctxbudget.integrations.fitter import Fitter
from ctxbudget.integrations.refusals import error_body
from ctxbudget.jsonio import Json

MOST_REFUSALS = 2  # that go unanswered: the agent shows each as an error if it does not compact
SUMMARY_REQUEST = "Your task is to create a detailed summary of"

_LAST_STEP = (  # a checkpoint covers all but the newest step
    {"role": "assistant", "content": [{"type": "tool_use", "id": "last", "name": "last", "input": {}}]},
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "last", "content": "."}]},
)


class OwnAnswer(NamedTuple):
    status: int
    content_type: str
    body: bytes


class Shortener:
    def __init__(self) -> None:
        self._refused: dict[str, list[int]] = {}  # the sizes at which each conversation was refused

    async def answer(self, fitter: Fitter) -> OwnAnswer | None:
        """What to answer in place of sending a fitted request, if anything."""
        fitted = fitter.fitted
        if fitted is None or fitted.format.name != "anthropic":
            return None
        name, size = fitted.report.conversation or "", fitted.report.tokens_before
        if name in self._refused and (history := _to_summarize(fitted.given)):
            del self._refused[name]
            text = await _checkpoint(fitter, fitted, history)
            return _reply(fitted.given, f"<summary>\n{text}\n</summary>") if text else None
        sizes = self._refused.get(name, [])
        again = not sizes or (len(sizes) < MOST_REFUSALS and size > sizes[-1] * 1.1)
        if _too_long(fitted) and again and _mid_turn(fitted):
            self._refused[name] = [*sizes, size]
            message = "prompt is too long to be resumed without the proxy, so it is time to compact"
            return OwnAnswer(400, "application/json", error_body(message, "context_length_exceeded"))
        return None

    def reader(self, exchange: Exchange[Any]) -> Callable[[], Awaitable[bytes]]:
        """What reads the upstream's answer for the agent."""
        fitted = exchange.fitter.fitted
        if fitted is None or fitted.format.name != "openai-responses" or not _too_long(fitted):
            return exchange.read

        async def read() -> bytes:
            lines = await exchange.read()
            while not (exchange.ended or lines.endswith(b"\n")):
                lines += await exchange.read()
            return re.sub(rb'(?<!\\)("total_tokens":\s*)\d+', rb"\g<1>%d" % fitted.report.tokens_before, lines)

        return read


def _too_long(fitted: Fitted) -> bool:
    """Only a history that the proxy has shortened is the proxy's doing."""
    most = fitted.context.agent and fitted.context.agent.resumable
    return bool(most and fitted.sent is not fitted.given and fitted.report.tokens_before > most)


def _mid_turn(fitted: Fitted) -> bool:
    """The agent's side requests, which would not lead it to compact, end in words of their own."""
    items = (fitted.format.item(message) for message in reversed(fitted.format.messages(fitted.given)))
    return next((item.role for item in items if item.role != "system"), "") == "tool"


def _to_summarize(request: Json) -> list[Json] | None:
    """The messages of Claude Code's request for a summary, less the request itself."""
    messages = request["messages"]
    at = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=0)
    content = messages[at]["content"]
    blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
    if not (rest := [block for block in blocks if SUMMARY_REQUEST not in block.get("text", "")]):
        return list(messages[:at])
    return [*messages[:at], {**messages[at], "content": rest}] if len(rest) < len(blocks) else None


async def _checkpoint(fitter: Fitter, fitted: Fitted, history: list[Json]) -> str | None:
    """The checkpoint for a whole history, with any message of the user's that is too long to be inside it."""
    assert fitter.engine
    folded = await fitter.engine.afold({**fitted.given, "messages": [*history, *_LAST_STEP]}, fitted.context)
    items = [fitted.format.item(message) for message in folded.sent["messages"]]
    texts = [part.text for item in items if item.role == "user" for part in item.parts if part.kind == "text"]
    if not (checkpoint := next((text for text in texts if text.startswith(CHECKPOINT)), None)):
        return None
    await asyncio.to_thread(fitter.engine.state.respell, checkpoint, _as_claude_code_keeps_it(checkpoint))
    return _as_claude_code_keeps_it("\n\n".join(text for text in texts if not text.startswith(NOTICE)))


def _as_claude_code_keeps_it(text: str) -> str:
    """It would take these tags for those of its own instructions, and it closes up blank lines."""
    return re.sub(r"\n{3,}", "\n\n", re.sub(r"<(?=/?(?:summary|analysis)>)", "&lt;", text)).strip()


def _reply(request: Json, text: str) -> OwnAnswer:
    usage = {"input_tokens": 0, "output_tokens": 0}
    message = {"id": "msg_ctxbudget", "type": "message", "role": "assistant", "model": request["model"], "usage": usage}
    end = {"stop_reason": "end_turn", "stop_sequence": None}
    if not request.get("stream"):
        whole = {**message, **end, "content": [{"type": "text", "text": text}]}
        return OwnAnswer(200, "application/json", jsonio.dumps(whole))
    events: dict[str, Json] = {
        "message_start": {"message": {**message, "content": []}},
        "content_block_start": {"index": 0, "content_block": {"type": "text", "text": ""}},
        "content_block_delta": {"index": 0, "delta": {"type": "text_delta", "text": text}},
        "content_block_stop": {"index": 0},
        "message_delta": {"delta": end, "usage": usage},
        "message_stop": {},
    }
    frames = (
        b"event: %s\ndata: %s\n\n" % (kind.encode(), jsonio.dumps({"type": kind, **events[kind]})) for kind in events
    )
    return OwnAnswer(200, "text/event-stream", b"".join(frames))
