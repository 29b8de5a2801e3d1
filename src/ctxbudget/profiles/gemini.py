"""Gemini. Schemas, arguments and results are billed as structures: their names and values, and a little for each key."""

from collections.abc import Hashable, Mapping
from typing import Any

from ctxbudget.formats.view import Header, Media, Part, Tool
from ctxbudget.profiles.plain import Family, arguments_of

_UNSHOWN = frozenset({"$schema", "additionalProperties", "propertyOrdering", "property_ordering"})


class Gemini(Family):
    def tool(self, tool: Tool) -> int:
        if tool.builtin:
            return self.figures.builtin
        return self.figures.tool + self.count(tool.name) + self.count(tool.description) + self._schema(tool.parameters)

    def tools_overhead(self, header: Header) -> int:
        return self.figures.tools + (self.figures.forced if header.tool_choice not in ("auto", "none") else 0)

    def preamble(self, header: Header) -> int:
        if header.response_schema and self.figures.dialect == "schemas":
            return self.figures.schema + self._schema(header.response_schema["schema"])
        return 0

    def style(self, header: Header) -> Hashable:
        return header.settings.get("mediaResolution", "")

    def detail(self, attached: Media, style: Hashable) -> str:
        return str(attached.detail or style).lower().removeprefix("media_resolution_")

    def call(self, part: Part) -> int:
        return self.figures.call + self._structure(part)

    def result(self, part: Part) -> int:
        return self.figures.result + self._structure(part)

    def _structure(self, part: Part) -> int:
        words, keys = _flattened(arguments_of(part), frozenset())
        return self.count(part.name) + self._words(words) + keys * self.figures.argument

    def _schema(self, schema: Any) -> int:
        words, keys = _flattened(schema or {}, _UNSHOWN)
        return self._words(words) + round(keys * self.figures.keyword)

    def _words(self, words: list[str]) -> int:
        """One count for them all. The line breaks that keep them apart are a token each."""
        return max(self.count("\n".join(words)) - len(words) + 1, len(words)) if words else 0


def _flattened(value: Any, unshown: frozenset[str]) -> tuple[list[str], int]:
    """The keys and plain values within a JSON value, and how many of them are keys."""
    words, keys, pending = [], 0, [value]
    while pending:
        value = pending.pop()
        if isinstance(value, Mapping):
            for key, inner in value.items():
                if inner is not None and key not in unshown:
                    keys += 1
                    pending += key, inner
        elif isinstance(value, list | tuple):
            pending += value
        elif word := str(value):
            words.append(word)
    return words, keys
