"""OpenAI's models, in Chat Completions and Responses.

Tools and the response schema are written into the system message. A call and its result each name the function, and
both names are charged to the call, since a result does not know it. In the dialect "wrapper", calls that were made
together are replayed as one call with their arguments nested in it, and their results as one list of quoted strings.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

from msgspec.structs import replace

from ctxbudget.formats.view import Header, Item, Part, Tool
from ctxbudget.jsonio import compact
from ctxbudget.profiles.plain import Family, arguments_of, calls_in
from ctxbudget.profiles.typescript import declaration, thinned

_CONTEXTS: dict[str, Literal["turn", "all"]] = {"current_turn": "turn", "all_turns": "all"}


class OpenAI(Family):
    def rewritten(self, item: Item, previous: Item | None) -> Iterable[Part]:
        if self.figures.dialect != "wrapper":
            return item.parts
        answers_several = item.role == "tool" and previous and (previous.role == "tool" or calls_in(previous) > 1)
        return map(_wrapped, item.parts) if answers_several or calls_in(item) > 1 else item.parts

    def declaration(self, tool: Tool) -> str:
        # A namespace of tools, or a tool with a grammar, has no parameters to show what it holds.
        nested = tool.parameters is None and isinstance(tool.raw, dict) and {"tools", "format"} & tool.raw.keys()
        return compact(tool.raw) if nested else declaration(tool)

    def tool_list(self, tools: Sequence[Tool], prices: list[int]) -> int:
        """Counted as one text, since a comment's slashes merge with the line break before them."""
        written = [self.declaration(tool) for tool in tools if not tool.builtin]
        return self.count("{\n\n" + "".join(written)) + self.figures.builtin * (len(tools) - len(written))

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
            written = f" {schema.get('name')}\n\n{note}{compact(thinned(schema['schema']))}"
            tokens += figures.schema + self.count(written)
        if header.tools or schema:
            tokens += self.blank_line_after(header.system[0].text) if header.system else figures.hidden_system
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
            return max(tokens + self.parallel(calls), 0)
        if calls:
            tokens += figures.parallel_call if calls_in(previous) else figures.linked if item.linked else 0
        return tokens

    def call(self, part: Part) -> int:
        named = self.count(f".{part.name}") + self.count(part.name) + self.figures.call if part.name else 0
        return named + self.count(part.text)


def _wrapped(part: Part) -> Part:
    """A call or result as the wrapper holds it. The call's name moves into its text."""
    if part.kind == "call":
        return Part("call", compact({"recipient_name": f"functions.{part.name}", "parameters": arguments_of(part)}))
    return replace(part, text=compact(part.text)) if part.kind == "result" else part
