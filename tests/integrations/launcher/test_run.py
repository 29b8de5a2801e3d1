"""`ctxbudget run` as a process, around small programs that stand for an agent."""

import json
import os
import select
import shutil
import signal
import ssl
import subprocess
import sys

import psutil
import pytest

from tests.support.provider_server import ProviderServer

posix = pytest.mark.skipif(sys.platform == "win32", reason="signals and terminals are POSIX's")

ASKS = """
import json, os, urllib.request
body = json.dumps({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}).encode()
headers = {"authorization": "Bearer mine", "content-type": "application/json"}
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
urllib.request.urlopen(urllib.request.Request(url, body, headers)).read()
"""
COUNTS_INTERRUPTS = """
import signal, sys
got = []
signal.signal(signal.SIGINT, lambda *_: (got.append(1), print("interrupted", flush=True)))
print("ready", flush=True)
sys.stdin.readline()
sys.exit(40 + len(got))
"""
NODE_AGENT = """
const body = JSON.stringify({ model: "gpt-4o", max_tokens: 99, messages: [{ role: "user", content: "Hello" }] });
(async () => {
  for (const path of ["/v1/chat/completions", "/messages"]) {
    console.log((await fetch(process.env.URL + path, { method: "POST", body })).status);
  }
  const { hostname, port } = new URL(process.env.URL);
  const options = { hostname, port, method: "POST", path: "/v1/messages?beta=true" };
  options.headers = { "Anthropic-Version": ["2023-06-01"] };
  require("http").request(options, (answer) => console.log(answer.resume().statusCode)).end(body);
})();
"""
WITH_AND_WITHOUT = """
import os, sys, httpx2
secret, url = os.environ["OPENAI_PROJECT"], sys.argv[2].split('"')[1] + "/chat/completions"
assert secret not in str(sys.argv)
body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hello"}]}
for value in ("", "0" * len(secret), secret[:-1], secret):
    print(httpx2.post(url, json=body, headers={"openai-project": value}, trust_env=False).status_code)
"""
WAITS = "import os, sys; print(os.getpid(), flush=True); sys.stdin.read()"


