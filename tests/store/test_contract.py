"""What every store does alike."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from ctxbudget.formats.view import Usage
from ctxbudget.store import LedgerRow, Scope

ANN, BOB, UNNAMED = Scope("t1", "ann"), Scope("t1", "bob"), Scope("t1")
OTHER_ANN = Scope("t2", "ann")


def row(when=None, model="m", thread="thread"):
    return LedgerRow(when or time.time(), thread, None, model, Usage(input=5, output=2), window=1000)


def moment():
    """A time that is after all that was written so far, and before all that follows, on a coarse clock too."""
    time.sleep(0.02)
    now = datetime.now(UTC)
    time.sleep(0.02)
    return now


def test_entries_come_back_in_their_own_scope_only(store):
    assert store.commit(ANN, {"a": b"\x00\xff", "empty": b""}, {})
    assert store.get(ANN, ["a", "empty", "missing", "a"]) == {"a": b"\x00\xff", "empty": b""}
    assert store.get(ANN, []) == {}
    for scope in (BOB, UNNAMED, OTHER_ANN, Scope("t1a", "nn")):
        assert (store.get(scope, ["a"]), store.version(scope)) == ({}, 0)


def test_a_commit_is_refused_whole_unless_every_expectation_holds(store):
    store.commit(ANN, {"a": b"1", "empty": b""}, {})
    version = store.version(ANN)
    for expect in ({"a": None}, {"a": b"2"}, {"a": b"1", "b": b""}, {"empty": None}):
        assert not store.commit(ANN, {"a": b"9", "b": b"9"}, expect)
        assert not store.commit(ANN, {}, expect)
    assert (store.get(ANN, ["a", "b"]), store.version(ANN)) == ({"a": b"1"}, version)
    assert store.commit(ANN, {"a": b"2", "b": b"3"}, {"a": b"1", "b": None})
    assert store.get(ANN, ["a", "b"]) == {"a": b"2", "b": b"3"}


def test_a_scope_that_holds_nothing_has_version_zero(store):
    assert not store.commit(ANN, {"a": b"1"}, {"a": b"0"})
    assert store.commit(ANN, {}, {})
    store.log(ANN, row())
    assert store.version(ANN) == 0


def test_a_version_is_never_used_again(store):
    versions = []
    for _ in range(3):
        for _ in range(2):
            store.commit(ANN, {"a": b"same"}, {})
            versions.append(store.version(ANN))
        store.log(ANN, row())
        store.commit(BOB, {"a": b"1"}, {})
        assert store.version(ANN) == versions[-1]
        store.delete("ann")
        assert store.version(ANN) == 0
    assert len(set(versions) - {0}) == 6


def test_a_hundred_thousand_keys_are_read_at_once(store):
    keys = [f"{n:032x}" for n in range(100_000)]
    held = {key: key.encode() for key in [*keys[::997], keys[-1]]}
    store.commit(ANN, held, {})
    assert store.get(ANN, keys) == held


def test_any_text_can_be_a_name_a_key_or_a_model(store):
    texts = ["a", "a\0b", "a\0c", "\ud800", "\udc00", "会话", "'; DROP TABLE x; -- %s :a"]
    names = [*texts, random.Random(0).randbytes(8000).hex()]
    for name in names:
        store.commit(Scope(name, name), {text: ascii(name).encode() for text in texts}, {})
        store.log(Scope(name, name), row(1.0, name))
    assert list(store.ledger()) == [(Scope(name, name), row(1.0, name)) for name in names]
    for name in names:
        assert store.get(Scope(name, name), texts) == dict.fromkeys(texts, ascii(name).encode())
        assert store.delete(name) == 1


def test_the_ledger_is_oldest_first(store, monkeypatch):
    monkeypatch.setattr("ctxbudget.store.sql.BATCH", 2)
    logged = [(ANN, row(3.0)), (BOB, row(1.0)), (ANN, row(2.0, "x")), (ANN, row(2.0, "y")), (UNNAMED, row(2.0))]
    for scope, each in logged:
        store.log(scope, each)
    assert list(store.ledger()) == [*logged[1:], logged[0]]
    assert list(store.ledger(ANN)) == [logged[2], logged[3], logged[0]]
    assert list(store.ledger(OTHER_ANN)) == []


def test_delete_removes_a_name_for_one_tenant_or_for_all(store):
    for scope in (ANN, OTHER_ANN, BOB, UNNAMED):
        store.commit(scope, {"a": b"1"}, {})
        store.log(scope, row())
    store.log(Scope("only a ledger", "ann"), row())
    assert store.delete("ann", "") == 0
    assert store.delete("ann", "t2") == 1
    assert (store.get(ANN, ["a"]), store.get(OTHER_ANN, ["a"])) == ({"a": b"1"}, {})
    assert [store.delete("ann"), store.delete("ann"), store.delete("")] == [2, 0, 0]
    assert [scope for scope, _ in store.ledger()] == [BOB, UNNAMED]


def test_delete_before_keeps_an_active_conversation_whole(store):
    for scope in (ANN, BOB, OTHER_ANN):
        store.commit(scope, {"a": b"1", "b": b"2"}, {})
        store.log(scope, row())
    cutoff = moment()
    store.log(ANN, row())
    store.commit(BOB, {"c": b"3"}, {})
    version = store.version(ANN)
    assert store.delete_before(cutoff) == 2
    assert [len(store.get(scope, ["a", "b"])) for scope in (ANN, BOB, OTHER_ANN)] == [2, 2, 0]
    assert [scope for scope, _ in store.ledger()] == [ANN, BOB, ANN]
    assert (store.version(ANN), store.version(OTHER_ANN)) == (version, 0)


def test_delete_before_takes_unnamed_entries_and_ledgers_one_by_one(store):
    store.commit(UNNAMED, {"old": b"1", "rewritten": b"1"}, {})
    store.log(UNNAMED, row(model="idle", thread="other"))
    store.log(UNNAMED, row(model="old"))
    cutoff = moment()
    store.commit(UNNAMED, {"rewritten": b"2"}, {})
    store.log(UNNAMED, row(model="new"))
    version = store.version(UNNAMED)
    assert store.delete_before(cutoff) == 1
    assert store.get(UNNAMED, ["old", "rewritten"]) == {"rewritten": b"2"}
    assert [each.model for _, each in store.ledger()] == ["old", "new"]
    assert store.version(UNNAMED) not in (0, version)
    assert store.delete_before(moment()) == 1
    assert store.version(UNNAMED) == 0


def test_what_was_touched_is_kept_and_keeps_its_version(store):
    for scope in (ANN, BOB, UNNAMED):
        store.commit(scope, {"a": b"1", "b": b"2"}, {})
    cutoff, version = moment(), store.version(ANN)
    store.touch(ANN, [])
    store.touch(UNNAMED, ["a", "missing"])
    store.touch(OTHER_ANN, ["a"])
    assert store.delete_before(cutoff) == 3
    assert [sorted(store.get(scope, ["a", "b"])) for scope in (ANN, BOB, UNNAMED)] == [["a", "b"], [], ["a"]]
    assert (store.version(ANN), store.version(OTHER_ANN)) == (version, 0)


def test_a_key_is_found_whatever_its_scope(store):
    store.commit(ANN, {"a": b"1", "c": b"3"}, {})
    store.commit(OTHER_ANN, {"b": b"2"}, {})
    assert store.find(["a", "b", "missing"]) == {"a": b"1", "b": b"2"}


def test_a_cursor_gives_the_rows_that_came_later_even_after_a_deletion(store, monkeypatch):
    monkeypatch.setattr("ctxbudget.store.sql.BATCH", 2)
    for scope, when in ((ANN, 3.0), (ANN, 1.0), (BOB, 2.0)):
        store.log(scope, row(when))
    read = list(store.ledger_since())
    assert [(scope, each.time) for _, scope, each in read] == [(ANN, 3.0), (ANN, 1.0), (BOB, 2.0)]
    assert list(store.ledger_since(read[0][0])) == read[1:]
    store.delete("bob")
    store.log(ANN, row(0.5))
    assert [each.time for _, _, each in store.ledger_since(read[-1][0])] == [0.5]


def test_conversations_are_listed_with_the_latest_first(store):
    for scope, when, thread in ((ANN, 1.0, "ann"), (UNNAMED, 2.0, "x"), (UNNAMED, 3.0, "y"), (ANN, 4.0, "ann")):
        store.log(scope, row(when, thread=thread))
    assert [each[:5] for each in store.conversations()] == [
        (ANN, "ann", 1, 4, 2),
        (UNNAMED, "y", 3, 3, 1),
        (UNNAMED, "x", 2, 2, 1),
    ]


def test_racing_threads_lose_no_update(store):
    def add(_):
        while True:
            seen = store.get(ANN, ["n"]).get("n")
            if store.commit(ANN, {"n": (seen or b"") + b"."}, {"n": seen}):
                return store.log(ANN, row())

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(add, range(48)))
    assert store.get(ANN, ["n"]) == {"n": b"." * 48}
    assert len(list(store.ledger(ANN))) == 48


def test_a_note_changes_only_a_version_of_zero_so_no_conversation_reads_its_plans_again(store):
    store.note(ANN, "a", b"1")
    version = store.version(ANN)
    store.note(ANN, "a", b"2")
    assert version and (store.version(ANN), store.get(ANN, ["a"])) == (version, {"a": b"2"})


def test_the_newest_row_on_a_branch_is_found_in_its_own_scope_until_it_is_deleted(store):
    for when, scope, branch in ((1, ANN, "a"), (2, ANN, "b"), (3, ANN, "a"), (4, ANN, "c"), (5, BOB, "a")):
        store.log(scope, LedgerRow(when, "thread", None, "m", Usage(input=5), branch=branch))
    assert [store.last_on(ANN, each).time for each in (["a", "b"], ["b", "none"])] == [3, 2]
    store.delete("ann")
    assert store.last_on(ANN, ["a"]) is store.last_on(OTHER_ANN, ["a"]) is None
