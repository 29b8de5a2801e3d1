"""Claude Code."""

import os
import re
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ctxbudget.harnesses.base import Harness
from ctxbudget.harnesses.conventions import Conventions, Marker, starting, tag
from ctxbudget.harnesses.folders import Logs, folder
from ctxbudget.harnesses.starting import (
    NETWORK,
    AgentLimits,
    CannotRoute,
    Launch,
    Start,
    is_on,
    merged,
    network_variables,
    parse_settings,
    read_settings,
    setting,
    table,
    whole_number,
)

API = "https://api.anthropic.com"

_SMALL_WINDOW = r"claude-(?:[23]|haiku-4|sonnet-4|opus-4(?!-[7-9]\b))"  # later models have 1M with no beta header
_COMPACTION_WINDOW, _BUFFER = 400_000, 33_000  # it compacts this far short of the smaller of its two windows
_MANAGED = {"darwin": "/Library/Application Support/ClaudeCode", "win32": r"C:\Program Files\ClaudeCode"}
_ROUTING = NETWORK + r"|ANTHROPIC_\w*BASE_URL|CLOUD_ML_REGION|CLAUDE_CODE_USE_(?:VERTEX|FOUNDRY)"
_SIGNED = ("BEDROCK", "MANTLE", "ANTHROPIC_AWS")


def limits(
    model: str, headers: Mapping[str, str], chosen: int | None = None, small: bool = False, compacts: bool = False
) -> AgentLimits:
    """`chosen` is the user's auto-compact window. `small` says that 1M is off, `compacts` that auto-compact is on."""
    if "claude" not in model:
        return AgentLimits(None, chosen and chosen - _BUFFER)
    extended = "context-1m" in headers.get("anthropic-beta", "")
    sub_agent = "x-claude-code-agent-id" in headers
    older = re.search(_SMALL_WINDOW, model)
    window = 200_000 if small or (older and not extended) else 1_000_000
    compacts_at = min(window, chosen or (window if older else _COMPACTION_WINDOW)) - _BUFFER
    # Refused by the provider, it summarises most of a window at a time, and gives up after two.
    return AgentLimits(window, compacts_at, 2 * window if compacts and not sub_agent else None)


def launch(start: Start) -> Launch:
    """Variables in settings files win over the environment, so ours go in `--settings`, which wins over both."""
    import json

    if start.has("--bg", "--background", "--tmux", "--cloud", "--desktop", "--remote-control", "--environment"):
        raise CannotRoute("this session would run outside this command")
    given = _given_settings(start)
    managed = _managed_settings()
    state = read_settings(Path(start.environment.get("CLAUDE_CONFIG_DIR") or start.home) / ".claude.json")
    settings = merged(*_file_settings(start, state), given, managed)
    variables = {**start.environment, **{name: str(value) for name, value in table(settings, "env").items()}}
    name, url = _endpoint(variables)
    if name in table(managed, "env"):
        raise CannotRoute(f"your organization's managed settings set {name}, which cannot be overridden")
    if variables.get("CLAUDE_CODE_CLIENT_CERT") and url.startswith("https"):
        raise CannotRoute("the proxy cannot present the client certificate in CLAUDE_CODE_CLIENT_CERT")
    ours = {name: start.route(url), **network_variables(variables)}
    ours["CLAUDE_CODE_DISABLE_AGENT_VIEW"] = "1"  # a session that it sent to its daemon would outlive the proxy
    if url.rstrip("/") == API and "ENABLE_TOOL_SEARCH" not in variables:
        ours["ENABLE_TOOL_SEARCH"] = "true"  # some versions turn it off behind any other host
    # A rule, since a working directory could be written to. Rules spell C:\ as //c/.
    folder = re.sub(r"^(\w):", lambda drive: f"/{drive[1].lower()}", start.cut.as_posix())
    rules = [*(setting(given, "permissions", "allow") or ()), f"Read(/{folder}/**)"]
    file = start.private / "settings.json"
    file.write_text(json.dumps(merged(given, {"env": ours, "permissions": {"allow": rules}})))
    arguments = list(start.arguments)
    for place, _ in reversed(list(start.options("--settings"))):
        del arguments[place]
    chosen = variables.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW") or start.option("--autocompact")
    chosen = re.sub(r"(?i)m$", "000k", str(chosen or settings.get("autoCompactWindow"))).lower().replace("k", "000")
    small = is_on(variables.get("CLAUDE_CODE_DISABLE_1M_CONTEXT"))
    own = partial(limits, chosen=max(size, 100_000) if (size := whole_number(chosen)) else None, small=small)
    compacts = settings.get("autoCompactEnabled", state.get("autoCompactEnabled", True))
    compacts = compacts and not any(is_on(variables.get(name)) for name in ("DISABLE_AUTO_COMPACT", "DISABLE_COMPACT"))
    return Launch([f"--settings={file}", *arguments], ours, partial(own, compacts=bool(compacts)))


