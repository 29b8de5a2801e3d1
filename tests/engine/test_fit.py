import asyncio
import logging

import pytest
from langchain_core.messages import AIMessage

from ctxbudget import CannotFit, ConfigError, Conversation, measure
from tests.support.chats import (
    apart,
    assistant,
    checkpoint_of,
    filler,
    of_size,
    request,
    step,
    system,
    text_of,
    user,
    words,
)


@pytest.mark.parametrize("fields", [{}, {"max_tokens": 60_000}])
def test_the_trigger_is_80000_of_100000_whatever_the_output_limit(fields):
    chat = Conversation(window=100_000)
    below = of_size(79_999, **fields)
    assert chat.fit(below) is below
    assert measure(chat.fit(of_size(80_000, **fields))).total == chat.report.tokens_after < 60_000
    assert (chat.report.tokens_before, chat.report.trigger, chat.report.compacted) == (80_000, 80_000, True)


def test_system_prompt_and_tools_count_towards_the_trigger():
    chat = Conversation(window=10_000)
    sent = chat.fit(request(system(words(5500)), user("Go."), filler(10)))
    assert chat.report.compacted
    assert sent["messages"][0] == system(words(5500))


@pytest.mark.parametrize(
    ("settings", "kept"), [({}, 16_000), ({"retain_ratio": 0.05}, 5000), ({"retain_tokens": 900}, 900)]
)
def test_the_newest_history_is_retained(settings, kept):
    given = of_size(80_000)
    tail = Conversation(window=100_000, config={"compaction": settings}).fit(given)["messages"][1:]
    assert tail == given["messages"][-len(tail) :]
    assert kept <= measure(request(tail)).total < kept + 400


def test_a_routes_own_policy_wins():
    policies = {
        "provider_policies": [{"provider": "acme", "threshold_ratio": 0.5}],
        "model_policies": [{"provider": "acme", "model": "house-model", "threshold_ratio": 0.6}],
    }
    triggers = []
    for provider, model in (("acme", None), ("acme", "other"), ("else", None)):
        chat = Conversation(window=1000, provider=provider, model=model, config={"compaction": policies})
        chat.fit(request(user("Hi")))
        triggers.append(chat.report.trigger)
    assert triggers == [600, 500, 800]


def test_an_unknown_window_says_how_to_set_it():
    with pytest.raises(ConfigError, match="window="):
        Conversation().fit(request(user("Hi")))
    with pytest.raises(ConfigError, match="window="):
        Conversation(provider="llm.example.com").fit(request(user("Hi"), model="gpt-4o"))


def test_the_window_is_the_published_one_or_a_lower_input_limit():
    windows = []
    for model in ("gpt-4o", "gpt-5"):
        chat = Conversation()
        chat.fit(request(user("Hi"), model=model))
        windows.append(chat.report.window)
    assert windows == [128_000, 272_000]


def test_reserved_output_is_lowered_to_what_is_left():
    chat, given = Conversation(window=10_000), request(user(words(6000)), model="deepseek-chat", max_tokens=8000)
    sent = chat.fit(given)
    assert sent == given | {"max_tokens": chat.report.output_limit}
    assert 9800 <= sent["max_tokens"] + chat.report.after.total <= 10_000
    assert chat.fit(sent) is sent


def test_a_floor_over_the_trigger_does_not_compact_on_every_turn():
    chat, history, compactions = Conversation(window=20_000), [system(words(16_200)), user("Go.")], 0
    for n in range(60):
        history += filler(1, 60, first=n)
        assert measure(chat.fit(request(history))).total <= 20_000
        compactions += chat.report.compacted
    assert 0 < compactions <= 12


def test_what_cannot_be_cut_raises_with_the_numbers():
    chat = Conversation(window=1000)
    chat.pin("rule", words(100))
    with pytest.raises(CannotFit, match="window is 1,000") as raised:
        chat.fit(request(system(words(500)), user("Hi"), assistant("Hi"), user(words(600))))
    assert (raised.value.fixed, raised.value.newest) == (506, 603)
    assert raised.value.facts > 100


def test_a_long_newest_message_is_sent_whole_if_it_is_inside_the_window():
    sent = Conversation(window=10_000).fit(request(user("Hi"), filler(10), user(words(9500))))
    assert apart(sent["messages"])[-1] == user(words(9500))
    assert measure(sent).total <= 10_000


