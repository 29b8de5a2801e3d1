"""Finds a conversation by the id that `usage --by conversation` lists, or by its start."""

import os
from itertools import chain
from typing import NamedTuple

from ctxbudget.config import Config
from ctxbudget.ids import in_full
from ctxbudget.usage.copies import mark_copies, mark_proxied
from ctxbudget.usage.index import Index, with_index
from ctxbudget.usage.pieces import Pieces
from ctxbudget.usage.report import pieces_of
from ctxbudget.usage.sources import Source


class Chosen(NamedTuple):
    id: str
    inherited: frozenset[bytes]  # the keys of the calls in its logs that count in another conversation's


def choose(
    given: str, sources: list[Source], config: Config, index: str | os.PathLike[str] | None
) -> tuple[Chosen, list[Source]] | None:
    """The conversation, with its logs and every store, since any store may know what the proxy did for it."""

    def work(opened: Index) -> tuple[Chosen, list[Source]] | None:
        reader = Pieces(opened, config)
        pieces = [piece for source in sources for piece in pieces_of(source, reader, [])]
        mark_copies(pieces)
        mark_proxied(pieces, reader.calls)
        names = [dict.fromkeys(each.conversation for each in reader.sums(piece)) for piece in pieces]
        id = in_full(given, chain.from_iterable(names))
        if not (own := [piece for piece, held in zip(pieces, names, strict=True) if id in held]):
            return None
        copied, counted = set[bytes](), set[bytes]()
        for piece in own:
            keys, copies = piece.head.keys, set(piece.copies)
            for place in range(len(keys) // 8):
                (copied if place in copies else counted).add(keys[8 * place : 8 * place + 8])
        logs = {piece.source for piece in own}
        return Chosen(id, frozenset(copied - counted)), [each for each in sources if each.store or each in logs]

    return with_index(index, work)
