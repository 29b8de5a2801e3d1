"""Plain framing, for a model with no profile. Each family's template changes only what it bills differently.

An allowance that the user set replaces the family's own figure for the same thing, and nothing else.
"""

import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter, countOf
from typing import Any, Literal

from ctxbudget.errors import InputError
from ctxbudget.formats.view import Header, Item, Media, Part, Tool
from ctxbudget.jsonio import TOO_DEEP, compact, loads, plain
from ctxbudget.profiles import documents, images, media
from ctxbudget.profiles.base import Figures, Framing, HeaderPrice, ItemPrice

MEDIA_ALLOWANCE = 1000
_TYPICAL_IMAGE = 1024, 1024  # priced in place of one whose size is not known
_KIND = attrgetter("kind")

spaced = json.JSONEncoder(ensure_ascii=False, default=plain).encode


def arguments_of(call: Part) -> dict[str, Any]:
    """A call's arguments by name. Whatever is not a JSON object is one argument."""
    try:
        value = loads(call.text or "{}")
    except InputError:
        value = None
    return value if isinstance(value, dict) else {"arguments": call.text}


def function_of(tool: Tool) -> dict[str, Any]:
    """A tool in the form that chat templates are given."""
    parameters = tool.parameters or {"type": "object", "properties": {}}
    return {
        "type": "function",
        "function": {"name": tool.name, "description": tool.description, "parameters": parameters},
    }


def calls_in(item: Item | None) -> int:
    return countOf(map(_KIND, item.parts), "call") if item else 0


class Plain:
    def __init__(self, figures: Figures, framing: Framing, count: Callable[[str], int]) -> None:
        self.figures, self.framing, self.count = figures, framing, count

    def header(self, header: Header) -> HeaderPrice:
        shown = self.shown(header)
        try:
            prices = [self.tool(tool) for tool in shown]
            tools = self.tool_list(shown, prices) if shown else 0
            rest = self.preamble(header)
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        if shown:
            tools += self.tools_overhead(header) if self.framing.tools_overhead is None else self.framing.tools_overhead
        reasoning = self.replayed(header)
        if self.framing.include_reasoning is not None:
            reasoning = "all" if self.framing.include_reasoning else "none"
        each = {tool.name: price for tool, price in zip(shown, prices, strict=True)}
        return HeaderPrice(tools + rest, each, tools, reasoning, self.style(header))

    def item(self, item: Item, previous: Item | None, style: Hashable) -> ItemPrice:
        framing = self.framing.tokens_per_message
        if framing is None:
            framing = self.frame(item, previous, style)
        unpriced: list[str] = []
        parts = []
        try:
            for part in self.rewritten(item, previous):
                parts.append(self._part(part, style, unpriced))  # noqa: PERF401
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        images = unpriced.count("image") if unpriced else 0
        return ItemPrice(framing, tuple(parts), images, len(unpriced) - images)

    def ending(self, last: Item | None, style: Hashable) -> int:
        tokens = self.framing.reply_priming_tokens
        return self.priming(last, style) if tokens is None else tokens

    def _part(self, part: Part, style: Hashable, unpriced: list[str], in_result: bool = False) -> int:
        kind = part.kind
        if kind == "text":
            return self.count(part.text)
        if kind == "call":
            return self.call(part)
        nested = (
            sum([self._part(inner, style, unpriced, kind == "result") for inner in part.nested]) if part.nested else 0
        )
        if kind == "result":
            return self.result(part) + nested
        if kind == "reasoning":
            return self.thought(part)
        if part.media:
            tokens, known = self._attachment(kind, part.media, self.detail(part.media, style), in_result)
            if not known:
                unpriced.append(kind)
            return tokens
        if kind == "document":
            nested += self.figures.document + self.count(part.name)
        return (self.count(part.text) if part.text else self.sealed(part)) + nested

    def _attachment(self, kind: str, attached: Media, detail: str, in_result: bool) -> tuple[int, bool]:
        """Its tokens, and whether they come from its content rather than from an allowance."""
        figures = self.figures
        if kind == "image" and figures.image:
            size = media.image_size(attached)
            return images.RULES[figures.image](*(size or _TYPICAL_IMAGE), detail, figures), size is not None
        if kind == "file" and (text := documents.text_of(attached)):
            return figures.document + self.count(text), True
        if kind == "file" and (pdf := documents.pdf_in(attached)):
            return self.pages(pdf, detail, in_result), True
        rate = figures.video if attached.mime.startswith("video/") else figures.sound
        if kind == "audio" and rate and (seconds := media.seconds(attached)):
            return round(rate * seconds), True
        return MEDIA_ALLOWANCE, False

    # What follows is what a family may change.

    def shown(self, header: Header) -> Sequence[Tool]:
        return header.tools

    def tool(self, tool: Tool) -> int:
        return self.count(compact(tool.raw))

    def tool_list(self, tools: Sequence[Tool], prices: list[int]) -> int:
        return self.count(compact([tool.raw for tool in tools]))

    def tools_overhead(self, header: Header) -> int:
        return self.figures.tools

    def preamble(self, header: Header) -> int:
        """All that the header adds, but for tools and system items."""
        return self.count(compact(header.response_schema)) if header.response_schema else 0

    def replayed(self, header: Header) -> Literal["none", "turn", "all"]:
        return self.figures.replayed

    def style(self, header: Header) -> Hashable:
        return None

    def frame(self, item: Item, previous: Item | None, style: Hashable) -> int:
        return self.figures.message

    def rewritten(self, item: Item, previous: Item | None) -> Iterable[Part]:
        """The item's parts, one for one, as the model is shown them."""
        return item.parts

    def priming(self, last: Item | None, style: Hashable) -> int:
        return self.figures.priming

    def call(self, part: Part) -> int:
        return self.count(part.name) + self.count(part.text) + self.count(part.id)

    def result(self, part: Part) -> int:
        return self.count(part.text)

    def thought(self, part: Part) -> int:
        return self.count(part.text)

    def sealed(self, part: Part) -> int:
        """The tokens behind a signature or encrypted content, judged by its length."""
        per_token = self.figures.sealed_per_token
        return max(round((len(part.opaque) - self.figures.sealed_overhead) / per_token), 0) if per_token else 0

    def pages(self, pdf: documents.Pdf, detail: str, in_result: bool) -> int:
        texts = [self.figures.scan if text is None else self.count(text) for text in pdf.sample]
        pictures = 0 if detail == "text" else pdf.pages * self.figures.page
        return pictures + round(pdf.pages * sum(texts) / len(texts))

    def detail(self, attached: Media, style: Hashable) -> str:
        return attached.detail


