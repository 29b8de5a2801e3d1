"""An audit in the terminal: what filled the requests, what it cost, and last, where the eye lands, what to change."""

from rich.text import Text

from ctxbudget.audit.report import Report
from ctxbudget.audit.rows import COMPONENTS, Audited, Row
from ctxbudget.render import sections
from ctxbudget.render.sections import Section
from ctxbudget.render.terminal import COLOURS, Cell, Terminal
from ctxbudget.render.words import INFERRED, percent, printable, shortened

BAR = 10
MOST_FINDINGS = 6
_SHADES, _ASCII_SHADES = "█▓▒░·", "#%=-."


def show_audit(report: Report, *, every: bool) -> None:
    """With `every`, no request of the conversation that is shown is left out, and no finding."""
    out = Terminal()
    out.print(sections.headline(report), style="bold")
    for caveat in sections.caveats(report):
        out.show(Text(caveat, "yellow"))
    if report.conversations > 1:
        _section(out, sections.components(report.totals))
        _section(out, sections.conversations(report))
    if (audited := report.costliest[0][0]).requests:
        out.print(f"\n{shortened(audited.id, 36)}: {sections.about(audited)}")
        if report.conversations > 1:
            out.print(printable(audited.file), style="dim", soft_wrap=True)
        _requests(out, audited, audited.requests if every else audited.highlights())
    for section in sections.details(report):
        _section(out, section)
    findings = report.findings
    out.print("\nFindings" if findings else "\nNo findings.", style="bold")
    for rank, finding in enumerate(findings if every else findings[:MOST_FINDINGS], 1):
        out.show(Text.assemble(f"{rank}. ", (printable(finding.title), "bold")))
        out.print(f"   At stake: {sections.stake(finding)}")
        out.note(sections.advice(finding, report), indent=3)
    if len(findings) > MOST_FINDINGS and not every:
        out.note(f"--all shows {len(findings) - MOST_FINDINGS} more.")


def _section(out: Terminal, section: Section) -> None:
    out.print()
    if section.rows:
        out.table(section.columns, section.rows)
    for note in section.notes:
        out.note(note)


def _requests(out: Terminal, audited: Audited, rows: list[Row]) -> None:
    shades = _ASCII_SHADES if out.options.ascii_only else _SHADES
    titles = zip(shades, ("fixed", "retrieved", "conversation", "results"), COLOURS.values(), strict=False)
    columns: list[Cell] = ["Request", *(Text(f"{shade} {title}", colour) for shade, title, colour in titles), "total "]
    peak = max(audited.requests, key=lambda row: row.total)
    lines = [_line(row, "peak" if row is peak and row is not rows[-1] else "", shades) for row in rows]
    if policy := rows[-1].policy:
        columns.append("of the window")
    out.table(columns, lines, left=(0, 6), gap=1)
    if policy:
        out.note(sections.shares(policy.budget))
    marks = {
        "! marks what is over its share, which is only advice unless budget.enforce is set.": any(map(_over, rows)),
        INFERRED: any(row.fixed_inferred for row in rows),
        f"--all shows all {len(audited.requests):,} requests.": len(rows) < len(audited.requests),
    }
    for note in filter(marks.get, marks):
        out.note(note)


def _over(row: Row) -> set[str]:
    return {breach.component for breach in row.breaches if not row.guessed or breach.component == "fixed"}


def _line(row: Row, remark: str, shades: str) -> list[Cell]:
    over = _over(row)
    cells: list[Cell] = [f"{row.number} {remark}".strip()]
    for name, tokens in sections.parts(row).items():
        broken = ("conversation" if name == "tool_results" else name) in over
        cells.append(Text(f"{tokens}{'!' if broken else ' '}", "red" if broken else ""))
    cells.append(f"{row.total:,} ")
    if row.policy:
        cells.append(_bar(row, row.policy.budget.window, shades))
    return cells


def _bar(row: Row, window: int, shades: str) -> Text:
    bar, tokens = Text(), 0
    for name, shade in zip(COMPONENTS, shades, strict=False):
        tokens += getattr(row, name)
        bar.append(shade * (round(BAR * tokens / max(window, row.total)) - len(bar)), COLOURS[name])
    bar.append(shades[-1] * (BAR - len(bar)), "dim")
    return bar.append(f" {percent(row.total, window):>4}", "red" if row.total > window else "")
