"""From a path or a URL to its database. Stores at one location share it, and so its connections."""

import os
import re
import threading
from pathlib import Path
from weakref import WeakValueDictionary

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from ctxbudget.errors import ConfigError
from ctxbudget.store.database import Database

_open: WeakValueDictionary[Path | URL, Database] = WeakValueDictionary()
_lock = threading.Lock()


def database_at(source: str | os.PathLike[str]) -> Database:
    """The database, with its schema current."""
    location = _parse(os.fspath(source))
    with _lock:
        database = _open.get(location)
        if database is None:
            database = _open[location] = _new(location)
    database.prepare()
    return database


def _new(location: Path | URL) -> Database:
    if isinstance(location, Path):
        from ctxbudget.store.sqlite import Sqlite

        return Sqlite(location)
    from ctxbudget.store.postgres import Postgres

    return Postgres(location)


def _parse(source: str) -> Path | URL:
    """No error repeats `source`: in one that cannot be parsed, the password could be anywhere."""
    if not re.search(r"^\s*[\w+:]{2,}:/|\bpassword=", source):
        return _path(source)
    try:
        url = make_url(source.strip())
    except (ArgumentError, ValueError):
        raise ConfigError("store: not a valid URL; write postgresql://user:password@host:port/database") from None
    backend = url.get_backend_name()
    if backend == "sqlite":
        return _path(url.database or "")
    if backend not in ("postgresql", "postgres"):
        raise ConfigError(f"store: {backend} is not supported; give a SQLite path or a postgresql:// URL")
    if "@" in f"{url.host}{url.database}":
        raise ConfigError("store: write an @ in the URL's password as %40")
    return url


def _path(name: str) -> Path:
    if not name.strip() or "\0" in name or name == ":memory:":
        raise ConfigError("store: give the path of a SQLite file")
    return Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111 - Path's own raises for an unknown user


def _close_idle_connections() -> None:
    for database in list(_open.values()):
        database.close_idle()


if hasattr(os, "register_at_fork"):
    # Neither a socket nor SQLite's locks can be shared with a child, as under a pre-forking server.
    os.register_at_fork(before=_close_idle_connections)
