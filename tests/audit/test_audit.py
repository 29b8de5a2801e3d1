import csv
import io
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import pytest

import ctxbudget
from ctxbudget.audit import CsvWriter, audit
from ctxbudget.audit.report import Errors
from ctxbudget.errors import ConfigError, InputError
from ctxbudget.formats.view import Reply, Usage
from tests.support.logs import ClaudeLog, CodexLog, DshLog, PiLog, audited, chat, every_kind, pair, words, write


def rows(path, **options):
    return audited(path, **options)[1][0].requests


def test_each_request_of_a_message_list_is_what_the_meter_says_of_it(tmp_path):
    report, (conversation,) = audited(write(tmp_path / "chat", [chat(3, words(50))]))
    measured = [ctxbudget.measure(chat(turns, words(50))) for turns in range(4)]
    for name in ("fixed", "conversation", "tool_results", "total"):
        assert [getattr(row, name) for row in conversation.requests] == [getattr(each, name) for each in measured]
    assert report.totals.input_tokens == sum(each.total for each in measured)
    assert {(row.reported, row.baseline) for row in conversation.requests} == {(None, "estimate")}


def test_a_request_is_predicted_before_its_usage_is_seen(tmp_path):
    first, second = (ctxbudget.measure(chat(turns)).total for turns in (0, 1))
    found = rows(write(tmp_path / "pairs", [pair(chat(0), first + 30), pair(chat(1), second + 70)]))
    assert [(row.predicted, row.baseline, row.total) for row in found] == [
        (first, "estimate", first + 30),
        (second + 30, "usage", second + 70),
    ]


@pytest.mark.parametrize("kind", ["claude-code", "codex", "pi", "opencode"])
def test_fixed_context_that_a_log_omits_is_inferred_once(tmp_path, kind):
    found = rows(write(tmp_path / "log", every_kind()[kind]))
    assert all(row.fixed_inferred and row.total == row.reported for row in found)
    assert all(abs(row.fixed - found[0].fixed) < 5 for row in found)
    assert 1800 < found[0].fixed < 2100


def test_opaque_reasoning_is_priced_from_its_reported_tokens(tmp_path):
    log = CodexLog().say("user", "go").line("response_item", type="reasoning", summary=[])
    log.tool("1", "ok").count(5000, reasoning=700).say("assistant", "done").count(5725)
    assert rows(write(tmp_path / "log", log))[1].error < 0.005


def test_a_log_that_omits_its_tools_is_metered_as_having_some(tmp_path):
    def growth(**header):
        thought = {"content": [{"type": "reasoning", "text": words(400)}, {"type": "text", "text": "b"}]}
        log = DshLog(**header).user("a").event("assistant/message", message=thought, usage={"inputTokens": 3000})
        return rows(write(tmp_path / "log", log.user("c").reply("d", 3410)))[1].predicted - 3000

    assert growth(tools="{{tools}}") == growth() > 400


@pytest.mark.parametrize(("next_usage", "held"), [(5020, True), (9000, False)])
def test_a_failure_is_not_billed_and_leaves_the_occupancy(tmp_path, next_usage, held):
    log = PiLog().user("a").reply("b", 5000).user("c").reply("", 0, stop="error").reply("d", next_usage)
    report, (conversation,) = audited(write(tmp_path / "log", log))
    (failure,) = conversation.failures
    assert (report.totals.requests, report.totals.input_tokens, failure.held) == (2, 5000 + next_usage, held)
    assert 5000 < failure.occupancy == conversation.requests[1].predicted < 5050


def test_each_billing_class_is_priced_once(tmp_path):
    log = ClaudeLog().user("a").reply("m1", "b", fresh=1000, read=100_000, written=10_000, output=2000)
    spend = audit(write(tmp_path / "log", log)).totals.spend
    expected = {"input": 0.003, "cache_read": 0.03, "cache_write": 0.0375, "output": 0.03}
    assert spend.dollars == pytest.approx(expected)
    assert spend.cost_usd == pytest.approx(0.1005)
    assert spend.cache_saved == pytest.approx(111_000 * 3e-6 - 0.0705)


def test_one_unknown_price_makes_the_total_unknown(tmp_path):
    totals = audit(write(tmp_path / "log", [pair(chat(0), 99), pair(chat(1, model="home-made"), 120)])).totals
    assert (totals.cost_usd, totals.spend.unpriced) == (None, {"home-made": 1})


def test_summaries_are_in_the_cost_and_not_among_the_requests(tmp_path):
    log = DshLog().user("a").reply("b", 1000)
    without = audit(write(tmp_path / "1", log)).totals
    totals = audit(write(tmp_path / "2", log.event("compaction/summary", usage={"inputTokens": 1000}))).totals
    assert (totals.requests, totals.input_tokens, totals.summaries.tokens["input"]) == (1, 1000, 1000)
    assert totals.cost_usd == pytest.approx(2 * without.cost_usd)


def test_trimming_1300_tokens_over_15_requests_saves_19500(tmp_path):
    report = audit(write(tmp_path / "chat", [chat(14, system=words(2000))]), trim_fixed=1300)
    assert (report.trimmed_tokens, report.trimmed_usd) == (19_500, pytest.approx(19_500 * 2.5e-6))


def test_trimmed_tokens_that_were_cached_save_only_the_cached_price(tmp_path):
    log = ClaudeLog().user("a").reply("m1", "b", fresh=10, read=9000)
    assert audit(write(tmp_path / "log", log), trim_fixed=1000).trimmed_usd == pytest.approx(1000 * 0.3e-6)


