"""Amazon Bedrock's Converse.

A content block has one key and no type. A cache marker is a block of its own. Bytes are base64 on the wire and raw in
boto3's arguments, where `modelId` names the model; on the wire only the URL does. A history with tool blocks needs its
`toolConfig`, and no tool choice forbids calls.
"""

from base64 import b64decode, b64encode
from mimetypes import types_map
from typing import Any
from urllib.parse import quote

from ctxbudget.errors import InputError
from ctxbudget.formats.anthropic import MAX_MARKERS, Anthropic, thinking_within
from ctxbudget.formats.base import Counted, Format, Path, signs
from ctxbudget.formats.fields import (
    as_object,
    as_text,
    binary,
    child,
    children,
    given,
    number,
    result,
    string,
    unknown,
    without,
)
from ctxbudget.formats.framing import AwsFrames
from ctxbudget.formats.streams import Decoder, Output
from ctxbudget.formats.view import Header, Item, Kind, Media, Part, Reply, Role, Tool, Usage
from ctxbudget.jsonio import Json, dumps, loads

_MODEL = r"/model/(?P<model>.+)"  # it may be an ARN, which has slashes
_OWN = "additionalModelRequestFields"  # the model's own options, such as Claude's `thinking`
_MARKER = "cachePoint"
_ROLES: dict[str, Role] = {"user": "user", "assistant": "assistant", "system": "system"}
_MEDIA: dict[str, Kind] = {"image": "image", "document": "file", "video": "audio", "audio": "audio"}
_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "messageStop")


class BedrockConverse(Format):
    name = "bedrock-converse"
    history_key = "messages"
    model_key = "modelId"
    header_keys = ("modelId", "model", "system", "toolConfig", "outputConfig", "promptVariables", _OWN)
    paths = (
        Path(_MODEL + "/converse", streams=False),
        Path(_MODEL + "/converse-stream", streams=True),
        Path(_MODEL + "/count-tokens", "count", streams=False),
    )
    signs = signs(
        field=f"modelId system toolConfig inferenceConfig outputConfig guardrailConfig {_OWN}",
        tool=f"toolSpec {_MARKER}",
        bare=f"text image document toolUse toolResult reasoningContent guardContent {_MARKER}",
    )
    framing = AwsFrames

    def needs_no_history(self, request: Json) -> bool:
        return request.get("promptVariables") is not None

    def wrote(self, first: Json) -> bool:
        return "stopReason" in first or bool(given(first, _EVENTS))

    def header(self, request: Json, leading: list[Json]) -> Header:
        tools, own = child(as_object(request, "a request"), "toolConfig"), child(request, _OWN)
        output, choice = child(request, "outputConfig"), child(tools, "toolChoice")
        thinking = string(child(own, "thinking"), "type")
        prompt = [{"role": "system", "content": request["system"]}] if request.get("system") else []
        forced = f"tool:{string(child(choice, 'tool'), 'name')}" if choice.get("tool") else "required"
        return Header(
            model=string(request, "modelId") or string(request, "model"),
            system=tuple(map(self.item, prompt + leading)),
            tools=tuple(_tool(entry) for entry in children(tools, "tools") if _MARKER not in entry),
            tool_choice=forced if _is_forced(tools) else "auto",
            response_schema=_response_schema(output),
            thinking=thinking,
            effort=string(output, "effort") or string(child(own, "output_config"), "effort"),
            settings=given(own, ("context_management",)) | given(request, ("promptVariables",)),
            demands_thinking=thinking == "enabled",
        )

    def item(self, message: Json) -> Item:
        named = string(as_object(message, "a message"), "role")
        if (role := _ROLES.get(named)) is None:
            raise InputError(f"a message's 'role' must be one of {', '.join(_ROLES)}, not {named[:40]!r}")
        parts, marker, reconfigures = [], None, False
        for block in children(message, "content"):
            if _MARKER in block:
                marker = block
                continue
            # The call and the result of a tool that the server runs are both in the assistant's message.
            parts.append(part := _inner_part(block) if named == "assistant" and _is_served(block) else _part(block))
            if part.kind == "result":
                role = "tool"
            reconfigures = reconfigures or (role == "system" and part.name in ("toolAddition", "toolRemoval"))
        return Item(role, tuple(parts), cache=marker, reconfigures=reconfigures)

    def user_message(self, text: str, cache: Any = None) -> Json:
        return {"role": "user", "content": [{"text": text}, *([cache] if cache else [])]}

    def with_result(self, message: Json, part: int, text: str, *, keep_media: bool) -> Json:
        self._expect_result(message, part)
        content = list(message["content"])
        index = [index for index, block in enumerate(content) if _MARKER not in block][part]
        old = content[index]["toolResult"]
        kept = [block for block in children(old, "content") if _inner_part(block).kind not in ("text", "document")]
        new = [{"text": text}] * bool(text) + kept * keep_media
        content[index] = {**content[index], "toolResult": {**old, "content": new}}
        return {**message, "content": content}

    def without_reasoning(self, message: Json) -> Json | None:
        content = children(as_object(message, "a message"), "content")
        kept = [block for block in content if "reasoningContent" not in block]
        if len(kept) == len(content):
            return message
        return {**message, "content": kept} if any(_MARKER not in block for block in kept) else None

    def output_limit(self, request: Json) -> int | None:
        return number(child(as_object(request, "a request"), "inferenceConfig"), "maxTokens") or None

    def with_output_limit(self, request: Json, tokens: int) -> Json:
        limit, own = self.output_limit(request), child(request, _OWN)
        limited = {**request, "inferenceConfig": {**child(request, "inferenceConfig"), "maxTokens": tokens}}
        thinking = thinking_within(child(own, "thinking"), tokens, limit)
        return {**limited, _OWN: {**own, "thinking": thinking}} if thinking else limited

    def summary_request(self, request: Json, messages: list[Any], max_tokens: int, model: str | None) -> Json:
        summary = self._redirected(request, messages, model, (), (_OWN, "outputConfig", "inferenceConfig"))
        tools = child(summary, "toolConfig")
        if summary["messages"] is not messages:  # a model that has no cache refuses a marker
            summary = _unmarked(summary)
        elif not _is_forced(tools):
            summary["messages"] = _marked(request, messages)
        unwanted = {"outputConfig": "textFormat", "inferenceConfig": "stopSequences"}
        for key, field in (unwanted | {"toolConfig": "toolChoice"} if _is_forced(tools) else unwanted).items():
            kept = without(child(summary, key), (field,))
            summary = {**summary, key: kept} if kept else without(summary, (key,))
        return self.with_output_limit(summary, max_tokens)

    def tool_definition(self, name: str, description: str, parameters: Json) -> Json:
        return {"toolSpec": {"name": name, "description": description, "inputSchema": {"json": parameters}}}

    def with_tools(self, request: Json, definitions: list[Json]) -> Json:
        return {**request, "toolConfig": super().with_tools(child(request, "toolConfig"), definitions)}

    def endpoint(self, base_url: str, model: str, key: str | None) -> tuple[str, dict[str, str]]:
        url = f"{base_url.rstrip('/')}/model/{quote(model, safe='')}/converse"
        return url, {"authorization": f"Bearer {key}"} if key else {}

    def counted(self, body: Json) -> Counted:
        held = child(as_object(body, "a request"), "input")
        if "invokeModel" not in held:
            return Counted(self, child(held, "converse"), lambda sent: {**body, "input": {"converse": sent}})
        try:
            inner = loads(b64decode(string(child(held, "invokeModel"), "body")))
        except ValueError:
            raise InputError("the 'body' to count is not base64") from None
        if "anthropic_version" not in as_object(inner, "the 'body' to count"):
            raise InputError("the 'body' to count is not in the anthropic format")
        return Counted(
            Anthropic(),
            inner,
            lambda sent: {**body, "input": {"invokeModel": {"body": b64encode(dumps(sent)).decode()}}},
        )

    def error_body(self, message: str, code: str) -> Json:
        return {"__type": "ValidationException", "message": message}

    def decoder(self, output: Output) -> Decoder:
        return _Decoder(output)


