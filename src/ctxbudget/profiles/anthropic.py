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
        tokens = {"enabled": figures.thinking, "adaptive": figures.adaptive}.get(header.thinking, 0)
        if header.response_schema:
            tokens += figures.schema + self.count(spaced(header.response_schema["schema"]))
        return tokens

    def frame(self, item: Item, previous: Item | None, style: Hashable) -> int:
        if item.role == "system":
            return self.figures.system
        if previous and previous.role != "system" and (previous.role == "assistant") == (item.role == "assistant"):
            return 1 + self.parallel(calls_in(item))
        return super().frame(item, previous, style) + self.parallel(calls_in(item))

    def call(self, part: Part) -> int:
        arguments = arguments_of(part)
        tokens = self.figures.call + self.count(part.name) + self.figures.argument * len(arguments)
        for name, value in arguments.items():
            tokens += self.count(name) + self.count(value if isinstance(value, str) else spaced(value))
        return tokens
