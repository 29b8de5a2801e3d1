"""The proxy's state: across restarts, replicas and failures of its store."""

import asyncio
import json
import os
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import cycle

import pytest
from aiohttp import web

from ctxbudget import open_store
from ctxbudget.cli import main
from ctxbudget.formats.view import Usage
from ctxbudget.store import LedgerRow, Scope
from tests.integrations.doors import (
    HELLO,
    NAME,
    PATHS,
    client_at,
    keeps_decisions,
    metric,
    proxied,
    scripted,
    sender,
    served,
    text_of,
)
from tests.support.agent import Agent
from tests.support.provider import Provider
from tests.support.provider_prompt import CHAT, CLAUDE
from tests.support.provider_server import ProviderServer
from tests.support.systems import moves_an_open_file

WINDOW, TRIGGER = 12_000, 9600


def rewrites(agent, send, provider, turns):
    """Run the agent. For each request that did not extend the one before: the size that it would have had if it did."""

    def last():
        return next((each.request["messages"] for each in reversed(provider.log) if not each.summary), [])

    sizes = []
    for _ in range(turns):
        before = last()
        request = agent.request()
        answer = send(request)
        if (after := last())[: len(before)] != before:
            reply = max(at for at, message in enumerate(after) if message["role"] == "assistant")
            sizes.append(provider.count(request | {"messages": before + after[reply:]}))
        agent.accept(answer)
    return sizes


def all_were_due(sizes):
    """A process that has seen no usage yet has only its estimate, which may be some way above the provider's count."""
    return len(sizes) > 2 and min(sizes) > 0.93 * TRIGGER


def test_a_killed_proxy_goes_on_with_no_extra_rewrite(tmp_path):
    provider, agent, sizes = Provider(CHAT), Agent(CHAT), []
    with ProviderServer(provider) as server:
        for _ in range(3):
            with (
                served(server.url, "--window", WINDOW, "--store", tmp_path / "s.db") as proxy,
                client_at(proxy.url) as client,
            ):
                sizes += rewrites(agent, sender(client, CHAT), provider, turns=17)
                proxy.kill()
    assert all_were_due(sizes)
    assert keeps_decisions(agent, provider)


def test_a_restarted_proxy_sends_the_same_bytes_and_buys_no_summary_again(tmp_path):
    provider, agent = Provider(CHAT), Agent(CHAT)
    with ProviderServer(provider) as server:
        with proxied(server.url, tmp_path / "s.db", window=WINDOW) as client:
            agent.run(sender(client, CHAT), turns=22)
            sender(client, CHAT)(agent.request())
        sent = len(server.received)
        with proxied(server.url, tmp_path / "s.db", window=WINDOW) as client:
            sender(client, CHAT)(agent.request())
    assert [each.body for each in server.received[sent:]] == [server.received[sent - 1].body]
    assert b"<cb:checkpoint" in server.received[-1].body


def test_two_replicas_on_postgresql_take_turns_with_no_extra_rewrite(postgres_url):
    provider, agent = Provider(CHAT), Agent(CHAT)
    with (
        ProviderServer(provider) as server,
        served(server.url, "--window", WINDOW, env=os.environ | {"CTXBUDGET_STORE": postgres_url}) as process,
        client_at(process.url) as one,
        proxied(server.url, postgres_url, window=WINDOW) as other,
    ):
        assert "correct-horse" not in process.stdout.readline()
        replicas = cycle([sender(client, CHAT, headers={NAME: "ann"}) for client in (one, other)])
        assert all_were_due(rewrites(agent, lambda request: next(replicas)(request), provider, turns=60))
        other.put("/_ctxbudget/conversations/ann/facts/shipping", json={"text": "Express."})
        agent.run(next(replicas), turns=1)
    assert "Express." in text_of(provider.last_turn)
    assert keeps_decisions(agent, provider)


@pytest.mark.skipif(os.name != "posix", reason="the data folder is set through HOME")
def test_by_default_it_listens_on_loopback_and_keeps_a_private_ledger_that_audit_reads(tmp_path, capsys):
    provider = Provider(CLAUDE)
    environment = os.environ | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)}
    with ProviderServer(provider) as server, served(server.url, env=environment, stderr=subprocess.PIPE) as proxy:
        with client_at(proxy.url, "sesame") as client:
            for seed in range(2):
                Agent(CLAUDE, seed=seed).run(sender(client, CLAUDE), turns=3)
        proxy.terminate()
        said, logged = proxy.stdout.read(), proxy.stderr.read()
    (store,) = tmp_path.rglob("proxy.db")
    assert said.endswith("run: ctxbudget ui\n")
    assert proxy.url.startswith("http://127.0.0.1:")
    assert (proxy.returncode, "30 days" in said, logged.count("is not known")) == (0, True, 1)
    written = (said + logged).encode() + b"".join(path.read_bytes() for path in store.parent.iterdir())
    assert b"sesame" not in written
    assert b"checkout" not in written
    assert main(["audit", str(store), "--json"]) == 0
    audit = json.loads(capsys.readouterr().out)
    assert [len(conversation["requests"]) for conversation in audit["conversations"]] == [3, 3]
    assert audit["totals"]["input_tokens"] == sum(exchange.tokens for exchange in provider.log)


def test_what_is_past_its_retention_is_deleted(tmp_path):
    store = open_store(tmp_path / "s.db")
    store.log(Scope("t", "old"), LedgerRow(1.0, "old", None, "m", Usage(1)))
    with ProviderServer() as server:
        for retention in (0, 30):
            with proxied(server.url, tmp_path / "s.db", retention=retention) as client:
                client.post(PATHS[CHAT], json=HELLO)
            names = [scope.name for scope, _ in store.ledger()]
            assert (len(names), "old" in names) == (2, not retention)


