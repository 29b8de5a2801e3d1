"""`status`, `pin`, `unpin` and `show`, against a proxy that is running."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing, nullcontext

import pytest

import ctxbudget
from ctxbudget.status.quick import status_line
from ctxbudget.status.runs import announced
from ctxbudget.store.files import files_root
from tests.integrations.doors import HELLO, NAME, PATHS, proxied, sender, text_of
from tests.support.agent import Agent
from tests.support.chats import answer, request, user, words
from tests.support.provider import Provider
from tests.support.provider_prompt import CHAT, CLAUDE
from tests.support.provider_server import ProviderServer

SESSION = "x-claude-code-session-id"


def talk(client, turns=1, **headers):
    """Returns once the ledger has the rows."""
    for _ in range(turns):
        client.post(PATHS[CHAT], json=HELLO, headers=headers).raise_for_status()
    assert client.get("/_ctxbudget/health").is_success
    client.get("/_ctxbudget/conversations/any")


@pytest.mark.parametrize("local", [False, True])
def test_a_pin_goes_to_the_running_session_though_its_sub_agent_spoke_last(store, run, local):
    main_agent, helper = {SESSION: "s1"}, {SESSION: "s1", "x-claude-code-agent-id": "a"}
    with (
        ProviderServer() as server,
        proxied(server.url, store, local=local, window=8000, run_id="r") as client,
        announced(files_root(store), "r", "An agent") if local else nullcontext(),
    ):

        def sent(headers):
            talk(client, **headers)
            return server.received[-1].body.decode()

        assert "no named conversation" in run("pin", "db", "x", code=2)
        sent(main_agent), sent(helper)
        assert "Pinned db in s1," in run("pin", "db", "Never", "touch production.")
        assert "Never touch production." in sent(main_agent)
        assert "db: Never touch production." in run("pin")
        assert "has no fact 'bd'; it has db" in run("unpin", "bd", code=2)
        run("unpin", "db")
        assert "s1 has no facts" in run("pin")
    assert ("Deleted its sub-agent s1/a" if local else "Kept s1/a") in run("forget", "s1")


def test_a_pin_is_refused_where_two_conversations_could_be_meant(store, run):
    with ProviderServer() as server, proxied(server.url, store) as client:
        for name, key in (("a", "1"), ("b", "1"), ("b", "2")):
            talk(client, **{NAME: name, "authorization": key})
    assert "give --conversation" in run("pin", "k", "v", code=2)
    assert "no conversation is named 'c'" in run("pin", "k", "v", "--conversation", "c", code=2)
    tenant = re.search(r"such as '(\w+)'", run("pin", "k", "v", "--conversation", "b", code=2))[1]
    run("pin", "k", "v", "--conversation", "b", "--tenant", tenant)
    run("pin", "k", "w", "--conversation", "a")
    assert ctxbudget.Conversation(store=store, id="b", tenant=tenant).facts == {"k": "v"}


def test_two_runs_keep_their_status_and_pins_apart(store, run, monkeypatch):
    with ProviderServer() as server:
        for id, turns in (("one", 3), ("two", 2)):
            with proxied(server.url, store, local=True, run_id=id) as client:
                talk(client, turns - 1, **{SESSION: f"session-{id}"})
                talk(client)
    for id, arguments, start in [
        ("", [], "2 requests"),
        ("one", [], "3 requests"),
        ("new", [], "no requests yet"),
        ("two", ["--conversation", "session-one"], "2 requests"),
        ("new", ["--conversation", "session-new"], "no requests yet"),
    ]:
        monkeypatch.setenv("CTXBUDGET_RUN", id)
        assert status_line(arguments) + "\n" == run("status", *arguments)
        assert status_line(arguments).startswith(start)
    monkeypatch.setenv("CTXBUDGET_RUN", "one")
    with announced(files_root(store), "one", "An agent"):
        assert "session-one" in run("pin", "k", "v")


def test_status_loads_nothing_heavy(store):
    with ProviderServer() as server, proxied(server.url, store, provider="openai") as client:
        talk(client)
    command = [sys.executable, "-X", "importtime", "-m", "ctxbudget", "status"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert re.fullmatch(r"1 request \| peak \d+ of 128k \| 0 compactions \| \$0\.\d+\n", done.stdout)
    assert not {"click", "sqlalchemy", "genai_prices", "ctxbudget.formats"} & set(done.stderr.split())


def test_status_prices_a_store_that_the_library_wrote(store, run):
    chat = ctxbudget.Conversation(store=store, id="job")
    chat.record(chat.fit(HELLO), {"choices": [], "usage": {"prompt_tokens": 100_000, "completion_tokens": 0}})
    assert status_line([]) is None
    assert run("status") == "1 request | peak 100k of 128k | 0 compactions | $0.25\n"


def test_status_leaves_a_missing_or_foreign_file_alone(tmp_path, run, store):
    with closing(sqlite3.connect(other := tmp_path / "other.db")) as database:
        database.execute("CREATE TABLE mine (a)")
    for path, cause in ((store, "No such file"), (str(other), "not a ctxbudget store")):
        assert status_line(["--store", path]) is None
        assert cause in run("status", "--store", path, code=2)
    assert [each.name for each in tmp_path.iterdir()] == ["other.db"]


@pytest.mark.parametrize("name", ["job", ""])
def test_what_was_cut_is_shown_and_recalled_by_its_reference(store, run, name):
    provider, agent = Provider(CLAUDE), Agent(CLAUDE, huge_result=(1, 5000), result_tokens=(50, 300))
    route = f"/_ctxbudget{name and '/conversations/'}{name}/recall/"
    with ProviderServer(provider) as server, proxied(server.url, store, window=8000) as client:
        agent.run(sender(client, CLAUDE, headers={NAME: name}), turns=40)
        refs = list(dict.fromkeys(re.findall(r"ref\W{1,4}([0-9a-f]{16})", text_of(provider.requests))))
        blocks = [block for each in agent.history if isinstance(each["content"], list) for block in each["content"]]
        huge = max((block.get("content", "") for block in blocks), key=len)
        assert run("show", f'"{refs[0]}"') == huge == client.get(route + refs[0] + "?max_tokens=99999").text
        assert client.get(route + refs[0] + "?page=2").text.rstrip("]").rpartition("\n")[2].startswith("[page 2 of")
        assert any(agent.decisions[0] in run("show", ref, "--query", "rule 1 caps") for ref in refs)
        listed = [line.split()[0] for line in run("show").splitlines()]
        assert set(refs) <= set(listed)
        assert all(run("show", ref) for ref in listed)
        refused = [
            client.get(route + refs[0], headers={"authorization": "Bearer another"}),
            client.get("/_ctxbudget/conversations/another/recall/" + refs[0]),
            client.get(route + refs[0] + "?page=x"),
        ]
        assert [each.status_code for each in refused] == [404, 404, 400]
    assert "nothing is stored" in run("show", "0" * 16, code=2)
    assert "not a reference" in run("show", "latest", code=2)


def test_the_list_of_cuts_names_the_tool_and_size_of_each_and_can_be_searched(store, run):
    results = {"grep": "zebra \x1b[31m\n" + words(3000), "ls": "short", "read": words(4000, "pear")}
    calls = [{"id": name, "type": "function", "function": {"name": name, "arguments": "{}"}} for name in results]
    replies = [{"role": "tool", "tool_call_id": name, "content": text} for name, text in results.items()]
    for name, messages in (("early", [{"role": "assistant", "tool_calls": calls}, *replies]), ("late", [])):
        chat = ctxbudget.Conversation(store=store, id=name, window=8000)
        chat.record(chat.fit(request(user("Look."), *messages)), answer("Done."))
    assert run("show") == "Nothing has been cut.\n"
    first, second = run("show", "--conversation", "early").splitlines()
    assert first.endswith(f" {len(results['grep']):,} characters  result of grep in message 3, clamped")
    assert second.endswith(f" {len(results['read']):,} characters  result of read in message 5, clamped")
    heading, *found = run("show", "--conversation", "early", "--query", "ZEBRA").splitlines()
    assert (heading, found[0]) == (first, "    [line 1] zebra \\x1b[31m") and second not in found
    assert run("show", "--conversation", "early", "--query", "okapi") == "No match in the 2 cuts.\n"
    assert "no conversation is named 'earl'" in run("show", "--conversation", "earl", code=2)
    assert "either REF or" in run("show", first[:16], "--conversation", "early", code=2)


def test_results_that_share_a_message_and_are_pruned_much_later_keep_their_tools(store, run):
    chat, history = ctxbudget.Conversation(store=store, id="a", window=24_000), [user("Look.")]
    sizes = {}
    for turn in range(11):
        texts = {f"{tool}{turn}": words(1200 + 10 * turn + at, "pear") for at, tool in enumerate(("grep", "read"))}
        sizes |= {name: len(text) for name, text in texts.items()}
        sent = chat.fit({"model": "claude-sonnet-4-5", "max_tokens": 100, "system": "Help.", "messages": history})
        chat.record(sent, {"type": "message", "content": [], "usage": {"input_tokens": chat.report.tokens_after}})
        calls = [{"type": "tool_use", "id": name, "name": name, "input": {}} for name in texts]
        results = [{"type": "tool_result", "tool_use_id": name, "content": text} for name, text in texts.items()]
        history = [*history, {"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    listed = re.findall(r"([\d,]+) characters  result of (.+) in message \d+, pruned", run("show"))
    assert len(listed) > 3 and all(int(size.replace(",", "")) == sizes[tool] for size, tool in listed)


def test_cut_text_cannot_drive_a_terminal(store, run, monkeypatch):
    text = "red \x1b[31m\tline\n" * 2000
    ref = re.search(r"\b[0-9a-f]{16}\b", ctxbudget.Conversation(store=store, window=8000).clamp(text))[0]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run("show", ref) == text.replace("\x1b", "\\x1b")