def _endpoint(variables: Mapping[str, str]) -> tuple[str, str]:
    """The variable that names the base URL in use, and that URL."""
    if any(is_on(variables.get(f"CLAUDE_CODE_USE_{cloud}")) for cloud in _SIGNED):
        raise CannotRoute("requests to AWS are signed, so they cannot be changed on the way")
    name, default = "ANTHROPIC_BASE_URL", API
    if is_on(variables.get("CLAUDE_CODE_USE_FOUNDRY")):
        name = "ANTHROPIC_FOUNDRY_BASE_URL"
        if not variables.get(name):
            raise CannotRoute(f"set {name} in place of ANTHROPIC_FOUNDRY_RESOURCE")
    elif is_on(variables.get("CLAUDE_CODE_USE_VERTEX")):
        name, region = "ANTHROPIC_VERTEX_BASE_URL", variables.get("CLOUD_ML_REGION") or "us-east5"
        if not variables.get(name) and any(each.startswith("VERTEX_REGION_") for each in variables):
            raise CannotRoute("VERTEX_REGION_* gives each model a host of its own, and only one base URL can be set")
        hosts = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
        default = f"https://{hosts.get(region, f'{region}-aiplatform')}.googleapis.com/v1"
    return name, variables.get(name) or default


def _given_settings(start: Start) -> dict[str, Any]:
    given = start.option("--settings")
    if given is None or given.lstrip().startswith("{"):
        try:
            return parse_settings(given or "")
        except ValueError as error:
            raise CannotRoute(f"--settings cannot be read: {error}") from None
    if not (start.folder / given).exists():
        raise CannotRoute(f"--settings: there is no file {given}")
    return read_settings(start.folder / given)


def _managed_settings() -> dict[str, Any]:
    folder = Path(_MANAGED.get(sys.platform, "/etc/claude-code"))
    return merged(*map(read_settings, (folder / "managed-settings.json", *sorted(folder.glob("*.d/*.json")))))


def _file_settings(start: Start, state: dict[str, Any]) -> list[dict[str, Any]]:
    """The user's and the project's, weakest first."""
    own = start.environment.get("CLAUDE_CONFIG_DIR")
    user = Path(own or start.home / ".claude") / "settings.json"
    checkout = _main_checkout(start)
    files = [("user", user), ("project", start.folder / ".claude/settings.json")]
    files += [("local", folder / ".claude/settings.local.json") for folder in (start.folder, checkout)]
    sources = "" if start.has("--restricted") else start.option("--setting-sources")
    trusted = start.has("-p", "--print") or any(
        setting(state, "projects", folder.as_posix(), "hasTrustDialogAccepted")
        for folder in (checkout, start.folder, *start.folder.parents)
    )
    layers = [{"env": table(state, "env")}]
    for source, file in files:
        if sources is None or source in sources:
            layers.append(read_settings(file))
            if file != user and not trusted and any(re.fullmatch(_ROUTING, key) for key in table(layers[-1], "env")):
                raise CannotRoute(
                    f"{file} says where requests go, and the folder is not trusted yet; run claude here once"
                )
    return layers


def _main_checkout(start: Start) -> Path:
    """All the folders and work trees of a Git repository have the local settings of this one."""
    root = next((each for each in (start.folder, *start.folder.parents) if (each / ".git").exists()), start.folder)
    if (root / ".git").is_file():
        link = root / (root / ".git").read_text("utf-8", "replace").removeprefix("gitdir:").strip()
        root = link.resolve().parents[2] if link.parts[-3:-1] == (".git", "worktrees") else root
    owned = root.exists() and (sys.platform == "win32" or root.stat().st_uid == os.geteuid())
    return root if owned and root != start.home else start.folder


def logs() -> list[Logs]:
    if chosen := os.environ.get("CLAUDE_CONFIG_DIR", "").strip():
        homes = [chosen] if Path(chosen).is_dir() else chosen.split(",")  # users of ccusage list several
        return [Logs(folder("", home.strip()) / "projects") for home in homes if home.strip()]
    older = folder("XDG_CONFIG_HOME", "~/.config") / "claude"
    return [Logs(home / "projects") for home in (folder("", "~/.claude"), older)]


