"""What one `fit` found and did. It holds no message content."""

import logging
from dataclasses import dataclass
from typing import Literal, NamedTuple

from ctxbudget.compaction import attachments
from ctxbudget.compaction.edits import Draft, reference
from ctxbudget.compaction.plan import Layout
from ctxbudget.meter import Breach, Budget, Measurement

MAX_REFS = 5  # in a line of the log

log = logging.getLogger("ctxbudget")


class Edit(NamedTuple):
    """One change that a `fit` made for the first time."""

    kind: Literal["clamp", "prune", "checkpoint", "notice", "thinking"]  # the last is thinking that was left out
    reason: str
    messages: range  # of the history as given, counted from 0 after the leading system messages
    ref: str | None = None  # what `recall` takes to give back what was cut
    attachments: tuple[str, ...] = ()  # the same for each attachment that a clamp or a prune removed


def new_edits(before: Layout, draft: Draft, reason: str) -> list[Edit]:
    """What a draft has that a layout lacks."""
    old, new, items = before.plan, draft.layout.plan, before.source.items
    if draft.layout is before:
        return []
    edits = [Edit("checkpoint", reason, range(f.start, f.end), f.ref) for f in new.folds if f not in old.folds]
    cuts, notices = set(old.cuts), set(old.notices)
    for cut in new.cuts:
        if cut not in cuts:
            kind: Literal["clamp", "prune"] = "prune" if draft.pruned and not cut.keep_media else "clamp"
            ref = reference(whole) if (whole := items[cut.index].parts[cut.part].whole) else None
            gone = () if cut.keep_media else attachments.urls(attachments.removed(items[cut.index], cut.part))
            edits.append(Edit(kind, reason, range(cut.index, cut.index + 1), ref, tuple(gone)))
    edits += [Edit("notice", reason, range(n.before, n.before)) for n in new.notices if n not in notices]
    if new.thinking_from > old.thinking_from:
        edits.append(Edit("thinking", reason, range(old.thinking_from, new.thinking_from)))
    return edits


@dataclass(slots=True)
class Report:
    """One request's size before and after `fit`, and the edits that `fit` made.

    A report holds no message content. `str(report)` is the request's line in the log.

    >>> chat = Conversation(window=128_000)
    >>> sent = chat.fit({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]})
    >>> chat.report.tokens_after, chat.report.trigger, chat.report.compacted
    (8, 102400, False)
    """

    before: Measurement  # the request as given
    after: Measurement  # as sent
    budget: Budget | None = None  # None, like the next two, while the window is unknown
    trigger: int | None = None
    window_source: str | None = None
    conversation: str = ""  # the name, or the id that an unnamed conversation has in the ledger
    edits: tuple[Edit, ...] = ()
    reason: str | None = None  # why the request was compacted
    # What changed since the previous request's prompt: compaction, history, system, tools, settings or model.
    cache_break: str | None = None
    clamped: int = 0  # results cut by this fit; earlier edits are replayed and not counted again
    pruned: int = 0
    folded: int = 0  # messages that went into a checkpoint
    discarded_summary: str | None = None  # why the model's summary was not used
    output_limit: int | None = None  # the request's new output limit, if the limit was lowered
    unpaired: int = 0  # calls without a result and results without a call, where the history arrived broken
    truncated_by_server: bool = False  # set by `record`, when usage was far below the count

    @property
    def tokens_before(self) -> int:
        """The input tokens of the request as given."""
        return self.before.total

    @property
    def tokens_after(self) -> int:
        """The input tokens of the request as sent."""
        return self.after.total

    @property
    def window(self) -> int | None:
        """The context window in tokens, or None if the window is unknown."""
        return self.budget.window if self.budget else None

    @property
    def pressure(self) -> float | None:
        """The fraction of the context window that the sent request fills, or None if the window is unknown."""
        return self.after.total / self.budget.window if self.budget else None

    @property
    def compacted(self) -> bool:
        """Whether this `fit` pruned old tool results or replaced old messages with a checkpoint."""
        return bool(self.pruned or self.folded)

    @property
    def refs(self) -> tuple[str, ...]:
        """The references of the text and attachments that this `fit` cut, to pass to `Conversation.recall`."""
        if not self.edits:
            return ()
        return tuple(dict.fromkeys(ref for edit in self.edits for ref in (edit.ref, *edit.attachments) if ref))

    @property
    def breaches(self) -> tuple[Breach, ...]:
        """The budgets that the sent request exceeds, each with `component`, `tokens` and `limit`."""
        return self.budget.breaches(self.after) if self.budget else ()

    def __str__(self) -> str:
        name = f"{self.conversation!r}: " if self.conversation else ""
        said = [f"{name}{self.before.total:,} tokens given, {self.after.total:,} sent"]
        if self.budget:
            source = "your setting" if self.window_source == "given" else self.window_source
            said[0] += f", of a window of {self.budget.window:,} ({source})"
        done = (
            (self.clamped, "result clamped", "results clamped"),
            (self.pruned, "result pruned", "results pruned"),
            (self.folded, "message replaced by a checkpoint", "messages replaced by a checkpoint"),
            (self.unpaired, "call or result arrived unpaired", "calls or results arrived unpaired"),
        )
        said += [f"{number} {one if number == 1 else many}" for number, one, many in done if number]
        if self.reason:
            said.append(f"compacted because {self.reason}")
        if refs := self.refs:
            said.append(f"ref {', '.join(refs[:MAX_REFS])}" + (" and more" if len(refs) > MAX_REFS else ""))
        for component, tokens, limit in self.breaches:
            name = "conversation with tool results" if component == "conversation" else component
            said.append(f"{name} is {tokens:,}, over its budget of {limit:,}")
        if self.breaches:
            said[-1] += " (only advice, unless budget.enforce is set)"
        if self.output_limit:
            said.append(f"output limit lowered to {self.output_limit:,}")
        if self.discarded_summary:
            said.append(f"no summary, because {self.discarded_summary}")
        return "; ".join(said)

    def emit(self) -> None:
        """Write the report to the "ctxbudget" logger."""
        acted = self.clamped or self.pruned or self.folded or self.output_limit or self.unpaired
        level = logging.WARNING if self.discarded_summary else logging.INFO if acted else logging.DEBUG
        if log.isEnabledFor(level):
            log.log(level, "%s", self)
