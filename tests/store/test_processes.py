"""Several processes on one database, and processes that die."""

import os
import subprocess
import sys

import pytest

from ctxbudget.store import Scope, open_store

SCOPE = Scope(name="shared")
PRELUDE = """
import os, sys
from ctxbudget.store import Scope, open_store
location, scope = sys.argv[1], Scope(name="shared")
"""


def start(script, *arguments):
    command = [sys.executable, "-c", PRELUDE + script, *arguments]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run(script, *arguments):
    with start(script, *arguments) as process:
        return process.communicate()[0].strip()


def test_processes_that_open_a_new_store_together_agree_on_every_commit(location):
    script = """
import alembic.command, ctxbudget.store.sql
print("ready", flush=True)
input()
store = open_store(location)
print(*[n for n in range(40) if store.commit(scope, {str(n): sys.argv[2].encode()}, {str(n): None})])
"""
    racers = {name: start(script, location, name) for name in "abc"}
    for racer in racers.values():
        racer.stdout.readline()
    for racer in racers.values():
        print(file=racer.stdin, flush=True)
    wins = [(key, name.encode()) for name, racer in racers.items() for key in racer.communicate()[0].split()]
    assert [racer.returncode for racer in racers.values()] == [0, 0, 0]
    assert len(wins) == 40
    assert open_store(location).get(SCOPE, [str(n) for n in range(40)]) == dict(wins)


PAUSE_AFTER = """
from sqlalchemy import Engine, event

@event.listens_for(Engine, "after_cursor_execute")
def pause(connection, cursor, statement, *rest):
    if sys.argv[2] in statement:
        print("paused", flush=True)
        input()
"""


def kill_after(statement, script, location):
    with start(PAUSE_AFTER + script, location, statement) as process:
        assert process.stdout.readline() == "paused\n"
        process.kill()


def test_a_kill_in_mid_commit_leaves_the_store_as_it_was(location):
    store = open_store(location)
    store.commit(SCOPE, {"0": b"before"}, {})
    version = store.version(SCOPE)
    store.close()
    # More than SQLite's page cache, so part of it is on disk.
    script = "open_store(location).commit(scope, {str(n): bytes(100_000) for n in range(50)}, {})"
    kill_after("INSERT INTO ctxbudget_entries", script, location)
    store = open_store(location)
    assert (store.get(SCOPE, [str(n) for n in range(50)]), store.version(SCOPE)) == ({"0": b"before"}, version)
    assert store.commit(SCOPE, {"0": b"after"}, {"0": b"before"})


def test_a_kill_in_mid_migration_leaves_a_store_that_opens(location):
    kill_after("CREATE TABLE ctxbudget_entries", "open_store(location)", location)
    assert open_store(location).commit(SCOPE, {"a": b"1"}, {})


def test_opening_a_current_store_does_not_import_alembic(location):
    open_store(location).commit(SCOPE, {"a": b"1"}, {})
    assert (
        run("print(open_store(location).get(scope, ['a']), 'alembic' in sys.modules)", location) == "{'a': b'1'} False"
    )


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_store_opened_before_a_fork_serves_both_processes(location):
    script = """
store = open_store(location)
store.version(scope)
child = os.fork()
for n in range(30):
    key = f"{bool(child)} {n}"
    assert store.commit(scope, {key: b"1"}, {key: None}) and store.get(scope, [key]) == {key: b"1"}
if child:
    print(os.waitpid(child, 0)[1])
"""
    assert run(script, location) == "0"


@pytest.mark.parametrize(
    ("module", "source", "extra"), [("sqlalchemy", "x.db", "store"), ("psycopg", "postgres://127.0.0.1/x", "postgres")]
)
def test_a_missing_extra_is_named(module, source, extra):
    script = """
from ctxbudget.errors import ConfigError
sys.modules[sys.argv[2]] = None
try:
    open_store(location)
except ConfigError as error:
    print(error)
"""
    assert f'pip install "ctxbudget[{extra}]"' in run(script, source, module)
