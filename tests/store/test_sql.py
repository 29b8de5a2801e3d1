"""Opening a database, and what happens when it misbehaves."""

import os
import random
import signal
import sqlite3
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from ctxbudget.errors import ConfigError, StoreError
from ctxbudget.formats.view import Usage
from ctxbudget.store import LedgerRow, MemoryStore, Scope, open_store, tables
from ctxbudget.store.database import MIGRATIONS
from ctxbudget.store.location import database_at
from tests.support.postgres import PASSWORD

ANN = Scope(name="ann")
ROW = LedgerRow(1.0, "", None, "m", Usage())
posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files and signals")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr("ctxbudget.store.sqlite.WAIT_SECONDS", 0.2)
    monkeypatch.setattr("ctxbudget.store.postgres.WAIT_SECONDS", 0.2)


def outsider(location):
    if location.startswith("postgres"):
        return closing(psycopg.connect(location, autocommit=True))
    return closing(sqlite3.connect(location, isolation_level=None))


def test_open_store_passes_a_store_through_and_defaults_to_memory():
    store = open_store(None)
    assert isinstance(store, MemoryStore)
    assert open_store(store) is store


def test_the_migrations_build_the_declared_tables(location):
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == tables.REVISION
    with database_at(location).connect() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": tables.REVISION_TABLE})
        assert compare_metadata(context, tables.metadata) == []


def test_a_store_from_a_newer_release_is_refused(location):
    open_store(location)
    with outsider(location) as other:
        other.execute("UPDATE ctxbudget_revision SET version_num = '9999'")
    with pytest.raises(StoreError, match="newer ctxbudget"):
        open_store(location)


def test_a_file_that_is_not_ours_is_refused_and_left_alone(tmp_path):
    with outsider(str(tmp_path / "app.db")) as other:
        other.execute("CREATE TABLE customers (name)")
    (tmp_path / "notes.txt").write_text("Remember the milk.\n" * 50)
    (tmp_path / "one.txt").write_text("x")
    before = {file: (file.read_bytes(), file.stat().st_mode) for file in tmp_path.iterdir()}
    for file in before:
        with pytest.raises(StoreError, match=rf"{file.name}: .*not a (ctxbudget store|database)"):
            open_store(file)
    assert {file: (file.read_bytes(), file.stat().st_mode) for file in tmp_path.iterdir()} == before
    with pytest.raises(StoreError, match="not a file"):
        open_store(tmp_path)


def test_a_path_may_be_odd_new_or_a_url(tmp_path):
    path = tmp_path / "new folder" / "会话 100% #1.db"
    open_store(path).commit(ANN, {"a": b"1"}, {})
    assert path.stat().st_size
    open_store(f"sqlite:///{tmp_path}/url.db").commit(ANN, {"a": b"2"}, {})
    assert open_store(tmp_path / "url.db").get(ANN, ["a"]) == {"a": b"2"}


@posix
@pytest.mark.parametrize("exists", [False, True])
def test_files_are_readable_by_their_owner_only(path, exists):
    if exists:
        path.touch(0o644)
    store = open_store(path)
    store.commit(ANN, {"a": b"1"}, {})
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3


def on_disk(path):
    return b"".join(file.read_bytes() for file in path.parent.iterdir())


def test_deleted_content_is_gone_from_the_files(path):
    store, rng = open_store(path), random.Random(0)
    names = [f"<customer {n}>" for n in range(20)]
    # Rows of mixed sizes that are rewritten move between pages, and leave copies behind.
    for name in rng.choices(names, k=300):
        entries = {str(rng.randrange(60)): name.encode() * rng.choice([1, 5, 20, 50, 400]) for _ in range(4)}
        store.commit(Scope(name=name), entries, {})
        store.log(Scope(name=name), ROW)
    for name in names[1:]:
        assert on_disk(path).count(name.encode()) > 0
        store.delete(name)
        assert on_disk(path).count(name.encode()) == 0
    assert store.delete_before(datetime.now(UTC))
    assert on_disk(path).count(b"customer") == 0


