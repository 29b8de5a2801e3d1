"""OpenAI's models, in Chat Completions and Responses.

Tools and the response schema are written into the system message. A call and its result each name the function, and both
names are charged to the call, since a result does not know it. Chat Completions replays calls that were made together as
one call to a wrapper, with their arguments parsed and written again.
"""

from collections.abc import Hashable
from typing import Literal

from msgspec.structs import replace

from ctxbudget.formats.view import Header, Item, Part, Tool
from ctxbudget.jsonio import compact
from ctxbudget.profiles.base import ItemPrice
from ctxbudget.profiles.plain import Family, arguments_of, calls_in
from ctxbudget.profiles.typescript import declaration, thinned

_CONTEXTS: dict[str, Literal["turn", "all"]] = {"current_turn": "turn", "all_turns": "all"}


class OpenAI(Family):
    def item(self, item: Item, previous: Item | None, style: Hashable) -> ItemPrice:
        if len(item.parts) > 1 and calls_in(item) > 1:
            parts = (replace(p, text=compact(arguments_of(p))) if p.kind == "call" else p for p in item.parts)
            item = replace(item, parts=tuple(parts))
        return super().item(item, previous, style)

    def declaration(self, tool: Tool) -> str:
        # A namespace of tools, or a tool with a grammar, has no parameters to show what it holds.
        nested = tool.parameters is None and isinstance(tool.raw, dict) and {"tools", "format"} & tool.raw.keys()
        return compact(tool.raw) if nested else declaration(tool)

    def tools_overhead(self, header: Header) -> int:
        figures, choice = self.figures, header.tool_choice
        if choice == "required" and len(header.tools) == 1 and figures.dialect == "responses":
            choice = f"tool:{header.tools[0].name}"
        # The start of a forced call is written for the model, by those that do not think first.
        if figures.named and choice.startswith("tool:"):
            return figures.tools + figures.named + self.count(choice[5:])
        return figures.tools

    def preamble(self, header: Header) -> int:
        figures, tokens = self.figures, 0
        if schema := header.response_schema:
            note = f"// {schema['description']}\n" if schema.get("description") else ""
            tokens += figures.schema + self.count(
                f" {schema.get('name')}\n\n{note}{compact(thinned(schema['schema']))}"
            )
        if header.tools or schema:
            end = header.system[0].text[-20:] if header.system else None
            tokens += figures.hidden_system if end is None else self.count(f"{end}\n\n") - self.count(end)
        if header.settings.get("reasoning", {}).get("mode") == "pro":
            tokens += figures.thinking
        return tokens

    def replayed(self, header: Header) -> Literal["none", "turn", "all"]:
        return _CONTEXTS.get(str(header.settings.get("reasoning", {}).get("context")), self.figures.replayed)

    def frame(self, item: Item, previous: Item | None, style: Hashable) -> int:
        figures = self.figures
        tokens = figures.message + (self.count(item.name) + 1 if item.name else 0)
        if item.role != "assistant":
            return tokens
        calls = calls_in(item)
        said = any(part.kind not in ("call", "reasoning") for part in item.parts)
        tokens = tokens + figures.reply if said or not item.parts else 0
        if calls > 1:
            return tokens + figures.parallel + figures.parallel_call * (calls - 1)
        return tokens + (figures.parallel_call if calls and calls_in(previous) else 0)

    def call(self, part: Part) -> int:
        return self.count(f".{part.name}") + self.count(part.name) + self.count(part.text) + self.figures.call
