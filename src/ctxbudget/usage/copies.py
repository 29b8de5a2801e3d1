"""Finds the calls that more than one log or store holds, so that each is counted once."""

from array import array
from collections.abc import Callable, Hashable
from math import inf
from typing import Generic, TypeVar

from ctxbudget.formats.view import Usage
from ctxbudget.logs import AGENTS
from ctxbudget.usage.index import Body
from ctxbudget.usage.pieces import Piece, Proxied, key_of

T = TypeVar("T")

AT_ONCE = 100_000  # keys in memory
NEAR = 3600  # seconds between a log's time for a request, which may be its start, and a store's, which is its end


def precedence(kind: str, began: float, path: str) -> tuple[float, str]:
    """A resumed or forked session repeats its parent's calls. They count in the log that sorts first by this.

    That is the agent's log that began first. Other inputs come after those, in the order given.
    """
    return (began, path) if kind in AGENTS else (inf, "")


def mark_copies(pieces: list[Piece]) -> None:
    ordered = sorted(pieces, key=lambda piece: precedence(piece.head.agent, piece.head.first, piece.source.path))
    rounds = sum(len(piece.head.keys) for piece in pieces) // (8 * AT_ONCE) + 1
    for turn in range(rounds):
        seen: set[int] = set()
        for piece in ordered:
            keys = array("q", piece.head.keys)
            some = [key for key in keys if key % rounds == turn] if rounds > 1 else keys
            if copies := seen.intersection(some):
                piece.copies = array("L", [*piece.copies, *(at for at, key in enumerate(keys) if key in copies)])
            seen.update(some)
            seen.discard(0)


class Twins(Generic[T]):
    """A store's requests, among which to find the one that a log has too.

    The two have the same input count, and either the same id or, since most logs lack the provider's id, the same
    output count and nearly the same time.
    """

    def __init__(self) -> None:
        self._by_size: dict[int, list[tuple[Hashable, float | None, int, T]]] = {}

    def add(self, id: Hashable, time: float | None, usage: Usage, request: T) -> None:
        self._by_size.setdefault(usage.prompt, []).append((id, time, usage.output, request))

    def find(self, id: Hashable, time: float | None, usage: Usage, *, take: bool = False) -> T | None:
        """The closest. One that is taken is not found again."""
        candidates = self._by_size.get(usage.prompt, [])
        least, closest = float(NEAR), None
        for at, (its_id, its_time, output, _) in enumerate(candidates):
            if id and id == its_id:
                closest = at
                break
            if time and its_time and output == usage.output and abs(time - its_time) < least:
                least, closest = abs(time - its_time), at
        if closest is None:
            return None
        return (candidates.pop(closest) if take else candidates[closest])[-1]


def mark_proxied(pieces: list[Piece], read: Callable[[Piece], Body]) -> dict[tuple[str, str], tuple[str, str, str]]:
    """A request that went through ctxbudget is in its store and in the agent's log. It counts in the log.

    Returns the agent, project and conversation that a store's tenant and conversation turned out to be.
    """
    logs = [piece for piece in pieces if not piece.source.store and piece.head.keys]
    known: dict[tuple[str, str], tuple[str, str, str]] = {}
    for page in (piece for piece in pieces if piece.source.store and logs):
        stored, copies, twins = read(page), set(page.copies), Twins[int]()
        for place, call in enumerate(stored.calls):
            if place not in copies:
                twins.add(call.id, call.time, call.usage, place)
        ids = set(array("q", b"".join(key_of(call.id) for call in stored.calls if call.id)))
        for log in logs:
            overlaps = log.head.first - NEAR <= page.head.last and page.head.first - NEAR <= log.head.last
            if not overlaps and ids.isdisjoint(array("q", log.head.keys)):
                continue
            proxied, elsewhere = dict(log.proxied or {}), set(log.copies)
            for place, call in enumerate(read(log).calls):
                if place in proxied or place in elsewhere:
                    continue
                if (at := twins.find(call.id, call.time, call.usage, take=True)) is not None:
                    twin, tenant = stored.calls[at], stored.tenants[at]
                    copies.add(at)
                    proxied[place] = Proxied(tenant, twin.provider, twin.usage)
                    known.setdefault((tenant, twin.conversation), (log.head.agent, call.project, call.conversation))
            log.proxied = proxied
        page.copies = array("L", copies)
    return known