def test_the_newest_results_are_shrunk_to_the_room_that_is_left():
    chat = Conversation(window=10_000, config={"budget": {"max_tool_result": 50_000}})
    sent = chat.fit(request(user("Read it."), step(1, words(30_000))))
    assert sent["messages"][0] == user("Read it.")
    assert 7000 < measure(sent).total < 8000


def test_images_in_the_newest_results_go_when_nothing_else_is_enough():
    image = {"type": "image", "source": {"type": "url", "url": "https://example.com/page.png"}}
    call = assistant([{"type": "tool_use", "id": "a", "name": "scan", "input": {}}])
    result = user([{"type": "tool_result", "tool_use_id": "a", "content": [image] * 30}])
    sent = Conversation(window=10_000, format="anthropic").fit(request(user("Scan."), call, result))
    assert "attachments were removed" in text_of(sent)
    assert "page.png" not in text_of(sent)


def test_without_auto_only_a_manual_compaction_compacts():
    chat, given = Conversation(window=10_000, config={"compaction": {"auto": False}}), of_size(12_000)
    assert chat.fit(given) is given
    assert chat.recover(given, {"error": {"code": "context_length_exceeded"}}) is None
    compacted = chat.compact(given)
    assert measure(compacted).total < 6000
    assert chat.fit(given) == compacted


def test_a_manual_compaction_needs_no_pressure():
    chat = Conversation(window=1_000_000)
    assert len(apart(chat.compact(of_size(3000))["messages"])) == 2
    nothing_to_gain = request(user("Hi"), assistant("Hello"), user("Bye"))
    assert chat.compact(nothing_to_gain) is nothing_to_gain


def test_budgets_are_reported_and_enforced_only_when_asked():
    given = request(system(words(9500)), user("Go."), filler(150))
    lenient, strict = Conversation(window=100_000), Conversation(window=100_000, config={"budget": {"enforce": True}})
    assert lenient.fit(given) is given
    assert [(each.component, each.limit) for each in lenient.report.breaches] == [
        ("fixed", 9000),
        ("conversation", 36_000),
    ]
    sent = strict.fit(given)
    assert [each.component for each in strict.report.breaches] == ["fixed"]
    assert strict.fit(sent) is sent


def test_retrieved_context_past_its_share_is_compacted_when_enforced():
    chat = Conversation(window=100_000, config={"budget": {"enforce": True, "retrieval_tools": ["search"]}})
    chat.fit(request(user("Go."), *(step(n, words(5000), "search") for n in range(6))))
    assert chat.report.before.retrieved == 30_000
    assert chat.report.after.retrieved < 27_000 * 0.75


def test_a_broken_history_is_reported_and_compaction_clears_it():
    unanswered, orphan = step("x", "")[0], step("y", "late")[1]
    chat = Conversation(window=10_000)
    sent = chat.fit(request(user("Go."), unanswered, user("Stop, do this."), assistant("OK"), orphan, filler(40)))
    assert chat.report.unpaired == 2
    assert not {"cx", "cy"} & set(text_of(sent).split())
    assert "no result was returned" in checkpoint_of(sent)


def test_a_clock_in_the_system_prompt_does_not_buy_a_new_compaction():
    chat = Conversation(window=10_000)
    first = chat.fit(request(system("It is 09:00."), user("Go."), filler(40)))
    second = chat.fit(request(system("It is 09:01."), user("Go."), filler(41)))
    assert second["messages"][: len(first["messages"])] == [system("It is 09:01."), *first["messages"][1:]]


def test_changing_a_fitted_request_does_not_change_the_next():
    chat, given = Conversation(window=10_000), of_size(9000)
    before = checkpoint_of(chat.fit(given))
    chat.fit(given)["messages"][0]["content"] = "scribbled"
    assert checkpoint_of(chat.fit(given)) == before


def test_lone_surrogates_survive_a_compaction_and_the_store(tmp_path):
    given = request(user("odd \ud83d name"), step("s", "\udc00" + words(2000)), filler(40))
    sent = Conversation(window=10_000, store=tmp_path / "s.db").fit(given)
    assert "odd \ud83d name" in checkpoint_of(sent)
    assert Conversation(window=10_000, store=tmp_path / "s.db").fit(given) == sent


