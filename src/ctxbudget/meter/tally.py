"""Running sums over a header and a history, so that a turn costs only what is new.

Each item is priced once. The sums after every item are kept, which makes cutting the history back as cheap as adding
to it.
"""

from collections.abc import Iterable, Mapping
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from ctxbudget.formats.joining import NOTICE
from ctxbudget.formats.view import Header, Item
from ctxbudget.meter.clearing import Clearing, ToolUses
from ctxbudget.meter.measurement import Measurement, Sizes
from ctxbudget.meter.route import Route
from ctxbudget.profiles.base import ItemPrice

ROUNDING = 64
_MEDIA = frozenset({"image", "file", "audio"})
_RETRIEVED = frozenset({"document", "file"})


class Reading(Struct, frozen=True, gc=False):
    """The local count of a request, with what calibration must know about it."""

    route: Route
    header: Header
    frame: Header  # the part of the header that calibration depends on
    fixed: int
    retrieved: int
    conversation: int
    tool_results: int
    total: int
    text_only: bool
    unpriced: int  # images and files that have only an allowance
    learned: int = 0  # what reported sizes of reasoning add to its estimate; a new process does not know them
    cleared: int = 0  # the part of the total that the request asks the server to take out


class _Sums(Struct, gc=False):
    """Up to and including an item."""

    conversation: int = 0
    retrieved: int = 0
    results: int = 0
    reasoning: int = 0
    learned: int = 0
    images: int = 0  # unpriced, like the files
    files: int = 0
    opaque: int = 0  # parts that are not text
    media: int = 0  # images, files and recordings, wherever they are nested
    payload: int = 0  # the characters of their data
    turn: int = 0  # where the current turn starts
    start: int = 0  # where the provider starts reading
    fetching: frozenset[str] = frozenset()  # the ids of retrieval calls that have no result yet
    loaded: frozenset[str] = frozenset()  # the deferred tools that the history has loaded
    definitions: int = 0  # and their tokens
    expiring: tuple[int, ...] = ()  # the items that the next message in the user's role will hide
    expired: tuple[tuple[int, int], ...] = ()  # those that this one has hidden, with their tokens
    uses: ToolUses = ToolUses()  # followed only where the server clears them


