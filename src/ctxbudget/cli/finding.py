"""What the commands that read logs share: optional paths, dates, and saying what was found."""

import math
import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import date, timedelta
from typing import TYPE_CHECKING, Annotated

import click

from ctxbudget.cli.parameters import argument, option
from ctxbudget.cli.shared import INPUT_SUFFIXES, progress_bar, say
from ctxbudget.errors import InputError
from ctxbudget.render.words import counted, printable

if TYPE_CHECKING:
    from ctxbudget.audit.options import Options
    from ctxbudget.usage import Found, Source

PATIENCE = 0.5  # seconds


def _days(text: str) -> tuple[date, date]:
    """The first and last day that it means. "03/04/2026" is refused, as countries differ on which is the month."""
    today, word = date.today(), text.strip().lower()
    word = {"today": "0d", "yesterday": "1d"}.get(word, word)
    try:
        if ago := re.fullmatch(r"(\d{1,5})d", word):
            return (today - timedelta(int(ago[1])),) * 2
        if found := re.fullmatch(r"(\d{4})(?:[-/](\d\d?)(?:[-/](\d\d?))?|(\d\d)(\d\d))", word):
            year, month, day = int(found[1]), int(found[2] or found[4]), found[3] or found[5]
            if day:
                return (date(year, month, int(day)),) * 2
            return date(year, month, 1), date(year + month // 12, month % 12 + 1, 1) - timedelta(1)
    except ValueError:
        pass
    raise click.BadParameter(f"{text!r} is not a date such as 2026-03-31, 2026-03, today, yesterday or 7d")


Paths = Annotated[
    Sequence[str],
    argument(
        "[PATH]...",
        "Logs, folders or stores; - is standard input. By default, every agent's logs and ctxbudget's store.",
    ),
]
PathsOrId = Annotated[
    Sequence[str],
    argument(
        "[PATH]... [ID]",
        "Logs, folders or stores; - is standard input. By default, every agent's logs and ctxbudget's store. "
        "An ID from `usage --by conversation`, or the start of a session id, picks that conversation from them.",
    ),
]
Store = Annotated[str | None, option("STORE", "A SQLite path or a postgresql:// URL, read as one more PATH.")]
Since = Annotated[
    date | None,
    option(
        "DATE",
        "The first day, in local time: 2026-03-31, 2026-03, today, yesterday, or 7d for seven days ago.",
        type=lambda text: _days(text)[0],
    ),
]
Until = Annotated[
    date | None, option("DATE", "The last day (inclusive), written as for --since.", type=lambda text: _days(text)[1])
]


def with_store(paths: Sequence[str], store: str | None) -> Sequence[str]:
    return paths if store is None else [*paths, os.path.expanduser(store)]  # noqa: PTH111 - a URL is no Path


def find(paths: Sequence[str]) -> "Found":
    """The sources at `paths`. With no path, standard error is told what was found, or else where was searched."""
    from ctxbudget.usage import find_sources

    found = find_sources(paths)
    for place in found.places:
        if place.files:
            say(f"found {place.title}: {counted(place.files, 'file')} in {place.path}")
    if found.places and not found.sources:
        say("found no logs and no store in these places:")
        for place in found.places:
            print(printable(f"  {place.title}: {place.path}"), file=sys.stderr)
        say("give the path of a log or a store, or start an agent with `ctxbudget run -- claude` and try again")
    return found


def find_chosen(words: Sequence[str], store: str | None, options: "Options") -> tuple[list["Source"], "Options"]:
    """As `find`, where a last word that names no file is the id of the one conversation that is wanted."""
    from dataclasses import replace

    from ctxbudget.usage import default_index
    from ctxbudget.usage.chosen import choose

    *paths, id = words or ["-"]
    # A name may hold a slash, as a sub-agent's does. But a mistyped path should not start a search of every log.
    like_a_path = id.endswith(INPUT_SUFFIXES) or os.path.isdir(os.path.dirname(id))  # noqa: PTH112, PTH120 - never raise
    is_path = id in ("", "-") or "://" in id or os.path.lexists(id) or (like_a_path and not (paths or store))
    if is_path or "-" in paths:
        return find(with_store(words, store)).sources, options
    if not (chosen := choose(id, find(with_store(paths, store)).sources, options.config, default_index())):
        raise InputError(f"{id}: No such file or directory, and no conversation in the logs has that id")
    return chosen[1], replace(options, only=chosen[0])


@contextmanager
def progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    """A function that advances a bar, which appears on a terminal once the work has taken a while."""
    with ExitStack() as stack:
        done, due, bar = 0, time.monotonic() + PATIENCE if sys.stderr.isatty() else math.inf, None

        def advance(size: int) -> None:
            nonlocal done, bar
            done += size
            if bar:
                bar(size)
            elif time.monotonic() > due:
                bar = stack.enter_context(progress_bar(title, total))
                bar(done)

        yield advance
