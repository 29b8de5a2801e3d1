"""What was cut from a conversation, from its ledger and the entries that the ledger's rows name."""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

from ctxbudget.compaction.plan import Cut, Plan
from ctxbudget.engine.plans import Batch, Saved, with_edits
from ctxbudget.engine.state import decoded
from ctxbudget.store import LedgerRow, Scope, Store
from ctxbudget.store.originals import REFERENCE
from ctxbudget.store.outline import Block

_DONE = {"clamp": "clamped", "prune": "pruned"}


class Removed(NamedTuple):
    ref: str
    time: float
    what: str


class _Step(NamedTuple):
    """The newest messages of a request, and the request whose history they continue."""

    blocks: tuple[Block, ...]
    before: "_Step | None"


def removed(store: Store, rows: Iterable[tuple[Scope, LedgerRow]]) -> Iterator[Removed]:
    """Each reference once, in the order in which they were cut."""
    steps: dict[tuple[Scope, str, int], _Step] = {}  # by the length of their history
    seen: set[str] = set()
    for scope, row in sorted(rows, key=lambda each: each[1].time):
        step = None
        if (outline := row.outline) and outline.newest:
            step = _Step(outline.newest, steps.get((scope, row.thread, outline.newest[0].index)))
            steps[scope, row.thread, outline.length] = step
        if refs := [ref for ref in row.refs if ref not in seen]:
            seen.update(refs)
            described = dict(_described(row, step, plans_of(store, [row])[0]))
            yield from (Removed(ref, row.time, described.get(ref, "removed")) for ref in refs)


def plans_of(store: Store, rows: Iterable[LedgerRow]) -> list[Plan | None]:
    """The edits that each row was sent under. None where the ledger does not say, or they have expired."""
    heads = [row.outline and row.outline.plan for row in rows]
    stored = store.find(list({key for keys in heads for key in keys or () if key}))
    batches = {key: decoded(value, Batch) for key, value in stored.items()}

    def read(key: str) -> Batch | None:
        if key not in batches and (value := store.find([key]).get(key)):
            batches[key] = decoded(value, Batch)
        return batches.get(key)

    found = (None if keys is None else with_edits(Saved(Plan(), keys or ("", "", "")), read) for keys in heads)
    return [each and each[0] for each in found]


def reference_of(cut: Cut, refs: Collection[str]) -> str:
    """A cut names its reference only in its text, among whatever else looks like one. `refs` are known to be ours."""
    named: list[str] = REFERENCE.findall(cut.text)
    return next((each for each in named if each in refs), named[0] if len(set(named)) == 1 else "")


def _described(row: LedgerRow, step: _Step | None, plan: Plan | None) -> Iterator[tuple[str, str]]:
    edits = [edit for edit in row.outline.edits if edit[4]] if row.outline else []
    refs, indexes = {edit[4] for edit in edits}, {edit[2] for edit in edits}
    parts = {reference_of(cut, refs): cut.part for cut in (plan.cuts if plan else ()) if cut.index in indexes}
    for kind, _, start, end, ref in edits:
        if kind == "checkpoint":
            yield ref, f"messages {start + 1} to {end}, replaced by a checkpoint"
            continue
        blocks = _message(step, start)
        if ref in parts:  # or else it went into a checkpoint for the same request
            blocks = blocks[parts[ref] : parts[ref] + 1]
        tools = " or ".join(dict.fromkeys(each.name for each in blocks if each.kind == "result" and each.name))
        yield ref, f"{f'result of {tools}' if tools else 'text'} in message {end}, {_DONE.get(kind, kind)}"


def _message(step: _Step | None, index: int) -> list[Block]:
    while step and step.blocks[0].index > index:
        step = step.before
    return [each for each in step.blocks if each.index == index] if step else []
