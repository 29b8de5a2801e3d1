"""The answers of the catalogue of prices that commands keep. Each run is a new process, with a home of its own."""

import json
import os
import subprocess
import sys

import pytest

from ctxbudget import caching
from tests.support.logs import chat

PRICE = """
import sys
from ctxbudget import caching
from ctxbudget.formats.view import Usage
from ctxbudget.profiles import Prices, window_of
{}
usage = Usage(input=300_000, cache_read=500, output=70, tier="flex")
print([(Prices().cost(usage, name, None, 2e9), window_of(name, None)) for name in ("gpt-5.4", "gpt-none")])
print(Prices().cost(Usage(input=9, extras=(("web_searches", 2),) * len(sys.argv[1:])), "claude-sonnet-4-5", None))
print("genai_prices" in sys.modules)
"""
KEEPING = PRICE.format("caching.keep_answers()")


@pytest.fixture
def python(tmp_path):
    home = {name: str(tmp_path) for name in ("HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA")}

    def run(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, env=os.environ | home, capture_output=True, text=True, check=True)

    return run


def test_the_library_writes_nothing_and_kept_answers_are_the_catalogues(python, tmp_path):
    *prices, _ = python("-c", PRICE.format("")).stdout.splitlines()
    assert list(tmp_path.iterdir()) == []
    assert python("-c", KEEPING).stdout.splitlines() == [*prices, "True"]
    assert python("-c", KEEPING).stdout.splitlines() == [*prices, "False"]
    with_fee = python("-c", KEEPING, "fee").stdout.splitlines()[1]
    assert float(with_fee) == pytest.approx(float(prices[1]) + 0.02)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda content: content[:-9],
        lambda content: content.replace(b'"input":', b'"input":9'),
        lambda content: content.replace(b'"listed":["', b'"listed":["\xff'),
        lambda content: content + b" " * caching.MOST_BYTES,
    ],
    ids=["cut short", "a wrong digit", "not UTF-8", "too large"],
)
def test_a_spoilt_file_is_mended(python, tmp_path, spoil):
    first = python("-c", KEEPING).stdout
    (file,) = tmp_path.rglob("prices")
    file.write_bytes(spoil(file.read_bytes()))
    assert python("-c", KEEPING).stdout == first
    assert python("-c", KEEPING).stdout == first.replace("True", "False")


def test_answers_of_another_version_are_not_used(python):
    first = python("-c", KEEPING).stdout
    assert python("-c", PRICE.format("caching.keep_answers(); caching.version_of = lambda: 1")).stdout == first


def test_a_process_that_is_asked_about_any_number_of_models_keeps_the_file_small(python, tmp_path):
    asking = "caching.keep_answers(); [window_of(str(n) * n, None) for n in (100_000, *range(1000))]"
    python("-c", PRICE.format(asking))
    (file,) = tmp_path.rglob("prices")
    assert caching.MOST_BYTES < file.stat().st_size <= caching.MOST_BYTES + caching.LONGEST_LINE + 1


@pytest.mark.skipif(sys.platform == "win32", reason="every user has a home")
@pytest.mark.parametrize("command", ["audit", "usage"])
def test_a_user_with_no_home_gets_the_same_report(python, tmp_path, command):
    homeless = f"""
import os, pwd, sys
from ctxbudget.__main__ import main
os.chdir({str(tmp_path)!r})
del os.environ["HOME"], os.environ["XDG_CACHE_HOME"]
pwd.getpwuid = {{}}.__getitem__
sys.exit(main())
"""
    reply = {"model": "gpt-4o", "choices": [], "usage": {"prompt_tokens": 90, "completion_tokens": 9}}
    request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
    (log := tmp_path / "log.jsonl").write_text(json.dumps({"request": request, "response": reply}))
    arguments = command, str(log), "--json"
    assert python("-c", homeless, *arguments).stdout == python("-m", "ctxbudget", *arguments).stdout


def test_a_command_that_is_run_again_imports_neither_the_catalogue_nor_a_tokenizer(python, tmp_path):
    (log := tmp_path / "log.json").write_text(json.dumps(chat(2)))
    command = "-X", "importtime", "-m", "ctxbudget", "audit", str(log), "--json", "--model", "gpt-4o"
    first, again = python(*command), python(*command)
    assert again.stdout == first.stdout
    assert json.loads(again.stdout)["totals"]["cost_usd"] > 0
    assert not {"genai_prices", "pydantic", "tiktoken", "tokenizers"} & set(again.stderr.split())
