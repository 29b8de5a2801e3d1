"""Gemini's generateContent, on the Gemini API and on Vertex.

Every field may be spelled in camelCase or in snake_case, and an edit keeps the spelling that it finds. The arguments of
the Python SDK are read too: there, all but `model` and `contents` sits in `config`.
"""

from collections import Counter
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from ctxbudget.errors import InputError
from ctxbudget.formats.base import Counted, Format, Path, signs
from ctxbudget.formats.fields import (
    array,
    as_object,
    as_text,
    binary,
    child,
    children,
    given,
    kind_of,
    number,
    string,
    unknown,
    without,
)
from ctxbudget.formats.openai_common import GEMINI_PLACEHOLDER
from ctxbudget.formats.streams import Decoder, Output
from ctxbudget.formats.view import Header, Item, Media, Part, Reply, Role, Tool, Usage, extras
from ctxbudget.jsonio import Json, loads

_ROLES: dict[str, Role] = {
    "": "user",
    "user": "user",
    "model": "assistant",
    "assistant": "assistant",
    "function": "user",
    "tool": "user",
    "system": "system",
}
_PLACEHOLDERS = (GEMINI_PLACEHOLDER, "context_engineering_is_the_way_to_go")
_MODEL = r"/(?:models|tunedModels|endpoints)/(?P<model>[^/:]+)"
_MEDIA_KINDS = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}
_MEDIA_KINDS |= {"2": "image", "3": "video", "4": "audio", "5": "image"}  # older clients ask for enums as numbers
_MEDIA_DETAILS = {
    "promptTokensDetails": "input_{}_tokens",
    "toolUsePromptTokensDetails": "input_{}_tokens",
    "cacheTokensDetails": "cache_{}_read_tokens",
    "candidatesTokensDetails": "output_{}_tokens",
}
_STOP = ("STOP", "1")  # older clients ask for enums as numbers
_ANNOTATIONS = ("thought", "thoughtSignature", "thought_signature")
_NOT_IN_SUMMARY = (
    *("responseMimeType", "responseSchema", "responseJsonSchema", "responseFormat", "responseModalities"),
    *("stopSequences", "candidateCount", "responseLogprobs", "logprobs", "speechConfig", "imageConfig"),
    "continuationToken",
)


@lru_cache(maxsize=128)
def _snake(name: str) -> str:
    return "".join(f"_{letter.lower()}" if letter.isupper() else letter for letter in name)


def _both(*names: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*names, *map(_snake, names))))


def _key(owner: Json, name: str) -> str:
    """The spelling of a field that `owner` uses; camelCase if it has neither."""
    return name if owner.get(name) is not None or owner.get(_snake(name)) is None else _snake(name)


def _child(owner: Json, name: str) -> Json:
    return child(owner, _key(owner, name))


def _string(owner: Json, name: str) -> str:
    return string(owner, _key(owner, name))


def _number(owner: Json, name: str) -> int:
    return number(owner, _key(owner, name))


