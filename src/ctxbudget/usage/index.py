"""What was read before, kept in SQLite so that a repeat reads only what has changed. It holds no message content.

A piece is a log file, or a few thousand rows of a store. Nothing in a piece's entry depends on another piece, except
its sums, and those are used only if their `basis` is the present one.
"""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct

from ctxbudget.caching import cache_file, version_of
from ctxbudget.logs import Call

T = TypeVar("T")

_WAIT = 2  # seconds for another process to finish with the index
_TABLE = """CREATE TABLE IF NOT EXISTS pieces (
    name BLOB UNIQUE NOT NULL, head BLOB NOT NULL, basis BLOB NOT NULL, sums BLOB NOT NULL, body BLOB NOT NULL
)"""


class Head(Struct, frozen=True, array_like=True, gc=False):
    """What every report needs of a piece."""

    stamp: int
    agent: str = ""
    keys: bytes = b""  # eight bytes for each call, which its copies share; zeros where copies cannot be told
    first: float = 0.0  # the times of its calls
    last: float = 0.0
    undated: bool = False  # some call has no time
    problem: str = ""  # what was left out, and why
    unrelated: bool = False  # the file is no log
    beside: bytes = b""  # a folder of other logs that its calls depend on
    beside_stamp: int = 0


class Body(Struct, array_like=True):
    """What is needed only to add a piece up again, or to match it with a store."""

    calls: list[Call] = []
    tenants: list[str] = []  # a store's, for each call


class Sum(Struct, array_like=True, gc=False):
    """Calls that share all that a report can group by."""

    time: int | None  # the start of their quarter of an hour, which lies within one day in every time zone
    conversation: str
    project: str
    model: str
    provider: str | None
    tenant: str
    requests: int
    input: int
    cache_read: int
    cache_write: int
    output: int
    known_usd: float
    unpriced: int
    gateway: str  # the host that a store says they went to, if that has no prices and so the log's stand


_encode = msgspec.msgpack.Encoder().encode
_head = msgspec.msgpack.Decoder(Head).decode
_body = msgspec.msgpack.Decoder(Body).decode
_sums = msgspec.msgpack.Decoder(list[Sum]).decode


class Index:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute

    def head(self, name: bytes) -> tuple[int, Head] | None:
        """The piece's number and head."""
        row = self._run("SELECT rowid, head FROM pieces WHERE name = ?", (name,)).fetchone()
        return (row[0], _head(row[1])) if row else None

    def body(self, number: int) -> Body:
        return _body(self._run("SELECT body FROM pieces WHERE rowid = ?", (number,)).fetchone()[0])

    def sums(self, number: int, basis: bytes) -> list[Sum] | None:
        row = self._run("SELECT sums FROM pieces WHERE rowid = ? AND basis = ?", (number, basis)).fetchone()
        return _sums(row[0]) if row else None

    def put(self, name: bytes, head: Head, body: Body, basis: bytes, sums: list[Sum]) -> int:
        values = name, _encode(head), basis, _encode(sums), _encode(body)
        return self._run("INSERT OR REPLACE INTO pieces VALUES (?, ?, ?, ?, ?)", values).lastrowid or 0

    def put_sums(self, number: int, basis: bytes, sums: list[Sum]) -> None:
        self._run("UPDATE pieces SET basis = ?, sums = ? WHERE rowid = ?", (basis, _encode(sums), number))

    def names(self) -> Iterator[tuple[int, bytes]]:
        return self._run("SELECT rowid, name FROM pieces")

    def remove(self, number: int) -> None:
        self._run("DELETE FROM pieces WHERE rowid = ?", (number,))


def default_index() -> Path | None:
    """The file in the user's cache folder that `ctxbudget usage` keeps its index in. None for a user with no home."""
    return cache_file("usage.db")


def with_index(path: str | os.PathLike[str] | None, work: Callable[[Index], T]) -> T:
    """Do the work with the index at `path`. Where that is busy, damaged or cannot be written, do it without."""
    if path is not None:
        try:
            Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        except OSError:
            return _using("", work)
        try:
            return _using(os.fspath(path), work)
        except sqlite3.OperationalError:
            pass
        except (sqlite3.DatabaseError, msgspec.DecodeError):
            with suppress(OSError):
                Path(path).unlink()
    return _using("", work)  # SQLite's own temporary file, which keeps memory flat


def _using(path: str, work: Callable[[Index], T]) -> T:
    with closing(sqlite3.connect(path, timeout=_WAIT, isolation_level=None)) as database:
        database.execute("PRAGMA page_size = 16384")  # a piece takes several kilobytes
        database.execute("PRAGMA secure_delete = ON")  # a conversation that was forgotten leaves no name behind
        database.execute("BEGIN IMMEDIATE")  # no other process may change a piece between two looks at it
        if database.execute("PRAGMA user_version").fetchone()[0] != (version := version_of("usage", "logs", "formats")):
            database.execute("DROP TABLE IF EXISTS pieces")
            database.execute(f"PRAGMA user_version = {version}")
        database.execute(_TABLE)
        try:
            return work(Index(database))
        finally:
            database.commit()  # what was read before an interruption is kept
