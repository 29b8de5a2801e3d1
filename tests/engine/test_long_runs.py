"""200 turns against a provider that enforces every rule, in each format."""

import pytest

from ctxbudget import Conversation
from tests.support.agent import Agent
from tests.support.chats import text_of
from tests.support.provider import Provider, Rejected

WINDOW = 32_000
ROUTES = {
    "chat": ("openai-chat", {}, {}),
    "deepseek": ("openai-chat", {"model": "deepseek-v4-pro", "max_tokens": 8000}, {"counts_output": True}),
    "responses": ("openai-responses", {}, {}),
    "gemini": ("gemini", {}, {}),
    "manual-thinking": ("anthropic", {"thinking": "enabled"}, {}),
    "bound-thinking": ("anthropic", {"thinking": "adaptive", "model": "claude-fable-5-2"}, {"binds_thinking": True}),
}


class Run:
    def __init__(self, route, *, configured=WINDOW, summaries="good", **agent_options):
        format, options, rules = ROUTES[route]
        self.provider = Provider(format, window=WINDOW, summaries=summaries, **rules)
        self.agent, self.configured = Agent(format, **options, **agent_options), configured
        self.restart()

    def restart(self):
        self.chat = Conversation(window=self.configured, summarizer=self.provider.respond)
        self.chat.pin("shipping", "The customer chose express delivery.")

    def send(self, given):
        sent = self.chat.fit(given)
        try:
            response = self.provider.respond(sent)
        except Rejected as refusal:
            sent = self.chat.recover(sent, refusal)
            assert sent is not None, refusal.body
            response = self.provider.respond(sent)
        self.chat.record(sent, response)
        return response

    def go(self, turns):
        self.agent.run(self.send, turns)
        last = text_of(self.provider.requests[-1])
        assert "The customer chose express delivery." in last
        assert [decision for decision in self.agent.decisions[:-1] if decision not in last] == []
        return [refusal.body for _, refusal in self.provider.rejections]


@pytest.mark.parametrize("route", ROUTES)
class TestEveryRoute:
    def test_a_plain_run_is_accepted_and_its_summaries_hit_the_cache(self, route):
        run = Run(route)
        assert run.go(200) == []
        summaries = [exchange for exchange in run.provider.log if exchange.summary]
        assert sum(each.cache_read for each in summaries) > 0.8 * sum(each.tokens for each in summaries) > 0
        assert run.chat.usage.input_tokens == sum(exchange.tokens for exchange in run.provider.log)

    def test_one_result_larger_than_the_window(self, route):
        assert Run(route, huge_result=(50, 2 * WINDOW)).go(200) == []

    def test_a_wrong_window_costs_one_rejection(self, route):
        assert len(Run(route, configured=100_000).go(200)) == 1

    def test_state_lost_halfway(self, route):
        run = Run(route)
        run.go(100)
        run.restart()
        assert run.go(100) == []

    @pytest.mark.parametrize("summaries", ["fails", "forgets"])
    def test_a_summariser_that_fails_or_forgets(self, route, summaries):
        assert Run(route, summaries=summaries).go(200) == []
