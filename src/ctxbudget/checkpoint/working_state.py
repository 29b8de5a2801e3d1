"""What an agent works from, as opposed to what it has done: rules, skills, the plan and the todo list."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from ctxbudget.checkpoint.extract import spelled
from ctxbudget.checkpoint.steps import SHORT, Exchange
from ctxbudget.checkpoint.text_budget import both_ends, one_line
from ctxbudget.harnesses.conventions import Purpose

StateKind = Literal["rules", "setup", "skill", "summary", "plan", "proposal", "todo"]

_INSTRUCTIONS = re.compile(r"(?:^(?:cat |sed -n \S+ )?\S*/|^(?:cat )?)(SKILL|CLAUDE|AGENTS|GEMINI)\.md$")


class State(Struct, array_like=True):
    """A newer one of the same kind and name replaces it."""

    kind: StateKind
    name: str
    text: str
    after: int  # the number of the user's message that it followed
    origin: str = ""  # the tool that it came through, and for a plan or a todo list what that tool replied


def kind_of(purpose: Purpose | None, subject: str) -> StateKind | None:
    """What a call's result is, if the agent goes on working from it. Some agents load a skill by reading its file."""
    if purpose in ("read", "run") and (file := _INSTRUCTIONS.match(subject[:SHORT])):
        return "skill" if file[1] == "SKILL" else "rules"
    return "skill" if purpose == "skill" else "plan" if purpose == "plan" else None


def from_call(exchange: Exchange, after: int, earlier: dict[str, State]) -> State | None:
    """The state that a call sets, unless it failed or was refused."""
    if exchange.stopped:
        return None
    arguments, output = exchange.arguments, exchange.output
    kind = kind_of(exchange.purpose, exchange.subject)
    replied = f"{exchange.tool}, which replied: "
    if kind == "plan":
        plan = exchange.text_of("plan") or str(arguments.get("plan") or "")  # the user may edit it
        if exchange.has("approval"):
            return State("plan", "", plan or output, after, replied + exchange.text_of("approval"))
        # Any earlier one may be the one that was approved, in words that are not known.
        number = 1 + sum(each.kind == "proposal" for each in earlier.values())
        return State("proposal", str(number), plan, after, replied + both_ends(output, SHORT)) if plan else None
    if kind and len(output) > SHORT:  # a short one is shown whole as a step
        return State(kind, one_line(exchange.subject, SHORT), output, after, exchange.tool)
    if output.lower().startswith(("error", "<tool_use_error")):
        return None
    if exchange.purpose == "todo":
        return State("todo", "", "\n".join(_todos(arguments)), after, replied + both_ends(output, SHORT // 4))
    if exchange.purpose == "task":
        return _with_task(earlier.get("todo tasks"), exchange, after)
    return None


def _todos(arguments: dict[str, Any]) -> Iterator[str]:
    for value in arguments.values():
        for todo in value if isinstance(value, list) else [value]:
            if isinstance(todo, dict):
                text = next((todo[key] for key in ("content", "step", "title", "description") if key in todo), todo)
                yield f"[{todo.get('status', ' ')}] {text if isinstance(text, str) else spelled(text)}"
            elif todo:
                yield str(todo)


def _with_task(tasks: State | None, exchange: Exchange, after: int) -> State | None:
    """A list that is changed one numbered task at a time."""
    number = re.search(r"#(\w+)", exchange.output)
    if not number or not re.match(r"Task #\w+ created|Updated task", exchange.output):
        return None
    listed = {
        id: (status, text) for id, status, text in re.findall(r"#(\w+) \[(.*?)\] (.*)", tasks.text if tasks else "")
    }
    status, text = listed.get(number[1], ("pending", "(made earlier)"))
    arguments = exchange.arguments
    listed[number[1]] = spelled(arguments.get("status", status)), spelled(arguments.get("subject", text))
    return State("todo", "tasks", "\n".join(f"#{id} [{status}] {text}" for id, (status, text) in listed.items()), after)
