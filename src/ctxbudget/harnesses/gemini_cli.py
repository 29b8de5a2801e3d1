"""Gemini CLI."""

import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ctxbudget.harnesses.base import Harness
from ctxbudget.harnesses.conventions import Conventions, Marker, tag
from ctxbudget.harnesses.folders import Logs, folder
from ctxbudget.harnesses.starting import (
    AgentLimits,
    CannotRoute,
    Launch,
    Start,
    is_on,
    merged,
    preloaded,
    read_settings,
    setting,
)


def limits(model: str, headers: Mapping[str, str], threshold: float = 0.5) -> AgentLimits:
    window = 256_000 if "gemma" in model else 1_048_576
    return AgentLimits(window, int(window * threshold))


def launch(start: Start) -> Launch:
    home = Path(start.environment.get("GEMINI_CLI_HOME") or start.home)
    settings = merged(*(read_settings(folder / ".gemini/settings.json") for folder in (home, start.folder)))
    sign_in = setting(settings, "security", "auth", "selectedType")
    if sign_in in ("oauth-personal", "compute-default-credentials", "cloud-shell") or (
        not sign_in and is_on(start.environment.get("GOOGLE_GENAI_USE_GCA"))
    ):
        raise CannotRoute("a Google sign-in uses the Code Assist API, which is not fitted; use an API key or Vertex AI")
    refuse_container(start, "GEMINI_SANDBOX", settings)
    threshold = setting(settings, "model", "compressionThreshold")
    own = partial(limits, threshold=threshold) if isinstance(threshold, float | int) else None
    variables = preloaded(start, r"/gemini-cli/|/gemini(\.[cm]?js)?$") | _trusting_cut(start, home)
    # It reads only in its workspace. The first name keeps the files out of its prompt, the second out of its searches.
    arguments = [f"--include-directories={start.cut}", *start.arguments]
    return Launch(arguments, variables, own, cut=start.cut / "dist" / ".hg")


def _trusting_cut(start: Start, home: Path) -> dict[str, str]:
    """A copy of the user's trusted folders with ours added, or Gemini CLI would ask about ours at every start."""
    import json

    variable = "GEMINI_CLI_TRUSTED_FOLDERS_PATH"
    rules = read_settings(Path(start.environment.get(variable) or home / ".gemini/trustedFolders.json"))
    decided = (Path(path).parent if rule == "TRUST_PARENT" else Path(path) for path, rule in rules.items())
    if not (
        any(map(start.folder.is_relative_to, decided)) or is_on(start.environment.get("GEMINI_CLI_TRUST_WORKSPACE"))
    ):
        return {}  # it is about to ask about the project, and must save the answer in the user's own file
    copy = start.private / "trustedFolders.json"
    copy.write_text(json.dumps({**rules, str(start.cut): "TRUST_FOLDER"}))
    return {variable: str(copy)}


def refuse_container(start: Start, variable: str, settings: Mapping[str, Any]) -> None:
    """The sandbox of Gemini CLI, and of Qwen Code, is a container everywhere but on macOS."""
    chosen = setting(settings, "tools", "sandbox")
    if isinstance(chosen, dict):
        chosen = chosen.get("enabled") and (chosen.get("command") or True)
    chosen = start.environment.get(variable) or start.has("-s", "--sandbox") or chosen
    if str(chosen).lower() in ("none", "false", "0", "sandbox-exec") or (is_on(chosen) and sys.platform == "darwin"):
        return
    raise CannotRoute("the sandbox is a container, from which the proxy cannot be reached")


def logs() -> list[Logs]:
    return [Logs(folder("GEMINI_CLI_HOME") / ".gemini/tmp", "*/chats")]


CONVENTIONS = Conventions(
    markers=(
        Marker(
            "rules",
            "<loaded_context>",
            r"\A<session_context>(?>.*?<(?P<name>loaded_context)>)(?P<body>.*)</loaded_context>\s*</session_context>",
        ),
        tag("setup", "session_context"),
        tag("reminder", "hook_context", "anywhere"),
        tag("summary", "state_snapshot"),
        Marker("reminder", "untrusted_context>", r"^</?untrusted_context>$", "result"),
        Marker("reminder", "Process Group PGID", r"^Process Group PGID: \d+$", "result"),
        Marker(
            "refusal", "[Operation Cancelled]", r"\A(?:error: )?\[Operation Cancelled\] Reason: User[^\n]*", "result"
        ),
        Marker("approval", "Plan approved.", r"\APlan approved\.", "result"),
        Marker("refusal", "Plan rejected.", r"\APlan rejected\.", "result"),
        Marker(
            "user",
            "Plan rejected.",
            r"\APlan rejected\.(?P<passage> User feedback:(?P<body>.*))\n\nThe plan is",
            "result",
        ),
        Marker("done", "Successfully ", r"\ASuccessfully (?P<body>modified|created|overwrote) [^\n]*", "result"),
    ),
    tools={
        "read_file": "read",
        "grep_search": "search",
        "replace": "edit",
        "write_file": "edit",
        "run_shell_command": "run",
        "ask_user": "ask",
        "exit_plan_mode": "plan",
        "write_todos": "todo",
        "activate_skill": "skill",
    },
)

HARNESS = Harness(
    name="gemini-cli",
    title="Gemini CLI",
    logs=logs,
    commands=("gemini", "@google/gemini-cli"),
    chores=("extension", "extensions", "gemma", "hook", "hooks", "mcp", "skill", "skills"),
    launch=launch,
    user_agent=r"GeminiCLI",
    limits=limits,
    conventions=CONVENTIONS,
)
