"""Takes in what the provider answered: usage calibrates the meter and is billed, and a refusal starts a recovery."""

import time
from typing import Any

from ctxbudget.engine.core import Engine
from ctxbudget.engine.decide import Turn
from ctxbudget.engine.reader import Via
from ctxbudget.engine.report import Report, log
from ctxbudget.engine.summaries import SummaryCall
from ctxbudget.formats import classify, read_reply
from ctxbudget.formats.view import Reply
from ctxbudget.jsonio import Json
from ctxbudget.meter import Scale
from ctxbudget.store import LedgerRow


def record(engine: Engine, sent: Json, response: Any, via: Via) -> None:
    with engine.lock:
        last, engine.sent = engine.sent, None
        if last and last.matches(sent):
            format, reading, report, predicted = last.format, last.reading, last.report, last.report.after
        else:
            history, _ = engine.reader.read_sent(sent, via)
            format, reading, predicted = (
                history.format,
                history.tally.reading(),
                engine.calibration.measure(history.tally),
            )
            report = engine.report or Report(predicted, predicted)
    reply = response if isinstance(response, Reply) else read_reply(format, response)
    with engine.lock:
        if engine.calibration.record(reading, reply):
            report.truncated_by_server = True
            log.warning(
                "the server counted %d input tokens of about %d, so it has probably cut the prompt",
                reply.context,
                reading.total,
            )
        elif reply.error is None:
            engine.limits.accepted = max(engine.limits.accepted, reply.context)
    if reply.usage and (reply.usage.prompt or reply.usage.output):
        row = LedgerRow(
            time=time.time(),
            thread=engine.state.thread,
            provider=reading.route.provider,
            model=reading.route.model or reply.model,
            usage=reply.usage,
            reported=reply.context,
            predicted=predicted.total,
            baseline=predicted.baseline,
            fixed=predicted.fixed,
            retrieved=predicted.retrieved,
            conversation=predicted.conversation,
            tool_results=predicted.tool_results,
            window=report.window,
            compacted=report.compacted,
        )
        engine.state.log(row)


def record_summary(engine: Engine, turn: Turn, call: SummaryCall, reply: Reply) -> None:
    """A summary is billed whether or not it is then used."""
    turn.summaries[call.key] = reply
    if reply.usage:
        state, route = engine.state, call.route
        state.log(LedgerRow(time.time(), state.thread, route.provider, route.model, reply.usage, True, reply.context))


def recovery(engine: Engine, request: Json, error: Any, via: Via) -> Turn | None:
    """The turn that answers a refusal, if it is one that can be answered and retries are left."""
    with engine.lock:
        if engine.edited:  # so that the caller's next request, with its own history, finds the decision
            request = engine.edited.restore(request)
        history, _ = engine.reader.read(request, via)
        route = history.tally.route
        refusal = classify(error, route.compaction.overflow_patterns)
        if refusal is None:
            return None
        engine.look_up(history)
        turn = Turn(request, via, refusal=refusal)
        history.retries[refusal.kind] += 1
        if refusal.kind == "signature":
            log.info("the provider refused earlier thinking, which is now left out")
            return turn if history.retries[refusal.kind] == 1 else None

        reading = history.layout.tally.reading()
        total = engine.calibration.scale(reading).total(reading.total)
        window = engine.limits.learn(route, via.variant, refusal, total, history.format.output_limit(request))
        if not route.compaction.auto or history.retries[refusal.kind] > route.compaction.max_overflow_retries:
            return None
        turn.mode = "overflow"
        if (stated := refusal.input_tokens) and total / 2 <= stated <= total * 2:
            turn.scale = Scale(max(stated, total) / reading.total)
            if refusal.counts_output and window and stated < window.policy.trigger:
                turn.mode = "auto"  # only the reserved output was too much, so no history need go
        return turn
