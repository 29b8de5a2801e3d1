"""From a conversation in the bill to its audit and its replay."""

import json
import sys

import pytest

from ctxbudget.audit import audit
from ctxbudget.cli import main
from ctxbudget.usage import read_usage
from tests.support.billed import reply, stored
from tests.support.commands import pasted
from tests.support.logs import every_kind, write

LATER = "2026-03-04T12:05:00Z"


@pytest.fixture
def run(capfd):
    def run(*arguments, code=0):
        assert main(list(map(str, arguments))) == code
        return capfd.readouterr()

    return run


def session(numbers, **more):
    """Each reply follows a user's message, and is billed 1,000 tokens for each before it."""
    lines, parent = [], None
    for number in numbers:
        asked = {"type": "user", "uuid": f"q{number}", "message": {"role": "user", "content": "Go on."}}
        for line in (reply(number, **more) | asked, reply(number, 1000 * (number + 1), **more)):
            lines.append(line | {"parentUuid": parent})
            parent = line["uuid"]
    return lines


@pytest.fixture
def forked(home):
    """The fork's name sorts first, and it is the costlier."""
    folder = home / ".claude/projects"
    write(folder / "z.jsonl", session(range(3)))
    write(folder / "a.jsonl", session([0, 1, 8, 9], time=LATER, session="fork"))
    return folder


def requests(output):
    return {each["id"]: len(each["requests"]) for each in json.loads(output.out)["conversations"]}


@pytest.mark.parametrize("command", ["audit", "replay"])
def test_shared_requests_count_in_the_log_that_began_first_with_no_path_given(run, forked, command):
    listed = {
        row["conversation"]: row["requests"]
        for row in json.loads(run("usage", "--by=conversation", "--json").out)["rows"]
    }
    assert requests(run(command, "--json")) == listed == {"s1": 3, "fork": 2}


@pytest.mark.parametrize("kind", every_kind())
def test_usage_and_audit_give_shared_requests_to_the_same_file_in_any_order(home, kind):
    files = [write(home / name, every_kind(turns=turns)[kind]) for name, turns in (("b", 3), ("a", 5))]
    for paths in (files, files[::-1]):
        costs = {each.file: own.cost_usd for each, own in audit(paths).costliest if own.requests}
        assert costs == pytest.approx(
            {file: own.cost_usd for (file,), own in read_usage(paths, by="file").rows.items()}
        )


@pytest.mark.parametrize("named", [False, True])
def test_the_commands_that_usage_prints_show_the_conversation_as_it_was_listed(run, forked, named):
    folder = [forked.rename("my logs")] if named else []
    for line in run("usage", *folder, "--by", "conversation").out.splitlines()[-2:]:
        assert requests(run(*pasted(line), "--json")) == {"fork": 2}


def test_an_id_picks_one_of_the_conversations_in_a_store(run, home):
    for name in ("one", "two"):
        stored(home / "data/proxy.db", name=name)
    assert requests(run("audit", "two", "--json")) == {"two": 1}
    assert "no messages to replay" in run("replay", "two", code=2).err


@pytest.mark.parametrize("name", ["order-1042", "team/ann's order", "-1", "notes.json"])
def test_for_a_store_usage_prints_only_a_command_that_works(run, home, name):
    stored(home / "my agent.db", name=name), stored(home / "my agent.db", 10, name="cheap")
    said = run("usage", "--store", "my agent.db", "--by", "conversation").out.splitlines()
    ((command, *words),) = [pasted(line) for line in said if ": ctxbudget " in line]
    assert requests(run(command, "--json", *words)) == {name: 1}


@pytest.mark.parametrize("command", ["audit", "replay"])
def test_the_start_of_a_session_id_picks_its_conversation(run, home, command):
    ids = [f"336ae0fa-{part}-4c1a-ae07-6ed0a1e365fb" for part in ("fec5", "0001")]
    for at, id in enumerate([*ids, "order-1000000"]):
        write(home / f".claude/projects/{at}.jsonl", session([at], session=id))
    assert requests(run(command, "336ae0fa-f", "--json")) == {ids[0]: 1}
    assert "fits 2 conversations" in run(command, "336ae0fa", code=2).err
    assert "has that id" in run(command, "order-100000", code=2).err


