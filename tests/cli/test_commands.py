import gzip
import io
import json
import re
import subprocess
import sys

import pytest

import ctxbudget
from ctxbudget.cli import main
from tests.support.logs import EXAMPLE, chat, every_kind, pair, words, write
from tests.support.systems import NO_SUCH_FILE


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")

    def command(*arguments, stdin=b"", code=0):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        assert main(list(map(str, arguments))) == code
        return capsys.readouterr()

    return command


def test_help_loads_nothing_heavy():
    script = "import sys; from ctxbudget.cli import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "replay" in done.stdout
    assert not {"tiktoken", "genai_prices", "sqlalchemy", "rich", "msgspec", "pydantic"} & set(done.stderr.split())


@pytest.mark.parametrize("command", [["audit"], ["audit", "--json"], ["fit"], ["count"]])
def test_a_closed_pipe_is_quiet(command):
    arguments = [sys.executable, "-m", "ctxbudget", *command, "-"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        process.stdin.write(json.dumps(chat(2)).encode())
        process.stdin.close()
        assert process.stderr.read() == b""


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere the shell expands them")
def test_wildcards_in_paths_are_expanded_on_windows(run, tmp_path):
    for name in ("a1.txt", "a[1].txt"):
        (tmp_path / name).write_text("one")
    assert run("count", "*.txt").out.split() == ["1", "a1.txt", "1", "a[1].txt", "2", "total"]
    assert run("count", "a[1].txt", "a1.txt").out.split()[:2] == ["1", "a[1].txt"]


def test_a_pipe_gets_utf_8(tmp_path):
    (tmp_path / "é张").write_text("one")
    arguments = [sys.executable, "-m", "ctxbudget", "count", "é张", "é张"]
    assert "é张".encode() in subprocess.run(arguments, cwd=tmp_path, capture_output=True, check=True).stdout


def test_count_prints_one_number_or_a_line_for_each_file(run, tmp_path):
    text = "你好，世界! <|endoftext|>"
    (tmp_path / "a").write_text(text, encoding="utf-8-sig")
    (tmp_path / "b").write_bytes(b"")
    assert run("count", stdin=text.encode()).out == f"{ctxbudget.count(text)}\n"
    tokens = str(ctxbudget.count(text, "cl100k_base"))
    assert run("count", "a", "b", "--tokenizer", "cl100k_base").out.split() == [tokens, "a", "0", "b", tokens, "total"]


def test_count_refuses_what_is_not_utf_8(run):
    assert "standard input: not UTF-8 text" in run("count", stdin="é".encode("utf-16"), code=2).err


def test_count_keeps_windows_line_endings_and_says_so(run):
    out, err = run("count", stdin=b"one\r\ntwo\r\n")
    assert int(out) == ctxbudget.count("one\r\ntwo\r\n")
    assert "with LF, the text has 4 tokens" in err


def test_audit_json_has_the_documented_fields(run):
    found = json.loads(run("audit", "-", "--json", stdin=gzip.compress(json.dumps(pair(chat(1), 200)).encode())).out)
    (request,) = found["conversations"][0]["requests"]
    assert sum(request[name] for name in ("fixed", "retrieved", "conversation", "tool_results")) == request["total"]
    assert (request["model"], request["total"], request["reported"], request["baseline"]) == (
        "gpt-4o",
        200,
        200,
        "estimate",
    )
    expected = {"requests": 1, "input_tokens": 200, "output_tokens": 10, "cost_usd": pytest.approx(0.0006)}
    assert {key: found["totals"][key] for key in expected} == expected


def test_no_report_holds_content_unless_asked(run, tmp_path):
    for kind, records in every_kind().items():
        write(tmp_path / "logs" / kind, records)
    (tmp_path / "logs" / "damaged").write_text('{"role": "user", "content": "SECRET"}\n{"SECRET\n')
    audits = [["audit", "logs", *more] for more in ([], ["--json"], ["--html", "-"])]
    others = [
        ["audit", "logs", "--csv", "-"],
        ["replay", "logs", "--all"],
        ["replay", "logs", "--json"],
        ["check", "logs/claude-code"],
    ]
    for arguments in (*audits, *others):
        assert "SECRET" not in "".join(run(*arguments, "--window", 200_000))
    for arguments in audits:
        assert "SECRET" in run(*arguments, "--show-content").out


@pytest.mark.parametrize(
    ("arguments", "replayed"),
    [
        (["logs/one.json"], ["window"]),
        (["logs"], ["window", "cost"]),
        (["logs/one.json", "--strategy", "cost"], ["cost", "window"]),
    ],
)
def test_replay_compares_the_strategies_for_a_folder_or_when_one_is_named(run, tmp_path, arguments, replayed):
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/one.json").write_text(json.dumps(chat(3)))
    assert list(json.loads(run("replay", *arguments, "--json").out)["strategies"]) == replayed
    assert ("Add --strategy cost" in run("replay", *arguments).out) == (len(replayed) == 1)


def test_text_from_a_log_cannot_drive_the_terminal(run, tmp_path):
    nasty = "\x1b[2J[red]\x9b\u202e\ud800"
    body = json.loads(json.dumps(chat(3, nasty + words(500), model=nasty)).replace("look", json.dumps(nasty)[1:-1]))
    write(tmp_path / "log", [{**body, "id": nasty}])
    for arguments, code in ((["audit", "--show-content"], 0), (["replay"], 0), (["check"], 1)):
        out = run(*arguments, "log", "--window", 2000, code=code).out
        assert "\\x1b[2J[red]" in out
        assert out.replace("\n", "").isprintable()


@pytest.mark.parametrize("command", ["audit", "replay"])
def test_reports_fit_80_columns(run, tmp_path, command):
    write(tmp_path / "log", every_kind(turns=12, size=12_000)["claude-code"])
    for path in (EXAMPLE, "log"):
        out = run(command, path, "--window", 16_000).out
        assert max(map(len, out.splitlines())) <= 80
        assert "…" not in out


def test_audit_writes_files_and_never_over_a_log(run, tmp_path):
    log = write(tmp_path / "a.jsonl", [chat(2)])
    run("audit", log, "--csv", "rows.csv", "--html", "page.html")
    assert len((tmp_path / "rows.csv").read_bytes().splitlines()) == 4
    run("audit", "missing", "--html", "page.html", code=2)
    assert "<figure data-chart=" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "a.jsonl: will not write" in run("audit", "--html", "a.jsonl", EXAMPLE, code=2).err


def test_all_cores_give_the_same_report(run, tmp_path):
    for kind, records in every_kind().items():
        write(tmp_path / "logs" / kind, records)
    assert run("audit", "logs", "--json", "--jobs", 2).out == run("audit", "logs", "--json", "--jobs", 1).out


def test_what_was_skipped_is_said_beside_the_json(run, tmp_path):
    write(tmp_path / "logs" / "chat", [chat(1)])
    (tmp_path / "logs" / "notes.md").write_text("# Notes")
    out, err = run("audit", "logs", "--json")
    assert "notes.md" in err
    assert json.loads(out)["skipped"][0]["file"].endswith("notes.md")


def test_fit_prints_the_request_in_the_shape_that_it_came_in(run, tmp_path):
    body = chat(12, "#" + words(300))
    write(tmp_path / "body", [body])
    write(tmp_path / "list", body["messages"])
    assert json.loads(run("fit", "body").out) == body
    assert json.loads(run("fit", "body", "--window", 3000).out) == ctxbudget.Conversation(window=3000).fit(body)
    assert json.loads(run("fit", "list", "--window", 9000).out) == body["messages"]
    assert len(json.loads(run("fit", "list", "--window", 9000, "--now").out)) < len(body["messages"])


def test_check_exits_with_1_and_names_each_broken_budget(run, tmp_path):
    write(tmp_path / "chat", [chat(3, words(2000), system=words(600))])
    assert json.loads(run("check", "chat", "--json").out)["ok"] is True
    broken = json.loads(run("check", "chat", "--window", 6000, "--json", code=1).out)["broken"]
    assert {each["budget"]: each["times"] for each in broken} == {
        "fixed": 4,
        "conversation": 2,
        "window": 1,
        "max_tool_result": 3,
    }


def test_settings_come_from_the_current_folder_unless_a_file_is_given(run, tmp_path):
    (tmp_path / "ctxbudget.toml").write_text("[compaction]\nthreshold_ratio = 0.5\ncontext_window = 100000")
    (tmp_path / "other.toml").write_text("")
    found = json.loads(run("config", "--provider", "openai", "--model", "gpt-4o", "--json").out)
    assert found["compaction.threshold_ratio"] == {"value": 0.5, "source": "ctxbudget.toml: compaction"}
    assert (found["tokens.trigger"]["value"], found["meter.tokenizer"]["value"]) == (50_000, "o200k_base")
    assert "102400" in run("config", "--model", "gpt-4o", "--config", "other.toml").out


def test_forget_deletes_by_name_or_by_date(run, tmp_path):
    def facts(name):
        return dict(ctxbudget.Conversation(store=tmp_path / "state.db", id=name).facts)

    for name in "ab":
        ctxbudget.Conversation(store=tmp_path / "state.db", id=name).pin("key", name)
    run("forget", "a", "--store", "state.db")
    run("forget", "--before", "2001-01-01", "--store", "state.db")
    assert (facts("a"), facts("b")) == ({}, {"key": "b"})
    assert "no conversation is named 'a'" in run("forget", "a", "--store", "state.db", code=2).err
    run("forget", "--before", "2999-01-01", "--store", "state.db")
    assert facts("b") == {}


@pytest.mark.parametrize("command", ["audit", "replay", "fit", "check"])
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, NO_SUCH_FILE),
        (b"", "empty"),
        (b'{"messages": [', "not valid JSON"),
        (b'{"messages": [],\n}', "trailing comma"),
        (b"{'messages': []}", "Python's notation"),
        (b'{\n// mine\n"messages": []}', "a comment: line 2"),
        ("{“messages”: []}".encode(), "a curly quote"),
        ('{"messages": ["café"]}'.encode("cp1252"), "save it as UTF-8"),
        (b'{"name": "app"}', "not a"),
        (b'{"messages": [{"role": "user", "content": 5}]}', "'content'"),
        (b"\x1f\x8b\x08 broken", "compressed"),
        (b"[" * 5000 + b"]" * 5000, "nested more than 200"),
    ],
)
def test_bad_input_is_one_line_that_names_the_file_and_the_cause(run, tmp_path, command, content, cause):
    if content is not None:
        (tmp_path / "bad.json").write_bytes(content)
    out, err = run(command, "bad.json", "--window", 1000, code=2)
    assert (out, err.count("\n"), err.startswith("ctxbudget: bad.json: ")) == ("", 1, True)
    assert re.search(cause, err)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("check", "PATH"),
        ("audit chat --window 0", "--window"),
        ("audit chat --window 128.000", "such as 128000"),
        ("audit chat --window 1,5k", "such as 128000"),
        ("audit chat --trim-fixed 1.000", "--trim-fixed"),
        ("audit chat --config none.toml", "none.toml"),
        ("audit chat --json --csv -", "standard output"),
        ("audit chat --html out --csv ./out", "the same file"),
        ("audit chat --format xml", "unknown format"),
        ("count chat --tokenizer none", "o200k_base"),
        ("check chat", "give --window"),
        ("replay chat", "give --window"),
        ("fit chat", "give --window"),
        ("fit chat --window 20", "chat: the request needs"),
        ("forget a --store none.db", "none.db"),
        ("forget --store chat", "either"),
        ("forget --store chat --before yesterday", "not a date"),
        ("frobnicate", "No such command"),
        ("repaly", "Did you mean 'replay'?"),
    ],
)
def test_bad_usage_is_one_line(run, tmp_path, arguments, cause):
    write(tmp_path / "chat", [chat(1, model="home-made")])
    out, err = run(*arguments.split(), code=2)
    assert (out, err.count("\n"), cause in err) == ("", 1, True)
    assert [path.name for path in tmp_path.iterdir()] == ["chat"]


