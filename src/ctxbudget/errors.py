"""The errors that callers handle, under one base class."""

import sys


class CtxBudgetError(Exception):
    """The base class of ctxbudget's errors."""


class ConfigError(CtxBudgetError):
    """A setting is unknown, invalid or missing. The message names the setting."""


class InputError(CtxBudgetError):
    """A request, response or file cannot be read."""


class LimitError(InputError):
    """The input exceeds a documented limit on size or nesting depth."""


class StoreError(CtxBudgetError):
    """The store cannot be opened, read or written."""


class CannotFit(CtxBudgetError):
    """The parts of a request that cannot be shortened exceed the context window.

    The attributes are in tokens. `needed` exceeds `window`, and is the sum of `fixed` (system prompt and tools),
    `facts` (pinned facts) and `newest` (the newest turn, shortened as far as possible).
    """

    def __init__(self, window: int, fixed: int, facts: int, newest: int) -> None:
        super().__init__(window, fixed, facts, newest)
        self.window, self.fixed, self.facts, self.newest = window, fixed, facts, newest
        self.needed = fixed + facts + newest

    def __str__(self) -> str:
        return (
            f"the request needs at least {self.needed:,} tokens and the window is {self.window:,}: "
            f"system prompt and tools {self.fixed:,}, facts {self.facts:,}, newest turn {self.newest:,}"
        )


def missing_extra(feature: str, extra: str) -> ConfigError:
    """The command names this Python, whose pip keeps the ctxbudget that it has, wherever that came from."""
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return ConfigError(f'{feature} needs the {extra} extra; run: {python} -m pip install "ctxbudget[{extra}]"')
