"""`recall` and `remember` as plain functions. Frameworks make tools of those, from their signatures and docstrings."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ctxbudget.conversation import Conversation
from ctxbudget.engine.tools import require_text
from ctxbudget.errors import ConfigError, InputError
from ctxbudget.integrations.wrapping import conversations_of

_UNNAMED = "Error: this conversation has no name, so nothing can be remembered. State the fact in your reply instead."


class Tools(NamedTuple):
    recall: Callable[..., str]
    remember: Callable[..., str]


def tools_for(*clients: Any, name: str | None = None) -> Tools:
    """Return `recall` and `remember` as plain functions, to give to an agent framework as tools.

    With `recall` the model reads text that was cut, and with `remember` the model pins a fact. `clients` are wrapped
    clients or a `Conversation`; give both clients if the framework takes a sync and an async one. `name` is the value
    of the requests' `x-ctxbudget-conversation` header. If a wrapped client's conversation has neither `name` nor `id`,
    `recall` works and `remember` returns an error text.

    >>> recall, remember = tools_for(Conversation(window=128_000))
    >>> remember("colour", "The customer wants green.")
    'Remembered.'
    """

    def conversations() -> list[tuple[Conversation, bool]]:
        """Each with whether it can hold facts. They are found at each call, since a credential may be new."""
        return [
            each
            for client in clients
            for each in ([(client, True)] if isinstance(client, Conversation) else conversations_of(client, name))
        ]

    def recall(ref: str, query: str | None = None, page: int | None = None) -> str:
        """Read or search a tool result or earlier history that was cut to fit the context window.

        Args:
            ref: The reference that the cut result or the checkpoint gives.
            query: Show only the passages that hold this exact text.
            page: Counted from 1.
        """
        failure = InputError("nothing has been cut yet")
        for chat, _ in conversations():
            try:
                require_text(chat.engine.state, ref)
                return chat.recall(ref, page=page or 1, query=query)
            except InputError as error:
                failure = error
        return f"Error: {failure}"

    def remember(key: str, text: str) -> str:
        """Pin a decision or a fact so that it stays in view when older history is compacted.

        Args:
            key: A short name. Using it again replaces the fact.
            text: Empty to withdraw it.
        """
        answers = [chat.run_tool("remember", {"key": key, "text": text}) for chat, named in conversations() if named]
        return next(filter(None, answers), _UNNAMED)

    if not clients:
        raise ConfigError("tools_for takes the client that wrap returned, or a Conversation")
    conversations()  # a wrong client fails here, and not in the model's first call
    return Tools(recall, remember)
