"""Web pages. Each is one file with its style and script inside, and a policy that lets it load nothing else."""

from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from ctxbudget import jsonio
from ctxbudget.audit.report import Report
from ctxbudget.audit.rows import Audited
from ctxbudget.render import chart, sections, words
from ctxbudget.render.sections import Section


def page(report: Report) -> str:
    """An audit, to be saved and passed on."""
    return templates().get_template("audit.html").render(report=report, totals=report.totals, requests=_requests)


@cache
def templates(*packages: str) -> Environment:
    """The templates in the `web` folder of this package and of `packages`, whose `page.js` is added to the script."""
    every = ("ctxbudget.render", *packages)
    loader = ChoiceLoader([PackageLoader(package, "web") for package in every])
    options: dict[str, Any] = {"trim_blocks": True, "lstrip_blocks": True, "auto_reload": False}
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, **options)
    notice = f"/* uPlot\n{_asset(every[0], 'uplot/LICENSE')}*/\n"
    script = notice + _asset(every[0], "uplot/uPlot.iife.min.js") + "".join(_asset(each, "page.js") for each in every)
    style = _asset(every[0], "uplot/uPlot.min.css") + "".join(_asset(each, "page.css") for each in every)
    digest = b64encode(sha256(script.encode()).digest()).decode()
    policy = (
        f"default-src 'none'; base-uri 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    )
    policy += "; connect-src 'self'; form-action 'self'" if packages else "; form-action 'none'"
    environment.globals.update(script=Markup(script), style=Markup(style), policy=policy)
    environment.globals.update(chart=chart, sections=sections, words=words)
    environment.filters.update(json=_json, count="{:,}".format, brief=words.brief, name=words.printable)
    return environment


def _asset(package: str, name: str) -> str:
    return files(package).joinpath("web", *name.split("/")).read_text(encoding="utf-8")


def _json(value: object) -> str:
    return jsonio.displayed(msgspec.to_builtins(value, str_keys=True))


def _requests(audited: Audited) -> Section:
    rows = audited.highlights()
    lines = [
        (str(row.number), *sections.parts(row).values(), f"{row.total:,}", words.dollars(row.charge.cost))
        for row in rows
    ]
    notes = [sections.shares(policy.budget)] if (policy := rows[-1].policy) else []
    if any(row.fixed_inferred for row in rows):
        notes.append(words.INFERRED)
    return Section(("Request", *words.NAMES.values(), "total", "cost"), lines, notes)