class Family(Plain):
    """What the families have in common: each tool is written out by itself, and a deferred one is not."""

    def shown(self, header: Header) -> Sequence[Tool]:
        return [tool for tool in header.tools if not tool.deferred]

    def tool(self, tool: Tool) -> int:
        if tool.builtin:
            return self.figures.builtin
        return self.count(self.declaration(tool)) + self.figures.tool

    def declaration(self, tool: Tool) -> str:
        return spaced({"name": tool.name, "description": tool.description, "parameters": tool.parameters or {}})

    def tool_list(self, tools: Sequence[Tool], prices: list[int]) -> int:
        return sum(prices)

    def tools_overhead(self, header: Header) -> int:
        figures = self.figures
        if header.tool_choice.startswith("tool:"):
            return figures.tools + figures.forced + figures.named + self.count(header.tool_choice[5:])
        return figures.tools + (figures.forced if header.tool_choice == "required" else 0)

    def frame(self, item: Item, previous: Item | None, style: Hashable) -> int:
        return self.figures.message + (self.figures.reply if item.role == "assistant" else 0)

    def blank_line_after(self, text: str) -> int:
        """Nothing, where it merges with the text's last token."""
        return self.count(f"{text[-40:]}\n\n") - self.count(text[-40:])

    def parallel(self, calls: int) -> int:
        return self.figures.parallel + self.figures.parallel_call * (calls - 1) if calls > 1 else 0

    def thought(self, part: Part) -> int:
        """What is shown of signed reasoning is often a summary, while all of it is billed."""
        return max(self.count(part.text), self.sealed(part)) + self.figures.thought
