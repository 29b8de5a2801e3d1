"""`ctxbudget audit`."""

import os
from contextlib import ExitStack
from typing import Annotated

from ctxbudget.cli import finding, shared
from ctxbudget.cli.parameters import flag, option
from ctxbudget.errors import InputError

Html = Annotated[str | None, option("FILE", "Also write the report as one web page.")]
Csv = Annotated[str | None, option("FILE", "Also write a CSV row per request.")]
TrimFixed = Annotated[
    int | None, option("N", "Show the saving if the system prompt and tools had N fewer tokens.", type=shared.tokens)
]
PriceAs = Annotated[str | None, option("MODEL", "Show what the same tokens would cost on this model.")]
ShowContent = Annotated[bool, flag("Show the start of the largest tool results.")]


def audit(
    paths: finding.PathsOrId = (),
    since: finding.Since = None,
    until: finding.Until = None,
    window: shared.Window = None,
    as_json: shared.AsJson = False,
    html: Html = None,
    csv: Csv = None,
    trim_fixed: TrimFixed = None,
    price_as: PriceAs = None,
    show_content: ShowContent = False,
    every: shared.Every = False,
    provider: shared.Provider = None,
    model: shared.Model = None,
    format: shared.Format = None,
    jobs: shared.Jobs = None,
    store: finding.Store = None,
    config: shared.ConfigFile = None,
) -> int:
    """Show what filled the requests, and what to change.

    Reads the logs of Claude Code, Codex CLI, Gemini CLI, OpenCode, pi, Qwen Code, Copilot CLI and DeepSeek Harness;
    trajectories, OpenTelemetry traces and batch files; request bodies and message lists; and ctxbudget's store.

    \b
    Examples:
      ctxbudget audit --since 7d --html report.html
      ctxbudget audit 019d7e3e-fae8-7a02-86dc-fa6bbec0caab
      ctxbudget audit session.jsonl --window 128k
    """
    from ctxbudget.audit.export import CsvWriter, JsonWriter
    from ctxbudget.audit.report import Totals
    from ctxbudget.audit.rows import Audited
    from ctxbudget.render.audit import show_audit
    from ctxbudget.usage import Period

    piped = [as_json, html == "-", csv == "-"]
    if sum(piped) > 1:
        raise InputError("only one of --json, --html and --csv can write to standard output")
    if html and csv and os.path.realpath(html) == os.path.realpath(csv):
        raise InputError(f"{html}: --html and --csv cannot write to the same file")
    asked = {"trim_fixed": trim_fixed or 0, "price_as": price_as, "show_content": show_content}
    options = shared.options(config, window, provider, model, format, period=Period(since, until), **asked)
    found, options = finding.find_chosen(paths, store, options)
    if not (found or paths):
        return 2  # `find` has said where it looked
    inputs = [source.path for source in found if source.named]
    writers: list[CsvWriter | JsonWriter] = []

    def write(audited: Audited, totals: Totals) -> None:
        for writer in writers:
            writer(audited, totals)

    with ExitStack() as outputs:
        page_file = outputs.enter_context(shared.output(html, inputs)) if html else None
        if csv:
            writers.append(CsvWriter(outputs.enter_context(shared.output(csv, inputs))))
        if as_json:
            writers.append(JsonWriter(outputs.enter_context(shared.output("-"))))
        report = shared.run_audit(found, options, jobs, write)
        for writer in writers:
            writer.finish(report)
        if page_file:
            from ctxbudget.render.page import page

            page_file.write(page(report))
    shared.say_skipped(report.skipped, every=every)
    if not any(piped):
        show_audit(report, every=every)
    return 0
