import json
import re
import runpy
import subprocess
import sys
import tomllib
from datetime import UTC, datetime, timedelta

import pytest

import ctxbudget
from ctxbudget.audit.options import Options
from ctxbudget.audit.replay import Comparison, replay_all
from ctxbudget.audit.run import audit, sources
from ctxbudget.cli import main
from ctxbudget.config import load_config
from ctxbudget.errors import InputError
from ctxbudget.jsonio import loads
from tests.support.logs import CLAUDE, EXAMPLE, ClaudeLog, audited, chat, every_kind, pair, words, write


def replayed(path, window, strategy="window", **compaction):
    (only,) = replay_all(sources([path]), Options(load_config({"compaction": compaction}), window))
    return only[strategy].requests, Comparison().add(only[strategy])


def session(turns, size, missed=(), ratio=1.0, model=CLAUDE):
    """Claude Code reading `size` words on each turn. The provider counts `ratio` tokens for each that we do."""
    log, sent = ClaudeLog().user("Go."), 0
    step = ctxbudget.measure({"model": model, "messages": [{"role": "user", "content": words(size)}]}).total + 50
    for turn in range(turns):
        prompt, read = 2000 + round(turn * step * ratio), 0 if turn in missed else sent
        log.call(f"m{turn}", f"t{turn}", fresh=3, read=read, written=prompt - read - 3, model=model)
        log.result(f"t{turn}", f"{turn}{words(size)}")
        sent = prompt
    return log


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
    path = write(tmp_path / "log", session(60, 2000))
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


def test_without_usage_the_cache_expires_by_the_logs_own_times(tmp_path):
    path = write(tmp_path / "log", session(14, 1500))
    warm, compared = replayed(path, 1_000_000, "cost")
    assert all(step.before.cached for step in warm[1:]) and not compared.compactions
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    for number, line in enumerate(lines):
        line.get("message", {}).pop("usage", None)
        pause = timedelta(minutes=10 * (number >= len(lines) - 6), seconds=number)
        line["timestamp"] = (datetime(2026, 3, 2, tzinfo=UTC) + pause).isoformat()
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    (cold,) = (step for step in replayed(path, 1_000_000, "cost")[0][1:] if not step.before.cached)
    assert cold.compacted and cold.after.cost_usd < cold.before.cost_usd


def test_an_agents_results_are_cut_only_for_room_or_by_the_setting(tmp_path):
    log = write(tmp_path / "log", session(4, 6000))
    assert replayed(log, 64_000)[1].clamped == 0
    assert replayed(write(tmp_path / "chat", [chat(3, "#" + words(6000))]), 64_000)[1].clamped == 3
    (limited,) = replay_all(sources([log]), Options(load_config({"budget": {"max_tool_result": 1000}}), 64_000))
    assert Comparison().add(limited["window"]).clamped == 3


def test_the_setting_that_the_audit_names_keeps_an_agent_within_its_share(tmp_path):
    log = write(tmp_path / "log", session(12, 3000))
    (finding,) = (each for each in audit(log, window=64_000).findings if each.subject == "conversation")
    config = tomllib.loads(re.findall(r"`(\S+ = \S+)`", finding.remedy)[0])
    (only,) = replay_all(sources([log]), Options(load_config(config), 64_000))
    assert max(step.after.conversation + step.after.tool_results for step in only["window"].requests) <= 23_040


@pytest.mark.parametrize(
    ("given", "ratio", "limits"),
    [
        (None, 1, (200_000, 150_300)),  # nine tenths of the 167,000 at which it compacts
        (200_000, 1, (200_000, 160_000)),
        (None, 300, (1_000_000, 800_000)),  # the usage shows that it had the long window
    ],
)
def test_an_agent_has_the_window_and_trigger_that_run_gives_it(tmp_path, given, ratio, limits):
    log = write(tmp_path / "log", session(2, 1000, ratio=ratio, model="claude-opus-4-6"))
    (only,) = replay_all(sources([log]), Options(load_config(), given))
    assert (only["window"].window, only["window"].trigger) == limits


def test_with_no_window_given_it_compacts_ahead_of_the_agent(tmp_path):
    steps, _ = replayed(write(tmp_path / "log", session(55, 3000)), None)
    assert 150_300 <= next(step.before.total for step in steps if step.compacted) < 155_000


@pytest.mark.parametrize("ratio", [0.7, 1.3])
def test_it_compacts_when_the_providers_count_reaches_the_trigger(tmp_path, ratio):
    log = write(tmp_path / "log", session(40, 1000, ratio=ratio))
    steps, _ = replayed(log, 30_000)
    (found,) = audited(log)[1]
    assert [step.before.total for step in steps] == [row.reported for row in found.requests]
    first = next(row.number for row in found.requests if row.reported >= 24_000)
    assert next(step.number for step in steps if step.compacted) == first


def test_both_sides_miss_the_cache_where_the_real_requests_did(tmp_path):
    log = write(tmp_path / "log", session(30, 1000, missed=(5, 25)))
    steps, compared = replayed(log, 30_000)
    assert compared.before.cost_usd == pytest.approx(audit(log).totals.cost_usd)
    assert [step.number for step in steps if not step.after.cached] == [1, 6, 26]
    (edited,) = (at for at, step in enumerate(steps) if step.compacted)
    assert edited < 24 and all(step.after == step.before for step in steps[:edited])
    assert steps[edited].after.cached < 2200
    assert steps[-1].after.cached == pytest.approx(steps[-2].after.total, rel=0.01)


def test_the_usage_of_requests_that_were_cut_is_not_taken_for_the_whole_history(tmp_path):
    whole = session(12, 3000, ratio=0.8)
    truth = [step.before.total for step in replayed(write(tmp_path / "whole", whole), 200_000)[0]]
    for line in [line for line in whole if line["type"] == "assistant"][8:]:
        line["message"]["usage"]["cache_read_input_tokens"] -= 15_000
    steps, compared = replayed(write(tmp_path / "cut", whole), 200_000)
    assert [step.before.total for step in steps] == pytest.approx(truth, rel=0.01)
    assert compared.logged.shortened == 4


def test_requests_whose_usage_is_missing_or_sums_several_calls_are_said_to_be_estimates(tmp_path, capsys):
    def call(turns, *blocks, **usage):
        messages = [{"role": role, "content": "Go on."} for role in ("user", *("assistant", "user") * turns)]
        reply = {"type": "message", "role": "assistant", "content": [*blocks, {"type": "text", "text": "Go on."}]}
        request = {"model": CLAUDE, "max_tokens": 100, "messages": messages}
        return {"request": request, "response": reply | ({"usage": usage} if usage else {})}

    search = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    path = write(tmp_path / "log", [call(0, input_tokens=10), call(1, search, input_tokens=100_000), call(2)])
    bill = sum(row.charge.cost for row in audited(path)[1][0].requests[:2])
    assert replayed(path, 200_000)[1].logged.cost_usd == pytest.approx(bill)
    assert main(["replay", str(path)]) == 0
    said = " ".join(capsys.readouterr().out.split())
    assert "In 2 requests the usage is missing" in said and "follows that usage" not in said


def test_the_command_does_not_warn_of_a_summary_that_it_made_up(data, caplog):
    path = data / "logs/claude-code/compact-synthetic-8071b9.jsonl"
    replayed(path, 64_000)
    assert "no summary, because" in caplog.text
    done = subprocess.run([sys.executable, "-m", "ctxbudget", "replay", path, "--window", "64k"], capture_output=True)
    assert (done.returncode, done.stderr) == (0, b"")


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
