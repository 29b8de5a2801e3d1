"""What a wire format provides: it reads a request into the view, and applies edits to the original objects.

No method changes its argument. An edit copies only what it must, and keeps unknown fields and cache markers.
A body or message of the wrong shape is an InputError; an unknown block is a part of kind "other".

A format's `signs` are what its requests may have and some other format's may not:

| Sign | Means |
|---|---|
| `field:KEY`, `tool:KEY`, `key:KEY` | The request, a tool or a message has this key |
| `role:ROLE`, `first:ROLE` | A message, or the first one, has this role; `role:none` is an item with only a type |
| `block:TYPE`, `block:TYPE=text` | A content block has this type, and holds text under the same word |
| `bare:KEY` | A content block with no type has this key |
| `call:typed`, `call:bare` | An entry of `tool_calls` has a type, or has none |
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote

from ctxbudget.errors import InputError
from ctxbudget.formats import joining
from ctxbudget.formats.fields import ARGUMENTS, array, as_object, as_text, blocks, cache_marker, without
from ctxbudget.formats.framing import Framing, ServerSentEvents
from ctxbudget.formats.streams import Decoder, Output
from ctxbudget.formats.view import Header, Item, Reply
from ctxbudget.jsonio import Json, loads

# A field of any format that suits one model and may be refused by another.
_TUNING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "logit_bias")
_LEAST_BUDGET = 1024


def thinking_budget(tokens: int) -> int:
    """A thinking budget that leaves room for an answer within `tokens` of output; 0 if none is accepted."""
    return max(tokens // 2, _LEAST_BUDGET) if tokens > _LEAST_BUDGET else 0


def error_body(message: str, code: str, kind: str = "invalid_request_error") -> Json:
    """An error in a shape that the SDKs of OpenAI, Anthropic and Google all read."""
    return {"type": "error", "error": {"type": kind, "code": code, "message": message}}


def signs(**words: str) -> frozenset[str]:
    """`signs(field="stop seed")` is `field:stop` and `field:seed`."""
    return frozenset(f"{kind}:{word}" for kind, listed in words.items() for word in listed.split())


class Path(NamedTuple):
    """The end of a URL's path, as a pattern. Its group `model`, if it has one, is the model's name."""

    pattern: str
    action: Literal["generate", "compact", "count"] = "generate"
    streams: bool | None = None  # None where the body says
    needs: str = ""  # where the path serves other formats too, a field that every body in this one has

    def find(self, path: str) -> re.Match[str] | None:
        return re.search(rf"(?:{self.pattern})\Z", path)


class Counted(NamedTuple):
    """The request within a body that asks for a count of tokens."""

    format: "Format"
    request: Json
    body_for: Callable[[Json], Json]  # the same body, about another request


class Endpoint(NamedTuple):
    format: "Format"
    path: Path
    model: str | None  # where the URL names it
    root: str  # the path that the server's API is under, less any version

    def streams(self, request: Json) -> bool:
        return self.format.streams(request) if self.path.streams is None else self.path.streams

    def summary_body(self, summary: Json, given: Json) -> Json:
        """A summary request as this endpoint takes it, beside the caller's request `given`."""
        in_url = [self.format.model_key] if self.model and self.format.model_key not in given else []
        summary = without(summary, in_url if self.path.streams is None else [*in_url, "stream"])
        if not given.get("stream") or self.format.asking_usage(given) is not given:
            return summary
        # A caller that streams may have timeouts, or an upstream, that allow nothing else.
        return summary | {key: given[key] for key in ("stream", "stream_options") if key in given}

    def summary_path(self, raw_path: str, model: str) -> str:
        """Where a summary request goes, beside a call of this percent-encoded path; to `model` if one is given."""
        if self.path.action == "compact":
            raw_path = raw_path.rstrip("/").rpartition("/")[0]
        if not model:
            return raw_path
        path = unquote(raw_path).rstrip("/")
        found = self.path.find(path) or self.format.paths[0].find(path)
        assert found is not None
        before, after = (quote(part, "/:@") for part in (path[: found.start("model")], path[found.end("model") :]))
        return before + quote(model, "@") + after


