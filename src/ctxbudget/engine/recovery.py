"""Answers a provider's refusal: learns the limit that it shows, and says how to fit the request again."""

import time
from collections.abc import Callable

from ctxbudget.compaction.media import Load
from ctxbudget.compaction.plan import Layout
from ctxbudget.engine.decide import Inputs, Turn
from ctxbudget.engine.fitted import Fitted
from ctxbudget.engine.history import History
from ctxbudget.engine.limits import Limits
from ctxbudget.engine.report import Report, log
from ctxbudget.formats.view import Refusal
from ctxbudget.meter import Scale


def retry(
    refusal: Refusal, fitted: Fitted, history: History, limits: Limits, measure: Callable[[Turn], Inputs]
) -> Turn | None:
    """The turn that answers the refusal of `fitted`, or None if no retry is left."""
    request, context = fitted.given, fitted.context
    route, load = history.tally.route, Load.of(history.layout.tally)
    if refusal.kind == "bytes" and 2 * history.layout.tally.media[1] < load.bytes:
        refusal = Refusal("overflow")  # it is mostly text, so fewer tokens are the answer
    turn = Turn(request, context, context.time or time.time(), refusal=refusal)
    now = measure(turn).now
    turn.refused, turn.refused_output = history.layout, fitted.report.output_limit
    history.retries[refusal.kind] += 1
    if refusal.kind == "signature":
        log.info("the provider refused earlier thinking, which is now left out")
        return turn if history.retries[refusal.kind] == 1 else None

    if refusal.kind == "overflow":
        limits.learn(route, context, refusal, now.total, history.format.output_limit(request))
    elif load.images:
        turn.load_guessed = not limits.learn_load(route, context, refusal, load)
    if not route.compaction.auto or history.retries[refusal.kind] > route.compaction.max_overflow_retries:
        return None
    if refusal.kind != "overflow":
        return turn
    local = history.layout.tally.reading().total
    if (stated := refusal.input_tokens) and now.total / 2 <= stated <= now.total * 2:
        turn.scale = Scale(max(stated, now.total) / local)
    inputs = measure(turn)
    below_trigger = inputs.window and inputs.now.total < inputs.window.policy.trigger
    # No history need go if only the reserved output was too much, or if there is a plan for the stated window.
    if not (below_trigger and ((turn.scale and refusal.counts_output) or history.layout.tally.reading().total < local)):
        turn.mode = "overflow"
    return turn


def improves(turn: Turn, layout: Layout, report: Report) -> bool:
    """Whether a retry differs from the refused request in a way that can help."""
    assert turn.refused is not None
    if report.output_limit not in (None, turn.refused_output):
        return True
    if turn.mode == "overflow":
        return layout.tally.reading().total < turn.refused.tally.reading().total
    return layout.tally.items != turn.refused.tally.items
