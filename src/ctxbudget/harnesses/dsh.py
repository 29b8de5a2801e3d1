"""DeepSeek Harness."""

from pathlib import Path

from ctxbudget.harnesses.base import Harness
from ctxbudget.harnesses.conventions import Conventions, Marker, starting, tag
from ctxbudget.harnesses.folders import Logs, folder


def home() -> Path:
    return folder("DSH_HOME", "~/.dsh").absolute()


def logs() -> list[Logs]:
    return [Logs(home() / "sessions")]


CONVENTIONS = Conventions(
    markers=(
        tag("rules", "system-reminder", "anywhere", r"(?=.{0,600}?[Ii]nstructions from: (?P<name>[^\n]{1,300}))"),
        tag("setup", "system-reminder", opening=r"\n(?P<name>A skill is a reusable set)"),
        starting("reminder", "Current runtime context", rest="[.:]"),
        starting("reminder", "Time sampled while preparing turn "),
        starting("reminder", "tmux location (turn "),
        starting("reminder", "You are repeating the exact same tool call"),
        starting("reminder", "Repeated tool call detected:"),
        Marker("approval", "Plan approved —", r"\APlan approved —", "result"),
        starting("summary", "This is an automatically generated checkpoint"),
    ),
    tools={
        "pwsh": "run",
        "ask_user_question": "ask",
        "exit_plan_mode": "plan",
        "todo_write": "todo",
        "subagent": "delegate",
        "subagent_fork": "delegate",
    },
)

HARNESS = Harness(
    name="dsh",
    title="DeepSeek Harness",
    logs=logs,
    session_headers=("x-deepseek-harness-session-id",),
    conventions=CONVENTIONS,
)
