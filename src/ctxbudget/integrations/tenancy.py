"""Whose state a request may use. An account is a digest of an upstream and a credential.

| Sent through         | Its account                                     | A name belongs to                  |
|----------------------|-------------------------------------------------|------------------------------------|
| the proxy            | each request's credential                       | the account                        |
| an SDK's client      | the key that it was wrapped with, even once     | the account                        |
|                      | that has rotated; another key is another one    |                                    |
| a plain HTTP client  | each request's credential                       | the first account that uses it     |
| a client with tenant | as above                                        | the tenant                         |
| `ctxbudget run`      | each request's credential                       | the local user                     |

A plain client has no credential until a request brings one, and facts must be pinned before that. `following.py` takes
a name that belongs to an account on to another one.
"""

import inspect
from collections import deque
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from ctxbudget.errors import ConfigError
from ctxbudget.integrations.calls import credentials, digest
from ctxbudget.lru import Lru
from ctxbudget.store import Scope

_KEYS = ("api_key", "auth_token", "_azure_ad_token", "aws_access_key")
_TOKEN_FUNCTIONS = ("_api_key_provider", "_azure_ad_token_provider")
# With one of these an SDK signs in by itself, and its tokens cannot be seen on their way.
_SIGN_INS = ("workload_identity", "credentials", "region", "aws_region", "_creds_state", "_bedrock_token_provider")


class Claim(NamedTuple):
    """What a request's sender and headers say about its owner, before its history is read."""

    scope: Scope
    account: str
    upstream: str  # state never follows a conversation to another one. For the local user, the run
    belongs_to: Literal["account", "first account", "tenant", "local user"] = "account"


class Owner:
    """The claims of one wrapped client and its copies."""

    def __init__(self, tenant: str | None, name: str | None) -> None:
        if not all(value is None or isinstance(value, str) for value in (tenant, name)):
            raise ConfigError("tenant and id must be text")
        self._tenant, self._name = tenant, name or ""
        self._sdk: Any = None
        self._own = self._usual = frozenset[str]()
        self._signs_in = False
        self._recent = deque[frozenset[str]](maxlen=8)  # a request may be on its way while the key is replaced
        self._fetched: Lru[str, bool] = Lru(4 << 20)
        self._functions: set[Callable[[], Any]] = set()

    def adopt(self, sdk: Any) -> None:
        """Take an SDK's client for the original, which its copies are told from."""
        self._sdk, self._own = sdk, _fixed_keys(sdk)
        self._usual = _standing_credentials(sdk)
        self._signs_in = not self._own and any(getattr(sdk, name, None) for name in _SIGN_INS)
        self._recent.append(self._own)
        for name in _TOKEN_FUNCTIONS:
            if function := getattr(sdk, name, None):
                setattr(sdk, name, noted := self._noting(function))
                self._functions.add(noted)

    def claim(self, url: Any, presented: frozenset[str], name: str, *, bearer: bool = True) -> Claim:
        """For a request to `url`. `bearer` is whether it has an Authorization header, where a sign-in's token goes."""
        if signature := next((each for each in presented if each.startswith("AWS4-")), None):
            # The key's id; the rest is new in every request.
            presented = frozenset([signature.partition("/")[0].rpartition("=")[2]])
        if self._sdk is not None and (self._is_own(presented) or (self._signs_in and bearer)):
            presented = self._own
        upstream = f"{url.scheme}://{url.host}:{url.port}"
        account, name = digest(upstream, presented), name or self._name
        if self._tenant is not None:
            return Claim(Scope(self._tenant, name), account, upstream, "tenant")
        return Claim(Scope(account, name), account, upstream, "first account" if self._sdk is None else "account")

    def claim_of(self, client: Any, name: str) -> Claim:
        """For the requests that a client will send: the wrapped one, a copy, or an SDK's that was given it."""
        if not hasattr(client, "default_headers"):
            return Claim(Scope(self._tenant or "", name or self._name), "", "", "tenant")
        functions = {getattr(client, each, None) for each in _TOKEN_FUNCTIONS} - {None, *self._functions}
        if functions and self._tenant is None:
            if self._sdk is None:
                return Claim(Scope("", name or self._name), "", "", "tenant")
            raise ConfigError("this client copy fetches its own access tokens, so its tenant is unknown: wrap it again")
        keys = _fixed_keys(client)
        presented = keys if self._sdk is not None and keys else keys | _standing_credentials(client)
        return self.claim(client.base_url, presented, name, bearer=not getattr(client, "api_key", None))

    def _is_own(self, presented: frozenset[str]) -> bool:
        if (keys := _fixed_keys(self._sdk)) != self._recent[-1]:
            self._recent.append(keys)
        if presented & self._own.union(*self._recent) or any(map(self._fetched.get, presented)):
            return True
        return not self._own and presented <= self._usual

    def _noting(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """A token function, sync or async, whose tokens are known as the original's."""

        def note(token: Any) -> Any:
            self._fetched.put(str(token), True, len(str(token)))
            return token

        async def later(token: Any) -> Any:
            return note(await token)

        return lambda: later(token) if inspect.isawaitable(token := function()) else note(token)


def _fixed_keys(client: Any) -> frozenset[str]:
    if any(getattr(client, name, None) for name in (*_TOKEN_FUNCTIONS, "workload_identity")):
        return frozenset()
    return frozenset(key for name in _KEYS if isinstance(key := getattr(client, name, None), str) and key)


def _standing_credentials(client: Any) -> frozenset[str]:
    """Those that an SDK's client adds to every request as a header or a query field, beside its key."""
    keys = {f"{prefix}{getattr(client, name, None)}" for name in _KEYS for prefix in ("", "Bearer ")}
    http = getattr(client, "_client", None)
    fields = (*(http.headers.items() if http else ()), *client.default_headers.items(), *client.default_query.items())
    return credentials([(name, value) for name, value in fields if isinstance(value, str) and value not in keys], "")