@pytest.mark.parametrize("window", ["1500000", "1,500,000", "1_500_000", "1500k", "1500K", "1.5M"])
def test_a_window_is_read_as_people_write_it(run, window):
    found = json.loads(run("config", "--window", window, "--json").out)
    assert found["tokens.trigger"]["value"] == 1_200_000


@pytest.mark.parametrize("content", [b'{"messages": [],}', b'{"role": "user"}\n{"role": "user", "content": "\xe9"}'])
def test_check_passes_over_unrelated_files_and_never_over_a_damaged_one(run, tmp_path, content):
    write(tmp_path / "chats" / "good.json", [chat(1)])
    for name, text in {"notes.md": "# Notes", "package.json": '{"name": "app"}', "new.jsonl": ""}.items():
        (tmp_path / "chats" / name).write_text(text)
    assert "No budget broken" in run("check", "chats").out
    (tmp_path / "chats" / "bad.json").write_bytes(content)
    out, err = run("check", "chats", "--window", 9000, code=2)
    assert (out, err.count("\n"), "bad.json" in err) == ("", 1, True)


def test_json_is_written_for_a_name_that_is_not_unicode(run, tmp_path):
    write(tmp_path / "chat", [chat(1) | {"id": "caf\udce9"}])
    assert json.loads(run("replay", "chat", "--json").out)["conversations"][0]["id"] == "caf\udce9"