_REMINDER = "system-reminder"
_LOCAL_COMMANDS = "clear|compact|config|context|copy|cost|exit|help|ide|login|mcp|model|resume|status|usage"
_TYPED = "The user sent a new message while you were working:"
_REFUSED = r"The user doesn't want to (?:proceed|take)[^.]*\.|Permission for this tool use was denied\."

CONVENTIONS = Conventions(
    markers=(
        Marker(
            "user",
            _TYPED,
            rf"^(?:<{_REMINDER}>\n)?{_TYPED}(?P<body>.*?)"
            r"(?:\n\n(?:IMPORTANT: After completing|This is how Claude Code)[^\n]*\s*)?"
            rf"(?:</{_REMINDER}>|(?=^<{_REMINDER}>|^{_TYPED})|\Z)",
            "anywhere",
        ),
        tag("rules", _REMINDER, "anywhere", r"(?=.{0,600}?^Contents of (?P<name>[^\n]{1,300}?\.md)\b)"),
        tag("setup", _REMINDER, opening=r"\n(?P<name># Environment|The following (?:skills|deferred)|Available agent)"),
        tag("reminder", _REMINDER, "anywhere"),
        starting("skill", "Base directory for this skill: ", rest=r"(?P<name>[^\n]*)"),
        starting("summary", "This session is being continued from a previous conversation"),
        Marker("reminder", "Tool loaded.", r"\ATool loaded\.\s*\Z"),
        Marker(
            "answered",
            " answered",
            r"\A(?:User has answered your questions|Your questions have been answered): ",
            "result",
        ),
        Marker(
            "approval",
            " approved ",
            r"\A(?:User has|The user) approved (?:your|the|exiting) plan(?: mode)?\.",
            "result",
        ),
        Marker("reminder", "You can now continue", r"\. You can now continue with [\w' ]+ answers in mind\.", "result"),
        tag("user", "command-name", opening=f"(?!/(?:{_LOCAL_COMMANDS})<)"),
        tag("user", "command-args"),
        *(tag("reminder", name) for name in ("command-message", "command-name", "local-command-caveat", r"ide_\w+")),
        *(tag("output", name) for name in (r"local-command-std\w+", r"bash-std\w+")),
        Marker(
            "output", "<task-notification>", r"^<task-notification>.*?(?:</task-notification>(?:\nFull [^\n]*)?|\Z)"
        ),
        Marker("refusal", "The ", rf"\A(?P<body>{_REFUSED}).*?(?:(?=user said:)|(?=^<{_REMINDER}>)|\Z)", "result"),
        Marker(
            "user",
            "The tool use was rejected",
            rf"\A(?:{_REFUSED})[^\n]*?(?P<passage>user said:(?P<body>.*?))(?=^<{_REMINDER}>|\Z)",
            "result",
        ),
        Marker(
            "done",
            "The file ",
            r"\AThe file [^\n]+ has been (?P<body>updated)(?: successfully)?\.[^\n]*",
            "result",
        ),
        Marker(
            "plan",
            "User has approved",
            rf"\AUser has approved.*?^(?P<passage>## Approved Plan[^\n]*\n(?P<body>.*?))(?=^<{_REMINDER}>|\Z)",
            "result",
        ),
        Marker("done", "File created", r"\AFile (?P<body>created) successfully at: [^\n]*", "result"),
        Marker(
            "stub",
            "nchanged since",
            r'\A(?:\{"\w+": ?")?(?:Wasted call[^\n]{0,9})?\[?[Ff]ile (?:[^\n]{1,300} )?unchanged since [^\n]*',
            "result",
        ),
    ),
    tools={
        "Read": "read",
        "Grep": "search",
        "Glob": "search",
        "ToolSearch": "search",
        "Edit": "edit",
        "MultiEdit": "edit",
        "Write": "edit",
        "NotebookEdit": "edit",
        "Bash": "run",
        "AskUserQuestion": "ask",
        "ExitPlanMode": "plan",
        "TodoWrite": "todo",
        "TaskCreate": "task",
        "TaskUpdate": "task",
        "Skill": "skill",
        "Agent": "delegate",
        "Task": "delegate",
    },
)

HARNESS = Harness(
    name="claude-code",
    title="Claude Code",
    logs=logs,
    commands=("claude", "@anthropic-ai/claude-code"),
    chores=("auth", "doctor", "install", "mcp", "plugin", "plugins", "setup-token", "update", "upgrade"),
    launch=launch,
    user_agent=r"claude-cli/",
    limits=limits,
    session_headers=("x-claude-code-session-id", "x-claude-code-agent-id"),
    conventions=CONVENTIONS,
)
