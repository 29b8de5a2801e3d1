"""`ctxbudget check`."""

from ctxbudget.cli import shared
from ctxbudget.errors import InputError
from ctxbudget.render.words import counted, printable

_HARMLESS = ("not an agent log", "a later version", "the file is empty")  # reasons to skip a file that hide no request


def check(
    paths: shared.Paths,
    window: shared.Window = None,
    as_json: shared.AsJson = False,
    every: shared.Every = False,
    provider: shared.Provider = None,
    model: shared.Model = None,
    format: shared.Format = None,
    jobs: shared.Jobs = None,
    config: shared.ConfigFile = None,
) -> int:
    """Exit with 1 if a request breaks a budget.

    The budgets are the shares for fixed, retrieved and conversation, the limit on one tool result, and the window.
    """
    from ctxbudget.audit.check import Broken, broken_budgets

    broken: list[Broken] = []
    options = shared.options(config, window, provider, model, format)
    report = shared.run_audit(paths, options, jobs, lambda audited, _: broken.extend(broken_budgets(audited)))
    for file, reason, whole in report.skipped:
        if not whole or (file.lower().endswith(shared.INPUT_SUFFIXES) and not reason.startswith(_HARMLESS)):
            raise InputError(f"{file}: {reason}")  # what could not be read must not pass
    shared.say_skipped(report.skipped, every=every)
    requests = report.totals.requests
    if as_json:
        skipped = [each._asdict() for each in report.skipped]
        shared.write_json({"ok": not broken, "requests": requests, "broken": broken, "skipped": skipped})
        return int(bool(broken))
    place = None
    for each in broken:
        if place != (place := (each.file, each.conversation)):
            print(printable(each.file if each.file.endswith(each.conversation) else ": ".join(place)))
        again = f" (worst of {each.times:,})" if each.times > 1 else ""
        print(f"  {each.budget}: {each.tokens:,} in request {each.request}{again}; the limit is {each.limit:,}")
    print(f"{counted(len(broken), 'budget') if broken else 'No budget'} broken in {counted(requests, 'request')}.")
    return int(bool(broken))
