"""The parts of a history that are data, and so can be cut: results, and what arrives as text in the user's role."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ctxbudget.checkpoint import working_state
from ctxbudget.checkpoint.steps import SHORT, Exchange
from ctxbudget.config import ToolSettings
from ctxbudget.formats.pairing import OpenCalls
from ctxbudget.formats.view import Item, Part
from ctxbudget.harnesses.passages import PURPOSES, Passage
from ctxbudget.meter import Route, Tally

Spot = tuple[int, int]  # a position in the history, and a part of the message there

# The kinds of passage that a clamp may shorten.
CLAMPED = frozenset({"output", "document", "context", "skill", "reminder"})
PRUNED = frozenset({"output", "document", "reminder"})


class Result(NamedTuple):
    spot: Spot
    tokens: int  # that can be cut
    call: Part
    settings: ToolSettings
    passages: Sequence[Passage] = ()  # of a text; a tool's result is split only when it is cut

    @property
    def is_limited(self) -> bool:
        """Whether the limit for one result applies. Documents and skills are cut only when the window demands it."""
        return self.settings.clamp is not False and (not self.passages or self.has("output"))

    @property
    def is_prunable(self) -> bool:
        """Answers, plans, rules and skills are what the agent is working from."""
        if self.settings.prune is False or (self.passages and not self.has(*PRUNED)):
            return False
        purpose = PURPOSES.get(self.call.name)
        subject = Exchange.of(self.call, self.call, purpose, []).subject if ".md" in self.call.text else ""
        return purpose != "ask" and not working_state.kind_of(purpose, subject)

    def has(self, *kinds: str) -> bool:
        return any(each.kind in kinds and len(each.text) > SHORT for each in self.passages)


def results(tally: Tally, first: int, end: int | None = None, over: int = -1) -> Iterator[Result]:
    """Those at these positions that have more than `over` tokens."""
    items, route = tally.items, tally.route
    start = min(first, len(items))
    for role in ("tool", "assistant"):  # back to the calls
        while start and items[start - 1].role == role:
            start -= 1
    calls: OpenCalls[Part] = OpenCalls()
    for at in range(start, len(items) if end is None else end):
        item, prices, written = items[at], tally.prices[at].parts, False
        for number, part in enumerate(item.parts):
            if part.kind == "call":
                calls.add(part, part)
            elif part.kind == "result":
                call = calls.answer(part)
                if prices[number] > over and at >= first and item.role == "tool":
                    call = call or Part("call", name=part.name)
                    yield Result((at, number), prices[number], call, route.tool(call.name))
            elif part.kind == "text" and prices[number] > over and len(part.text) > SHORT:
                written = True
        if written and at >= first and item.role in ("user", "tool"):
            found = _in_texts(item, at, items[at - 1] if at else None, prices, route)
            yield from (each for each in found if each.tokens > over)


def _in_texts(item: Item, at: int, previous: Item | None, prices: Sequence[int], route: Route) -> Iterator[Result]:
    call = Part("call")
    for number, passages in route.markers.of_item(item, previous).items():
        text = item.parts[number].text
        call = next((Part("call", each.body, each.name) for each in passages if each.kind == "call"), call)
        data = sum(len(each.text) for each in passages if each.kind in CLAMPED and len(each.text) > SHORT)
        if data and prices[number]:
            yield Result((at, number), prices[number] * data // len(text), call, route.tool(call.name), passages)


def shortened(passages: Sequence[Passage], kinds: frozenset[str], shorten: Callable[[str, int], str]) -> str:
    """The text with each long passage of these kinds shortened in its place. The user's words stay as they are.

    `shorten` is given the passage and the number of lines before it.
    """
    texts, lines = [], 0
    for each in passages:
        texts.append(shorten(each.text, lines) if each.kind in kinds and len(each.text) > SHORT else each.text)
        lines += each.text.count("\n")
    return "".join(texts)


def is_stub(part: Part, route: Route) -> bool:
    """Whether a result only points to an earlier one."""
    return part.kind == "result" and len(part.text) < 2 * SHORT and route.markers.is_stub(part.text)


def stubs(tally: Tally) -> Iterator[tuple[Spot, Spot | None]]:
    """Each stub, with the result that it points to: the last of the same call, or else of the same file."""
    last: dict[tuple[str, str], Spot] = {}
    for result in results(tally, 0):
        call, part = result.call, tally.items[result.spot[0]].parts[result.spot[1]]
        purpose = PURPOSES.get(call.name)
        keys = [(call.name, call.text)]
        keys += [(call.name, Exchange.of(call, part, purpose, []).subject)] if purpose == "read" else []
        if is_stub(part, tally.route):
            yield result.spot, next((last[key] for key in keys if key in last), None)
        else:
            last |= dict.fromkeys(keys, result.spot)
