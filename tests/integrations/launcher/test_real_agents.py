"""Claude Code and Codex, as they are installed, under `ctxbudget run`."""

import json
import re
from contextlib import contextmanager

import pytest

from tests.integrations.launcher.real_agents import TASK, Directed, Machine, needs, shell
from tests.support.provider_server import ProviderServer

CODE = "quiet heron"
CLAUDE = ("claude", "-p", TASK, "--permission-mode=manual")  # so whatever needs a permission is denied
CODEX = ("codex", "exec", "--skip-git-repo-check", "--sandbox=danger-full-access")


@contextmanager
def served(tmp_path, format, script, refusals=0, **options):
    """A machine whose agents are set up for a provider that follows `script(machine)`."""
    with ProviderServer() as server:
        machine = Machine(tmp_path, server.url)
        provider = server.providers[format] = Directed(format, script(machine), **options)
        yield machine, provider
    assert len(provider.rejections) == refusals, [refusal.body for _, refusal in provider.rejections]
    assert {path: path.read_text() for path in machine.settings} == machine.settings


def text(request):
    return json.dumps(request.get("messages") or request["input"])


def newest(request):
    return json.dumps((request.get("messages") or request["input"])[-2:])


def named_files(request):
    return re.findall(r"[^\s\"]+\.cut[/\\]+\w+[/\\]+\w+\.txt", text(request))


def loses_then_finds_the_code(read, search):
    """Reads until the first file is out of sight, and then gets it back from a file that a notice names."""

    def script(machine):
        yield
        request = yield read(machine.write("first", 700, secret_at=350))
        assert CODE in newest(request)
        for n in range(8):
            request = yield read(machine.write(f"other{n}", 700))
            if CODE not in text(request):
                break
        for path in named_files(request) if CODE not in text(request) else ():
            request = yield search(path)
            if CODE in newest(request):
                request = yield read(path)
                while True:
                    yield "Found it." if CODE in newest(request) else "The file could not be read."
        yield "It is lost."

    return script


def check_the_run(done, provider, window):
    assert "Found it." in done.stdout
    assert all(exchange.tokens <= window and TASK in text(exchange.request) for exchange in provider.turns)
    assert f"ctxbudget: {len(provider.turns)} requests" in done.stderr


@needs("claude")
def test_claude_code_reads_back_what_was_cut_with_signed_thinking(tmp_path):
    script = loses_then_finds_the_code(
        lambda path: ("Read", {"file_path": path, "limit": 700}),
        lambda path: ("Bash", {"command": f"grep 'launch code is' {path}"}),
    )
    with served(tmp_path, "anthropic", script, binds_thinking=True) as (machine, provider):
        done = machine.run("--window=64k", "--", *CLAUDE)
    check_the_run(done, provider, 64_000)
    assert '"signature"' in text(provider.turns[-1].request)
    assert "ToolSearch" in [tool["name"] for tool in provider.turns[0].request["tools"]]
    cut = list(machine.home.rglob("*.cut/*/*.txt"))
    (session,) = [log.stem for log in machine.home.glob(".claude/projects/*/*.jsonl")]
    machine.ctxbudget("forget", "--store", str(cut[0].parents[1]).removesuffix(".cut"), session)
    assert not any(file.exists() for file in cut)


@needs("codex")
def test_codex_reads_back_what_was_cut_with_encrypted_reasoning(tmp_path):
    script = loses_then_finds_the_code(
        lambda path: shell(f"head -n 700 {path}"), lambda path: shell(f"grep 'launch code is' {path}")
    )
    with served(tmp_path, "openai-responses", script, window=872_000) as (machine, provider):
        done = machine.run("--window=64k", "--", *CODEX, TASK)
        machine.call(*CODEX, "resume", "--last", "Carry on.")  # which finds its provider, with no proxy
    del provider.log[-1]
    check_the_run(done, provider, 64_000)
    assert "encrypted_content" in text(provider.turns[-1].request)


