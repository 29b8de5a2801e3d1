"""A few figures over many requests, and the words for them. It is imported on every redraw of a status bar."""

from collections.abc import Iterable
from typing import Protocol

from ctxbudget.render.words import brief, cost, counted, dollars, percent


class Priced(Protocol):
    """What totals need of a ledger row."""

    @property
    def model(self) -> str: ...
    @property
    def provider(self) -> str | None: ...
    @property
    def summary(self) -> bool: ...
    @property
    def reported(self) -> int: ...
    @property
    def predicted(self) -> int: ...
    @property
    def given(self) -> int: ...
    @property
    def window(self) -> int | None: ...
    @property
    def compacted(self) -> bool: ...
    @property
    def cost_usd(self) -> float | None: ...
    @property
    def unfitted_usd(self) -> float | None: ...


class Totals:
    """A sum of money is None once any part of it is unknown."""

    def __init__(self, rows: Iterable[Priced] = ()) -> None:
        self.requests = self.summaries = self.compactions = 0
        self.peak = 0  # the largest input that was sent
        self.window: int | None = None  # of that request
        self.too_large = 0  # requests that were over the window as the client gave them
        self.sent_tokens = self.unfitted_tokens = 0
        self.cost_usd: float | None = 0.0  # summaries included
        self.known_usd = 0.0  # of the rows that have a price
        self.unfitted_usd: float | None = 0.0
        self._unpriced: tuple[str, str | None] = "", None  # the model and provider of the last row with no price
        for row in rows:
            self.add(row)

    def add(self, row: Priced) -> None:
        sent = row.reported or row.predicted
        self.sent_tokens += sent
        self.cost_usd = _plus(self.cost_usd, row.cost_usd)
        self.known_usd += row.cost_usd or 0.0
        if row.cost_usd is None:
            self._unpriced = row.model, row.provider
        if row.summary:
            self.summaries += 1
            return
        whole = sent + cut_tokens(row)
        self.requests += 1
        self.compactions += row.compacted
        self.too_large += bool(row.window and whole > row.window)
        self.unfitted_tokens += whole
        self.unfitted_usd = _plus(self.unfitted_usd, row.unfitted_usd)
        if sent >= self.peak:
            self.peak, self.window = sent, row.window

    @property
    def saved_usd(self) -> float | None:
        """Against sending everything. It is negative where summaries and cache writes cost more than was saved."""
        return None if self.cost_usd is None or self.unfitted_usd is None else self.unfitted_usd - self.cost_usd

    @property
    def price_hint(self) -> str:
        """Why the cost is unknown, and what to do about it."""
        from ctxbudget.render.unpriced import SET_A_PRICE, host_hint

        own_price = f"A request has no known price. {SET_A_PRICE} Give that file to run, serve or status as --config."
        return host_hint(*self._unpriced) or own_price

    def line(self) -> str:
        """As in `46 requests | peak 51.2k of 64.0k | 3 compactions | $1.84 | saved $0.62`."""
        if not self.requests:
            return "no requests yet"
        peak = f"peak {brief(self.peak)}" + (f" of {brief(self.window)}" if self.window else "")
        spent = cost(self) if self.known_usd or self.cost_usd is not None else "cost unknown"
        parts = counted(self.requests, "request"), peak, counted(self.compactions, "compaction"), spent, self._saving()
        return " | ".join(filter(None, parts))

    def lines(self) -> list[str]:
        """The same figures as sentences."""
        if not self.requests:
            return ["No model request succeeded, so there are no figures."]
        filled = f" ({percent(self.peak, self.window)} of the window of {self.window:,})" if self.window else ""
        summaries = f", with {counted(self.summaries, 'summary', 'summaries')}" if self.summaries else ""
        said = [
            f"{counted(self.requests, 'request')}, the largest {self.peak:,} tokens{filled}; "
            f"{counted(self.compactions, 'compaction')}.",
            f"Cost {cost(self)}{summaries}.",
        ]
        if saving := self._saving():
            said[1] += f" Against sending everything, ctxbudget {saving} (an estimate)."
        if self.cost_usd is None:
            said.append(self.price_hint)
        if self.too_large:
            said.append(f"{counted(self.too_large, 'request')} would have been over the window.")
        return said

    def _saving(self) -> str:
        if self.saved_usd is None:
            tokens = self.unfitted_tokens - self.sent_tokens
            return f"{'saved' if tokens > 0 else 'lost'} {brief(abs(tokens))} input tokens" if tokens else ""
        saved = round(self.saved_usd, 4)
        return f"{'saved' if saved > 0 else 'lost'} {dollars(abs(saved))}" if saved else ""


def cut_tokens(row: Priced) -> int:
    """How much larger the client's own request was, in the provider's tokens. Pinned facts make it negative."""
    if not (row.given and row.predicted):
        return 0
    return round((row.given - row.predicted) * (row.reported or row.predicted) / row.predicted)


def _plus(total: float | None, amount: float | None) -> float | None:
    return None if total is None or amount is None else total + amount
