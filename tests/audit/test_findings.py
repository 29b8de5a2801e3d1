import pytest

from ctxbudget.audit import audit
from tests.support.logs import ClaudeLog, CodexLog, audited, chat, pair, words, write

LONG = words(5000)


@pytest.fixture
def findings(tmp_path):
    def of(records, **options):
        return {(each.kind, each.subject): each for each in audit(write(tmp_path / "log", records), **options).findings}

    return of


def test_a_lean_conversation_has_none(findings):
    assert findings([chat(5, "result #")]) == {}


def test_fixed_context_over_its_share_is_paid_in_every_request(tmp_path):
    report, (conversation,) = audited(write(tmp_path / "chat", [chat(3, system=LONG)]), window=10_000)
    (finding,) = report.findings
    excess = 4 * (conversation.requests[0].fixed - 900)
    assert (finding.subject, finding.tokens, finding.cost_usd) == ("fixed", excess, pytest.approx(excess * 2.5e-6))
    assert "`ctxbudget tools FILE`" in finding.remedy and "`budget.fixed`" in finding.remedy


def test_an_oversized_result_counts_for_as_long_as_it_is_in_the_context(tmp_path):
    log = ClaudeLog().user("go").call("m1", "a", fresh=100).result("a", LONG)
    log.reply("m2", "b", fresh=7000).user("c").reply("m3", "d", fresh=7020).line("system", subtype="compact_boundary")
    path = write(tmp_path / "log", log.user("summary").reply("m4", "e", fresh=120))
    report = audit(path, config={"budget": {"max_tool_result": 1000}})
    ((_, result),) = report.largest
    finding = next(each for each in report.findings if each.kind == "oversized_results")
    assert (result.first, result.last, finding.subject, finding.tokens) == (2, 3, "Read", 2 * (result.tokens - 1000))


def test_a_result_that_survives_a_rewrite_is_neither_new_nor_repeated(tmp_path):
    edited = chat(2, "#" + LONG)
    edited["messages"][1]["content"] = "Look again."
    report = audit(write(tmp_path / "log", [pair(chat(1, "#" + LONG), 5100), pair(edited, 10_100)]))
    assert sorted((result.first, result.last, result.repeated) for _, result in report.largest) == [
        (1, 2, False),
        (2, 2, False),
    ]


def test_repeated_results(findings):
    assert findings([chat(3, words(300))])["repeated_results", "look"].count == 2


def test_a_tool_is_unused_only_if_no_conversation_calls_it(findings):
    idle = {**chat(0, tools=("look", "spare")), "id": "idle"}
    assert list(findings([{**chat(3, tools=("look", "spare")), "id": "busy"}, idle])) == [("unused_tools", "spare")]


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"model": "gpt-4.1"}, "model"),
        ({"tools": ("look", "more")}, "tools"),
        ({"system": "Now" + LONG}, "system"),
        ({"result": "other"}, "edit"),
        ({}, "unknown"),
    ],
)
def test_a_cache_break_is_given_its_cause(findings, changed, cause):
    steady = [pair(chat(0, system=LONG), 5100), pair(chat(1, system=LONG), 5120, cached=4992)]
    found = findings([*steady, pair(chat(2, **{"system": LONG, **changed}), 5140)])
    assert [(key, each.tokens) for key, each in found.items() if key[0] == "cache_break"] == [
        (("cache_break", cause), 5120)
    ]


def test_a_pause_that_outlasts_the_cache_costs_a_new_write(findings):
    log = ClaudeLog().user("a").reply("m1", "b", written=10_000)
    log.minute = 20
    finding = findings(log.user("c").reply("m2", "d", written=10_020))["cache_break", "idle"]
    assert finding.cost_usd == pytest.approx(10_000 * (3.75e-6 - 0.3e-6))


@pytest.mark.parametrize(("cached", "cause"), [(19_968, "turn"), (3456, "unknown")])
def test_dropped_reasoning_explains_no_miss_before_the_turn_that_it_was_in(findings, cached, cause):
    log = CodexLog().line("turn_context", model="gpt-5.4").say("user", "Go.")
    log.line("response_item", type="reasoning", summary=[], encrypted_content="x" * 400)
    log.tool("a", words(10_000)).count(20_000).say("assistant", "Done.").count(30_100, cached=19_968)
    found = findings(log.say("user", "More.").say("assistant", "No.").count(30_050, cached=cached))
    assert {key[1]: each.tokens for key, each in found.items() if key[0] == "cache_break"} == {cause: 30_050 - cached}


def test_a_conversation_that_never_uses_the_cache(findings):
    assert findings([pair(chat(turn, system=LONG), 5100 + turn) for turn in range(3)])["no_cache", ""].count == 2


def test_usage_far_below_the_count_is_probable_truncation_and_comes_first(findings):
    assert next(iter(findings([pair(chat(1, words(30_000)), 4096)]))) == ("truncation", "")


def test_findings_are_ranked_by_money(findings):
    costs = [each.cost_usd for each in findings([chat(4, LONG, tools=("look", "spare"))], window=20_000).values()]
    assert len(costs) == 4
    assert costs == sorted(costs, reverse=True)


def test_a_finding_names_the_conversation_with_the_most_at_stake(findings):
    bodies = [{**chat(turns, system=LONG), "id": f"of-{turns}"} for turns in (3, 4, 2)]
    finding = findings(bodies, window=10_000)["over_share", "fixed"]
    assert (finding.conversation, finding.count) == ("of-4", 12)