@needs("codex")
@pytest.mark.parametrize(
    ("provider_name", "project"), [("openai", None), ("openai", "proj_7"), ("openai", "in_dotenv"), ("my.own", None)]
)
def test_codex_signs_its_requests_and_neither_the_upstream_nor_its_arguments_get_the_secret(
    tmp_path, provider_name, project
):
    def script():
        yield
        request = yield shell('echo "[$OPENAI_PROJECT]" "($CTXBUDGET_SECRET)" $(ps -ww -o args= -p $PPID)')
        yield newest(request)

    with ProviderServer(Directed("openai-responses", script(), window=872_000)) as server:
        machine = Machine(tmp_path, server.url)
        own = f'[model_providers."my.own"]\nname = "own"\nbase_url = "{server.url}/v1"\nenv_key = "OPENAI_API_KEY"\n'
        config = machine.settings[path := machine.home / ".codex/config.toml"].replace("test", provider_name, 1)
        path.write_text(f'openai_base_url = "{server.url}/v1"\n{config}{own}')
        machine.environment |= {"CODEX_API_KEY": "fake-key"}
        if project == "in_dotenv":
            path.with_name(".env").write_text(f"OPENAI_PROJECT={project}\n")
        elif project:
            machine.environment |= {"OPENAI_PROJECT": project}
        done = machine.run("--", *CODEX, TASK)
    seen, secret, arguments = re.search(r"\[(\w*)\] \((\w+)\) (.*)", done.stdout).groups()
    assert (seen, "ctxbudget: 2 requests" in done.stderr) == (project or "", True)
    assert "127.0.0.1" in arguments and secret not in arguments
    assert all(
        each.headers["openai-project"] == project and secret not in str(each.headers) for each in server.received
    )


def reads(count, read):
    def script(machine):
        yield
        for n in range(count):
            yield read(machine.write(f"file{n}", 900))
        while True:
            yield "Done."

    return script


@needs("claude")
def test_claude_code_s_own_history_is_replaced_by_the_checkpoint_before_it_is_too_long_to_resume(tmp_path):
    script = reads(24, lambda path: ("Read", {"file_path": path}))
    # Thinking is refused once after the history is replaced, and once when the proxy is gone. Both are retried.
    with served(tmp_path, "anthropic", script, refusals=2, binds_thinking=True) as (machine, provider):
        machine.environment["CLAUDE_CODE_DISABLE_1M_CONTEXT"] = "1"
        done = machine.run("--", *CLAUDE)
        assert "of the window of 200,000" in done.stderr
        machine.call("claude", "-p", "--continue", "Carry on.")
    assert all(TASK in text(exchange.request) for exchange in provider.turns)
    assert "<cb:checkpoint" in text(provider.turns[-1].request)


@needs("codex")
def test_codex_is_fitted_to_its_own_window_and_compacts_only_to_stay_resumable(tmp_path):
    script = reads(10, lambda path: shell(f"cat {path}"))
    with served(tmp_path, "openai-responses", script, window=100_000) as (machine, provider):
        catalog = json.loads(machine.call("codex", "debug", "models", "--bundled").stdout)
        catalog["models"] = [catalog["models"][0] | {"context_window": 60_000, "max_context_window": 100_000}]
        (tmp_path / "models.json").write_text(json.dumps(catalog))
        codex = (*CODEX, "-c", f"model_catalog_json={json.dumps(str(tmp_path / 'models.json'))}")
        done = machine.run("--", *codex, TASK)
        machine.call(*codex, "resume", "--last", "Carry on.")
    assert "of the window of 57,000" in done.stderr
    sent = [text(exchange.request) for exchange in provider.turns]
    first_cut = next(at for at, each in enumerate(sent) if ".cut" in each)
    assert first_cut < next(at for at, each in enumerate(sent) if "Another language model" in each)


@needs("claude")
def test_a_fact_that_is_pinned_in_claude_codes_session_reaches_its_sub_agent(tmp_path):
    def script(machine):
        yield
        yield "Read", {"file_path": machine.write("first", 3)}
        machine.ctxbudget("pin", "code", CODE)
        yield "Agent", {"description": "Look", "prompt": "List the files.", "run_in_background": False}
        while True:
            yield "Done."

    with served(tmp_path, "anthropic", script) as (machine, provider):
        machine.run("--", *CLAUDE)
    (delegated,) = [text(each.request) for each in provider.turns if TASK not in text(each.request)]
    assert "List the files." in delegated and CODE in delegated
