"""What an HTTP request says about itself: whether it calls a model, for whom, and in which conversation.

A credential leaves this file only as a digest.
"""

import re
import zlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from gzip import GzipFile
from hashlib import blake2b
from io import BytesIO
from urllib.parse import parse_qsl

from msgspec import Struct

from ctxbudget import jsonio
from ctxbudget.errors import InputError, LimitError
from ctxbudget.formats import Format, endpoint_at
from ctxbudget.formats.base import Endpoint
from ctxbudget.harnesses import session_name
from ctxbudget.harnesses.starting import LIMITS_HEADER

CONVERSATION_HEADER = "x-ctxbudget-conversation"

_DSH_SUMMARY = "x-deepseek-harness-compact"
# Gateways have their own names for a credential, and taking a header for one can only keep state further apart.
_CREDENTIAL = re.compile(r"(?<!idempotency-)(auth|authorization|key|token|secret|password|assertion)$")
_BEARER = re.compile(r"(?i)^bearer +")
_OF_THE_BYTES = frozenset({"content-length", "content-encoding", "content-md5", "content-digest", "transfer-encoding"})

Headers = Iterable[tuple[str, str]]


class Call(Struct, frozen=True):
    """A request to an endpoint that takes a conversation."""

    endpoint: Endpoint
    name: str  # of its conversation, or empty
    session: str  # for a sub-agent, the name of the conversation that started it
    betas: tuple[str, ...]
    encoding: str
    sealed: bool  # it must go as it is: DSH's own summary request
    signed: bool  # its body is under a signature that we cannot make again

    @classmethod
    def of(cls, method: str, path: str, headers: Mapping[str, str]) -> "Call | None":
        """None for any other request. `headers` must be found by their names in lower case."""
        if method != "POST" or not (endpoint := endpoint_at(path)):
            return None
        chosen = headers.get(CONVERSATION_HEADER)
        name = chosen or session_name(headers)
        return cls(
            endpoint,
            name=name,
            session="" if chosen else name.rpartition("/")[0],
            betas=_betas(headers.get("anthropic-beta", ""), headers.get("openai-beta", "")),
            encoding=headers.get("content-encoding", "identity").strip().lower(),
            sealed=_DSH_SUMMARY in headers,
            signed=headers.get("authorization", "").startswith("AWS4-"),
        )

    @property
    def format(self) -> Format:
        return self.endpoint.format

    @property
    def model(self) -> str | None:
        """Where the URL names it."""
        return self.endpoint.model


@lru_cache(maxsize=32)
def _betas(*lists: str) -> tuple[str, ...]:
    return tuple(sorted(beta.strip() for each in lists for beta in each.split(",") if beta))


def credentials(headers: Headers, query: str) -> frozenset[str]:
    """The secrets that a request presents, wherever it puts them."""
    fields = [*headers, *parse_qsl(query)] if query else list(headers)
    found = {_BEARER.sub("", value) for name, value in fields if value and _is_credential(name)}
    # Beside a key, cookies are a load balancer's and change by the hour.
    return frozenset(found or (value for name, value in fields if name.lower() == "cookie"))


@lru_cache(maxsize=256)
def _is_credential(name: str) -> bool:
    return bool(_CREDENTIAL.search(name.lower()))


def digest(subject: str, values: Iterable[str]) -> str:
    return blake2b(repr((subject, sorted(values))).encode(), digest_size=16).hexdigest()


def forwarded(headers: Headers, *, rewritten: bool = False, again: bool = False) -> list[tuple[str, str]]:
    """The headers that still hold upstream, for a body that may be `rewritten`, or be sent `again` after another."""
    dropped = {CONVERSATION_HEADER, LIMITS_HEADER, *(_OF_THE_BYTES if rewritten else ())}
    return [
        (name, value)
        for name, value in headers
        if name.lower() not in dropped and not (again and name.lower().endswith("idempotency-key"))
    ]


def decompressed(content: bytes, encoding: str) -> bytes:
    """A request's body, of which no more than the limit is ever unpacked."""
    if encoding == "identity":
        return content
    import zstandard

    most = jsonio.MAX_BYTES + 1
    try:
        if encoding == "gzip":
            plain = GzipFile(fileobj=BytesIO(content)).read(most)
        elif encoding == "deflate":
            plain = zlib.decompressobj().decompress(content, most)
        elif encoding == "zstd":
            plain = zstandard.ZstdDecompressor().stream_reader(content, read_across_frames=True).read(most)
        else:
            raise InputError("a compressed request must be in gzip, deflate or zstd")
    except (OSError, EOFError, zlib.error, zstandard.ZstdError):
        raise InputError(f"the request is not valid {encoding}") from None
    if len(plain) == most:
        raise LimitError(f"the request unpacks to more than the limit of {jsonio.MAX_BYTES >> 20} MiB")
    return plain