@pytest.fixture
def command(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    monkeypatch.setenv("CTXBUDGET_STORE", str(tmp_path / "store.db"))
    return lambda program, *options: [
        sys.executable,
        "-m",
        "ctxbudget",
        "run",
        *options,
        "--",
        sys.executable,
        "-c",
        program,
    ]


def started(command):
    """With no terminal, as under CI."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, text=True, start_new_session=sys.platform != "win32", **pipes)


def test_two_runs_at_once_each_reach_the_upstream_and_count_their_own(command, monkeypatch, tmp_path):
    with ProviderServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url + "/v1")
        runs = [started(command(ASKS * count + f"print('mine'); exit({count})", "--window", "8k")) for count in (2, 3)]
        for count, run in zip((2, 3), runs, strict=True):
            output, errors = run.communicate(timeout=60)
            assert (run.returncode, output) == (count, "mine\n")
            assert errors.startswith(f"ctxbudget: {count} requests, the largest ")
    assert {(each.path, each.headers["authorization"]) for each in server.received} == {
        ("/v1/chat/completions", "Bearer mine")
    }
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("batch_file", [False, True])
def test_the_agent_s_arguments_arrive_as_they_were_given(command, tmp_path, batch_file):
    words = [
        "*",
        "~",
        "$PATH",
        "%PATH%",
        "a&b",
        'k="v w"',
        'say "x" & y',
        "end\\",
        'q\\"r',
        "a^b",
        "",
        "é张!",
        "(a|b)>c",
    ]
    run = command("import sys; print(ascii(sys.argv[1:]))")
    if batch_file:
        if sys.platform != "win32":
            pytest.skip("batch files are Windows's")
        (tmp_path / "agent.py").write_text(run[-1])
        (tmp_path / "agent.cmd").write_text(f'@"{sys.executable}" "%~dp0agent.py" %*\n')
        run[-3:] = [str(tmp_path / "agent.cmd")]
    done = subprocess.run([*run, *words], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, f"{words!a}\n"), done.stderr


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificate")
@pytest.mark.parametrize("trusted", [True, False])
def test_an_upstream_s_certificate_is_checked_against_what_the_agent_trusts(command, monkeypatch, tmp_path, trusted):
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    (tmp_path / "own.cnf").write_text("[req]\ndistinguished_name = req")  # not every openssl finds one of its own
    files = "-config own.cnf -keyout key.pem -out cert.pem"
    subprocess.run([*make.split(), *files.split()], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    server = ProviderServer()
    server._http.socket = tls.wrap_socket(server._http.socket, server_side=True)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url.replace("http", "https") + "/v1")
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(tmp_path / "cert.pem") if trusted else "")
    with server:
        done = subprocess.run(command(ASKS), capture_output=True, text=True)
    assert (len(server.received), "CertificateError" in done.stderr) == (trusted, not trusted)


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js is not installed")
@pytest.mark.parametrize(("script", "fitted"), [("qwen.js", "2 requests"), ("other.js", "No model request")])
def test_a_node_agent_s_model_calls_are_redirected_and_nothing_else_is(command, tmp_path, script, fitted):
    (tmp_path / script).write_text(NODE_AGENT)
    run = [*command("")[:4], "--agent=qwen-code", "--window=8k", "--", "node", script]
    with ProviderServer() as server:
        home = dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path))
        done = subprocess.run(run, env={**os.environ, **home, "URL": server.url}, capture_output=True, text=True)
    assert done.stdout.split() == ["200", "404", "200"]
    assert f"ctxbudget: {fitted}" in done.stderr
    assert ("run: ctxbudget ui" in done.stderr) == (script == "qwen.js")
    assert [each.path for each in server.received] == ["/v1/chat/completions", "/messages", "/v1/messages?beta=true"]


@posix
def test_an_address_that_is_in_the_agent_s_arguments_serves_nobody_without_the_secret(command, monkeypatch, tmp_path):
    (codex := tmp_path / "codex").write_text(f"#!{sys.executable}\n{WITH_AND_WITHOUT}")
    codex.chmod(0o755)
    monkeypatch.setenv("CODEX_HOME", str(tmp_path))
    with ProviderServer() as server:
        (tmp_path / "config.toml").write_text(f'openai_base_url = "{server.url}/v1"')
        done = subprocess.run([*command("")[:5], codex], capture_output=True, text=True)
    assert done.stdout.split() == ["404", "404", "404", "200"], done.stderr
    assert [each.headers["openai-project"] for each in server.received] == [None]


@posix
def test_a_crash_is_the_run_s_status_and_leaves_nothing(command, tmp_path):
    run = started(command("import os; os.kill(os.getpid(), 9)"))
    assert "No model request" in run.communicate(timeout=60)[1]
    assert run.returncode == 137
    assert not list((tmp_path / "tmp").iterdir())


@posix
@pytest.mark.parametrize("send", ["kill", "killpg"])
def test_without_a_terminal_an_interrupt_reaches_the_agent_once(command, send):
    run = started(command(COUNTS_INTERRUPTS))
    assert run.stdout.readline() == "ready\n"
    getattr(os, send)(run.pid, signal.SIGINT)
    assert run.stdout.readline() == "interrupted\n"
    assert "Traceback" not in run.communicate("\n", timeout=60)[1]
    assert run.returncode == 41


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a child that its parent has died")
@pytest.mark.parametrize("number", ["SIGTERM", "SIGKILL"])
def test_the_agent_ends_with_the_run(command, number):
    run = started(command(WAITS))
    agent = psutil.Process(int(run.stdout.readline()))
    run.send_signal(getattr(signal, number))
    assert run.wait(60) == -getattr(signal, number)
    assert run.stdout.read() == ""  # the agent has closed its end
    assert not agent.is_running() or agent.status() == psutil.STATUS_ZOMBIE or not agent.cmdline()
    run.communicate()


@posix
def test_at_a_terminal_ctrl_c_and_ctrl_z_work_as_without_the_run(command):
    import pty
    import shlex

    ours, theirs = pty.openpty()
    login = "import os; os.login_tty(os.dup(0)); os.execvp('bash', ['bash', '--norc', '-i'])"
    shell = subprocess.Popen([sys.executable, "-c", login], stdin=theirs, env={**os.environ, "HISTFILE": ""})
    os.close(theirs)

    def type_then_see(keys, expected):
        os.write(ours, keys.encode())
        seen = b""
        while expected.encode() not in seen:
            assert select.select([ours], [], [], 60)[0], seen
            seen += os.read(ours, 4096)

    try:
        program = f"exec(bytes.fromhex('{COUNTS_INTERRUPTS.encode().hex()}'))"
        type_then_see(shlex.join(command(program)) + "\n", "ready")
        type_then_see("\x03", "interrupted")
        type_then_see("\x1a", "Stopped")
        type_then_see("fg; echo status=$?\n", "fromhex")
        type_then_see("\n", "status=41")
    finally:
        os.close(ours)
        shell.wait(60)


def test_a_store_that_cannot_be_opened_stops_the_agent_and_says_why(command, tmp_path):
    (tmp_path / "store.db").write_text("not a database, " * 20)
    run = started(command(WAITS))
    assert run.wait(60) == 2
    assert "the proxy could not start" in run.communicate()[1]


@pytest.mark.parametrize("options", [("--config", "missing.toml"), ("--window", "lots")])
def test_a_bad_option_starts_nothing(command, options):
    done = subprocess.run(command("print('started')", *options), capture_output=True, text=True)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)


def test_the_agent_is_started_before_anything_heavy_is_loaded(command):
    spy = (
        "import json, subprocess, sys; from ctxbudget.cli import main\n"
        "def spy(*_, **__): print(json.dumps(list(sys.modules))); sys.exit()\n"
        "subprocess.Popen.__init__ = spy; main(['run', sys.executable])"
    )
    loaded = json.loads(subprocess.run([sys.executable, "-c", spy], capture_output=True, check=True).stdout)
    assert not {"aiohttp", "sqlalchemy", "genai_prices", "tiktoken", "ctxbudget.conversation"} & set(loaded)
