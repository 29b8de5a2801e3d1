"""Codex."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from ctxbudget.harnesses.base import Harness
from ctxbudget.harnesses.conventions import Conventions, Marker, starting, tag
from ctxbudget.harnesses.folders import Logs, folder
from ctxbudget.harnesses.starting import (
    AgentLimits,
    CannotRoute,
    Launch,
    Start,
    merged,
    read_settings,
    setting,
    table,
    variables_in,
    whole_number,
)

API, CHATGPT = "https://api.openai.com/v1", "https://chatgpt.com/backend-api/codex"

_WINDOW = 272_000  # what its catalog gives most models, and what it assumes for one that is not listed
_WINDOWS = {
    "gpt-6.2-sol": 500_000,
    "gpt-6.1-sol": 500_000,
    "gpt-6.1-terra": 500_000,
    "gpt-daybreak-red-latest": 372_000,
}
_LONG = r"gpt-(?:5\.[6-9]|[6-9]|daybreak-blue)"  # models that take more than Codex gives them
_LOCAL_PORTS = {"ollama": "11434", "lmstudio": "1234"}
_SYSTEM = Path("/etc/codex")
# Codex takes a base URL only as an argument, but can take a header from a variable.
_SECRET = "CTXBUDGET_SECRET"
_CARRIERS = ("OPENAI_PROJECT", "OPENAI_ORGANIZATION")  # its built-in provider takes no new header, but sends these


def limits(
    model: str, headers: Mapping[str, str], config: Mapping[str, Any] | None = None, catalog: Mapping[str, Any] = {}
) -> AgentLimits:
    """Codex uses 95% of a model's window and compacts at 90%. `config` and `catalog` are known under `run`."""
    entry = table(catalog, model)
    listed = whole_number(entry.get("context_window")) or _WINDOWS.get(model, _WINDOW)
    most = whole_number(entry.get("max_context_window")) or (872_000 if re.match(_LONG, model) else listed)
    known, config = config is not None, config or {}
    chosen = whole_number(config.get("model_context_window"))
    size = min(chosen, whole_number(entry.get("max_context_window")) or chosen) if chosen else listed
    limit = whole_number(config.get("model_auto_compact_token_limit") or entry.get("auto_compact_token_limit"))
    window = size * (whole_number(entry.get("effective_context_window_percent")) or 95) // 100
    # Its request to compact holds the whole history, which the model must therefore take.
    return AgentLimits(window, min(limit or size, size * 9 // 10), max(most, size) * 9 // 10 if known else None)


def launch(start: Start) -> Launch:
    """Providers keep their names, which sessions are saved under, and only their base URLs are overridden."""
    if start.has("--remote", "--cloud") or start.arguments[:1] in (("cloud",), ("agents",), ("queue",)):
        raise CannotRoute("this session would run outside this command")
    home = Path(start.environment.get("CODEX_HOME") or start.home / ".codex")
    managed = read_settings(_SYSTEM / "managed_config.toml")
    config = _config(start, home)
    if managed.keys() & {"model_provider", "model_providers", "openai_base_url"}:
        raise CannotRoute(f"{_SYSTEM / 'managed_config.toml'} sets the provider, which cannot be overridden")
    name = str(config.get("model_provider") or "openai")
    if start.has("--oss"):
        name = start.option("--local-provider") or config.get("oss_provider") or ""
        if not name:
            raise CannotRoute("with --oss, give --local-provider too")
    variables, overrides = {_SECRET: start.secret}, []
    if name in _LOCAL_PORTS:
        port = start.environment.get("CODEX_OSS_PORT") or _LOCAL_PORTS[name]
        url = start.environment.get("CODEX_OSS_BASE_URL") or f"http://localhost:{port}/v1"
        variables["CODEX_OSS_BASE_URL"] = start.route(url)
    else:
        overrides = _overrides(start, home, config, name)
    # A resumed session goes back to the provider that it began with.
    for other in sorted({"openai", *table(config, "model_providers")} - {name, *_LOCAL_PORTS}):
        with suppress(CannotRoute):
            overrides += [] if "." in other else _overrides(start, home, config, other)
    if any(word.startswith("openai_base_url=") for word in overrides):
        carrier = _carrier(home)
        variables[carrier] = start.secret + start.environment.get(carrier, "").strip()
    # A subcommand's own -c options replace those before it, so ours go beside the user's last.
    at = max((place.stop for place, _ in start.options("-c", "--config")), default=0)
    models = read_settings(home / str(config.get("model_catalog_json") or "models_cache.json")).get("models") or ()
    own = partial(limits, config=config, catalog={setting(entry, "slug"): entry for entry in models})
    return Launch([*start.arguments[:at], *overrides, *start.arguments[at:]], variables, own)


def _overrides(start: Start, home: Path, config: Mapping[str, Any], name: str) -> list[str]:
    """The `-c` options that put one provider behind the proxy."""
    import json

    if name == "openai":
        carrier = _carrier(home)
        url = config.get("openai_base_url") or _default_url(start, home, config)
        own = setting(config, "shell_environment_policy", "set", carrier) or start.environment.get(carrier, "")
        for_commands = f"shell_environment_policy.set.{carrier}={json.dumps(own)}"
        return ["-c", f"openai_base_url={json.dumps(start.route_signed(url))}", "-c", for_commands]
    provider = table(config, "model_providers", name)
    if "bedrock" in name and not provider.get("env_key"):
        raise CannotRoute("requests to AWS are signed, so they cannot be changed on the way")
    if not provider.get("name"):
        raise CannotRoute(f"{name} is not a provider that you have set up, with a name, under model_providers")
    url = provider.get("base_url") or (
        _default_url(start, home, config) if provider.get("requires_openai_auth") else API
    )
    address, header = json.dumps(start.route_signed(url)), f'x-ctxbudget-secret="{_SECRET}"'
    if "." in name:  # a path is split at every dot
        return ["-c", f"model_providers={{{json.dumps(name)}={{base_url={address},env_http_headers={{{header}}}}}}}"]
    return [
        "-c",
        f"model_providers.{name}.base_url={address}",
        "-c",
        f"model_providers.{name}.env_http_headers.{header}",
    ]


def _carrier(home: Path) -> str:
    """The variable that takes the secret for the built-in provider. Codex's own .env file would replace our value."""
    taken = variables_in(home / ".env")
    if not (free := [name for name in _CARRIERS if name not in taken]):
        raise CannotRoute(f"{home / '.env'} sets both {' and '.join(_CARRIERS)}; export one of them instead")
    return free[0]


def _config(start: Start, home: Path) -> dict[str, Any]:
    import tomllib

    layers = [read_settings(_SYSTEM / "config.toml")]
    if not start.has("--ignore-user-config"):
        layers.append(read_settings(home / "config.toml"))
    if profile := start.option("-p", "--profile") or merged(*layers).get("profile"):
        layers += [table(merged(*layers), "profiles", profile), read_settings(home / f"{profile}.config.toml")]
    # A project may set its sizes. Codex does not let it choose where the user's key goes.
    project = read_settings(start.folder / (start.option("-C", "--cd") or "") / ".codex/config.toml")
    layers.append(
        {key: project[key] for key in ("model_context_window", "model_auto_compact_token_limit") if key in project}
    )
    for _, override in start.options("-c", "--config"):
        path, _, text = override.partition("=")
        try:
            value = tomllib.loads(f"value = {text}")["value"]
        except ValueError:
            value = text.strip().strip("\"'")
        for key in reversed(path.strip().split(".")):
            value = {key: value}
        layers.append(value)
    return merged(*layers)


def _default_url(start: Start, home: Path, config: Mapping[str, Any]) -> str:
    """OpenAI's API for a key, and ChatGPT's for that sign-in."""
    if start.environment.get("CODEX_API_KEY") and {"exec", "e", "review"} & set(start.arguments):
        return API
    if config.get("cli_auth_credentials_store") in ("keyring", "auto"):
        import subprocess

        from ctxbudget.harnesses.programs import startable

        asked = subprocess.run(
            startable([*start.program, "login", "status"]), capture_output=True, env=start.environment
        )
        mode = "" if asked.returncode else "apikey" if b"API key" in asked.stdout + asked.stderr else "chatgpt"
    else:
        saved = read_settings(home / "auth.json")
        mode = saved.get("auth_mode") or ("apikey" if saved.get("OPENAI_API_KEY") else "chatgpt" if saved else "")
    if not (mode or start.environment.get("CODEX_ACCESS_TOKEN")):
        raise CannotRoute("Codex is not signed in, and the endpoint depends on the sign-in; run codex login first")
    return API if mode.lower() == "apikey" else CHATGPT


def logs() -> list[Logs]:
    return [Logs(folder("CODEX_HOME", "~/.codex") / name) for name in ("sessions", "archived_sessions")]


CONVENTIONS = Conventions(
    markers=(
        Marker("rules", "# AGENTS.md", r"^# (?P<name>AGENTS\.md instructions[^\n]*).*?(?:</INSTRUCTIONS>|\Z)"),
        tag("rules", "user_instructions"),
        Marker("setup", "<environment_context>", r"\A<(?P<name>environment_context)>\s*(?P<body><cwd>[^\n]*)?.*"),
        tag("skill", "skill", opening=r"\s*<name>(?P<name>[^<\n]*)"),
        starting("summary", "Another language model started to solve this problem"),
        *(tag("output", name) for name in ("user_shell_command", "subagent_notification")),
        Marker("output", "<turn_aborted>", r"\A<turn_aborted>\s*(?P<body>[^.<]*).*"),
        Marker(
            "reminder",
            "Wall time",
            r"\A(?:Script completed\n|(?:Command: .{0,9000}?\n)?Chunk ID: \w+\n)?Wall time[^\n]*\n",
            "result",
        ),
        Marker("reminder", "exited with code 0", r"^Process exited with code 0\n(?=Original token count)", "result"),
        Marker(
            "reminder",
            "Original token count",
            r"^Original token count: \d+\nOutput:\n(?:Total output lines: \d+\n)?",
            "result",
        ),
        Marker("reminder", "Wall time", r"(?<=seconds\n)Output:\n", "result"),
        Marker("refusal", "rejected by user", r"\A[\w ]{0,30}rejected by user\Z", "result"),
        Marker("done", "Success. Updated", r"\A(?P<body>Success)\. Updated the following files:.*", "result"),
    ),
    tools={
        "exec": "run",
        "exec_command": "run",
        "shell": "run",
        "shell_command": "run",
        "apply_patch": "edit",
        "request_user_input": "ask",
        "update_plan": "todo",
        "wait_agent": "delegate",
    },
    commands=(r"""\bcmd["']?\s*:\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|`([^`]*)`)""",),
)

HARNESS = Harness(
    name="codex",
    title="Codex",
    logs=logs,
    commands=("codex", "@openai/codex"),
    chores=("completion", "doctor", "features", "help", "login", "logout", "mcp", "plugin", "update"),
    launch=launch,
    user_agent=r"(?i:codex)[\w -]*/",
    limits=limits,
    session_headers=("session-id", "thread-id"),
    conventions=CONVENTIONS,
)