def test_a_provider_prices_what_went_through_a_gateway_and_nothing_else(run, home):
    write(home / ".claude/projects/s.jsonl", session([1]))
    for tokens, more in ((2000, {}), (7000, {"summary": True})):
        stored(home / "data/proxy.db", tokens, name="s1", host="gateway.example", **more)
    stored(home / "data/proxy.db", 500, name="direct")

    def costs(*options):
        rows = json.loads(run("usage", "--by=conversation", "--json", *options).out)["rows"]
        return {row["conversation"]: row["cost_usd"] for row in rows}

    assert "list price is assumed for 1 request in agents' logs that went to gateway.example" in run("usage").out
    both = "--provider", "openai", "--provider", "anthropic"
    assert costs(*both) == pytest.approx({"s1": 0.03, "direct": 0.003})
    assert costs() == costs("--provider", "openai") == {"s1": None, "direct": pytest.approx(0.003)}
    said = run("usage", "--by=conversation", *both).out
    audited = json.loads(run(*pasted(said.splitlines()[-2]), "--json").out)
    assert "gateway.example" not in said and audited["totals"]["cost_usd"] == pytest.approx(0.03)


def test_the_printed_commands_keep_the_prices_of_a_configuration(run, home):
    (home / "own.toml").write_text('[[models]]\nmodel = "claude-sonnet-4-5"\ninput_price = 100\noutput_price = 0\n')
    said = run("usage", stored(home / "a.db"), "--by=conversation", "--config", "own.toml").out
    assert json.loads(run(*pasted(said.splitlines()[-1]), "--json").out)["totals"]["cost_usd"] == pytest.approx(0.1)


def test_a_word_that_is_neither_a_file_nor_an_id_is_refused(run, forked):
    assert "no conversation in the logs has that id" in run("audit", "s2", code=2).err
    assert "found Claude Code" not in run("audit", "s2.jsonl", code=2).err


def test_replay_keeps_to_the_window_that_the_proxy_did(run, home):
    write(home / ".claude/projects/s.jsonl", session(range(2)))
    stored(home / "data/proxy.db", 2000, window=64_000)
    assert "Window 64,000" in run("replay").out
    assert "Window 32,000" in run("replay", "s1", "--window", "32k").out


def test_one_unknown_window_does_not_stop_the_replay_of_the_rest(run, forked):
    write(forked / "odd.jsonl", session([50], session="odd", model="unheard-of"))
    out, err = run("replay")
    assert "give --window" in err
    assert "fork" in out and "partial" in out


def test_replay_starts_from_the_real_bill(run, forked):
    said, bill = " ".join(run("replay").out.split()), f"${read_usage().totals.cost_usd:.4f}"
    assert f"The logged usage cost {bill}." in said and f"cost, with caching {bill} " in said


def test_the_page_says_in_the_terminal_that_it_cannot_read_a_store(run, home, monkeypatch):
    stored(home / "data/proxy.db")
    monkeypatch.delitem(sys.modules, "ctxbudget.store.sql")
    monkeypatch.setitem(sys.modules, "sqlalchemy", None)
    monkeypatch.setattr("ctxbudget.ui.server.Server.serve_forever", lambda _: None)
    assert "ctxbudget[store]" in run("ui", "--no-open", "--port", "0").err


def test_an_agents_user_is_given_advice_that_they_can_follow(run, home):
    said = " ".join(run("audit", write(home / "s", every_kind(size=3000)["claude-code"]), "--window", "8k").out.split())
    assert "`ctxbudget run` leaves such results whole" in said and "ctxbudget.clamp" not in said
    assert "conversation and results together" in said
