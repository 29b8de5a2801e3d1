"""An edit depends only on the history that it covers, and on the limits that it was made for."""

import json
import random
import re
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import pytest

import ctxbudget
from ctxbudget import Conversation
from ctxbudget.engine.fitted import CallContext
from ctxbudget.formats import get_format
from ctxbudget.store import MemoryStore
from ctxbudget.store.files import CutFiles
from tests.integrations.doors import client_at, proxied, sender
from tests.support import habits
from tests.support.agent import Agent
from tests.support.chats import answer, assistant, checkpoint_of, filler, request, step, system, text_of, user, words
from tests.support.provider import FORMATS, Provider
from tests.support.provider_server import ProviderServer

WINDOW, TURNS = 9000, 45
WAYS = ("library", "restarts", "wrap", "proxy")


@contextmanager
def way_in(way, provider, store):
    """A function that sends a request through ctxbudget. Only the library's conversation has a name."""
    if way in ("library", "restarts"):
        make = partial(
            Conversation, window=WINDOW, format=provider.format, summarizer=provider.respond, store=store, id="a"
        )
        chat = make()
        yield lambda given: provider.respond((make() if way == "restarts" else chat).fit(given))
        return
    with ProviderServer(provider) as server:
        if way == "proxy":
            with proxied(server.url, window=WINDOW) as client:
                yield sender(client, provider.format)
        else:
            with client_at(server.url) as plain:
                yield sender(ctxbudget.wrap(plain, window=WINDOW, store=store), provider.format)


@cache
def run(format, habit, way):
    """Summaries bought, bytes stored, and the last request."""
    provider, agent, store = Provider(format, calls=0.9), Agent(format, result_tokens=(150, 300)), MemoryStore()
    key = get_format(format).history_key
    with way_in(way, provider, store) as send:
        agent.run(lambda given: send({**given, key: habit(format, given[key], agent.turns)}), TURNS)
    assert not provider.rejections
    assert max(each.tokens for each in provider.log) <= WINDOW * 1.15  # the provider's own count, which is not recorded
    return sum(each.summary for each in provider.log), store.size, text_of(provider.last_turn)


# Each habit meets every format, and every way in.
@pytest.mark.parametrize(
    ("habit", "format", "way"),
    [
        (habit, format, WAYS[(row + column) % len(WAYS)])
        for row, habit in enumerate(habits.HABITS)
        for column, format in enumerate(FORMATS)
    ],
    ids=lambda each: getattr(each, "__name__", each),
)
def test_no_habit_makes_every_turn_pay_for_a_summary(habit, format, way):
    plain, _, _ = run(format, habits.only_appends, "library")
    summaries, _, last = run(format, habit, way)
    assert 0 < plain < TURNS / 5
    assert summaries <= plain + 3
    assert "Find out why checkout totals are wrong" in last


@pytest.mark.parametrize("habit", habits.HABITS)
@pytest.mark.parametrize(("format", "way"), [("anthropic", "restarts"), ("gemini", "wrap")], ids=["named", "no proof"])
def test_no_habit_makes_the_store_grow_with_the_square_of_the_turns(habit, format, way):
    assert run(format, habit, way)[1] < 3 * run(format, habits.only_appends, way)[1]


def issued(steps, first=0, tokens=250):
    """Steps whose ids are a provider's."""
    ids = ((n, f"all_{random.Random(n).getrandbits(96):x}") for n in range(first, first + steps))
    return [each for n, id in ids for each in step(id, f"row{n}" + words(tokens), page=n)]


class Summaries:
    """Each summary quotes the first two messages of its request."""

    def __init__(self):
        self.calls, self.store = 0, MemoryStore()

    def __call__(self, body):
        self.calls += 1
        return answer("Heard: " + " / ".join(text_of(each["content"] or "")[:60] for each in body["messages"][:2]))

    def chat(self, **options):
        return Conversation(**{"window": 10_000, "store": self.store, "summarizer": self, **options})


