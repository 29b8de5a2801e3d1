import json
import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ctxbudget import open_store
from ctxbudget.usage import GROUPS, index, pieces, read_usage, sources
from tests.support.billed import MODEL, reply, stored
from tests.support.logs import write


@pytest.fixture
def settled(monkeypatch):
    """Files count as settled at once. A file that has just changed is otherwise read again in any case."""
    monkeypatch.setattr(sources, "_stamp", lambda status: hash((status.st_size, status.st_mtime_ns)))


@pytest.fixture
def scans(settled, monkeypatch):
    """The name of each file that is read."""
    found, scan = [], pieces.scan

    def watched(path):
        found.append(Path(path).name)
        return scan(path)

    monkeypatch.setattr(pieces, "scan", watched)
    return found


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_a_repeat_reads_only_what_has_changed(home, scans):
    grows, _ = (write(home / f"logs/{number}.jsonl", [reply(number)]) for number in (1, 2))
    read_usage("logs", index="index.db")
    read_usage("logs", index="index.db", by="model", config={"models": [{"model": MODEL, "output_limit": 5}]})
    append(grows, json.dumps(reply(3)) + "\n")
    assert read_usage("logs", index="index.db").totals.requests == 3
    assert scans == ["1.jsonl", "2.jsonl", "1.jsonl"]


def test_a_large_log_that_is_overwritten_in_the_middle_and_grows_is_read_again(home, settled):
    filler = [{"type": "user", "message": {"content": "x" * 3_000_000}}]
    log = write(home / "s.jsonl", [reply(1, 1000), *filler, reply(2, 7000), *filler])
    read_usage(log, index="index.db")
    with log.open("r+b") as file:
        file.seek(log.read_bytes().index(b"7000"))
        file.write(b"9")
    append(log, json.dumps(reply(3, 1000)) + "\n")
    assert read_usage(log, index="index.db").totals.input == 11_000


def test_a_repeat_reads_only_the_changed_rows_of_a_store(home, monkeypatch):
    monkeypatch.setattr(pieces, "PAGE", 4)
    for tokens in range(1, 10):
        stored(home / "proxy.db", tokens)
    read_usage("proxy.db", index="index.db")
    kind, cursors = type(open_store(stored(home / "proxy.db", 10))), []
    since = kind.ledger_since
    monkeypatch.setattr(kind, "ledger_since", lambda store, cursor: cursors.append(cursor) or since(store, cursor))
    assert (read_usage("proxy.db", index="index.db").totals.input_tokens, cursors) == (55, [7])


def test_a_file_that_changes_twice_within_a_tick_of_its_clock_is_read_again(home, monkeypatch):
    log = write(home / "s.jsonl", [reply(1)])
    status = log.stat()
    for later, trusted in ((0, False), (3 * 10**9, True)):
        monkeypatch.setattr("time.time_ns", lambda later=later: status.st_ctime_ns + later)
        assert bool(sources.find_sources(log).sources[0].stamp) is trusted


def test_a_session_is_read_again_when_the_sub_agents_that_its_totals_cover_change(home, scans):
    totals = {
        "type": "cost-state",
        "sessionId": "s1",
        "modelUsage": {MODEL: {"inputTokens": 1700, "outputTokens": 200}},
    }
    write(home / "logs/s1.jsonl", [reply(1), totals])
    helper = write(home / "logs/s1/subagents/agent-1.jsonl", [reply(2, 700)])
    assert [read_usage("logs", index="index.db").totals.input_tokens for _ in range(2)] == [1700, 1700]
    assert len(scans) == 2
    helper.unlink()
    assert read_usage("logs", index="index.db").totals.input_tokens == 1700


def test_another_version_of_the_code_or_the_prices_reads_afresh(home, scans, monkeypatch):
    read_usage(log := write(home / "s.jsonl", [reply(1)]), index="index.db")
    monkeypatch.setattr(index, "version_of", lambda *packages: 1)
    read_usage(log, index="index.db")
    assert len(scans) == 2


