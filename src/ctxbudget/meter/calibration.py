"""Corrects local counts by what the provider reported.

An "anchor" is the last request whose reported usage was plausible. A later request is counted as the anchor's reported
tokens plus the local count of what has changed. Where the tokenizer only approximates the model's, that change is
scaled by a ratio learned from earlier reports.
"""

from hashlib import blake2b
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ctxbudget import jsonio
from ctxbudget.formats.view import NEWEST, Header, Reply
from ctxbudget.meter.measurement import Measurement
from ctxbudget.meter.route import Route
from ctxbudget.meter.tally import Reading, Tally

LARGE = 4000  # from here on hidden preambles are a small part of a request, so its size alone says something
PRIOR = 300  # the ratio starts as if this many tokens had been seen to cost what was counted
MEMORY = 100_000  # evidence fades as this much more arrives, since a conversation's kind of text drifts
PLAUSIBLE = (0.5, 2.0)  # a step outside this shows hidden content, not a tokenizer's habits
MAX_SIGNATURES = 4096
MAX_ROUTES = 8
DRIFT = 0.002  # a saved calibration that is this near a report need not be saved again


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


ESTIMATE = Scale()


class SavedCalibration(Struct, frozen=True):
    """One route's calibration, for a later process. This is a stored format."""

    seen_local: float
    seen_reported: float
    frame: str  # a digest of the tools and settings that the anchor depends on
    local: int
    reported: int
    unpriced: int


class _Anchor(NamedTuple):
    sent: Reading
    reply: Reply
    seen_local: float = 0.0
    seen_reported: float = 0.0


class Calibration:
    """Each route has an anchor and a ratio of its own, so a conversation can move between models."""

    def __init__(self) -> None:
        self.reasoning_tokens: dict[int, int] = {}  # by the hash of the signature
        self._anchors: dict[tuple[str | None, str, str], _Anchor] = {}
        self._saved: SavedCalibration | None = None
        self._digested: tuple[Header | None, str] = None, ""

    def knows(self, route: Route) -> bool:
        return _key(route) in self._anchors

    def record(self, sent: Reading, reply: Reply) -> bool:
        """Learn from a reply. True if its usage is so low that the server has probably cut the prompt."""
        if reply.error is not None or reply.context <= 0:
            return False
        read = sent.total - max(sent.cleared, reply.cleared)
        if sent.text_only and read >= LARGE and 2 * reply.context < read:
            return True
        last = self._anchors.pop(_key(sent.route), None)
        self._anchors[_key(sent.route)] = _Anchor(_as_read(sent), reply, *_evidence(last, sent, reply))
        if len(self._anchors) > MAX_ROUTES:
            del self._anchors[next(iter(self._anchors))]
        if reply.opaque and reply.usage and reply.usage.reasoning:
            for signature in reply.opaque:
                self.reasoning_tokens[hash(signature)] = reply.usage.reasoning // len(reply.opaque)
            while len(self.reasoning_tokens) > MAX_SIGNATURES:
                del self.reasoning_tokens[next(iter(self.reasoning_tokens))]
        return False

    def to_save(self, route: Route) -> SavedCalibration | None:
        """The route's calibration, unless the one that was last saved still predicts its newest report."""
        anchor, old = self._anchors.get(_key(route)), self._saved
        if anchor is None or anchor.sent.header.partial:
            return None
        sent, reported = anchor.sent, anchor.reply.context
        if self._digested[0] is not sent.frame:  # it holds every tool
            self._digested = sent.frame, _frame_digest(sent)
        local, frame = sent.total - sent.learned, self._digested[1]
        if old and (old.frame, old.unpriced) == (frame, sent.unpriced):
            predicted = old.reported + (local - old.local) * (old.seen_reported + PRIOR) / (old.seen_local + PRIOR)
            if abs(predicted - reported) <= DRIFT * reported:
                return None
        self._saved = SavedCalibration(anchor.seen_local, anchor.seen_reported, frame, local, reported, sent.unpriced)
        return self._saved

    def restore(self, saved: SavedCalibration, now: Reading) -> None:
        """Take up a calibration that was saved for the route of this request."""
        frame = now.frame if saved.frame == _frame_digest(now) else Header()
        then = replace(now, header=frame, frame=frame, total=saved.local, unpriced=saved.unpriced, learned=0)
        self._anchors[_key(now.route)] = _Anchor(
            then, Reply(context=saved.reported), saved.seen_local, saved.seen_reported
        )
        self._saved = saved

    def scale(self, now: Reading) -> Scale:
        if not now.cleared:
            return self._scale(now)
        scale = self._scale(_as_read(now))
        return scale._replace(offset=scale.offset - scale.ratio * now.cleared)

    def _scale(self, now: Reading) -> Scale:
        if not self._anchors or (anchor := self._anchors.get(_key(now.route))) is None:
            return ESTIMATE
        then, reply = anchor.sent, anchor.reply
        ratio = (anchor.seen_reported + PRIOR) / (anchor.seen_local + PRIOR)
        if then.frame is not now.frame and then.frame != now.frame:
            return Scale(ratio)
        reported = reply.context
        if now.header.continues in (reply.id or NEWEST, NEWEST):
            # The server holds the anchored request and its reply, and sends neither back for us to count.
            held = reported - ratio * then.fixed + (reply.usage.output if reply.usage else 0)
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
        return measured(tally, now, self.scale(now) if self.knows(now.route) else ESTIMATE, lead)


def measured(tally: Tally, now: Reading, scale: Scale, lead: int = 0) -> Measurement:
    """A tally whose reading is `now`, in the provider's tokens."""
    return tally.measurement(spread(now, scale), anchored=scale.anchored, lead=lead)


def spread(now: Reading, scale: Scale) -> tuple[int, int, int, int]:
    """A reading's four parts, made to add up to its calibrated total.

    What no message explains is fixed context, unless it may be the server's part of the conversation or unpriced media.
    """
    if scale is ESTIMATE:
        return now.fixed, now.retrieved, now.conversation, now.tool_results
    total, ratio = scale.total(now.total), scale.ratio
    now = _as_read(now)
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


def _as_read(sent: Reading) -> Reading:
    """Less what the server is asked to clear."""
    if not sent.cleared:
        return sent
    results = max(sent.tool_results - sent.cleared, 0)
    retrieved = sent.retrieved + sent.tool_results - results - sent.cleared
    return replace(sent, tool_results=results, retrieved=retrieved, total=sent.total - sent.cleared, cleared=0)


def _evidence(last: _Anchor | None, sent: Reading, reply: Reply) -> tuple[float, float]:
    """The local and the reported tokens that the ratio rests on, after this report."""
    seen = (last.seen_local, last.seen_reported) if last else (0.0, 0.0)
    if sent.route.exact or sent.header.partial or (last and last.sent.header.partial):
        return seen
    if sent.cleared or reply.cleared or (last and last.reply.cleared):
        return seen
    reported = reply.context
    if last and last.sent.frame == sent.frame:
        local, billed = sent.total - last.sent.total, reported - last.reply.context
    elif sent.text_only and sent.total >= LARGE:
        local, billed = sent.total, reported
    else:
        return seen
    if local <= 0 or not PLAUSIBLE[0] <= billed / local <= PLAUSIBLE[1]:
        return seen
    kept = MEMORY / (MEMORY + local)
    return seen[0] * kept + local, seen[1] * kept + billed


def _key(route: Route) -> tuple[str | None, str, str]:
    return route.provider, route.model, route.tokenizer


def _frame_digest(reading: Reading) -> str:
    return blake2b(jsonio.dumps(reading.frame), digest_size=8).hexdigest()
