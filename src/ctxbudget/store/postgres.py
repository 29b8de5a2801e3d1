"""PostgreSQL as the database, through psycopg 3. The tables may share a database with others."""

from contextlib import AbstractContextManager
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus
from sqlalchemy import URL, Connection, Insert, Table, event, func, select, text
from sqlalchemy.dialects.postgresql import insert
from sqlalchemy.exc import DisconnectionError

from ctxbudget.store.database import WAIT_SECONDS, Database

_SCHEMA_LOCK = int.from_bytes(b"ctxbudg")
_ORDER_LOCK = _SCHEMA_LOCK + 1

# A host that vanishes sends no error, so the client must notice. The URL's own parameters win.
_PARAMETERS = {
    "application_name": "ctxbudget",
    "connect_timeout": str(WAIT_SECONDS),
    "keepalives_idle": str(WAIT_SECONDS),
    "keepalives_interval": "1",
    "keepalives_count": "2",
    "tcp_user_timeout": str(WAIT_SECONDS * 1000),
}


class _Impatient(psycopg.Connection[Any]):
    """Gives up on a server that is frozen while its host still answers, which no connection parameter covers."""

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        # Once the server has answered BEGIN, the work may really be long, as when a year's rows are deleted.
        limit = WAIT_SECONDS + 2 if self.pgconn.transaction_status == TransactionStatus.IDLE else 300
        try:
            return super().wait(gen, interval, timeout or limit)
        except psycopg.OperationalError:
            if self.pgconn.transaction_status != TransactionStatus.ACTIVE:
                raise
            self.close()
            raise psycopg.OperationalError("the server does not answer") from None


class Postgres(Database):
    BEGIN_SNAPSHOT = "BEGIN ISOLATION LEVEL REPEATABLE READ"
    # Whatever the server's default, a writer that waited for a lock must see what was committed meanwhile.
    BEGIN_WRITING = "BEGIN ISOLATION LEVEL READ COMMITTED"

    def __init__(self, url: URL) -> None:
        label = URL.create("postgresql", url.username, None, url.host, url.port, url.database)
        url = url.set(drivername="postgresql+psycopg", query={**_PARAMETERS, **url.query})
        super().__init__(str(label), url, _check_open, paramstyle="format")
        event.listen(
            self.engine, "do_connect", lambda dialect, record, args, options: _Impatient.connect(*args, **options)
        )
        event.listen(self.engine, "connect", _limit_waits)

    def writing(self) -> AbstractContextManager[Connection]:
        return self.transaction(self.BEGIN_WRITING)

    def insert(self, into: Table) -> Any:
        return insert(into)

    def unsynced(self, statement: Insert) -> Insert:
        return statement.returning(text("set_config('synchronous_commit', 'off', true)"))

    def in_order(self, statement: Insert) -> Insert:
        next_id = f"nextval(pg_get_serial_sequence('{statement.table}', 'id'))"
        return statement.values(id=text(f"(SELECT {next_id} FROM pg_advisory_xact_lock({_ORDER_LOCK}))"))

    def deleting(self) -> AbstractContextManager[Connection]:
        return self.writing()  # the server's vacuum and its backups are the operator's

    def _lock_schema(self, connection: Connection) -> None:
        connection.execute(select(func.pg_advisory_xact_lock(_SCHEMA_LOCK)))


def _limit_waits(connection: psycopg.Connection[Any], record: object) -> None:
    connection.execute(f"SET lock_timeout = '{WAIT_SECONDS}s'; SET idle_in_transaction_session_timeout = '30s'")


def _check_open(connection: psycopg.Connection[Any], record: object, proxy: object) -> None:
    """Replace a connection that the server closed while it was idle, without the round trip of a ping."""
    try:
        connection.pgconn.consume_input()  # the server's farewell
        connection.pgconn.consume_input()  # the end of the stream
    except psycopg.OperationalError:
        raise DisconnectionError from None
