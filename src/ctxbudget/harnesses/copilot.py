"""GitHub Copilot CLI."""

from ctxbudget.harnesses.base import Harness
from ctxbudget.harnesses.conventions import Conventions, Marker, tag
from ctxbudget.harnesses.folders import Logs, folder
from ctxbudget.harnesses.starting import CannotRoute, Launch, Start, by_name, whole_number


def launch(start: Start) -> Launch:
    if not (url := start.environment.get("COPILOT_PROVIDER_BASE_URL")):
        raise CannotRoute("only a provider of your own (COPILOT_PROVIDER_BASE_URL) can be routed, not a GitHub sign-in")
    variables = {"COPILOT_PROVIDER_BASE_URL": start.route(url), "COPILOT_PROVIDER_TRANSPORT": "http"}
    window = whole_number(start.environment.get("COPILOT_PROVIDER_MAX_PROMPT_TOKENS"))
    return Launch([f"--add-dir={start.cut}", *start.arguments], variables, lambda model, _: by_name(model, window, 0.8))


def logs() -> list[Logs]:
    return [Logs(folder("COPILOT_HOME", "~/.copilot") / "session-state", "*/events.jsonl")]


CONVENTIONS = Conventions(
    markers=(
        tag("reminder", "current_datetime"),
        tag("reminder", "reminder"),
        tag("skill", "skill-context"),
        Marker("answered", "User ", r"\AUser (?:selected|responded): ", "result"),
    ),
    tools={"view": "read", "create": "edit", "edit": "edit", "bash": "run", "ask_user": "ask", "update_todo": "todo"},
)

HARNESS = Harness(
    name="copilot",
    title="GitHub Copilot CLI",
    logs=logs,
    commands=("copilot", "@github/copilot"),
    chores=("completion", "help", "login", "mcp", "plugin", "update", "version"),
    launch=launch,
    conventions=CONVENTIONS,
)
