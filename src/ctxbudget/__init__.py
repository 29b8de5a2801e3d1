"""See what fills an LLM agent's context window, keep every request inside it, and know what it costs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ctxbudget.errors import CannotFit, ConfigError, CtxBudgetError, InputError, StoreError

if TYPE_CHECKING:
    from ctxbudget.config import Config, load_config
    from ctxbudget.conversation import Conversation, clamp, measure
    from ctxbudget.counting import count, register_tokenizer
    from ctxbudget.engine.report import Report
    from ctxbudget.meter import Bill, Measurement
    from ctxbudget.store import open_store

__all__ = [
    "Bill",
    "CannotFit",
    "Config",
    "ConfigError",
    "Conversation",
    "CtxBudgetError",
    "InputError",
    "Measurement",
    "Report",
    "StoreError",
    "clamp",
    "count",
    "load_config",
    "measure",
    "open_store",
    "register_tokenizer",
]

# Each name is imported when it is first used, so that counting a text or asking for help loads nothing else.
_HOMES = {
    "config": ("Config", "load_config"),
    "conversation": ("Conversation", "clamp", "measure"),
    "counting": ("count", "register_tokenizer"),
    "engine.report": ("Report",),
    "meter": ("Bill", "Measurement"),
    "store": ("open_store",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                value = globals()[name] = getattr(import_module(f"ctxbudget.{module}"), name)
                return value
        raise AttributeError(f"module 'ctxbudget' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
