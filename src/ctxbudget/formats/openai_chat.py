"""OpenAI Chat Completions, and the many hosts that copy it.

Unsigned reasoning is never removed, because DeepSeek refuses a tool conversation without it. Signed reasoning comes in
three spellings: OpenRouter's `reasoning_details`, LiteLLM's `thinking_blocks`, and Google's `extra_content` on a call.
"""

from typing import Any

from ctxbudget.formats import openai_common as common
from ctxbudget.formats.base import Format, Path, signs, thinking_budget
from ctxbudget.formats.fields import (
    as_object,
    as_text,
    cache_marker,
    check_own,
    child,
    children,
    given,
    number,
    result,
    string,
    with_text,
    without,
)
from ctxbudget.formats.streams import Decoder, Output
from ctxbudget.formats.view import Header, Item, Media, Part, Reply
from ctxbudget.jsonio import Json

_SETTINGS = ("parallel_tool_calls", "verbosity", "web_search_options", "chat_template_kwargs", "documents")
_THINKING = ("thinking", "reasoning", "reasoning_effort")
_SIGNED = ("reasoning_details", "thinking_blocks")
_LIMITS = ("max_completion_tokens", "max_tokens")
_NOT_IN_SUMMARY = (
    *("response_format", "stop", "n", "prediction", "audio", "modalities", "logprobs", "top_logprobs", "logit_bias"),
    *("grammar", "json_schema", "guided_json", "guided_regex", "guided_choice", "structured_outputs"),
    *("context_management", "web_search_options"),
)


class OpenAIChat(Format):
    name = "openai-chat"
    history_key = "messages"
    text_type = "text"
    header_keys = (
        *("model", "tools", "functions", "tool_choice", "function_call", "response_format", "extra_body"),
        *_THINKING,
        *_SETTINGS,
    )
    paths = (Path(r"(?:/deployments/(?P<model>[^/]+))?/chat/completions"),)
    signs = signs(
        field="max_completion_tokens response_format stream_options reasoning_effort functions parallel_tool_calls "
        "stop n seed frequency_penalty",
        tool="function",
        role="tool developer function",
        first="system",
        key="tool_calls function_call reasoning_content reasoning_details name",
        call="typed",
        block="text image_url image_url=text input_audio input_audio=text file refusal=text video_url video_url=text "
        "document_url=text",
    )

    def wrote(self, first: Json) -> bool:
        return "choices" in first or "prompt_tokens" in child(first, "usage")

    def header(self, request: Json, leading: list[Json]) -> Header:
        request = {**as_object(request, "a request"), **child(request, "extra_body")}
        response_format, reasoning = child(request, "response_format"), child(request, "reasoning")
        settings = given(request, _SETTINGS)
        if response_format.get("type") == "json_object":
            settings["response_format"] = response_format
        settings |= given(child(request, "thinking"), ("clear_thinking",))  # GLM's switch for earlier turns' reasoning
        return Header(
            model=string(request, "model"),
            system=tuple(map(self.item, leading)),
            tools=tuple(map(common.tool, children(request, "tools") + children(request, "functions"))),
            tool_choice=common.tool_choice(request.get("tool_choice") or request.get("function_call")),
            response_schema=common.response_schema(response_format),
            thinking=string(child(request, "thinking"), "type") or _switch(reasoning),
            effort=string(request, "reasoning_effort") or string(reasoning, "effort"),
            settings=settings,
        )

    def item(self, message: Json) -> Item:
        role = common.role_of(as_object(message, "a message"))
        content = message.get("content")
        name = string(message, "name")
        cache = cache_marker([*children(message, "content"), message] if isinstance(content, list) else (message,))
        if role == "tool":
            id = string(message, "tool_call_id")
            if isinstance(content, list | tuple):
                return Item(role, (result(common.content_parts(message, "content"), id, name),), cache=cache)
            return Item(role, (Part("result", as_text(content), name, id),), cache=cache)
        parts = _assistant_parts(message) if role == "assistant" else common.content_parts(message, "content")
        if not isinstance(content, str):
            check_own(message, parts, self.name)
        return Item(role, tuple(common.parted(parts) if role == "user" else parts), name, cache=cache)

    def user_message(self, text: str, cache: Any = None) -> Json:
        return common.user_content(text, cache, "text")

    def with_result(self, message: Json, part: int, text: str, *, keep_media: bool) -> Json:
        self._expect_result(message, part)
        return with_text(message, "content", text, keep_media, common.block_part)

    def without_reasoning(self, message: Json) -> Json | None:
        if not any(part.opaque for part in self.item(message).parts):
            return message
        bare = without(message, _SIGNED)
        if message.get("reasoning_details"):
            bare.pop("reasoning", None)  # OpenRouter's copy of the signed text
        if isinstance(message.get("content"), list):
            bare["content"] = [block for block in message["content"] if not common.block_part(block).opaque] or None
        if message.get("tool_calls"):
            bare["tool_calls"] = [_unsigned(call) for call in message["tool_calls"]]
        return bare if any(part.kind != "reasoning" for part in self.item(bare).parts) else None

    def output_limit(self, request: Json) -> int | None:
        return next(filter(None, (number(as_object(request, "a request"), key) for key in _LIMITS)), None)

    def with_output_limit(self, request: Json, tokens: int) -> Json:
        keys = list(given(as_object(request, "a request"), _LIMITS))
        if not keys:  # OpenAI's reasoning models refuse max_tokens, and some other hosts know nothing else
            keys = ["max_completion_tokens" if common.names_openai_model(request) else "max_tokens"]
        limited = {**request, **dict.fromkeys(keys, tokens)}
        for key, budget in (("thinking", "budget_tokens"), ("reasoning", "max_tokens")):
            if number(child(request, key), budget) >= tokens:
                smaller = thinking_budget(tokens)
                limited = {**limited, key: {**request[key], budget: smaller}} if smaller else without(limited, (key,))
        return limited

    def summary_request(self, request: Json, messages: list[Any], max_tokens: int, model: str | None) -> Json:
        tuned = (*_THINKING, *_LIMITS, *common.CACHE_OPTIONS, "verbosity", "extra_body")
        summary = self._redirected(request, messages, model, _NOT_IN_SUMMARY, tuned)
        if summary.get("extra_body"):
            summary["extra_body"] = without(child(summary, "extra_body"), _NOT_IN_SUMMARY)
        return self.with_output_limit(common.asking_for_text(summary), max_tokens)

    def tool_definition(self, name: str, description: str, parameters: Json) -> Json:
        return common.function_tool(name, description, parameters)

    def endpoint(self, base_url: str, model: str, key: str | None) -> tuple[str, dict[str, str]]:
        return common.bearer_endpoint(base_url, "chat/completions", key)

    def asking_usage(self, request: Json) -> Json:
        options = request.get("stream_options") or {}
        if not request.get("stream") or not isinstance(options, dict) or options.get("include_usage"):
            return request
        return {**request, "stream_options": {**options, "include_usage": True}}

    def refuses_usage(self, error: str) -> bool:
        return "stream_options" in error or "include_usage" in error

    def decoder(self, output: Output) -> Decoder:
        return _Decoder(output)


