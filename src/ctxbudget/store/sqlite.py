"""A SQLite file as the database: private to its owner, in WAL mode, and never a file that is someone else's."""

import os
import sqlite3
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Insert, QueuePool, Table, inspect
from sqlalchemy.dialects.sqlite import insert
from sqlalchemy.exc import InvalidatePoolError

from ctxbudget.store.database import WAIT_SECONDS, Database
from ctxbudget.store.tables import REVISION_TABLE


class Sqlite(Database):
    BEGIN_SNAPSHOT = "BEGIN"
    BEGIN_WRITING = "BEGIN IMMEDIATE"

    def __init__(self, path: Path) -> None:
        check, connect = partial(_check_file, str(path)), partial(_connect, path)
        super().__init__(str(path), URL.create("sqlite"), check, creator=connect, poolclass=QueuePool)
        self.path = path

    def prepare(self) -> None:
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            # Never open a file that exists: closing it would drop the locks that SQLite holds in this process.
            with suppress(FileExistsError):
                self.path.touch(0o600, exist_ok=False)
            if not self.path.is_file():
                raise self.failure("not a file")
            if self.path.stat().st_size == 1:  # SQLite would take it for empty and write over it
                raise self.failure("file is not a database")
            with self.connect() as connection:
                names = inspect(connection).get_table_names()
                if names and REVISION_TABLE not in names:
                    raise self.failure("this SQLite file is not a ctxbudget store")
                self._make_private()
                _use_wal(connection.connection.driver_connection)
        except OSError as error:
            raise self.failure(error) from None
        super().prepare()

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.connect() as connection:
            connection.exec_driver_sql("PRAGMA synchronous = FULL")
            try:
                connection.exec_driver_sql(self.BEGIN_WRITING)
                yield connection
                connection.commit()
            finally:
                connection.rollback()
                connection.exec_driver_sql("PRAGMA synchronous = NORMAL")

    def insert(self, into: Table) -> Any:
        return insert(into)

    def unsynced(self, statement: Insert) -> Insert:
        return statement

    @contextmanager
    def deleting(self) -> Iterator[Connection]:
        """`secure_delete` misses the copies that a row leaves as it moves between pages, so the file is rebuilt.

        `user_version` is 1 while that is owed, so that the next deletion makes up for one that was interrupted.
        """
        with self.writing() as connection:
            run = connection.exec_driver_sql
            changes = run("SELECT total_changes()").scalar()
            yield connection
            if run("SELECT total_changes()").scalar() == changes and not run("PRAGMA user_version").scalar():
                return
            run("PRAGMA user_version = 1")
        with self.connect() as connection:
            run = connection.exec_driver_sql
            run("VACUUM")
            if run("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                raise self.failure("deleted, but an open reader keeps the old content in the file; delete again later")
            run("PRAGMA user_version = 0")

    def _lock_schema(self, connection: Connection) -> None:
        """A writer has the whole file."""

    def _make_private(self) -> None:
        """SQLite gives the WAL and SHM files that it makes later the mode of the database."""
        if sys.platform == "win32":  # there are no modes, and a file that is in use may refuse the call
            return
        for suffix in ("", "-wal", "-shm"):
            with suppress(FileNotFoundError):
                Path(f"{self.path}{suffix}").chmod(0o600)


def _connect(path: Path) -> sqlite3.Connection:
    # With mode=rw, a file that was lost is not quietly replaced by an empty one.
    connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", timeout=WAIT_SECONDS, uri=True, check_same_thread=False)
    try:
        connection.executescript("PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _check_file(path: str, connection: object, record: Any, proxy: object) -> None:
    """SQLite would go on writing to a file that was removed or replaced, and all of that would be lost."""
    inode = os.stat(path).st_ino  # noqa: PTH116 - on every turn's path
    if record.info.setdefault("inode", inode) != inode:
        raise InvalidatePoolError


def _use_wal(connection: Any) -> None:
    """SQLite does not wait for the lock when two processes make this switch at once."""
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").close()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
