"""Keeps web pages away from a server on loopback.

Any page that the user has open can send requests to 127.0.0.1, and through a name of its own that resolves there it
can read the answers too. The first shows in the Origin header, and the second in Host.
"""

from collections.abc import Collection
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit


@lru_cache(maxsize=32)
def is_loopback(host: str) -> bool:
    """Whether a host name or an address can only mean this machine."""
    try:
        address = ip_address(host)
    except ValueError:
        return f".{host}".endswith(".localhost")
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


@lru_cache(maxsize=32)
def host_name(address: str) -> str:
    """The host in a URL or in `host:port`; empty if there is none."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
    except ValueError:
        return ""
    return "" if "@" in parts.netloc else (parts.hostname or "").removesuffix(".")


def foreign_header(host: str | None, origin: str | None, allowed: Collection[str] = ()) -> str | None:
    """The header that names a host which is neither this machine nor `allowed`, as words for a refusal.

    >>> foreign_header("127.0.0.1:8787", "https://pages.example")
    "Origin 'pages.example'"
    """
    for header, value in (("Host", host), ("Origin", origin)):
        if value is not None and not is_loopback(name := host_name(value)) and name not in allowed:
            return f"{header} {name[:100]!r}"
    return None