class _Decoder(Decoder):
    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._closing: Json = {}  # a whole response, or a stream's `messageStop` and `metadata`
        self._opaque: list[str] = []
        self._served = False

    def take(self, event: Json) -> None:
        if "contentBlockDelta" in event:
            self._note(child(child(event, "contentBlockDelta"), "delta"))
        elif "contentBlockStart" in event:
            self._note(child(child(event, "contentBlockStart"), "start"))
        elif "stopReason" in event or "usage" in event:
            self._closing = event
            for block in children(child(child(event, "output"), "message"), "content"):
                self._note(block)
        elif event.get("error") or event.get("message") or any(key.endswith("Exception") for key in event):
            self.error = event
        else:
            self._closing = self._closing | child(event, "messageStop") | child(event, "metadata")

    def _note(self, block: Json) -> None:
        """A block, or a piece of one."""
        self._served = self._served or _is_served(block)
        if given(block, ("text", "citationsContent", "toolUse", "reasoningContent")):
            part = _part(block)
            self.output.add(part.text, is_answer=part.kind == "text")
            self._opaque += [part.opaque] if part.opaque else []

    def reply(self) -> Reply:
        closing = self._closing
        usage = _usage(closing) if closing.get("usage") else None
        return Reply(
            usage=usage,
            context=usage.prompt if usage and not self._served else 0,
            model=string(child(child(closing, "trace"), "promptRouter"), "invokedModelId"),
            text=self.output.text,
            finished=self.error is None and closing.get("stopReason") in ("end_turn", "stop_sequence"),
            opaque=tuple(self._opaque),
            error=self.error,
        )


