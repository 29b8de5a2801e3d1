"""Makes the copy of each library's client that `wrap` returns.

None of these libraries has a public way from a client to its HTTP client, or to its key. The private names that are
used in their place are all in this file and in `tenancy.py`, and `tests/integrations/test_sdks.py` fails if one moves.
"""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import httpx2

from ctxbudget.errors import ConfigError
from ctxbudget.integrations.clients import SIGN_AGAIN, Fitting, client_class
from ctxbudget.integrations.gateway import Gateway
from ctxbudget.integrations.tenancy import Owner

_WRAPPED = "_ctxbudget"


@dataclass(frozen=True, slots=True)
class Sender:
    """Another library's client, under the names by which an `Owner` reads OpenAI's and Anthropic's."""

    base_url: Any
    api_key: str | None
    credentials: bool = False  # it signs in by itself
    default_headers: Any = field(default_factory=dict)
    default_query: Any = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Wrapped:
    gateway: Gateway
    owner: Owner
    sender: Any  # what `Owner.claim_of` is asked about
    original: Any = None  # google-genai closes its connections when a client is collected


@dataclass(frozen=True, slots=True)
class Library:
    wrap: Callable[[Any, Gateway, Owner], Any]
    format: str | None  # if it speaks only one


def wrapped_copy(client: Any, gateway: Gateway, owner: Owner) -> Any:
    if wrapping_of(client):
        raise ConfigError("this client is wrapped already")
    return library_of(client).wrap(client, gateway, owner)


def library_of(client: Any) -> Library:
    modules = [f"{kind.__module__}." for kind in type(client).__mro__]
    found = (library for name, library in _LIBRARIES.items() for each in modules if each.startswith(name))
    return next(found, Library(_sdk_or_http, None))


def wrapping_of(client: Any) -> Wrapped | None:
    """What serves a wrapped client, a copy of one, or an SDK's client that was given a wrapped HTTP client."""
    if found := getattr(client, "__dict__", {}).get(_WRAPPED):
        return found  # type: ignore[no-any-return]
    http = client if isinstance(client, Fitting) else getattr(client, "_client", None)
    return Wrapped(http.gateway, http.owner, client) if isinstance(http, Fitting) else None


def _fitting(http: Any, gateway: Gateway, owner: Owner) -> Any:
    if (fitting := client_class(http)) is None:
        takes = "an openai, anthropic, google-genai, ollama, boto3 bedrock-runtime or httpx2 client"
        raise ConfigError(f"wrap takes {takes}, not {type(http).__name__}")
    return fitting(http, gateway, owner)


def _adopted(wrapped: Any, found: Wrapped) -> Any:
    found.owner.adopt(found.sender)
    setattr(wrapped, _WRAPPED, found)
    return wrapped


def _sdk_or_http(client: Any, gateway: Gateway, owner: Owner) -> Any:
    """An HTTP client, or an SDK that is built like OpenAI's and Anthropic's."""
    if not (hasattr(client, "with_options") and hasattr(client, "_client")):
        return _fitting(client, gateway, owner)
    wrapped = client.with_options(http_client=_fitting(client._client, gateway, owner))
    if hasattr(wrapped, "aws_secret_key"):
        wrapped.__class__ = _signing_again(wrapped.__class__)
    owner.adopt(wrapped)
    return wrapped


@cache
def _signing_again(kind: Any) -> type:
    """Anthropic's AWS clients sign a body before any HTTP client sees it. This one says how to sign an edited body."""

    def prepare(self: Any, request: Any) -> Any:
        request.extensions[SIGN_AGAIN] = lambda edited: kind._prepare_request(self, edited)
        return kind._prepare_request(self, request)

    return type(kind.__name__, (kind,), {"_prepare_request": prepare, "__module__": kind.__module__})


def _ollama(client: Any, gateway: Gateway, owner: Owner) -> Any:
    wrapped = copy.copy(client)
    http = wrapped._client = _fitting(getattr(client, "_client", client), gateway, owner)
    key = http.headers.get("authorization", "").removeprefix("Bearer ")
    return _adopted(wrapped, Wrapped(gateway, owner, Sender(http.base_url, key, default_headers=http.headers)))


def _google_genai(client: Any, gateway: Gateway, owner: Owner) -> Any:
    if not hasattr(client, "aio"):
        raise ConfigError("wrap takes google-genai's Client itself; the result has its own .aio and .models")
    api = client._api_client
    inner = {"httpx_client": api._httpx_client, "httpx_async_client": api._async_httpx_client}
    fitted = {name: _fitting(http, gateway, owner) for name, http in inner.items() if http is not None}
    options = api._http_options.model_copy(update=fitted)
    place = {"project": api.project, "location": api.location} if api.vertexai else {}
    secret = {"api_key": api.api_key} if api.api_key else {"credentials": api._credentials}
    wrapped = type(client)(vertexai=bool(api.vertexai), http_options=options, **place, **secret)
    sender = Sender(httpx2.URL(options.base_url), api.api_key, not api.api_key, options.headers or {})
    return _adopted(wrapped, Wrapped(gateway, owner, sender, client))


def _boto3(client: Any, gateway: Gateway, owner: Owner) -> Any:
    from ctxbudget.integrations.boto import fitted_copy, require_runtime

    require_runtime(client)
    credentials = client._get_credentials()  # the present key stands for any temporary ones that follow it
    keys = os.environ.get("AWS_BEARER_TOKEN_BEDROCK"), credentials and credentials.access_key
    sender = Sender(httpx2.URL(client.meta.endpoint_url), " ".join(filter(None, keys)))
    wrapped = fitted_copy(client, gateway, lambda name: owner.claim_of(sender, name))
    return _adopted(wrapped, Wrapped(gateway, owner, sender))


# By the start of the name of a module that defines the client's class, or one of its bases.
_LIBRARIES = {
    "anthropic.": Library(_sdk_or_http, "anthropic"),
    "google.genai.": Library(_google_genai, "gemini"),
    "ollama.": Library(_ollama, "ollama"),
    "botocore.": Library(_boto3, "bedrock-converse"),
}
