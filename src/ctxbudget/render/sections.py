"""What an audit says, as tables of text and sentences. The terminal and the page only lay them out."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ctxbudget.audit.findings import Finding
from ctxbudget.audit.report import Report, Totals
from ctxbudget.audit.rows import COMPONENTS, Audited, Result, Row
from ctxbudget.meter import Budget
from ctxbudget.render.words import NAMES, brief, cost, counted, dollars, partial_totals, percent, printable, shortened

SHOWN = 5  # rows in a table of the largest
_CLASSES = {"input": "uncached input", "cache_read": "cache read", "cache_write": "cache write", "output": "output"}


class Section(NamedTuple):
    """Its first column is a name, and the others are figures. The title heads that first column."""

    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()


def headline(report: Report) -> str:
    totals = report.totals
    said = [counted(report.conversations, "conversation")] if report.conversations > 1 else []
    said += counted(totals.requests, "request"), f"{totals.input_tokens:,} input tokens", f"cost {cost(totals.spend)}"
    return ", ".join(said) + (" (partial)" if report.partial else "")


def caveats(report: Report) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    totals = report.totals
    if report.partial:
        yield partial_totals(sum(not each.unrelated for each in report.skipped))
    if report.undated:
        yield f"{counted(report.undated, 'request')} with no time left out of the period."
    if totals.proxied:
        yield f"{counted(totals.proxied, 'request')} went through ctxbudget: counted in the log, not in the store."
    if totals.guessed:
        yield (
            f"In {counted(totals.guessed, 'request')} less was sent than the log holds, as when an agent runs behind "
            "ctxbudget. Their totals are the provider's. Only ctxbudget's store (--store) shows what was cut, so ? "
            "stands for what is not known, and the figures for components and tools are estimates."
        )


def about(audited: Audited) -> str:
    models = dict.fromkeys(row.model or "no model named" for row in audited.requests)
    policy = audited.requests[-1].policy if audited.requests else None
    window = f"window {policy.budget.window:,}" if policy else "window unknown (give --window)"
    return printable(", ".join([*list(models)[:3], window]))


def parts(row: Row) -> dict[str, str]:
    """A request's components."""
    return {name: "?" if row.guessed and name != "fixed" else f"{getattr(row, name):,}" for name in COMPONENTS}


def shares(budget: Budget) -> str:
    return (
        f"Shares of the window, in tokens: fixed {budget.fixed:,}; retrieved {budget.retrieved:,}; conversation and "
        f"results together {budget.conversation:,}. The settings budget.fixed, budget.retrieved and "
        "budget.conversation change them."
    )


def stake(finding: Finding) -> str:
    money = [cost(finding)] if finding.known_usd else []
    return ", ".join([*money, f"{brief(finding.tokens)} tokens", counted(finding.count, finding.unit)])


def advice(finding: Finding, report: Report) -> str:
    """The remedy, and where to start. Commands are in backticks."""
    if report.conversations == 1 or finding.conversation is None:
        return finding.remedy
    return f"{finding.remedy} Worst in {shortened(finding.conversation, 60)}."


def conversations(report: Report) -> Section:
    rows = [
        (shortened(audited.id, 36), f"{own.requests:,}", brief(own.peak), brief(own.input_tokens), cost(own.spend))
        for audited, own in report.costliest
    ]
    inherited = report.totals.inherited
    notes = (
        [f"{counted(inherited, 'request')} of forks left out, as already counted in another log."] if inherited else []
    )
    return Section(("Costliest conversations", "requests", "peak", "input", "cost"), rows, notes)


def components(totals: Totals) -> Section:
    rows = [(NAMES[name], f"{sum:,}", percent(sum, totals.input_tokens)) for name, sum in totals.components.items()]
    return Section(("Input over all requests", "tokens", "share"), rows)


