"""What the user asked of an audit or a replay, and the route and window that follow from it."""

from dataclasses import dataclass
from functools import lru_cache

from ctxbudget.compaction.policy import Policy
from ctxbudget.compaction.window import find_window
from ctxbudget.config import Config
from ctxbudget.errors import ConfigError
from ctxbudget.logs import Hints, Setup
from ctxbudget.meter import Route
from ctxbudget.usage import Period
from ctxbudget.usage.chosen import Chosen


@dataclass(frozen=True, slots=True, eq=False)
class Options:
    """`window`, `provider` and `model` take the place of what a log says."""

    config: Config
    window: int | None = None
    provider: str | None = None
    model: str | None = None
    format: str | None = None
    trim_fixed: int = 0
    price_as: str | None = None
    show_content: bool = False
    period: Period = Period()  # noqa: RUF009  # it is frozen
    only: Chosen | None = None  # the one conversation that was asked for

    def __post_init__(self) -> None:
        for name, value, least in (("window", self.window, 1), ("trim_fixed", self.trim_fixed, 0)):
            if value is not None and (type(value) is not int or value < least):
                raise ConfigError(f"{name} must be a whole number of tokens, at least {least}, not {value!r}")

    @property
    def hints(self) -> Hints:
        return Hints(self.provider, self.model, self.format)

    def route(self, setup: Setup) -> Route:
        return _route(self, self.provider or setup.provider, self.model or setup.header.model, setup.api)

    def policy(self, route: Route, logged_window: int | None) -> Policy | None:
        given = self.window or route.compaction.context_window or logged_window
        return _policy(self, route, given)

    @staticmethod
    def no_window(model: str) -> str:
        return f"the window of {model!r} is not known; give --window" if model else "no model is named; give --window"


@lru_cache(maxsize=32)
def _route(options: Options, provider: str | None, model: str, api: str) -> Route:
    return Route.resolve(options.config, provider, model, api)


@lru_cache(maxsize=32)
def _policy(options: Options, route: Route, given: int | None) -> Policy | None:
    window = find_window(route, options.config.budget, given)
    return window.policy if window else None
