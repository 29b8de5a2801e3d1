"""Plain framing, for a model with no profile. The families' templates change only what they bill differently."""

from collections.abc import Callable, Hashable

from ctxbudget.formats.view import Header, Item, Part
from ctxbudget.jsonio import compact
from ctxbudget.profiles.base import Framing, HeaderPrice, ItemPrice

MEDIA_ALLOWANCE = 1000


class Plain:
    def __init__(self, framing: Framing, count: Callable[[str], int]) -> None:
        self.framing, self.count = framing, count

    def header(self, header: Header) -> HeaderPrice:
        tools = {tool.name: self.count(compact(tool.raw)) for tool in header.tools}
        overhead = 4 if self.framing.tools_overhead is None else self.framing.tools_overhead
        listed = self.count(compact([tool.raw for tool in header.tools])) + overhead if tools else 0
        schema = self.count(compact(header.response_schema)) if header.response_schema else 0
        return HeaderPrice(listed + schema, tools, listed, "all" if self.framing.include_reasoning else "none")

    def item(self, item: Item, previous: Item | None, style: Hashable) -> ItemPrice:
        kinds = [inner.kind for part in item.parts for inner in (part, *part.nested) if inner.media]
        images = kinds.count("image")
        framing = 3 if self.framing.tokens_per_message is None else self.framing.tokens_per_message
        return ItemPrice(framing, tuple(map(self._part, item.parts)), images, len(kinds) - images)

    def ending(self, last: Item | None, style: Hashable) -> int:
        return 3 if self.framing.reply_priming_tokens is None else self.framing.reply_priming_tokens

    def _part(self, part: Part) -> int:
        if part.media:
            return MEDIA_ALLOWANCE
        if part.kind == "call":
            return self.count(part.name) + self.count(part.text) + self.count(part.id)
        return self.count(part.text) + sum(map(self._part, part.nested))
