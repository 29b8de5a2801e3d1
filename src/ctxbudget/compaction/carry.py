"""Carries a plan over to a history that the client has changed, so that each edit depends only on what it covers.

Every message has a mark: a letter for its kind, and a short digest that leaves out what tools returned. A fold keeps
the marks of its range, a cut the digest of its result, and a notice a digest of the marks before it.

| In the folded range            | The checkpoint                                                             |
|--------------------------------|----------------------------------------------------------------------------|
| Results were rewritten         | Stands                                                                     |
| The oldest steps were dropped  | Stands, unless the user spoke in them                                      |
| Anything that was said changed | Is written again                                                           |
"""

import re
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from msgspec.structs import replace

from ctxbudget.checkpoint.markup import CHECKPOINT
from ctxbudget.compaction.cut_points import step_starts
from ctxbudget.compaction.plan import Cut, Fold, Plan
from ctxbudget.formats.view import Header, Item, Part
from ctxbudget.meter.identity import has_issued_id, spelling

# The kinds: words of the user's or the system's, our checkpoint, results alone, a reply, a reply with a provider's id.
WORDS, OURS, RESULTS, REPLY, ISSUED = "u", "c", "t", "a", "A"
REPLIES = (REPLY, ISSUED)
GIST = 13  # the characters of a mark that stay the same when only numbers or the ids of calls change
OPENING = 4  # messages that a client may keep at the start while it drops those that follow

_NUMBER = re.compile(rb"\d+")
_FIGURE = re.compile(r"\d+(?:[:.,/-]\d+)*")


class Outdated(NamedTuple):
    """A checkpoint whose range, which now ends at `end`, no longer says the same."""

    fold: Fold
    end: int
    slightly: bool  # only numbers or ids have changed, or the oldest messages are gone
    unprompted: bool = False  # the range is the same, but its summary was written under another system prompt

    def spares_summary(self, said: Sequence[str], items: Sequence[Item]) -> bool:
        """Whether the summary still holds: it must not tell a figure that the user `said` and has changed since."""
        if not (self.fold.summary and self.slightly):
            return False
        if self.end != len(self.fold.marks):  # its figures left with the oldest messages, and are no less true
            return True
        now = {each for item in items[: self.end] if item.role != "assistant" for each in _FIGURE.findall(item.text)}
        gone = {each for text in said for each in _FIGURE.findall(text)} - now
        return not any(re.search(rf"(?<!\d){re.escape(each)}(?!\d)", self.fold.summary) for each in gone)


def mark(item: Item) -> str:
    if item.role == "assistant":
        plain = replace(item, parts=tuple(replace(part, id="") for part in item.parts))
        ids = " ".join(part.id for part in item.parts if part.kind == "call").encode(errors="replace")
        return (ISSUED if has_issued_id(item) else REPLY) + _short(spelling(plain)) + _short(ids)
    said = tuple(part for part in item.parts if part.kind != "result")
    if not said:
        return RESULTS
    spelled = spelling(replace(item, parts=said))
    kind = OURS if any(part.text.startswith(CHECKPOINT) for part in said) else WORDS
    return kind + _short(_NUMBER.sub(b"0", spelled)) + _short(spelled)


def wording(header: Header) -> str:
    """A digest of a system prompt that stays the same when only a clock in it moves."""
    return _short(_NUMBER.sub(b"0", b"".join(map(spelling, header.system))))


def last_of(marks: Sequence[str], kinds: tuple[str, ...], end: int | None = None) -> int:
    """The index of the last mark of these kinds before `end`, or -1."""
    return next((at for at in reversed(range(len(marks) if end is None else end)) if marks[at][0] in kinds), -1)


def sealed(plan: Plan, items: Sequence[Item], marks: Sequence[str], fold_digest: str) -> Plan:
    """The plan with what each new edit needs to be found again. `fold_digest` is of the history that it has folded."""
    folds = plan.folds
    if folds and not folds[-1].marks:
        folds = (*folds[:-1], replace(folds[-1], digest=fold_digest, marks=tuple(marks[: folds[-1].end])))
    cuts = (cut if cut.of else replace(cut, of=_result_digest(items[cut.index].parts[cut.part])) for cut in plan.cuts)
    notices = (each if each.after else replace(each, after=_place(marks, each.before)) for each in plan.notices)
    thought = last_of(marks, REPLIES, plan.thinking_from)
    last_thought = marks[thought] if thought >= 0 else ""
    return replace(plan, folds=folds, cuts=tuple(cuts), notices=tuple(notices), last_thought=last_thought)


