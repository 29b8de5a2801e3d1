"""`ctxbudget status` for a status bar, which runs it again and again.

Loading the command line's library, SQLAlchemy or the price list would each take longer than the whole answer may. So
this reads a proxy's SQLite file directly, where the proxy has priced every row, and leaves all else to `cli/status.py`.
"""

import os
import sqlite3
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from ctxbudget.errors import InputError
from ctxbudget.ids import UNNAMED, in_full, is_id
from ctxbudget.status.totals import Totals

STORE_VARIABLE, RUN_VARIABLE = "CTXBUDGET_STORE", "CTXBUDGET_RUN"

_NEWEST = """SELECT scope, thread, run, json_extract(CAST(record AS TEXT), '$[0][0]'),
    json_extract(CAST(record AS TEXT), '$[0][1]') FROM ctxbudget_ledger"""
_NAMED = "WHERE id IN (SELECT max(id) FROM ctxbudget_ledger WHERE thread = x'' GROUP BY scope)"


class _Row(msgspec.Struct, gc=False):
    model: str = ""
    provider: str | None = None
    summary: bool = False
    reported: int = 0
    predicted: int = 0
    given: int = 0
    window: int | None = None
    compacted: bool = False
    run: str = ""
    cost_usd: float | None = None
    unfitted_usd: float | None = None


def default_store() -> str:
    from platformdirs import user_data_path

    return str(user_data_path("ctxbudget", appauthor=False) / "proxy.db")


def may_yet_begin(name: str, *, run_is_starting: bool) -> bool:
    """Whether an unknown name is no mistake: an agent's status bar asks before its session's first request."""
    return not sys.stdout.isatty() and (run_is_starting or is_id(name))


def status_text(totals: Totals) -> str:
    """A status bar has room for one line, and a person is also told why a cost is unknown."""
    return totals.line() + (f"\n{totals.price_hint}" if totals.cost_usd is None and sys.stdout.isatty() else "")


def status_line(arguments: Sequence[str]) -> str | None:
    """The output for these arguments of the command; None if it takes the whole command to give it, or an error."""
    options = dict(zip(arguments[::2], arguments[1::2], strict=False))
    if len(arguments) % 2 or options.keys() - {"--store", "--conversation"}:
        return None
    try:
        path = Path(options.get("--store") or os.environ.get(STORE_VARIABLE) or default_store()).resolve()
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=1)) as database:
            records = _records(database, options.get("--conversation"), os.environ.get(RUN_VARIABLE))
        rows = [row for _, row in map(msgspec.json.Decoder(tuple[msgspec.Raw, _Row]).decode, records or ())]
    except (ImportError, InputError, OSError, ValueError, sqlite3.Error):
        return None
    return status_text(Totals(rows)) if records is not None and all(row.run for row in rows) else None


def _records(database: sqlite3.Connection, name: str | None, run: str | None) -> list[bytes] | None:
    def where(condition: str, *values: object) -> list[bytes]:
        return [record for (record,) in database.execute(f"SELECT record FROM ctxbudget_ledger {condition}", values)]

    if name:
        named = {row[4]: row[:2] for row in database.execute(f"{_NEWEST} {_NAMED} ORDER BY time")}
        if found := named.get(in_full(name, named)):
            return where("WHERE scope = ? AND thread = ?", *found)
        starting = bool(run and not where("WHERE run = ? LIMIT 1", run.encode()))
        return [] if may_yet_begin(name, run_is_starting=starting) and not name.startswith(UNNAMED) else None
    if run:
        return where("WHERE run = ?", run.encode())
    if (newest := database.execute(f"{_NEWEST} ORDER BY time DESC LIMIT 1").fetchone()) is None:
        return []
    scope, thread, its_run, tenant, _ = newest
    if tenant == "local" and its_run:
        return where("WHERE run = ?", its_run)
    return where("WHERE scope = ? AND thread = ?", scope, thread)
