"""State stays with its owner, and follows a conversation to a new credential only on proof."""

import copy
import json
from contextlib import ExitStack, contextmanager
from itertools import count

import anthropic
import httpx2
import openai
import pytest

import ctxbudget
from ctxbudget.integrations.proxy.routing import by_name
from ctxbudget.integrations.proxy.upstream import Upstream
from tests.integrations.doors import HELLO, NAME, PATHS, proxied, sender, text_of
from tests.support.agent import Agent
from tests.support.provider import MODELS, Provider
from tests.support.provider_prompt import CHAT, CLAUDE, GEMINI, OLLAMA
from tests.support.provider_server import ProviderServer

FACT = "The card ends in 4242."


def key(number):
    return {"authorization": f"Bearer token-{number}"}


class Service:
    """A proxy or a plain wrapped client before one provider. Token 1 pins a fact in the conversation "job"."""

    def __init__(self, client, provider):
        self.client, self.provider = client, provider

    def pin(self):
        if hasattr(self.client, "gateway"):
            ctxbudget.conversation_of(self.client, "job").pin("card", FACT)
        else:
            self.client.put("/_ctxbudget/conversations/job/facts/card", json={"text": FACT}, headers=key(1))

    def has_fact(self, agent, token, name="job"):
        agent.run(sender(self.client, agent.format, headers={NAME: name, **key(token)}), turns=1)
        return FACT in text_of(self.provider.last_turn)


@pytest.fixture(params=["proxy", "wrap"])
def start(request, tmp_path):
    """Starts a service for a provider. Each call is a new process's worth of state, on the same store."""
    servers = {}

    @contextmanager
    def start(provider):
        url = (servers.get(provider) or servers.setdefault(provider, stack.enter_context(ProviderServer(provider)))).url
        options = {"store": tmp_path / "s.db", "window": 8000}
        plain = httpx2.Client(base_url=url, verify=False)
        with proxied(url, **options) if request.param == "proxy" else ctxbudget.wrap(plain, **options) as client:
            yield Service(client, provider)

    with ExitStack() as stack:
        yield start


@pytest.mark.parametrize("format", [each for each in MODELS if each != OLLAMA])  # whose calls need have no ids
def test_state_follows_a_history_with_the_providers_ids_and_never_a_name_alone(start, format):
    provider, agent = Provider(format, calls=1), Agent(format, result_tokens=(20, 40))
    with start(provider) as service:
        service.pin()
        assert [service.has_fact(agent, token) for token in (1, 2, 3)] == [True] * 3
        assert not service.has_fact(Agent(format), 9)
        assert not service.has_fact(copy.deepcopy(agent), 8, name="another")
    with start(provider) as restarted:
        assert restarted.has_fact(agent, 4)
        assert not restarted.has_fact(Agent(format), 7)


def test_state_follows_where_every_turn_has_a_new_process_and_a_new_token(start):
    provider, agent = Provider(CLAUDE, calls=1), Agent(CLAUDE, result_tokens=(20, 40))
    for token in (1, 2, 3):
        with start(provider) as service:
            if token == 1:
                service.pin()
            assert service.has_fact(agent, token)
            assert not service.has_fact(Agent(CLAUDE), 9)


def test_a_new_credential_buys_no_new_summary(start):
    provider, agent = Provider(CHAT), Agent(CHAT, result_tokens=(50, 200))
    with start(provider) as service:
        while not (provider.requests and "<cb:checkpoint" in str(provider.last_turn)):
            service.has_fact(agent, 1)
        before = provider.last_turn["messages"]
        service.has_fact(agent, 2)
    assert sum(exchange.summary for exchange in provider.log) == 1
    assert provider.last_turn["messages"][: len(before)] == before


def test_ids_in_a_prompts_examples_prove_nothing(start):
    examples = Agent(CHAT).run(Provider(CHAT, calls=1, seed=5).respond, turns=2)
    with start(Provider(CHAT, calls=1)) as service:
        service.pin()
        ann = copy.deepcopy(examples)
        assert [service.has_fact(ann, 1) for _ in range(3)] == [True] * 3
        assert not service.has_fact(examples, 2)


