"""Sums over audited conversations, in memory that does not grow with their number.

A request that several logs hold, as a fork holds its parent's, is counted in the first and left out of the rest.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from heapq import nlargest
from itertools import accumulate
from operator import attrgetter
from typing import NamedTuple

from ctxbudget.audit.cost import Charge, Spend, Stake, add
from ctxbudget.audit.findings import Carried, Finding, findings_in, never_called, tools_offered
from ctxbudget.audit.options import Options
from ctxbudget.audit.rows import COMPONENTS, Audited, Result, Row

KEPT = 10  # of the costliest conversations and of the largest results


class Errors:
    """Relative errors, kept as a histogram to three significant digits."""

    def __init__(self) -> None:
        self._counts: Counter[float] = Counter()
        self.requests = 0

    def add(self, error: float) -> None:
        self._counts[float(f"{error:.3g}")] += 1
        self.requests += 1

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
        self.spend.add([*(row.charge for row in rows), *audited.summaries])
        self.requests += len(rows)
        for name in COMPONENTS:
            self.components[name] += sum(map(attrgetter(name), rows))
        for row in rows:
            self.inferred += row.fixed_inferred
            self.peak = max(self.peak, row.total)
            self.compactions += row.change == "compaction"
            if (error := row.error) is None:
                self.estimated += 1
            else:
                (self.anchored if row.baseline == "usage" else self.unanchored).add(error)
        return self


@dataclass(slots=True)
class ToolUse(Stake):
    """A tool's results."""

    once: int = 0  # their tokens, had each been sent only once


class Skipped(NamedTuple):
    file: str
    reason: str
    whole: bool  # and not only some of its lines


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
        self._findings: dict[tuple[str, str], Finding] = {}
        self._worst: dict[tuple[str, str], tuple[float, int]] = {}  # each finding's stake in the conversation it names
        self._offered: defaultdict[str, Stake] = defaultdict(Stake)
        self._called: set[str] = set()
        self._keys: defaultdict[int, bytearray] = defaultdict(bytearray)

    @property
    def findings(self) -> list[Finding]:
        """Lost context first, then by the money at stake, then by the tokens."""
        found = [*self._findings.values(), *never_called(self._offered, self._called)]
        return sorted(found, key=lambda each: (each.kind != "truncation", -each.known_usd, -each.tokens))

    def heaviest_tools(self) -> list[tuple[str, ToolUse]]:
        return sorted(self.tools.items(), key=lambda pair: -pair[1].tokens)

    def add(self, audited: Audited) -> Totals:
        """Count a conversation, first taking out of it what has been counted already. Returns its own totals."""
        self._drop_inherited(audited)
        totals, carried = Totals().add(audited), Carried(audited.requests)
        self.conversations += 1
        self.totals.add(audited)
        self.costliest = nlargest(KEPT, [*self.costliest, (audited, totals)], key=lambda pair: _weight(pair[1]))
        results = [*self.largest, *((audited.id, result) for result in audited.results)]
        self.largest = nlargest(KEPT, results, key=lambda pair: pair[1].tokens)
        for result in audited.results:
            self.tools[result.tool].add(1, *carried.of(result, result.tokens)).once += result.tokens
        for finding in findings_in(audited, carried):
            self._note(finding)
        for name, stake in tools_offered(audited.requests):
            self._offered[name].merge(stake)
        self._called |= audited.called
        self._what_if(audited.requests, audited.summaries)
        return totals

    def _note(self, finding: Finding) -> None:
        key, stake = (finding.kind, finding.subject), (finding.known_usd, finding.tokens)
        if (known := self._findings.setdefault(key, finding)) is not finding:
            known.merge(finding)
        if stake > self._worst.setdefault(key, stake):
            self._worst[key], known.conversation = stake, finding.conversation

    def _drop_inherited(self, audited: Audited) -> None:
        own = [row for row in audited.requests if self._is_new(row.charge)]
        audited.summaries = list(filter(self._is_new, audited.summaries))
        if len(own) < len(audited.requests):
            inherited = {row.number for row in audited.requests} - {row.number for row in own}
            audited.requests, audited.inherited = own, len(inherited)
            audited.failures = [failure for failure in audited.failures if failure.before not in inherited]
            audited.results = [result for result in audited.results if own and result.last >= own[0].number]

    def _is_new(self, charge: Charge) -> bool:
        """A set would take ten times the eight bytes that a request takes here."""
        if not charge.key:
            return True
        bucket, key = self._keys[charge.key % 4096], charge.key.to_bytes(8)
        if key in bucket:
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


def _weight(totals: Totals) -> tuple[float, int]:
    return totals.spend.known_usd, totals.input_tokens
