import re
import runpy

import pytest

import ctxbudget
from ctxbudget.audit.options import Options
from ctxbudget.audit.replay import Comparison, replay_all
from ctxbudget.audit.run import sources
from ctxbudget.config import load_config
from ctxbudget.errors import InputError
from ctxbudget.jsonio import loads
from tests.support.logs import EXAMPLE, chat, every_kind, words, write


def replayed(path, window):
    (only,) = replay_all(sources([path]), Options(load_config(), window))
    return only.requests, Comparison().add(only)


def test_with_room_to_spare_both_sides_are_the_same(tmp_path):
    steps, compared = replayed(write(tmp_path / "chat", [chat(4, words(100))]), 100_000)
    assert [step.before.total for step in steps] == [ctxbudget.measure(chat(n, words(100))).total for n in range(5)]
    assert [step.before.cached for step in steps] == [0, *(step.before.total for step in steps[:-1])]
    assert compared.before == compared.after


def test_the_fitted_side_is_what_fit_sends_and_a_compaction_loses_the_cache(tmp_path):
    steps, _ = replayed(write(tmp_path / "chat", [chat(30, "#" + words(200))]), 4000)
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
    with pytest.raises(InputError, match="no model takes"):
        replayed(path, 6000)


@pytest.mark.parametrize("kind", every_kind())
def test_what_a_fork_inherited_is_counted_once(tmp_path, kind):
    parent, fork = write(tmp_path / "a", every_kind(turns=3)[kind]), write(tmp_path / "b", every_kind(turns=5)[kind])
    alone, _ = replayed(fork, 6000)
    first, second = replay_all(sources([parent, fork]), Options(load_config(), 6000))
    assert (first.requests, second.requests) == (alone[:3], alone[3:])
