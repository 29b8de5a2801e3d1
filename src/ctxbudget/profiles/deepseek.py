"""DeepSeek V4 and V4.1, whose prompt is the same in every wire format.

The prompt's fixed sentences are figures, which the tests hold against DeepSeek's own encoder. Text is counted together
with the markup beside it, since the two can merge into one token.
"""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from ctxbudget.formats.view import Header, Item, Part, Tool
from ctxbudget.jsonio import compact
from ctxbudget.profiles.plain import Family, arguments_of, calls_in, spaced


class _Dialect(NamedTuple):
    efforts: dict[str, int]  # the preamble of each effort; "" is for any other
    json_mode: int
    tag: str  # what stands between the markup's special token and a tag's name
    system_token: int
    terse: bool = False  # nested arguments are compact JSON, and a turn with no call or reasoning opens no thinking


_DIALECTS = {
    "v4": _Dialect({"": 79, "minimal": 0, "low": 0, "max": 92}, 20, "", 0),
    # Where real bills differ from the encoder. Most requests that named no effort were billed no preamble.
    "v4-chat": _Dialect({"": 79, "unset": 0, "minimal": 0, "low": 0, "max": 92}, 20, "", 0, terse=True),
    "v4.1": _Dialect({"": 25}, 22, " ", 1),
}


class DeepSeek(Family):
    @cached_property
    def _dialect(self) -> _Dialect:
        return _DIALECTS[self.figures.dialect]

    def shown(self, header: Header) -> Sequence[Tool]:
        choice = header.tool_choice
        tools = [tool for tool in super().shown(header) if not tool.builtin]
        if choice.startswith("tool:"):
            return [tool for tool in tools if tool.name == choice[5:]]
        return [] if choice == "none" else tools

    def tool_list(self, tools: Sequence[Tool], prices: list[int]) -> int:
        return self.count("\n".join(map(self.declaration, tools)) + "\n\n")

    def tools_overhead(self, header: Header) -> int:
        forced = header.tool_choice != "auto" and not self._thinks(header)
        return self.figures.tools + (self.figures.forced if forced else 0)

    def preamble(self, header: Header) -> int:
        dialect = self._dialect
        tokens = dialect.efforts.get(header.effort or "unset", dialect.efforts[""]) if self._thinks(header) else 0
        schema, json_mode = header.response_schema, "response_format" in header.settings
        appended = bool(self.shown(header) or schema or json_mode)
        if header.system and appended:
            tokens += self.blank_line_after(header.system[0 if dialect.system_token else -1].text)
        elif not header.system and (tokens or appended):
            tokens = dialect.system_token + (tokens or 1)  # a blank line, unless the preamble ends in one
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

    def _joints(self, item: Item, before: Part | None) -> int:
        """The blank lines that part each block from the one before it, and the first call from the text."""
        tokens = 0
        for part in item.parts:
            if part.kind == "reasoning":
                continue
            after = before.kind if before else "reasoning"
            if after != ("call" if part.kind == "call" else "reasoning"):
                tokens += self._joint(before)
            before = part
        return tokens

    def _joint(self, before: Part | None) -> int:
        if before and before.kind == "result":
            return 0  # the blank line merges with the closing bracket
        return self.blank_line_after(before.text if before and before.kind == "text" else "")

    def _continues(self, item: Item, previous: Item) -> bool:
        if item.role == "system":
            return previous.role == "system" and not self._dialect.system_token
        if item.role != "assistant":
            return previous.role in ("user", "tool")
        # Responses spells one turn as several items: reasoning, text, calls.
        return previous.role == "assistant" and (
            all(part.kind == "reasoning" for part in previous.parts) or all(part.kind == "call" for part in item.parts)
        )

    def frame(self, item: Item, previous: Item | None, style: Hashable) -> int:
        continued = previous if previous and self._continues(item, previous) else None
        tokens = self._joints(item, continued.parts[-1] if continued and continued.parts else None)
        if calls_in(item) and not calls_in(continued):
            tokens += self.figures.calls
        if continued:
            return tokens
        if item.role != "assistant":
            return tokens + (self._dialect.system_token if item.role == "system" else 1)
        # The speaker, the end of thinking and the end of the turn; and the start of thinking, where it is replayed.
        bare = previous and previous.role == "user" and all(part.kind == "text" for part in item.parts)
        return tokens + (4 if style and not (bare and self._dialect.terse) else 3)

    def call(self, part: Part) -> int:
        # The special token is left out of the text, and parts it as the special token would.
        tag, write = self._dialect.tag, compact if self._dialect.terse else spaced
        tokens = self.figures.call + self.count(f'{tag}invoke name="{part.name}">\n')
        for name, value in arguments_of(part).items():
            literal = isinstance(value, str)
            opening = f'{tag}parameter name="{name}" string="{str(literal).lower()}">'
            tokens += self.figures.argument + self.count(f"{opening}{value if literal else write(value)}</")
        return tokens

    def result(self, part: Part) -> int:
        return self.count(f"<tool_result>{part.text}</tool_result>")

    def thought(self, part: Part) -> int:
        return self.count(part.text)
