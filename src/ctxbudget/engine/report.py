"""What one `fit` found and did. It holds no message content."""

import logging
from dataclasses import dataclass

from ctxbudget.meter import Breach, Budget, Measurement

log = logging.getLogger("ctxbudget")


@dataclass(slots=True)
class Report:
    before: Measurement  # the request as given
    after: Measurement  # as sent
    budget: Budget | None = None  # None, like the next two, while the window is unknown
    trigger: int | None = None
    window_source: str | None = None
    clamped: int = 0  # results cut by this fit; earlier edits are replayed and not counted again
    pruned: int = 0
    folded: int = 0  # messages that went into a checkpoint
    discarded_summary: str | None = None  # why
    output_limit: int | None = None  # if it was lowered to fit
    unpaired: int = 0  # calls without a result and results without a call, where the history arrived broken
    truncated_by_server: bool = False  # set by `record`, when usage was far below the count

    @property
    def tokens_before(self) -> int:
        return self.before.total

    @property
    def tokens_after(self) -> int:
        return self.after.total

    @property
    def window(self) -> int | None:
        return self.budget.window if self.budget else None

    @property
    def pressure(self) -> float | None:
        """The part of the window that the sent request fills."""
        return self.after.total / self.budget.window if self.budget else None

    @property
    def compacted(self) -> bool:
        return bool(self.pruned or self.folded)

    @property
    def breaches(self) -> tuple[Breach, ...]:
        """The budgets that the sent request breaks."""
        return self.budget.breaches(self.after) if self.budget else ()

    def __str__(self) -> str:
        said = [f"{self.before.total:,} tokens given, {self.after.total:,} sent"]
        if self.budget:
            said[0] += f", of a window of {self.budget.window:,} ({self.window_source})"
        counted = {"results clamped": self.clamped, "results pruned": self.pruned, "messages folded": self.folded}
        counted |= {"calls or results arrived unpaired": self.unpaired}
        said += [f"{number} {what}" for what, number in counted.items() if number]
        said += [f"{each.component} is {each.tokens:,}, over its budget of {each.limit:,}" for each in self.breaches]
        if self.output_limit:
            said.append(f"output limit lowered to {self.output_limit:,}")
        if self.discarded_summary:
            said.append(f"no summary, because {self.discarded_summary}")
        return "; ".join(said)

    def emit(self) -> None:
        acted = self.clamped or self.pruned or self.folded or self.output_limit or self.unpaired
        log.log(logging.WARNING if self.discarded_summary else logging.INFO if acted else logging.DEBUG, "%s", self)
