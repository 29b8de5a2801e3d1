"""Decides the new edits for one request, in order: a checkpoint to write again, clamps, fact notices, compaction.

Nothing here is stored or sent. When a summary is needed the decision says so, and is made again with the answer.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, replace

from msgspec import Struct, structs

from ctxbudget.checkpoint.markup import Facts, missing_facts
from ctxbudget.checkpoint.source import Notes
from ctxbudget.compaction import compactor, media, strategies
from ctxbudget.compaction.carry import Outdated
from ctxbudget.compaction.compactor import Job, Mode, Span, SummaryWanted
from ctxbudget.compaction.cut_points import unpaired
from ctxbudget.compaction.edits import Draft, checkpoint_reference, reference
from ctxbudget.compaction.media import Load
from ctxbudget.compaction.plan import Layout
from ctxbudget.compaction.results import is_stub
from ctxbudget.compaction.strategies import Compaction, Situation, Strategy
from ctxbudget.compaction.window import Window
from ctxbudget.config import BudgetSettings
from ctxbudget.engine.fitted import CallContext
from ctxbudget.engine.history import History
from ctxbudget.engine.purchases import Purchase
from ctxbudget.engine.report import Edit, new_edits
from ctxbudget.formats.view import Refusal, Reply
from ctxbudget.jsonio import Json
from ctxbudget.meter import Calibration, Measurement, Reading, Scale
from ctxbudget.meter.calibration import measured
from ctxbudget.store.originals import pieces

RESTLESS = 2  # compactions in which a client must leave the folded range alone before a change buys a summary again
UNLIMITED = 2**53
OVERLOADED = Compaction("the request passed the provider's limit on images or bytes", keep=0, method="checkpoint")
REWRITE = Compaction("messages that the checkpoint covers have changed", method="checkpoint")
NEW_PROMPT = "the summary was written under another system prompt"


class Turn(Struct, gc=False):
    """One call of `fit`, `compact` or `recover`, which may take several steps."""

    request: Json
    context: CallContext
    time: float
    mode: Mode = "auto"
    refusal: Refusal | None = None
    refused: Layout | None = None  # what the provider refused, with the output limit that we had set
    refused_output: int | None = None
    load_guessed: bool = False  # the provider refused its images or bytes, and did not say how many it takes
    scale: Scale | None = None  # in place of the calibration's
    summaries: dict[Span, Reply] = {}
    ordered: list[Purchase] = []  # for the background, and still to be started
    awaited: Purchase | None = None  # a summary that is made in the background; a later request will compact with it


class Inputs(Struct, gc=False):
    """All that a decision depends on."""

    history: History
    turn: Turn
    window: Window | None
    limit: int | None  # of one result
    facts: Facts
    calibration: Calibration
    strategy: Strategy
    reading: Reading  # these three are of the request under the edits made so far
    scale: Scale
    now: Measurement
    summarizes: bool  # whether a checkpoint would buy a summary
    most: Load | None = None  # of images and bytes, if the request has attachments that may be removed

    def overloaded(self, layout: Layout) -> bool:
        return self.most is not None and Load.of(layout.tally).exceeds(self.most)

    def measure(self, layout: Layout) -> tuple[Measurement, Scale]:
        now = layout.tally.reading()
        scale = self.turn.scale or self.calibration.scale(now)
        return measured(layout.tally, now, scale, self.history.lead), scale

    def wanted(self, layout: Layout, now: Measurement, scale: Scale, strategy: Strategy) -> Compaction | None:
        tally, history = layout.tally, self.history
        if self.window is None or (strategy is strategies.window and not self.window.policy.is_triggered(now)):
            return None  # most turns end here
        if tally.header.partial or not tally.route.compaction.auto or self.turn.awaited:
            return None
        request, time = self.turn.request, self.turn.time
        known = layout, now, scale, self.window.policy, history.idle(time), history.cached
        return strategies.ask(strategy, Situation(*known, request=request, time=time, summarizes=self.summarizes))

    def can_put_off(self) -> bool:
        """Whether the request may go without a compaction, while the summary for that is made."""
        turn, window = self.turn, self.window
        if not turn.context.background or turn.mode != "auto" or turn.refusal or self.history.outdated:
            return False
        return window is not None and self.now.total <= window.roomy

    def has_work(self) -> bool:
        history, turn = self.history, self.turn
        return bool(
            turn.mode != "auto"
            or turn.refusal
            or history.outdated
            or history.forked
            or (history.unsaved and len(history.messages) > history.layout.plan.length)
            or _has_unchecked_results(history, self.limit)
            or (self.facts and missing_facts(self.facts, history.layout.shown_facts()))
            or self.overloaded(history.layout)
            or self.wanted(history.layout, self.now, self.scale, self.strategy)
        )


@dataclass(slots=True)
class Decision:
    draft: Draft
    edits: list[Edit] = field(default_factory=list)
    reason: str | None = None  # for the compaction, if there was one
    unpaired: int = 0  # in what no earlier checkpoint has replaced
    fleeting: bool = False  # it follows a change that the client makes on every turn, so its plan is not stored


def decide(
    inputs: Inputs,
    budget: BudgetSettings,
    stored_notes: Callable[[str], Notes | None],
    *,
    may_ask: bool,
) -> Decision | SummaryWanted:
    """`may_ask` says that a summary can be had. Raises CannotFit."""
    return _Deciding(inputs, budget, stored_notes, may_ask).run()


class _Deciding:
    def __init__(
        self,
        inputs: Inputs,
        budget: BudgetSettings,
        stored_notes: Callable[[str], Notes | None],
        may_ask: bool,
    ) -> None:
        self.inputs, self.budget, self.stored_notes = inputs, budget, stored_notes
        self.history, self.turn = history, turn = inputs.history, inputs.turn
        self.rounds = 1 + history.tally.route.compaction.compaction_retries
        self.may_ask = may_ask and len(turn.summaries) < self.rounds
        self.decision = Decision(Draft(history.layout, files=turn.context.files))
        if unsaved := history.unsaved:
            self.draft.checkpoints = list(unsaved.checkpoints)  # for their notes; what they cut is stored
        self.noted = history.layout

    @property
    def draft(self) -> Draft:
        return self.decision.draft

    def run(self) -> Decision | SummaryWanted:
        inputs, history, limit = self.inputs, self.history, self.inputs.limit
        if history.outdated and (wanted := self._rewrite(history.outdated)):
            return wanted
        rewritten = self.draft.layout
        if _has_unchecked_results(history, limit):
            self.draft.mend_stubs(_first_unchecked(history, self.draft.layout), restore=True)
            self._note("the result pointed to an earlier one that was cut")
            self.draft.limit_results(_first_unchecked(history, self.draft.layout), _limits(history, self.draft, limit))
            rule, plan = (limit, history.tally.route.tokenizer), rewritten.plan
            if limit and (self.draft.layout is not rewritten or rule != (plan.result_limit, plan.tokenizer)):
                self.draft.layout = self.draft.layout.revised(result_limit=limit, tokenizer=rule[1])
            self._note(f"the result is over {limit:,} tokens" if limit else "the result is over its tool's limit")
        if self.turn.refusal and self.turn.refusal.kind == "signature":
            self.draft.drop_thinking()
            self._note("the provider refused earlier thinking")
        self.draft.show_facts(inputs.facts)
        self._note("a pinned fact is new to this history")
        if inputs.most and (self.turn.load_guessed or inputs.overloaded(self.draft.layout)):
            media.shed(self.draft, inputs.most, all_older=self.turn.load_guessed)
            self.decision.reason = self.decision.reason or (OVERLOADED.reason if self.draft.pruned else None)
            self._note(OVERLOADED.reason)
        if not history.tally.header.partial:
            if wanted := self._compact():
                return wanted
            self.decision.unpaired = unpaired(history.layout.tally.items)
        self.decision.fleeting &= self.draft.layout is rewritten
        return self.decision

    def _note(self, reason: str) -> None:
        self.decision.edits += new_edits(self.noted, self.draft, reason)
        self.noted = self.draft.layout

    def _notes(self, checkpoint: str) -> Notes | None:
        unstored = (deepcopy(notes) for _, text, notes in self.draft.checkpoints if text == checkpoint)
        return next(unstored, None) or self.stored_notes(checkpoint)

    def _job(self, wanted: Compaction, now: Measurement, scale: Scale) -> Job:
        window = self.inputs.window or compactor.narrowed(self.history.tally.route, self.budget, now.total)
        return Job(wanted, window, now, scale, self.inputs.facts, self._notes, self.turn.summaries, self.may_ask)

    def _rewrite(self, outdated: Outdated) -> SummaryWanted | None:
        """The first change buys a new summary. While changes keep coming, none is bought and no plan is stored."""
        layout, old = self.draft.layout, outdated.fold
        cut = next(at for at in range(len(layout.tally.items) + 1) if layout.index(at) >= outdated.end)
        job = replace(self._job(REWRITE, *self.inputs.measure(layout)), cut=cut, unprompted=outdated.unprompted)
        earlier = self.stored_notes(old.text)
        if habit := layout.plan.restless > 0 and not outdated.unprompted:
            kept = {(old.start, outdated.end): Reply(text=old.summary, finished=True)}
            holds = earlier and outdated.spares_summary([each.text for each in earlier.words], layout.source.items)
            job = replace(job, summaries=kept if holds else {}, may_ask=False)
        draft = compactor.refold(self.draft, job)
        if isinstance(draft, SummaryWanted):
            return draft
        if draft is self.draft:
            return None
        *older, fold = draft.layout.plan.folds
        if habit:
            ref, text = _in_pieces(draft)
            fold = structs.replace(fold, text=text, ref=ref, prompt=old.prompt if fold.summary else "")
            self.decision.fleeting = True
        restless = layout.plan.restless if outdated.unprompted else RESTLESS
        draft.layout = draft.layout.revised(folds=(*older, fold), restless=restless)
        self.decision.draft, self.decision.reason = draft, NEW_PROMPT if outdated.unprompted else REWRITE.reason
        self._note(self.decision.reason)
        return None

    def _compact(self) -> SummaryWanted | None:
        inputs, mode, strategy = self.inputs, self.turn.mode, self.inputs.strategy
        forced = {"manual": compactor.MANUAL, "overflow": compactor.OVERFLOW}.get(mode)
        if not forced and inputs.most and media.needs_checkpoint(self.draft, inputs.most):
            forced = OVERLOADED
        if mode == "manual" and inputs.window is None:
            return None
        for _ in range(self.rounds + (strategy is not strategies.window)):
            now, scale = inputs.measure(self.draft.layout)
            if (wanted := forced or inputs.wanted(self.draft.layout, now, scale, strategy)) is None:
                break
            job = self._job(wanted, now, scale)
            if wanted is compactor.OVERFLOW:
                compacted = compactor.compact_refused(self.draft, job, self.budget)
            else:
                compacted = compactor.compact(self.draft, job)
            if isinstance(compacted, SummaryWanted):
                return compacted
            if compacted is not self.draft:
                self._take(compacted, wanted)
            elif strategy is strategies.window:
                break
            forced, strategy = None, strategies.window
        return None

    def _take(self, draft: Draft, wanted: Compaction) -> None:
        # The cache is lost anyway, so results that were sent under a larger limit now come under this one.
        draft.limit_results(0, lambda _: self.inputs.limit or UNLIMITED)
        draft.mend_stubs(0, restore=False)
        restless = max(self.history.layout.plan.restless - 1, 0)
        if self.history.outdated:
            restless = RESTLESS
        how = "manual" if self.turn.mode == "manual" else "auto"
        draft.layout.plan = structs.replace(draft.layout.plan, compacted=how, restless=restless)
        self.decision.draft, self.decision.reason = draft, self.decision.reason or wanted.reason
        self._note(wanted.reason)


def _in_pieces(draft: Draft) -> tuple[str, str]:
    """Keep the range of a draft's new checkpoint in pieces, of which few change. Returns its new reference and text."""
    old, text, notes = draft.checkpoints.pop()
    texts = list(pieces(draft.originals.pop(notes.archives.pop())))
    draft.originals |= zip(refs := list(map(reference, texts)), texts, strict=True)
    notes.archives += refs
    ref = checkpoint_reference(notes.archives)
    draft.checkpoints.append((ref, text := text.replace(old, ref), notes))
    return ref, text


