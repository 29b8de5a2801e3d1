"""A summary that was paid for is kept, and none is bought twice or while it could not be kept."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from aiohttp import web

import ctxbudget
from ctxbudget import Conversation, StoreError
from ctxbudget.store import MemoryStore
from tests.integrations.doors import NAME, PATHS, proxied, scripted
from tests.support.chats import answer, assistant, checkpoint_of, filler, request, usage, user, words


class FullStore(MemoryStore):
    room = None  # bytes that one commit may have

    def commit(self, scope, entries, expect):
        if self.room is not None and sum(map(len, entries.values())) > self.room:
            raise StoreError("the disk is full")
        return super().commit(scope, entries, expect)


@pytest.mark.parametrize("room", [0, 1000], ids=["full", "nearly full"])
def test_a_full_store_buys_no_summary(room):
    store, asked = FullStore(), []
    chat = Conversation(window=10_000, store=store, summarizer=lambda body: asked.append(body) or answer("Counted."))
    chat.fit(request(user("Go."), filler(5)))
    store.room = room
    for steps in range(31, 36):
        with pytest.raises(StoreError):
            chat.fit(request(user("Go."), filler(steps)))
    assert not asked
    store.room = None
    assert "Counted." in checkpoint_of(chat.fit(request(user("Go."), filler(36))))
    assert len(asked) == 1


def test_a_summary_waits_for_a_store_that_fills_up_while_it_is_written():
    store, asked = FullStore(), []

    def summarizer(body):
        asked.append(body)
        store.room = 0
        return answer("Counted.")

    chat = Conversation(window=10_000, store=store, summarizer=summarizer)
    for steps in range(31, 34):
        with pytest.raises(StoreError):
            chat.fit(request(user("Go."), filler(steps)))
    store.room = None
    assert "Counted." in checkpoint_of(chat.fit(request(user("Go."), filler(34))))
    assert len(asked) == 1


def test_requests_in_flight_together_share_one_summary():
    asked, started, go = [], threading.Event(), threading.Event()

    def summarizer(body):
        asked.append(body)
        started.set()
        assert go.wait(30)
        return answer("Counted.")

    chat = Conversation(window=10_000, summarizer=summarizer)
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(chat.fit, request(user("Go."), filler(31)))]
        assert started.wait(30)
        runs += [pool.submit(chat.fit, request(user("Go."), filler(steps))) for steps in (31, 32)]
        threading.Timer(0.2, go.set).start()
    assert all("Counted." in checkpoint_of(run.result()) for run in runs)
    assert (len(asked), chat.usage.requests) == (1, 1)


def test_a_summary_is_stored_though_its_caller_was_cancelled():
    store, given = MemoryStore(), request(user("Go."), filler(31))

    async def run():
        started, go, reported = asyncio.Event(), asyncio.Event(), asyncio.Event()

        async def summarizer(_):
            started.set()
            await go.wait()
            return answer("Counted.")

        chat = Conversation(window=10_000, store=store, summarizer=summarizer, on_report=lambda _: reported.set())
        task = asyncio.ensure_future(chat.afit(given))
        await started.wait()
        task.cancel()
        await asyncio.wait([task])
        go.set()
        await asyncio.wait_for(reported.wait(), 30)

    asyncio.run(run())
    assert "Counted." in checkpoint_of(Conversation(window=10_000, store=store).fit(given))


@pytest.mark.parametrize("headers", [{NAME: "job"}, {}], ids=["named", "unnamed"])
def test_a_client_that_hangs_up_on_the_proxy_finds_its_summary_when_it_retries(headers):
    summaries, forwarded, go = [], [], threading.Event()

    async def upstream(call):
        text = await call.text()
        (summaries if "<cb:summarize>" in text else forwarded).append(text)
        await asyncio.to_thread(go.wait, 30)
        return web.json_response(answer("Counted."))

    given = request(user("Go."), filler(35))  # too long to be sent while its summary is made
    with scripted(upstream) as url, proxied(url, window=10_000) as client:
        while not summaries:
            with pytest.raises(httpx2.TimeoutException):
                client.post(PATHS["openai-chat"], json=given, headers=headers, timeout=0.3)
        go.set()
        client.post(PATHS["openai-chat"], json=given, headers=headers).raise_for_status()
    assert len(summaries) == 1
    assert "Counted." in forwarded[-1]


def test_requests_in_flight_together_each_get_their_own_report_and_ledger_row():
    store, sizes = MemoryStore(), range(100, 900, 100)

    async def run():
        everyone = asyncio.Barrier(len(sizes))

        async def upstream(call):
            await everyone.wait()
            return httpx2.Response(200, json=usage(0, output=call.content.count(b"apple")))

        plain = httpx2.AsyncClient(transport=httpx2.MockTransport(upstream), base_url="http://mock.invalid")
        client = ctxbudget.wrap(plain, window=9000, id="shared", store=store)
        return await asyncio.gather(*(client.post(PATHS["openai-chat"], json=request(user(words(n)))) for n in sizes))

    assert [int(each.headers["x-ctxbudget-tokens"]) for each in asyncio.run(run())] == [n + 6 for n in sizes]
    assert sorted((row.usage.output, row.predicted) for _, row in store.ledger()) == [(n, n + 6) for n in sizes]


def test_record_finds_the_result_of_its_own_request():
    store = MemoryStore()
    chat = Conversation(window=10_000, store=store, id="a")
    long, short = chat.fit(request(user("Go."), filler(31))), chat.fit(request(user("Hi")))
    chat.record(long, usage(3000))
    chat.record(short, usage(7))
    assert [(row.reported, row.compacted) for _, row in store.ledger()] == [(3000, True), (7, False)]


def test_a_summary_whose_range_gained_nothing_does_not_hold_up_later_compactions():
    asked = []
    chat = Conversation(window=10_000, summarizer=lambda body: asked.append(body) or answer("Counted."))
    history = [user("Go.")]
    for turn in range(60):
        history += [assistant("OK."), user(f"Item {turn}." + words(200))]
        sent = chat.fit(request(history))
        assert chat.report.tokens_after < 8000
        if turn == 4:  # the user's own words fill the checkpoint, which is then no shorter
            assert (chat.compact(sent), len(asked)) == (sent, 1)