def test_the_report_goes_to_the_log_without_content(caplog):
    with caplog.at_level(logging.INFO, "ctxbudget"):
        Conversation(window=10_000).fit(of_size(9000))
    assert "9,000 tokens given" in caplog.text
    assert "apple" not in caplog.text


def test_the_async_twins_give_the_same_requests():
    given, error = of_size(9000), {"error": {"code": "context_length_exceeded"}}

    async def run(chat):
        return [await chat.afit(given), await chat.arecover(given, error), await chat.acompact(given)]

    chat = Conversation(window=10_000)
    assert asyncio.run(run(Conversation(window=10_000))) == [
        chat.fit(given),
        chat.recover(given, error),
        chat.compact(given),
    ]


def test_a_cache_marker_in_the_range_moves_to_the_checkpoint_with_its_lifetime():
    marker = {"type": "ephemeral", "ttl": "1h"}
    talk = [each for n in range(30) for each in (assistant(words(300)), user(f"Step {n}."))]
    given = request(user([{"type": "text", "text": "Go.", "cache_control": marker}]), talk)
    sent = Conversation(window=10_000, format="anthropic").fit(given)
    assert sent["messages"][0]["content"][0]["cache_control"] == marker
    assert text_of(sent).count("ephemeral") == 1


def test_the_providers_own_compaction_goes_back_unchanged_and_first():
    chat, block = (
        Conversation(window=10_000, format="anthropic"),
        assistant([{"type": "compaction", "content": "So far."}]),
    )
    chat.pin("shipping", "Express delivery.")
    history = [user("Go."), block]
    for n in range(100):
        history += [user(f"Step {n}."), assistant(words(300))]
        sent = chat.fit(request(history, user("Next.")))["messages"]
        assert sent[:2] == history[:2]
    assert "Step 0." in checkpoint_of(request(sent[2]))
    assert text_of(sent).count("<cb:checkpoint") == 1
    assert "Express delivery." in text_of(sent[2:])


def test_history_on_the_server_is_clamped_but_never_compacted():
    outputs = [{"type": "function_call_output", "call_id": f"c{n}", "output": words(3000)} for n in range(20)]
    chat = Conversation(window=10_000)
    sent = chat.fit({"model": "gpt-4o", "previous_response_id": "r1", "input": outputs})
    assert [item["call_id"] for item in sent["input"]] == [item["call_id"] for item in outputs]
    assert (chat.report.clamped, chat.report.compacted, chat.report.after.partial) == (20, False, True)


def test_observing_edits_nothing_and_replaying_needs_no_store():
    chat, given = Conversation(window=10_000), of_size(9000)
    assert chat.observe(given).pressure == 0.9
    assert chat.replay(given) is given
    sent = chat.fit(given)
    assert chat.replay(request(given["messages"], "unreadable"))["messages"] == [*sent["messages"], "unreadable"]


def test_a_call_whose_result_is_pending_is_kept_through_a_compaction():
    chat, (call, result) = Conversation(window=10_000), step("last", "aborted by the user")
    waiting = chat.compact(request(user("Go."), filler(30), call))
    assert waiting["messages"][-1] is call
    assert chat.fit(request(user("Go."), filler(30), call, result))["messages"] == [*waiting["messages"], result]


def test_an_aborted_call_and_its_made_up_result_go_together():
    aborted = step("gone", "aborted by the user")
    for steps in range(8):
        given = request(user("Go."), filler(30), aborted, user("Stop. Try again."), filler(steps, first=50))
        sent = Conversation(window=10_000).compact(given)["messages"]
        assert (aborted[0] in sent) == (aborted[1] in sent)


def test_tuples_count_as_lists_and_a_change_inside_one_is_noticed():
    block = {"type": "text", "text": "Hello"}
    chat, as_tuple = Conversation(window=100_000), request(user((block,)))
    assert chat.measure(as_tuple).total == measure(request(user([block]))).total
    block["text"] = words(500)
    assert chat.measure(as_tuple).total == measure(request(user([block]))).total > 500


def test_text_of_a_subclass_of_str_is_fitted_like_any_text():
    text = AIMessage(words(300)).text
    assert type(text) is not str
    fitted = [Conversation(window=4000).fit(request(user(each), filler(30))) for each in (text, str.__str__(text))]
    assert fitted[0] == fitted[1]
    assert text in checkpoint_of(fitted[0])
