import json
import re
import runpy
from datetime import UTC, datetime, timedelta

import pytest

import ctxbudget
from ctxbudget.audit.options import Options
from ctxbudget.audit.replay import Comparison, replay_all
from ctxbudget.audit.run import audit, sources
from ctxbudget.config import load_config
from ctxbudget.errors import InputError
from ctxbudget.jsonio import loads
from tests.support.logs import EXAMPLE, chat, every_kind, pair, words, write


def replayed(path, window, strategy="window", **compaction):
    (only,) = replay_all(sources([path]), Options(load_config({"compaction": compaction}), window))
    return only[strategy].requests, Comparison().add(only[strategy])


def test_with_room_to_spare_both_sides_are_the_same(tmp_path):
    steps, compared = replayed(write(tmp_path / "chat", [chat(4, words(100))]), 100_000)
    assert [step.before.total for step in steps] == [ctxbudget.measure(chat(n, words(100))).total for n in range(5)]
    assert [step.before.cached for step in steps] == [0, *(step.before.total for step in steps[:-1])]
    assert compared.before == compared.after


def test_the_fitted_side_is_what_fit_sends_and_a_compaction_loses_the_cache(tmp_path):
    steps, _ = replayed(write(tmp_path / "chat", [chat(30, "#" + words(200))]), 4000, summarize=False)
    conversation = ctxbudget.Conversation(window=4000)
    sent = [ctxbudget.measure(conversation.fit(chat(turns, "#" + words(200)))) for turns in range(31)]
    assert [step.after.total for step in steps] == [each.total for each in sent]
    compacted = next(step for step in steps if step.compacted)
    assert compacted.after.cached < compacted.after.fixed + 100 < compacted.before.cached


@pytest.mark.parametrize("kind", every_kind())
def test_every_kind_of_log_is_fitted_with_its_fixed_context(tmp_path, kind):
    steps, compared = replayed(write(tmp_path / "log", every_kind(turns=20, size=300)[kind]), 6000)
    assert compared.before.over_window > compared.after.over_window == compared.refused == 0
    assert compared.compactions > 0
    assert steps[-1].after.fixed == pytest.approx(2000, rel=0.15)


def test_a_request_that_cannot_fit_is_left_out_of_both_sums(tmp_path):
    _, compared = replayed(write(tmp_path / "chat", [chat(1, system=words(3000))]), 1000)
    assert (compared.refused, compared.before.input_tokens, compared.after.input_tokens) == (2, 0, 0)


def test_the_example_shows_a_clamp_a_compaction_and_a_saving():
    _, compared = replayed(EXAMPLE, 16_000)
    assert compared.clamped and compared.compactions and compared.before.over_window
    assert compared.after.over_window == 0
    assert compared.after.cost_usd < 0.7 * compared.before.cost_usd


def test_the_example_is_what_its_script_writes():
    script = runpy.run_path(str(EXAMPLE.with_name("write_double_charge.py")))
    assert script["request"]() == loads(EXAMPLE.read_bytes())


def test_usage_that_no_model_could_have_is_refused(tmp_path):
    path = write(tmp_path / "log", every_kind()["claude-code"])
    path.write_text(re.sub(r'"input_tokens": \d+', '"input_tokens": 900000000', path.read_text()))
    with pytest.raises(InputError, match="no model accepts"):
        replayed(path, 6000)


@pytest.mark.parametrize("kind", every_kind())
def test_what_a_fork_inherited_is_counted_once(tmp_path, kind):
    parent, fork = write(tmp_path / "a", every_kind(turns=3)[kind]), write(tmp_path / "b", every_kind(turns=5)[kind])
    alone, _ = replayed(fork, 6000)
    first, second = replay_all(sources([parent, fork]), Options(load_config(), 6000))
    assert (first["window"].requests, second["window"].requests) == (alone[:3], alone[3:])


def test_strategies_are_compared_net_of_summaries_and_the_audit_gives_an_estimate(tmp_path):
    path = write(tmp_path / "log", every_kind(turns=60, size=2000)["claude-code"])
    lines, sent = [json.loads(line) for line in path.read_text().splitlines()], 0
    for usage in (line["message"]["usage"] for line in lines if line["type"] == "assistant"):
        prompt = sum(tokens for name, tokens in usage.items() if "input" in name)
        usage |= {"input_tokens": 0, "cache_read_input_tokens": sent, "cache_creation_input_tokens": prompt - sent}
        sent = prompt
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (_, window), (_, cost) = (replayed(path, 1_000_000, name) for name in ("window", "cost"))
    assert window.after == window.before == cost.before
    assert cost.removed_tokens > 60_000
    steps, small = replayed(path, 16_000, "cost")
    billed = [sent.cost_usd for step in steps for sent in (step.after, *step.summaries)]
    assert small.summaries and small.after.cost_usd == pytest.approx(sum(billed))
    assert cost.after.cost_usd < 0.8 * cost.before.cost_usd
    report = audit(path)
    (finding,) = (each for each in report.findings if each.kind == "aged_history")
    share = finding.cost_usd / report.totals.cost_usd
    # It allows for a checkpoint of the full size, and this filler leaves a small one.
    assert 0.4 < share / (1 - cost.after.cost_usd / cost.before.cost_usd) < 1


def test_the_cache_expires_by_the_logs_own_times(tmp_path):
    path = write(tmp_path / "log", every_kind(turns=14, size=1500)["claude-code"])
    warm, compared = replayed(path, 1_000_000, "cost")
    assert all(step.before.cached for step in warm[1:]) and not compared.compactions
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for number, line in enumerate(lines):
        pause = timedelta(minutes=10 * (number >= len(lines) - 6), seconds=number)
        line["timestamp"] = (datetime(2026, 3, 2, tzinfo=UTC) + pause).isoformat()
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (cold,) = (step for step in replayed(path, 1_000_000, "cost")[0][1:] if not step.before.cached)
    assert cold.compacted and cold.after.cost_usd < cold.before.cost_usd


def test_no_model_is_called_though_one_is_configured(tmp_path, monkeypatch):
    monkeypatch.setattr("httpx2.post", lambda *_, **__: pytest.fail("a model was called"))
    config = {"compaction": {"summarization_provider": "own", "summarization_model": "small"}}
    config["providers"] = {"own": {"base_url": "http://127.0.0.1:9"}}
    (only,) = replay_all(sources([EXAMPLE]), Options(load_config(config), 8000))
    assert Comparison().add(only["window"]).summaries


def test_a_summary_of_the_history_alone_is_billed_for_that_history_without_the_cache(tmp_path):
    pairs = [pair(chat(turns, "#" + words(200), system=f"It is 10:{turns}."), 0) for turns in range(30)]
    steps, _ = replayed(write(tmp_path / "chat", [each | {"conversation": "a"} for each in pairs]), 4000)
    summaries = [each for step in steps for each in step.summaries]
    assert len(summaries) > 1
    assert all(each.total > 1000 > each.cached for each in summaries)
