"""A store's usage ledger, as audited conversations. It holds no content, so there are no results or tools to show."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from ctxbudget.audit.cost import Charge, Pricer, key_of
from ctxbudget.audit.options import Options
from ctxbudget.audit.rows import Audited, Change, Failure, Row
from ctxbudget.errors import InputError
from ctxbudget.formats.view import Usage
from ctxbudget.meter import Route
from ctxbudget.store import LedgerRow, Scope, Store, open_store
from ctxbudget.usage import is_store, store_label
from ctxbudget.usage.copies import Twins

_CHANGES: dict[str, Change] = {
    "history": "edit",
    "model": "model",
    "settings": "settings",
    "system": "system",
    "tools": "tools",
}


def existing_store(source: str) -> Store:
    """Opening a path that is mistyped would make a new store there."""
    if not is_store(source):
        raise InputError(
            f"{source}: {'not a ctxbudget store' if Path(source).exists() else 'No such file or directory'}"
        )
    return open_store(source)


def read_ledger(source: str, options: Options) -> list[Audited]:
    with closing(existing_store(source)) as store:
        return audit_rows(store.ledger(), source, options)


def audit_rows(rows: Iterable[tuple[Scope, LedgerRow]], source: str, options: Options) -> list[Audited]:
    @cache
    def route(provider: str | None, model: str) -> Route:
        return Route.resolve(options.config, options.provider or provider, options.model or model, "")

    found: dict[tuple[str, str], Audited] = {}
    pricer = Pricer(options.config.prices(), options.price_as)
    for scope, row in rows:
        name = name_of(scope, row)
        if (audited := found.get((scope.tenant, name))) is None:
            audited = found[scope.tenant, name] = Audited(name, "store", store_label(source))
        _add(audited, row, route(row.provider, row.model), pricer, options)
    return list(found.values())


def name_of(scope: Scope, row: LedgerRow) -> str:
    return scope.name or f"unnamed-{row.thread}"


def is_answered(row: LedgerRow) -> bool:
    """Whether a row is one of its conversation's numbered requests."""
    return not row.summary and bool(row.reported or row.usage.prompt or row.usage.unknown)


class Stored:
    """The conversations in stores, less the requests that turn out to be in an agent's log too."""

    def __init__(self, conversations: list[Audited]) -> None:
        self._conversations = conversations
        self._twins = Twins[tuple[Row, Audited]]()
        self._matched: set[int] = set()
        for audited in conversations:
            for row in audited.requests:
                self._twins.add(row.charge.key, row.charge.time, row.charge.usage, (row, audited))

    def match(self, logged: Audited) -> None:
        """A request that went through ctxbudget counts in the log, which also has its tools and results."""
        if not self._conversations:
            return
        own: list[Charge] = []  # the proxy's summaries, which the agent never saw

        def matched(charge: Charge, row: Row | None = None) -> Charge:
            if not (found := self._twins.find(charge.key, charge.time, charge.usage, take=True)):
                return charge
            sent, stored = found
            twin = sent.charge
            if row:  # a log does not know the window that the proxy kept to
                row.policy = sent.policy or row.policy
            self._matched.add(id(twin))
            own.extend(stored.summaries)
            logged.proxied, stored.summaries = True, []
            # Only the proxy saw the host and the whole response, so its price is the better one.
            billed = twin if twin.price else charge
            return replace(charge, usage=billed.usage, price=billed.price, rest=False)

        for row in logged.requests:
            row.charge = matched(row.charge, row)
        logged.summaries = [*map(matched, logged.summaries), *own]
        if logged.proxied:  # the store has each of the calls that the log has only a sum of
            logged.summaries = [charge for charge in logged.summaries if not charge.rest]

    def window(self, id: str, time: float | None, usage: Usage) -> int | None:
        """That the proxy kept a logged request to."""
        found = self._twins.find(key_of(id), time, usage)
        return found[0].policy.budget.window if found and found[0].policy else None

    def rest(self) -> Iterator[Audited]:
        for audited in self._conversations:
            audited.keep(lambda charge: id(charge) not in self._matched)
            yield audited


def _add(audited: Audited, row: LedgerRow, route: Route, pricer: Pricer, options: Options) -> None:
    number = len(audited.requests) + 1
    usage = replace(row.usage, model="") if options.model else row.usage
    billed = pricer.charge(usage, route.model, route.provider, row.time, key_of(row.reply_id))
    if row.summary:
        audited.summaries.append(billed)
    elif not is_answered(row):
        audited.failures.append(Failure(number, row.predicted))
    else:
        total, reported = row.reported or row.predicted, row.reported or None
        ratio = total / max(row.predicted, 1)
        history = int(row.retrieved * ratio), int(row.conversation * ratio), int(row.tool_results * ratio)
        parts = (total - sum(history), *history)
        policy = options.policy(route, row.window)
        added = Row(number, row.time, route.provider, *parts, row.predicted, row.baseline, reported, billed, policy)
        added.change = "compaction" if row.compacted else _CHANGES.get(row.cache_break)
        audited.requests.append(added)
