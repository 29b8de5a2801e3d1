"""Sums over audited conversations, in memory that does not grow with their number.

A request that several logs hold, as a fork holds its parent's, is counted in the first and left out of the rest.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import accumulate
from operator import attrgetter

from ctxbudget.audit.cost import Charge, Spend, Stake, add
from ctxbudget.audit.findings import Carried, Finding, Findings, never_called, tools_offered
from ctxbudget.audit.options import Options
from ctxbudget.audit.rows import COMPONENTS, Audited, Result, Row
from ctxbudget.usage import Skipped, day_of

KEPT = 10  # of the costliest conversations and of the largest results


class Errors:
    """Relative errors, kept as a histogram to three significant digits."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()
        self.requests = 0

    def add(self, error: float) -> None:
        self._counts[float(f"{error:.3g}")] += 1
        self.requests += 1

    def merge(self, other: "Errors") -> None:
        self._counts.update(other._counts)
        self.requests += other.requests

    def spread(self) -> dict[str, float | None]:
        return {"median": self.percentile(50), "p90": self.percentile(90), "worst": self.percentile(100)}

    def percentile(self, percent: int) -> float | None:
        errors = sorted(self._counts)
        ranks = accumulate(100 * self._counts[error] for error in errors)
        return next((error for error, rank in zip(errors, ranks, strict=True) if rank >= percent * self.requests), None)


@dataclass(slots=True)
class Totals:
    """Of one conversation, or of many."""

    requests: int = 0
    estimated: int = 0  # requests with no reported usage
    inferred: int = 0  # requests whose fixed context is inferred
    inherited: int = 0
    shortened: int = 0  # requests that were shorter than the log shows
    guessed: int = 0  # those of them that no store has
    proxied: int = 0  # requests that a ctxbudget store has too
    components: dict[str, int] = field(default_factory=lambda: dict.fromkeys(COMPONENTS, 0))
    peak: int = 0
    compactions: int = 0
    spend: Spend = field(default_factory=Spend)  # summaries included
    summaries: Spend = field(default_factory=Spend)
    anchored: Errors = field(default_factory=Errors)
    unanchored: Errors = field(default_factory=Errors)
    failures: Counter[bool | None] = field(default_factory=Counter)  # by whether the occupancy held

    @property
    def input_tokens(self) -> int:
        return sum(self.components.values())

    @property
    def output_tokens(self) -> int:
        return self.spend.tokens["output"] - self.summaries.tokens["output"]

    @property
    def cost_usd(self) -> float | None:
        return self.spend.cost_usd

    def add(self, audited: Audited) -> "Totals":
        self.inherited += audited.inherited
        self.failures.update(failure.held for failure in audited.failures)
        rows = audited.requests
        self.summaries.add(audited.summaries)
        self.spend.add(audited.charges())
        self.proxied += len(rows) if audited.proxied else 0
        self.requests += len(rows)
        for name in COMPONENTS:
            self.components[name] += sum(map(attrgetter(name), rows))
        for row in rows:
            self.inferred += row.fixed_inferred
            self.peak = max(self.peak, row.total)
            self.compactions += row.change == "compaction"
            self.shortened += row.shortened
            self.guessed += row.guessed
            self.estimated += not row.reported
            if (error := row.error) is not None:
                (self.anchored if row.baseline == "usage" else self.unanchored).add(error)
        return self

    def merge(self, other: "Totals") -> None:
        counts = "requests", "estimated", "inferred", "inherited", "shortened", "guessed", "proxied", "compactions"
        for name in counts:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        for name in COMPONENTS:
            self.components[name] += other.components[name]
        self.peak = max(self.peak, other.peak)
        self.failures.update(other.failures)
        self.spend.merge(other.spend)
        self.summaries.merge(other.summaries)
        self.anchored.merge(other.anchored)
        self.unanchored.merge(other.unanchored)


