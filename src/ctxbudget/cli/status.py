"""`ctxbudget status`. `status/quick.py` answers the usual case before this module is loaded."""

import os
from contextlib import closing
from pathlib import Path

from ctxbudget.cli import proxying, shared


def status(
    conversation: proxying.Conversation = None,
    providers: shared.Providers = (),
    store: proxying.Store = None,
    config: proxying.ConfigFile = None,
) -> None:
    """Print an agent's size and cost on one line.

    The line suits a status bar: requests, largest request, compactions, cost, and money saved or lost. Inside
    `ctxbudget run` the line covers that run; elsewhere, the latest run or conversation in the store.

    \b
    Examples:
      ctxbudget status
      ctxbudget status --conversation order-1042 --store agent.db
    """
    from msgspec.structs import replace

    from ctxbudget.config import load_config
    from ctxbudget.status.choosing import UnknownName, rows_to_report
    from ctxbudget.status.quick import RUN_VARIABLE, may_yet_begin, status_text
    from ctxbudget.status.runs import running
    from ctxbudget.status.saving import Savings
    from ctxbudget.status.totals import Totals
    from ctxbudget.usage.hosts import billed_by

    run, prices = os.environ.get(RUN_VARIABLE), load_config(config).prices()
    source, savings, totals = store or proxying.default_store(), Savings(prices), Totals()
    unmade = (run or not store) and source.endswith(".db") and not Path(source).expanduser().exists()
    if unmade and (not conversation or may_yet_begin(conversation, run_is_starting=bool(run))):
        print(totals.line())  # the proxy has yet to make its store
        return
    with closing(proxying.running_store(store)) as opened:
        try:
            rows = list(rows_to_report(opened, conversation, run, running(source)))
        except UnknownName:
            starting = bool(run) and not any(rows_to_report(opened, None, run, {}))
            if not may_yet_begin(conversation or "", run_is_starting=starting):
                raise
            rows = []
    for scope, row in rows:
        provider = billed_by(prices, row.model, row.provider, providers)
        totals.add(row if row.cost_usd is not None else savings.priced(scope, replace(row, provider=provider)))
    print(status_text(totals))
