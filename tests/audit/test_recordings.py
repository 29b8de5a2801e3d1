"""Logs that the real harnesses wrote."""

import json

import pytest

from ctxbudget.audit import audit
from ctxbudget.audit.aged import aged_history
from ctxbudget.audit.options import Options
from ctxbudget.audit.replay import Comparison, replay_all
from ctxbudget.audit.run import sources
from ctxbudget.config import load_config
from tests.support.logs import audited


def test_totals_agree_with_an_independent_count(data):
    for name, expected in json.loads((data / "logs" / "expected.json").read_bytes()).items():
        report = audit(data / "logs" / name)
        totals = report.totals
        found = {"requests": totals.requests, "input_tokens": totals.input_tokens, "peak_input": totals.peak}
        found |= {"compactions": totals.compactions, "output_last_line": totals.output_tokens}
        found |= {"zero_usage": totals.failures.total()}
        assert {**expected, **{key: found[key] for key in found.keys() & expected}} == expected, name
        assert not report.skipped


def test_billing_agrees_with_dshs_own_once_summaries_are_set_apart(data):
    names = {"input": "uncachedInput", "output": "output", "cache_read": "cacheRead", "cache_write": "cacheWrite"}
    shown = sorted(data.glob("dsh/sessions/*/ui.jsonl"))
    assert shown
    for path in shown:
        totals = audit(path.with_name("session.v4.jsonl.zstd")).totals
        found = {
            f"{own}Tokens": totals.spend.tokens[ours] - totals.summaries.tokens[ours] for ours, own in names.items()
        }
        assert found == json.loads(path.read_bytes().splitlines()[-1])["tokenUsage"], path


def test_cost_agrees_with_what_pi_logged(data):
    (path,) = data.glob("logs/pi/*.jsonl")
    messages = [json.loads(line).get("message", {}) for line in path.read_bytes().splitlines()]
    logged = sum(message["usage"]["cost"]["total"] for message in messages if "usage" in message)
    assert audit(path).totals.cost_usd == pytest.approx(logged)


def test_anchored_predictions_are_close(data):
    errors = audit(data / "logs").totals.anchored
    assert errors.percentile(50) <= 0.002
    assert errors.percentile(90) <= 0.02


def test_replay_starts_from_the_audits_bill_and_saves_roughly_what_it_estimates(data):
    found = {(each.file, each.id): each for each in audited(data / "logs")[1]}
    shares = []
    for replays in replay_all(sources([data / "logs"]), Options(load_config())):
        if isinstance(replays, dict):
            rows, compared = found[replays["cost"].file, replays["cost"].id].requests, Comparison().add(replays["cost"])
            assert compared.before.input_tokens == sum(row.total for row in rows)
            assert compared.before.cost_usd == pytest.approx(sum(row.charge.cost for row in rows))
            if estimate := aged_history(rows).known_usd:
                shares.append(estimate / (compared.before.cost_usd - compared.after.cost_usd))
    assert len(shares) == 5 and min(shares) > 0.5 and max(shares) < 1.1


def test_every_early_dsh_log_is_read_whole(data):
    logs = list(data.glob("dsh/recorded/*/*.jsonl.zst"))
    report = audit(logs)
    assert (report.conversations, report.skipped, report.totals.estimated) == (len(logs), [], 0)
