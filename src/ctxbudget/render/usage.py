"""A report of usage for a terminal, as JSON and as CSV."""

import csv
from collections.abc import Iterator
from typing import IO, Any

from ctxbudget.render.unpriced import SET_A_PRICE, host_hint
from ctxbudget.render.words import cost, counted, partial_totals, printable, shortened
from ctxbudget.spreadsheet import inert
from ctxbudget.usage import Totals, UsageReport

MOST_ROWS = 30  # of those that are ranked by cost
_TITLES = ("Requests", "Uncached", "Cache read", "Cache write", "Output", "Cost")
_WIDEST = 44  # characters of a name


def usage_json(report: UsageReport) -> dict[str, Any]:
    since, until = report.period.since, report.period.until
    return {
        "by": list(report.by),
        "since": since and str(since),
        "until": until and str(until),
        "rows": list(_rows(report)),
        "totals": _figures(report.totals),
        "partial": report.partial,
        "unpriced_models": dict(report.unpriced),
        "skipped": [{"file": each.file, "reason": each.reason, "whole": each.whole} for each in report.skipped],
        "found": [
            {"agent": each.title, "path": each.path, "files": each.files} for each in report.places if each.files
        ],
    }


def write_usage_csv(report: UsageReport, file: IO[str]) -> None:
    writer = csv.writer(file)
    writer.writerow([*report.by, *_figures(report.totals), "partial"])
    writer.writerows([*map(inert, row.values()), report.partial] for row in _rows(report))


def usage_lines(report: UsageReport, *, every: bool) -> Iterator[str]:
    """Plain text: a library of tables would take longer to load and lay out a year than the report takes to make."""
    if not report.rows:
        advice = ". For a conversation that holds no usage, give `audit` the same paths, and it counts the text"
        yield f"No billed requests{' in this period' if report.period else '' if report.places else advice}."
    else:
        yield from _table(report, every=every)
        yield "Requests include summaries and side calls, which `audit`, `run` and `status` count apart."
    for host, requests in report.assumed.most_common(5):
        yield (
            f"\nThe maker's list price is assumed for {counted(requests, 'request')} in agents' logs that went to "
            f"{shortened(host, 60)}. `status` and `run` assume none for that host without --provider."
        )
    if report.unpriced:
        models = ", ".join(printable(model or "no model named") for model, _ in report.unpriced.most_common(5))
        more = ", ..." if len(report.unpriced) > 5 else ""
        yield f"\nNo price is known for {counted(report.totals.unpriced, 'request')} ({models}{more})."
        yield from sorted({hint for each in report.unpriced_in_stores if (hint := host_hint(*each))})[:5]
        yield SET_A_PRICE
    if report.undated:
        yield f"\nLeft out for having no date: {counted(report.undated, 'request')}."
    if report.partial:
        unread = sum(not each.unrelated for each in report.skipped)
        yield f"\n{partial_totals(unread)}"


def _table(report: UsageReport, *, every: bool) -> Iterator[str]:
    rows = list(report.grouped(*report.by).items())
    shown = len(rows) if every or report.by[0] in ("day", "week", "month") else MOST_ROWS
    named = [([printable(name or "(none)") for name in key], totals) for key, totals in rows[:shown]]
    if not every:
        named = [([shortened(name, _WIDEST) for name in key], totals) for key, totals in named]
    blank, rest = [""] * (len(report.by) - 1), Totals()
    for _, totals in rows[shown:]:
        rest.add(totals)
    named += [([f"{len(rows) - shown:,} more (--all)", *blank], rest)] if rows[shown:] else []
    named.append((["Total", *blank], report.totals))
    lines = [[*(name.title() for name in report.by), *_TITLES], *([*key, *_cells(totals)] for key, totals in named)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(-1, ["-" * width for width in widths])
    for line in lines:
        cells = enumerate(zip(line, widths, strict=True))
        yield "  ".join(cell.ljust(width) if at < len(report.by) else cell.rjust(width) for at, (cell, width) in cells)


def _cells(totals: Totals) -> list[str]:
    counts = totals.requests, totals.input, totals.cache_read, totals.cache_write, totals.output
    return [*(f"{count:,}" for count in counts), cost(totals)]


def _rows(report: UsageReport) -> Iterator[dict[str, Any]]:
    for key, totals in report.grouped(*report.by).items():
        yield {name: value or None for name, value in zip(report.by, key, strict=True)} | _figures(totals)


def _figures(totals: Totals) -> dict[str, Any]:
    known = round(totals.known_usd, 9)
    return {
        "requests": totals.requests,
        "input_tokens": totals.input_tokens,
        "cache_read_tokens": totals.cache_read,
        "cache_write_tokens": totals.cache_write,
        "output_tokens": totals.output,
        "cost_usd": None if totals.unpriced else known,
        "known_usd": known,
        "unpriced_requests": totals.unpriced,
    }
