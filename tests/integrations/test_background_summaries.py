"""At the proxy, a request that still fits does not wait for its summary."""

import asyncio
import threading
import time

import pytest
from aiohttp import web

from tests.engine.test_habits import issued
from tests.integrations.doors import PATHS, proxied, scripted
from tests.support import habits
from tests.support.chats import answer, checkpoint_of, filler, request, system, text_of, user
from tests.support.provider import SUMMARY_MARK
from tests.support.provider_prompt import CHAT


class Upstream:
    """Holds each summary back until `release` is set."""

    def __init__(self, status=200):
        self.status, self.release, self.summaries, self.sent = status, threading.Event(), 0, []

    async def __call__(self, asked):
        body = await asked.json()
        if SUMMARY_MARK not in text_of(body["messages"][-1]):
            self.sent.append(body)
            return web.json_response({"choices": answer("ok")["choices"]})
        self.summaries += 1
        await asyncio.to_thread(self.release.wait, 30)
        return web.json_response(answer("The apples were counted."), status=self.status)

    def send(self, client, steps):
        client.post(PATHS[CHAT], json=request(user("Go."), filler(steps))).raise_for_status()
        return self.sent[-1]


@pytest.mark.parametrize("status", [200, 500])
def test_one_summary_is_made_beside_the_agents_work_and_a_later_turn_compacts(status):
    upstream = Upstream(status)
    with scripted(upstream) as url, proxied(url, racing=True, window=20_000) as client:
        for steps in (59, 60, 61):
            assert upstream.send(client, steps) == request(user("Go."), filler(steps))
        upstream.release.set()
        deadline = time.monotonic() + 30
        while "<cb:" not in text_of(sent := upstream.send(client, 62)) and time.monotonic() < deadline:
            time.sleep(0.02)
    assert ("The apples were counted." in checkpoint_of(sent)) is (status == 200)
    assert upstream.summaries == 1


@pytest.mark.parametrize(("ward", "summaries"), [("B7", 1), ("C2", 2)], ids=["the same", "a look-alike"])
def test_a_summary_that_arrived_before_a_restart_is_used_by_its_own_conversation(tmp_path, ward, summaries):
    upstream = Upstream()
    upstream.release.set()
    with scripted(upstream) as url:
        for steps, prompt in ((61, "Ward B7."), (63, f"Ward {ward}.")):
            with proxied(url, tmp_path / "proxy.db", window=20_000) as client:
                client.post(PATHS[CHAT], json=request(system(prompt), user("Go."), filler(steps))).raise_for_status()
    assert "<cb:" not in text_of(upstream.sent[0])
    assert "The apples were counted." in checkpoint_of(upstream.sent[1])
    assert upstream.summaries == summaries


def test_a_request_that_no_longer_fits_waits_for_the_summary_that_is_under_way():
    upstream = Upstream()
    with scripted(upstream) as url, proxied(url, racing=True, window=20_000) as client:
        upstream.send(client, 59)
        threading.Timer(0.2, upstream.release.set).start()
        assert "The apples were counted." in checkpoint_of(upstream.send(client, 70))
    assert upstream.summaries == 1


@pytest.mark.parametrize(
    ("habit", "steps", "most"),
    [
        (habits.masks_old_results, issued, 1),
        (habits.stamps_first_message, issued, 3),
        (habits.masks_old_results, filler, 3),
        (habits.stamps_first_message, filler, 3),
    ],
)
def test_a_client_that_changes_old_messages_does_not_order_a_summary_on_every_turn(habit, steps, most):
    upstream, history = Upstream(), [user("Go."), *steps(40)]
    upstream.release.set()
    with (
        scripted(upstream) as url,
        proxied(url, window=20_000, config={"compaction": {"threshold_ratio": 0.3, "retain_ratio": 0.05}}) as client,
    ):
        for turn in range(6):
            history += steps(1, first=100 + turn)
            client.post(PATHS[CHAT], json=request(habit(CHAT, history, 18 + 3 * turn))).raise_for_status()
    assert 0 < upstream.summaries <= most