def test_the_index_is_private_and_holds_no_content_nor_anything_that_was_deleted(home):
    kept, gone = (write(home / f"logs/{name}.jsonl", [reply(len(name), session=name)]) for name in ("kept", "dropped"))
    append(kept, '{"type": "user", "message": SECRET}\nSECRET\n{"type": "assistant", "message": {"usage": "SECRET"}}\n')
    store = stored(home / "logs/proxy.db", 5, name="forgotten")
    read_usage("logs", index="cache/index.db")
    gone.unlink()
    open_store(store).delete("forgotten")
    read_usage("logs", index="cache/index.db")
    held = (home / "cache/index.db").read_bytes()
    assert [word for word in (b"kept", b"SECRET", b"dropped", b"forgotten") if word in held] == [b"kept"]
    assert os.name == "nt" or (home / "cache/index.db").stat().st_mode & 0o077 == 0


def test_an_index_that_is_busy_or_cannot_be_made_changes_nothing(home, monkeypatch):
    monkeypatch.setattr(index, "_WAIT", 0)
    log = write(home / "s.jsonl", [reply(1)])
    with closing(sqlite3.connect("index.db")) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert read_usage(log, index="index.db") == read_usage(log, index=log / "index.db") == read_usage(log)


def test_a_store_in_postgresql_is_read_and_its_url_is_not_kept(home, postgres_url):
    with closing(open_store(postgres_url)) as store, closing(open_store(stored(home / "proxy.db"))) as filled:
        store.log(*next(filled.ledger()))
    for _ in ("at first", "on a repeat"):
        assert read_usage(postgres_url, index="index.db").totals.input_tokens == 1000
    assert b"postgres" not in (home / "index.db").read_bytes()


ACTIONS = ["reply", "reply", "tear", "edit", "cut", "fork", "delete", "proxy", "forget", "price", "spoil", "alone"]


@settings(max_examples=40, suppress_health_check=list(HealthCheck))
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 2), st.integers(1, 6)), min_size=6, max_size=14))
def test_the_index_never_changes_a_result(home, settled, monkeypatch, steps):
    monkeypatch.setattr(pieces, "PAGE", 2)
    folder = Path(tempfile.mkdtemp(dir=home))
    logs, kept, config = folder / "logs", folder / "index.db", None
    write(logs / "first.jsonl", [reply(0)])
    for turn, (action, which, number) in enumerate(steps):
        log, paths, time = logs / f"{which}.jsonl", logs, f"2026-03-0{number}T12:00:00Z"
        before = log.read_text() if log.exists() else ""
        line = json.dumps(reply(number, 1000 + number, time, f"s{which}", output=turn)) + "\n"
        match action:
            case "reply":
                append(log, line + json.dumps(reply(100 + turn, session=f"s{which}")) + "\n")
            case "tear":
                append(log, line[: -1 if number % 2 else 90])
            case "edit":
                log.write_text(before.replace('"input_tokens": 1', '"input_tokens": 2', 1))
            case "cut":
                log.write_text(before[: len(before) // 2] + line * (number // 2))
            case "fork":
                (logs / f"{(which + 1) % 3}.jsonl").write_text(before + line)
            case "delete":
                log.unlink(missing_ok=True)
            case "proxy":
                stored(logs / "proxy.db", 1000, name=f"c{which}")
            case "forget" if (logs / "proxy.db").exists():
                open_store(logs / "proxy.db").delete(f"c{which}")
            case "price":
                config = {"models": [{"model": MODEL, "input_price": number, "output_price": 1}]}
            case "spoil" if kept.exists():
                kept.write_bytes(kept.read_bytes()[: 5000 * which] + b"not a database" * number)
            case "alone":
                paths = logs / "first.jsonl"
        for path in logs.glob("?.jsonl"):
            if path.stat().st_mtime > len(steps):  # each change gets a time of its own, however fast they come
                os.utime(path, (turn, turn))
        afresh = read_usage(paths, by=GROUPS, config=config)
        for _ in ("after the change", "on a repeat"):
            assert read_usage(paths, by=GROUPS, config=config, index=kept) == afresh
