"""Brings the index up to date with each log and store, and adds up a piece's calls."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from hashlib import blake2b
from itertools import takewhile
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ctxbudget.config import Config
from ctxbudget.errors import InputError
from ctxbudget.formats.view import Usage
from ctxbudget.ids import listed_as
from ctxbudget.logs import Call, NotALog, label, naming, scan
from ctxbudget.profiles.names import is_known_host
from ctxbudget.profiles.prices import QUARTER
from ctxbudget.usage.hosts import billed_by
from ctxbudget.usage.index import Body, Head, Index, Sum
from ctxbudget.usage.sources import Source, stamp_below

STORE = "ctxbudget"  # the agent of a request that only a store knows
PAGE = 4096  # rows of a store in one piece

_Via = tuple[str, str]  # a call's tenant, and its `Sum.gateway`

_NO_KEY = bytes(8)
_HASH = blake2b(digest_size=8)


class Proxied(Struct, gc=False):
    """What a store knows of a log's call."""

    tenant: str
    provider: str | None
    usage: Usage


class Piece(Struct, gc=False):
    source: Source
    number: int  # in the index
    head: Head
    copies: Collection[int] = ()  # the places of calls that are counted in another piece
    proxied: Mapping[int, Proxied] | None = None  # by the places of a log's calls that a store holds too


