"""Audits files and folders, here or on any executor.

A file that was named must be readable; one that was found in a folder is skipped and reported. Files are counted in
a fixed order, whichever finishes first, and only a few are under way at a time, which bounds the memory.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import TypeVar

from ctxbudget.audit.ledger import Stored, read_ledger
from ctxbudget.audit.options import Options
from ctxbudget.audit.report import Report, Totals
from ctxbudget.audit.rows import Audited
from ctxbudget.audit.walk import walk
from ctxbudget.config import ConfigSource, load_config
from ctxbudget.errors import ConfigError, CtxBudgetError, InputError
from ctxbudget.logs import STDIN, Damage, NotALog, Transcript, beginning, label, naming, read, scan
from ctxbudget.usage import Period, Skipped, Source, day_of, find_sources, store_label
from ctxbudget.usage.copies import precedence
from ctxbudget.usage.sources import PathLike

AHEAD = 64  # files handed to the executor beyond the one that is awaited

T = TypeVar("T")
Each = Callable[[Audited, Totals], object]


def audit(
    paths: PathLike | Iterable[PathLike] | None = None,
    *,
    since: date | None = None,
    until: date | None = None,
    config: ConfigSource = None,
    window: int | None = None,
    provider: str | None = None,
    model: str | None = None,
    format: str | None = None,
    trim_fixed: int = 0,
    price_as: str | None = None,
    show_content: bool = False,
    executor: Executor | None = None,
    each: Each | None = None,
) -> Report:
    """Audit logs, saved conversations, folders of them, or stores; with no path, all that are on this machine.

    `each` is given every conversation in turn.

    >>> audit("examples/double-charge.json").totals.requests  # doctest: +SKIP
    """
    asked = window, provider, model, format, trim_fixed, price_as, show_content, Period(since, until)
    options = Options(load_config(config), *asked)
    return run(find_sources().sources if paths is None else sources(paths), options, executor, each)


def sources(paths: PathLike | Iterable[PathLike]) -> list[Source]:
    """The files and stores at these paths. An empty list of paths, as a search may give, stands for nothing."""
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    return find_sources(paths).sources if paths else []


def run(
    found: Sequence[Source],
    options: Options,
    executor: Executor | None = None,
    each: Each | None = None,
    progress: Callable[[int], object] | None = None,
) -> Report:
    """`progress` is given the size of each file that is done."""
    if options.price_as and options.config.prices().rates(options.price_as, None) is None:
        raise ConfigError(f"no price is known for the model {options.price_as!r}")
    report = Report(options)

    def count(audited: Audited) -> None:
        if (totals := report.add(audited)) and each:
            each(audited, totals)

    stored = stored_in(found, options, report.skipped)
    for source, outcomes in _outcomes(logs_in(found), options, executor):
        for audited in _readable(outcomes, report.skipped):
            stored.match(audited)
            count(audited)
        if progress:
            progress(source.size)
    for audited in stored.rest():
        if options.only is None or options.only.id == audited.id:
            count(audited)
    if not report.conversations:
        raise _none_in_period(options.period, report) if options.period else nothing_in(found, report.skipped)
    return report


def stored_in(found: Sequence[Source], options: Options, skipped: list[Skipped]) -> Stored:
    return Stored([one for source in found if source.store for one in _readable(_ledger(source, options), skipped)])


def logs_in(found: Sequence[Source]) -> list[Source]:
    """In the order that gives a request which several of them hold to the same one as `usage` does."""

    def key(source: Source) -> tuple[float, str]:
        kind, began = "", 0.0
        if source.path != STDIN and Path(source.path).is_file():  # a pipe can be read only once
            with suppress(InputError, OSError, UnicodeError, OverflowError):  # it is reported when the file is read
                kind, began = beginning(source.path)
        return precedence(kind, began, source.path)

    logs = [source for source in found if not source.store]
    return sorted(logs, key=key) if len(logs) > 1 else logs


def apply(use: Callable[[Transcript, str, Options], T], source: Source, options: Options) -> Iterator[T | Skipped]:
    """What `use` makes of each conversation in a file."""
    file, only = label(source.path), options.only

    def reading(damage: Damage) -> Iterator[T]:
        for each in read(source.path, damage, options.hints):
            if only is None or only.id in names_of(each, file):
                yield use(each, file, options)

    return attempt(source, reading)


def names_of(transcript: Transcript, file: str) -> frozenset[str]:
    """Of the conversations that `usage` counts its calls in."""
    return frozenset(call.conversation or Path(file).name for call in transcript.calls())


def attempt(source: Source, reading: Callable[[Damage], Iterable[T]]) -> Iterator[T | Skipped]:
    """What `reading` yields, and then what was left out of the file. Only a file that was named may raise."""
    damage, file = Damage(), label(source.path)
    try:
        with naming(source.path):
            if source.problem:
                raise InputError(source.problem)
            yield from reading(damage)
    except InputError as error:
        if source.named:
            raise
        yield Skipped(file, str(error).removeprefix(f"{file}: "), whole=True, unrelated=isinstance(error, NotALog))
    else:
        if str(damage):
            yield Skipped(file, str(damage), whole=False)


def nothing_in(found: Sequence[Source], skipped: list[Skipped]) -> InputError:
    if skipped:
        first = min(skipped, key=lambda each: each.unrelated)
        others = f"; nor do the other {len(found) - 1:,} files hold a conversation" if len(found) > 1 else ""
        return InputError(f"{first.file}: {first.reason}{others}")
    return InputError(f"{store_label(label(found[0].path))}: holds no requests" if found else "no log was found")


def _readable(outcomes: Iterable[Audited | Skipped], skipped: list[Skipped]) -> Iterator[Audited]:
    for outcome in outcomes:
        if isinstance(outcome, Skipped):
            skipped.append(outcome)
        else:
            yield outcome


def _none_in_period(period: Period, report: Report) -> InputError:
    days = " ".join(f"{word} {day}" for word, day in (("from", period.since), ("until", period.until)) if day)
    undated = f"; {report.undated:,} have no time" if report.undated else ""
    unread = f"; {report.skipped[0].file}: {report.skipped[0].reason}" if report.partial else ""
    return InputError(f"no request was made {days}{undated}{unread}")


def _outcomes(
    found: Sequence[Source], options: Options, executor: Executor | None
) -> Iterator[tuple[Source, Iterable[Audited | Skipped]]]:
    waiting: deque[tuple[Source, Future[list[Audited | Skipped]] | None]] = deque()
    try:
        for index, source in enumerate(found, 1):
            if executor and Path(source.path).is_file():  # a pipe cannot be handed on
                waiting.append((source, executor.submit(_all_of, source, options)))
            else:
                waiting.append((source, None))
            while waiting and (len(waiting) > AHEAD or index == len(found) or executor is None):
                done, future = waiting.popleft()
                yield done, future.result() if future else _audited(done, options)
    finally:
        for _, future in waiting:
            if future:
                future.cancel()


def _all_of(source: Source, options: Options) -> list[Audited | Skipped]:
    return list(_audited(source, options))


def _audited(source: Source, options: Options) -> Iterable[Audited | Skipped]:
    return () if _outside(source, options.period) else apply(walk, source, options)


def _outside(source: Source, period: Period) -> bool:
    """Whether a file's calls show that it has none in the period, which is much quicker than counting its text."""
    if period and Path(source.path).is_file():
        with suppress(InputError, OSError):  # it is reported when the file is audited
            scanned = scan(source.path)
            days = {day_of(call.time) if call.kind != "rest" else None for call in scanned.calls}
            return bool(days) and None not in days and not any(map(period.holds, days)) and not str(scanned.damage)
    return False


def _ledger(source: Source, options: Options) -> Iterable[Audited | Skipped]:
    try:
        return read_ledger(source.path, options)
    except CtxBudgetError as error:
        if source.named:
            raise
        return [Skipped(store_label(source.path), str(error), whole=True)]
