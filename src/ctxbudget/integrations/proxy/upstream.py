"""The hosts that the proxy talks to.

No redirect is followed, no cookie is kept, no proxy is taken from the environment, and no header is added.
"""

import asyncio
import re
from collections.abc import Iterable
from ssl import SSLContext
from typing import Any

import aiohttp
from aiohttp import web
from msgspec import Struct
from multidict import CIMultiDict
from yarl import URL

from ctxbudget.errors import ConfigError
from ctxbudget.formats import endpoint_at
from ctxbudget.integrations.calls import Call, credentials, digest, forwarded
from ctxbudget.integrations.server_windows import ASK_SECONDS
from ctxbudget.jsonio import Json

CONNECT_SECONDS = 10

_HOP_BY_HOP = frozenset(
    (
        *("connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection"),
        *("te", "trailer", "transfer-encoding", "upgrade", "host", "expect"),
    )
)


def end_to_end(fields: Iterable[tuple[str, str]]) -> CIMultiDict[str]:
    """The headers that are not about one connection."""
    headers = CIMultiDict(fields)
    for name in ",".join(headers.getall("connection", ())).split(","):
        headers.popall(name.strip(), None)
    for name in _HOP_BY_HOP.intersection(map(str.lower, headers)):
        del headers[name]
    return headers


def new_session(timeout: float) -> aiohttp.ClientSession:
    """The connections to all upstreams. `timeout` is in seconds of silence."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=("accept", "accept-encoding", "content-type", "user-agent"),
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS, sock_read=timeout),
        max_field_size=65536,
    )


class Upstream:
    """A provider's base URL. `provider` and `window` replace the proxy's own. `through` is the URL of an HTTP proxy.

    `trust` replaces the default check of its certificate.
    """

    def __init__(
        self,
        address: str,
        *,
        provider: str | None = None,
        window: int | None = None,
        through: str | None = None,
        trust: SSLContext | None = None,
    ) -> None:
        try:
            url = URL(address.strip())
        except ValueError:
            url = URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise ConfigError("the upstream must be an http:// or https:// URL")
        if url.user or url.password or url.query_string or url.fragment:
            raise ConfigError("the upstream's URL must not contain a credential or a query: clients send their own")
        if endpoint_at(url.path):
            raise ConfigError("the upstream is a base URL such as https://api.openai.com/v1: clients add the endpoint")
        self.origin, self._root = str(url.origin()), url.raw_path.rstrip("/")
        self.url = self.origin + self._root
        self.provider, self.window, self.through = provider, window, through
        self.trust: SSLContext | bool = trust or True
        version = re.search(r"/v\d\w*$", self._root)
        self._version = version[0] if version else ""

    def path(self, path: str) -> str:
        """A path under the upstream's. A version that ends one and starts the other is written once."""
        return f"{self._root}/{path.removeprefix(self._version + '/').removeprefix('/')}"


class Target(Struct, frozen=True):
    """One request, and where it goes."""

    request: web.BaseRequest
    upstream: Upstream
    path: str  # at the upstream
    session: aiohttp.ClientSession

    def account(self) -> str:
        request = self.request
        return digest(self.upstream.url, credentials(request.headers.items(), request.rel_url.raw_query_string))

    async def send(
        self, path: str, headers: CIMultiDict[str], data: Any, *, decompress: bool
    ) -> aiohttp.ClientResponse:
        query = self.request.rel_url.raw_query_string
        return await self.session.request(
            self.request.method,
            URL(f"{self.upstream.origin}{path}{'?' if query else ''}{query}", encoded=True),
            headers=headers,
            data=data,
            allow_redirects=False,
            auto_decompress=decompress,
            proxy=self.upstream.through,
            ssl=self.upstream.trust,
        )


class Answer:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.response = response
        self.status, self.content_type = response.status, response.headers.get("content-type", "")

    async def read(self, patience: float | None = None) -> bytes | None:
        content = self.response.content
        if patience is None or content.is_eof():
            return await content.readany()
        limit = asyncio.timeout(patience)
        try:
            async with limit:
                return await content.readany()
        except TimeoutError:
            if limit.expired():
                return None
            raise

    async def close(self) -> None:
        self.response.close()  # a connection that was read to its end has gone back to the pool already


class Link:
    blocks = False

    def __init__(self, target: Target, call: Call, content: bytes) -> None:
        self._target, self._call, self._content = target, call, content

    async def send(self, content: bytes | None, *, again: bool, summary_by: str | None = None) -> Answer:
        request, path = self._target.request, self._target.path
        headers = end_to_end(forwarded(request.headers.items(), rewritten=content is not None, again=again))
        if "accept-encoding" in headers:  # the answer has to be read here too
            readable = re.findall(r"\b(?:gzip|deflate|identity)\b[^,]*", headers["accept-encoding"])
            headers["accept-encoding"] = ", ".join(readable) or "identity"
        path = path if summary_by is None else self._call.endpoint.summary_path(path, summary_by)
        body = self._content if content is None else content
        return Answer(await self._target.send(path, headers, body, decompress=True))

    async def ask(self, path: str, body: Json | None) -> Any:
        target = self._target
        headers = end_to_end(forwarded(target.request.headers.items(), rewritten=True, again=True))
        headers["accept-encoding"] = "identity"
        url = URL(target.upstream.origin + self._call.endpoint.root + path, encoded=True)
        options: dict[str, Any] = {"headers": headers, "allow_redirects": False, "proxy": target.upstream.through}
        options["ssl"] = target.upstream.trust
        async with asyncio.timeout(ASK_SECONDS if body is None else None):
            response = await target.session.request("GET" if body is None else "POST", url, json=body, **options)
            async with response:
                response.raise_for_status()
                return await response.json(content_type=None)
