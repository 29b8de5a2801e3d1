"""Which conversation a command means: among runs that come and go, by name, and by the start of an id."""

import subprocess
import sys
import time
from contextlib import closing
from itertools import count

import pytest

from ctxbudget import Conversation, StoreError, open_store
from ctxbudget.formats.view import Usage
from ctxbudget.ids import in_full
from ctxbudget.status.quick import status_line
from ctxbudget.status.runs import announced, running
from ctxbudget.store import LOCAL, LedgerRow, Scope
from ctxbudget.store.files import files_root

ONE, TWO = "01a2e2a6-b8e8-7931-95d6-5bd29f993ef0", "01a2e2a6-c001-7931-95d6-5bd29ff23779"


@pytest.fixture
def billed(store):
    ticks = count()

    def add(name, run="r", ago=0, tenant=LOCAL, model="gpt-4o", host="openai", cost=0.5):
        row = LedgerRow(time.time() - ago + next(ticks), name, host, model, Usage(10**5), run=run, cost_usd=cost)
        with closing(open_store(store)) as opened:
            opened.log(Scope(tenant, name), row)

    return add


@pytest.fixture
def going(store):
    return lambda run, label="An agent": announced(files_root(store), run, label)


def test_a_run_that_has_ended_does_not_count_however_recent_it_is(billed, going, run):
    billed("idle", "a", ago=7200), billed("quit", "b")
    with going("a"):
        assert "Pinned k in idle," in run("pin", "k", "v")
    refusal = run("pin", "k", "w", code=2)
    assert "no agent is running" in refusal and "'quit' (ended, gpt-4o, 1 request, the last at 20" in refusal
    assert "Pinned k in quit," in run("pin", "k", "w", "--conversation", "quit")


def test_an_idle_run_still_counts_and_each_is_told_by_its_agent_and_folder(billed, going, run):
    billed("idle", "a", ago=7200), billed("busy", "b", model="o3")
    with going("a", "Codex in /shop"), going("b", "pi in /\x1b[31mblog"):
        refusal = run("pin", "k", "v", code=2)
    assert "'idle' (Codex in /shop, gpt-4o," in refusal and "'busy' (pi in /\\x1b[31mblog, o3," in refusal


def test_a_fact_for_an_agent_that_has_just_started_goes_to_no_other(billed, going, run):
    billed("before", "a")
    with going("b", "Codex in /shop"):
        assert "made a request yet from Codex in /shop" in run("pin", "k", "v", code=2)
        with going("a"):
            assert "Codex in /shop (no id yet)" in run("pin", "k", "v", code=2)
        billed("cleared", "b"), billed("after", "b")
        assert "Pinned k in after," in run("pin", "k", "v")


def test_a_process_that_outlives_its_run_pins_only_by_name(billed, going, run, monkeypatch):
    billed("quit", "a"), billed("other", "b")
    monkeypatch.setenv("CTXBUDGET_RUN", "a")
    with going("b"):
        with going("a"):
            assert "Pinned k in quit," in run("pin", "k", "v")
        assert "has ended, so give --conversation. The latest: 'other' (An agent," in run("pin", "k", "w", code=2)
        assert "Pinned k in other," in run("pin", "k", "w", "--conversation", "other")


def test_a_sub_agent_that_is_named_after_another_sub_agent_is_not_taken_for_the_session(billed, going, run):
    session, child, grandchild = (f"ses_21fe87b8dffeb4i4xXXFTP6n0{each}" for each in "abc")
    billed(session), billed(f"{session}/{child}"), billed(f"{child}/{grandchild}")
    with going("r"):
        assert f"Pinned k in {session}," in run("pin", "k", "v")
    billed("shop/orders", tenant="acme"), billed("orders/1042", tenant="acme")
    assert "several" in run("pin", "k", "v", code=2)


def test_a_conversation_outside_any_run_counts_only_while_it_is_recent(billed, going, run):
    billed("old", tenant="acme", ago=7200), billed("mine", "a")
    assert "no agent is running" in run("pin", "k", "v", code=2)
    with going("a"):
        assert "Pinned k in mine," in run("pin", "k", "v")
        billed("served", tenant="acme")
        assert "several" in run("pin", "k", "v", code=2)
        assert "Pinned k in served," in run("pin", "k", "v", "--tenant", "acme")