def _first_unchecked(history: History, layout: Layout) -> int:
    """The position from which results have yet to be held to their limit."""
    return layout.position(history.checked) if history.checked >= layout.covered else 0


def _has_unchecked_results(history: History, limit: int | None) -> bool:
    """Whether a result that is new to this history may need a cut, or comes under a rule not yet recorded."""
    layout = history.layout
    tally, plan, route = layout.tally, layout.plan, layout.tally.route
    least = min(limit or UNLIMITED, route.least_limit or UNLIMITED)
    new_rule = limit and (plan.result_limit != limit or plan.tokenizer != route.tokenizer)
    for at in range(_first_unchecked(history, layout), len(tally.items)):
        item = tally.items[at]
        if item.role == "tool" and (new_rule or any(is_stub(part, route) for part in item.parts)):
            return True
        if item.role in ("tool", "user") and max(tally.prices[at].parts, default=0) > least:
            return True
    return False


def _limits(history: History, draft: Draft, limit: int | None) -> Callable[[int], int | None]:
    """The limit for a new result, by its position. One that has been answered was sent under the recorded rule."""
    layout, answered = draft.layout, history.last_reply()
    plan, limit = layout.plan, limit or UNLIMITED
    earlier = max(limit, plan.result_limit or 0)
    if plan.result_limit and plan.tokenizer != history.tally.route.tokenizer:
        earlier *= 2
    return lambda at: None if (index := layout.index(at)) < history.checked else earlier if index < answered else limit