@pytest.fixture
def model():
    return Summaries()


@pytest.mark.parametrize("steps", [issued(40), filler(40)], ids=["issued ids", "plain ids"])
@pytest.mark.parametrize("changed", [-1, -2, -7])
def test_a_change_after_the_checkpoint_leaves_it_standing(model, steps, changed):
    first = checkpoint_of(model.chat().fit(request(user("Go."), steps)))
    edited = [*steps]
    edited[changed] = {**steps[changed], "content": "Something else."}
    sent = model.chat().fit(request(user("Go."), edited))
    assert (checkpoint_of(sent), model.calls) == (first, 1)
    assert "Something else." in text_of(sent)


def test_rewritten_results_under_the_checkpoint_leave_it_standing_only_in_the_same_conversation(model):
    for steps, stands in ((issued(40), True), (filler(40, first=100), False)):
        first = checkpoint_of(model.chat().fit(request(user("Go."), steps)))
        steps[1] = {**steps[1], "content": "Another customer's row."}
        assert (checkpoint_of(model.chat().fit(request(user("Go."), steps))) == first) == stands


def test_the_checkpoint_follows_the_users_words_and_never_keeps_a_summary_of_the_old_ones(model):
    chat, queues = model.chat(), ["Redis", "Kafka", "RabbitMQ", "Pulsar"]
    for turn, queue in enumerate(queues):
        text = text_of(chat.fit(request(user(f"Use {queue}."), issued(36 + turn))))
        assert [each for each in queues if each in text] == [queue]
    assert model.calls == 2


def test_a_summary_never_tells_an_amount_that_the_user_has_changed(model):
    chat, amounts = model.chat(), ["4500", "9100", "7300", "8800"]
    for turn, amount in enumerate(amounts):
        text = text_of(chat.fit(request(user(f"Refund {amount} euros."), issued(36 + turn))))
        assert [each for each in amounts if f"Refund {each}" in text] == [amount]


def test_a_clock_in_the_first_message_keeps_the_summary_and_what_can_be_recalled(model):
    for turn in range(5):
        chat = model.chat(summarizer=lambda _: answer("10 pages were read."))
        text = checkpoint_of(chat.fit(request(user(f"It is 10:0{turn}. Go."), issued(36 + turn))))
        assert f"It is 10:0{turn}. Go." in text
        assert "## Summary" in text
        recalled = chat.recall(chat.report.refs[0], max_tokens=10**6)
        assert "row3" in recalled and f"It is 10:0{turn}. Go." in recalled


def test_a_checkpoint_that_is_written_on_every_turn_leaves_no_pile_of_files(model, tmp_path):
    engine, context = model.chat(id="a").engine, CallContext(files=CutFiles(tmp_path / "cut" / "project"))
    for turn in range(8):
        sent = engine.fit(request(user(f"It is 10:0{turn}. Go."), issued(36 + turn)), context).sent
        named = Path(re.search(r"is in (.+?\.txt);", checkpoint_of(sent))[1])
        assert f"It is 10:0{turn}." in named.read_text()
    assert len(list(named.parent.iterdir())) == 3


def test_a_rewritten_checkpoint_is_stored_once_the_client_stops_changing_it(model):
    chat = model.chat()
    for turn in range(3):
        chat.fit(request(user(f"Day {turn}."), issued(36 + turn)))
    sent = chat.fit(request(user("Day 2."), issued(39)))
    assert model.chat().fit(request(user("Day 2."), issued(40)))["messages"][:-2] == sent["messages"]
    assert "An earlier checkpoint" not in checkpoint_of(model.chat().fit(request(user("Day 2."), issued(70))))


@pytest.mark.parametrize("how", ["compact", "recover"])
def test_a_compaction_below_the_trigger_outlasts_a_trailing_reminder(model, how):
    chat, given = model.chat(window=100_000), request(user("Go."), issued(20), user("Reminder 1."))
    sent = (
        chat.compact(given) if how == "compact" else chat.recover(given, {"error": {"code": "context_length_exceeded"}})
    )
    later = model.chat(window=100_000).fit(request(user("Go."), issued(21), user("Reminder 2.")))
    assert checkpoint_of(later) == checkpoint_of(sent)


