"""What carries a call upstream and its answer back. Each wrapped client and the proxy has its own link.

A call is written once, as coroutines over a `Link`. A synchronous link never suspends, so `finish` runs the same
coroutines with no event loop.
"""

from collections.abc import Coroutine
from typing import Any, Protocol, TypeVar

from ctxbudget.jsonio import Json


class Answer(Protocol):
    """The upstream's response, with its body decompressed."""

    status: int
    content_type: str

    async def read(self, patience: float | None = None) -> bytes | None:
        """The next bytes, which are empty at the end. It may give None once `patience` seconds have passed."""

    async def close(self) -> None: ...


T = TypeVar("T")
A = TypeVar("A", bound=Answer, covariant=True)


class Link(Protocol[A]):
    """Sends one call's requests upstream."""

    blocks: bool  # whether it is synchronous

    async def send(self, content: bytes | None, *, again: bool, summary_by: str | None = None) -> A:
        """Send this body, or with None the caller's own.

        A summary request has `summary_by`: the model to name in the URL, or "" for the caller's.
        """

    async def ask(self, path: str, body: Json | None) -> Any:
        """The JSON that the same upstream has at another path, or answers to `body`. Raises if it gives none."""


def finish(coroutine: Coroutine[Any, Any, T]) -> T:
    """The result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise RuntimeError("a synchronous call was suspended")
