"""What a wire format provides: it reads a request into the view, and applies edits to the original objects.

No method changes its argument. An edit copies only what it must, and keeps unknown fields and cache markers.
A body or message of the wrong shape is an InputError; an unknown block is a part of kind "other".
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from ctxbudget.formats.view import Header, Item, Reply
from ctxbudget.jsonio import Json


class Format(ABC):
    name: str
    history_key: str  # the field that holds the message list
    header_keys: tuple[str, ...]  # every field that `header` reads

    @abstractmethod
    def messages(self, request: Json) -> list[Any]:
        """The request's own message list, not a copy. A shorthand, such as a bare string, is spelled out."""

    @abstractmethod
    def lead(self, messages: list[Any]) -> int:
        """How many system and developer messages open the list."""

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
        """The message less its signed or encrypted reasoning; None if nothing else is in it."""

    @abstractmethod
    def output_limit(self, request: Json) -> int | None: ...

    @abstractmethod
    def with_output_limit(self, request: Json, tokens: int) -> Json:
        """The request with this output limit, and a thinking budget that is valid beside it."""

    @abstractmethod
    def summary_request(self, request: Json, messages: list[Any], max_tokens: int, model: str | None) -> Json:
        """A request for plain text about `messages`, for `model` if given, that shares `request`'s cached prefix.

        It keeps system prompt and tools, and drops streaming, response format, stop sequences and forced tool choice.
        """

    @abstractmethod
    def endpoint(self, base_url: str, model: str, key: str | None) -> tuple[str, dict[str, str]]:
        """The URL and headers of a plain call."""

    @abstractmethod
    def reply(self, body: Json) -> Reply: ...

    @abstractmethod
    def streamed_reply(self, events: Iterable[Json]) -> Reply: ...