class _Decoder(Decoder):
    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._counts: Json = {}
        self._opaque: list[str] = []
        self._model = self._id = self._finish = self._tier = ""
        self._answered, self._may_cut = True, False

    def take(self, event: Json) -> None:
        chunk = child(event, "chunk") or event  # the SDK's stream helper wraps each chunk
        self._model, self._id = string(chunk, "model") or self._model, string(chunk, "id") or self._id
        self._tier = string(chunk, "service_tier") or self._tier
        choice = next((choice for choice in children(chunk, "choices") if not choice.get("index")), {})
        counts = child(chunk, "usage") or child(child(chunk, "x_groq"), "usage") or child(choice, "usage")
        if counts:
            self._counts, self._may_cut = counts, chunk.get("system_fingerprint") == "fp_ollama"
        if chunk.get("error") or chunk.get("object") == "error":
            self.error = chunk
        elif choice.get("error"):
            self.error = {"error": choice["error"]}
        self._finish = string(choice, "finish_reason") or self._finish
        message = child(choice, "message") or child(choice, "delta")
        if len(message) == 1 and type(text := message.get("content")) is str:  # nearly every event of a stream
            self.output.add(text, is_answer=True)
            return
        self._answered = self._answered and not message.get("refusal")
        for part in _assistant_parts(message):
            self.output.add(part.name + part.text, is_answer=part.kind == "text")
            if part.opaque:
                self._opaque.append(part.opaque)
            self._answered = self._answered and part.kind != "call"

    def is_usage_only(self, event: Json) -> bool:
        return event.get("choices") == [] and bool(event.get("usage"))

    def reply(self) -> Reply:
        usage = common.usage(self._counts, "prompt_tokens", "completion_tokens", self._tier) if self._counts else None
        return Reply(
            usage=usage,
            context=usage.prompt if usage else 0,
            model=self._model,
            id=self._id,
            text=self.output.text,
            finished=self._answered and self.error is None and self._finish in ("stop", "eos", "end_turn"),
            opaque=tuple(self._opaque),
            error=self.error,
            may_cut=self._may_cut,
        )


def _switch(reasoning: Json) -> str:
    if reasoning.get("enabled") is False:
        return "disabled"
    return "enabled" if reasoning.get("enabled") or reasoning.get("max_tokens") else ""


def _assistant_parts(message: Json) -> list[Part]:
    parts = _reasoning_parts(message) + common.content_parts(message, "content")
    if refusal := string(message, "refusal"):
        parts.append(Part("text", refusal))
    if message.get("audio"):
        parts.append(Part("audio", media=Media(reference=string(child(message, "audio"), "id"))))
    for call in children(message, "tool_calls"):
        if signature := _signature(call):
            parts.append(Part("reasoning", opaque=signature))
        body = child(call, "function") or child(call, "custom")
        text = as_text(body.get("arguments", body.get("input")))
        parts.append(Part("call", text, string(body, "name"), string(call, "id")))
    if call := child(message, "function_call"):
        parts.append(Part("call", as_text(call.get("arguments")), string(call, "name")))
    return parts


def _reasoning_parts(message: Json) -> list[Part]:
    if message.get("reasoning_details") or message.get("thinking_blocks"):
        return [
            Part(
                "reasoning",
                string(block, "text") or string(block, "summary") or string(block, "thinking"),
                opaque=string(block, "signature") or string(block, "data"),
            )
            for block in children(message, "reasoning_details") or children(message, "thinking_blocks")
        ]
    text = message.get("reasoning_content") or message.get("reasoning")
    return [Part("reasoning", as_text(text))] if text else []


def _signature(call: Json) -> str:
    if "extra_content" not in call:
        return ""
    signature = string(child(child(call, "extra_content"), "google"), "thought_signature")
    return "" if signature == common.GEMINI_PLACEHOLDER else signature


def _unsigned(call: Json) -> Json:
    if not _signature(call):
        return call
    extra = call["extra_content"]
    google = {**extra["google"], "thought_signature": common.GEMINI_PLACEHOLDER}
    return {**call, "extra_content": {**extra, "google": google}}
