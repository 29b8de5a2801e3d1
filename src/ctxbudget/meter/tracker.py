"""Follows one history from request to request, pricing only what is new.

The engine, the audit, replay and DeepSeek Harness each read their own kind of source into items, and hand them here.
"""

from collections.abc import Iterable, Mapping

from ctxbudget.formats.view import Header, Item
from ctxbudget.meter.identity import extended, same_prompt
from ctxbudget.meter.route import Route
from ctxbudget.meter.tally import Tally
from ctxbudget.profiles.base import ItemPrice


class Tracker:
    """Give it a header before any items. `reasoning_tokens` is `Calibration.reasoning_tokens`."""

    tally: Tally

    def __init__(self, reasoning_tokens: Mapping[int, int] | None = None) -> None:
        self.route: Route | None = None
        self._reasoning_tokens = reasoning_tokens
        self._digests = [b""]

    def set_header(self, route: Route, header: Header) -> None:
        """Keep the history under this header. On another route, `tally` becomes a new object."""
        if route is not self.route:
            tally = Tally(route, header, self._reasoning_tokens)
            tally.extend(self.tally.items if self.route else ())
            self.tally, self.route = tally, route
        elif header is not self.tally.header and header != self.tally.header:
            self.tally.set_header(header)

    def shared(self, items: Iterable[Item], start: int = 0) -> int:
        """How much of the history stays as the provider saw it, if `items` follow its first `start`."""
        for known, item in zip(self.tally.items[start:], items, strict=False):
            if not same_prompt(known, item):
                break
            start += 1
        return start

    def truncate(self, length: int) -> None:
        self.tally.truncate(length)
        del self._digests[length + 1 :]

    def append(self, item: Item, price: ItemPrice | None = None) -> None:
        self.tally.append(item, price)

    def digest(self, length: int) -> str:
        """What identifies the first `length` messages."""
        digests = self._digests
        for item in self.tally.items[len(digests) - 1 : length]:
            digests.append(extended(digests[-1], item))
        return digests[length].hex()
