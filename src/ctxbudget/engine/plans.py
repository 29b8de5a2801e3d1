"""How plans lie in a store. `lookup.py` finds the one for a history.

| Key                   | Holds                                                                                    |
|-----------------------|------------------------------------------------------------------------------------------|
| plan:DIGEST           | The plans made for exactly that history, one for each window, the newest first           |
| plan:DIGEST:PROMPT    | The same, where a summary may only be sent under that system prompt                      |
| near:MARKS            | The newest plans whose history or checkpoint ended with those two replies                |
| edits:DIGEST          | Some folds, cuts or notices, and the key of those that precede them                      |

A stored plan names its edits and does not repeat them, so the store grows with the edits and not with their square.
"""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ctxbudget import jsonio
from ctxbudget.compaction import carry
from ctxbudget.compaction.edits import Draft, reference
from ctxbudget.compaction.plan import Cut, Fold, Notice, Plan
from ctxbudget.engine.history import History
from ctxbudget.engine.proof import proof_of
from ctxbudget.engine.state import State, decoded
from ctxbudget.store.originals import KINDS, REFERENCE

MAX_ALIKE = 6  # plans under one key
_EDITS = ("folds", "cuts", "notices")


class Saved(Struct, frozen=True):
    """A plan as it is stored."""

    plan: Plan  # without its edits
    edits: tuple[str, ...] = ("", "", "")  # the key of the last batch of each kind
    reply: int = -1  # the index of the last reply in its history
    proof: str = ""  # the marks of the last one or two replies there that call a tool: see `proof.py`
    asked: str = ""  # of the user's last words, if other replies follow that one
    adopted: str = ""  # and of the last checkpoint, if the caller has taken one into its history
    time: float = 0.0  # when it was made
    back: int = 0  # under a `near:` key, how far before `reply` the key's own reply is
    wording: str = ""  # a digest of its system prompt without the numbers
    heard: bool = False  # the call that is its proof was seen to come from the model


class Batch(Struct, frozen=True, omit_defaults=True):
    before: str = ""
    folds: tuple[Fold, ...] = ()
    cuts: tuple[Cut, ...] = ()
    notices: tuple[Notice, ...] = ()


class Origin(NamedTuple):
    """The stored plan that a history's layout comes from."""

    saved: Saved
    key: str
    exact: bool
    reply: int  # where the reply that it was found by is in this history
    batches: Mapping[str, Batch]


