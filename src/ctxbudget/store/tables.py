"""The tables at the current revision, and how a scope and a text are spelled in them.

A change here needs a migration and a new REVISION. Text is kept as bytes, since a database's text types refuse NULs and
lone surrogates.
"""

from functools import lru_cache
from hashlib import blake2b

from sqlalchemy import BigInteger, Column, ColumnElement, Double, Index, Integer, LargeBinary, MetaData, Table, column

from ctxbudget.store.base import Scope

REVISION = "0003"
REVISION_TABLE = "ctxbudget_revision"

metadata = MetaData()
_OF_A_PROXY = column("run").is_not(None)

# A row for each scope that holds entries. Writers lock it first, so they take turns.
scopes = Table(
    "ctxbudget_scopes",
    metadata,
    Column("scope", LargeBinary, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("written", Double, nullable=False),
)

entries = Table(
    "ctxbudget_entries",
    metadata,
    Column("scope", LargeBinary, primary_key=True),
    Column("key", LargeBinary, primary_key=True),
    Column("written", Double, nullable=False),  # or last touched
    Column("value", LargeBinary, nullable=False),
    Index("ctxbudget_entries_by_key", "key"),
)

ledger = Table(
    "ctxbudget_ledger",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("scope", LargeBinary, nullable=False),
    Column("time", Double, nullable=False),
    Column("record", LargeBinary, nullable=False),  # JSON: the scope and the row
    Column("thread", LargeBinary),  # empty in a named scope, which is one conversation
    Column("run", LargeBinary),
    Column("branch", LargeBinary),
    Index("ctxbudget_ledger_by_scope", "scope", "time", "id"),
    Index("ctxbudget_ledger_by_time", "time", "id"),
    Index("ctxbudget_ledger_by_thread", "scope", "thread", "time"),
    Index("ctxbudget_ledger_by_run", "run", sqlite_where=_OF_A_PROXY, postgresql_where=_OF_A_PROXY),
    Index("ctxbudget_ledger_by_branch", "branch"),
    sqlite_autoincrement=True,  # an id is a reader's cursor, so none may be used again after a deletion
)

_DIGEST_BYTES = 16


def encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


@lru_cache(maxsize=256)
def scope_id(scope: Scope) -> bytes:
    """Short whatever the name's length. The name comes first, so all tenants' uses of it are one range of an index."""
    return _digest(scope.name) + _digest(scope.tenant)


def named(table: Table, name: str, tenant: str | None = None) -> ColumnElement[bool]:
    """The condition for the rows of a name, of one tenant or of all."""
    if tenant is not None:
        return table.c.scope == scope_id(Scope(tenant, name))
    return table.c.scope.between(_digest(name), _digest(name) + b"\xff" * _DIGEST_BYTES)


def _digest(text: str) -> bytes:
    return blake2b(encode(text), digest_size=_DIGEST_BYTES).digest()
