"""What an async client does on its event loop, and what in a thread."""

import asyncio
import threading

import httpx2
import pytest

import ctxbudget
from ctxbudget.engine.history import History
from tests.support.chats import answer, filler, request, user


def turns_on_the_loop(monkeypatch, requests, **options):
    on_loop, follow = [], History.follow
    reply = {"choices": answer("ok")["choices"]}

    def noting(*arguments):
        on_loop[-1] = threading.current_thread() is threading.main_thread()
        return follow(*arguments)

    async def run():
        inner = httpx2.AsyncClient(transport=httpx2.MockTransport(lambda _: httpx2.Response(200, json=reply)))
        client = ctxbudget.wrap(inner, id="chat", summarize=False, **options)
        for each in requests:
            on_loop.append(None)
            response = await client.post("https://api.openai.com/v1/chat/completions", json=each)
            assert "failed" not in response.headers["x-ctxbudget-action"]

    monkeypatch.setattr(History, "follow", noting)
    asyncio.run(run())
    return on_loop


def steps(*numbers):
    return [request(user("Go."), filler(number)) for number in numbers]


def test_only_a_small_turn_of_a_known_conversation_stays_on_the_loop(monkeypatch):
    assert turns_on_the_loop(monkeypatch, steps(1, 2, 200, 201), window=1_000_000) == [False, True, False, True]


def test_a_change_of_model_leaves_the_loop(monkeypatch):
    requests = [
        each | {"model": model} for each, model in zip(steps(1, 2, 3), ("gpt-4o", "gpt-4", "gpt-4"), strict=True)
    ]
    assert turns_on_the_loop(monkeypatch, requests) == [False, False, True]


def test_a_compaction_leaves_the_loop(monkeypatch):
    assert turns_on_the_loop(monkeypatch, steps(9, 10, 20), window=5000) == [False, True, False]


@pytest.mark.parametrize("slow", ["store", "tokenizer"])
def test_whatever_may_wait_leaves_the_loop(monkeypatch, tmp_path, request, slow):
    request.addfinalizer(ctxbudget.register_tokenizer("remote", len))
    policy = {"meter": {"default_tokenizer": "remote"}}
    options = {"store": tmp_path / "s.db"} if slow == "store" else {"config": policy}
    assert turns_on_the_loop(monkeypatch, steps(1, 2), **options) == [False, False]
