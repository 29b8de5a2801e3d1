"""What one conversation knows about its routes' limits, and what it learns from a refusal."""

from ctxbudget.config import BudgetSettings
from ctxbudget.engine.state import State, StatedLimit
from ctxbudget.engine.window import Window, find_window
from ctxbudget.formats.view import Refusal
from ctxbudget.meter import Route

LEAST_STATED = 256  # some servers state the window less the output limit, which can be next to nothing
LEAST_INFERRED = 2000
GROWTH = 1.05  # another conversation may have learned a limit, so look again each time the request has grown this much


class Limits:
    def __init__(self, state: State, budget: BudgetSettings, given: int | None) -> None:
        self._state, self._budget, self._given = state, budget, given
        self._inferred: dict[str, int] = {}  # this conversation's alone, since its own content may be the cause
        self._route: Route | None = None
        self._variant = ""
        self._window: Window | None = None
        self._stated: StatedLimit | None = None
        self._read_at = 0
        self.accepted = 0  # the largest input that the provider has taken on this route

    def window(self, route: Route, variant: str, total: int) -> Window | None:
        moved = route is not self._route or variant != self._variant
        if moved or total > GROWTH * self._read_at:
            stated = self._state.stated_limit(_key(route, variant))
            if moved or stated != self._stated:
                inferred = self._inferred.get(_key(route, variant))
                self._window = find_window(route, self._budget, self._given, stated, inferred)
            if moved:
                self.accepted = 0
            self._route, self._variant, self._stated = route, variant, stated
            self._read_at = total
        elif total < self._read_at:
            self._read_at = total
        return self._window

    def learn(
        self, route: Route, variant: str, refusal: Refusal, total: int, asked_output: int | None
    ) -> Window | None:
        """Learn from the refusal of a request of `total` tokens. Returns the window that is then in force."""
        self.window(route, variant, total)
        if refusal.limit and refusal.limit >= LEAST_STATED:
            default = None if asked_output else refusal.output_tokens or None
            self._state.set_stated_limit(
                _key(route, variant), StatedLimit(refusal.limit, refusal.counts_output, default)
            )
        elif total >= LEAST_INFERRED:
            # The limit lies between what was accepted and what was refused. Too low a guess only compacts sooner.
            accepted = self.accepted if self.accepted < total else 0
            self._inferred[_key(route, variant)] = max(accepted, total // 2) if accepted else total * 3 // 4
        self._route = None
        return self.window(route, variant, total)

    def doubt(self, route: Route, variant: str) -> bool:
        """Give up a limit that was only inferred, so that a guess never refuses a request. False if there is none."""
        self._route = None
        return self._inferred.pop(_key(route, variant), None) is not None

    def narrowed(self, route: Route, total: int) -> Window:
        """A window of the size of a refused request, for when there is no better one to retry in."""
        window = find_window(route, self._budget, None, None, total)
        assert window is not None
        return window


def _key(route: Route, variant: str) -> str:
    return repr((route.provider, route.model, variant))
