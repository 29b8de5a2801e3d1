"""Tokens and cost, grouped as the caller asks."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ctxbudget.config import ConfigSource, load_config
from ctxbudget.errors import CtxBudgetError, InputError
from ctxbudget.logs import label
from ctxbudget.usage.copies import mark_copies, mark_proxied
from ctxbudget.usage.index import Index, Sum, with_index
from ctxbudget.usage.period import Period, day_of
from ctxbudget.usage.pieces import Piece, Pieces
from ctxbudget.usage.sources import Found, PathLike, Place, Source, find_sources, store_label

DATES = ("day", "week", "month")
GROUPS = (*DATES, "project", "model", "agent", "conversation", "tenant", "file")


class Totals(Struct, gc=False):
    """Tokens in four disjoint classes, and their cost. Summaries and side calls are included."""

    requests: int = 0
    input: int = 0  # neither read from the cache nor written to it
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    known_usd: float = 0.0  # the cost of the requests that have a price
    unpriced: int = 0  # requests that have none

    @property
    def input_tokens(self) -> int:
        """All input, cached or not."""
        return self.input + self.cache_read + self.cache_write

    @property
    def cost_usd(self) -> float | None:
        """None if any request's price is unknown."""
        return None if self.unpriced else self.known_usd

    def add(self, more: "Totals | Sum") -> None:
        self.requests += more.requests
        self.input += more.input
        self.cache_read += more.cache_read
        self.cache_write += more.cache_write
        self.output += more.output
        self.known_usd += more.known_usd
        self.unpriced += more.unpriced


class Skipped(NamedTuple):
    file: str
    reason: str
    whole: bool  # and not only some of its lines
    unrelated: bool = False  # it is no log, so the totals lose nothing


@dataclass(slots=True)
class UsageReport:
    by: tuple[str, ...]
    period: Period
    places: list[Place]
    rows: dict[tuple[str, ...], Totals] = field(default_factory=dict)  # a value for each of `by`; "" where unknown
    totals: Totals = field(default_factory=Totals)
    unpriced: Counter[str] = field(default_factory=Counter)  # requests, by model and provider
    unpriced_in_stores: set[tuple[str, str | None]] = field(default_factory=set)  # each model, with its host
    assumed: Counter[str] = field(default_factory=Counter)  # requests at their log's price, by their unpriced host
    providers: dict[str, set[str]] = field(default_factory=dict)  # whose prices each conversation is at
    logged: dict[str, float] = field(default_factory=dict)  # the conversations in logs, and when those last billed
    logged_as: dict[tuple[str, str], str] = field(default_factory=dict)  # which of them a store's tenant and name is
    skipped: list[Skipped] = field(default_factory=list)
    undated: int = 0  # requests that the period leaves out because they have no time

    @property
    def partial(self) -> bool:
        """Whether something that may hold requests could not be read."""
        return any(not each.unrelated for each in self.skipped)

    def grouped(self, *by: str, **only: str) -> dict[tuple[str, ...], Totals]:
        """The rows by fewer of their groups: by date where that comes first, and else the costliest first.

        `report.grouped("day", project="/work/shop")` needs a report by both.
        """
        places, rows = [self.by.index(name) for name in by], dict[tuple[str, ...], Totals]()
        wanted = [(self.by.index(name), value) for name, value in only.items()]
        for key, totals in self.rows.items():
            if all(key[place] == value for place, value in wanted):
                rows.setdefault(tuple(key[place] for place in places), Totals()).add(totals)
        if by and by[0] in DATES:
            return dict(sorted(rows.items(), key=itemgetter(0)))
        return dict(sorted(rows.items(), key=lambda row: (-row[1].known_usd, -row[1].input_tokens, row[0])))


def groups_in(by: str | Sequence[str]) -> tuple[str, ...]:
    """From "day", "day,model" or a list of names."""
    groups = tuple(dict.fromkeys(name.strip().lower() for name in (by.split(",") if isinstance(by, str) else by)))
    if not groups or not set(groups) <= set(GROUPS):
        raise InputError(f"cannot group by {','.join(groups)!r}; choose from {', '.join(GROUPS)}")
    return groups


