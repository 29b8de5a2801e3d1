import csv
import io
import json
import os
import sys
import time
from datetime import date, timedelta

import pytest

from ctxbudget.cli import finding, main
from tests.support.billed import reply, stored
from tests.support.logs import every_kind, write


@pytest.fixture
def run(capfd):
    def run(*arguments, code=0):
        assert main(["usage", *map(str, arguments)]) == code
        return capfd.readouterr()

    return run


@pytest.fixture
def zone():
    if not hasattr(time, "tzset"):
        pytest.skip("the time zone cannot be changed here")
    with pytest.MonkeyPatch.context() as patch:
        yield lambda name: (patch.setenv("TZ", name), time.tzset())
    time.tzset()


@pytest.fixture
def logs(home):
    folder = home / ".claude/projects"
    write(folder / "a/s1.jsonl", [reply(1), reply(2, 2000, "2026-03-08T12:00:00Z", model="claude-haiku-4-5")])
    write(folder / "b/s2.jsonl", [reply(3, 4000, "2026-04-01T11:00:00Z", "s2", "/work/blog")])
    return folder


def inputs(output, by):
    return {row[by]: row["input_tokens"] for row in json.loads(output.out)["rows"]}


def test_one_word_shows_each_day_and_says_what_it_found(run, logs):
    out, err = run()
    assert err == f"ctxbudget: found Claude Code: 2 files in {logs}\n"
    assert [line.split()[0] for line in out.splitlines()][1:4] == ["2026-03-04", "2026-03-08", "2026-04-01"]
    assert out.splitlines()[-2].split() == ["Total", "3", "7,000", "0", "0", "300", "$0.0205"]
    assert "include summaries" in out.splitlines()[-1]


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("week", {"2026-03-02": 3500, "2026-03-30": 4000}),
        ("month", {"2026-03": 3500, "2026-04": 4000}),
        ("project", {"/work/blog": 4000, "/work/shop": 3000, None: 500}),
        ("model", {"claude-sonnet-4-5": 5500, "claude-haiku-4-5": 2000}),
        ("agent", {"claude-code": 7000, "ctxbudget": 500}),
        ("conversation", {"s2": 4000, "s1": 3000, "chat": 500}),
        ("tenant", {None: 7000, "acme": 500}),
    ],
)
def test_rows_are_in_order_of_date_or_else_of_cost(run, home, logs, by, expected):
    stored(home / "data/proxy.db", 500)
    assert list(inputs(run("--by", by, "--json"), by).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("dates", "tokens"),
    [
        (["--since", "2026-03-08"], 6000),
        (["--until", "20260308"], 3000),
        (["--since", "2026-03", "--until", "2026-03"], 3000),
        (["--since", "2026/3/5", "--until", "2026-03-07"], 0),
    ],
)
def test_both_dates_are_included(run, logs, zone, dates, tokens):
    zone("UTC0")
    assert json.loads(run(*dates, "--json").out)["totals"]["input_tokens"] == tokens


def test_dates_can_be_counted_back_from_today(run, logs):
    report = json.loads(run("--since", "7d", "--until", "yesterday", "--json").out)
    assert [report["since"], report["until"]] == [str(date.today() - timedelta(days)) for days in (7, 1)]


def test_days_are_those_of_the_time_zone_in_force_even_on_a_repeat(run, home, zone):
    log = write(home / "s.jsonl", [reply(1, 1, "2026-03-04T18:14:59Z"), reply(2, 2, "2026-03-04T18:15:00Z")])
    zone("UTC0")
    assert inputs(run(log, "--json"), "day") == {"2026-03-04": 3}
    zone("NPT-5:45")
    assert inputs(run(log, "--json"), "day") == {"2026-03-04": 1, "2026-03-05": 2}
    assert inputs(run(log, "--json", "--since", "2026-03-05"), "day") == {"2026-03-05": 2}


def test_a_request_with_no_time_is_counted_unless_dates_are_given(run, home):
    log = write(home / "s.jsonl", [reply(1, time=None), reply(2, 7)])
    assert inputs(run(log, "--json"), "day") == {None: 1000, "2026-03-04": 7}
    assert "Left out for having no date: 1 request." in run(log, "--since", "2026-01").out


def test_an_unknown_price_is_never_zero(run, home):
    log = write(home / "s.jsonl", [reply(1, 1_000_00), reply(2, model="house-model")])
    totals = json.loads(run(log, "--json").out)["totals"]
    assert (totals["cost_usd"], totals["known_usd"], totals["unpriced_requests"]) == (None, 0.3015, 1)
    assert "over $0.30" in (out := run(log).out) and "1 request (house-model)" in out
    (home / "ctxbudget.toml").write_text('[[models]]\nmodel = "house-model"\ninput_price = 1000\noutput_price = 0\n')
    assert json.loads(run(log, "--json").out)["totals"]["cost_usd"] == 1.3015


def test_every_form_says_that_its_totals_are_partial(run, logs):
    with (logs / "a/s1.jsonl").open("a") as file:
        file.write('{"type": "assistant", "mess\n')
    for _ in ("at first", "from the index"):
        out, err = run()
        assert "totals are partial" in out and "s1.jsonl: 1 damaged line (line 3" in err
        assert json.loads(run("--json").out)["partial"] is True
        assert {row["partial"] for row in csv.DictReader(io.StringIO(run("--csv", "-").out))} == {"True"}


