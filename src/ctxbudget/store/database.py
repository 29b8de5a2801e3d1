"""What SQLite and PostgreSQL have in common: connections, transactions, errors and the schema's revision.

A statement commits by itself unless it is in a transaction, so one statement is one round trip. Nothing waits for a
lock or a connection much longer than WAIT_SECONDS. An error is a StoreError with no password and no stored content.
"""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    ClauseElement,
    Connection,
    Engine,
    Insert,
    PoolProxiedConnection,
    Table,
    column,
    create_engine,
    event,
    inspect,
    select,
    table,
)
from sqlalchemy.exc import DBAPIError, DisconnectionError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from ctxbudget.errors import StoreError
from ctxbudget.store.tables import REVISION, REVISION_TABLE

WAIT_SECONDS = 3
MAX_CONNECTIONS = 10
MIGRATIONS = Path(__file__).parent / "migrations"

_migrating = threading.Lock()  # Alembic keeps its context in globals


class Database(ABC):
    BEGIN_SNAPSHOT: str
    BEGIN_WRITING: str

    def __init__(self, label: str, url: URL, check: Callable[..., None], **options: Any) -> None:
        """`check` is a listener for the pool's checkout event, which refuses a connection that is no longer good."""
        self.label = label
        self.engine = create_engine(
            url,
            isolation_level="AUTOCOMMIT",
            pool_size=MAX_CONNECTIONS,
            max_overflow=0,
            pool_timeout=WAIT_SECONDS,
            pool_use_lifo=True,
            pool_reset_on_return=None,  # `connect` rolls back, and a shortcut opens no transaction
            hide_parameters=True,
            **options,
        )
        self._driver_error: type[Exception] = self.engine.dialect.loaded_dbapi.Error
        event.listen(self.engine, "checkout", check)
        self._check = check
        self._spare: list[PoolProxiedConnection] = []  # kept out of the pool, which costs more than a shortcut's query
        self.close_idle = partial(_close_idle, self.engine, self._spare)
        weakref.finalize(self, self.close_idle)

    @abstractmethod
    def writing(self) -> AbstractContextManager[Connection]:
        """A transaction that is on disk when it ends."""

    @abstractmethod
    def insert(self, into: Table) -> Any:
        """An INSERT that has `on_conflict_do_update`."""

    @abstractmethod
    def unsynced(self, statement: Insert) -> Insert:
        """`statement`, such that alone it does not wait for the disk."""

    def in_order(self, statement: Insert) -> Insert:
        """`statement`, such that rows become visible in the order of their ids, as with one writer at a time."""
        return statement

    @abstractmethod
    def deleting(self) -> AbstractContextManager[Connection]:
        """As `writing`; then erases the traces of deleted rows, where the database lets a client do so."""

    @abstractmethod
    def _lock_schema(self, connection: Connection) -> None:
        """Keep other processes from migrating until this transaction ends."""

    def prepare(self) -> None:
        """Bring the schema to REVISION, whole or not at all."""
        with self.transaction(self.BEGIN_SNAPSHOT) as connection:
            if self._is_current(connection):
                return
        from alembic import command, config

        with _migrating, self.writing() as connection:
            self._lock_schema(connection)
            if not self._is_current(connection):
                settings = config.Config(attributes={"connection": connection})
                settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
                command.upgrade(settings, REVISION)

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as connection:
                yield connection
        except (SQLAlchemyError, OSError, self._driver_error) as error:
            raise self.failure(error) from None

    @contextmanager
    def transaction(self, begin: str) -> Iterator[Connection]:
        with self.connect() as connection:
            connection.exec_driver_sql(begin)
            yield connection
            connection.commit()

    def shortcut(self, *statements: ClauseElement) -> Callable[..., Any]:
        """A function that runs statements straight on the driver, for a fraction of SQLAlchemy's cost per call.

        It takes the parameters of each statement in turn, in their order, and returns the first row or None. Several
        statements are one transaction.
        """
        compiled = [statement.compile(self.engine) for statement in statements]
        places = pairwise(accumulate((len(each.params or ()) for each in compiled), initial=0))
        steps = [(str(each), slice(*place)) for each, place in zip(compiled, places, strict=True)]
        if len(steps) > 1:
            steps = [(self.BEGIN_WRITING, slice(0)), *steps, ("COMMIT", slice(0))]

        def run(*parameters: object) -> Any:
            try:
                pooled = self._borrow()
                try:
                    cursor = pooled.cursor()
                    for sql, own in steps:
                        cursor.execute(sql, parameters[own])
                    row = cursor.fetchone() if cursor.description else None
                except BaseException:
                    pooled.invalidate()
                    raise
            except (SQLAlchemyError, OSError, self._driver_error) as error:
                raise self.failure(error) from None
            if self._spare:
                pooled.close()
            else:
                self._spare.append(pooled)
            return row

        return run

    def failure(self, cause: object) -> StoreError:
        if isinstance(cause, DBAPIError):
            cause = cause.orig
        elif isinstance(cause, OSError):
            cause = cause.strerror or cause
        elif isinstance(cause, PoolTimeout):
            cause = f"all {MAX_CONNECTIONS} connections stayed busy for {WAIT_SECONDS} seconds"
        reason = str(cause).partition("\n")[0]  # later lines may quote a row
        return StoreError(f"store {self.label}: {reason}")

    def _borrow(self) -> PoolProxiedConnection:
        try:
            pooled = self._spare.pop()
            self._check(pooled.dbapi_connection, pooled, pooled)
            return pooled
        except IndexError:
            pass
        except (DisconnectionError, OSError):
            pooled.invalidate()
        return self.engine.raw_connection()

    def _is_current(self, connection: Connection) -> bool:
        if not inspect(connection).has_table(REVISION_TABLE):
            return False
        revision = connection.scalar(select(column("version_num")).select_from(table(REVISION_TABLE)))
        if revision is not None and revision > REVISION:
            raise self.failure(f"made by a newer ctxbudget (schema {revision}, not {REVISION}); upgrade ctxbudget")
        return revision == REVISION


def _close_idle(engine: Engine, spare: list[PoolProxiedConnection]) -> None:
    with suppress(IndexError):
        while True:  # another thread may take one meanwhile
            spare.pop().close()
    engine.dispose()