class Tally:
    def __init__(self, route: Route, header: Header, reasoning_tokens: Mapping[int, int] | None = None) -> None:
        """`reasoning_tokens` is `Calibration.reasoning_tokens`: what opaque reasoning is known to cost."""
        self.route = route
        self.items: list[Item] = []
        self.prices: list[ItemPrice] = []
        self._reasoning_tokens = {} if reasoning_tokens is None else reasoning_tokens
        self._sums = [_Sums()]
        self._bare: list[int] = []  # each item's tokens without its reasoning
        self._whole: list[int] = []
        self._price_header(header)

    def _price_header(self, header: Header) -> None:
        template = self.route.template
        price = template.header(header)
        system = [
            template.item(item, previous, price.style)
            for previous, item in zip((None, *header.system), header.system, strict=False)
        ]
        self.header, self._header_price, self._clearing = header, price, Clearing.of(header)
        self._frame = replace(header, system=(), partial=False, continues="")
        self._system = [each.framing + sum(each.parts) for each in system]
        self._retrieved = sum(map(self._documents, header.system, system))
        self._fixed = price.tokens + sum(self._system) - self._retrieved
        self._deferred = {tool.name: tool for tool in header.tools if tool.deferred and not price.tools.get(tool.name)}
        self._last_system = header.system[-1] if header.system else None

    def _documents(self, item: Item, price: ItemPrice) -> int:
        """The tokens of an item's text that are retrieved documents."""
        found = self.route.markers.documents(item)
        if not found:
            return 0
        texts = sum(tokens for part, tokens in zip(item.parts, price.parts, strict=True) if part.kind == "text")
        return min(sum(map(self.route.count, found)), texts)

    def set_header(self, header: Header) -> None:
        """Keep the history under another header. It is priced again only if the header changes its prices."""
        before = self._pricing()
        self._price_header(header)
        if before != self._pricing():
            items = self.items[:]
            self.truncate(0)
            self.extend(items)

    def _pricing(self) -> tuple[object, ...]:
        loaded = [self._deferred.get(name) for name in self._sums[-1].loaded]
        return self._header_price.style, self._last_system is None, self._server_compacts, self._clearing, loaded

    def empty(self) -> "Tally":
        """A tally with the same header and no history."""
        tally = copy(self)
        tally.items, tally.prices, tally._sums, tally._bare, tally._whole = [], [], [_Sums()], [], []
        return tally

    def price(self, item: Item, previous: Item | None) -> ItemPrice:
        return self.route.template.item(item, previous, self._header_price.style)

    def append(self, item: Item, price: ItemPrice | None = None) -> None:
        """Add an item. `price` saves pricing it again when another tally has it after the same item."""
        items = self.items
        if price is None:
            price = self.price(item, items[-1] if items else self._last_system)
        sums = replace(self._sums[-1])
        bare, thought, spoken = price.framing, 0, False
        if item.role == "tool":
            sums.results += bare
        else:
            sums.conversation += bare
        for part, tokens in zip(item.parts, price.parts, strict=True):
            kind = part.kind
            if kind == "reasoning":
                thought += tokens
                if part.opaque:
                    sums.opaque += 1
                    if (reported := self._reasoning_tokens.get(hash(part.opaque))) is not None:
                        if not reported % ROUNDING:  # some models round down; within that step the estimate is better
                            reported = min(max(tokens, reported), reported + ROUNDING - 1)
                        thought += reported - tokens
                        sums.learned += reported - tokens
                continue
            bare += tokens
            if part.media or part.nested:
                attached = [each.media for each in (part, *part.nested) if each.media]
                sums.media += len(attached)
                sums.payload += sum(len(each.data) for each in attached)
            if kind == "result":
                sums.opaque += len(part.nested)
                if fetched := part.id in sums.fetching:
                    sums.fetching -= {part.id}
                fetched = fetched or bool(part.name and self.route.tool(part.name).retrieved)
                if fetched or (part.nested and any(inner.kind in _RETRIEVED for inner in part.nested)):
                    sums.retrieved += tokens
                else:
                    sums.results += tokens
                continue
            spoken = True
            if kind in _RETRIEVED:
                sums.retrieved += tokens
            else:
                sums.conversation += tokens
            if kind == "call" and part.id:
                # Some servers use one id for every call, so the latest call decides.
                if self.route.tool(part.name).retrieved:
                    sums.fetching |= {part.id}
                elif sums.fetching:
                    sums.fetching -= {part.id}
            elif kind in _MEDIA:
                sums.opaque += 1
        if spoken and item.role != "assistant" and (documents := self._documents(item, price)):
            sums.conversation -= documents
            sums.retrieved += documents
        if item.resets and self._hides_earlier(item):
            sums.start, sums.uses = len(items), ToolUses()
        if item.expires or sums.expiring or sums.expired:
            self._expire(item, sums)
        if item.loads:
            sums.definitions += self._definitions(set(item.loads) - sums.loaded)
            sums.loaded |= set(item.loads)
        if self._clearing:
            sums.uses = self._clearing.after(sums.uses, item, price)
        items.append(item)
        if item.role == "user" or (spoken and item.role == "tool" and item.parts[-1].text.startswith(NOTICE)):
            sums.turn = len(items)
        sums.reasoning += thought
        sums.images += price.unpriced_images
        sums.files += price.unpriced_files
        self.prices.append(price)
        self._bare.append(bare)
        self._whole.append(bare + thought)
        self._sums.append(sums)

    def _expire(self, item: Item, sums: _Sums) -> None:
        sums.expired = ()
        if item.expires:
            sums.expiring += (len(self.items),)
        elif sums.expiring and item.role in ("user", "tool"):
            hidden = {at: self._bare[at] for at in sums.expiring if at >= sums.start}
            sums.expiring, sums.expired = (), tuple(hidden.items())
            sums.conversation -= sum(hidden.values())
            self._resize((at, 0) for at in hidden)

    def _resize(self, sizes: Iterable[tuple[int, int]]) -> None:
        self._bare, self._whole = self._bare[:], self._whole[:]  # earlier measurements hold the old lists
        for at, tokens in sizes:
            self._bare[at] = self._whole[at] = tokens

    def _definitions(self, names: set[str]) -> int:
        tools = tuple(replace(self._deferred[name], deferred=False) for name in names & self._deferred.keys())
        return sum(self.route.template.header(Header(tools=tools)).tools.values()) if tools else 0

    def _hides_earlier(self, compaction: Item) -> bool:
        """Whether the provider skips what is before its own compaction.

        A sealed one may instead come from `/responses/compact`, after the messages that were retained for the model.
        """
        if any(part.text for part in compaction.parts):
            return True
        return self._server_compacts and any(item.role in ("assistant", "tool") for item in self.items)

    @property
    def _server_compacts(self) -> bool:
        return "context_management" in self.header.settings

    def extend(self, items: Iterable[Item]) -> None:
        for item in items:
            self.append(item)

    def truncate(self, length: int) -> None:
        if length < len(self.items):
            self._resize(each for sums in self._sums[length + 1 :] for each in sums.expired)
            self.items = self.items[:length]  # whoever holds the old list may rely on its only having grown
            del self.prices[length:], self._sums[length + 1 :]
            del self._bare[length:], self._whole[length:]

    @property
    def start(self) -> int:
        """The first item that the provider reads."""
        return self._sums[-1].start

    @property
    def media(self) -> tuple[int, int]:
        """How many images, files and recordings the history holds, and the bytes that their data takes."""
        return self._sums[-1].media, self._sums[-1].payload

    def _reasoning_start(self, length: int) -> int:
        billed, sums = self._header_price.reasoning, self._sums[length]
        return length if billed == "none" else sums.start if billed == "all" else max(sums.turn, sums.start)

    def sizes(self) -> list[int]:
        """What each item of the history adds to this request."""
        return self._sizes(0).listed()

    def _sizes(self, lead: int) -> Sizes:
        length = len(self._bare)
        split = self._reasoning_start(length)
        return Sizes(self._system[-lead:] if lead else [], self._bare, self._whole, self._sums[-1].start, split, length)

    def reading(self, length: int | None = None) -> Reading:
        """Of the whole history, or of a request that has only its first `length` items."""
        if length is None:
            length = len(self.items)
        now = self._sums[length]
        base, thinking = self._sums[now.start], self._sums[self._reasoning_start(length)]
        last = self.items[length - 1] if length else self._last_system
        fixed = self._fixed + now.definitions + self.route.template.ending(last, self._header_price.style)
        conversation = now.conversation - base.conversation + now.reasoning - thinking.reasoning
        retrieved, results = self._retrieved + now.retrieved - base.retrieved, now.results - base.results
        total = fixed + retrieved + conversation + results
        return Reading(
            self.route,
            self.header,
            self._frame,
            fixed,
            retrieved,
            conversation,
            results,
            total,
            now.opaque == base.opaque,
            now.images + now.files - base.images - base.files,
            now.learned - thinking.learned,
            self._clearing.cleared(now.uses, total) if self._clearing else 0,
        )

    def measurement(self, parts: tuple[int, int, int, int], *, anchored: bool = False, lead: int = 0) -> Measurement:
        """`parts` are the reading's four, as calibrated. The last `lead` system items are messages of the request."""
        now, price = self._sums[-1], self._header_price
        base = self._sums[now.start]
        return Measurement(
            sum(parts),
            *parts,
            self._sizes(lead),
            price.tools,
            price.tools_tokens,
            self.route.tokenizer,
            "usage" if anchored else "estimate",
            now.images - base.images,
            now.files - base.files,
            self.header.partial,
        )