class Format(ABC):
    name: str
    history_key: str  # the field that holds the message list
    content_key = "content"  # and a message's content
    text_type = ""  # where a user's content may have to be one string, the type of a text block
    model_key = "model"
    header_keys: tuple[str, ...]  # every field that `header` reads
    paths: tuple[Path, ...]
    signs: frozenset[str]
    framing: type[Framing] = ServerSentEvents  # of a stream whose content type does not say
    splits_replies = False  # whether one reply goes back as several messages
    system_ends_turn = True  # no user message may follow a system message

    def needs_no_history(self, request: Json) -> bool:
        """Whether this is a request of this format though it has no message list."""
        return False

    def is_usual(self, model: Any, provider: str | None) -> bool:
        """Whether a body for this model and provider is in this format, when its shape does not tell."""
        return False

    @abstractmethod
    def wrote(self, first: Json) -> bool:
        """Whether a response, or the first event of a stream, is in this format."""

    def messages(self, request: Json) -> list[Any]:
        """The request's own message list, not a copy. A shorthand, such as a bare string, is spelled out."""
        if isinstance(messages := as_object(request, "a request").get(self.history_key), list):
            return messages
        if messages is None and not self.needs_no_history(request):
            raise InputError(f"a request in the {self.name} format needs '{self.history_key}'")
        return array(request, self.history_key)

    def lead(self, messages: list[Any]) -> int:
        """How many system and developer messages open the list."""
        for index, message in enumerate(messages):
            if as_object(message, "a message").get("role") not in ("system", "developer"):
                return index
        return len(messages)

    @abstractmethod
    def header(self, request: Json, leading: list[Json]) -> Header:
        """View the `header_keys` of a request, and its leading system messages."""

    @abstractmethod
    def item(self, message: Json) -> Item: ...

    @abstractmethod
    def user_message(self, text: str, cache: Any = None) -> Json:
        """A new user message, with the cache marker of some `Item.cache` if one is given."""

    def reply_message(self, text: str) -> Json:
        """A new message of the assistant's."""
        return {**self.user_message(text), "role": "assistant"}

    def content(self, message: Json) -> list[Json]:
        """A message's blocks."""
        return blocks(message, self.content_key, self.text_type or "text")

    def joined(self, first: Json, second: Json) -> Json | None:
        """One message for a message and the user's message after it. None unless the first has the user's role too."""
        if first.get("role") != "user":
            return None
        if self.text_type:
            return {**first, **second, "content": joining.as_one_text(first, second, self.text_type)}
        return {**first, **second, self.content_key: self.content(first) + self.content(second)}

    def without_ours(self, message: Json) -> Json:
        """A user's message less the checkpoint and the notices that were joined to it."""
        if isinstance(text := message.get(self.content_key), str):
            return {**message, self.content_key: joining.users_own(text)}
        content = []
        for block in self.content(message):
            if not isinstance(text := block.get("text"), str):
                content.append(block)
            elif own := joining.users_own(text):
                content.append({**block, "text": own})
        return {**message, self.content_key: content}

    def without_media(self, message: Json, text: str) -> Json:
        """A user's message with `text` in place of each image, file and recording that is not within a result."""
        (note,) = self.content(self.user_message(text))
        content = []
        for block in self.content(message):
            attached = any(part.media for part in self.item({**message, self.content_key: [block]}).parts)
            content.append({**note, **(cache_marker([block]) or {})} if attached else block)
        return {**message, self.content_key: content}

    def lasting(self, messages: Sequence[Json], items: Sequence[Item]) -> Iterator[tuple[int, Json]]:
        """What must be sent in place of these messages for tools and settings to stay as they left them.

        Each comes after the number of the message that it is, or that it was made from.
        """
        return ((at, messages[at]) for at, item in enumerate(items) if item.reconfigures)

    @abstractmethod
    def with_result(self, message: Json, part: int, text: str, *, keep_media: bool) -> Json:
        """The message with `text` as the text of the result at `item(message).parts[part]`."""

    def with_text(self, message: Json, part: int, text: str) -> Json:
        """The message with `text` as the text at `item(message).parts[part]`. Every format sends text as it is."""
        parts = self.item(message).parts
        old = parts[part].text
        alike = count(-sum(each.text == old for each in parts[:part]))

        def replaced(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: replaced(inner) for key, inner in value.items()}
            if isinstance(value, list | tuple):
                return [replaced(inner) for inner in value]
            if not isinstance(value, str):
                return value
            texts = [value] if value == old else joining.apart(value)
            return joining.GAP.join([text if each == old and not next(alike) else each for each in texts])

        return {key: replaced(value) for key, value in message.items()}

    def with_arguments(self, message: Json, part: int, text: str) -> Json:
        """The message with `text` as the arguments of the call at `item(message).parts[part]`.

        Every format has them in one field of the call, as a text or as an object, and they stay what they were.
        """
        parts = self.item(message).parts
        old = parts[part].text
        alike = count(-sum(each.kind == "call" and each.text == old for each in parts[:part]))

        def replaced(value: Any, key: str) -> Any:
            if key in ARGUMENTS:
                if as_text(value) != old or next(alike):
                    return value
                return text if isinstance(value, str) else loads(text)
            if isinstance(value, dict):
                return {name: replaced(inner, name) for name, inner in value.items()}
            return [replaced(inner, "") for inner in value] if isinstance(value, list | tuple) else value

        return {key: replaced(value, key) for key, value in message.items()}

    @abstractmethod
    def without_reasoning(self, message: Json) -> Json | None:
        """The message less its signed or encrypted reasoning; None if nothing else is in it.

        Apply it to every message of a range, since one may depend on the reasoning in another. A message that needs no
        change is returned itself.
        """

    @abstractmethod
    def output_limit(self, request: Json) -> int | None: ...

    @abstractmethod
    def with_output_limit(self, request: Json, tokens: int) -> Json:
        """The request with this output limit, and a thinking budget that is valid beside it."""

    @abstractmethod
    def summary_request(self, request: Json, messages: list[Any], max_tokens: int, model: str | None) -> Json:
        """A request for plain text about `messages`, for `model` if given, that shares `request`'s cached prefix.

        It keeps system prompt and tools, drops response format, stop sequences and forced tool choice, and is streamed
        only where the provider's SDK demands that.
        """

    def blank_request(self, model: str) -> Json:
        """The least request with an empty history, to which `summary_request` can be applied."""
        return {self.model_key: model, self.history_key: []}

    @abstractmethod
    def tool_definition(self, name: str, description: str, parameters: Json) -> Json:
        """An entry for the request's list of tools."""

    def with_tools(self, request: Json, definitions: list[Json]) -> Json:
        """The request with these tools after its own."""
        return {**request, "tools": [*array(request, "tools"), *definitions]}

    @abstractmethod
    def endpoint(self, base_url: str, model: str, key: str | None) -> tuple[str, dict[str, str]]:
        """The URL and headers of a plain call."""

    def streams(self, request: Json) -> bool:
        return bool(request.get("stream"))

    def counted(self, body: Json) -> Counted:
        """Read the body of a path whose action is "count"."""
        return Counted(self, body, lambda sent: sent)

    def error_body(self, message: str, code: str) -> Json:
        """An error of our own, as this format's clients read one."""
        return error_body(message, code)

    def refusing_overflow(self, request: Json) -> Json:
        """The request that is refused if it is too long, where the server would cut it and say nothing."""
        return request

    def asking_usage(self, request: Json) -> Json:
        """The request whose stream reports its usage; the same object if it already does."""
        return request

    def refuses_usage(self, error: str) -> bool:
        """Whether an error is about what `asking_usage` added."""
        return False

    @abstractmethod
    def decoder(self, output: Output) -> Decoder: ...

    def reply(self, body: Json) -> Reply:
        """Read a response that is not streamed. In most formats it is like a stream of one event."""
        return self.streamed_reply([body])

    def streamed_reply(self, events: Iterable[Json]) -> Reply:
        decoder = self.decoder(Output(keeps_text=True))
        for event in events:
            decoder.take(as_object(event, "a response"))
        return decoder.reply()

    def _expect_result(self, message: Json, part: int) -> None:
        parts = self.item(message).parts
        if not 0 <= part < len(parts) or parts[part].kind != "result":
            raise InputError(f"part {part} of the message is not a tool result")

    def _redirected(
        self, request: Json, messages: list[Any], model: str | None, dropped: Iterable[str], tuned: Iterable[str]
    ) -> Json:
        """`request` about `messages`, less the `dropped` fields and DSH's own.

        Another model shares no cache and cannot read this one's reasoning, so that goes too, with the `tuned` fields.
        """
        as_object(request, "a request")
        unwanted = {*dropped, "stream", "stream_options", *(key for key in request if key.startswith("dsh_"))}
        if not model or model == request.get(self.model_key):
            return {**without(request, unwanted), self.history_key: messages}
        bare = [message for message in map(self.without_reasoning, messages) if message is not None]
        return {**without(request, {*unwanted, *tuned, *_TUNING}), self.model_key: model, self.history_key: bare}
