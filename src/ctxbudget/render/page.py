"""An audit as one web page. It has no script and loads nothing, and its policy forbids both."""

from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from ctxbudget.audit.report import Report
from ctxbudget.audit.rows import Audited
from ctxbudget.render import chart, sections, words
from ctxbudget.render.sections import Section


def page(report: Report) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8"))
    return template.render(
        report=report, totals=report.totals, chart=chart, sections=sections, words=words, requests=_requests
    )


def _requests(audited: Audited) -> Section:
    rows = audited.highlights()
    lines = [
        (
            str(row.number),
            *(f"{getattr(row, name):,}" for name in (*words.NAMES, "total")),
            words.dollars(row.charge.cost),
        )
        for row in rows
    ]
    notes = []
    if policy := rows[-1].policy:
        budget = policy.budget
        notes.append(
            f"Budget: fixed {budget.fixed:,}, retrieved {budget.retrieved:,}, "
            f"conversation with tool results {budget.conversation:,}."
        )
    if any(row.fixed_inferred for row in rows):
        notes.append(words.INFERRED)
    return Section(("Request", *words.NAMES.values(), "total", "cost"), lines, notes)
