"""Read a response in whatever form a caller holds it: a body, an SDK object, stream events or event-stream text.

A stream that was cut gives what it has.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from ctxbudget.errors import InputError
from ctxbudget.formats.base import Format
from ctxbudget.formats.fields import wrong
from ctxbudget.formats.view import Reply
from ctxbudget.jsonio import MAX_BYTES, TOO_LARGE, loads, plain


def read_reply(format: Format, response: Any) -> Reply:
    value = decoded(response)
    if isinstance(value, dict):
        reply = format.reply(value)
        # google-genai continues a long reply in further requests, and adds up their prompts.
        first = getattr(response, "initial_prompt_token_count", None)
        return replace(reply, context=first) if isinstance(first, int) else reply
    if not isinstance(value, list):
        wrong("a response", "a JSON body, an SDK object, stream events or event-stream text", value)
    return format.streamed_reply(value)


def decoded(response: Any) -> Any:
    """A body as a dict, a stream as a list of its events, and other text as it is."""
    if isinstance(response, bytes | bytearray | memoryview):
        response = str(response, "utf-8-sig", "replace")
    if isinstance(response, str):
        return _parsed(response.lstrip())
    if isinstance(response, Iterable) and not isinstance(response, Mapping) and not hasattr(response, "model_dump"):
        # Beside each chunk, OpenAI's stream helper holds a snapshot of the whole reply so far.
        events: list[Any] = [getattr(event, "chunk", event) for event in response]
        if events and all(isinstance(event, bytes) for event in events):
            return decoded(b"".join(events))
        return [plain(event) for event in events]
    return plain(response)


def _parsed(text: str) -> Any:
    if len(text) > MAX_BYTES:
        raise InputError(f"a response is {TOO_LARGE}")
    if any(field.startswith(text[: len(field)]) for field in ("data:", "event:", "id:", "retry:", ":")):
        return _events(text)
    try:
        return loads(text)
    except InputError:
        return _whole_elements(text) if text.startswith("[") else text


def _whole_elements(text: str) -> Any:
    """What arrived of a stream that is sent as one JSON array."""
    events: list[Any] = []
    decode, rest = json.JSONDecoder().raw_decode, 1
    while (start := text.find("{", rest)) >= 0 and not text[rest:start].strip(", \t\r\n"):
        try:
            event, rest = decode(text, start)
        except (ValueError, RecursionError):
            return events
        events.append(event)
    return events or text


def _events(text: str) -> list[Any]:
    import httpx2

    response = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream"},
        content=text.encode(errors="replace") + b"\n\n",  # a saved stream often lacks its last blank line
        request=httpx2.Request("POST", "/"),
    )
    events = []
    for event in httpx2.EventSource(response, max_event_size=None):
        try:
            data = loads(event.data)
        except InputError:  # "[DONE]", a keep-alive, or the event in which the stream was cut
            data = event.data
        if event.event == "error" and not (isinstance(data, dict) and data.get("error")):
            events.append({"type": "error", "error": data})
        elif isinstance(data, dict):
            events.append(data)
    return events