def test_the_ids_of_another_conversation_under_another_first_message_prove_nothing(start):
    agent = Agent(CHAT)
    with start(Provider(CHAT, calls=1)) as service:
        service.pin()
        assert [service.has_fact(agent, 1) for _ in range(3)] == [True] * 3
        agent.history[1] = {"role": "user", "content": "Something else."}
        assert not service.has_fact(agent, 2)


@pytest.mark.parametrize(
    "id", ["call_0", "call_1736049582123", "call_00000000000000000000001", "functions.read_file_from_the_disk:0"]
)
def test_ids_that_anybody_could_guess_prove_nothing(id):
    call = {"role": "assistant", "tool_calls": [{"id": id, "function": {"name": "f", "arguments": "{}"}}]}
    history, sent = [*HELLO["messages"], call, {"role": "tool", "tool_call_id": id, "content": "ok"}], []

    def answer(request):
        sent.append(FACT in request.content.decode())
        return httpx2.Response(200, json={"choices": [{"message": call}]})

    http = ctxbudget.wrap(httpx2.Client(transport=httpx2.MockTransport(answer)), id="job", window=8000)
    ctxbudget.conversation_of(http).pin("card", FACT)
    for token, length in ((1, 1), (1, 3), (2, 3)):
        http.post("http://provider.test" + PATHS[CHAT], json=HELLO | {"messages": history[:length]}, headers=key(token))
    assert sent == [True, True, False]


def test_ids_are_heard_in_a_stream_and_an_sdks_copy_follows():
    provider, agent = Provider(CLAUDE, calls=1), Agent(CLAUDE)
    with ProviderServer(provider) as server:
        client = ctxbudget.wrap(anthropic.Anthropic(base_url=server.url, api_key="old"), id="job", window=50_000)
        ctxbudget.conversation_of(client).pin("card", FACT)
        renewed = client.with_options(api_key="new")
        ctxbudget.conversation_of(renewed).pin("early", "Pinned before its first request.")
        for each in (client, renewed):
            with each.messages.stream(**agent.request()) as stream:
                agent.accept(stream.get_final_message())
    assert FACT in text_of(provider.last_turn)
    chat = ctxbudget.conversation_of(renewed)
    assert (set(chat.facts), chat.usage.requests) == ({"card", "early"}, 2)


def test_the_proxys_routes_reach_a_conversation_with_its_new_credential(tmp_path):
    provider, agent, address = Provider(CHAT, calls=1), Agent(CHAT), "/_ctxbudget/conversations/job"
    with ProviderServer(provider) as server:
        with proxied(server.url, tmp_path / "s.db") as client:
            (service := Service(client, provider)).pin()
            assert service.has_fact(agent, 1) and service.has_fact(agent, 2)
        with proxied(server.url, tmp_path / "s.db") as client:
            assert client.get(address, headers=key(2)).json()["facts"] == {"card": FACT}
            assert [client.delete(address, headers=key(token)).status_code for token in (3, 2, 1)] == [404, 204, 404]


def test_a_sub_agents_name_is_reached_with_its_slash_escaped():
    headers = {"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"}
    with ProviderServer() as server, proxied(server.url, window=8000) as client:
        client.put("/_ctxbudget/conversations/s%2Fa/facts/card", json={"text": FACT}).raise_for_status()
        client.post(PATHS[CHAT], json=HELLO, headers=headers)
    assert FACT.encode() in server.received[-1].body


