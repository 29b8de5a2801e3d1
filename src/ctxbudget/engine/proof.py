"""What shows that a later history is the same conversation, where that has no name: the ids of the model's calls.

An application can write calls too, with one id in every customer's history: as examples before the user's words, or
after those words to add some context. A call that answered a request of ours is neither.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ctxbudget.compaction import carry
from ctxbudget.engine.history import History


class Proof(NamedTuple):
    """See the same fields of `plans.Saved`."""

    calls: str = ""
    asked: str = ""
    heard: bool = False


def proof_of(history: History) -> Proof:
    items, marks = history.tally.items, history.marks()
    calls = (at for at in reversed(range(len(items))) if any(part.kind == "call" for part in items[at].parts))
    if (call := next(calls, None)) is None or marks[call][0] != carry.ISSUED:
        return Proof()
    reply, heard = carry.last_of(marks, carry.REPLIES), history.saw_arrive(call)
    if call != reply:
        return Proof(marks[call], marks[min(reply + 1, len(marks) - 1)], heard)
    if heard:
        return Proof(marks[call], "", heard)
    # It may be the application's, so it counts only together with a call that led straight to it.
    earlier = marks[: history.start_of_reply(call)]
    led = next((mark for mark in reversed(earlier) if mark != carry.RESULTS), "")
    return Proof(f"{led} {marks[call]}") if led.startswith(carry.ISSUED) and led != marks[call] else Proof()


def has_calls(marks: Sequence[str], calls: str) -> bool:
    """Whether a history with these marks holds all of a proof's calls."""
    return bool(calls) and all(call in marks for call in calls.split())