def test_running_out_of_memory_is_one_line(run, monkeypatch):
    monkeypatch.setattr("ctxbudget.logs.read_text", lambda path: bytes(1 << 62))
    assert run("count", code=2).err == "ctxbudget: out of memory while reading the input\n"


def test_what_ifs_are_the_same_in_the_terminal_and_in_json(run, tmp_path):
    log = write(tmp_path / "chat", [chat(14, system=words(2000))])
    asked = "audit", log, "--trim-fixed", "1,300", "--price-as", "gpt-4o"
    found = json.loads(run(*asked, "--json").out)
    cost = found["totals"]["cost_usd"]
    assert found["what_if"] == {
        "trim_fixed": {"tokens": 1300, "saved_tokens": 19_500, "saved_usd": pytest.approx(19_500 * 2.5e-6)},
        "price_as": {"model": "gpt-4o", "cost_usd": pytest.approx(cost)},
    }
    said = run(*asked).out
    assert "Trimming fixed context by 1,300 saves 19,500 tokens and $0.048" in said
    assert "The same tokens at the prices of gpt-4o: $" in said


@pytest.mark.parametrize(
    ("option", "value", "wanted"),
    [
        ("--port", "65536", "a whole number from 0 to 65535"),
        ("--memory", "1.5", "a whole number of 1 or more"),
        ("--timeout", "nan", "a number of 0.1 or more"),
    ],
)
def test_a_number_out_of_range_is_one_line_that_gives_the_range(option, value, wanted, capsys):
    assert main(["serve", "--upstream", "http://127.0.0.1:1", option, value]) == 2
    assert capsys.readouterr().err == f"ctxbudget: Invalid value for '{option}': '{value}' is not {wanted}\n"


def test_a_mistyped_command_is_told_the_nearest(capsys):
    assert main(["replya"]) == 2
    assert "'replay'" in capsys.readouterr().err


def test_a_command_runs_with_its_output_closed(tmp_path, monkeypatch):
    (path := tmp_path / "chat.json").write_text(json.dumps(chat(3)))
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["fit", str(path)]) == 0
    sys.stdout.close()
