"""The log of an agent that ran behind ctxbudget holds more than was sent."""

import json
import re
from contextlib import closing
from datetime import datetime
from operator import attrgetter

import pytest

from ctxbudget import Conversation
from ctxbudget.audit import audit
from ctxbudget.cli import main
from ctxbudget.formats.view import Usage
from ctxbudget.store import LedgerRow, Scope, open_store
from tests.support.logs import CLAUDE, ClaudeLog, audited, pair, words, write


def reading(sizes, size=3000):
    log = ClaudeLog().user("Read it all.")
    for number, sent in enumerate(sizes):
        log.call(f"m{number}", f"t{number}", fresh=sent).result(f"t{number}", f"{number}{words(size)}")
    return log


@pytest.mark.parametrize("sizes", [[5000 + 3400 * (n % 5) for n in range(30)], [5000] * 30, [10] * 30])
def test_no_part_of_the_report_exceeds_the_bill(tmp_path, sizes):
    report = audit(write(tmp_path / "log", reading(sizes)), config={"budget": {"max_tool_result": 100}})
    totals = report.totals
    for part in (*report.tools.values(), *report.findings):
        assert part.tokens <= totals.input_tokens
        assert part.cost_usd <= totals.cost_usd


def test_a_fall_that_the_log_does_not_explain_is_a_compaction_and_no_truncation(tmp_path):
    report, (found,) = audited(write(tmp_path / "log", reading([5000 + 3400 * (n % 5) for n in range(12)])))
    assert [row.number for row in found.requests if row.change == "compaction"] == [6, 11]
    assert (report.totals.shortened, len({row.fixed for row in found.requests[4:]})) == (7, 1)
    assert "truncation" not in [finding.kind for finding in report.findings]
    assert report.totals.anchored.percentile(100) < 0.1


def test_a_result_that_was_cut_before_it_was_sent_has_the_size_that_was_sent(tmp_path):
    report = audit(write(tmp_path / "log", reading([5000, 6000], size=20_000)))
    assert ([result.tokens for _, result in report.largest], report.totals.shortened) == ([1000], 1)


def test_an_unpriced_server_that_reports_half_of_a_growing_log_is_said_to_cut_it(tmp_path):
    report = audit(write(tmp_path / "log", reading([4000] * 8)), provider="localhost")
    assert (report.findings[0].kind, report.totals.shortened) == ("truncation", 0)


def test_a_log_that_only_grows_and_a_record_of_what_was_sent_are_taken_as_they_are(tmp_path):
    body = {"model": "gpt-4o", "messages": [{"role": "user", "content": words(9000)}]}
    write(tmp_path / "grows", reading([5000 + 3400 * n for n in range(8)]))
    write(tmp_path / "pairs", [pair(body, 20_000), pair(body, 9000)])
    assert audit(tmp_path).totals.shortened == 0


def test_a_request_in_both_the_log_and_the_store_counts_once(tmp_path):
    log = reading([5000, 8400])
    state = {"type": "cost-state", "modelUsage": {CLAUDE: {"inputTokens": 13_700, "outputTokens": 10}}}
    write(tmp_path / "log.jsonl", [*log, state])
    time = datetime.fromisoformat(log[1]["timestamp"]).timestamp() + 5
    with closing(open_store(str(tmp_path / "proxy.db"))) as store:
        for tokens, summary in ((5000, False), (700, True), (8400, False), (300, False)):
            usage = Usage(tokens, output=5)
            store.log(Scope("", "run"), LedgerRow(time, "", "anthropic", CLAUDE, usage, summary, tokens, tokens))
    totals = audit(tmp_path).totals
    assert (totals.spend.tokens["input"], totals.requests, totals.proxied) == (14_400, 3, 2)