@dataclass(slots=True)
class ToolUse(Stake):
    """A tool's results."""

    once: int = 0  # their tokens, had each been sent only once


class Report:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.conversations = 0
        self.totals = Totals()
        self.costliest: list[tuple[Audited, Totals]] = []
        self.largest: list[tuple[str, Result]] = []  # each with its conversation's id
        self.tools: defaultdict[str, ToolUse] = defaultdict(ToolUse)
        self.skipped: list[Skipped] = []
        self.trimmed_tokens = 0  # the what-ifs
        self.trimmed_usd: float | None = 0.0
        self.priced_as_usd: float | None = 0.0
        self.undated = 0  # requests that the period leaves out because they have no time
        self._findings = Findings()
        self._offered: defaultdict[str, Stake] = defaultdict(Stake)
        self._called: set[str] = set()
        self._keys: defaultdict[int, bytearray] = defaultdict(bytearray)

    @property
    def findings(self) -> list[Finding]:
        """Lost context first, then by the money at stake, then by the tokens."""
        found = [*self._findings, *never_called(self._offered, self._called)]
        return sorted(found, key=lambda each: (each.kind != "truncation", -each.known_usd, -each.tokens))

    @property
    def partial(self) -> bool:
        """Whether something that may hold requests could not be read."""
        return is_partial(self.skipped)

    def heaviest_tools(self) -> list[tuple[str, ToolUse]]:
        return sorted(self.tools.items(), key=lambda pair: -pair[1].tokens)

    def add(self, audited: Audited) -> Totals | None:
        """Count a conversation, less what is outside the period or has been counted already.

        Returns its own totals, or None if nothing is left of it.
        """
        if period := self.options.period:
            self.undated += sum(row.time is None for row in audited.requests)
            audited.keep(lambda charge: period.holds(day_of(charge.time)))
        audited.inherited = audited.keep(self._is_new)
        if not (audited.requests or audited.summaries or audited.failures or audited.inherited):
            return None
        totals, carried = Totals().add(audited), Carried(audited)
        self.conversations += 1
        self.totals.merge(totals)
        self.costliest = nlargest(KEPT, [*self.costliest, (audited, totals)], key=lambda pair: _weight(pair[1]))
        least = self.largest[-1][1].tokens if len(self.largest) == KEPT else 0
        results = [*self.largest, *((audited.id, result) for result in audited.results if result.tokens >= least)]
        self.largest = nlargest(KEPT, results, key=lambda pair: pair[1].tokens)
        for result in audited.results:
            sent, cost = carried.of(result, result.tokens)
            self.tools[result.tool].add(1, sent, cost).once += min(result.tokens, sent)
        self._findings.add(audited, carried)
        for name, stake in tools_offered(audited.requests):
            self._offered[name].merge(stake)
        self._called |= audited.called
        self._what_if(audited.requests, audited.summaries)
        return totals

    def _is_new(self, charge: Charge) -> bool:
        """A set would take ten times the eight bytes that a request takes here."""
        if not charge.key:
            return True
        bucket, key = self._keys[charge.key % 4096], charge.key.to_bytes(8)
        if key in bucket or (self.options.only and key in self.options.only.inherited):
            return False
        bucket += key
        return True

    def _what_if(self, rows: list[Row], summaries: list[Charge]) -> None:
        for row in rows if self.options.trim_fixed else ():
            tokens = min(self.options.trim_fixed, row.fixed)
            self.trimmed_tokens += tokens
            self.trimmed_usd = add(self.trimmed_usd, row.charge.leading(tokens))
        for charge in (*(row.charge for row in rows), *summaries) if self.options.price_as else ():
            self.priced_as_usd = add(self.priced_as_usd, charge.priced_as)


def is_partial(skipped: list[Skipped]) -> bool:
    return any(not each.unrelated for each in skipped)


def _weight(totals: Totals) -> tuple[float, int]:
    return totals.spend.known_usd, totals.input_tokens
