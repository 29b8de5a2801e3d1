"""About what the strategy `cost` would have saved, from the sizes and prices of a conversation's requests.

`replay` runs the strategy itself, which takes many times as long as an audit. This follows its rule with arithmetic:
history beyond the newest is replaced by a checkpoint once it has cost as much as the rewrite would.
"""

from itertools import pairwise

from ctxbudget.audit.cost import Stake
from ctxbudget.audit.rows import Row
from ctxbudget.compaction.strategies.cost import DETAIL, KEEP, LEAST_GAIN, risk
from ctxbudget.compaction.strategies.situation import SUMMARY

STAYS = KEEP + DETAIL + SUMMARY + 3000  # the last is for the user's words, the rules and the step that is cut through


def aged_history(rows: list[Row]) -> Stake:
    """The rewrites, the tokens that would not have been sent, and the saving net of cache writes and summaries."""
    saving, removed, wasted, spent = Stake(), 0, 0.0, 0.0
    for before, row in pairwise(rows):
        if (price := row.charge.price) is None or row.guessed:
            return Stake()
        if row.total < before.total - LEAST_GAIN:  # the agent compacted by itself
            removed, wasted = 0, 0.0
        usage = row.charge.usage
        spent += row.charge.average(row.total) or 0
        new = price.cache_write if usage.cache_write else price.input
        cold = row.reported is not None and 2 * usage.cache_read < before.total
        old = new if cold else price.cache_read
        saving.add(0, removed, removed * old)
        if (gain := row.total - row.fixed - removed - STAYS) < LEAST_GAIN:
            continue
        broken = (new - old) * max(STAYS - max(row.total - before.total, 0), 0) - old * gain
        extra = broken + old * (row.total - removed - KEEP) + SUMMARY * price.output
        if wasted >= extra and (saving.count or broken <= risk(price.cache_read, new) * spent):
            saving.add(1, gain, -extra)
            removed, wasted = removed + gain, 0.0
        else:
            wasted += old * gain
    return saving
