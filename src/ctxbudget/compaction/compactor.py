"""One compaction: prune, or else select a range and fold it into a checkpoint; then shrink the newest results.

It does no I/O. When it needs a summary it says so and stops, and is run again with the answer.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from msgspec import structs

from ctxbudget.checkpoint import markup
from ctxbudget.checkpoint.source import Notes
from ctxbudget.checkpoint.summary import fault
from ctxbudget.checkpoint.text_budget import fair_share
from ctxbudget.compaction.calls import bulky_calls
from ctxbudget.compaction.cut_points import step_starts
from ctxbudget.compaction.edits import Draft
from ctxbudget.compaction.plan import Fold, Layout
from ctxbudget.compaction.policy import Targets, select
from ctxbudget.compaction.results import Spot
from ctxbudget.compaction.shape import LEAST_RESULT, Shape
from ctxbudget.compaction.strategies import Compaction
from ctxbudget.compaction.window import Window, find_window
from ctxbudget.config import BudgetSettings
from ctxbudget.errors import CannotFit
from ctxbudget.formats.view import Reply
from ctxbudget.meter import Measurement, Route, Scale
from ctxbudget.meter.identity import prompt_digest

Mode = Literal["auto", "manual", "overflow"]
Span = tuple[int, int]  # a range, as indexes of the caller's history

FRAME = 40  # tokens of a checkpoint's message and outer tags
LEAST_SUMMARY = 64  # a smaller room, or a range not twice as large, is not worth a model call

MANUAL = Compaction("compaction was requested", method="checkpoint")
OVERFLOW = Compaction("the provider refused the request as too long", keep=0, method="checkpoint")


class SummaryWanted(NamedTuple):
    span: Span
    layout: Layout
    end: int  # the position where the range ends
    max_tokens: int
    window: int
    scale: Scale
    unprompted: bool  # the summariser must be shown the history alone


class Unprompted(Reply, frozen=True):
    """A summary of the history alone, which may therefore be sent under any system prompt."""


@dataclass(frozen=True, slots=True)
class Job:
    wanted: Compaction
    window: Window
    measured: Measurement  # of the request before this compaction
    scale: Scale
    facts: markup.Facts
    stored_notes: Callable[[str], Notes | None]
    summaries: Mapping[Span, Reply] = field(default_factory=dict)
    may_ask: bool = False  # for a summary that is not among them
    cut: int | None = None  # the position where the range ends, if that has been chosen already
    unprompted: bool = False  # the summary is for a conversation whose system prompt changes


def compact(draft: Draft, job: Job) -> Draft | SummaryWanted:
    """The compacted draft, or the same one if there is nothing to gain. Raises CannotFit."""
    return _Compaction(draft, job).run()


def compact_refused(draft: Draft, job: Job, budget: BudgetSettings) -> Draft | SummaryWanted:
    """Compact a request that the provider refused. It is the judge, and our count or window may be wrong."""
    retry = replace(job, window=narrowed(draft.layout.tally.route, budget, job.measured.total))
    try:
        compacted = compact(draft, job)
    except CannotFit:
        if (compacted := compact(draft, retry)) is draft:
            raise
    return compact(draft, retry) if compacted is draft else compacted


def narrowed(route: Route, budget: BudgetSettings, total: int) -> Window:
    """A window of at most the size of a request, for when there is no better one to compact it in."""
    window = find_window(route, budget, None, inferred=max(total, 1))
    assert window is not None
    return window


def refold(draft: Draft, job: Job) -> Draft | SummaryWanted:
    """Write the checkpoint for the range that ends at `job.cut`, and change nothing else."""
    return _Compaction(draft, job).folded() or draft


class _Compaction(Shape):
    def __init__(self, draft: Draft, job: Job) -> None:
        super().__init__(draft.layout, job.cut)
        self.before, self.job, self.layout = draft, job, draft.layout
        self.count = self.layout.tally.route.count
        self.facts = sum(self.count(markup.fact_line(*fact)) + 1 for fact in job.facts.items() if fact[1] is not None)
        self.wanted, self.scale, policy = job.wanted, job.scale, job.window.policy
        if job.scale.offset > policy.trigger / 8 and self._unpriced_media_can_go():
            # The offset is theirs, and no cut of the text would take it away.
            self.wanted, self.scale = OVERFLOW, Scale(job.scale.ratio)
        self.targets: Targets = policy.targets(job.measured, self.scale, self.wanted.goal, self.wanted.keep)

    def _unpriced_media_can_go(self) -> bool:
        """Whether there are any, and all of them came before the latest user message."""
        held = [
            at for at, price in enumerate(self.layout.tally.prices) if price.unpriced_files or price.unpriced_images
        ]
        return bool(held) and held[-1] < self.request

    def run(self) -> Draft | SummaryWanted:
        targets, method = self.targets, self.wanted.method
        if self.fixed + self.facts + self.least_newest > targets.window:
            raise self._cannot_fit()
        if method != "checkpoint" and not self._paid_cut():
            if draft := self._pruned():
                return draft
            if method == "prune":
                return self.before
        folded = self.folded()
        if isinstance(folded, SummaryWanted):
            return folded
        draft = folded or self.before.copy()
        if self.wanted.end is not None:
            self._prune_rest(draft, self.wanted.end)
        if not folded and self.total > targets.usable:
            draft.renew_notices(self.job.facts)
        self._shrink_newest(draft)
        total = draft.layout.tally.reading().total
        if total > targets.window:
            raise self._cannot_fit(total)
        return draft if total < self.total else self.before

    def _cannot_fit(self, total: int = 0) -> CannotFit:
        """With the numbers in the provider's tokens."""
        local = max(self.least_newest, total - self.fixed - self.facts)
        newest, facts = round(local * self.scale.ratio), round(self.facts * self.scale.ratio)
        fixed = max(self.scale.total(self.fixed + self.facts + local) - newest - facts, 0)
        return CannotFit(self.job.window.size, fixed, facts, newest)

    def _pruned(self) -> Draft | None:
        """The history with its older bulky results pruned, if that meets the goal or is all that is wanted."""
        targets = self.targets
        goal = self.total - 1 if self.wanted.method == "prune" else targets.goal
        end, room = self.wanted.end, self._names_room()
        if end is None:
            # Under a heavy system prompt a checkpoint would leave less history whole, so pruning may reach as far.
            most = min(2 * targets.retain, targets.goal - self.fixed - self.facts - targets.checkpoint)
            end = select(self.sizes, self.starts, targets.retain, most)
        bulky = self._bulky(self.before, max(self.first, self.wanted.start), min(end, self.newest))
        if not bulky or self.total - self.before.pruning_frees(bulky, room) > goal:
            return None
        draft = self.before.copy()
        draft.prune(bulky, room)
        return draft if draft.layout.tally.reading().total <= goal else None

    def _names_room(self) -> int:
        detail = self.wanted.detail
        return self.targets.checkpoint if detail is None else int(detail / self.scale.ratio)

    def _bulky(self, draft: Draft, first: int, end: int) -> dict[Spot, int]:
        calls = bulky_calls(draft.layout.tally, first, end) if self.wanted.calls else ()
        return draft.bulky(first, end, again=self.wanted.end is None) | dict(calls)

    def _prune_rest(self, draft: Draft, end: int) -> None:
        """A checkpoint takes whole steps, so bulky results can be left between it and the messages that stay."""
        layout, index = draft.layout, self.layout.index(min(end, self.newest))
        end = sum(layout.index(at) < index for at in range(len(layout.tally.items)))
        if bulky := self._bulky(draft, self.first, end):
            draft.prune(bulky, min(self._names_room(), sum(bulky.values()) // 10))

    def _paid_cut(self) -> int | None:
        """The end of a range whose summary is paid for and not yet used. Sizes may have moved since it was chosen."""
        if not self.job.summaries or self.newest <= self.first:
            return None
        layout = self.layout
        first, done = layout.index(self.first), max((fold.end for fold in layout.plan.folds), default=0)
        ends = ((at, layout.index(at)) for at in self.starts)
        return next((at for at, end in ends if end > done and (first, end) in self.job.summaries), None)

    def folded(self) -> Draft | SummaryWanted | None:
        """A range that is paid for goes first, but one that gains nothing must not stand in the way of a longer one."""
        if self.newest <= self.first:
            return None
        return (self._folded(paid) if (paid := self._paid_cut()) else None) or self._folded(None)

    def _folded(self, paid: int | None) -> Draft | SummaryWanted | None:
        targets = self.targets
        fixed = self.fixed + self.facts + FRAME
        room = targets.checkpoint_room(fixed, self.newest_size, self.least_newest)
        retain = 0 if self.wanted is MANUAL and sum(self.sizes[self.first :]) < 2 * targets.retain else targets.retain
        if (end := self.wanted.end) is not None and not paid:
            # A user's message that follows a checkpoint is joined to it, so it would not stay as it is.
            paid = max((at for at in self.starts if at + (self.items[at].role == "user") <= end), default=None)
            if paid is None:
                return None
        cut = paid or select(self.sizes, self.starts, retain, targets.goal - fixed - room)
        kept = None
        if self.first <= self.request < cut and self._stands_alone(fixed, room):
            kept = self.request
            fixed += self.layout.own_size(kept)
            room = targets.checkpoint_room(fixed, self.newest_size, self.least_newest)
            cut = paid or max(cut, select(self.sizes, self.starts, retain, targets.goal - fixed - room))
        replaced = sum(self.sizes[self.first : cut]) - (0 if kept is None else self.layout.own_size(kept))
        if replaced <= FRAME:
            return None

        span = self.layout.index(self.first), self.layout.index(cut)
        reply = self.job.summaries.get(span)
        if reply is None and self.job.may_ask and room >= LEAST_SUMMARY and replaced >= 2 * LEAST_SUMMARY:
            most, window = min(room, self.wanted.detail or room), self.job.window.size
            return SummaryWanted(span, self.layout, cut, most, window, self.job.scale, self._wants_unprompted())
        draft = self.before.copy()
        free = targets.usable - self.total + replaced - self.facts - FRAME
        told = reply is not None and not fault(reply, replaced, self.count)
        detail = (told and self.wanted.detail_beside_summary) or self.wanted.detail
        job, detail = self.job, detail and int(detail / self.scale.ratio)
        early = self.wanted.end is not None
        text = draft.checkpoint(
            self.first, cut, kept, room, free, job.facts, job.stored_notes, reply, detail, early=early
        )
        if self.count(text) >= replaced + self.facts:
            return None
        index = None if kept is None else self.layout.index(kept)
        fold = Fold(*span, text, index, draft.checkpoints[-1][0], joins=self.layout.takes_turns)
        self._fold(draft, self._with_summary(fold, None if draft.discarded_summary else reply))
        draft.folded += cut - self.first - (kept is not None)
        return draft

    def _wants_unprompted(self) -> bool:
        """After one such summary the next is too, if the prompt has changed again and so broken the cache anyway."""
        prompt, folds = prompt_digest(self.layout.tally.header), self.layout.plan.folds
        changed = self.job.unprompted or any(fold.unprompted and fold.prompt != prompt for fold in folds)
        return changed and not any(fold.is_private for fold in folds)

    def _with_summary(self, fold: Fold, written: Reply | None) -> Fold:
        """With the summary that its text holds, and the system prompts that the summary can have drawn on."""
        if written is None or not written.text:
            older = next((each for each in self.layout.plan.folds if each.start == fold.start), fold)
            return structs.replace(fold, summary=older.summary, prompt=older.prompt, unprompted=older.unprompted)
        prompt = prompt_digest(self.layout.tally.header)
        prompt = "several" if self.layout.plan.tells_another(prompt) else prompt
        return structs.replace(fold, summary=written.text, prompt=prompt, unprompted=isinstance(written, Unprompted))

    def _stands_alone(self, fixed: int, room: int) -> bool:
        """Whether the newest user message stays a message of its own, being too long or too rich for a checkpoint."""
        size = self.layout.own_size(self.request)
        rich = any(part.kind != "text" for part in self.items[self.request].parts)
        return (rich or size > room // 2) and fixed + size + self.least_newest <= self.targets.window

    def _fold(self, draft: Draft, fold: Fold) -> None:
        plan = self.layout.plan
        draft.layout = self.layout.revised(
            folds=(*(older for older in plan.folds if older.start < fold.start), fold),
            cuts=tuple(cut for cut in plan.cuts if not fold.start <= cut.index < fold.end),
            notices=tuple(notice for notice in plan.notices if notice.before < fold.start),
        )
        draft.unbind(self.first)
        draft.end_turn()
        draft.show_facts(self.job.facts)

    def _shrink_newest(self, draft: Draft) -> None:
        tally = draft.layout.tally
        results = dict(draft.results(step_starts(tally.items)[-1] if tally.items else 0))
        total = tally.reading().total
        if total > self.targets.usable:  # the model has not read them yet, so the trigger alone does not cut them
            room = self.targets.results_room(total - sum(results.values()))
            limit = max(fair_share(list(results.values()), room), LEAST_RESULT)
            draft.clamp(((spot, limit) for spot in results), with_media=True)
