"""A branch that was sent past a fork keeps its history when another branch compacts, in any process."""

import copy

import pytest

from ctxbudget import Conversation
from ctxbudget.formats import get_format
from ctxbudget.store import MemoryStore
from tests.engine.test_habits import issued
from tests.engine.test_long_runs import ROUTES
from tests.integrations.doors import NAME, proxied, sender
from tests.support.agent import Agent
from tests.support.chats import assistant, checkpoint_of, request, text_of, usage, user, words
from tests.support.provider import Provider
from tests.support.provider_server import ProviderServer

WINDOW = 60_000


@pytest.mark.parametrize("name", [None, "job"], ids=["unnamed", "named"])
@pytest.mark.parametrize("route", ROUTES)
def test_after_a_restart_each_branch_extends_its_own_last_request(route, name):
    format, options, rules = ROUTES[route]
    provider, store, key = Provider(format, **rules), MemoryStore(), get_format(format).history_key

    def send(given, how="fit"):
        chat = Conversation(window=WINDOW, format=format, store=store, id=name)
        sent = getattr(chat, how)(given)
        provider.seed += 1  # a real model does not answer the same twice
        chat.record(sent, response := provider.respond(sent))
        return response

    one = Agent(format, **options).run(send, 12)
    other = copy.deepcopy(one)
    one.run(send, 2)
    other.accept(send(other.request(), "compact"))
    for _ in range(3):
        given = one.request()
        one.accept(send(given))
        assert provider.last_turn[key] == given[key]
        other.run(send, 1)
        assert "<cb:checkpoint" in text_of(provider.last_turn)


def test_a_new_proxy_keeps_a_branch_whole_and_its_thinking_is_not_refused(tmp_path):
    format, options, rules = ROUTES["bound-thinking"]
    provider, store = Provider(format, **rules), tmp_path / "proxy.db"
    with ProviderServer(provider) as server:
        with proxied(server.url, store, window=WINDOW) as client:
            send = sender(client, format, headers={NAME: "job"})
            one = Agent(format, **options).run(send, 12)
            other = copy.deepcopy(one)
            one.run(send, 2)
        with proxied(server.url, store, window=WINDOW) as client:
            other.say(words(22_000))
            other.run(sender(client, format, headers={NAME: "job"}), 1)
            assert "<cb:checkpoint" in text_of(provider.last_turn)
        with proxied(server.url, store, window=WINDOW) as client:
            given = one.request()
            sender(client, format, headers={NAME: "job"})(given)
    assert (provider.last_turn["messages"], provider.rejections) == (given["messages"], [])


def test_a_turn_that_another_model_got_whole_is_no_fork():
    store, history = MemoryStore(), [user("Go."), *issued(40)]
    first = checkpoint_of(Conversation(window=10_000, store=store).fit(request(history)))
    large = Conversation(window=100_000, store=store)
    large.record(large.fit(request(history, issued(1, first=40))), usage(11_000))
    assert checkpoint_of(Conversation(window=10_000, store=store).fit(request(history, issued(2, first=40)))) == first


def test_a_look_alike_with_the_same_replies_is_no_fork():
    store = MemoryStore()

    def send(size, turns, how="fit"):
        chat = Conversation(window=WINDOW, store=store)
        sent = getattr(chat, how)(request(user("Hi."), [assistant("Fine."), user(words(size))] * turns))
        chat.record(sent, usage(chat.report.tokens_after))
        return sent

    first = checkpoint_of(send(900, 20, "compact"))
    send(10, 21)
    assert checkpoint_of(send(900, 21)) == first
