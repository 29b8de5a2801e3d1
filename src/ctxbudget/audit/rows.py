"""An audited conversation: numbers and names, and no message content unless it was asked for."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from ctxbudget.audit.cost import Charge
from ctxbudget.compaction.policy import Policy
from ctxbudget.meter import Breach

COMPONENTS = ("fixed", "retrieved", "conversation", "tool_results")

# How a request differs from the one before, other than by growing. In a "turn", earlier reasoning was dropped.
Change = Literal["compaction", "model", "tools", "system", "settings", "prune", "edit", "turn"]


class Noted(Struct, frozen=True):
    """What a store knows of a request beyond its figures."""

    cut: bool | None  # less was sent than the client gave; None if that was not noted
    removed: tuple[str, ...] = ()  # the calls whose results were pruned or replaced by a checkpoint for it


class Row(Struct):
    """One answered request. The four components add up to `total`."""

    number: int
    time: float | None
    provider: str | None
    fixed: int
    retrieved: int
    conversation: int
    tool_results: int
    predicted: int  # before the meter saw this request's usage
    baseline: str
    reported: int | None
    charge: Charge
    policy: Policy | None
    fixed_inferred: bool = False
    change: Change | None = None
    truncated: bool = False  # the server probably cut the prompt
    tools: dict[str, int] = {}  # what each definition costs
    shortened: bool = False  # less was sent than the log holds
    noted: Noted | None = None  # if the figures are a store's

    @property
    def guessed(self) -> bool:
        """Whether nothing shows how the history that was sent divides into components."""
        return self.shortened and not self.noted

    @property
    def model(self) -> str:
        return self.charge.model

    @property
    def total(self) -> int:
        return self.fixed + self.retrieved + self.conversation + self.tool_results

    @property
    def error(self) -> float | None:
        return abs(self.predicted - self.reported) / self.reported if self.reported and not self.guessed else None

    @property
    def breaches(self) -> tuple[Breach, ...]:
        return self.policy.budget.breaches(self) if self.policy else ()  # type: ignore[arg-type]  # it reads the four


class Result(Struct):
    """A tool result, and the requests that carried it."""

    tool: str
    tokens: int
    first: int
    last: int
    repeated: bool  # an identical one was already in the context
    preview: str | None = None
    call: str = ""  # the id of its call
    doubted: bool = False  # it may have been cut before `last`, by a compaction that the log does not show


class Failure(Struct):
    """A request that came back with an error or with zero usage."""

    before: int  # the number of the next answered request
    occupancy: int  # what the meter went on showing
    held: bool | None = None  # the next usage bore that out; None if nothing could


class Audited(Struct):
    id: str
    source: str  # the kind of log
    file: str
    parent: str | None = None
    requests: list[Row] = []
    summaries: list[Charge] = []
    failures: list[Failure] = []
    results: list[Result] = []
    called: set[str] = set()
    inherited: int = 0  # requests that are left out, since another conversation has counted them
    proxied: bool = False  # its requests are in a ctxbudget store too

    def charges(self) -> list[Charge]:
        return [*(row.charge for row in self.requests), *self.summaries]

    def keep(self, wanted: Callable[[Charge], bool]) -> int:
        """Leave out the other requests and summaries, and return how many requests that was."""
        own = [row for row in self.requests if wanted(row.charge)]
        self.summaries = list(filter(wanted, self.summaries))
        if len(own) == len(self.requests):
            return 0
        dropped = {row.number for row in self.requests} - {row.number for row in own}
        self.requests = own
        self.failures = [failure for failure in self.failures if own and failure.before not in dropped]
        self.results = [
            each for each in self.results if own and each.last >= own[0].number and each.first <= own[-1].number
        ]
        return len(dropped)

    def highlights(self) -> list[Row]:
        """Requests 1, 5 and 15, the peak and the last; or all of a short conversation."""
        rows = self.requests
        if len(rows) <= 8:
            return rows
        peak = max(range(len(rows)), key=lambda index: rows[index].total)
        return [rows[index] for index in sorted({0, 4, 14, peak, len(rows) - 1}) if index < len(rows)]
