"""Corrects local counts by what the provider reported.

The last good report is the anchor: a request costs the anchor plus what changed locally since. Where the tokenizer only
approximates the model's, that change is scaled by a ratio learned from earlier reports.
"""

from typing import NamedTuple

from ctxbudget.formats.view import NEWEST, Reply
from ctxbudget.meter.measurement import Measurement
from ctxbudget.meter.route import Route
from ctxbudget.meter.tally import Reading, Tally

LARGE = 4000  # from here on hidden preambles are a small part of a request, so its size alone says something
PRIOR = 300  # the ratio starts as if this many tokens had been seen to cost what was counted
MEMORY = 100_000  # evidence fades as this much more arrives, since a conversation's kind of text drifts
PLAUSIBLE = (0.5, 2.0)  # a step outside this shows hidden content, not a tokenizer's habits
MAX_SIGNATURES = 4096


class Scale(NamedTuple):
    """The provider's count of a request as a line through its local count."""

    ratio: float = 1.0
    offset: float = 0.0
    anchored: bool = False

    def total(self, local: int) -> int:
        return round(self.ratio * local + self.offset)

    def local(self, total: int) -> int:
        """The largest local count that stays within `total`."""
        return int((total - self.offset) / self.ratio)


class Calibration:
    def __init__(self) -> None:
        self.reasoning_tokens: dict[int, int] = {}  # by the hash of the signature
        self._then: Reading | None = None
        self._reply = Reply()
        self._seen_local = self._seen_reported = 0.0

    def record(self, sent: Reading, reply: Reply) -> bool:
        """Learn from a reply. True if its usage is so low that the server has probably cut the prompt."""
        if reply.error is not None or reply.context <= 0:
            return False
        if sent.text_only and sent.total >= LARGE and 2 * reply.context < sent.total:
            return True
        self._learn_ratio(sent, reply.context)
        self._then, self._reply = sent, reply
        if reply.opaque and reply.usage and reply.usage.reasoning:
            for signature in reply.opaque:
                self.reasoning_tokens[hash(signature)] = reply.usage.reasoning // len(reply.opaque)
            while len(self.reasoning_tokens) > MAX_SIGNATURES:
                del self.reasoning_tokens[next(iter(self.reasoning_tokens))]
        return False

    def _learn_ratio(self, sent: Reading, reported: int) -> None:
        then = self._then
        if then is not None and not _same_route(then.route, sent.route):
            then, self._seen_local, self._seen_reported = None, 0.0, 0.0
        if sent.route.exact or sent.header.partial or (then and then.header.partial):
            return
        if then is not None and then.frame == sent.frame:
            local, billed = sent.total - then.total, reported - self._reply.context
        elif sent.text_only and sent.total >= LARGE:
            local, billed = sent.total, reported
        else:
            return
        if local > 0 and PLAUSIBLE[0] <= billed / local <= PLAUSIBLE[1]:
            kept = MEMORY / (MEMORY + local)
            self._seen_local = self._seen_local * kept + local
            self._seen_reported = self._seen_reported * kept + billed

    def scale(self, now: Reading) -> Scale:
        then = self._then
        if then is None or not _same_route(then.route, now.route):
            return Scale()
        ratio = (self._seen_reported + PRIOR) / (self._seen_local + PRIOR)
        if then.frame is not now.frame and then.frame != now.frame:
            return Scale(ratio)
        reported = self._reply.context
        if now.header.continues in (self._reply.id or NEWEST, NEWEST):
            # The server holds the anchored request and its reply, and sends neither back for us to count.
            held = reported - ratio * then.fixed + (self._reply.usage.output if self._reply.usage else 0)
            return Scale(ratio, max(held, 0), True)
        if (now.header.partial, now.header.continues) != (then.header.partial, then.header.continues):
            return Scale(ratio)
        offset = reported - ratio * then.total
        if now.unpriced < then.unpriced:  # what they cost beyond their allowance is in the offset, and goes with them
            return Scale(ratio, max(offset, 0) * now.unpriced / then.unpriced)
        if ratio * now.total + offset < now.total * min(reported / max(then.total, 1), ratio) / 2:
            # The anchor was below its local count, by more than this much smaller request can give up.
            return Scale(reported / then.total, 0.0, True)
        return Scale(ratio, offset, True)

    def measure(self, tally: Tally, lead: int = 0) -> Measurement:
        now = tally.reading()
        scale = self.scale(now)
        return tally.measurement(spread(now, scale), anchored=scale.anchored, lead=lead)


def spread(now: Reading, scale: Scale) -> tuple[int, int, int, int]:
    """A reading's four parts, made to add up to its calibrated total.

    What no message explains is fixed context, unless it may be the server's part of the conversation or unpriced media.
    """
    total, ratio = scale.total(now.total), scale.ratio
    history = now.total - now.fixed
    if history * ratio + now.fixed * ratio / 2 > max(total, 0):
        ratio = total / now.total
    retrieved, conversation = int(now.retrieved * ratio), int(now.conversation * ratio)
    results = int(now.tool_results * ratio)
    if now.header.partial:
        conversation = total - int(now.fixed * ratio) - retrieved - results
    elif now.unpriced:
        retrieved = max(retrieved, total - int(now.fixed * ratio) - conversation - results - LARGE)
    return total - retrieved - conversation - results, retrieved, conversation, results


def _same_route(one: Route, other: Route) -> bool:
    return one is other or (one.provider, one.model, one.tokenizer) == (other.provider, other.model, other.tokenizer)
