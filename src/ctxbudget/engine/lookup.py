"""Finds the stored plan for a history, among those of its earlier turns, of other branches and of look-alikes."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from ctxbudget.checkpoint.markup import Facts
from ctxbudget.compaction import carry
from ctxbudget.compaction.plan import Fold, Plan
from ctxbudget.engine.branches import was_sent_past
from ctxbudget.engine.history import History
from ctxbudget.engine.plans import Batch, Origin, exact_keys, last_mark, near_keys, plans_in, with_edits
from ctxbudget.engine.proof import has_calls
from ctxbudget.engine.state import State
from ctxbudget.store import FACTS


class Found(NamedTuple):
    origin: Origin | None = None
    plan: Plan = Plan()
    outdated: carry.Outdated | None = None


class Lookup(NamedTuple):
    """What the store holds for one request."""

    found: Found | None  # None if the history's own layout stands
    facts: Facts
    entries: Mapping[str, bytes]  # as they were read, which a commit expects to find
    forked: bool  # another branch has edited a prefix that this one was sent past, so this one needs a plan of its own
    alike: Found | None = None  # where to compact, from a plan that is this conversation's last or a look-alike's


class Finder:
    def __init__(self, state: State) -> None:
        self._state = state

    def find(self, history: History, window: int, *, triggered: bool, over: bool, empty: bool) -> Lookup:
        """A `triggered` request also takes a plan made for another ending, and one `over` its window takes any plan."""
        held: Origin | None = history.origin
        if empty and self._state.scope is self._state.home:
            return Lookup(held and Found(), {}, {}, False)
        if held and (over or not self._may_send(history, history.layout.plan, held)):
            held = None
        lookup = self._search(history, window, held, triggered, over)
        if lookup is None:  # the store has lost the plan
            history.checked = 0
            lookup = self._search(history, window, None, triggered, over)
        assert lookup is not None
        return lookup

    def _search(self, history: History, window: int, held: Origin | None, triggered: bool, over: bool) -> Lookup | None:
        first = max(held.reply, 0) if held else 0
        lengths = range(first, len(history.messages) + 1)
        exact = {key: at for at in lengths for key in exact_keys(self._state, history, at)}
        near: dict[str, list[int]] = {}
        for at, key in near_keys(history.marks(), first):
            near.setdefault(key, []).append(at)
        entries = self._state.get([FACTS, *exact, *near])
        facts = self._state.facts_to_send(entries)

        candidates = []
        for key, stored in entries.items():
            for age, saved in enumerate(plans_in(stored) if key != FACTS else ()):
                reply = (
                    saved.reply if key in exact else min(near[key], key=lambda at: abs(at + saved.back - saved.reply))
                )
                own = held is not None and saved == held.saved
                if own or over or saved.plan.suits(window, history.tally.route.model):
                    made_for_it = own or over or not window or saved.plan.window in (0, window)
                    made_for_it |= saved.plan.compacted == "manual"
                    rank = made_for_it, reply + saved.back, -saved.back, exact.get(key, -1), len(key), -age
                    candidates.append((rank, own, Origin(saved, key, key in exact, reply, {})))
        if held and not any(own for _, own, _ in candidates):
            return None

        forked, alike, last_reply = False, None, carry.last_of(history.marks(), carry.REPLIES)
        guarded = not over and (held is not None or history.origin is None)
        own_newest = max((each.saved.time for rank, _, each in candidates if each.exact and rank[0]), default=0)
        taken = (each for rank, own, each in candidates if own or (each.exact and rank[0]))
        reached = max((each.saved.reply for each in taken), default=-1)
        for _, own, origin in sorted(candidates, key=lambda each: each[0], reverse=True):
            if own and held and origin.exact == held.exact:
                return Lookup(None, facts, entries, forked, alike)
            if origin.saved.reply <= reached and origin.saved.reply < origin.reply + origin.saved.back and not own:
                continue  # an earlier plan, found again further on only because the model has repeated itself
            carried_on = origin.reply + origin.saved.back < last_reply
            # A plan for a similar history is no reason to break the cache of a client that has only appended.
            # Nor is one from a branch that was given up, since when this history has had edits of its own.
            continued = carried_on and not origin.saved.back and origin.saved.time >= own_newest
            needed = (triggered or continued) and not (guarded and history.only_appended())
            if not (origin.exact or own or needed):
                continue
            if (found := self._take(history, origin)) is None:
                continue
            if not self._belongs(history, found):
                alike = alike or _only_its_range(history, found, carried_on)
            elif guarded and not (own or origin.saved.back) and was_sent_past(self._state, history, window, origin):
                forked = True
            else:
                return Lookup(found, facts, entries, forked, alike)
        return Lookup(Found() if history.origin else None, facts, entries, forked, alike)

    def _take(self, history: History, origin: Origin) -> Found | None:
        """A stored plan with its edits, as they apply to this history."""
        saved, known = origin.saved, history.origin.batches if history.origin else {}
        if not origin.exact and saved.adopted != last_mark(history.marks(), carry.OURS):
            return None  # a caller that adopts a checkpoint has a history of its own from then on
        if (whole := with_edits(saved, lambda key: known.get(key) or self._state.read(key, Batch))) is None:
            return None
        plan, origin = whole[0], origin._replace(batches=whole[1])
        if saved.plan.folds:
            plan = replace(plan, folds=tuple(_upgraded(fold, history) for fold in plan.folds))
        if origin.exact:
            return Found(origin, plan)
        moved = carry.carried(
            plan, history.tally.items, history.marks(), origin.reply, origin.reply + saved.back - saved.reply
        )
        return moved and Found(origin, *moved)

    def _belongs(self, history: History, found: Found) -> bool:
        """Whether a plan holds nothing that this conversation might never have seen."""
        origin, plan = found.origin, found.plan
        assert origin is not None
        whole = replace(plan, folds=(*plan.folds, found.outdated.fold)) if found.outdated else plan
        if not self._may_send(history, whole, origin):
            return False
        if self._is_same_conversation(history, origin):
            return True
        if found.outdated:
            return False
        if origin.exact:
            return True
        alone = self._state.private or bool(self._state.scope.name)
        if not plan.folds:
            return alone or bool(plan.cuts)
        fold = plan.folds[-1]
        return alone or fold.digest == history.digest(fold.end)

    def _may_send(self, history: History, plan: Plan, origin: Origin) -> bool:
        """A summary may tell what its system prompt said, so it goes under another only in the same conversation.

        A call that the user has spoken since may be an example, after which two customers said the same. So it counts
        only if it was seen to come from the model.
        """
        made_here = origin.exact and origin.key.endswith(f":{history.prompt()}")
        if made_here or not plan.tells_another(history.prompt()):
            return True
        strong = bool(self._state.home.name) or origin.saved.heard or not origin.saved.asked
        return strong and self._is_same_conversation(history, origin)

    def _is_same_conversation(self, history: History, origin: Origin) -> bool:
        """Examples that open every customer's history may have ids too, but no reply to that customer's own words."""
        if self._state.home.name:
            return True
        saved, marks = origin.saved, history.marks()
        if saved.plan.folds:  # version 0.1 stored no proof, and only exact plans
            return bool(last_mark(marks[: saved.plan.length], carry.ISSUED))
        answered = marks[origin.reply + 1 : carry.last_of(marks, carry.REPLIES)]
        return has_calls(marks, saved.proof) and (not saved.asked or saved.asked in answered)


def _only_its_range(history: History, found: Found, carried_on: bool) -> Found | None:
    """A plan that may be another customer's, with nothing left of its checkpoint but the place where that ends.

    A conversation that nothing identifies writes its own checkpoint up to there, and so does not start afresh.
    """
    origin, plan, outdated = found
    folds = [*plan.folds, outdated.fold] if outdated else plan.folds
    if origin is None or len(folds) != 1:
        return None
    start, end = folds[0].start, outdated.end if outdated else folds[0].end
    same = not outdated and (origin.exact or folds[0].digest == history.digest(end))
    retried = same and origin.saved.wording == carry.wording(history.tally.header)
    if not (carried_on or retried):
        return None
    return Found(origin, replace(plan, folds=()), carry.Outdated(Fold(start, end, ""), end, False, unprompted=same))


def _upgraded(fold: Fold, history: History) -> Fold:
    """Version 0.1 stored no digest of a summary's system prompt, only the words that the summary took from it."""
    summary = fold.text.partition("<cb:summary>")[2].partition("<cb:")[0]
    prompt = " ".join(item.text for item in history.tally.header.system).lower()
    own = all(word in prompt for word in fold.borrowed)
    return replace(fold, summary=summary, prompt=history.prompt() if own else "another", borrowed=())
