"""The store in SQLite or PostgreSQL, as one set of statements.

Whoever changes a scope's entries first writes its row in `scopes`, which locks it. A commit gives it a new version.
Versions are random, so one is not used again after a deletion or a restore. `version` and `log` are one statement each.
"""

import os
import secrets
import time as clock
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import TypeVar, cast

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Insert,
    Table,
    bindparam,
    delete,
    exists,
    func,
    insert,
    select,
    tuple_,
    update,
)

from ctxbudget import jsonio
from ctxbudget.errors import InputError
from ctxbudget.store.base import LedgerRow, Listed, Scope
from ctxbudget.store.files import delete_orphans, files_root
from ctxbudget.store.location import database_at
from ctxbudget.store.originals import KINDS, original
from ctxbudget.store.tables import encode, entries, ledger, named, scope_id, scopes

T = TypeVar("T")

BATCH = 5000  # values in one statement, and ledger rows in memory at once

_VERSION = select(scopes.c.version).where(scopes.c.scope == bindparam("scope"))
_FIND = select(entries.c.key, entries.c.value).where(entries.c.key.in_(bindparam("keys", expanding=True)))
_GET = _FIND.where(entries.c.scope == bindparam("scope"))
_GET_ONE = select(entries.c.value).where(entries.c.scope == bindparam("scope"), entries.c.key == bindparam("key"))
_LOG = insert(ledger).values({each: bindparam(each.name) for each in ledger.c if each.name != "id"}).inline()


