"""The addresses at which a run's proxy is reached: http://127.0.0.1:PORT/SECRET/https/api.example.com/v1.

The secret keeps other users of the machine, and web pages, away from the local user's conversations. The endpoint is
spelled out because agents look for host names in their base URL.

Every user can read a program's arguments. So an address that goes there has the word "signed" in place of the secret,
and serves only requests in which a header's value starts with the secret.
"""

import os
from collections.abc import Iterable
from hmac import compare_digest
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from ctxbudget.harnesses.starting import CannotRoute

_SIGNED = "signed"


class Target(NamedTuple):
    origin: str
    path: str
    declared: bool  # whether the agent was set up for this origin, so that any request may go to it


class Addresses:
    def __init__(self, port: int) -> None:
        self.secret = os.urandom(16).hex()
        self._root = f"http://127.0.0.1:{port}/{self.secret}"
        self._origins: set[str] = set()
        self._open = False

    def route(self, base_url: str) -> str:
        try:
            url = urlsplit(str(base_url).strip())
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid:  # the URL is not repeated, as it may hold a password
            raise CannotRoute("the agent's base URL is not an http:// or https:// URL")
        if "@" in url.netloc:
            raise CannotRoute("the agent's base URL holds a user name or password; send those in a header")
        self._origins.add(f"{url.scheme}://{url.netloc}")
        query = f"?{url.query}" if url.query else ""
        return f"{self._root}/{url.scheme}/{quote(url.netloc, '')}{url.path}{query}"

    def route_any(self) -> str:
        self._open = True
        return self._root

    def route_signed(self, base_url: str) -> str:
        return self.route(base_url).replace(self.secret, _SIGNED, 1)

    def verified(self, raw_path: str, headers: Iterable[tuple[str, str]]) -> tuple[str, list[tuple[str, str]]] | None:
        """A signed request's path and headers, with the secret moved from the headers to the path. Else None."""
        if not raw_path.startswith(f"/{_SIGNED}/"):
            return None
        given, size = list(headers), len(self.secret)
        bare = [(name, value[size:] or None if self._is_secret(value[:size]) else value) for name, value in given]
        if bare == given:
            return None
        return raw_path.replace(_SIGNED, self.secret, 1), [(name, value) for name, value in bare if value is not None]

    def _is_secret(self, text: str) -> bool:
        return compare_digest(text.encode(errors="replace"), self.secret.encode())

    def target(self, raw_path: str) -> Target | None:
        """Where a request for this path may go, if anywhere."""
        _, secret, scheme, host, path = [*raw_path.split("/", 4), "", "", "", ""][:5]
        if not self._is_secret(secret):
            return None
        origin = f"{scheme}://{unquote(host)}"
        declared = origin in self._origins
        return Target(origin, f"/{path}", declared) if declared or self._open else None