def _usage(closing: Json) -> Usage:
    counts = child(closing, "usage")
    write = number(counts, "cacheWriteInputTokens")
    hour = sum(
        number(detail, "inputTokens") for detail in children(counts, "cacheDetails") if detail.get("ttl") == "1h"
    )
    return Usage(
        input=number(counts, "inputTokens"),
        cache_read=number(counts, "cacheReadInputTokens"),
        cache_write=write,
        output=number(counts, "outputTokens"),
        cache_write_1h=min(hour, write),
        tier=string(child(closing, "serviceTier"), "type"),
        speed=string(child(closing, "performanceConfig"), "latency"),
    )


def _tool(entry: Json) -> Tool:
    spec = child(entry, "toolSpec")
    if not spec:
        return Tool(string(child(entry, "systemTool"), "name"), builtin=True, raw=entry)
    schema = child(child(spec, "inputSchema"), "json")
    return Tool(string(spec, "name"), string(spec, "description"), schema, bool(spec.get("strict")), raw=entry)


def _is_forced(tools: Json) -> bool:
    return bool(given(child(tools, "toolChoice"), ("any", "tool")))


def _response_schema(output: Json) -> Json | None:
    described = child(child(child(output, "textFormat"), "structure"), "jsonSchema")
    if not described:
        return None
    schema = as_object(loads(string(described, "schema")), "a response schema")
    return {"schema": schema, **given(described, ("name", "description"))}


def _is_served(block: Json) -> bool:
    """Of a block in the assistant's message."""
    return "toolResult" in block or child(block, "toolUse").get("type") == "server_tool_use"


def _part(block: Json) -> Part:
    if "toolUse" in block:
        call = child(block, "toolUse")
        return Part("call", as_text(call.get("input")), string(call, "name"), string(call, "toolUseId"))
    if "toolResult" in block:
        answer = child(block, "toolResult")
        content = map(_inner_part, children(answer, "content"))
        return result(content, string(answer, "toolUseId"), failed=answer.get("status") == "error")
    if "reasoningContent" in block:
        reasoning = child(block, "reasoningContent")
        shown = child(reasoning, "reasoningText") or reasoning  # a stream's pieces are not nested
        opaque = string(shown, "signature") or binary(reasoning, "redactedContent")
        return Part("reasoning", string(shown, "text"), opaque=opaque)
    if "type" in block:
        raise InputError("a content block in the bedrock-converse format has no 'type'")
    return _inner_part(block)


def _inner_part(block: Json) -> Part:
    """A block that may stand in a message or in a tool result."""
    if "text" in block:
        return Part("text", string(block, "text"))
    key = next(iter(block), "")
    if key == "json":
        return Part("text", as_text(block[key]))
    if key == "citationsContent":
        return Part("text", _joined(child(block, key)))
    if key == "searchResult":
        return Part("document", _joined(child(block, key)), string(child(block, key), "title"))
    if key == "guardContent":
        guarded = child(block, key)
        return _inner_part(child(guarded, "text")) if "text" in guarded else _attachment("image", guarded)
    return _attachment(key, block) if key in _MEDIA else unknown(block, key)


def _attachment(key: str, block: Json) -> Part:
    attached = child(block, key)
    source, name, extension = child(attached, "source"), string(attached, "name"), string(attached, "format")
    if text := string(source, "text") or _joined(source):
        return Part("document", "\n".join(filter(None, (string(attached, "context"), text))), name)
    mime = f"{key}/{extension}"
    if key == "document":
        mime = "text/markdown" if extension == "md" else types_map.get(f".{extension}", "")
    # Without citations, the model is given a document's text and no pictures of its pages.
    detail = "text" if key == "document" and not child(attached, "citations").get("enabled") else ""
    media = Media(binary(source, "bytes"), string(child(source, "s3Location"), "uri"), mime, detail)
    return Part(_MEDIA[key], name=name, media=media)


def _joined(owner: Json) -> str:
    return "\n".join(string(block, "text") for block in children(owner, "content"))


def _markers(*lists: list[Json]) -> int:
    return sum(_MARKER in block for blocks in lists for block in blocks)


def _contents(messages: list[Any]) -> list[list[Json]]:
    return [children(as_object(message, "a message"), "content") for message in messages]


def _marked(request: Json, messages: list[Any]) -> list[Any]:
    """`messages` with a cache marker before the last one, as for Anthropic, if the conversation marks its history."""
    contents = _contents(messages)
    if len(messages) < 2 or _markers(*contents[-2:]) or not _markers(*_contents(children(request, "messages"))):
        return messages
    fixed = children(request, "system"), children(child(request, "toolConfig"), "tools")
    if _markers(*fixed, *contents) >= MAX_MARKERS or not contents[-2] or "reasoningContent" in contents[-2][-1]:
        return messages
    return [*messages[:-2], {**messages[-2], "content": [*contents[-2], {_MARKER: {"type": "default"}}]}, messages[-1]]


def _unmarked(request: Json) -> Json:
    def bare(owner: Json, key: str) -> Json:
        blocks = children(owner, key)
        return {**owner, key: [block for block in blocks if _MARKER not in block]} if blocks else owner

    request = {**bare(request, "system"), "messages": [bare(message, "content") for message in request["messages"]]}
    tools = child(request, "toolConfig")
    return {**request, "toolConfig": bare(tools, "tools")} if tools else request
