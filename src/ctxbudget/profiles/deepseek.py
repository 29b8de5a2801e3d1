"""DeepSeek V4 and V4.1, whose prompt is the same in every wire format.

The prompt's fixed sentences are figures, which the tests hold against DeepSeek's own encoder. Text is counted together
with the markup beside it, since the two can merge into one token.
"""

from collections.abc import Hashable, Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from ctxbudget.formats.view import Header, Item, Part, Tool
from ctxbudget.profiles.base import ItemPrice
from ctxbudget.profiles.plain import Family, arguments_of, calls_in, spaced

_BLANK = "\n\n"


class _Dialect(NamedTuple):
    efforts: dict[str, int]  # the preamble of each effort; "" is for any other
    json_mode: int
    tag: str  # what stands between the markup's special token and a tag's name
    system_token: int


_DIALECTS = {
    "v4": _Dialect({"": 79, "minimal": 0, "low": 0, "max": 92}, 20, "", 0),
    # The recordings of Chat Completions that name no effort were mostly billed no preamble.
    "v4-chat": _Dialect({"": 79, "unset": 0, "minimal": 0, "low": 0, "max": 92}, 20, "", 0),
    "v4.1": _Dialect({"": 25}, 22, " ", 1),
}


class DeepSeek(Family):
    def shown(self, header: Header) -> Sequence[Tool]:
        choice = header.tool_choice
        tools = [tool for tool in super().shown(header) if not tool.builtin]
        if choice.startswith("tool:"):
            return [tool for tool in tools if tool.name == choice[5:]]
        return [] if choice == "none" else tools

    def tool_list(self, tools: Sequence[Tool], header: Header) -> int:
        return self.count("\n".join(map(self.declaration, tools)) + _BLANK)

    def tools_overhead(self, header: Header) -> int:
        forced = header.tool_choice != "auto" and not self._thinks(header)
        return self.figures.tools + (self.figures.forced if forced else 0)

    def preamble(self, header: Header) -> int:
        dialect = _DIALECTS[self.figures.dialect]
        tokens = dialect.efforts.get(header.effort or "unset", dialect.efforts[""]) if self._thinks(header) else 0
        schema, json_mode = header.response_schema, "response_format" in header.settings
        appended = bool(self.shown(header) or schema or json_mode)
        if (tokens or appended) and not header.system:
            tokens += dialect.system_token
        if appended:
            end = header.system[0 if dialect.system_token else -1].text[-40:] if header.system else ""
            tokens += self.count(end + _BLANK) - self.count(end)
        if schema:
            tokens += self.figures.schema + self.count(spaced(schema["schema"]))
        return 1 + tokens + (dialect.json_mode if json_mode else 0)

    def _thinks(self, header: Header) -> bool:
        if header.thinking:
            return header.thinking != "disabled"
        return header.effort != "none" and not header.model.endswith("deepseek-chat")

    def replayed(self, header: Header) -> Literal["none", "turn", "all"]:
        return "all" if self._thinks(header) and self.shown(header) else "none"

    def style(self, header: Header) -> Hashable:
        return self.replayed(header) == "all"

    def item(self, item: Item, previous: Item | None, style: Hashable) -> ItemPrice:
        """Each part is given the blank line that parts it from the text before."""
        before = previous.parts[-1] if previous and previous.parts and self._continues(item, previous) else None
        joints = 0
        for part in item.parts:
            if part.kind == "reasoning":
                continue
            if (part.kind == "call" and not (before and before.kind == "call")) or (
                part.kind != "call" and before and before.kind != "reasoning"
            ):
                joints += self._joint(before)
            before = part
        price = super().item(item, previous, style)
        return price if self.framing.tokens_per_message is not None else replace(price, framing=price.framing + joints)

    def _joint(self, before: Part | None) -> int:
        if before and before.kind == "result":
            return 0  # the blank line merges with the closing bracket
        end = before.text[-40:] if before and before.kind == "text" else ""
        return self.count(end + _BLANK) - self.count(end)

    def _continues(self, item: Item, previous: Item) -> bool:
        if item.role == "system":
            return previous.role == "system" and not _DIALECTS[self.figures.dialect].system_token
        if item.role != "assistant":
            return previous.role in ("user", "tool")
        # Responses spells one turn as several items: reasoning, text, calls.
        return previous.role == "assistant" and (
            all(part.kind == "reasoning" for part in previous.parts) or all(part.kind == "call" for part in item.parts)
        )

    def frame(self, item: Item, previous: Item | None, style: Hashable) -> int:
        if item.role == "system":
            return _DIALECTS[self.figures.dialect].system_token
        continues = previous is not None and self._continues(item, previous)
        if item.role != "assistant":
            return 0 if continues else 1
        opens_calls = calls_in(item) and not (continues and calls_in(previous))
        return (0 if continues else 4 if style else 3) + (self.figures.calls if opens_calls else 0)

    def call(self, part: Part) -> int:
        # The special token is left out of the text, and parts it as the special token would.
        tag = _DIALECTS[self.figures.dialect].tag
        tokens = self.figures.call + self.count(f'{tag}invoke name="{part.name}">\n')
        for name, value in arguments_of(part).items():
            literal = isinstance(value, str)
            opening = f'{tag}parameter name="{name}" string="{str(literal).lower()}">'
            tokens += self.figures.argument + self.count(f"{opening}{value if literal else spaced(value)}</")
        return tokens

    def result(self, part: Part) -> int:
        return self.count(f"<tool_result>{part.text}</tool_result>")

    def thought(self, part: Part) -> int:
        return self.count(part.text)
