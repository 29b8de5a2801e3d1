"""How a model gets back what was cut. A notice names only a way that works in that conversation."""

import os
import re
from typing import Protocol

from ctxbudget.formats.view import Header

RECALL_TOOL = "recall"
READ_LESS = "Read a smaller part of that file, or search it."

_RECALL = re.compile(rf"(?:.*[_./:-])?{RECALL_TOOL}")  # MCP hosts put their server's name before it


class Files(Protocol):
    """What was cut, as files that the agent can read with its own tools."""

    def path(self, ref: str) -> os.PathLike[str]: ...

    def attachment(self, ref: str, url: str) -> os.PathLike[str]: ...

    def named_in(self, text: str) -> bool:
        """Whether a call's arguments name one of the files."""


def way_back(ref: str, header: Header | None, files: Files | None = None) -> str:
    """A sentence for the model; empty if it has no way. An application's own `recall` takes no `ref`."""
    if files:
        return f"The whole text is in {os.fspath(files.path(ref))}; read or search it."
    for tool in header.tools if header else ():
        fields = (tool.parameters or {}).get("properties")
        if _RECALL.fullmatch(tool.name) and isinstance(fields, dict) and {"ref", "query"} <= fields.keys():
            return f'Call {tool.name} with ref "{ref}" to get the rest.'
    return ""


def how_to_get(ref: str, header: Header | None, files: Files | None = None) -> str:
    """The same for a result, which can also be asked for again. The reference is then for the application."""
    return way_back(ref, header, files) or f'Narrow the query to get the rest (ref "{ref}").'
