"""What a wire format provides: it reads a request into the view, and applies edits to the original objects.

No method changes its argument. An edit copies only what it must, and keeps unknown fields and cache markers.
A body or message of the wrong shape is an InputError; an unknown block is a part of kind "other".
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from ctxbudget.errors import InputError
from ctxbudget.formats.fields import array, as_object, without
from ctxbudget.formats.view import Header, Item, Reply
from ctxbudget.jsonio import Json

# A field of any format that suits one model and may be refused by another.
_TUNING = ("temperature", "top_p", "top_k", "presence_penalty", "frequency_penalty", "logit_bias")
_LEAST_BUDGET = 1024


def thinking_budget(tokens: int) -> int:
    """A thinking budget that leaves room for an answer within `tokens` of output; 0 if none is accepted."""
    return max(tokens // 2, _LEAST_BUDGET) if tokens > _LEAST_BUDGET else 0


class Format(ABC):
    name: str
    history_key: str  # the field that holds the message list
    header_keys: tuple[str, ...]  # every field that `header` reads

    def messages(self, request: Json) -> list[Any]:
        """The request's own message list, not a copy. A shorthand, such as a bare string, is spelled out."""
        if as_object(request, "a request").get(self.history_key) is None:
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

    @abstractmethod
    def with_result(self, message: Json, part: int, text: str, *, keep_media: bool) -> Json:
        """The message with `text` as the text of the result at `item(message).parts[part]`."""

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
        return {"model": model, self.history_key: []}

    @abstractmethod
    def tool_definition(self, name: str, description: str, parameters: Json) -> Json:
        """An entry for the request's `tools`."""

    @abstractmethod
    def endpoint(self, base_url: str, model: str, key: str | None) -> tuple[str, dict[str, str]]:
        """The URL and headers of a plain call."""

    @abstractmethod
    def reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def streamed_reply(self, events: Iterable[Json]) -> Reply: ...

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
        if not model or model == request.get("model"):
            return {**without(request, unwanted), self.history_key: messages}
        bare = [message for message in map(self.without_reasoning, messages) if message is not None]
        return {**without(request, {*unwanted, *tuned, *_TUNING}), "model": model, self.history_key: bare}