@pytest.mark.parametrize("local", [False, True], ids=["serve", "run"])
@pytest.mark.parametrize(
    "headers",
    [
        {"x-claude-code-session-id": "s", "x-claude-code-agent-id": "a"},
        {"session-id": "s", "thread-id": "a"},
        {"x-opencode-parent-session-id": "s", "x-opencode-session-id": "a"},
    ],
    ids=["Claude Code", "Codex", "OpenCode"],
)
def test_a_sub_agent_follows_the_facts_of_its_session(headers, local):
    history, card = [], "/_ctxbudget/conversations/s/facts/card"

    def sent():
        history.append({"role": "user", "content": "Go on."})
        client.post(PATHS[CHAT], json={**HELLO, "messages": history}, headers=headers).raise_for_status()
        history.append({"role": "assistant", "content": f"Step {len(history)}."})
        return json.loads(server.received[-1].body)["messages"]

    with ProviderServer() as server, proxied(server.url, local=local, window=8000) as client:
        client.put(card, json={"text": FACT}).raise_for_status()
        first = sent()
        client.put(card, json={"text": "The card ends in 1881."}).raise_for_status()
        second = sent()
        client.delete(card).raise_for_status()
        third = sent()
    assert FACT in str(first)
    assert second[: len(first)] == first and "1881" in str(second[len(first) :])
    assert third[: len(second)] == second and "card" in str(third[len(second) :])


@pytest.mark.parametrize(
    "headers",
    [{NAME: "s/a"}, {"session-id": "t", "thread-id": "a"}, {"session-id": "s", "thread-id": "a", **key(2)}],
    ids=["a chosen name", "another session", "another key"],
)
def test_a_sessions_facts_reach_only_its_own_sub_agents(headers):
    with ProviderServer() as server, proxied(server.url, window=8000) as client:
        client.put("/_ctxbudget/conversations/s/facts/card", json={"text": FACT}, headers=key(1)).raise_for_status()
        client.post(PATHS[CHAT], json=HELLO, headers=key(1) | {"session-id": "s", "thread-id": "own"})
        client.post(PATHS[CHAT], json=HELLO, headers=key(1) | headers)
    assert [FACT.encode() in each.body for each in server.received] == [True, False]


def test_a_key_that_a_sub_agent_has_withdrawn_does_not_hide_its_sessions_fact():
    with ProviderServer() as server, proxied(server.url, window=8000) as client:
        client.put(own := "/_ctxbudget/conversations/s%2Fa/facts/card", json={"text": "None."}).raise_for_status()
        client.delete(own).raise_for_status()
        client.put("/_ctxbudget/conversations/s/facts/card", json={"text": FACT}).raise_for_status()
        client.post(PATHS[CHAT], json=HELLO, headers={"session-id": "s", "thread-id": "a"})
    assert FACT.encode() in server.received[-1].body


def test_state_never_follows_to_another_upstream():
    provider, agent = Provider(CHAT, calls=1), Agent(CHAT)
    with ProviderServer(provider) as one, ProviderServer(provider) as two:
        with proxied(by_name({"": Upstream(one.url), "two": Upstream(two.url)})) as client:
            (service := Service(client, provider)).pin()
            assert service.has_fact(agent, 1) and service.has_fact(agent, 1)
            client.base_url = client.base_url.join("/two")
            assert not service.has_fact(agent, 1)
        assert len(two.received) == 1


def sends_fact(client, server):
    create = client.messages.create if hasattr(client, "messages") else client.chat.completions.create
    create(**HELLO, max_tokens=10, extra_headers={NAME: "job"})
    return FACT.encode() in server.received[-1].body


@pytest.mark.parametrize("original", ["keyless", "token function", "header", "plain"])
def test_clients_with_a_customers_key_keep_their_state_apart(original, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    tokens = (f"token-{number}" for number in count())
    with ProviderServer() as server:
        if original == "plain":
            http = ctxbudget.http_client()
            ann, bob = (openai.OpenAI(base_url=server.url, api_key=each, http_client=http) for each in "ab")
        elif original == "token function":
            base = ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key=tokens.__next__))
            ann, bob = base.with_options(timeout=30), base.with_options(api_key="b")
        else:
            base = ctxbudget.wrap(anthropic.Anthropic(base_url=server.url))
            options = [{"api_key": k} if original == "keyless" else {"default_headers": {"X-Api-Key": k}} for k in "ab"]
            ann, bob = (base.with_options(**each) for each in options)
        ctxbudget.conversation_of(ann, "job").pin("card", FACT)
        assert [sends_fact(each, server) for each in (bob, ann, bob, ann)] == [False, True, False, True]
        assert not ctxbudget.conversation_of(bob, "job").facts


