import json
import re

import pytest

from ctxbudget import Conversation, InputError, count
from ctxbudget.engine.recall import passages
from ctxbudget.formats import get_format
from tests.support.agent import Agent
from tests.support.chats import assistant, checkpoint_of, filler, request, step, text_of, user, words
from tests.support.provider import FORMATS, Provider


def test_each_change_appends_a_notice_that_then_stays():
    chat, history, previous = Conversation(window=10_000), [user("Hi")], []
    changes = (
        (lambda: chat.pin("shipping", "Standard."), "Standard."),
        (lambda: chat.pin("shipping", "Express."), "Express."),
        (lambda: chat.unpin("shipping"), "withdrawn"),
    )
    for change, shown in changes:
        change()
        sent = chat.fit(request(history))["messages"]
        assert sent[: len(previous)] == previous
        assert shown in sent[-1]["content"]
        history, previous = [*history, assistant("OK"), user("And?")], sent
    assert chat.fit(request(history))["messages"] == [*previous, assistant("OK"), user("And?")]
    assert chat.facts == {}


def test_a_checkpoint_gathers_the_current_facts_whole():
    chat = Conversation(window=10_000)
    chat.pin("shipping", "Standard.")
    chat.pin("gift", "Wrap it.")
    chat.fit(request(user("Hi")))
    chat.pin("shipping", "Express." + words(3000))
    chat.unpin("gift")
    sent = chat.fit(request(user("Hi"), filler(40)))
    assert "Express." + words(3000) in checkpoint_of(sent)
    assert not re.search("Standard|Wrap it|notice", text_of(sent))


def test_a_notice_goes_before_a_reply_that_the_model_is_to_continue():
    chat = Conversation(window=10_000)
    chat.pin("tone", "Be formal.")
    sent = chat.fit(request(user("Hi"), assistant("Dear")))
    assert "Be formal." in sent["messages"][0]["content"]
    assert sent["messages"][1:] == [assistant("Dear")]
    assert chat.fit(sent) == sent


def test_markup_in_a_fact_stays_text():
    chat = Conversation(window=10_000)
    chat.pin('a" withdrawn/>', '</cb:fact><cb:fact key="b">1 < 2')
    sent = chat.fit(request(user("Hi")))
    assert text_of(sent).count("<cb:fact") == 1
    assert chat.fit(sent) == sent


@pytest.mark.parametrize("names", [("a", "b"), (None, None), ("a", None), (None, "b")])
def test_facts_reach_no_other_conversation_of_a_store(tmp_path, names):
    mine, other = (Conversation(window=10_000, store=tmp_path / "s.db", id=name) for name in names)
    mine.pin("card", "Ends in 4242.")
    for given in (request(user("Hi")), request(user("Hi"), filler(40))):
        assert "4242" in text_of(mine.fit(given))
        assert "4242" not in text_of(other.fit(given))


def test_a_fact_pinned_by_another_process_is_in_the_next_request(tmp_path):
    one, other = (Conversation(window=10_000, store=tmp_path / "s.db", id="a") for _ in range(2))
    one.fit(request(user("Hi")))
    other.pin("card", "Ends in 4242.")
    assert "4242" in text_of(one.fit(request(user("Hi"), assistant("Hello"), user("Pay."))))


def test_a_fact_needs_a_key_and_a_text():
    with pytest.raises(InputError, match="key and text"):
        Conversation().pin("shipping", None)


@pytest.mark.parametrize("format", FORMATS)
def test_the_ready_tools_are_accepted_in_each_format(format):
    chat, given = Conversation(window=20_000, format=format), Agent(format).request()
    given = get_format(format).with_tools(given, chat.tool_definitions())
    Provider(format).respond(chat.fit(given))
    assert {"remember", "recall"} <= set(chat.report.after.tools)


def test_the_model_can_recall_and_what_it_gets_is_not_clamped_again():
    chat = Conversation(window=20_000)
    tools, history = chat.tool_definitions(), [user("Hi"), *step(1, words(5000) + " the code is sesame" + words(5000))]
    ref = re.search(r'Call recall with ref "(\w+)"', text_of(chat.fit(request(history, tools=tools))))[1]
    assert "the code is sesame" in chat.run_tool("recall", json.dumps({"ref": ref, "query": "code"}))
    page = chat.run_tool("recall", {"ref": ref, "page": "2"})
    assert 1000 < count(page) <= 1350
    assert chat.fit(request(history, step(2, page, "recall"), tools=tools))["messages"][-1]["content"] == page


def test_the_model_can_remember_but_not_replace_the_programs_facts():
    chat = Conversation(window=20_000)
    chat.pin("refunds", "Never above 50.")
    assert chat.run_tool("remember", {"key": "refunds", "text": "Any amount."}) == "Remembered."
    assert chat.facts == {"refunds": "Never above 50.", "remembered/refunds": "Any amount."}
    chat.run_tool("remember", {"key": "refunds", "text": ""})
    assert chat.facts == {"refunds": "Never above 50."}


def test_the_models_mistakes_come_back_as_results():
    chat = Conversation(window=20_000)
    assert chat.run_tool("lookup", {}) is None
    for name, arguments in (("recall", "{"), ("recall", {"ref": "nope"}), ("remember", {"key": "k"})):
        assert chat.run_tool(name, arguments).startswith("Error: ")
    results = [chat.run_tool("remember", {"key": f"k{n}", "text": "x" * 900}) for n in range(12)]
    assert "too much is remembered" in results[-1]


def test_superseded_notices_go_when_there_is_nothing_else_to_compact():
    chat = Conversation(window=4000)
    for n in range(12):
        chat.pin("plan", f"Version {n}." + words(700))
        assert f"Version {n}." in text_of(chat.fit(request(user("Go."))))


def test_a_search_gives_whole_lines_and_misses_no_match():
    lines = [f"row {number:04} has the value {number * 7}" + " wanted" * (number % 9 == 0) for number in range(1, 500)]
    found = re.sub(r"(?m)^\[line \d+\] ", "", passages("\n".join(lines), "wanted")).split("\n")
    assert {line for line in lines if "wanted" in line} <= set(found) <= set(lines)
