"""What ctxbudget changed in a request: each stored edit, with when and why it was made."""

from collections.abc import Iterator
from typing import NamedTuple

from ctxbudget.compaction.plan import Plan
from ctxbudget.errors import InputError
from ctxbudget.status.cuts import reference_of
from ctxbudget.store.originals import original
from ctxbudget.ui.ledgers import Ledger
from ctxbudget.ui.opened import Strand


class Change(NamedTuple):
    kind: str  # checkpoint, prune, clamp, notice; or cut, where the ledger does not say which
    text: str | None  # what the model read; None where the ledger does not say
    ref: str = ""
    messages: range = range(0)
    part: int = 0
    kept: int | None = None  # a message in a checkpoint's range that is sent all the same
    number: int | None = None  # the request that it was made for
    reason: str = ""


def changes(strand: Strand, number: int) -> list[Change] | None:
    """Those in force for a request, the newest first. None if they have expired."""
    thread, at = strand.noted[number]
    row = thread.requests[at]
    if row.outline is None:
        return [Change("cut", None, ref, number=number, reason=row.reason) for ref in row.refs]
    if (plan := thread.ledger.plans([row])[0]) is None:
        return None
    made: dict[tuple[int | None, str], tuple[str, int, str]] = {}
    for earlier, noted in strand.noted.items():
        if earlier <= number and (outline := noted.row.outline):
            for kind, reason, start, _, ref in outline.edits:
                if ref or kind == "notice":
                    made[start, ref] = made[None, ref] = kind, earlier, reason
    shift = row.outline.folded - plan.folds[-1].end if plan.folds and row.outline.folded else 0
    found = []
    for change in in_plan(plan, {ref for _, ref in made}):
        known = made.get((change.messages.start, change.ref)) or made.get((None, change.ref))
        kind, when, reason = known or (change.kind, None, "")
        start, stop = change.messages.start, change.messages.stop
        messages = range(start if kind == "checkpoint" else start + shift, stop + shift)
        found.append(change._replace(kind=kind, number=when, reason=reason, messages=messages))
    return sorted(found, key=lambda each: (each.number or 0, each.kind == "checkpoint"), reverse=True)


def in_plan(plan: Plan, refs: set[str]) -> Iterator[Change]:
    """`refs` are known to be ours."""
    for fold in plan.folds:
        yield Change("checkpoint", fold.text, fold.ref, range(fold.start, fold.end), kept=fold.kept)
    for cut in plan.cuts:
        yield Change("cut", cut.text, reference_of(cut, refs), range(cut.index, cut.index + 1), cut.part)
    for notice in plan.notices:
        yield Change("notice", notice.text, messages=range(notice.before, notice.before))


def original_of(ledger: Ledger, ref: str) -> str | None:
    try:
        return original(ledger.store.find, ref) if ref else None
    except InputError:
        return None
