"""`ctxbudget status`. `status/quick.py` answers the usual case before this module is loaded."""

import os
import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

from ctxbudget.cli import proxying
from ctxbudget.cli.parameters import option

Conversation = Annotated[str | None, option("NAME", "A conversation's name or session id.")]


def status(conversation: Conversation = None, store: proxying.Store = None, config: proxying.ConfigFile = None) -> None:
    """Print an agent's size and cost on one line.

    The line suits a status bar: requests, largest request, compactions, cost, and money saved or lost. Inside
    `ctxbudget run` the line covers that run; elsewhere, the latest run or conversation in the store.

    \b
    Examples:
      ctxbudget status
      ctxbudget status --conversation order-1042 --store agent.db
    """
    from ctxbudget.config import load_config
    from ctxbudget.status.choosing import rows_to_report
    from ctxbudget.status.quick import RUN_VARIABLE
    from ctxbudget.status.saving import Savings
    from ctxbudget.status.totals import Totals

    run, savings = os.environ.get(RUN_VARIABLE), Savings(load_config(config).prices())
    source = store or proxying.default_store()
    if (run or not store) and source.endswith(".db") and not Path(source).expanduser().exists():
        print(Totals().line())  # the proxy has yet to make its store
        return
    with closing(proxying.running_store(source)) as opened:
        rows = rows_to_report(opened, conversation, run)
        totals = Totals(row if row.run else savings.priced(scope, row) for scope, row in rows)
    print(totals.line())
    if totals.cost_usd is None and sys.stdout.isatty():  # a status bar has room for one line
        print(totals.price_hint)