def billing(report: Report) -> Section:
    spend = report.totals.spend
    priced = spend.requests > sum(spend.unpriced.values())
    rows = [
        (title, f"{spend.tokens[name]:,}", dollars(spend.dollars[name] if priced else None))
        for name, title in _CLASSES.items()
        if spend.tokens[name]
    ]
    if spend.other_usd >= 0.00005:
        rows.append(("fees and media", "", dollars(spend.other_usd)))
    rows.append(("total", f"{sum(spend.tokens.values()):,}", cost(spend)))
    return Section(("Billed", "tokens", "cost"), rows, list(_billing_notes(report)))


def _billing_notes(report: Report) -> Iterator[str]:
    totals, options = report.totals, report.options
    spend, summaries = totals.spend, totals.summaries
    if spend.cache_saved >= 0.00005:
        saved = spend.cache_saved
        yield f"The cache saved {dollars(saved)}, {percent(saved, saved + spend.known_usd)} of the cost without it."
    elif spend.cache_saved <= -0.00005:
        yield f"The cache cost {dollars(-spend.cache_saved)} more than it saved."
    if summaries.requests:
        price = "" if summaries.unpriced else f", {dollars(summaries.known_usd)}"
        tokens = sum(summaries.tokens.values())
        calls = counted(summaries.requests, "summary or side call", "summaries or side calls")
        yield f"Includes {calls}: {tokens:,} tokens{price}."
    if totals.estimated:
        yield f"{counted(totals.estimated, 'request')} with no usage: counted locally, priced as uncached."
    if spend.unpriced:
        models = ", ".join(shortened(model, 40) or "an unnamed model" for model in list(spend.unpriced)[:SHOWN])
        yield f"No price is known for {models} on its provider; see --provider, --model and --price-as."
    if options.trim_fixed:
        money = "" if report.trimmed_usd is None else f" and {dollars(report.trimmed_usd)}"
        yield f"Trimming fixed context by {options.trim_fixed:,} saves {report.trimmed_tokens:,} tokens{money}."
    if options.price_as:
        yield f"The same tokens at the prices of {printable(options.price_as)}: {dollars(report.priced_as_usd)}."


def tools(report: Report) -> Section:
    rows = [
        (shortened(name, 32), f"{use.count:,}", brief(use.once), brief(use.tokens), cost(use))
        for name, use in report.heaviest_tools()[:SHOWN]
    ]
    return Section(("Heaviest tools", "results", "tokens", "with resends", "cost"), rows)


def results(report: Report) -> Section:
    largest, many = report.largest[:SHOWN], report.conversations > 1
    rows = [(shortened(each.tool, 22), f"{each.tokens:,}", _span(each), shortened(id, 15)) for id, each in largest]
    notes = [f"{result.tokens:,} tokens: {printable(result.preview)}" for _, result in largest if result.preview]
    columns = ("Largest results", "tokens", "in requests", "conversation")
    return Section(columns if many else columns[:-1], rows if many else [row[:-1] for row in rows], notes)


def _span(result: Result) -> str:
    return f"{result.first}-?" if result.doubted else "-".join(map(str, sorted({result.first, result.last})))


def prediction(totals: Totals) -> Section:
    rows = [
        (title, f"{errors.requests:,}", *(percent(error or 0) for error in errors.spread().values()))
        for title, errors in (("after reported usage", totals.anchored), ("without reported usage", totals.unanchored))
        if errors.requests
    ]
    failures, notes = totals.failures, []
    if totals.inferred and totals.unanchored.requests:
        notes.append("A first request is predicted without the fixed context that its log omits.")
    if failures:
        note = f"{counted(failures.total(), 'failed request')} did not change the count"
        if checked := failures[True] + failures[False]:
            note += f"; the next usage agreed in {failures[True]:,} of the {checked:,} that it could check"
        notes.append(f"{note}.")
    return Section(("Prediction error", "requests", "median", "p90", "worst"), rows, notes)


def details(report: Report) -> list[Section]:
    every = billing(report), tools(report), results(report), prediction(report.totals)
    return [section for section in every if section.rows or section.notes]