def read_usage(
    paths: PathLike | Iterable[PathLike] | Found = (),
    *,
    by: str | Sequence[str] = "day",
    since: date | None = None,
    until: date | None = None,
    providers: str | Sequence[str] = (),
    config: ConfigSource = None,
    index: str | os.PathLike[str] | None = None,
    progress: Callable[[int], object] | None = None,
) -> UsageReport:
    """What the logs and stores at `paths` were billed; with no path, all that are on this machine.

    `by` is one or more of GROUPS. With an `index` file, such as `default_index()`, a repeat reads only what has
    changed. `progress` is given the size of each file that is done. A named file must be readable. A request to a
    host with no known prices, such as a gateway, is priced by the first of `providers` that lists its model.

    >>> for (model,), totals in read_usage(by="model").grouped("model").items():  # doctest: +SKIP
    ...     print(model, totals.input_tokens, totals.cost_usd)
    """
    groups, period, settings = groups_in(by), Period(since, until), load_config(config)
    found = paths if isinstance(paths, Found) else find_sources(paths)
    # A pipe can be read only once, so it cannot be read again if the index turns out to be damaged.
    piped = any(source.named and not source.store and not Path(source.path).is_file() for source in found.sources)

    def work(opened: Index) -> UsageReport:
        reader = Pieces(opened, settings, [providers] if isinstance(providers, str) else providers)
        return _fill(UsageReport(groups, period, found.places), found.sources, reader, progress)

    return with_index(None if piped else index, work)


def _fill(
    report: UsageReport, sources: list[Source], reader: Pieces, progress: Callable[[int], object] | None
) -> UsageReport:
    pieces: list[Piece] = []
    for source in sources:
        pieces += pieces_of(source, reader, report.skipped)
        if progress:
            progress(source.size)
    reader.forget_all_but(pieces)
    mark_copies(pieces)
    known = mark_proxied(pieces, reader.calls)
    report.logged_as = {stored: conversation for stored, (_, _, conversation) in known.items()}

    @lru_cache(maxsize=1024)
    def dates(time: int | None) -> tuple[str, ...] | None:
        if not report.period.holds(day := day_of(time)):
            return None
        return (str(day), str(day - timedelta(day.weekday())), str(day)[:7]) if day else ("", "", "")

    rows, places = report.rows, [GROUPS.index(name) for name in report.by]
    for piece in pieces:
        file = store_label(label(piece.source.path))
        for each in reader.sums(piece):
            if (when := dates(each.time)) is None:
                report.undated += each.requests if each.time is None else 0
                continue
            who = piece.source.store and known.get((each.tenant, each.conversation))
            agent, project, conversation = who or (piece.head.agent, each.project, each.conversation)
            values = (*when, project, each.model, agent, conversation, each.tenant, file)
            key = tuple([values[place] for place in places])
            (rows.get(key) or rows.setdefault(key, Totals())).add(each)
            report.providers.setdefault(conversation, set()).add(each.provider or "")
            if not piece.source.store:
                report.logged[conversation] = max(report.logged.get(conversation, 0.0), piece.head.last)
            if each.gateway and each.requests > each.unpriced:
                report.assumed[each.gateway] += each.requests - each.unpriced
            if each.unpriced:
                report.unpriced[f"{each.model} at {each.provider}" if each.provider else each.model] += each.unpriced
                if piece.source.store or each.gateway:
                    report.unpriced_in_stores.add((each.model, each.gateway or each.provider))
    for totals in rows.values():
        report.totals.add(totals)
    return report


def pieces_of(source: Source, reader: Pieces, skipped: list[Skipped]) -> Iterator[Piece]:
    file = store_label(label(source.path))
    if source.problem:
        skipped.append(Skipped(file, source.problem, whole=True))
        return
    try:
        pieces = reader.of(source)
    except CtxBudgetError as error:
        if source.named:
            raise
        skipped.append(Skipped(file, str(error).removeprefix(f"{file}: "), whole=True))
        return
    for piece in pieces:
        head = piece.head
        if head.problem and source.named and not head.agent:
            raise InputError(f"{file}: {head.problem}")
        if head.problem:
            skipped.append(Skipped(file, head.problem, not head.agent, head.unrelated))
        yield piece