@pytest.fixture
def behind(tmp_path):
    """A log and a store of one session, and the requests that held each call's result whole. Only `t` is bulky."""
    log, messages = ClaudeLog().user("Read it all."), [{"role": "user", "content": "Read it all."}]
    whole = {}
    with closing(open_store(str(tmp_path / "proxy.db"))) as store:
        chat = Conversation(window=30_000, store=store, id="s1", config={"budget": {"max_tool_result": 9000}})
        for number in range(1, 31):
            sent = chat.fit({"model": CLAUDE, "max_tokens": 100, "messages": messages})
            for id in re.findall(r'"content": "<(\w+)>(?: word)+"', json.dumps(sent)):
                whole.setdefault(id, []).append(number)
            usage = {"input_tokens": chat.report.tokens_after, "output_tokens": 5}
            reply = f"msg_{number:024}"
            chat.record(sent, {"id": reply, "type": "message", "content": [], "usage": usage})
            sizes = {f"s{number}": 250, f"t{number}": 2500}
            calls = [{"type": "tool_use", "id": id, "name": "Read", "input": {}} for id in sizes]
            results = [
                {"type": "tool_result", "tool_use_id": id, "content": f"<{id}>{words(sizes[id])}"} for id in sizes
            ]
            for call in calls:
                log.reply(reply, call, fresh=usage["input_tokens"])
            log.user(results)
            messages = [*messages, {"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    return write(tmp_path / "log.jsonl", log), tmp_path / "proxy.db", whole


def test_a_request_in_both_has_the_stores_figures(behind):
    log, store, _ = behind
    figures = attrgetter("fixed", "retrieved", "conversation", "tool_results", "predicted", "change")
    (report, (joined,)), (_, (stored,)) = audited([log, store]), audited(store)
    assert list(map(figures, joined.requests)) == list(map(figures, stored.requests))
    first = next(row.number for row in stored.requests if row.change == "compaction")
    assert (report.totals.shortened, report.totals.guessed) == (31 - first, 0)


def test_a_result_ends_where_the_store_says_that_it_was_removed(behind):
    log, store, whole = behind
    (joined,) = audited([log, store])[1]
    assert {each.call: (each.first, each.last) for each in joined.results} == {
        id: (numbers[0], numbers[-1]) for id, numbers in whole.items()
    }
    assert whole["t1"][-1] < whole["s1"][-1] < 30  # one was pruned, and the other went into a checkpoint


def test_what_only_the_store_knows_is_not_printed_without_it(behind, capfd):
    log, store, _ = behind
    assert main(["audit", str(log)]) == 0
    said = capfd.readouterr().out
    assert re.search(r"(?m)^30 +[\d,]+ +\? +\? +\? ", said) and re.search(r"(?m)^Read .* \d+-\?$", said)
    assert main(["audit", str(log), "--store", str(store)]) == 0
    assert "?" not in capfd.readouterr().out


def test_a_logged_request_has_the_window_that_the_proxy_kept_to(tmp_path):
    write(tmp_path / "log.jsonl", log := reading([5000]))
    time = datetime.fromisoformat(log[1]["timestamp"]).timestamp()
    with closing(open_store(str(tmp_path / "proxy.db"))) as store:
        row = LedgerRow(time, "", "anthropic", CLAUDE, Usage(5000, output=5), False, 5000, 5000, window=64_000)
        store.log(Scope("", "run"), row)
    for asked, window in ((None, 64_000), (32_000, 32_000)):
        _, found = audited(tmp_path, window=asked)
        assert [row.policy.budget.window for each in found for row in each.requests] == [window]


@pytest.mark.parametrize(("compacted", "lost"), [(True, [1777]), (False, [])])
def test_a_small_cache_miss_is_a_break_only_after_a_compaction(tmp_path, compacted, lost):
    with closing(open_store(str(tmp_path / "proxy.db"))) as store:
        for time, usage in enumerate((Usage(400, cache_read=2700), Usage(1777, cache_read=23))):
            sizes = {"reported": usage.prompt, "predicted": usage.prompt, "compacted": compacted and time == 1}
            store.log(Scope("", "run"), LedgerRow(time + 1.8e9, "", "openai", "gpt-4o", usage, **sizes))
    assert [each.tokens for each in audit(tmp_path).findings if each.kind == "cache_break"] == lost
