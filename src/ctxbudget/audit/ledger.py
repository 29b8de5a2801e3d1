"""A store's usage ledger, as audited conversations. It holds no content, so there are no results or tools to show."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from functools import cache
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from ctxbudget.audit.cost import Charge, Pricer, key_of
from ctxbudget.audit.options import Options
from ctxbudget.audit.rows import COMPONENTS, Audited, Change, Failure, Noted, Row
from ctxbudget.errors import InputError
from ctxbudget.formats.view import Usage
from ctxbudget.ids import listed_as
from ctxbudget.meter import Route
from ctxbudget.store import LedgerRow, Scope, Store, open_store
from ctxbudget.store.outline import Block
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
    results: defaultdict[tuple[str, str], _Whole] = defaultdict(_Whole)
    pricer = Pricer(options.config.prices(), options.price_as)
    for scope, row in rows:
        name = name_of(scope, row)
        if (audited := found.get((scope.tenant, name))) is None:
            audited = found[scope.tenant, name] = Audited(name, "store", store_label(source))
        noted = Noted(row.given > row.predicted if row.given else None, results[scope.tenant, name].removed_for(row))
        _add(audited, row, noted, route(row.provider, row.model), pricer, options)
    return list(found.values())


def name_of(scope: Scope, row: LedgerRow) -> str:
    return listed_as(scope.name, row.thread)


def is_answered(row: LedgerRow) -> bool:
    """Whether a row is one of its conversation's numbered requests."""
    return not row.summary and bool(row.reported or row.usage.prompt or row.usage.unknown)


def as_sent(logged: Audited, sent: Mapping[int, Row]) -> Audited:
    """A log holds what the agent gave, so a store's account of what was sent comes first. `sent` is by number."""
    rows = [_as_sent(row, sent[row.number]) if row.number in sent else row for row in logged.requests]
    removed: defaultdict[str, list[int]] = defaultdict(list)
    for row in rows:
        for call in row.noted.removed if row.noted else ():
            removed[call].append(row.number)
    guessed, results = {row.number for row in rows if row.guessed}, []
    for result in logged.results:
        ends = (number - 1 for number in removed.get(result.call, ()) if result.first < number <= result.last)
        last = next(ends, result.last)
        results.append(replace(result, last=last, doubted=result.doubted and last in guessed))
    return replace(logged, requests=rows, results=results)


def _as_sent(logged: Row, sent: Row) -> Row:
    own = {name: getattr(sent, name) for name in (*COMPONENTS, "predicted", "baseline", "noted")}
    if sent.noted and sent.noted.cut is not None:
        own |= {"shortened": sent.noted.cut, "truncated": logged.truncated and not sent.noted.cut}
    # A fall in size that the log does not explain is only a guess at a compaction.
    guessed = logged.shortened and logged.change == "compaction"
    change = logged.change if sent.change != "compaction" and logged.change and not guessed else sent.change
    return replace(logged, **own, policy=sent.policy or logged.policy, change=change, fixed_inferred=False)


class _Whole:
    """The results of one conversation that have not been removed, by the outlines in its rows."""

    def __init__(self) -> None:
        self._blocks: defaultdict[int, dict[str, Block]] = defaultdict(dict)  # by message and call

    def removed_for(self, row: LedgerRow) -> tuple[str, ...]:
        if row.outline is None:
            return ()
        for block in row.outline.newest:
            if block.kind == "result":
                self._blocks[block.index][block.key] = block
        removed: list[str] = []
        for kind, _, start, end, _ in row.outline.edits:
            if kind == "checkpoint":
                for index in [index for index in self._blocks if start <= index < end]:
                    removed += self._blocks.pop(index)
            elif kind == "prune" and (blocks := self._blocks.get(start)):
                # Each edit is of one result and names only its message. Those that are left are the small ones.
                removed.append(blocks.pop(max(blocks.values(), key=attrgetter("tokens")).key).key)
        return tuple(removed)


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
        rows: dict[int, Row] = {}

        def matched(charge: Charge, row: Row | None = None) -> Charge:
            if not (found := self._twins.find(charge.key, charge.time, charge.usage, take=True)):
                return charge
            sent, stored = found
            twin = sent.charge
            if row:
                rows[row.number] = sent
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
            joined = as_sent(logged, rows)
            logged.requests, logged.results = joined.requests, joined.results

    def window(self, id: str, time: float | None, usage: Usage) -> int | None:
        """That the proxy kept a logged request to."""
        found = self._twins.find(key_of(id), time, usage)
        return found[0].policy.budget.window if found and found[0].policy else None

    def rest(self) -> Iterator[Audited]:
        for audited in self._conversations:
            audited.keep(lambda charge: id(charge) not in self._matched)
            yield audited


def _add(audited: Audited, row: LedgerRow, noted: Noted, route: Route, pricer: Pricer, options: Options) -> None:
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
        added.noted = noted
        audited.requests.append(added)