def test_observing_never_edits_or_retries():
    provider = Provider(CHAT)
    request = Agent(CHAT, huge_result=(1, 9000)).run(provider.respond, turns=4).request()
    with ProviderServer(provider) as server, proxied(server.url, window=4000, observe=True) as client:
        response = client.post(PATHS[CHAT], json=request)
        provider.window = 4000
        assert client.post(PATHS[CHAT], json=request).status_code == 400
    assert [each.body for each in server.received] == [response.request.content] * 2
    assert float(response.headers["x-ctxbudget-pressure"]) > 2
    assert response.headers["x-ctxbudget-action"] == "observed"


@pytest.mark.parametrize("fault", [pytest.param("lost store", marks=moves_an_open_file), "unreadable message"])
def test_when_accounting_fails_the_edits_already_decided_still_go(tmp_path, fault, caplog):
    provider, agent = Provider(CHAT), Agent(CHAT)
    with ProviderServer(provider) as server, proxied(server.url, tmp_path / "s.db", window=WINDOW) as client:
        agent.run(sender(client, CHAT), turns=25)
        before = provider.last_turn["messages"]
        if fault == "lost store":
            (tmp_path / "s.db").rename(tmp_path / "moved.db")
        else:
            agent.history.append({"role": "user", "content": 3})
        response = client.post(PATHS[CHAT], json=agent.request())
        assert metric(client, 'failures_total{stage="fit"}') == 1
        assert client.get("/_ctxbudget/health").json()["status"] == ("degraded" if fault == "lost store" else "ok")
        if fault == "lost store":
            (tmp_path / "moved.db").rename(tmp_path / "s.db")
    after = provider.last_turn["messages"]
    assert before != agent.history[: len(before)]
    assert (after[: len(before)], after[-1]) == (before, agent.history[-1])
    assert response.headers["x-ctxbudget-action"] == "failed, edited"
    assert "could not fit" in caplog.text


def test_a_locked_store_holds_up_no_ordinary_turn_and_loses_no_ledger_row(tmp_path):
    with ProviderServer() as server, proxied(server.url, tmp_path / "s.db", window=WINDOW, retention=0) as client:
        with closing(sqlite3.connect(tmp_path / "s.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            done = [client.post(PATHS[CHAT], json=HELLO, headers={NAME: "ann"}) for _ in range(30)]
        assert {response.headers["x-ctxbudget-action"] for response in done} == {"none"}
        assert client.get("/_ctxbudget/conversations/ann").json()["usage"]["requests"] == 30


def test_a_summary_that_takes_long_holds_up_no_other_conversation():
    provider, asked, released = Provider(CHAT), threading.Semaphore(0), threading.Event()
    request = Agent(CHAT, result_tokens=(50, 200)).run(provider.respond, turns=30).request()

    async def answer(incoming):
        body = await incoming.text()
        if "<cb:summarize>" in body:
            asked.release()
            while not released.is_set():
                await asyncio.sleep(0.01)
        return web.json_response(provider.respond(json.loads(body)))

    with (
        scripted(answer) as upstream,
        proxied(upstream, racing=True, window=4000) as client,
        ThreadPoolExecutor(8) as threads,
    ):
        slow = [threads.submit(client.post, PATHS[CHAT], json=request, headers={NAME: str(n)}) for n in range(8)]
        try:
            assert all(asked.acquire(timeout=30) for _ in slow)
            assert client.post(PATHS[CHAT], json=HELLO).is_success
            assert not any(each.done() for each in slow)
        finally:
            released.set()
        assert all("folded" in each.result().headers["x-ctxbudget-action"] for each in slow)


def test_a_summarization_provider_never_gets_the_clients_key(monkeypatch):
    monkeypatch.setenv("SUMMARY_KEY", "its-own")
    with ProviderServer() as upstream, ProviderServer() as other:
        config = {
            "compaction": {"summarization_provider": "cheap", "summarization_model": "gpt-4o"},
            "providers": {"cheap": {"base_url": other.url + "/v1", "api_key_env": "SUMMARY_KEY"}},
        }
        with proxied(upstream.url, window=4000, config=config) as client:
            Agent(CHAT, result_tokens=(50, 200)).run(sender(client, CHAT), turns=30)
    assert {each.headers["authorization"] for each in other.received} == {"Bearer its-own"}
    assert {each.headers["authorization"] for each in upstream.received} == {"Bearer key-a"}


def test_bad_usage_is_one_line(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for arguments, cause in [
            (["--upstream", "localhost:9"], "http:// or https://"),
            (["--upstream", "http://ann:sesame@127.0.0.1"], "must not contain a credential"),
            (["--upstream", "http://127.0.0.1/v1/chat/completions"], "a base URL"),
            (["--upstream", "http://127.0.0.1", "--config", "missing.toml"], "missing.toml"),
            (["--upstream", "http://127.0.0.1", "--port", str(taken.getsockname()[1])], "cannot listen"),
        ]:
            assert main(["serve", "--store", ":memory:", *arguments]) == 2
            (line,) = capsys.readouterr().err.splitlines()
            assert cause in line
            assert "sesame" not in line


def test_without_its_extra_serve_says_what_to_install():
    script = "import sys; sys.modules['aiohttp'] = None; from ctxbudget.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", script, "serve", "--upstream", "http://127.0.0.1"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.endswith('pip install "ctxbudget[proxy]"\n')) == (2, True)
