"""The wire formats by name, and how to tell which one a body or a URL has.

A body's own shape decides. Only a body that would suit two formats goes by its provider, and then by its model.
"""

import re
from typing import Any
from urllib.parse import unquote

from ctxbudget.errors import ConfigError, InputError
from ctxbudget.formats.anthropic import Anthropic
from ctxbudget.formats.base import Format
from ctxbudget.formats.fields import as_object
from ctxbudget.formats.gemini import Gemini
from ctxbudget.formats.openai_chat import OpenAIChat
from ctxbudget.formats.openai_responses import OpenAIResponses
from ctxbudget.jsonio import Json

FORMATS: dict[str, Format] = {
    format.name: format for format in (OpenAIChat(), OpenAIResponses(), Anthropic(), Gemini())
}

_PATHS = (
    ("openai-chat", r"(?:/deployments/(?P<model>[^/]+))?/chat/completions"),
    ("openai-responses", r"(?:/deployments/(?P<model>[^/]+))?/responses"),
    ("anthropic", r"(?:/v1|/anthropic|^)/messages"),
    ("anthropic", r"/anthropic/models/(?!count-tokens)(?P<model>[^/:]+):(?:streamRawPredict|rawPredict)"),
    ("gemini", r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+):(?:streamGenerateContent|generateContent)"),
)

# What only one of the two formats with `messages` has.
_CHAT, _ANTHROPIC = "openai-chat", "anthropic"
_FIELDS = dict.fromkeys(("system", "stop_sequences", "anthropic_version", "output_config", "betas"), _ANTHROPIC) | (
    dict.fromkeys(("max_completion_tokens", "response_format", "stream_options", "reasoning_effort"), _CHAT)
    | dict.fromkeys(("functions", "parallel_tool_calls", "stop", "n", "seed", "frequency_penalty"), _CHAT)
)
_BLOCKS = dict.fromkeys(
    ("tool_use", "tool_result", "image", "document", "search_result", "redacted_thinking", "compaction"), _ANTHROPIC
) | dict.fromkeys(("image_url", "input_audio", "file", "refusal", "document_url", "video_url"), _CHAT)
_CHAT_KEYS = ("tool_calls", "function_call", "reasoning_content", "reasoning_details", "name")
_CLAUDE_HOSTS = ("anthropic", "bedrock", "aws", "vertex", "google-vertex")


def get_format(name: str) -> Format:
    if not isinstance(name, str) or name not in FORMATS:
        raise ConfigError(f"unknown format {name!r}; the formats are {', '.join(FORMATS)}")
    return FORMATS[name]


def detect_format(request: Json, provider: str | None = None) -> Format:
    """The format of a request body."""
    if as_object(request, "a request").get("messages") is not None:
        return FORMATS[_by_header(request) or _by_messages(request["messages"]) or _by_route(request, provider)]
    if request.get("contents") is not None:
        return FORMATS["gemini"]
    if any(request.get(key) is not None for key in ("input", "previous_response_id", "conversation", "instructions")):
        return FORMATS["openai-responses"]
    if isinstance(request.get("prompt"), dict):
        return FORMATS["openai-responses"]
    raise InputError("not a model request: it has no 'messages', 'input' or 'contents'")


def format_for_path(url_path: str) -> tuple[Format, str | None] | None:
    """The format that a generation endpoint speaks, and the model if its URL names one. None for any other path."""
    path = unquote(url_path.partition("?")[0]).rstrip("/")
    for name, pattern in _PATHS:
        if found := re.search(pattern + r"\Z", path):
            return FORMATS[name], found.groupdict().get("model")
    return None


def _by_header(request: Json) -> str | None:
    tools = request.get("tools")
    for tool in tools if isinstance(tools, list | tuple) else ():
        if isinstance(tool, dict) and ("function" in tool or "input_schema" in tool):
            return _CHAT if "function" in tool else _ANTHROPIC
    return next((name for key, name in _FIELDS.items() if request.get(key) is not None), None)


def _by_messages(messages: Any) -> str | None:
    for index, message in enumerate(messages if isinstance(messages, list | tuple) else ()):
        if not isinstance(message, dict):
            break
        role, content = message.get("role"), message.get("content")
        # Anthropic takes system messages too, but never as the first.
        if role in ("tool", "developer", "function") or (role == "system" and index == 0):
            return _CHAT
        if (len(message) > 2 or content is None) and any(message.get(key) is not None for key in _CHAT_KEYS):
            return _CHAT
        if isinstance(content, list | tuple) and (found := _by_blocks(content)):
            return found
    return None


def _by_blocks(content: Any) -> str | None:
    for block in content:
        if isinstance(block, dict) and isinstance(kind := block.get("type"), str):
            if kind in _BLOCKS:
                return _BLOCKS[kind]
            if kind == "server_tool_use" or (kind == "thinking" and isinstance(block.get("thinking"), str)):
                return _ANTHROPIC
    return None


def _by_route(request: Json, provider: str | None) -> str:
    if provider == "anthropic":
        return _ANTHROPIC
    model = request.get("model")
    # A name such as "anthropic/claude-..." is a gateway's, and gateways speak Chat Completions.
    claude = isinstance(model, str) and "claude" in model.lower() and "/" not in model
    return _ANTHROPIC if claude and (not provider or provider in _CLAUDE_HOSTS) else _CHAT
