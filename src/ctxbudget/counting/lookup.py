"""Tokens of a built-in vocabulary, found in its files as they are, for a process that has little to count.

A library takes far longer to index a whole vocabulary than to count a request. So this looks up only the tokens that a
text needs, and remembers each piece of text. That is as exact, but slow on much text, so its work is limited.
"""

import re
import struct
from bisect import bisect
from collections.abc import Callable
from io import StringIO
from operator import add
from typing import TypeVar

from ctxbudget.counting import vocabulary

_NO_RANK = 1 << 30
_MERGING = 20  # characters that can be split and looked up in the time that one byte of a new piece takes

K = TypeVar("K")
V = TypeVar("V")


class TooMuch(Exception):
    """The text would take more work than is left."""


class _Remembered(dict[K, V]):
    def __init__(self, find: Callable[[K], V]) -> None:
        self._find = find

    def __missing__(self, key: K) -> V:
        found = self[key] = self._find(key)
        return found


class Lookup:
    """`work` is counted in characters of text whose pieces have been seen before."""

    def __init__(self, name: str, work: int) -> None:
        pattern, _, self._kinds = vocabulary.unpacked(f"{name}.split").partition(b"\n")
        self._split = re.compile(pattern.decode()).findall
        packed, self._ranks = vocabulary.unpacked(f"{name}.tokens"), vocabulary.unpacked(f"{name}.ranks")
        self._blocks = packed[256:].split(b"\xfe")
        ranks = _Remembered(self._find_rank)
        ranks.update({bytes([byte]): rank for rank, byte in enumerate(packed[:256])})
        self._rank, self._tokens, self._work = ranks.__getitem__, _Remembered(self._merge).__getitem__, work

    def encode(self, text: str) -> str:
        """A character for each token, whose code is the token's rank."""
        self._spend(len(text))
        if text.isascii():
            return "".join(map(self._tokens, self._split(text)))
        lengths = map(len, self._split(text.translate(self._kinds)))
        return "".join(map(self._tokens, map(StringIO(text, newline="").read, lengths)))

    def _spend(self, work: int) -> None:
        self._work -= work
        if self._work < 0:
            raise TooMuch

    def _find_rank(self, token: bytes) -> int:
        entry = b"\xff%b\xff" % token
        number = max(bisect(self._blocks, entry + b"\xff") - 1, 0)
        if (at := self._blocks[number].find(entry)) < 0:
            return _NO_RANK
        index = number * vocabulary.BLOCK + self._blocks[number].count(b"\xff", 0, at)
        return int(struct.unpack_from("<I", self._ranks, 4 * index)[0])

    def _merge(self, piece: str) -> str:
        """Byte-pair encoding: join the two neighbours that make the token of the lowest rank, until no two make one."""
        whole, rank = piece.encode(), self._rank
        self._spend(_MERGING * len(whole) + len(whole) ** 2 // 4)
        if rank(whole) != _NO_RANK:
            return chr(rank(whole))
        parts = [whole[at : at + 1] for at in range(len(whole))]
        joined = list(map(rank, map(add, parts, parts[1:])))
        while (lowest := min(joined, default=_NO_RANK)) != _NO_RANK:
            at = joined.index(lowest)
            parts[at] += parts.pop(at + 1)
            del joined[at]
            if at:
                joined[at - 1] = rank(parts[at - 1] + parts[at])
            if at < len(joined):
                joined[at] = rank(parts[at] + parts[at + 1])
        return "".join(map(chr, map(rank, parts)))
