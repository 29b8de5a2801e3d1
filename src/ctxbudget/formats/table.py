"""The wire formats by name, and how to tell which one a body, a response or a URL has.

Each format lists its own paths and `signs`. A body's signs decide. Only a body that would suit several formats goes by
its provider and its model.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, unquote

from ctxbudget.errors import ConfigError, InputError
from ctxbudget.formats.anthropic import Anthropic
from ctxbudget.formats.base import Endpoint, Format
from ctxbudget.formats.bedrock_converse import BedrockConverse
from ctxbudget.formats.fields import as_object
from ctxbudget.formats.gemini import Gemini
from ctxbudget.formats.ollama import Ollama
from ctxbudget.formats.openai_chat import OpenAIChat
from ctxbudget.formats.openai_responses import OpenAIResponses
from ctxbudget.jsonio import Json

# Where nothing tells two formats apart, the earlier one is taken.
FORMATS: dict[str, Format] = {
    format.name: format
    for format in (OpenAIChat(), OpenAIResponses(), Anthropic(), Gemini(), BedrockConverse(), Ollama())
}

# Endpoints that run a model in no format of ours.
_UNFITTED = re.compile(
    r"(?:/completions?|/api/generate|/v\d/chat|/interactions|/threads(?:/[^/]+)?/runs|/messages/batches"
    r"|/model/(?!.*(?:embed|rerank|image|canvas|stability)).+/invoke(?:-with-response-stream)?"
    r"|:(?:streamG|g)enerateContent|:(?:streamR|r)awPredict)\Z"
)
_TOOL_WEIGHT = 100  # a tool's definition says more than any other field, which clients mix up


def get_format(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ConfigError(f"unknown format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name]


def detect_format(request: Json, provider: str | None = None, response: Any = None) -> Format:
    """The format of a request body. A short one can suit several, so give its decoded `response` if there is one."""
    as_object(request, "a request")
    found = [format for format in FORMATS.values() if request.get(format.history_key) is not None]
    found = found or [format for format in FORMATS.values() if format.needs_no_history(request)]
    if not found:
        raise InputError("not a model request: it has no 'messages', 'input' or 'contents'")
    first = response[0] if isinstance(response, list) and response else response
    found = [format for format in found if _wrote(format, first)] or found
    if len(found) > 1:
        found = _by_messages(_by_header(found, request), request)
    return next((format for format in found if format.is_usual(request.get("model"), provider)), found[0])


def suits(format: Format, messages: list[Any]) -> bool:
    """False if a message has a key that is a sign of another format, and that this one would pass over."""
    foreign = _foreign_keys(format)
    return not foreign or all(type(message) is not dict or foreign.isdisjoint(message) for message in messages)


@cache
def _foreign_keys(format: Format) -> frozenset[str]:
    signs = frozenset[str]().union(*(other.signs for other in FORMATS.values())) - format.signs
    rivals = any(other is not format and other.history_key == format.history_key for other in FORMATS.values())
    return frozenset(sign[4:] for sign in signs if rivals and sign.startswith("key:"))


def request_of(messages: list[Any]) -> Json:
    """The request that a bare message list stands for."""
    signs = set(_message_signs(messages))
    others = (format for format in FORMATS.values() if format.history_key != "messages")
    return {next((format.history_key for format in others if signs & format.signs), "messages"): messages}


def writer_of(first: Any, expected: Format) -> Format:
    """The format of a response, by its body or first event. A gateway may answer in another than `expected`."""
    return next((format for format in (expected, *FORMATS.values()) if _wrote(format, first)), expected)


@lru_cache(maxsize=256)
def endpoint_at(url_path: str) -> Endpoint | None:
    """What a path serves, if it takes a conversation in one of the formats."""
    path = _bare(url_path)
    for format in FORMATS.values():
        for known in format.paths:
            if found := known.find(path):
                root = quote(re.sub(r"/v\d\w*\Z", "", path[: found.start()]), "/:@")
                return Endpoint(format, known, found.groupdict().get("model"), root)
    return None


def unfitted_at(url_path: str) -> str | None:
    """The end of a path that runs a model in no format of ours, with no id in it."""
    found = _UNFITTED.search(_bare(url_path))
    return found and re.sub(r"/(threads|model)/.+/", r"/\1/ID/", found[0])


def _bare(url_path: str) -> str:
    return unquote(url_path.partition("?")[0]).rstrip("/")


def _wrote(format: Format, first: Any) -> bool:
    with suppress(InputError):
        return isinstance(first, dict) and format.wrote(first)
    return False


def _by_header(formats: list[Format], request: Json) -> list[Format]:
    fields = {f"field:{key}" for key, value in request.items() if value is not None}
    tools = {f"tool:{key}" for tool in _objects(request.get("tools")) for key in tool}
    votes = [len(fields & format.signs) + _TOOL_WEIGHT * bool(tools & format.signs) for format in formats]
    return [format for format, count in zip(formats, votes, strict=True) if count == max(votes)]


def _by_messages(formats: list[Format], request: Json) -> list[Format]:
    seen = set()
    for sign in _message_signs(request.get(formats[0].history_key)):
        if len(formats) == 1:
            break
        if sign not in seen:
            seen.add(sign)
            formats = [format for format in formats if sign in format.signs] or formats
    return formats


def _message_signs(messages: Any) -> Iterator[str]:
    for index, message in enumerate(_objects(messages)):
        role, content = message.get("role"), message.get("content")
        if role not in ("user", "assistant"):
            yield f"role:{role}" if role or not message.get("type") else "role:none"
            if index == 0:
                yield f"first:{role}"
        if len(message) > 2 or content is None:
            yield from (f"key:{key}" for key, value in message.items() if value is not None)
            yield from ("call:typed" if "type" in call else "call:bare" for call in _objects(message.get("tool_calls")))
        for block in _objects(content):
            if isinstance(kind := block.get("type"), str):
                yield f"block:{kind}=text" if kind != "text" and isinstance(block.get(kind), str) else f"block:{kind}"
            else:
                yield from (f"bare:{key}" for key in block)


def _objects(values: Any) -> list[Json]:
    return [value for value in values if isinstance(value, dict)] if isinstance(values, list | tuple) else []
