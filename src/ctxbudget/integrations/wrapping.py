"""`wrap`, and the names beside it."""

from typing import Any, TypeVar, cast

import httpx2

from ctxbudget.conversation import Conversation
from ctxbudget.errors import ConfigError
from ctxbudget.formats import FORMATS
from ctxbudget.integrations.gateway import Gateway
from ctxbudget.integrations.sdks import library_of, wrapped_copy, wrapping_of
from ctxbudget.integrations.tenancy import Owner

C = TypeVar("C")

# The SDKs' own figures: an HTTP client's usual five seconds would cut off a model.
_TIMEOUT = httpx2.Timeout(600, connect=5)
_LIMITS = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)


def wrap(client: C, **options: Any) -> C:
    """Return a copy of a client that fits every request to the context window and records usage.

    `client` is a sync or async `openai`, `anthropic`, `google-genai`, `ollama`, `httpx2` or `httpx` client, or boto3's
    `bedrock-runtime` client. The copy uses the original's connections, so closing either client closes both.

    The options are the arguments of `Conversation`, applied to each conversation that the client serves, and these:

    Args:
        id: The conversation's name, for requests with no `x-ctxbudget-conversation` header.
        conversation: An existing `Conversation` to send every request through.
        observe: If True, only count tokens and record usage; never edit a request.
        summarize: If False, compact without asking the model for a summary.

    >>> from openai import OpenAI
    >>> client = wrap(OpenAI(), window=128_000)
    """
    owner = Owner(options.pop("tenant", None), options.pop("id", None))
    return cast(C, wrapped_copy(client, Gateway(**options), owner))


def http_client(**options: Any) -> httpx2.Client:
    """Return a wrapped HTTP client, for SDKs and frameworks that accept one. The options are those of `wrap`.

    >>> from openai import OpenAI
    >>> client = OpenAI(http_client=http_client(window=128_000))
    """
    return wrap(httpx2.Client(timeout=_TIMEOUT, limits=_LIMITS), **options)


def async_http_client(**options: Any) -> httpx2.AsyncClient:
    """Return a wrapped async HTTP client, for SDKs and frameworks that accept one. The options are those of `wrap`.

    >>> from openai import AsyncOpenAI
    >>> client = AsyncOpenAI(http_client=async_http_client(window=128_000))
    """
    return wrap(httpx2.AsyncClient(timeout=_TIMEOUT, limits=_LIMITS), **options)


def conversation_of(client: Any, name: str | None = None) -> Conversation:
    """Return one of a wrapped client's conversations, to pin facts or to read reports and usage.

    `name` is the value of the requests' `x-ctxbudget-conversation` header. Without `name`, the result is the
    conversation that `wrap` was given as `id` or `conversation`. The conversation need not have made a request yet.

    >>> from openai import OpenAI
    >>> client = wrap(OpenAI())
    >>> conversation_of(client, "order-1042").pin("shipping", "The customer chose express delivery.")
    """
    for conversation, named in conversations_of(client, name):
        if named:
            conversation.engine.histories.expected = FORMATS.get(library_of(client).format or "")
            return conversation
    raise ConfigError(
        "this client's conversation has no name: pass id= to wrap, or call conversation_of(client, name) "
        "with the name that your requests send in the x-ctxbudget-conversation header"
    )


def conversations_of(client: Any, name: str | None) -> list[tuple[Conversation, bool]]:
    """The one named conversation, with True. With no name, an unnamed one for each credential that the client has."""
    if (found := wrapping_of(client)) is None:
        raise ConfigError(f"expected the client that wrap returned, not {type(client).__name__}")
    gateway = found.gateway
    if gateway.conversation:
        return [(gateway.conversation, True)]
    if name is not None and not isinstance(name, str):
        raise ConfigError(f"a conversation's name must be text, not {type(name).__name__}")
    claim = found.owner.claim_of(found.sender, name or "")
    if claim.scope.name:
        return [(gateway.pool.named(gateway.following.home(claim)), True)]
    return [(each, False) for each in gateway.unnamed(claim.scope.tenant if claim.account else None)]
