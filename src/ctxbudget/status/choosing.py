"""Which conversation of a store a command means, when it is given a name, the start of an id, or nothing."""

import time
from collections.abc import Iterator, Mapping

from ctxbudget.errors import InputError
from ctxbudget.ids import MOST_LISTED, in_full, is_id, listed_as
from ctxbudget.render.words import counted, shortened
from ctxbudget.status.runs import is_of_a_run
from ctxbudget.store import LOCAL, LedgerRow, Listed, Scope, Store

CONCURRENT_SECONDS = 600  # outside `run`, two conversations that were active this close together may both be running


class UnknownName(InputError):
    """No conversation in the store has the name."""


def rows_to_report(
    store: Store, name: str | None, run: str | None, running: Mapping[str, str]
) -> Iterator[tuple[Scope, LedgerRow]]:
    """Those of the named conversation, or of the run. With neither, of the latest run or conversation."""
    listed = store.conversations()
    if name:
        name, unbilled = _in_full(store, listed, name)
        if not (unbilled or any(_name(each) == name for each in listed)):
            raise _unknown(store, listed, name, running)
        listed = [each for each in listed if _name(each) == name]
    elif not run and listed and listed[0].scope.tenant == LOCAL:
        run = listed[0].run
    if run and not name:
        scopes = {each.scope for each in listed if each.scope.tenant == LOCAL}
        return ((scope, row) for each in scopes for scope, row in store.ledger(each) if row.run == run)
    rows = store.ledger(listed[0].scope) if listed else ()
    return ((scope, row) for scope, row in rows if scope.name or row.thread == listed[0].thread)


def scope_to_change(
    store: Store, name: str | None, tenant: str | None, run: str | None, running: Mapping[str, str]
) -> Scope:
    """A fact must not reach another conversation, so where two could be meant this raises an InputError.

    `run` is the one that the command is inside of, and `running` has the label of each that is going on.
    """
    listed = [each for each in store.conversations() if each.scope.name and tenant in (None, each.scope.tenant)]
    if name and tenant is not None:  # it need not have begun
        exact = Scope(tenant, name)
        return exact if store.version(exact) else Scope(tenant, in_full(name, map(_name, listed)))
    if run:
        listed = [each for each in listed if each.scope.tenant == LOCAL and (name or each.run == run)]
    if name:
        return _named(store, listed, name, running)
    if run and run not in running:  # such as in a terminal multiplexer that the agent started
        latest = _latest(store, _main(store.conversations()), running)
        raise InputError(f"the run that this command is inside of has ended, so give --conversation{latest}")
    return _running(store, _main(listed), {run: ""} if run else running if tenant in (None, LOCAL) else {})


def _in_full(store: Store, listed: list[Listed], name: str) -> tuple[str, list[Scope]]:
    """The whole name, and the scopes that have entries under it as given, as one with facts but no request has."""
    unbilled = [scope for scope in (Scope("", name), Scope(LOCAL, name)) if store.version(scope)]
    return name if unbilled else in_full(name, map(_name, listed)), unbilled


def _named(store: Store, listed: list[Listed], name: str, running: Mapping[str, str]) -> Scope:
    name, unbilled = _in_full(store, listed, name)
    found = [each.scope for each in listed if each.scope.name == name] or unbilled
    if not found:
        raise _unknown(store, listed, name, running)
    if len(found) > 1:
        tenants = ", ".join(repr(each.tenant) for each in found[:MOST_LISTED])
        raise InputError(f"{len(found)} tenants have a conversation named {name!r}; give --tenant, such as {tenants}")
    return found[0]


def _running(store: Store, listed: list[Listed], running: Mapping[str, str]) -> Scope:
    """Each run stands for its latest conversation. Whether any other has ended is not known, so recent ones count."""
    of_runs = {each.run: each for each in reversed(listed) if is_of_a_run(each.scope, each.run)}
    recent = (each for each in listed if each.last > listed[0].last - CONCURRENT_SECONDS)
    found = [of_runs[run] for run in running if run in of_runs]
    found += [each for each in recent if not is_of_a_run(each.scope, each.run)]
    starting = [label for run, label in running.items() if run not in of_runs]
    if len(found) + len(starting) > 1:
        choices = [*(_label(store, each, running) for each in found), *(f"{each} (no id yet)" for each in starting)]
        raise InputError(
            f"several conversations are active, so give --conversation: {'; '.join(choices[:MOST_LISTED])}"
        )
    if found:
        return found[0].scope
    if listed and not starting:
        raise InputError(f"no agent is running, so give --conversation{_latest(store, listed, running)}")
    where = f" from {starting[0]}" if any(starting) else ""
    named = "a session's header or x-ctxbudget-conversation names one, and under run so does a request with tools"
    raise InputError(f"no named conversation has made a request yet{where}; {named}")


def _main(listed: list[Listed]) -> list[Listed]:
    """The named ones, without sub-agents."""
    scopes = {each.scope for each in listed if each.scope.name}
    # OpenCode names only the nearest parent, so a sub-agent of SESSION/AGENT is AGENT/OTHER.
    scopes |= {each._replace(name=own) for each in scopes if is_id(own := each.name.rpartition("/")[2])}
    parents = ((each, each.scope._replace(name=each.scope.name.rpartition("/")[0])) for each in listed)
    return [each for each, parent in parents if each.scope.name and parent not in scopes]


def _name(listed: Listed) -> str:
    return listed_as(listed.scope.name, listed.thread)


def _unknown(store: Store, listed: list[Listed], name: str, running: Mapping[str, str]) -> UnknownName:
    return UnknownName(f"no conversation is named {name!r}{_latest(store, _main(listed), running)}")


def _latest(store: Store, listed: list[Listed], running: Mapping[str, str]) -> str:
    labels = "; ".join(_label(store, each, running) for each in listed[:MOST_LISTED])
    return labels and f". The latest: {labels}"


def _label(store: Store, listed: Listed, running: Mapping[str, str]) -> str:
    """As in `'01a2e2a6-…' (Codex in /work/shop, gpt-5, 46 requests, the last at 2027-01-04 21:41:07)`."""
    models = [row.model for _, row in store.ledger(listed.scope) if not row.summary]
    state = running.get(listed.run, "ended") if is_of_a_run(listed.scope, listed.run) else ""
    last = time.strftime("the last at %Y-%m-%d %H:%M:%S", time.localtime(listed.last))
    about = state, shortened(models[-1], 40) if models else "", counted(len(models), "request"), last
    return f"{listed.scope.name!r} ({', '.join(filter(None, about))})"