@pytest.mark.parametrize("killed", [False, True])
def test_a_real_run_counts_until_it_ends_in_whatever_way(store, tmp_path, killed):
    agent = [sys.executable, "-c", "print(flush=True); import sys; sys.stdin.read()"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-m", "ctxbudget", "run", "--", *agent], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        (label,) = running(store).values()
        assert label.endswith(f" in {tmp_path}")
        if killed:
            process.kill()
    deadline = time.monotonic() + 5  # on Windows, the process that was killed may be only a launcher
    while running(store) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list((files_root(store) / "runs").iterdir())


def test_a_run_that_cannot_write_its_file_names_the_folder(going):
    resource = pytest.importorskip("resource")
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, usual[1]))  # as on a full disk
    try:
        with pytest.raises(StoreError, match="runs: File too large"), going("a"):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_status_names_an_unknown_conversation_but_lets_a_status_bar_wait(billed, run, monkeypatch):
    assert "proxy.db" in run("status", "--conversation", "typo", code=2)
    monkeypatch.setenv("CTXBUDGET_RUN", "new")
    assert run("status", "--conversation", TWO) == "no requests yet\n"
    billed(ONE)
    for inside, name, waits in [("", "typo", False), ("r", "typo", False), ("new", "mine", True), ("", TWO, True)]:
        monkeypatch.setenv("CTXBUDGET_RUN", inside)
        assert status_line(["--conversation", name]) == ("no requests yet" if waits else None)
        said = run("status", "--conversation", name, code=0 if waits else 2)
        assert ("no requests yet" if waits else f"no conversation is named 'typo'. The latest: '{ONE}'") in said
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert status_line(["--conversation", TWO]) is None
    assert "no conversation is named" in run("status", "--conversation", TWO, code=2)


def test_status_takes_the_id_that_usage_gives_an_unnamed_conversation(store, run):
    chat = Conversation(store=store)
    sent = chat.fit({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]})
    chat.record(sent, {"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}})
    id = run("usage", store, "--by", "conversation", "--no-index").splitlines()[1].split()[0]
    assert status_line(["--conversation", id]) is None
    assert run("status", "--conversation", id).startswith("1 request ")


def test_the_start_of_an_id_will_do_except_to_forget(billed, run):
    billed(ONE), billed(f"{ONE}/helper"), billed(TWO), billed(TWO)
    for short in ("01a2e2a6-c", "01a2e2...f23779"):
        assert status_line(["--conversation", short]) + "\n" == run("status", "--conversation", short)
        assert status_line(["--conversation", short]).startswith("2 requests")
        assert f"Pinned k in {TWO}," in run("pin", "k", "v", "--conversation", short)
    assert f"Pinned k in {ONE}," in run("pin", "k", "v", "--conversation", "01a2e2a6-b", "--tenant", LOCAL)
    assert status_line(["--conversation", "01a2e2a6"]) is None
    for command in ("status", "pin", "show"):
        assert f"give more of the id: {TWO}, {ONE}\n" in run(command, "--conversation", "01a2e2a6", code=2)
    assert "no conversation is named" in run("forget", "01a2e2a6-c", code=2)


def test_a_chosen_name_is_never_taken_for_another(store, billed, run):
    billed("order-10"), billed(ONE)
    assert "no conversation is named 'order-1'" in run("pin", "k", "v", "--conversation", "order-1", code=2)
    Conversation(store=store, id="01a2e2a6").pin("own", "It has made no request.")
    assert "Pinned k in 01a2e2a6," in run("pin", "k", "v", "--conversation", "01a2e2a6")


@pytest.mark.parametrize(
    ("given", "name", "fits"),
    [
        ("01a2e2", ONE, True),
        ("01a2e", ONE, False),
        ("ses_21fe87", "ses_21fe87b8dffeb4i4xXXFTP6n0l", True),
        ("ses_21", "ses_21fe87b8dffeb4i4xXXFTP6n0l", False),
        ("chat-0c700c", "chat-0c700cee0e7d", True),
        ("chat-20270104", "chat-202701041200", False),
        ("customer-1234567", "customer-12345678", False),
        ("order-01a2e2a6", f"order-{ONE}", False),
    ],
)
def test_only_an_id_that_a_program_made_up_can_be_shortened(given, name, fits):
    assert in_full(given, [name]) == (name if fits else given)


def test_status_gives_the_known_part_of_a_cost_and_prices_the_rest_when_told_whose(billed, run, monkeypatch):
    billed(ONE), billed(ONE, host="gateway.example", cost=None)
    assert status_line([]).endswith(" | over $0.50")
    assert run("status", "--provider", "openai").endswith(" | $0.75\n")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "add --provider openai to usage, audit or status" in status_line([]).splitlines()[1]