def test_names_stay_text_in_a_terminal_and_a_spreadsheet(run, home):
    log = write(home / "s.jsonl", [reply(1, project="=cmd()\x1b[2J")])
    out, _ = run(log, "--by", "project,day", "--csv", "rows.csv")
    (row,) = csv.DictReader(io.StringIO((home / "rows.csv").read_text()))
    assert "\x1b" not in out and (row["project"], row["cost_usd"]) == ("'=cmd()\\x1b[2J", "0.0045")


def test_half_a_character_in_a_name_loses_nothing(run, home):
    log = write(home / "s.jsonl", [reply(1, project="/work/\ud83d")])
    assert json.loads(run(log, "--by", "project", "--json").out)["totals"]["input_tokens"] == 1000


def test_a_long_ranking_is_cut_and_still_adds_up(run, home):
    for number in range(33):
        write(home / f"logs/{number}.jsonl", [reply(number, 10, session=f"s{number}")])
    assert run("logs", "--by", "conversation").out.splitlines()[31].split()[:5] == ["3", "more", "(--all)", "3", "30"]
    assert len(run("logs", "--by", "conversation", "--all").out.splitlines()) == 39


def test_a_log_can_be_piped_in(run, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(reply(1)).encode())))
    assert inputs(run("-", "--json", "--by", "file"), "file") == {"standard input": 1000}


def test_with_nothing_on_the_machine_it_says_where_it_looked(run, home):
    out, err = run()
    assert out == "No billed requests.\n" and str(home / ".codex/sessions") in err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.jsonl"], "missing.jsonl: "),
        (["sqlite:///missing.db"], "missing.db: "),
        ([""], "a path is empty"),
        (["notes/a.json"], "a.json: not an agent log"),
        (["notes"], "a.json: not an agent log"),
        (["--by", "colour"], "cannot group by 'colour'"),
        (["--since", "03/04/2026"], "is not a date"),
        (["--since", "2026-02-30"], "is not a date"),
        (["--since", "2026-04", "--until", "2026-03"], "after its end"),
        (["--json", "--csv", "-"], "only one of"),
    ],
)
def test_bad_input_gets_one_line_with_the_cause(run, home, logs, arguments, cause):
    write(home / "notes/a.json", [{"shopping": ["milk"]}])
    out, err = run(*arguments, code=2)
    assert out == "" and cause in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("agent", "variable", "usual", "below"),
    [
        ("claude-code", "CLAUDE_CONFIG_DIR", ".claude", "projects/p/s.jsonl"),
        ("codex", "CODEX_HOME", ".codex", "sessions/2026/03/01/rollout-1.jsonl"),
        ("codex", "CODEX_HOME", ".codex", "archived_sessions/rollout-1.jsonl"),
        ("pi", "PI_CODING_AGENT_DIR", ".pi/agent", "sessions/p/s.jsonl"),
        ("pi", "PI_CODING_AGENT_SESSION_DIR", ".pi/agent/sessions", "s.jsonl"),
        ("dsh", "DSH_HOME", ".dsh", "sessions/p/s/session.v4.jsonl"),
        # Finding a file does not depend on what it holds.
        ("claude-code", "GEMINI_CLI_HOME", "", ".gemini/tmp/p/chats/session-1.jsonl"),
        ("claude-code", "QWEN_HOME", ".qwen", "projects/p/chats/s.jsonl"),
        ("claude-code", "QWEN_RUNTIME_DIR", ".qwen", "projects/p/chats/s.jsonl"),
        ("claude-code", "COPILOT_HOME", ".copilot", "session-state/s/events.jsonl"),
        ("claude-code", "XDG_DATA_HOME", ".local/share", "opencode/opencode.db"),
    ],
)
def test_logs_are_found_in_an_agents_home_wherever_its_variable_puts_it(
    run, home, monkeypatch, agent, variable, usual, below
):
    write(home / usual / below, every_kind()[agent])
    moved = write(home / "else [where]" / below, every_kind()[agent])
    assert list(inputs(run("--json", "--by", "file"), "file")) == [str(home / usual / below)]
    monkeypatch.setenv(variable, str(home / "else [where]"))
    assert list(inputs(run("--json", "--by", "file"), "file")) == [str(moved)]


def test_the_store_that_the_variable_names_is_found_too(run, home, monkeypatch):
    monkeypatch.setenv("CTXBUDGET_STORE", str(stored(home / "team.sqlite")))
    assert inputs(run("--json", "--by", "tenant"), "tenant") == {"acme": 1000}


def test_a_store_that_cannot_be_read_leaves_the_logs_readable(run, home, logs, monkeypatch):
    monkeypatch.setenv("CTXBUDGET_STORE", "mysql://me:hunter2@localhost/usage")
    out, err = run("--json")
    report = json.loads(out)
    assert (report["totals"]["requests"], report["partial"]) == (3, True) and "hunter2" not in out + err


@pytest.mark.skipif(os.name == "nt", reason="needs a pseudo-terminal")
def test_long_work_shows_progress_on_a_terminal(logs, monkeypatch):
    screen, terminal = os.openpty()
    monkeypatch.setattr(finding, "PATIENCE", -1)
    monkeypatch.setenv("TERM", "xterm")
    with os.fdopen(terminal, "w", encoding="utf-8") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        assert main(["usage"]) == 0
        stderr.flush()
        assert b"Reading" in os.read(screen, 1 << 16)
    os.close(screen)
