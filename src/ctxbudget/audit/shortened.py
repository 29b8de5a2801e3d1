"""Recognises an agent's log that holds more history than was sent.

An agent behind ctxbudget logs its whole history, and the usage of the shorter requests that the proxy sent. So does
one that clears old results without logging it. The usage shows it: it falls while the log only grows, or fails to
rise for a large result.
"""

from collections import defaultdict
from itertools import pairwise

from ctxbudget.audit.rows import Audited, Result, Row

FALL = 0.15  # of a request; dropped reasoning and the like take less
NOTICEABLE = 4000  # tokens


def mark_shortened(audited: Audited) -> None:
    """From the first such request on, take the components from the usage and not from the log."""
    arrivals: defaultdict[int, list[Result]] = defaultdict(list)
    for result in audited.results:
        arrivals[result.first].append(result)
    rows, fixed = [row for row in audited.requests if row.reported], None
    for before, row in pairwise([*rows[:1], *rows]):
        grown = row.total - before.total
        unexplained = row.change is None or (row.change == "turn" and fixed is not None)
        shortened = unexplained and -grown > max(FALL * before.total, NOTICEABLE)
        if shortened:
            row.change = "compaction"
        elif row.charge.price:  # a server with no price may be one that cuts a prompt silently
            shortened = (unexplained and row is not before and _cut(arrivals[row.number], grown)) or row.truncated
        if shortened and fixed is None:
            fixed = before.fixed
        if fixed is not None:
            _rescale(row, fixed)
    totals = {row.number: row.total for row in rows if row.shortened}
    for result in audited.results:
        result.tokens = min(result.tokens, totals.get(result.first, result.tokens))
        result.doubted = result.last > result.first and result.last in totals


def _cut(results: list[Result], grown: int) -> bool:
    """Whether these results were cut before they were first sent. If so, they get the size that was sent."""
    logged = sum(result.tokens for result in results)
    if logged - max(grown, 0) < max(logged / 2, NOTICEABLE):
        return False
    for result in results if grown > 0 else ():
        result.tokens = result.tokens * grown // logged
    return True


def _rescale(row: Row, fixed: int) -> None:
    total, history = row.total, max(row.total - row.fixed, 1)
    row.fixed = min(fixed, total)
    room = total - row.fixed
    row.retrieved, row.tool_results = row.retrieved * room // history, row.tool_results * room // history
    row.conversation = room - row.retrieved - row.tool_results
    row.shortened, row.truncated = True, False