class Gemini(Format):
    name = "gemini"
    history_key = "contents"
    content_key = "parts"
    header_keys = _both(
        "model", "config", "systemInstruction", "tools", "toolConfig", "generationConfig", "cachedContent"
    )
    paths = (
        Path(_MODEL + ":generateContent", streams=False),
        Path(_MODEL + ":streamGenerateContent", streams=True),
        Path(_MODEL + ":countTokens", "count", streams=False),
    )
    signs = signs(key="parts")

    def wrote(self, first: Json) -> bool:
        return bool(given(first, _both("candidates", "usageMetadata")))

    def messages(self, request: Json) -> list[Any]:
        history = as_object(request, "a request").get("contents")
        if not isinstance(history, list):
            history = [history] if isinstance(history, str | dict) else super().messages(request)
        # The SDK takes the parts of one user turn in place of a list of turns.
        if history and not _is_turn(history[0]) and not _is_turn(history[-1]):
            return [_turn(history)]
        return history

    def header(self, request: Json, leading: list[Json]) -> Header:
        options = child(as_object(request, "a request"), "config") or request
        generation = child(request, _generation_key(request))
        thinking = _child(generation, "thinkingConfig")
        budget = thinking.get(_key(thinking, "thinkingBudget"))
        schema = _child(generation, "responseJsonSchema") or _child(generation, "responseSchema")
        instruction = options.get(_key(options, "systemInstruction"))
        prompt = [{**_turn(instruction), "role": "system"}] if instruction else []
        settings = {"mediaResolution": _string(generation, "mediaResolution")}
        settings["cachedContent"] = _string(options, "cachedContent")
        return Header(
            model=string(request, "model").removeprefix("models/"),
            system=tuple(map(self.item, prompt + leading)),
            tools=tuple(tool for group in _listed(options, "tools") for tool in _tools(group)),
            tool_choice=_tool_choice(options),
            response_schema={"schema": schema} if schema else None,
            thinking="" if budget is None else "disabled" if budget == 0 else "adaptive" if budget == -1 else "enabled",
            effort=_string(thinking, "thinkingLevel").lower(),
            settings={name: value for name, value in settings.items() if value},
            partial=bool(settings["cachedContent"]),
        )

    def item(self, message: Json) -> Item:
        message = _turn(message) if isinstance(message, str) else as_object(message, "a turn")
        named = string(message, "role")
        if (role := _ROLES.get(named.lower())) is None:
            raise InputError(f"a turn's 'role' must be user or model, not {named[:40]!r}")
        parts: list[Part] = []
        for block in _listed(message, "parts"):
            parts += _parts(block)
        for part in parts:
            if part.kind == "result":
                role = "tool"
        return Item(role, tuple(parts))

    def lead(self, messages: list[Any]) -> int:
        return 0  # the system prompt is never in the list

    def user_message(self, text: str, cache: Any = None) -> Json:
        return {"role": "user", "parts": [{"text": text}]}

    def reply_message(self, text: str) -> Json:
        return {**self.user_message(text), "role": "model"}

    def content(self, message: Json) -> list[Json]:
        return _listed(message, "parts")

    def joined(self, first: Json, second: Json) -> Json | None:
        first = _turn(first)
        return super().joined({**first, "role": string(first, "role").lower() or "user"}, _turn(second))

    def with_result(self, message: Json, part: int, text: str, *, keep_media: bool) -> Json:
        self._expect_result(message, part)
        content = list(_listed(message, "parts"))
        index = [index for index, block in enumerate(content) for _ in _parts(block)][part]
        key = _key(content[index], "functionResponse")
        old = content[index][key]
        new = {**(old if keep_media else without(old, ("parts",))), "response": _response(old.get("response"), text)}
        content[index] = {**content[index], key: new}
        return {**message, "parts": content}

    def without_reasoning(self, message: Json) -> Json | None:
        if not any(part.kind == "reasoning" for part in self.item(message).parts):
            return message
        kept = []
        for block in _listed(message, "parts"):
            bare = without(block, _ANNOTATIONS[1:])
            if _child(block, "functionCall"):
                signed = _key(block, "thoughtSignature")
                kept.append({**bare, signed: GEMINI_PLACEHOLDER} if block.get(signed) else block)
            elif not block.get("thought") and _parts(bare):
                kept.append(bare)
        return {**message, "parts": kept} if kept else None

    def output_limit(self, request: Json) -> int | None:
        return _number(child(as_object(request, "a request"), _generation_key(request)), "maxOutputTokens") or None

    def with_output_limit(self, request: Json, tokens: int) -> Json:
        key = _generation_key(as_object(request, "a request"))
        generation = child(request, key)
        field = _key(generation, "maxOutputTokens")
        if field not in generation and key != "generationConfig":
            field = _snake(field)
        generation = {**generation, field: tokens}
        thinking = _child(generation, "thinkingConfig")
        if _number(thinking, "thinkingBudget") >= tokens:  # thoughts come out of the limit; 512 suits every model
            smaller = {**thinking, _key(thinking, "thinkingBudget"): max(tokens // 2, 512)}
            generation[_key(generation, "thinkingConfig")] = smaller
        return {**request, key: generation}

    def summary_request(self, request: Json, messages: list[Any], max_tokens: int, model: str | None) -> Json:
        summary = self._redirected(request, messages, model, (), ())
        moved = bool(model) and model != request.get("model")
        forced = _tool_choice(child(request, "config") or request) not in ("auto", "none")
        dropped = _both(*_NOT_IN_SUMMARY, *["thinkingConfig"] * moved, *["toolConfig"] * forced)
        key = _generation_key(request)
        summary = {**without(summary, dropped), key: without(child(request, key), dropped)}
        return self.with_output_limit(summary, max_tokens)

    def tool_definition(self, name: str, description: str, parameters: Json) -> Json:
        declaration = {"name": name, "description": description, "parametersJsonSchema": parameters}
        return {"functionDeclarations": [declaration]}

    def endpoint(self, base_url: str, model: str, key: str | None) -> tuple[str, dict[str, str]]:
        root = base_url.rstrip("/")
        if "/v1" not in root.partition("//")[2]:
            root += "/v1beta"
        url = f"{root}/models/{quote(model.removeprefix('models/'), safe='@')}:generateContent"
        return url, {"x-goog-api-key": key} if key else {}

    def counted(self, body: Json) -> Counted:
        key = _key(as_object(body, "a request"), "generateContentRequest")
        if body.get(key) is None:
            return super().counted(body)
        return Counted(self, child(body, key), lambda sent: {**body, key: sent})

    def decoder(self, output: Output) -> Decoder:
        return _Decoder(output)


class _Decoder(Decoder):
    def __init__(self, output: Output) -> None:
        super().__init__(output)
        self._counts: Json = {}
        self._opaque: list[str] = []
        self._model = self._id = self._finish = ""
        self._calls, self._queries = False, 0

    def take(self, event: Json) -> None:
        self._model, self._id = _string(event, "modelVersion") or self._model, _string(event, "responseId") or self._id
        latest = _child(event, "usageMetadata")
        self._counts = latest if _number(latest, "promptTokenCount") else self._counts
        candidate = next((one for one in children(event, "candidates") if not one.get("index")), {})
        self._finish = as_text(candidate.get(_key(candidate, "finishReason"))) or self._finish
        grounding = _child(candidate, "groundingMetadata")
        if isinstance(queries := grounding.get(_key(grounding, "webSearchQueries")), list):
            self._queries = sum(map(bool, queries)) or self._queries
        for block in children(child(candidate, "content"), "parts"):
            for part in _parts(block):
                self.output.add(part.text, is_answer=part.kind == "text")
                self._opaque += [part.opaque] if part.opaque else []
                self._calls = self._calls or part.kind == "call"
        self.error = event if event.get("error") else self.error

    def reply(self) -> Reply:
        by_prompt = self._model.startswith(("gemini-1", "gemini-2"))  # later models bill each search
        searches = min(self._queries, 1) if by_prompt else self._queries
        return Reply(
            usage=billed(self._counts, searches) if self._counts else None,
            context=_number(self._counts, "promptTokenCount"),
            model=self._model,
            id=self._id,
            text=self.output.text,
            finished=self._finish in _STOP and self.error is None and not self._calls,
            opaque=tuple(self._opaque),
            error=self.error,
        )


def _generation_key(request: Json) -> str:
    return "config" if request.get("config") is not None else _key(request, "generationConfig")


def _listed(owner: Json, key: str) -> list[Json]:
    """A list of objects, which the API also takes as a single one."""
    return [owner[key]] if isinstance(owner.get(key), dict) else children(owner, key)


def _is_turn(value: Any) -> bool:
    return isinstance(value, dict) and ("parts" in value or "role" in value)


def _turn(value: Any) -> Json:
    """A turn, from itself, a text, a part, or a list of texts and parts."""
    if _is_turn(value):
        return as_object(value, "a turn")
    values = value if isinstance(value, list | tuple) else [value]
    if any(map(_is_turn, values)):
        raise InputError("a list of parts holds a whole turn")
    return {"role": "user", "parts": [{"text": one} if isinstance(one, str) else one for one in values]}


def _standard(base64: str) -> str:
    """The SDK writes bytes in the URL-safe alphabet, and the server in the standard one."""
    return base64.replace("-", "+").replace("_", "/")


def _parts(block: Json) -> list[Part]:
    signed = "thoughtSignature" in block or "thought_signature" in block
    signature = signed and (binary(block, "thoughtSignature") or binary(block, "thought_signature"))
    opaque = _standard(signature) if signature and signature not in _PLACEHOLDERS else ""
    if block.get("text") is not None:
        text = string(block, "text")
        if block.get("thought"):
            return [Part("reasoning", text, opaque=opaque)]
        shown = [Part("text", text)] if text else []
    elif call := child(block, "functionCall") or child(block, "function_call"):
        shown = [Part("call", as_text(call.get("args")), string(call, "name"), string(call, "id"))]
    elif answer := child(block, "functionResponse") or child(block, "function_response"):
        shown = [_result(answer)]
    else:
        shown = [_attachment(block)] if given(block, without(block, _ANNOTATIONS)) else []
    return [Part("reasoning", opaque=opaque), *shown] if opaque else shown


def _attachment(block: Json) -> Part:
    file = _child(block, "inlineData") or _child(block, "fileData")
    if not file:
        if "type" in block:
            raise InputError("a part in the gemini format has no 'type'")
        shown = given(block, without(block, _ANNOTATIONS))
        return unknown(shown, next(iter(shown), ""))
    mime, detail = _string(file, "mimeType"), string(_child(block, "mediaResolution"), "level")
    media = Media(_standard(binary(file, "data")), _string(file, "fileUri"), mime, detail)
    return Part(kind_of(mime), name=_string(file, "displayName"), media=media)


def _result(answer: Json) -> Part:
    response = answer.get("response")
    failed = isinstance(response, dict) and bool(response.get("error"))
    nested = tuple(map(_attachment, children(answer, "parts"))) if "parts" in answer else ()
    return Part("result", as_text(response), string(answer, "name"), string(answer, "id"), failed, nested=nested)


def _response(old: Any, text: str) -> Json:
    """The object that carries `text` in place of `old`: the text's own if it is one, or else a wrapper."""
    try:
        value = loads(text) if text.startswith("{") else text
    except InputError:
        value = text
    if isinstance(value, dict):
        return value
    return {"error" if isinstance(old, dict) and old.get("error") else "output": text}


def _tools(group: Json) -> list[Tool]:
    key = _key(group, "functionDeclarations")
    declared = [
        Tool(
            string(one, "name"),
            string(one, "description"),
            _child(one, "parametersJsonSchema") or child(one, "parameters") or None,
            raw=one,
        )
        for one in _listed(group, key)
    ]
    builtin = given(group, without(group, (key,)))
    return declared + [Tool(name, builtin=True, raw={name: value}) for name, value in builtin.items()]


def _tool_choice(options: Json) -> str:
    calling = _child(_child(options, "toolConfig"), "functionCallingConfig")
    mode, names = as_text(calling.get("mode")).upper(), array(calling, _key(calling, "allowedFunctionNames"))
    if mode in ("ANY", "2"):
        return f"tool:{names[0]}" if len(names) == 1 else "required"
    return "none" if mode in ("NONE", "3") else "auto"


def billed(counts: Json, searches: int = 0) -> Usage:
    """All that a `usageMetadata` object bills."""
    media = Counter[str]()
    for key, name in _MEDIA_DETAILS.items():
        for detail in children(counts, _key(counts, key)):
            if kind := _MEDIA_KINDS.get(as_text(detail.get("modality")).upper()):
                media[name.format(kind)] += _number(detail, "tokenCount")
    prompt, thoughts = _number(counts, "promptTokenCount"), _number(counts, "thoughtsTokenCount")
    read = min(_number(counts, "cachedContentTokenCount"), prompt)
    tier = as_text(counts.get(_key(counts, "serviceTier")) or counts.get(_key(counts, "trafficType")) or "")
    return Usage(
        input=prompt - read + _number(counts, "toolUsePromptTokenCount"),
        cache_read=read,
        output=_number(counts, "candidatesTokenCount") + thoughts,
        reasoning=thoughts,
        tier="" if tier == "1" else tier,
        extras=extras(**media, web_searches=searches),
    )