@pytest.mark.parametrize("one_object", [False, True])
def test_a_branch_that_was_sent_past_a_fork_keeps_its_history(model, one_object):
    opening = [user("Go."), *issued(20), user("Choose.")]
    branch = [*opening, assistant("One way."), user("More.")]
    mine = model.chat()
    other = mine if one_object else model.chat()
    mine.fit(request(branch))
    other.compact(request(opening))
    for chat in (mine, model.chat()):
        assert chat.fit(request(branch))["messages"] == branch
        assert checkpoint_of(chat.fit(request(opening, assistant("Another way."), user("More."))))


def test_a_request_that_needs_nothing_does_not_take_the_compaction_of_one_with_a_longer_ending(model):
    opening = [user("Go."), *filler(20), assistant("Ready.")]
    assert checkpoint_of(model.chat().fit(request(opening, user(words(4000)))))
    short = request(opening, user("Thanks."))
    assert model.chat().fit(short) is short


@pytest.mark.parametrize("restarts", [False, True])
def test_each_model_gets_the_edits_made_for_its_own_window(model, restarts):
    chat, history, checkpoints = model.chat(window=None), [user("Go."), *step("big", words(3000)), *issued(30)], set()
    for turn in range(6):
        history += issued(1, first=100 + turn, tokens=20)
        chat = model.chat(window=None) if restarts else chat
        sent = chat.fit(request(history, model=("gpt-4", "gpt-4.1")[turn % 2]))
        if turn % 2:
            assert sent["messages"] == history
        else:
            checkpoints.add(checkpoint_of(sent))
    assert (len(checkpoints), model.calls) == (1, 1)


def test_a_larger_window_that_still_has_no_room_builds_on_the_smaller_ones_checkpoint(model):
    given = request(user("Go."), issued(80))
    assert model.chat().fit(given) == model.chat(window=18_000).fit(given)
    assert model.calls == 1


def test_a_compaction_that_was_asked_for_holds_for_any_model(model):
    sent = model.chat().compact(request(user("Go."), issued(20)))
    assert model.chat(window=1_000_000).fit(request(user("Go."), issued(20))) == sent


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("private", ["online shop", "team's notes", "target"], ids=["prompt", "tool", "parameter"])
def test_a_summary_goes_under_another_prompt_or_other_tools_only_in_what_is_provably_one_conversation(format, private):
    wire = get_format(format)
    spoken = Agent(format).run(Provider(format, calls=0).respond, turns=3).request()
    spoken[wire.history_key] += [wire.user_message(words(2500, word)) for word in ("plum", "pear", "fig", "lime")]

    def summaries_of(name):
        provider, store = Provider(format), MemoryStore()
        for ward in (private, "hospital"):
            given = json.loads(json.dumps(spoken).replace(private, ward))
            chat = Conversation(window=10_000, format=format, summarizer=provider.respond, store=store, id=name)
            assert "## Summary" in text_of(chat.fit(given))
        return len(provider.log)

    assert (summaries_of(None), summaries_of("named")) == (2, 1)