class Pieces:
    def __init__(self, index: Index, config: Config, providers: Sequence[str] = ()) -> None:
        self._index, self._prices, self._providers = index, config.prices(), providers
        own = repr((config.models, *providers))
        self._own_prices = blake2b(own.encode(errors="replace"), digest_size=16).digest()
        self._folder = os.getcwd()  # noqa: PTH109 - it is joined as text
        self._stores: set[bytes] = set()

    def of(self, source: Source) -> list[Piece]:
        """Raises InputError, or StoreError, if the source cannot be read just now."""
        name = os.fsencode(os.path.join(self._folder, source.path))  # noqa: PTH118 - far cheaper than a Path
        if source.store:
            # A URL may hold a password.
            return list(self._of_store(source, blake2b(name).digest().hex().encode() if "://" in source.path else name))
        known = self._index.head(name)
        if known and known[1].beside and (stamp_below(known[1].beside) or None) != known[1].beside_stamp:
            known = None
        if known and source.stamp and known[1].stamp == source.stamp:
            return [Piece(source, *known)]
        try:
            return [self._of_log(source, name)]
        except (OSError, UnicodeError, OverflowError):
            with naming(source.path):  # only now, as entering it for each of thousands of files would show
                raise

    def calls(self, piece: Piece) -> Body:
        return self._index.body(piece.number)

    def sums(self, piece: Piece) -> list[Sum]:
        basis = self._basis(piece)
        if (sums := self._index.sums(piece.number, basis)) is None:
            sums = self._added_up(piece, self.calls(piece))
            self._index.put_sums(piece.number, basis, sums)
        return sums

    def forget_all_but(self, pieces: list[Piece]) -> None:
        """Drop what was deleted. Another report's files stay, for its own repeat."""
        used = {piece.number for piece in pieces}
        others = [(number, name.partition(b"\0")[0]) for number, name in self._index.names() if number not in used]
        for number, path in others:
            if path in self._stores or (os.sep.encode() in path and not os.path.exists(path)):  # noqa: PTH110 - bytes
                self._index.remove(number)

    def _of_log(self, source: Source, name: bytes) -> Piece:
        """A file that has changed is read whole: only its every byte could show that it has merely grown."""
        try:
            found = scan(source.path)
        except InputError as error:
            head = Head(source.stamp, problem=_text(str(error)), unrelated=isinstance(error, NotALog))
            return self._put(source, name, head, Body())
        calls = found.calls
        keys = b"".join([key_of(call.id) for call in calls])
        head = _head(source.stamp, found.agent, keys, calls, _text(str(found.damage)))
        if found.beside:
            beside = os.fsencode(found.beside)
            head = replace(head, beside=beside, beside_stamp=stamp_below(beside))
        return self._put(source, name, head, Body(calls))

    def _of_store(self, source: Source, name: bytes) -> Iterator[Piece]:
        from ctxbudget.store import open_store

        with closing(open_store(source.path)) as store:
            for page, stamp in store.ledger_stamps(PAGE).items():  # type: ignore[attr-defined]
                named = b"%b\0%d" % (name, page)
                if (known := self._index.head(named)) and known[1].stamp == stamp:
                    yield Piece(source, *known)
                    continue
                body, keys, end = Body(), bytearray(), (page + 1) * PAGE
                for _, scope, row in takewhile(lambda each: each[0] < end, store.ledger_since(end - PAGE - 1)):  # noqa: B023
                    if row.usage.prompt or row.usage.output or row.usage.unknown:
                        conversation = listed_as(scope.name, row.thread)
                        body.calls.append(
                            Call(row.reply_id, row.time, row.model, row.provider, row.usage, conversation)
                        )
                        body.tenants.append(_text(scope.tenant))
                        keys += key_of(repr((row.time, scope, row.thread, row.reply_id, row.usage.counts)))
                yield self._put(source, named, _head(stamp, STORE, bytes(keys), body.calls), body)
        self._stores.add(name)

    def _put(self, source: Source, name: bytes, head: Head, body: Body) -> Piece:
        piece = Piece(source, 0, head)
        try:
            piece.number = self._index.put(name, head, body, self._basis(piece), self._added_up(piece, body))
        except UnicodeEncodeError:  # a name with half a character in it
            body = replace(body, calls=msgspec.convert(_mended(msgspec.to_builtins(body.calls)), list[Call]))
            piece.number = self._index.put(name, head, body, self._basis(piece), self._added_up(piece, body))
        return piece

    def _basis(self, piece: Piece) -> bytes:
        """All that the sums depend on beside the piece itself. A call with no time has today's price."""
        if not (piece.copies or piece.proxied or piece.head.undated):
            return self._own_prices
        now = piece.head.undated and time.time() // QUARTER
        return blake2b(repr((self._own_prices, sorted(piece.copies), piece.proxied, now)).encode()).digest()

    def _added_up(self, piece: Piece, body: Body) -> list[Sum]:
        groups: dict[tuple[float | None, str, str, str, str | None, _Via, bool], list[Usage]] = defaultdict(list)
        for via, calls in self._counted(piece, body).items():
            for call in calls:
                quarter, usage = call.time and call.time // QUARTER, call.usage
                if not usage.passes:
                    key = quarter, call.conversation, call.project, call.model, call.provider, via, True
                    groups[key].append(usage)
                    continue
                for place, (part, model) in enumerate(usage.split(call.model)):
                    key = quarter, call.conversation, call.project, model, call.provider, via, not place
                    groups[key].append(part)
        sums = []
        for (quarter, conversation, project, model, host, (tenant, gateway), are_requests), usages in groups.items():
            start = None if quarter is None else int(quarter) * QUARTER
            provider = billed_by(self._prices, model or usages[0].model, host, self._providers)
            total = self._prices.total(usages, model, provider, start)
            conversation = conversation or _text(Path(label(piece.source.path)).name)
            model, requests = model or usages[0].model, len(usages) * are_requests
            sums.append(Sum(start, conversation, project, model, provider, tenant, requests, *total, gateway))
        return sums

    def _counted(self, piece: Piece, body: Body) -> dict[_Via, list[Call]]:
        """The calls that are counted in this piece."""
        if not (piece.copies or piece.proxied or body.tenants):
            return {("", ""): body.calls}
        counted, copies, proxied, behind_proxy = defaultdict(list), set(piece.copies), piece.proxied or {}, False
        for place, call in enumerate(body.calls):
            # A log knows some calls only as the rest of a session's totals. The proxy's store has each of them.
            if twin := proxied.get(place):
                # Only the proxy saw the host and the whole response, so its price is the better one.
                host = billed_by(self._prices, call.model, twin.provider, self._providers)
                if self._prices.cost(twin.usage, call.model, host, call.time) is not None:
                    counted[twin.tenant, ""].append(replace(call, provider=host, usage=twin.usage))
                else:
                    counted[twin.tenant, host if host and not is_known_host(host) else ""].append(call)
            elif place not in copies and not (call.kind == "rest" and behind_proxy):
                counted[body.tenants[place] if body.tenants else "", ""].append(call)
            behind_proxy = place in proxied or (behind_proxy and call.kind == "rest")
        return counted


def key_of(id: str) -> bytes:
    if not id:
        return _NO_KEY
    digest = _HASH.copy()  # quicker than making one
    digest.update(id.encode("utf-8", "surrogatepass"))
    return digest.digest()


def _head(stamp: int, agent: str, keys: bytes, calls: list[Call], problem: str = "") -> Head:
    times = [call.time for call in calls if call.time is not None]
    return Head(stamp, agent, keys, min(times, default=0.0), max(times, default=0.0), len(times) < len(calls), problem)


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _mended(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_mended(each) for each in value]
    if isinstance(value, dict):
        return {key: _mended(each) for key, each in value.items()}
    return _text(value) if isinstance(value, str) else value
