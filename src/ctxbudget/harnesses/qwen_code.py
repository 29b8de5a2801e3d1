"""Qwen Code."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ctxbudget.harnesses.base import Harness
from ctxbudget.harnesses.conventions import Conventions, Marker, starting
from ctxbudget.harnesses.folders import Logs, folder
from ctxbudget.harnesses.gemini_cli import refuse_container
from ctxbudget.harnesses.starting import (
    AgentLimits,
    Launch,
    Start,
    by_name,
    merged,
    preloaded,
    read_settings,
    setting,
    table,
    whole_number,
)


def limits(model: str, headers: Mapping[str, str], settings: Mapping[str, Any] = {}) -> AgentLimits:
    listed = [
        each for models in table(settings, "modelProviders").values() if isinstance(models, list) for each in models
    ]
    entry = next((each for each in listed if setting(each, "id") == model), table(settings, "model"))
    window = whole_number(setting(entry, "generationConfig", "contextWindowSize"))
    threshold = setting(settings, "model", "chatCompression", "contextPercentageThreshold")
    return by_name(model, window, threshold if isinstance(threshold, float) else 0.7)


def launch(start: Start) -> Launch:
    folders = Path(start.environment.get("QWEN_HOME") or start.home / ".qwen"), start.folder / ".qwen"
    settings = merged(*(read_settings(folder / "settings.json") for folder in folders))
    refuse_container(start, "QWEN_SANDBOX", settings)
    variables = preloaded(start, r"/qwen-code/|/qwen(\.[cm]?js)?$")
    at = len(start.before_dashes)  # the option takes every plain word that follows it
    arguments = [*start.arguments[:at], f"--allowed-tools=Read(/{start.cut.as_posix()}/**)", *start.arguments[at:]]
    return Launch(arguments, variables, partial(limits, settings=settings))


def logs() -> list[Logs]:
    return [Logs(folder("QWEN_RUNTIME_DIR", folder("QWEN_HOME", "~/.qwen")) / "projects", "*/chats")]


CONVENTIONS = Conventions(
    markers=(
        starting("setup", "This is the Qwen Code. We are setting up the context"),
        Marker("answered", "following answers:", r"\AUser has provided the following answers:", "result"),
    ),
    tools={"todo_write": "todo", "ask_user_question": "ask", "skill": "skill", "agent": "delegate"},
)

HARNESS = Harness(
    name="qwen-code",
    title="Qwen Code",
    logs=logs,
    commands=("qwen", "@qwen-code/qwen-code"),
    chores=("auth", "extensions", "hooks", "mcp"),
    launch=launch,
    user_agent=r"QwenCode/",
    limits=limits,
    conventions=CONVENTIONS,
)
