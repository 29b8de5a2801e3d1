"""What a newcomer is told when something is missing, and the options that they reach for."""

import re
from contextlib import closing

import pytest

from ctxbudget import Conversation
from ctxbudget.cli.ui import how_to_open
from ctxbudget.errors import InputError
from ctxbudget.formats.view import Usage
from ctxbudget.render.words import command
from ctxbudget.status.totals import Totals
from ctxbudget.store import LedgerRow, MemoryStore, Scope, open_store
from ctxbudget.ui.shown import owner
from tests.cli.test_audit import run  # noqa: F401
from tests.support.chats import filler, request, user
from tests.support.commands import pasted
from tests.support.logs import CLAUDE, words
from tests.support.systems import NO_SUCH_FILE


def billed(provider, model=CLAUDE):
    return LedgerRow(1.8e9, "", provider, model, Usage(4321, output=5), False, 4321, 4321)


def stored(path, row):
    with closing(open_store(str(path))) as store:
        store.log(Scope("", "a"), row)
    return path


@pytest.mark.parametrize("command", ["usage", "audit"])
def test_a_store_may_be_given_as_an_option(run, tmp_path, command):  # noqa: F811
    assert "4321" in run(command, "--json", "--store", stored(tmp_path / "agent.db", billed("anthropic"))).out


def test_the_page_takes_a_store_as_an_option(run):  # noqa: F811
    assert re.search(f"missing.db: {NO_SUCH_FILE}", run("ui", "--store", "missing.db", code=2).err)


def test_show_with_no_default_store_asks_for_one(run):  # noqa: F811
    assert "pass --store PATH" in run("show", "0" * 16, code=2).err


def test_an_empty_home_lists_one_place_a_line_and_says_what_to_do(run):  # noqa: F811
    _, *places, advice = run("usage").err.splitlines()
    assert sum(line.startswith("  Codex") for line in places) == 2
    assert "ctxbudget run" in advice


def test_an_unknown_host_is_named_with_the_provider_to_pass(run, tmp_path):  # noqa: F811
    row = billed("gateway.example")
    for said in (run("usage", stored(tmp_path / "agent.db", row)).out, " ".join(Totals([row]).lines())):
        assert all(each in said for each in ("host gateway.example", "--provider anthropic", 'provider="anthropic"'))


@pytest.mark.parametrize("row", [billed("anthropic", "claude-unheard-of"), billed("localhost", "my-model")])
def test_an_unknown_model_is_not_blamed_on_its_host(row):
    assert "[[models]]" in Totals([row]).price_hint


def test_the_command_that_opens_a_store_works_in_another_terminal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CTXBUDGET_STORE", "my.db")
    assert pasted(*how_to_open("my.db")) == pasted(*how_to_open("sqlite:///my.db")) == ["ui", str(tmp_path / "my.db")]
    assert pasted(*how_to_open("postgresql://me:secret@db/one")) == ["ui", "STORE_URL"]


def test_a_command_is_quoted_for_the_shells_of_windows(monkeypatch):
    monkeypatch.setattr("sys.platform", "win32")
    assert command("ui", "C:\\a.db", "C:\\my logs\\", "a&b") == 'ctxbudget ui C:\\a.db "C:\\my logs\\\\" "a&b"'


def test_the_report_line_says_that_the_conversations_budget_includes_tool_results():
    chat = Conversation(window=4000)
    chat.fit(request(user("Look."), *filler(8)))
    both = chat.report.after.conversation + chat.report.after.tool_results
    assert f"conversation with tool results is {both:,}, over" in str(chat.report)


def test_a_missing_reference_may_be_another_tenants():
    with pytest.raises(InputError, match=r"tenant .* API key"):
        Conversation(window=4000, store=MemoryStore(), id="a").recall("0" * 16)


def test_the_page_says_that_an_unnamed_tenant_is_an_api_key():
    assert [owner(each) for each in ("b2" * 16, "acme", "")] == ["API key with hash b2b2b2b2", "tenant acme", ""]


def test_the_report_line_counts_in_the_singular_and_calls_a_budget_advice():
    call = {"id": "c", "type": "function", "function": {"name": "get", "arguments": "{}"}}
    messages = [
        {"role": "system", "content": words(600)},
        {"role": "user", "content": "Look it up."},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "content": words(2000)},
    ]
    chat = Conversation(window=4000)
    chat.fit({"model": "gpt-4o", "messages": messages})
    assert all(each in str(chat.report) for each in ("4,000 (your setting)", "1 result clamped", "(only advice"))