def _place(marks: Sequence[str], before: int) -> str:
    """What identifies the place before an index: the messages from the last reply up to there."""
    return _short(" ".join(marks[max(last_of(marks, REPLIES, before), 0) : before]).encode())


def _nearest(marks: Sequence[str], wanted: str, expected: int) -> int | None:
    places = (at for at, each in enumerate(marks) if each[:GIST] == wanted[:GIST])
    return min(places, key=lambda at: abs(at - expected), default=None)


def carried(
    plan: Plan, items: Sequence[Item], marks: Sequence[str], reply: int, shift: int
) -> tuple[Plan, Outdated | None] | None:
    """The edits that still apply, and a checkpoint to write again. None if the plan is for another history.

    `reply` is where the reply that the plan was found by is now, and `shift` is how far it has moved.
    """
    folds, outdated, end = plan.folds, None, 0
    if folds:
        fold = folds[-1]
        if (found := _end_of(fold, items, marks, shift)) is None:
            return None
        end = found
        if (moved := _standing(fold, marks[:end])) is not None:
            folds = (*folds[:-1], moved)
        else:
            slightly = _dropped([each[:GIST] for each in fold.marks], [each[:GIST] for each in marks[:end]]) is not None
            folds, outdated = folds[:-1], Outdated(fold, end, slightly)
    cuts = tuple(cut for old in plan.cuts if (cut := _found_again(old, items, marks, end, shift)))
    notices = []
    for notice in plan.notices:
        places = (at for at in (notice.before + shift, notice.before) if max(end, 1) <= at <= len(marks))
        if before := next((at for at in places if _place(marks, at) == notice.after), None):
            notices.append(replace(notice, before=before))
    thought = _nearest(marks, plan.last_thought, plan.thinking_from + shift - 1) if plan.last_thought else None
    thinking = 0 if thought is None else thought + 1
    length = max(reply + 1, end, thinking, *(cut.index + 1 for cut in cuts), *(notice.before for notice in notices))
    return replace(
        plan, length=length, folds=folds, cuts=cuts, notices=tuple(notices), thinking_from=thinking
    ), outdated


def _end_of(fold: Fold, items: Sequence[Item], marks: Sequence[str], shift: int) -> int | None:
    """Where the fold's range ends now, judged by its last reply."""
    old = fold.marks
    if not old or tuple(marks[: fold.start]) != old[: fold.start]:
        return None
    end = len(old)
    if (last := last_of(old, REPLIES)) >= 0:
        if (found := _nearest(marks, old[last], last + fold.end - len(old) + shift)) is None:
            return None
        end += found - last
    return next((at for at in reversed(step_starts(items)) if fold.start < at <= end), None)


def _standing(fold: Fold, marks: Sequence[str]) -> Fold | None:
    """The fold over a range that has these marks now, if its text still holds."""
    dropped = _dropped(fold.marks, marks)
    if dropped is None or any(each[0] == WORDS for each in dropped):
        return None
    kept = fold.kept
    if kept is not None and kept >= OPENING:
        kept += len(marks) - fold.end
    if kept is not None and not (0 <= kept < len(marks) and marks[kept][0] == WORDS):
        return None
    return replace(fold, end=len(marks), kept=kept)


def _dropped(old: Sequence[str], new: Sequence[str]) -> Sequence[str] | None:
    """The oldest messages that are gone, if nothing else differs."""
    same = next((at for at, each in enumerate(new) if at >= len(old) or each != old[at]), len(new))
    gone = len(old) - len(new)
    if gone < 0 or (gone and same > OPENING) or list(old[same + gone :]) != list(new[same:]):
        return None
    return old[same : same + gone]


def _found_again(cut: Cut, items: Sequence[Item], marks: Sequence[str], first: int, shift: int) -> Cut | None:
    # A message that a client puts among the newest ones moves some results and not others.
    for index in dict.fromkeys((cut.index + shift, cut.index, cut.index + shift - 1, cut.index + shift + 1)):
        if first <= index < len(items):
            kinds = ("call",) if marks[index][0] in REPLIES else ("result", "text", "image", "file", "audio")
            for number, part in enumerate(items[index].parts):
                if part.kind in kinds and _result_digest(part) == cut.of:
                    return replace(cut, index=index, part=number)
    return None


def _result_digest(part: Part) -> str:
    return _short(spelling(Item("tool", (part,))))


def _short(spelled: bytes) -> str:
    return blake2b(spelled, digest_size=6).hexdigest()