class SqlStore:
    def __init__(self, source: str | os.PathLike[str]) -> None:
        self._database = database = database_at(source)
        self._files = files_root(source)
        self.reads_quickly = database.engine.name == "sqlite"  # with no network, and never waiting for a writer
        self._version = database.shortcut(_VERSION)
        self._get_one = database.shortcut(_GET_ONE)
        self._log = database.shortcut(database.unsynced(database.in_order(_LOG)))
        self._renew_scope = self._upsert(scopes, "written", "version")
        self._put_entries = self._upsert(entries, "written", "value")
        self._note = database.shortcut(self._upsert(scopes, "written"), database.unsynced(self._put_entries))

    def __repr__(self) -> str:
        return f"SqlStore({self._database.label!r})"

    def version(self, scope: Scope) -> int:
        row = self._version(scope_id(scope))
        return row[0] if row else 0

    def get(self, scope: Scope, keys: Sequence[str]) -> dict[str, bytes]:
        if len(keys) == 1:
            row = self._get_one(scope_id(scope), encode(keys[0]))
            return {keys[0]: row[0]} if row else {}
        database = self._database
        # Several statements must not straddle a commit.
        with database.transaction(database.BEGIN_SNAPSHOT) if len(keys) > BATCH else database.connect() as connection:
            return _read(connection, scope_id(scope), keys)

    def find(self, keys: Sequence[str]) -> dict[str, bytes]:
        with self._database.connect() as connection:
            return _read(connection, None, keys)

    def touch(self, scope: Scope, keys: Sequence[str]) -> None:
        id, now = scope_id(scope), clock.time()
        with self._database.connect() as connection:
            connection.execute(update(scopes).where(scopes.c.scope == id).values(written=now))
            for batch in _batches([encode(key) for key in keys]):
                which = entries.c.scope == id, entries.c.key.in_(batch)
                connection.execute(update(entries).where(*which).values(written=now))

    def note(self, scope: Scope, key: str, value: bytes) -> None:
        id, now = scope_id(scope), clock.time()
        self._note(id, _new_version(), now, id, encode(key), now, value)

    def commit(self, scope: Scope, entries: Mapping[str, bytes], expect: Mapping[str, bytes | None]) -> bool:
        if not entries:
            return _holds(self.get(scope, list(expect)), expect)
        return self._write(scope_id(scope), entries, expect)

    def log(self, scope: Scope, row: LedgerRow) -> None:
        record = jsonio.dumps((scope, row))
        id, thread = scope_id(scope), b"" if scope.name else encode(row.thread)
        branch = _branch_id(id, row.branch) if row.branch else None
        self._log(id, row.time, record, thread, encode(row.run) or None, branch)

    def last_on(self, scope: Scope, branches: Sequence[str]) -> LedgerRow | None:
        wanted = ledger.c.branch.in_([_branch_id(scope_id(scope), each) for each in branches])
        with self._database.connect() as connection:
            newest = select(func.max(ledger.c.id)).where(wanted).scalar_subquery()
            record = connection.scalar(select(ledger.c.record).where(ledger.c.id == newest))
        return record and self._decode(record)[1]

    def ledger(self, scope: Scope | None = None) -> Iterator[tuple[Scope, LedgerRow]]:
        order = ledger.c.time, ledger.c.id
        rows = select(*order, ledger.c.record).order_by(*order).limit(BATCH)
        if scope is not None:
            rows = rows.where(ledger.c.scope == scope_id(scope))
        query = rows
        while True:
            # No connection is held while the caller works.
            with self._database.connect() as connection:
                page = connection.execute(query).all()
            yield from (self._decode(row.record) for row in page)
            if len(page) < BATCH:
                return
            query = rows.where(tuple_(*order) > (page[-1].time, page[-1].id))

    def ledger_since(self, cursor: int = 0) -> Iterator[tuple[int, Scope, LedgerRow]]:
        rows = select(ledger.c.id, ledger.c.record).order_by(ledger.c.id).limit(BATCH)
        while True:
            with self._database.connect() as connection:
                page = connection.execute(rows.where(ledger.c.id > cursor)).all()
            yield from ((row.id, *self._decode(row.record)) for row in page)
            if len(page) < BATCH:
                return
            cursor = page[-1].id

    def ledger_stamps(self, size: int) -> dict[int, int]:
        """For each run of `size` cursors that holds rows, its number and a stamp that changes with its rows."""
        page, time = (ledger.c.id // size).label("page"), ledger.c.time
        query = select(page, func.count(), func.sum(ledger.c.id), func.min(time), func.max(time)).group_by("page")
        with self._database.connect() as connection:
            return {int(row[0]): hash(tuple(row)) for row in connection.execute(query.order_by("page"))}

    def conversations(self) -> list[Listed]:
        time = ledger.c.time
        figures = func.min(time).label("first"), func.max(time).label("last"), func.count().label("rows")
        each = select(func.max(ledger.c.id).label("id"), *figures).group_by(ledger.c.scope, ledger.c.thread).subquery()
        query = select(ledger.c.record, each.c.first, each.c.last, each.c.rows).join(each, each.c.id == ledger.c.id)
        with self._database.connect() as connection:
            found = connection.execute(query.order_by(each.c.last.desc())).all()
        listed = []
        for record, first, last, rows in found:
            scope, row = self._decode(record)
            listed.append(Listed(scope, row.thread, first, last, rows, row.run))
        return listed

    def delete(self, name: str, tenant: str | None = None) -> int:
        if not name:
            return 0
        with self._database.deleting() as connection:
            found = set(connection.scalars(select(ledger.c.scope).where(named(ledger, name, tenant)).distinct()))
            connection.execute(delete(ledger).where(named(ledger, name, tenant)))
            locked = _lock(connection, named(scopes, name, tenant))
            _remove_entries(connection, locked)
        delete_orphans(self._files, self._with_text, lambda ref: original(self.find, ref))
        return len(found.union(locked))

    def delete_before(self, time: datetime) -> int:
        cutoff, later = time.timestamp(), ledger.alias()
        old = entries.c.written < cutoff

        def logged_since(table: Table, *alike: ColumnElement[bool]) -> ColumnElement[bool]:
            return exists().where(later.c.scope == table.c.scope, later.c.time >= cutoff, *alike)

        idle = ~named(scopes, "") & (scopes.c.written < cutoff) & ~logged_since(scopes)
        unnamed_with_old = named(scopes, "") & exists().where(entries.c.scope == scopes.c.scope, old)
        has_entries = ~named(ledger, "") & exists().where(scopes.c.scope == ledger.c.scope)
        in_use = has_entries | logged_since(ledger, later.c.thread == ledger.c.thread)
        with self._database.deleting() as connection:
            removed = _remove_entries(connection, _lock(connection, idle | unnamed_with_old), old)
            connection.execute(delete(ledger).where(ledger.c.time < cutoff, ~in_use))
        delete_orphans(self._files, self._with_text, lambda ref: original(self.find, ref))
        return removed

    def close(self) -> None:
        """Close the idle connections. Another store at the same location opens new ones as it needs them."""
        self._database.close_idle()

    def _with_text(self, refs: Sequence[str]) -> set[str]:
        spelled = {encode(f"{kind}:{ref}"): ref for ref in refs for kind in KINDS}
        with self._database.connect() as connection:
            queries = (select(entries.c.key).where(entries.c.key.in_(batch)) for batch in _batches(list(spelled)))
            return {spelled[key] for query in queries for key in connection.scalars(query)}

    def _write(self, scope: bytes, values: Mapping[str, bytes], expect: Mapping[str, bytes | None]) -> bool:
        shared = {"scope": scope, "written": clock.time()}
        with self._database.writing() as connection:
            connection.execute(self._renew_scope, [{**shared, "version": _new_version()}])
            if not _holds(_read(connection, scope, list(expect)), expect):
                connection.rollback()
                return False
            rows = [{**shared, "key": encode(key), "value": value} for key, value in values.items()]
            connection.execute(self._put_entries, rows)
            return True

    def _upsert(self, table: Table, *changed: str) -> Insert:
        statement = self._database.insert(table)
        changes = {name: statement.excluded[name] for name in changed}
        return cast(Insert, statement.on_conflict_do_update(index_elements=table.primary_key, set_=changes))

    def _decode(self, record: bytes) -> tuple[Scope, LedgerRow]:
        try:
            return msgspec.convert(jsonio.loads(record), tuple[Scope, LedgerRow])
        except (InputError, msgspec.ValidationError):
            raise self._database.failure("a row of the ledger is damaged") from None


def _branch_id(scope: bytes, branch: str) -> bytes:
    return scope + encode(branch)


def _new_version() -> int:
    return secrets.randbits(62) + 1


def _batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[start : start + BATCH] for start in range(0, len(values), BATCH))


def _holds(found: Mapping[str, bytes], expect: Mapping[str, bytes | None]) -> bool:
    return all(found.get(key) == value for key, value in expect.items())


def _read(connection: Connection, scope: bytes | None, keys: Sequence[str]) -> dict[str, bytes]:
    spelled = {encode(key): key for key in keys}
    return {
        spelled[key]: value
        for batch in _batches(list(spelled))
        for key, value in connection.execute(_GET if scope else _FIND, {"scope": scope, "keys": batch})
    }


def _lock(connection: Connection, which: ColumnElement[bool]) -> Sequence[bytes]:
    renew = update(scopes).where(which).values(version=_new_version())
    return connection.scalars(renew.returning(scopes.c.scope)).all()


def _remove_entries(connection: Connection, locked: Sequence[bytes], *only: ColumnElement[bool]) -> int:
    """Remove entries of locked scopes, and then the scopes that are empty. Returns how many entries."""
    removed = 0
    empty = ~exists().where(entries.c.scope == scopes.c.scope)
    for batch in _batches(locked):
        removed += connection.execute(delete(entries).where(entries.c.scope.in_(batch), *only)).rowcount
        connection.execute(delete(scopes).where(scopes.c.scope.in_(batch), empty))
    return removed
