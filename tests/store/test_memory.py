import tracemalloc

from ctxbudget import Conversation
from ctxbudget.formats.view import Usage
from ctxbudget.store import FACTS, LedgerRow, MemoryStore, Scope

ANN, BOB = Scope(name="ann"), Scope(name="bob")
BLOCK = bytes(10_000)
THREE_BLOCKS = 36_000
ROW = LedgerRow(1.0, "", None, "m", Usage())


def test_the_least_recently_used_entry_goes_first():
    store = MemoryStore(THREE_BLOCKS)
    store.commit(ANN, dict.fromkeys("abc", BLOCK), {})
    store.get(ANN, ["a"])
    version = store.version(ANN)
    store.commit(BOB, {"a": BLOCK}, {})
    assert list(store.get(ANN, "abc")) == ["a", "c"]
    assert store.version(ANN) not in (0, version)


def test_facts_outlast_newer_entries_and_rows():
    store = MemoryStore(THREE_BLOCKS)
    store.commit(ANN, {FACTS: b"express"}, {})
    for n in range(100):
        store.commit(BOB, {str(n): BLOCK}, {})
        store.log(BOB, ROW)
    store.commit(BOB, {"larger than the store": BLOCK * 10}, {})
    assert store.get(ANN, [FACTS]) == {FACTS: b"express"}


def test_a_conversation_in_use_keeps_its_facts_longer_than_idle_ones():
    store = MemoryStore(THREE_BLOCKS)
    store.commit(ANN, {FACTS: BLOCK}, {})
    for n in range(10):
        store.log(ANN, ROW)
        store.commit(Scope(name=str(n)), {FACTS: BLOCK}, {})
    assert store.get(ANN, [FACTS])
    assert store.version(Scope(name="0")) == 0


def test_a_scope_says_whose_it_is_for_as_long_as_it_has_facts():
    store = MemoryStore(THREE_BLOCKS)
    store.commit(ANN, {"first:host": b"key", FACTS: b"express"}, {})
    for n in range(10):
        store.commit(BOB, {str(n): BLOCK}, {})
    assert list(store.get(ANN, ["first:host", FACTS])) == ["first:host", FACTS]
    for n in range(10):
        store.commit(Scope(name=str(n)), {FACTS: BLOCK}, {})
    assert store.version(ANN) == 0


def test_entries_never_push_out_a_ledger():
    store = MemoryStore(THREE_BLOCKS)
    for n in range(5):
        store.log(ANN, ROW)
        store.commit(BOB, {str(n): BLOCK * 3}, {})
    assert len(list(store.ledger(ANN))) == 5


def test_a_ledger_that_must_go_keeps_its_tokens_and_has_no_price():
    store, paid = MemoryStore(THREE_BLOCKS), LedgerRow(1.0, "ann", "openai", "gpt-4o", Usage(input=1000))
    chat = Conversation(store=store, id="ann")
    for _ in range(3):
        store.log(ANN, paid)
    assert chat.usage.cost_usd
    for _ in range(100):
        store.log(BOB, ROW)
    store.log(ANN, paid)
    assert (chat.usage.input, chat.usage.cost_usd) == (4000, None)


def test_many_small_conversations_stay_within_the_bound():
    store = MemoryStore(200_000)
    tracemalloc.start()
    try:
        for n in range(5000):
            store.commit(Scope(name=f"entry {n}"), {"a": b"1"}, {})
            store.commit(Scope(name=f"refused {n}"), {"a": b"1"}, {"a": b"0"})
            store.log(Scope(name=f"row {n}"), LedgerRow(n, "", None, "m", Usage()))
        # Other tests' threads may be allocating too.
        ours = [tracemalloc.Filter(True, "*/store/*")]
        held = sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces(ours).traces)
    finally:
        tracemalloc.stop()
    assert 20_000 < held < 300_000


def test_attachments_never_push_out_other_entries():
    store, chat, shots = MemoryStore(100_000), Scope("", "chat"), Scope("", "shots")
    store.commit(chat, {"plan:1": b"plan"}, {})
    for n in range(50):
        store.commit(shots, {f"file:{n}": bytes(10_000)}, {})
    assert store.get(chat, ["plan:1"])
    assert list(store.get(shots, [f"file:{n}" for n in range(50)])) == ["file:48", "file:49"]


def test_an_unbounded_store_keeps_all_text_and_only_the_newest_attachments():
    store, scope, megabytes = MemoryStore(), Scope("", "shots"), bytes(10 << 20)
    for n in range(30):
        store.commit(scope, {f"file:{n}": megabytes, f"text:{n}": megabytes}, {})
    assert len(store.get(scope, [f"text:{n}" for n in range(30)])) == 30
    assert list(store.get(scope, [f"file:{n}" for n in range(30)])) == [f"file:{n}" for n in range(18, 30)]
