"""Follows a store's ledger, and reads the entries that its rows name."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from heapq import nlargest
from itertools import takewhile
from typing import NamedTuple

from ctxbudget.audit.cost import Charge, key_of
from ctxbudget.audit.ledger import audit_rows, existing_store, is_answered, name_of
from ctxbudget.audit.options import Options
from ctxbudget.audit.rows import Audited
from ctxbudget.compaction.plan import Plan
from ctxbudget.conversation import Conversation
from ctxbudget.status.cuts import plans_of
from ctxbudget.status.runs import is_of_a_run, running
from ctxbudget.status.saving import Savings
from ctxbudget.store import LedgerRow, Scope
from ctxbudget.usage.copies import Twins

PAGE = 4096  # rows that are read again when one of them has changed
WATCHED = 8


class Thread:
    """One conversation in a store, as it stood at a refresh."""

    def __init__(self, ledger: "Ledger", scope: Scope, rows: list[LedgerRow]) -> None:
        self.ledger, self.scope, self.rows = ledger, scope, rows
        self.name = name_of(scope, rows[0])
        self.requests = list(filter(is_answered, rows))

    @cached_property
    def audited(self) -> Audited:
        return audit_rows(((self.scope, row) for row in self.rows), self.ledger.path, self.ledger.options)[0]

    @cached_property
    def priced(self) -> list[LedgerRow]:
        """With what each row cost, and would have cost uncut. A proxy's own figures stand, as in `status`."""
        savings = Savings(self.ledger.options.config.prices())
        return [row if row.cost_usd is not None else savings.priced(self.scope, row) for row in self.rows]

    @property
    def has_ended(self) -> bool:
        """It is known only of one under `ctxbudget run`."""
        run = self.rows[-1].run
        return is_of_a_run(self.scope, run) and run not in self.ledger.running

    def conversation(self) -> Conversation | None:
        """For its facts, which only a named one can be given from outside."""
        tenant, name = self.scope
        return Conversation(store=self.ledger.store, id=name, tenant=tenant) if name else None


class Noted(NamedTuple):
    """A request in a ledger."""

    thread: Thread
    at: int

    @property
    def row(self) -> LedgerRow:
        return self.thread.requests[self.at]


class Ledger:
    def __init__(self, path: str, options: Options) -> None:
        self.path, self.options, self.store = path, options, existing_store(path)
        self.threads: dict[tuple[str, str], Thread] = {}  # by tenant and name
        self._pages: dict[int, tuple[int, list[tuple[Scope, LedgerRow]]]] = {}
        self.running: dict[str, str] = {}
        self._versions: list[int] = []
        self._twins = Twins[Noted]()

    def refresh(self) -> bool:
        """Returns whether rows were added or deleted, a run began or ended, or a recent conversation got a fact."""
        changed = self._follow()
        latest = nlargest(WATCHED, self.threads.values(), key=lambda thread: thread.rows[-1].time)
        before, self._versions = self._versions, [self.store.version(thread.scope) for thread in latest]
        ran, self.running = self.running, running(self.path)
        return changed or before != self._versions or ran != self.running

    def _follow(self) -> bool:
        stamps: dict[int, int] = self.store.ledger_stamps(PAGE)  # type: ignore[attr-defined]
        held = self._pages
        if stamps == {page: stamp for page, (stamp, _) in held.items()}:
            return False
        self._pages = {
            page: held[page] if page in held and held[page][0] == stamp else (stamp, self._read(page))
            for page, stamp in stamps.items()
        }
        grouped: defaultdict[tuple[Scope, str], list[LedgerRow]] = defaultdict(list)
        for _, rows in self._pages.values():
            for scope, row in rows:
                grouped[scope, name_of(scope, row)].append(row)
        threads, twins = {}, Twins[Noted]()
        for (scope, name), own in grouped.items():
            own.sort(key=lambda row: row.time)
            known = self.threads.get((scope.tenant, name))
            threads[scope.tenant, name] = thread = known if known and known.rows == own else Thread(self, scope, own)
            for at, row in enumerate(thread.requests):
                twins.add(key_of(row.reply_id), row.time, row.usage, Noted(thread, at))
        self.threads, self._twins = threads, twins
        return True

    def twin(self, logged: Charge) -> Noted | None:
        """The row of a request in an agent's log, if it went through ctxbudget."""
        return self._twins.find(logged.key, logged.time, logged.usage)

    def plans(self, rows: Iterable[LedgerRow]) -> list[Plan | None]:
        return plans_of(self.store, rows)

    def _read(self, page: int) -> list[tuple[Scope, LedgerRow]]:
        rows = takewhile(lambda each: each[0] < (page + 1) * PAGE, self.store.ledger_since(page * PAGE - 1))
        return [(scope, row) for _, scope, row in rows]
