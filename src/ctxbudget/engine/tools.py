"""The `remember` and `recall` tools that a model can be given."""

from typing import Annotated, Any

import msgspec

from ctxbudget import jsonio
from ctxbudget.checkpoint.way_back import RECALL_TOOL
from ctxbudget.engine.state import State
from ctxbudget.errors import InputError
from ctxbudget.formats.base import Format
from ctxbudget.jsonio import Json
from ctxbudget.store.originals import attachment

REMEMBERED = "remembered/"  # before the model's keys, so that it cannot replace a fact that the program pinned
MAX_REMEMBERED = 8000  # characters in all: facts are never cut, so the model must not fill the window with them


class Remember(msgspec.Struct):
    key: Annotated[str, msgspec.Meta(min_length=1, max_length=80)]
    text: Annotated[str, msgspec.Meta(max_length=1000)]


class Recall(msgspec.Struct):
    ref: str
    query: str | None = None
    page: int | None = None


def _string(description: str) -> Json:
    return {"type": "string", "description": description}


_TOOLS: dict[str, tuple[type[Remember | Recall], str, Json, list[str]]] = {
    "remember": (
        Remember,
        "Pin a decision or a fact so that it stays in view when older history is compacted.",
        {"key": _string("A short name. Using it again replaces the fact."), "text": _string("Empty to withdraw it.")},
        ["key", "text"],
    ),
    RECALL_TOOL: (
        Recall,
        "Read or search a tool result or earlier history that was cut to fit the context window.",
        {
            "ref": _string("The reference that the cut result or the checkpoint gives."),
            "query": _string("Show only the passages that hold this exact text."),
            "page": {"type": "integer", "description": "Counted from 1."},
        },
        ["ref"],
    ),
}


def definitions(format: Format) -> list[Json]:
    return [
        format.tool_definition(
            name, purpose, jsonio.plain({"type": "object", "properties": fields, "required": needed})
        )
        for name, (_, purpose, fields, needed) in _TOOLS.items()
    ]


def is_tool(name: str) -> bool:
    return name in _TOOLS


def require_text(state: State, ref: str) -> None:
    """A tool's result is text, and base64 would only fill the window."""
    if attachment(state.get, ref).startswith("data:"):
        raise InputError("that is an attachment, and this tool gives only text")


def parse_call(name: str, arguments: Any) -> Remember | Recall:
    try:
        value = jsonio.loads(arguments) if isinstance(arguments, str) else arguments
        return msgspec.convert(value, _TOOLS[name][0], strict=False)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None