def test_a_providers_id_proves_that_it_is_the_same_conversation(model):
    sent = [model.chat().fit(request(system(f"It is 10:0{n}."), user("Go."), issued(36 + n))) for n in range(3)]
    assert (len({checkpoint_of(each) for each in sent}), model.calls) == (1, 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_clock_in_the_prompt_of_an_unproven_conversation_costs_one_more_summary_in_all(model, restarts):
    plain, chat = Summaries(), model.chat()
    for turn in range(31, 90):
        plain.chat().fit(request(system("Minute 0."), user("Go."), filler(turn)))
        chat = model.chat() if restarts else chat
        text = text_of(chat.fit(request(system(f"Minute {turn}."), user("Go."), filler(turn))))
        assert text.count("Minute ") == text.count(f"Minute {turn}.")
        assert "## Summary" in text
    assert model.calls == plain.calls + 1 > 3


@pytest.mark.parametrize(("format", "way"), list(zip(FORMATS, ("wrap", "proxy") * 3, strict=True)))
def test_retries_under_a_new_clock_share_one_summary_that_saw_no_prompt_and_no_tools(format, way):
    wire, provider = get_format(format), Provider(format, calls=0)
    spoken = Agent(format).run(provider.respond, turns=3).request()
    for word in ("plum", "pear", "fig", "lime"):
        spoken[wire.history_key] += [wire.reply_message(words(2200, word)), wire.user_message("Go on.")]
    with way_in(way, provider, MemoryStore()) as send:
        for minute in range(5):
            send(json.loads(json.dumps(spoken).replace("online shop", f"shop at 10:0{minute}")))
            assert "## Summary" in text_of(provider.last_turn)
    _, shared = (text_of(each.request) for each in provider.log if each.summary)
    assert "plum" in shared and "shop at" not in shared and "team's notes" not in shared


def test_a_summary_that_was_ordered_under_a_prompt_never_passes_for_one_of_the_history_alone(model):
    def given(ward):
        return request(system(f"Ward {ward}."), user("Go."), filler(31))

    def overtaken(body):
        model.chat().fit(given(1))
        return model(body)

    model.chat(summarizer=overtaken).fit(given(2))
    assert "Ward 2" not in text_of(model.chat().fit(given(3)))


def test_look_alikes_that_stamp_their_first_message_each_see_and_recall_only_their_own(model):
    for turn in range(31, 38):
        for name, other in (("Alice", "Bob"), ("Bob", "Alice")):
            steps = [*step("p", f"member={name}", "profile"), *filler(turn)]
            chat = model.chat()
            sent = chat.fit(request(user(f"It is 10:{turn}. I am {name}."), steps))
            recalled = chat.recall(re.search(r'ref="(\w+)"', checkpoint_of(sent))[1], max_tokens=10**6)
            assert f"It is 10:{turn}. I am {name}." in recalled and f"member={name}" in recalled
            assert other not in text_of(sent) + recalled
    assert model.calls <= 4


def test_a_small_look_alike_is_not_compacted_because_a_large_one_was(model):
    def given(size, turns):
        return request(user("Hi."), [assistant("Fine."), user(words(size))] * turns)

    assert checkpoint_of(model.chat().fit(given(450, 20)))
    assert model.chat().fit(small := given(20, 21)) is small


def test_the_fallback_for_a_store_outage_keeps_a_summary_to_its_prompt_and_ignores_dropped_reasoning(model):
    def given(prompt, **more):
        return request(
            system(prompt), user("Go."), [{**each, **more} if "tool_calls" in each else each for each in filler(40)]
        )

    chat = model.chat()
    sent = chat.fit(given("Ward B7.", reasoning_content="Hm."))
    assert checkpoint_of(chat.replay(given("Ward B7."))) == checkpoint_of(sent)
    assert "B7" not in text_of(chat.replay(given("Ward C2.")))


def test_pinning_on_every_turn_grows_the_store_in_step_with_the_turns(model):
    chat, history, sizes = model.chat(window=200_000, id="a"), [user("Go.")], []
    for turn in range(80):
        chat.pin("progress", f"Step {turn} is done." + words(100))
        sent = chat.fit(request(history))
        history += [assistant(f"Did {turn}."), user("Go on.")]
        sizes.append(model.store.size)
    assert sizes[79] < 2.1 * sizes[39]
    assert model.chat(window=200_000, id="a").fit(request(history[:-2])) == sent


def test_fitting_twice_changes_nothing_after_a_pin_and_a_rewind():
    chat, full = Conversation(window=8000), request(user("Go."), step(1, words(3000)))
    chat.fit(full)
    for key in "ab":
        chat.pin(key, f"Fact {key}.")
        chat.fit(request(user("Go.")))
    once = chat.fit(full)
    assert chat.fit(once) == once


EXAMPLES = [user("For example:"), *issued(36), assistant("That is how.")]


@pytest.mark.parametrize("questions", [("Am I covered?", "Am I covered?"), ("Am I covered?", "And my son?")])
def test_ids_in_examples_that_open_every_customers_history_prove_nothing(model, questions):
    customers = [
        [system(f"Ward {ward}."), *EXAMPLES, user(asked)] for ward, asked in zip(("B7", "C2"), questions, strict=True)
    ]
    for turn in range(3):
        for history in customers:
            sent = model.chat().fit(request(history))
            assert history[0]["content"] in checkpoint_of(sent)
            assert text_of(sent).count("Ward ") == text_of(sent).count(history[0]["content"])
            history += [assistant(f"Reply {turn}."), user("Go on.")]
    assert model.calls == 2


@pytest.mark.parametrize("since", [[], [assistant("Yes."), user("And my son?")]], ids=["at once", "a turn later"])
@pytest.mark.parametrize("first", ["For example:", "Am I covered?"], ids=["as in the examples", "as another did"])
def test_saying_what_was_said_before_proves_nothing(model, first, since):
    model.chat().fit(request(system("Ward B7."), EXAMPLES, user(first)))
    assert "B7" not in text_of(model.chat().fit(request(system("Ward C2."), EXAMPLES, user(first), since)))


def test_an_examples_id_does_not_carry_one_customers_results_to_another(model):
    for illness in ("diabetes", "asthma"):
        history = [user("For example:"), *issued(1), *step(0, f"illness={illness}", "profile"), *filler(40, first=1)]
        text = text_of(model.chat().fit(request(history)))
    assert "diabetes" not in text


def test_a_compaction_on_the_users_turn_follows_a_clock_in_the_prompt_for_one_more_summary(model):
    history = [user("Go."), *issued(36), assistant("Done."), user("Now the refunds.")]
    for minute in range(4):
        given = request(system(f"It is 10:0{minute}."), history)
        assert "## Summary" in checkpoint_of(model.chat().fit(given))
        assert model.chat().fit(given) == model.chat().fit(given)
        history += [assistant(f"Reply {minute}."), user("Go on.")]
    assert model.calls == 2


def test_a_call_that_was_seen_to_come_from_the_model_spares_that_summary(model):
    chat, history = model.chat(), [user("Go.")]
    chat.fit(request(system("It is 09:59."), history))
    history += [*issued(1), assistant(words(9000)), user("Now the refunds.")]
    for minute in range(4):
        assert "## Summary" in checkpoint_of(chat.fit(request(system(f"It is 10:0{minute}."), history)))
        history += [assistant(f"Reply {minute}."), user("Go on.")]
    assert model.calls == 1


@pytest.mark.parametrize("name", [None, "a"])
def test_replies_that_recur_cost_a_new_process_no_compaction_and_no_summary(name):
    def sent(restarts):
        model = Summaries()
        chat, history = model.chat(id=name), [user("Wait for the build.")]
        for turn in range(120):
            call, result = issued(1, first=turn)
            call["tool_calls"][0]["function"]["arguments"] = json.dumps({"job": turn % 2})
            history += [call, result]
            chat = model.chat(id=name) if restarts else chat
            yield chat.fit(request(history)), model.calls

    assert list(sent(restarts=True)) == list(sent(restarts=False))


def test_a_conversation_builds_on_its_own_checkpoint_and_not_on_a_look_alikes_later_range(model):
    def run(name, steps):
        return request(user(f"{name} here."), filler(steps))

    model.chat().fit(run("Ann", 36))
    model.chat().fit(run("Bob", 36))
    model.chat().fit(run("Ann", 62))
    chat = model.chat()
    assert "## Summary" in checkpoint_of(chat.fit(run("Bob", 63)))
    assert chat.report.reason == "the request reached the trigger"


def test_a_summary_stays_with_the_variables_of_a_stored_prompt():
    def summarize(body):
        text = {"type": "output_text", "text": f"In ward {body['prompt']['variables']['ward']}."}
        return {"status": "completed", "output": [{"type": "message", "role": "assistant", "content": [text]}]}

    chat = Conversation(window=10_000, summarizer=summarize)
    history = [each for turn in range(10) for each in (assistant(words(850)), user(f"Question {turn}."))]
    for ward in ("B7", "C2"):
        prompt = {"id": "pmpt_1", "variables": {"ward": ward}}
        sent = chat.fit({"model": "gpt-4o", "prompt": prompt, "input": [user("Hi."), *history]})
        assert f"In ward {ward}." in text_of(sent["input"])


@pytest.mark.parametrize(("small", "other"), [("local", "gpt-4.1"), ("gpt-4", "brand-new"), ("local", "brand-new")])
def test_a_compaction_reaches_no_other_model_where_either_window_is_unknown(model, small, other):
    engine, history = model.chat(window=None).engine, [user("Go."), *issued(40)]
    fitted = engine.fit(request(history, model=small), CallContext())
    if small == "local":
        fitted = engine.recover(fitted, {"error": {"code": "context_length_exceeded"}})
    assert checkpoint_of(fitted.sent)
    assert engine.fit(request(history, model=other), CallContext()).sent["messages"] == history
    assert engine.fit(request(history, model=small), CallContext()).sent == fitted.sent
    assert model.calls == 1


def test_under_a_heavy_system_prompt_pruning_reaches_as_far_as_a_checkpoint_would(model):
    chat = model.chat(window=40_000)
    chat.fit(request(system(words(17_500)), user("Go."), issued(6, tokens=2500)))
    assert (chat.report.pruned, chat.report.folded, model.calls) == (5, 0, 0)


def own_call(result):
    """A call that an application writes at the end of every request, under an id that it copied from somewhere."""
    return step("toolu_01A09q90qw90lq917835lq9", result, "context")


@pytest.mark.parametrize(
    "before",
    [filler(33), [*issued(33), user("Hi.")], [*filler(33), *own_call("None.")]],
    ids=["after counted ids", "after examples", "after itself"],
)
def test_a_call_that_the_application_wrote_does_not_take_a_summary_to_another_prompt(model, before):
    for ward in ("B7", "C2"):
        sent = model.chat().fit(request(system(f"Ward {ward}."), user("Go."), before, own_call("None.")))
        assert ("B7" in checkpoint_of(sent)) == (ward == "B7")


@pytest.mark.parametrize("last", [None, "Qx7Lm2Vt9"], ids=["after counted ids", "after the model's own call"])
def test_a_call_that_the_application_wrote_does_not_take_one_customers_results_to_another(model, last):
    for illness in ("diabetes", "asthma"):
        steps = [*step(0, f"illness={illness}", "profile"), *filler(40, first=1)]
        steps += step(last + illness, "Done.") if last else []
        text = text_of(model.chat().fit(request(user("Go."), steps, own_call("None."))))
    assert "asthma" in text and "diabetes" not in text


def test_a_call_that_the_application_wrote_does_not_take_a_summary_on_order_to_another_prompt(model):
    def given(ward):
        return request(system(f"Ward {ward}."), user("Go."), filler(33), own_call("None."))

    def overtaken(body):
        chat.engine.state.store.commit = failing
        return model(body)

    def failing(*given):
        del chat.engine.state.store.commit
        raise ctxbudget.StoreError("full")

    chat = model.chat(summarizer=lambda body: model(body) if model.calls else overtaken(body))
    with pytest.raises(ctxbudget.StoreError):
        chat.fit(given("B7"))
    assert "B7" not in text_of(chat.fit(given("C2")))