def test_another_models_prices(tmp_path):
    path = write(tmp_path / "log", [pair(chat(0), 1000, output=100)])
    assert audit(path, price_as="gpt-4o-mini").priced_as_usd == pytest.approx(1000 * 0.15e-6 + 100 * 0.6e-6)
    with pytest.raises(ConfigError, match="no price is known"):
        audit(path, price_as="home-made")


@pytest.mark.parametrize("kind", every_kind())
def test_what_a_fork_inherited_is_counted_once(tmp_path, kind):
    parent, fork = write(tmp_path / "a", every_kind(turns=3)[kind]), write(tmp_path / "b", every_kind(turns=5)[kind])
    alone, both = audit(fork).totals, audit([parent, fork]).totals
    assert (alone.requests, both.requests, both.inherited) == (5, 5, 3)
    assert (both.input_tokens, both.cost_usd) == (alone.input_tokens, pytest.approx(alone.cost_usd))


def test_unrelated_sessions_with_the_same_usage_both_count(tmp_path):
    for id in "ab":
        write(tmp_path / id, CodexLog(id).say("user", "hi").say("assistant", "hello").count(100))
    assert audit(tmp_path).totals.requests == 2


def test_an_unrelated_file_is_reported_in_a_folder_and_an_error_when_named(tmp_path):
    write(tmp_path / "deep" / "chat", [chat(1)])
    other = write(tmp_path / "package.json", [{"name": "app"}])
    report = audit(tmp_path)
    assert (report.conversations, [each.file for each in report.skipped]) == (1, [str(other)])
    with pytest.raises(InputError, match=r"package\.json: not an agent log"):
        audit([tmp_path / "deep", other])


def test_a_long_conversation_shows_requests_1_5_15_its_peak_and_its_last(tmp_path):
    pairs = [pair(chat(turn), 9000 if turn == 17 else 500 + turn) for turn in range(20)]
    _, (conversation,) = audited(write(tmp_path / "pairs", pairs))
    assert [row.number for row in conversation.highlights()] == [1, 5, 15, 18, 20]


@pytest.mark.parametrize("option", [{"window": 0}, {"window": "8k"}, {"trim_fixed": -1}])
def test_a_bad_option_is_named(option):
    with pytest.raises(ConfigError, match=next(iter(option))):
        audit("unread", **option)


def test_percentiles_are_by_nearest_rank():
    errors = Errors()
    for error in range(10, 0, -1):
        errors.add(error / 100)
    assert errors.spread() == {"median": 0.05, "p90": 0.09, "worst": 0.1}


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("\n=1", r"\n=1"),
        ("a;=1+1;b", "a;'=1+1;b"),
        (" -1", "' -1"),
        ("\x1b[2J\x9b", r"\x1b[2J\x9b"),
        ("模型-1", "模型-1"),
    ],
)
def test_a_csv_cell_drives_neither_a_spreadsheet_nor_a_terminal(tmp_path, name, cell):
    (row,) = as_csv(write(tmp_path / "chat", [chat(0, model=name)]))
    assert row["model"] == cell


def as_csv(path, **options):
    file = io.StringIO(newline="")
    audit(path, each=CsvWriter(file), **options)
    return list(csv.DictReader(io.StringIO(file.getvalue())))


def test_a_name_cannot_become_a_formula_in_a_spreadsheet(tmp_path):
    (row,) = as_csv(write(tmp_path / "chat", [{**chat(0, model="=1+1"), "id": '@a,"b'}]))
    assert (row["model"], row["id"], row["cost_usd"]) == ("'=1+1", "'@a,\"b", "")


@pytest.fixture
def folder(tmp_path):
    for kind, records in every_kind().items():
        write(tmp_path / kind, records)
    return tmp_path


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, lambda size: ProcessPoolExecutor(size, get_context("spawn"))])
def test_an_executor_gives_the_same_rows_in_the_same_order(folder, pool):
    with pool(2) as executor:
        assert as_csv(folder, executor=executor) == as_csv(folder)


def test_a_dask_cluster_gives_the_same_rows(folder):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster,
        cluster.get_client() as client,
    ):
        assert as_csv(folder, executor=client.get_executor()) == as_csv(folder)


def test_a_stores_ledger_is_audited_as_the_conversation_was_billed(tmp_path):
    path = tmp_path / "state.db"
    conversation = ctxbudget.Conversation(window=50_000, store=path, id="order-7")
    for turn in range(3):
        conversation.record(conversation.fit(chat(turn)), pair(None, 100 + 30 * turn, cached=50)["response"])
    for source in (path, f"sqlite:///{path}"):
        report, (found,) = audited(source)
        assert (found.id, [row.total for row in found.requests]) == ("order-7", [100, 130, 160])
        assert found.requests[0].policy.budget.window == 50_000
        assert report.totals.cost_usd == pytest.approx(conversation.usage.cost_usd)


def test_a_ledger_row_that_was_billed_from_our_own_count_is_a_request(tmp_path):
    conversation = ctxbudget.Conversation(window=50_000, store=tmp_path / "state.db")
    sent = conversation.fit(chat(1))
    conversation.record(sent, Reply(Usage(input=conversation.report.tokens_after, output=5)))
    (row,) = rows(tmp_path / "state.db")
    assert (row.total, row.reported) == (conversation.report.tokens_after, None)
