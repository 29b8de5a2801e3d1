"""`ctxbudget usage`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

from ctxbudget.cli import finding, shared
from ctxbudget.cli.parameters import flag, option
from ctxbudget.errors import InputError
from ctxbudget.render.words import command, counted

if TYPE_CHECKING:
    from ctxbudget.usage import UsageReport

By = Annotated[
    str,
    option(
        "GROUP",
        "Group by day, week, month, project, model, agent, conversation, tenant or file; or several: day,model.",
    ),
]
Csv = Annotated[str | None, option("FILE", "Also write the rows as CSV; - is standard output.")]
NoIndex = Annotated[bool, flag("Read every log again, and do not use or save the index.")]


def usage(
    paths: finding.Paths = (),
    by: By = "day",
    since: finding.Since = None,
    until: finding.Until = None,
    as_json: shared.AsJson = False,
    csv: Csv = None,
    every: shared.Every = False,
    no_index: NoIndex = False,
    providers: shared.Providers = (),
    store: finding.Store = None,
    config: shared.ConfigFile = None,
) -> None:
    """Show the tokens and cost of every agent on this machine.

    \b
    Examples:
      ctxbudget usage
      ctxbudget usage --by project --since 2026-03
      ctxbudget usage ~/logs --by day,model --csv usage.csv
    """
    from ctxbudget.render.usage import usage_json, usage_lines, write_usage_csv
    from ctxbudget.usage import Period, default_index, groups_in, read_usage

    paths = finding.with_store(paths, store)
    if as_json and csv == "-":
        raise InputError("only one of --json and --csv can write to standard output")
    groups, period = groups_in(by), Period(since, until)
    settings, index = shared.settings(config), None if no_index else default_index()
    with shared.output(csv, paths) if csv else nullcontext() as table:
        found = finding.find(paths)
        with finding.progress("Reading", sum(source.size for source in found.sources)) as advance:
            report = read_usage(
                found,
                by=groups,
                since=period.since,
                until=period.until,
                providers=providers,
                config=settings,
                index=index,
                progress=advance,
            )
        if paths and report.skipped and sum(each.whole for each in report.skipped) == len(found.sources):
            first, others = report.skipped[0], len(report.skipped) - 1
            rest = f"; nor could {counted(others, 'other file')} be read" if others else ""
            raise InputError(f"{first.file}: {first.reason}{rest}")
        if table:
            write_usage_csv(report, table)
    # Where nobody named a folder, files that are no logs are not worth a word.
    shared.say_skipped([each for each in report.skipped if paths or every or not each.unrelated], every=every)
    if as_json:
        shared.write_json(usage_json(report))
    elif csv != "-":
        sys.stdout.write("".join(f"{line}\n" for line in usage_lines(report, every=every)))
        if groups[0] == "conversation" and report.rows and "-" not in paths:
            print(*_ways_on(report, paths, providers, config), sep="\n")


def _ways_on(
    report: "UsageReport", paths: Sequence[str], providers: Sequence[str], config: str | None
) -> Iterator[str]:
    """The commands that lead on from the costliest conversation."""
    from ctxbudget.usage import pasteable

    (id,) = next(iter(report.grouped("conversation")))
    words = [*map(pasteable, paths), id]
    words[:0] = ["--"] if any(each.startswith("-") for each in words) else []
    words[:0] = ["--config", config] if config else []
    # There, the option takes the place of every host, so it is passed on only if it is that of all these requests.
    if len(priced_by := report.providers[id]) == 1 and (provider := min(priced_by)) in providers:
        words[:0] = ["--provider", provider]
    yield f"To see what filled the costliest: {command('audit', *words)}"
    if id in report.logged:  # a store has no messages
        yield f"To see what ctxbudget would save: {command('replay', *words)}"
