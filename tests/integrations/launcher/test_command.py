"""Where each agent is sent, as computed from its settings. Nothing is started, and nothing is sent."""

import inspect
import json
import os
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import pytest

from ctxbudget.cli.run import run
from ctxbudget.cli.serve import serve
from ctxbudget.errors import ConfigError
from ctxbudget.harnesses import recognise
from ctxbudget.harnesses.starting import AgentLimits, CannotRoute
from ctxbudget.integrations.launcher.addresses import Addresses
from ctxbudget.integrations.launcher.command import find_agent, routed
from ctxbudget.integrations.launcher.serving import router

GATEWAY = "https://gateway.example:8443/team"
GOOGLE_SIGN_IN = '// mine\n{"security": {"auth": {"selectedType": "oauth-personal"}}}'
CODEX_GATEWAY = f'model_provider = "mine"\n[model_providers.mine]\nname = "Mine"\nbase_url = "{GATEWAY}"\n'


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts from an empty home and project, with these files in them."""
    for name in ("home", "project", "private"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    monkeypatch.setattr("ctxbudget.integrations.launcher.command.find_program", lambda name, path: name)

    def start(command, files=(), agent=None, **environment):
        for name, content in dict(files).items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        found = find_agent(command.split() if isinstance(command, str) else command, agent, environment)
        return routed(found, Addresses(1), tmp_path / "private", tmp_path / "cut")

    return start


def upstream(address):
    _, _, _, _, scheme, rest = address.strip('"').split("/", 5)
    return f"{scheme}://{unquote(rest)}"


def claude_settings(launch):
    (option,) = [word for word in launch.command if word.startswith("--settings")]
    return json.loads(Path(option.partition("=")[2]).read_text())


def codex_override(launch):
    key, _, address = next(word for word in launch.command if "127.0.0.1:1/" in word).partition("=")
    return key, upstream(address)


def test_claude_code_goes_to_anthropic_by_default_and_keeps_tool_search(start):
    variables = claude_settings(start("claude"))["env"]
    assert upstream(variables["ANTHROPIC_BASE_URL"]) == "https://api.anthropic.com"
    assert variables["ENABLE_TOOL_SEARCH"] == "true"


@pytest.mark.parametrize("environment", [{"ENABLE_TOOL_SEARCH": "false"}, {"ANTHROPIC_BASE_URL": GATEWAY}])
def test_tool_search_is_not_turned_on_where_it_was_not(start, environment):
    assert "ENABLE_TOOL_SEARCH" not in claude_settings(start("claude", **environment))["env"]


@pytest.mark.parametrize(
    "file", ["home/.claude/settings.json", "project/.claude/settings.json", "project/.claude/settings.local.json"]
)
def test_claude_code_s_settings_win_over_the_environment(start, file):
    launch = start("claude -p hi", {file: {"env": {"ANTHROPIC_BASE_URL": GATEWAY}}}, ANTHROPIC_BASE_URL="http://other")
    assert upstream(claude_settings(launch)["env"]["ANTHROPIC_BASE_URL"]) == GATEWAY


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize("folder", ["project/deep/inside", "tree"])
def test_claude_code_s_local_settings_are_those_of_the_repository_s_main_checkout(start, tmp_path, monkeypatch, folder):
    for words in ("init", "-c user.name=a -c user.email=a@b commit --allow-empty -m a", "worktree add ../tree"):
        subprocess.run(["git", *words.split()], check=True, capture_output=True)
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(tmp_path / folder)
    files = {
        "project/.claude/settings.local.json": {"env": {"ANTHROPIC_BASE_URL": GATEWAY}},
        f"{folder}/.claude/settings.local.json": {"env": {"ANTHROPIC_BASE_URL": "http://other"}},
        "home/.claude.json": {"projects": {(tmp_path / "project").as_posix(): {"hasTrustDialogAccepted": True}}},
    }
    assert upstream(start("claude", files).environment["ANTHROPIC_BASE_URL"]) == GATEWAY


def test_claude_code_cannot_move_a_session_to_a_daemon_that_outlives_the_run(start):
    assert claude_settings(start("claude"))["env"]["CLAUDE_CODE_DISABLE_AGENT_VIEW"] == "1"


def test_a_project_that_is_not_trusted_cannot_choose_where_the_key_goes(start):
    files = {"project/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": GATEWAY}}}
    with pytest.raises(CannotRoute, match="not trusted"):
        start("claude", files)
    trust = {"projects": {Path.cwd().as_posix(): {"hasTrustDialogAccepted": True}}}
    assert upstream(start("claude", {"home/.claude.json": trust}).environment["ANTHROPIC_BASE_URL"]) == GATEWAY


def test_an_http_proxy_in_claude_code_s_settings_is_used_for_the_upstream_alone(start):
    launch = start("claude", {"home/.claude/settings.json": {"env": {"HTTP_PROXY": "http://corp:3128"}}})
    assert launch.environment["HTTP_PROXY"] == "http://corp:3128"
    assert claude_settings(launch)["env"]["NO_PROXY"] == "127.0.0.1"


def test_the_user_s_own_settings_option_is_carried_on(start):
    own = {"model": "opus", "env": {"ANTHROPIC_BASE_URL": GATEWAY, "A": "b"}, "permissions": {"allow": ["Edit"]}}
    launch = start(["claude", "--settings", json.dumps(own), "hello"])
    settings = claude_settings(launch)
    assert (settings["model"], settings["env"]["A"], launch.command[2:]) == ("opus", "b", ["hello"])
    assert upstream(settings["env"]["ANTHROPIC_BASE_URL"]) == GATEWAY
    assert settings["permissions"]["allow"][0] == "Edit"


def test_claude_code_on_vertex_goes_to_its_region(start):
    launch = start("claude", CLAUDE_CODE_USE_VERTEX="1", CLOUD_ML_REGION="europe-west1")
    assert (
        upstream(launch.environment["ANTHROPIC_VERTEX_BASE_URL"]) == "https://europe-west1-aiplatform.googleapis.com/v1"
    )


@pytest.mark.parametrize(
    ("command", "files", "expected"),
    [
        ("codex", {"auth.json": {"OPENAI_API_KEY": "k"}}, ("openai_base_url", "https://api.openai.com/v1")),
        (
            "codex",
            {"auth.json": {"auth_mode": "chatgpt"}},
            ("openai_base_url", "https://chatgpt.com/backend-api/codex"),
        ),
        ("codex", {"config.toml": f'openai_base_url = "{GATEWAY}"'}, ("openai_base_url", GATEWAY)),
        ("codex", {"config.toml": CODEX_GATEWAY}, ("model_providers.mine.base_url", GATEWAY)),
        ("codex -p work", {"work.config.toml": CODEX_GATEWAY}, ("model_providers.mine.base_url", GATEWAY)),
        (
            "codex exec -c model_providers.mine.base_url=http://other/v1 hi",
            {"config.toml": CODEX_GATEWAY},
            ("model_providers.mine.base_url", "http://other/v1"),
        ),
    ],
)
def test_codex_goes_where_its_provider_and_sign_in_say(start, command, files, expected):
    assert codex_override(start(command, {f"home/.codex/{name}": files[name] for name in files})) == expected


def test_codex_s_other_providers_are_routed_too_since_a_resumed_session_may_use_one(start):
    others = '[model_providers.old]\nname = "Old"\nbase_url = "http://old/v1"\n'
    others += '[model_providers.broken]\nname = "Broken"\nbase_url = "soon"\n'
    files = {"home/.codex/config.toml": CODEX_GATEWAY + others, "home/.codex/auth.json": {"OPENAI_API_KEY": "k"}}
    overrides = dict(word.split("=", 1) for word in start("codex resume", files).command if "base_url=" in word)
    assert {key: upstream(address) for key, address in overrides.items()} == {
        "model_providers.mine.base_url": GATEWAY,
        "model_providers.old.base_url": "http://old/v1",
        "openai_base_url": "https://api.openai.com/v1",
    }


def test_a_project_cannot_choose_codex_s_endpoint_but_may_set_its_window(start):
    project = 'openai_base_url = "http://other"\nmodel_context_window = 100000'
    launch = start("codex exec hi", {"project/.codex/config.toml": project}, CODEX_API_KEY="k")
    assert codex_override(launch)[1] == "https://api.openai.com/v1"
    assert launch.limits("any", {}) == AgentLimits(95_000, 90_000, 244_800)


def test_codex_s_own_list_of_models_gives_the_window(start):
    files = {"home/.codex/models_cache.json": {"models": [{"slug": "new", "context_window": 400_000}]}}
    launch = start("codex exec -c model_auto_compact_token_limit=99000 hi", files, CODEX_API_KEY="k")
    assert launch.limits("new", {}) == AgentLimits(380_000, 99_000, 360_000)


@pytest.mark.parametrize(
    ("agent", "model", "beta", "expected"),
    [
        ("codex_exec/0.177.4 (Debian)", "gpt-6.3-astra", "", (258_400, 244_800)),
        ("claude-cli/2.1.358 (external)", "claude-sonnet-4-6", "", (200_000, 167_000)),
        ("claude-cli/2.1.358 (external)", "claude-opus-4-20250514", "", (200_000, 167_000)),
        ("claude-cli/2.1.358 (external)", "claude-sonnet-4-6", "context-1m-2025-08-07", (1_000_000, 967_000)),
        ("claude-cli/2.1.358 (external)", "claude-opus-5-6", "", (1_000_000, 367_000)),
        ("claude-cli/2.1.358 (external)", "glm-5", "", (None, None)),
        ("GeminiCLI-tui/0.72.0/gemini-2.5-pro", "gemini-2.5-pro", "", (1_048_576, 524_288)),
    ],
)
def test_a_request_tells_its_agent_s_limits(agent, model, beta, expected):
    headers = {"user-agent": agent, "anthropic-beta": beta}
    assert recognise(headers).limits(model, headers) == AgentLimits(*expected)


@pytest.mark.parametrize(
    ("command", "files", "environment", "cause"),
    [
        ("claude", {}, {"CLAUDE_CODE_USE_BEDROCK": "1"}, "signed"),
        ("claude", {}, {"CLAUDE_CODE_CLIENT_CERT": "me.pem"}, "client certificate"),
        ("claude --bg hi", {}, {}, "outside this command"),
        ("claude", {"home/.claude/settings.json": '{"env": '}, {}, "settings.json cannot be read"),
        ("claude", {}, {"ANTHROPIC_BASE_URL": "gateway.example"}, "not an http"),
        ("claude", {}, {"ANTHROPIC_BASE_URL": "https://me:hunter2@gateway.example"}, "password"),
        ("codex", {}, {}, "codex login"),
        ("codex", {"home/.codex/.env": "OPENAI_PROJECT=proj_7\nOPENAI_ORGANIZATION=org_7"}, {}, "export one of them"),
        ("codex --remote ws://localhost:1", {}, {}, "outside this command"),
        ("gemini", {"home/.gemini/settings.json": GOOGLE_SIGN_IN}, {}, "Google sign-in"),
        ("qwen", {}, {"QWEN_SANDBOX": "docker"}, "container"),
        ("opencode attach http://localhost:1", {}, {}, "outside this command"),
        ("copilot", {}, {}, "GitHub sign-in"),
        ("python", {"project/.env": f"OPENAI_BASE_URL={GATEWAY}"}, {}, "export it"),
    ],
)
def test_an_agent_that_cannot_be_routed_is_refused_with_the_cause(start, command, files, environment, cause):
    with pytest.raises(CannotRoute, match=f"^cannot route .*{cause}") as refusal:
        start(command, files, **environment)
    assert "hunter2" not in str(refusal.value)


def test_gemini_cli_trusts_the_cut_text_once_the_user_has_decided_on_the_project(start, tmp_path):
    assert "GEMINI_CLI_TRUSTED_FOLDERS_PATH" not in start("gemini").environment
    own = {str(tmp_path / "project"): "DO_NOT_TRUST"}
    copy = start("gemini", {"home/.gemini/trustedFolders.json": own}).environment["GEMINI_CLI_TRUSTED_FOLDERS_PATH"]
    assert json.loads(Path(copy).read_text()) == own | {str(tmp_path / "cut"): "TRUST_FOLDER"}


def test_any_other_program_gets_the_usual_variables(start):
    variables = start("aider", OPENAI_API_BASE=GATEWAY).environment
    assert upstream(variables["OPENAI_API_BASE"]) == GATEWAY
    assert "OPENAI_BASE_URL" not in variables  # it would win over the user's, and take the key to OpenAI
    assert upstream(variables["ANTHROPIC_BASE_URL"]) == "https://api.anthropic.com"


@pytest.mark.parametrize(
    ("command", "agent"),
    [
        ("npx -y @github/copilot@latest", None),
        ("/opt/bin/copilot.cmd", None),
        ("env A=b copilot", None),
        ("timeout -s KILL 1.5m nice -n 5 pnpm dlx @github/copilot", None),
        ("npx -p @github/copilot copilot", None),
        ("my", "copilot"),
        ("secrets run -- copilot", "copilot"),
    ],
)
def test_an_agent_is_known_however_it_is_started(start, command, agent):
    launch = start(command, agent=agent, COPILOT_PROVIDER_BASE_URL=GATEWAY)
    assert upstream(launch.environment["COPILOT_PROVIDER_BASE_URL"]) == GATEWAY
    assert launch.command[-1].startswith("--add-dir")


@pytest.mark.parametrize("command", ["timeout 60 python plot.py --constant pi", "pnpm test codex", "nice"])
def test_an_argument_that_is_an_agent_s_name_is_left_alone(start, command):
    assert start(command).command == command.split()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("env ANTHROPIC_BASE_URL=http://other python app.py", "http://other"),
        ("timeout 9 env -- ANTHROPIC_BASE_URL=http://other claude", "http://other"),
        ("env -u ANTHROPIC_BASE_URL claude", "https://api.anthropic.com"),
        ("env -i claude", "https://api.anthropic.com"),
        ("env HOME=../work USERPROFILE=../work claude", "http://work"),
    ],
)
def test_the_endpoint_is_the_one_that_env_leaves(start, command, expected):
    files = {"work/.claude/settings.json": {"env": {"ANTHROPIC_BASE_URL": "http://work"}}}
    launch = start(command, files, ANTHROPIC_BASE_URL=GATEWAY)
    assert upstream(launch.environment["ANTHROPIC_BASE_URL"]) == expected
    assert "env" not in launch.command


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        (["cluade"], "did you mean claude"),
        (["claude -p hi"], "without quotes"),
        (["app.py"], "give ./app.py"),
        (["env", "-C", "elsewhere", "claude"], "before ctxbudget"),
    ],
)
def test_a_mistyped_command_is_told_what_to_change(tmp_path, monkeypatch, command, advice):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").touch()
    with pytest.raises(ConfigError, match=advice):
        find_agent(command)


def test_an_unknown_agent_name_lists_the_known(start):
    with pytest.raises(ConfigError, match="claude-code, codex"):
        start("my", agent="cursor")


def test_the_user_s_node_options_and_opencode_configuration_are_kept(start):
    assert (
        start("gemini", NODE_OPTIONS="--no-warnings").environment["NODE_OPTIONS"].startswith("--no-warnings --require")
    )
    launch = start("opencode", OPENCODE_CONFIG_CONTENT='{"model": "a/b", "plugin": ["mine"]}')
    config = json.loads(launch.environment["OPENCODE_CONFIG_CONTENT"])
    assert (config["model"], config["plugin"][0], len(config["plugin"])) == ("a/b", "mine", 2)


def test_the_proxy_and_not_the_agent_goes_through_the_user_s_http_proxy(start, monkeypatch):
    assert start("aider", HTTPS_PROXY="http://corp:3128", NO_PROXY="in").environment["no_proxy"] == "in,127.0.0.1"
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("https_proxy", "corp:3128")
    monkeypatch.setenv("no_proxy", "inside.example")
    addresses = Addresses(1)
    paths = [addresses.route(f"https://{host}.example").partition(":1")[2] for host in ("outside", "inside")]
    assert [router(addresses)(path)[0].through for path in paths] == ["http://corp:3128", None]


def test_only_the_run_s_own_addresses_lead_anywhere():
    addresses = Addresses(1)
    route, path = router(addresses), addresses.route(GATEWAY).partition(":1")[2]
    other = path.replace("gateway", "other")
    assert route(f"{path}/models")[1] == "/team/models"
    assert (
        route("/" + "0" * 32 + path[33:]) is route(f"{path}/_ctxbudget/metrics") is route(f"{other}/responses") is None
    )
    addresses.route_any()
    assert route(f"{other}/responses")[0].origin == "https://other.example:8443"
    assert route(f"{other}/anything/else") is None


def test_run_has_every_option_of_serve_but_those_of_its_address():
    only_serve = inspect.signature(serve).parameters.keys() - inspect.signature(run).parameters.keys()
    assert only_serve == {"upstream", "host", "port", "allow_host"}
