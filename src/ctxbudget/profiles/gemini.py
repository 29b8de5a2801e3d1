"""Gemini. Schemas, arguments and results are billed as structures: their names and values, and some markup for each.

In the dialect "words", which Vertex and older models have, the markup is free and so is a schema in JSON Schema form.
A thought that is shown is ordinary text. Only what its signature stands for depends on the turn.
"""

from collections.abc import Hashable, Mapping
from typing import Any

from ctxbudget.formats.view import Header, Item, Media, Part, Tool
from ctxbudget.profiles.documents import Pdf
from ctxbudget.profiles.images import GEMINI_BUDGETS, LOW_RESOLUTION, filled
from ctxbudget.profiles.plain import Family, arguments_of

_SHOWN = ("type", "description", "enum", "required", "format")
_INNER = ("items", "anyOf", "any_of", "oneOf")
_JSON_SCHEMA_KEYS = frozenset({"parametersJsonSchema", "parameters_json_schema"})


class Gemini(Family):
    def tool(self, tool: Tool) -> int:
        if tool.builtin:
            return self.figures.builtin
        free = self.figures.dialect == "words" and not _JSON_SCHEMA_KEYS.isdisjoint(tool.raw or ())
        parameters = 0 if free else self._schema(tool.parameters)
        return self.figures.tool + self.count(tool.name) + self.count(tool.description) + parameters

    def tools_overhead(self, header: Header) -> int:
        return self.figures.tools

    def preamble(self, header: Header) -> int:
        schema = header.response_schema["schema"] if header.response_schema else {}
        # Google's own form of schema has its types in capitals.
        return self._schema(schema) if self.figures.dialect == "words" and str(schema.get("type")).isupper() else 0

    def style(self, header: Header) -> Hashable:
        return str(header.settings.get("mediaResolution", ""))

    def detail(self, attached: Media, style: Hashable) -> str:
        return str(attached.detail or style).lower().removeprefix("media_resolution_")

    def pages(self, pdf: Pdf, detail: str, in_result: bool) -> int:
        """A page is a picture, and its text is free."""
        figures = self.figures
        if figures.page:
            return pdf.pages * (LOW_RESOLUTION if detail == "low" else figures.page)
        usual = "high" if in_result and figures.dialect != "words" else "medium"
        return pdf.pages * filled(pdf.width, pdf.height, detail if detail in GEMINI_BUDGETS else usual, figures)

    def frame(self, item: Item, previous: Item | None, style: Hashable) -> int:
        tokens = self.figures.message
        for part in item.parts:
            if part.kind == "reasoning":
                tokens += self.count(part.text)
        return tokens

    def thought(self, part: Part) -> int:
        return self.sealed(part)

    def call(self, part: Part) -> int:
        return self.figures.call + self._structure(part)

    def result(self, part: Part) -> int:
        return self._structure(part)

    def _structure(self, part: Part) -> int:
        words, keys = _flattened(arguments_of(part))
        return self._words([part.name, *words]) + keys * self.figures.argument

    def _schema(self, root: Any) -> int:
        figures, tokens = self.figures, 0
        words: list[str] = []
        pending = [root]
        while pending:
            schema = pending.pop()
            if isinstance(schema, list | tuple):
                pending += schema
            elif isinstance(schema, Mapping):
                words += _flattened([schema.get(key) for key in _SHOWN])[0]
                pending += [schema.get(key) for key in _INNER]
                pending += _by_name(schema, "$defs").values()
                properties = _by_name(schema, "properties")
                words += map(str, properties)
                pending += properties.values()
                optional = properties.keys() - set(_flattened(schema.get("required"))[0])
                tokens += figures.field * len(properties) + figures.optional * len(optional)
                tokens += figures.nested if properties and schema is not root else 0
        return tokens + self._words(words)

    def _words(self, words: list[str]) -> int:
        """One count for them all, less the line breaks that keep them apart."""
        return max(self.count("\n".join(words)) - len(words) + 1, len(words)) if words else 0


def _by_name(schema: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = schema.get(key)
    return value if isinstance(value, Mapping) else {}


def _flattened(value: Any) -> tuple[list[str], int]:
    """The keys and plain values within a JSON value, and how many of them are keys."""
    words, keys, pending = [], 0, [value]
    while pending:
        value = pending.pop()
        if isinstance(value, str):
            if value:
                words.append(value)
        elif isinstance(value, dict):
            keys += len(value)
            pending += value
            pending += value.values()
        elif isinstance(value, list | tuple):
            pending += value
        elif value is not None:
            words.append(str(value))
    return words, keys
