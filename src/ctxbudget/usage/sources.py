"""Finds logs and stores: at the paths that are given, or else wherever the agents and ctxbudget keep them."""

import os
import re
import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ctxbudget.errors import InputError
from ctxbudget.harnesses import HARNESSES
from ctxbudget.logs import STDIN, find_files, is_database, naming
from ctxbudget.logs.source import is_sqlite

PathLike = str | os.PathLike[str]

_DATABASES = (".db", ".sqlite", ".sqlite3")
_OUR_TABLE = "SELECT 1 FROM sqlite_master WHERE name = 'ctxbudget_ledger'"
_JOURNALS = ("-wal", "-shm", "-journal")
_SECOND = 10**9

# Closing a plain handle on one of SQLite's files drops every lock that this process has on it, and writes can then be
# lost. So a store, which may be open by now, is not looked into a second time, and its journals never are.
_known_stores: set[tuple[str, int]] = set()


class Source(Struct, frozen=True, gc=False):
    """One log or store."""

    path: str  # or a store's URL, which `store_label` makes safe to show
    size: int = 0
    named: bool = False  # the user named it, so it must be readable
    store: bool = False
    problem: str | None = None  # why it cannot be read
    stamp: int = 0  # differs once the file has changed; 0 if a change might not show


class Place(NamedTuple):
    """Somewhere that was searched because no path was given."""

    title: str  # the agent's name, or "ctxbudget"
    path: str
    files: int


class Found(NamedTuple):
    sources: list[Source]
    places: list[Place]  # with those that hold nothing; empty if paths were given


def find_sources(paths: PathLike | Iterable[PathLike] = ()) -> Found:
    """Each log and store at `paths`, once. With no path, those of every agent on this machine and of ctxbudget.

    >>> [place.title for place in find_sources().places if place.files]  # doctest: +SKIP
    ['Claude Code', 'Codex']
    """
    given = [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    sources: list[Source] = []
    seen: set[object] = set()

    def add(found: Iterable[tuple[object, Source]]) -> int:
        before = len(sources)
        for identity, source in found:
            if identity not in seen:
                seen.add(identity)
                sources.append(source)
        return len(sources) - before

    if "" in given:  # as from a shell variable that is not set; it would mean the whole current folder
        raise InputError("a path is empty")
    for path in map(_unwrapped, given):
        with naming(store_label(path)):
            add(_named(path))
    usual = () if given else _usual_places()
    return Found(sources, [Place(title, shown, sum(map(add, map(_below, at)))) for title, shown, at in usual])


def is_store(path: str) -> bool:
    """Whether it is a database URL, or a SQLite file that ctxbudget wrote."""
    if "://" in path:
        return True
    if not Path(path).is_file():
        return False
    if (identity := (path, Path(path).stat().st_ino)) in _known_stores:
        return True
    if not is_sqlite(path) or is_database(path):  # opening OpenCode's as below would leave files in its folder
        return False
    try:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as database:
            if database.execute(_OUR_TABLE).fetchone() is not None:
                _known_stores.add(identity)
            return identity in _known_stores
    except sqlite3.Error as error:
        raise InputError(f"cannot be read as a database: {error}") from None


def store_label(path: str) -> str:
    """A name that is safe to show: a URL may hold a password anywhere after its scheme."""
    scheme, is_url, _ = path.partition("://")
    return f"{scheme} store" if is_url else path


def pasteable(path: str, *, anywhere: bool = False) -> str:
    """For a command that is shown to the user, who may run it `anywhere`. A URL may hold a password."""
    path = _unwrapped(path)
    return "STORE_URL" if "://" in path else os.path.abspath(os.path.expanduser(path)) if anywhere else path  # noqa: PTH100, PTH111 - Path's own can raise


def stamp_below(folder: bytes) -> int:
    """As a source's stamp, for all the files below a folder, which need not exist."""
    try:
        stamps = sorted(_stamp(os.stat(os.path.join(at, name))) for at, _, names in os.walk(folder) for name in names)  # noqa: PTH116, PTH118
    except OSError:
        return 0
    return hash(tuple(stamps)) if all(stamps) else 0


def _usual_places() -> Iterator[tuple[str, str, list[str]]]:
    from platformdirs import user_data_path

    for harness in HARNESSES:
        for folder, pattern in harness.logs():
            found = sorted(folder.glob(pattern)) if pattern else [folder]
            yield harness.title, str(folder), [str(path) for path in found]
    data = user_data_path("ctxbudget", appauthor=False)
    yield "ctxbudget", str(data), sorted(map(str, data.glob("*.db")))
    if chosen := os.environ.get("CTXBUDGET_STORE"):
        yield "ctxbudget", store_label(chosen), [os.path.expanduser(_unwrapped(chosen))]  # noqa: PTH111 - it may be a URL


def _unwrapped(path: str) -> str:
    """A SQLite URL as its file, since opening one that is mistyped would make a new store."""
    found = re.fullmatch(r"sqlite(?:\+\w+)?:///([^?]+).*", path)
    return os.path.expanduser(found[1]) if found else path  # noqa: PTH111 - Path's own raises for an unknown user


def _named(path: str) -> Iterator[tuple[object, Source]]:
    if path == STDIN or "://" in path:
        yield path, Source(path, named=True, store=path != STDIN)
    elif not Path(path).is_dir():
        yield _file(path, named=True)
    elif next(Path(path).iterdir(), None):
        yield from _below(path)
    else:
        raise InputError("the folder is empty")


def _below(path: str) -> Iterator[tuple[object, Source]]:
    if "://" in path:
        yield path, Source(path, store=True)
        return
    for file, problem in find_files(path) if os.path.isdir(path) else [(path, None)]:  # noqa: PTH112 - never raises
        if file.endswith(_JOURNALS) and Path(file.rpartition("-")[0]).is_file():
            continue
        try:
            yield (file, Source(file, problem=problem)) if problem else _file(file, named=False)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except (OSError, InputError) as error:
            yield file, Source(file, problem=str(getattr(error, "strerror", None) or error))


def _file(path: str, *, named: bool) -> tuple[object, Source]:
    status = os.stat(path)  # noqa: PTH116 - for thousands of files, making a Path costs more than the call
    store, stamp = False, _stamp(status)
    if named or path.endswith(_DATABASES):
        store = is_store(path)
        with suppress(OSError):
            if (journal := Path(f"{path}-wal").stat()).st_size:  # a database's newest changes are there
                stamp = stamp and _stamp(journal) and hash((stamp, _stamp(journal)))
    identity = status.st_dev << 128 | status.st_ino if status.st_ino else os.path.realpath(path)
    return identity, Source(path, status.st_size, named, store, None, stamp)


def _stamp(status: os.stat_result) -> int:
    # A file's clock moves in ticks, so a second change within the tick of the last one would leave no trace.
    tick = _SECOND // 50 if status.st_ctime_ns % _SECOND else 2 * _SECOND
    if not stat.S_ISREG(status.st_mode) or abs(time.time_ns() - max(status.st_mtime_ns, status.st_ctime_ns)) < tick:
        return 0
    return hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))