def test_an_erasure_that_a_reader_held_up_is_reported_and_made_up_for(short_waits, path):
    store = open_store(path)
    store.commit(ANN, {"a": b"private"}, {})
    with outsider(str(path)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM ctxbudget_entries").fetchall()
        with pytest.raises(StoreError, match="delete again"):
            store.delete("ann")
    assert store.delete("ann") == 0
    assert on_disk(path).count(b"private") == 0


def test_a_locked_database_fails_and_then_recovers(short_waits, location):
    store = open_store(location)
    with outsider(location) as other:
        postgres = location.startswith("postgres")
        other.execute("BEGIN; LOCK ctxbudget_scopes, ctxbudget_ledger" if postgres else "BEGIN IMMEDIATE")
        with pytest.raises(StoreError, match="lock"):
            store.commit(ANN, {"a": b"1"}, {})
        with pytest.raises(StoreError, match="lock"):
            store.log(ANN, ROW)
    assert store.commit(ANN, {"a": b"1"}, {"a": None})
    assert list(store.ledger()) == []


def test_a_full_database_fails_and_then_recovers(path):
    store = open_store(path)

    def allow(pages):
        with database_at(path).connect() as connection:
            connection.exec_driver_sql(f"PRAGMA max_page_count = {pages}").all()

    allow(50)
    entries = {"small": b"1", "large": b"private" * 100_000}
    with pytest.raises(StoreError, match="full") as failure:
        store.commit(ANN, entries, {})
    assert "private" not in str(failure.value)
    allow(10_000)
    assert store.commit(ANN, entries, {"small": None})


@posix
def test_a_lost_file_fails_until_it_is_back(tmp_path):
    folder = tmp_path / "volume"
    store = open_store(folder / "store.db")
    store.commit(ANN, {"a": b"1"}, {})
    folder.rename(tmp_path / "away")
    for use in (lambda: store.version(ANN), lambda: store.commit(ANN, {"a": b"2"}, {})):
        with pytest.raises(StoreError, match=r"store\.db"):
            use()
    (tmp_path / "away").rename(folder)
    assert store.get(ANN, ["a"]) == {"a": b"1"}


@posix
def test_a_replaced_file_is_the_one_that_is_used(tmp_path):
    store, backup = open_store(tmp_path / "live/store.db"), open_store(tmp_path / "backup/store.db")
    store.commit(ANN, {"a": b"live"}, {})
    backup.commit(ANN, {"a": b"backup"}, {})
    backup.close()
    old = store.version(ANN)
    (tmp_path / "live").rename(tmp_path / "old")
    (tmp_path / "backup").rename(tmp_path / "live")
    assert store.version(ANN) != old
    assert store.get(ANN, ["a"]) == {"a": b"backup"}


def test_a_server_that_restarts_is_used_again(postgres_server, postgres_url):
    busy, idle = open_store(postgres_url), open_store(postgres_url.replace("postgresql:", "postgres:"))
    busy.commit(ANN, {"a": b"1"}, {})
    version = idle.version(ANN)
    postgres_server.stop()
    try:
        with pytest.raises(StoreError, match=r"127\.0\.0\.1"):
            busy.version(ANN)
    finally:
        postgres_server.start()
    assert busy.version(ANN) == idle.version(ANN) == version


@posix
def test_a_frozen_server_is_given_up_on(short_waits, postgres_server, postgres_url):
    store = open_store(postgres_url)
    [(backend,)] = connections(postgres_server, postgres_url)
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="does not answer"):
            store.version(ANN)
    finally:
        os.kill(backend, signal.SIGCONT)
    assert store.commit(ANN, {"a": b"1"}, {})


def connections(server, url):
    ours = "SELECT pid FROM pg_stat_activity WHERE datname = %s AND application_name = 'ctxbudget'"
    return server.query(ours, url.rpartition("/")[2])


def test_stores_at_one_url_share_their_connections(postgres_server, postgres_url):
    stores = [open_store(postgres_url) for _ in range(30)]
    assert {store.version(ANN) for store in stores} == {0}
    assert len(connections(postgres_server, postgres_url)) == 1
    stores[0].close()
    assert stores[1].commit(ANN, {"a": b"1"}, {})


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://tester:hunter2@{host}/postgres",
        "postgresql://tester@{host}/postgres?password=hunter2",
        "postgresql://tester:x@hunter2@{host}/postgres",
        "postgresql://tester:hunter2/postgres",
        "postgresql:/tester:hunter2@{host}/postgres",
        "mysql://tester:hunter2@{host}/postgres",
        "host=127.0.0.1 password=hunter2",
    ],
)
def test_no_error_shows_the_password(postgres_server, template):
    with pytest.raises((ConfigError, StoreError)) as failure:
        open_store(template.format(host=f"127.0.0.1:{postgres_server.port}"))
    assert "hunter2" not in "".join(traceback.format_exception(failure.value))


def test_a_store_does_not_print_its_password(postgres_url):
    assert PASSWORD not in repr(open_store(postgres_url))


@pytest.mark.parametrize("source", ["", "sqlite://", 5])
def test_what_names_no_store_is_refused(source):
    with pytest.raises(ConfigError, match="store"):
        open_store(source)


def test_a_reader_that_keeps_its_cursor_misses_no_row_that_was_slow_to_commit(postgres_url):
    slow = "BEGIN IF NEW.time = 1 THEN PERFORM pg_sleep(0.3); END IF; RETURN NEW; END"
    with closing(open_store(postgres_url)) as store, outsider(postgres_url) as other:
        other.execute(f"CREATE FUNCTION slow() RETURNS trigger AS '{slow}' LANGUAGE plpgsql")
        other.execute("CREATE TRIGGER slow AFTER INSERT ON ctxbudget_ledger FOR EACH ROW EXECUTE FUNCTION slow()")
        with ThreadPoolExecutor() as pool:
            first = pool.submit(store.log, ANN, ROW)
            while not (first.done() or other.execute("SELECT is_called FROM ctxbudget_ledger_id_seq").fetchone()[0]):
                time.sleep(0.005)
            store.log(ANN, LedgerRow(2.0, "", None, "m", Usage()))
            assert [row.time for _, _, row in store.ledger_since()] == [1, 2]
