"""Whose state a wrapped client's request may use.

| Client                | Its account                                        | A name belongs to |
|-----------------------|----------------------------------------------------|-------------------|
| an SDK's              | the key that it was wrapped with, even once that   | the account       |
|                       | has rotated; another key is another account        |                   |
| a plain HTTP client   | each request's credential                          | the client        |
| either, with `tenant` | as above                                           | the tenant        |

A plain client has no credential until a request brings one, and facts must be pinned before that.
"""

from collections import deque
from typing import Any

from ctxbudget.errors import ConfigError
from ctxbudget.integrations.calls import digest
from ctxbudget.store import Scope

_KEYS = ("api_key", "auth_token", "_azure_ad_token")
_TOKEN_SOURCES = ("_api_key_provider", "_azure_ad_token_provider", "workload_identity")


class Owner:
    def __init__(self, tenant: str | None, name: str | None) -> None:
        if not all(value is None or isinstance(value, str) for value in (tenant, name)):
            raise ConfigError("tenant and id must be text")
        self._tenant, self._name = tenant, name or ""
        self._sdk: Any = None
        self._own: frozenset[str] = frozenset()
        self._recent = deque[frozenset[str]](maxlen=8)  # a request may be on its way while the key is replaced

    def adopt(self, sdk: Any) -> None:
        self._sdk, self._own = sdk, keys_of(sdk)
        self._recent.append(self._own)

    def account(self, url: Any, presented: frozenset[str]) -> str:
        if self._sdk is not None:
            if (keys := keys_of(self._sdk)) != self._recent[-1]:
                self._recent.append(keys)
            # Tokens that the SDK fetches for itself cannot be told from each other, and are all one account.
            if not self._own or presented & self._own.union(*self._recent):
                presented = self._own
        return digest(f"{url.scheme}://{url.host}:{url.port}", presented)

    def scope(self, account: str, name: str) -> Scope:
        name = name or self._name
        if self._tenant is not None:
            return Scope(self._tenant, name)
        return Scope("" if name and self._sdk is None else account, name)


def keys_of(client: Any) -> frozenset[str]:
    """A client's fixed credentials. One that fetches tokens has none, and nor has a plain HTTP client."""
    if any(getattr(client, source, None) for source in _TOKEN_SOURCES):
        return frozenset()
    return frozenset(key for name in _KEYS if isinstance(key := getattr(client, name, None), str) and key)