class Plans:
    def __init__(self, state: State) -> None:
        self._state = state

    def commit(self, history: History, draft: Draft, read: Mapping[str, bytes]) -> Origin | None:
        """Store a draft whole, for all of the history. None if another writer has decided since `read` was read."""
        marks, length, plan = history.marks(), len(history.messages), draft.layout.plan
        folded = history.digest(plan.folds[-1].end if plan.folds else 0)
        plan = draft.layout.plan = carry.sealed(plan, history.tally.items, marks, folded)
        heads, batches, entries = self._batches(plan, history.origin)
        reply, (proof, asked, heard) = carry.last_of(marks, carry.REPLIES), proof_of(history)
        bare = replace(plan, folds=(), cuts=(), notices=())
        wording = carry.wording(history.tally.header) if plan.folds else ""
        saved = Saved(bare, heads, reply, proof, asked, last_mark(marks, carry.OURS), time.time(), 0, wording, heard)
        keys = exact_keys(self._state, history, length)
        key = keys[-1] if (asked or not proof) and any(fold.is_private for fold in plan.folds) else keys[0]
        if draft.folded or draft.pruned:
            entries |= self._bookmarks(history)
        # Some clients rewrite their last reply once it has been answered, so the end of the checkpoint leads here too.
        ends = [carry.last_of(marks, carry.REPLIES, fold.end) for fold in plan.folds[-1:]]
        near = {next(near_keys(marks, at))[1]: saved.reply - at for at in (*ends, saved.reply) if at >= 0}
        listed = self._state.get(list(near))
        entries |= {each: _listed(replace(saved, back=back), plans_in(listed.get(each))) for each, back in near.items()}
        entries[key] = _listed(saved, [each for each in plans_in(read.get(key)) if each.plan.window != plan.window])
        if not self._state.commit(draft, entries, {each: read.get(each) for each in keys}):
            return None
        return Origin(saved, key, True, saved.reply, batches)

    def keys_in_use(self, history: History) -> list[str]:
        """The entries that a history's plan is made of, and those behind the references that it shows."""
        if (origin := history.origin) is None:
            return []
        plan = history.layout.plan
        # While the client keeps changing its range, the checkpoint that is sent is not the one that is stored.
        folds = {*plan.folds, *(fold for batch in origin.batches.values() for fold in batch.folds)}
        texts = [fold.text for fold in folds] + [cut.text for cut in plan.cuts]
        refs = {ref for text in texts for ref in REFERENCE.findall(text)}
        for kind in ("chain", "attached"):
            lists = self._state.get([f"{kind}:{ref}" for ref in refs])
            refs.update(ref for listed in lists.values() for ref in decoded(listed, list[str]))
        keys = [origin.key, *origin.batches, *(key for _, key in islice(near_keys(history.marks(), origin.reply), 1))]
        keys += [f"notes:{reference(fold.text)}" for fold in folds]
        return keys + [f"{kind}:{ref}" for ref in refs for kind in (*KINDS, "attached")]

    def _batches(self, plan: Plan, origin: Origin | None) -> tuple[tuple[str, ...], dict[str, Batch], dict[str, bytes]]:
        """The last batch of each kind, all the plan's batches, and those among them that are not yet stored."""
        known, heads = origin.batches if origin else {}, []
        batches: dict[str, Batch] = {}
        for kind, key in zip(_EDITS, origin.saved.edits if origin else ("", "", ""), strict=True):
            chain, edits, done, head = [], getattr(plan, kind), 0, ""
            while key:
                chain.append(key)
                key = known[key].before
            for key in reversed(chain):
                batch = getattr(known[key], kind)
                if edits[done : done + len(batch)] != batch:
                    break
                batches[key], head, done = known[key], key, done + len(batch)
            if done < len(edits):
                new = Batch(head, **{kind: edits[done:]})
                batches[head := f"edits:{reference(repr(new))}"] = new
            heads.append(head)
        stored = self._state.store.get(self._state.scope, list(batches.keys() & known.keys()))
        return tuple(heads), batches, {key: jsonio.dumps(each) for key, each in batches.items() if key not in stored}

    def _bookmarks(self, history: History) -> dict[str, bytes]:
        """The plan of each longer branch that the caller has left, so that it does not take this compaction."""
        entries = {}
        for digest, length, reply, origin in history.left:
            if length > len(history.messages):
                saved = origin.saved if origin else Saved(Plan())
                kept = replace(saved, plan=replace(saved.plan, length=length), reply=reply)
                entries[f"plan:{digest}"] = jsonio.dumps([kept])
        taken = self._state.get(list(entries)) if entries else {}
        return {key: entry for key, entry in entries.items() if key not in taken}


def with_edits(saved: Saved, read: Callable[[str], Batch | None]) -> tuple[Plan, dict[str, Batch]] | None:
    """A stored plan with its edits, and the batches that they came from. None if one of those is gone."""
    batches: dict[str, Batch] = {}
    edits: dict[str, tuple[Any, ...]] = {}
    for kind, key in zip(_EDITS, saved.edits, strict=True):
        chain = []
        while key:
            if (batch := read(key)) is None:
                return None
            chain.append(getattr(batch, kind))
            batches[key], key = batch, batch.before
        if chain:
            edits[kind] = tuple(edit for each in reversed(chain) for edit in each)
    return replace(saved.plan, **edits), batches


def exact_keys(state: State, history: History, length: int) -> list[str]:
    """Where the plans made for exactly the first `length` messages are."""
    key = f"plan:{history.digest(length)}"
    return [key] if state.home.name else [key, f"{key}:{history.prompt()}"]


def plans_in(stored: bytes | None) -> list[Saved]:
    if stored is None:
        return []
    if stored.startswith(b"{"):  # version 0.1 stored one plan, with its edits
        plan = decoded(stored, Plan)
        return [Saved(plan, reply=plan.length - 1)]
    return decoded(stored, list[Saved])


def _listed(newest: Saved, older: list[Saved]) -> bytes:
    return jsonio.dumps([newest, *(each for each in older if each != newest)][:MAX_ALIKE])


def near_keys(marks: Sequence[str], first: int) -> Iterator[tuple[int, str]]:
    """Each reply from `first` on, with a key made of it and the reply before it."""
    earlier = carry.last_of(marks, carry.REPLIES, first)
    previous = marks[earlier][1 : carry.GIST] if earlier >= 0 else ""
    for at in range(first, len(marks)):
        if marks[at][0] in carry.REPLIES:
            yield at, f"near:{previous}{marks[at][1 : carry.GIST]}"
            previous = marks[at][1 : carry.GIST]


def last_mark(marks: Sequence[str], kind: str) -> str:
    return next((mark for mark in reversed(marks) if mark[0] == kind), "")
