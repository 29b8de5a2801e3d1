"""Running sums over a header and a history, so that a turn costs only what is new.

Each item is priced once. The sums after every item are kept, which makes cutting the history back as cheap as adding
to it.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ctxbudget.formats.view import Header, Item
from ctxbudget.meter.measurement import Measurement
from ctxbudget.meter.route import Route
from ctxbudget.profiles.base import ItemPrice

ROUNDING = 64
_MEDIA = frozenset({"image", "file", "audio"})
_RETRIEVED = frozenset({"document", "file"})


class Reading(NamedTuple):
    """The local count of a request, with what calibration must know about it."""

    route: Route
    header: Header
    frame: Header  # the part of the header that an anchor depends on
    fixed: int
    retrieved: int
    conversation: int
    tool_results: int
    total: int
    text_only: bool
    unpriced: int  # images and files that have only an allowance


# Sums up to and including an item: conversation, retrieved, results, reasoning, unpriced images, unpriced files,
# parts that are not text; then where the current turn starts, and where the provider starts reading.
_Sums = tuple[int, int, int, int, int, int, int, int, int]


class Tally:
    def __init__(self, route: Route, header: Header, reasoning_tokens: Mapping[int, int] | None = None) -> None:
        """`reasoning_tokens` is `Calibration.reasoning_tokens`: what opaque reasoning is known to cost."""
        self.route = route
        self.items: list[Item] = []
        self.prices: list[ItemPrice] = []
        self._reasoning_tokens = {} if reasoning_tokens is None else reasoning_tokens
        self._sums: list[_Sums] = [(0,) * 9]
        self._bare: list[int] = []  # each item's tokens without its reasoning
        self._whole: list[int] = []
        self._retrieval_calls: set[str] = set()
        self._price_header(header)

    def _price_header(self, header: Header) -> None:
        template = self.route.template
        price = template.header(header)
        system = [
            template.item(item, previous, price.style)
            for previous, item in zip((None, *header.system), header.system, strict=False)
        ]
        self.header, self._header_price = header, price
        self._frame = replace(header, system=(), partial=False, continues="")
        self._system = [each.framing + sum(each.parts) for each in system]
        self._fixed = price.tokens + sum(self._system)
        self._last_system = header.system[-1] if header.system else None

    def set_header(self, header: Header) -> None:
        """Keep the history under another header. It is priced again only if the header changes its prices."""
        before = self._header_price.style, self._last_system is None
        self._price_header(header)
        if before != (self._header_price.style, self._last_system is None):
            items = self.items[:]
            self.truncate(0)
            self.extend(items)

    def empty(self) -> "Tally":
        """A tally with the same header and no history."""
        return Tally(self.route, self.header, self._reasoning_tokens)

    def price(self, item: Item, previous: Item | None) -> ItemPrice:
        return self.route.template.item(item, previous, self._header_price.style)

    def append(self, item: Item, price: ItemPrice | None = None) -> None:
        """Add an item. `price` saves pricing it again when another tally has it after the same item."""
        items = self.items
        if price is None:
            price = self.price(item, items[-1] if items else self._last_system)
        conversation, retrieved, results, reasoning, images, files, opaque, turn, start = self._sums[-1]
        bare, thought = price.framing, 0
        if item.role == "tool":
            results += bare
        else:
            conversation += bare
        for part, tokens in zip(item.parts, price.parts, strict=True):
            kind = part.kind
            if kind == "reasoning":
                if part.opaque:
                    opaque += 1
                    if (reported := self._reasoning_tokens.get(hash(part.opaque))) is not None:
                        # Some models round what they report down, and within that step the estimate knows better.
                        tokens = (
                            reported if reported % ROUNDING else min(max(tokens, reported), reported + ROUNDING - 1)
                        )
                thought += tokens
                continue
            bare += tokens
            if kind == "result":
                opaque += len(part.nested)
                fetched = part.name in self.route.retrieval_tools or part.id in self._retrieval_calls
                if fetched or (part.nested and any(inner.kind in _RETRIEVED for inner in part.nested)):
                    retrieved += tokens
                else:
                    results += tokens
                continue
            if kind in _RETRIEVED:
                retrieved += tokens
            else:
                conversation += tokens
            if kind == "call" and part.id:
                # Some servers use one id for every call, so the latest call decides.
                if part.name in self.route.retrieval_tools:
                    self._retrieval_calls.add(part.id)
                else:
                    self._retrieval_calls.discard(part.id)
            elif kind in _MEDIA:
                opaque += 1
        if item.resets:
            start = len(items)
        items.append(item)
        if item.role == "user":
            turn = len(items)
        images += price.unpriced_images
        files += price.unpriced_files
        self.prices.append(price)
        self._bare.append(bare)
        self._whole.append(bare + thought)
        self._sums.append((conversation, retrieved, results, reasoning + thought, images, files, opaque, turn, start))

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def truncate(self, length: int) -> None:
        del self.items[length:], self.prices[length:], self._bare[length:], self._whole[length:]
        del self._sums[length + 1 :]

    @property
    def start(self) -> int:
        """The first item that the provider reads."""
        return self._sums[-1][8]

    def _reasoning_start(self) -> int:
        billed = self._header_price.reasoning
        if billed == "none":
            return len(self.items)
        turn, start = self._sums[-1][7:]
        return start if billed == "all" else max(turn, start)

    def sizes(self) -> list[int]:
        """What each item of the history adds to this request."""
        start, split = self.start, self._reasoning_start()
        return [0] * start + self._bare[start:split] + self._whole[split:]

    def reading(self) -> Reading:
        now = self._sums[-1]
        base = self._sums[now[8]]
        last = self.items[-1] if self.items else self._last_system
        fixed = self._fixed + self.route.template.ending(last, self._header_price.style)
        conversation = now[0] - base[0] + now[3] - self._sums[self._reasoning_start()][3]
        retrieved, results = now[1] - base[1], now[2] - base[2]
        total = fixed + retrieved + conversation + results
        text_only, unpriced = now[6] == base[6], now[4] + now[5] - base[4] - base[5]
        return Reading(
            self.route, self.header, self._frame, fixed, retrieved, conversation, results, total, text_only, unpriced
        )

    def measurement(self, parts: tuple[int, int, int, int], *, anchored: bool = False, lead: int = 0) -> Measurement:
        """`parts` are the reading's four, as calibrated. The last `lead` system items are messages of the request."""
        now, price = self._sums[-1], self._header_price
        base = self._sums[now[8]]
        return Measurement(
            sum(parts),
            *parts,
            self._system[-lead:] + self.sizes() if lead else self.sizes(),
            price.tools,
            price.tools_tokens,
            self.route.tokenizer,
            "usage" if anchored else "estimate",
            now[4] - base[4],
            now[5] - base[5],
            self.header.partial,
        )
