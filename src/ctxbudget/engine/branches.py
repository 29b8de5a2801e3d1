"""Tells whether a branch of a conversation was sent past the point where another branch has since been edited.

Such a branch keeps its history, so that its cache and its signed thinking stay valid. The process that sent it knows
that from memory, and any other from the ledger, where each row names its request's branch.
"""

from itertools import islice
from zlib import crc32

from ctxbudget.compaction import carry
from ctxbudget.engine.history import History
from ctxbudget.engine.plans import Origin
from ctxbudget.engine.state import State

RECENT = 3  # replies by which a branch is looked for, since a request may have gone unrecorded


def branch(history: History, window: int, reply: int) -> str:
    """Names the history up to a reply, for one window and model. It is made on every turn, so it reads little."""
    if reply < 0:
        return ""
    tally = history.tally
    size, said = tally.reading(reply + 1), crc32(tally.route.model.encode(errors="replace"))
    for part in tally.items[reply].parts:
        said = crc32((part.id or part.text).encode(errors="replace"), said)
    return f"{window}:{reply}:{size.total - size.learned}:{said:x}"


def was_sent_past(state: State, history: History, window: int, origin: Origin) -> bool:
    """Whether this history has been sent, without a stored plan, beyond the request that the plan was made for."""
    length, marks = origin.saved.plan.length, history.marks()
    if origin.exact and length < history.sent_length:
        return True
    if not origin.exact and carry.last_of(marks, carry.REPLIES, history.sent_length) > origin.reply:
        return True
    if state.private:
        return False
    is_reply = [*(mark[0] in carry.REPLIES for mark in marks), False]
    later = (at for at in range(len(marks) - 1, origin.reply, -1) if is_reply[at] and not is_reply[at + 1])
    branches = [branch(history, window, at) for at in islice(later, RECENT)]
    row = state.store.last_on(state.home, branches) if branches else None
    return row is not None and row.planned < length
