"""Claude. Tools are JSON after a hidden preamble, and a call is markup around each of its arguments.

Messages that follow each other under one role are one turn, which is framed once.
"""

from collections.abc import Hashable

from ctxbudget.formats.view import Header, Item, Part, Tool
from ctxbudget.profiles.plain import Family, arguments_of, calls_in, spaced


class Claude(Family):
    def declaration(self, tool: Tool) -> str:
        return spaced({"description": tool.description, "name": tool.name, "parameters": tool.parameters or {}})

    def preamble(self, header: Header) -> int:
        figures = self.figures
        tokens = figures.thinking if header.thinking == "enabled" else 0
        if header.response_schema:
            tokens += figures.schema + self.count(spaced(header.response_schema["schema"]))
        return tokens

    def frame(self, item: Item, previous: Item | None, style: Hashable) -> int:
        figures, calls = self.figures, calls_in(item)
        if item.role == "system":
            return figures.system
        same_turn = (
            previous and previous.role != "system" and (previous.role == "assistant") == (item.role == "assistant")
        )
        tokens = 1 if same_turn else super().frame(item, previous, style)
        return tokens + (figures.calls if calls else 0) + (figures.parallel if calls > 1 else 0)

    def call(self, part: Part) -> int:
        arguments = arguments_of(part)
        tokens = self.figures.call + self.count(part.name) + self.figures.argument * len(arguments)
        for name, value in arguments.items():
            tokens += self.count(name) + self.count(value if isinstance(value, str) else spaced(value))
        return tokens