def test_a_copy_that_fetches_its_own_tokens_shares_nothing_and_cannot_be_given_facts():
    with ProviderServer() as server:
        base = ctxbudget.wrap(openai.OpenAI(base_url=server.url, api_key=lambda: "ours"))
        ctxbudget.conversation_of(base, "job").pin("card", FACT)
        theirs = base.with_options(api_key=lambda: "theirs")
        assert [sends_fact(each, server) for each in (base, theirs)] == [True, False]
    with pytest.raises(ctxbudget.ConfigError, match="wrap it again"):
        ctxbudget.conversation_of(theirs, "job")


def test_a_tenant_takes_a_plain_clients_name_across_keys():
    with ProviderServer() as server:
        http = ctxbudget.http_client(tenant="")
        ctxbudget.conversation_of(http, "job").pin("card", FACT)
        for each in "ab":
            assert sends_fact(openai.OpenAI(base_url=server.url, api_key=each, http_client=http), server)


@pytest.mark.parametrize(
    ("headers", "name"),
    [
        ({"X-Claude-Code-Session-Id": "s"}, "s"),
        ({"X-Claude-Code-Session-Id": "s", "x-claude-code-agent-id": "a"}, "s/a"),
        ({"session-id": "s", "thread-id": "s"}, "s"),
        ({"session-id": "s", "thread-id": "t"}, "s/t"),
        ({"session-id": "s", "user-agent": "codex_exec/1"}, "s"),
        ({"session-id": "a login"}, ""),
        ({"x-opencode-session-id": "s"}, "s"),
        ({"x-opencode-session-id": "t", "x-opencode-parent-session-id": "s"}, "s/t"),
        ({"x-deepseek-harness-session-id": "s"}, "s"),
        ({"x-opencode-session-id": "s", NAME: "mine"}, "mine"),
    ],
)
def test_an_agents_own_headers_name_its_conversation_and_are_forwarded(headers, name):
    store = ctxbudget.open_store(None)
    with ProviderServer() as server, ctxbudget.wrap(httpx2.Client(verify=False), store=store) as http:
        http.post(server.url + PATHS[CHAT], json=HELLO, headers=headers)
    assert [each.scope.name for each in store.conversations()] == [name]
    assert all(server.received[0].headers[header] == value for header, value in headers.items() if header != NAME)


def test_two_runs_that_begin_alike_are_two_conversations(tmp_path):
    for _ in range(2):
        with ProviderServer() as server, proxied(server.url, tmp_path / "s.db", local=True, window=8000) as client:
            Agent(CHAT).run(sender(client, CHAT), turns=3)
    assert [each.rows for each in ctxbudget.open_store(tmp_path / "s.db").conversations()] == [3, 3]


def test_the_local_users_agent_gets_a_name_that_outlasts_its_run_and_its_token(tmp_path):
    provider, agent = Provider(GEMINI, calls=1), Agent(GEMINI)
    for token in (1, 2):
        with ProviderServer(provider) as server, proxied(server.url, tmp_path / "s.db", local=True) as client:
            for each in (agent, Agent(GEMINI, seed=token)):
                each.run(sender(client, GEMINI, headers=key(token)), turns=2)
            client.post(PATHS[GEMINI], content=json.dumps({"contents": [{"parts": [{"text": "Give a title."}]}]}))
    listed = ctxbudget.open_store(tmp_path / "s.db").conversations()
    assert sorted((each.scope.name[:5], each.rows) for each in listed if each.scope.name) == [
        ("chat-", 2),
        ("chat-", 2),
        ("chat-", 4),
    ]
