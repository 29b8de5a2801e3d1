"""How each model family bills a request, and what its limits and prices are."""

from collections.abc import Callable

from ctxbudget.profiles.base import Framing, HeaderPrice, ItemPrice, Profile, Template
from ctxbudget.profiles.names import maker_of, provider_at
from ctxbudget.profiles.plain import Plain
from ctxbudget.profiles.prices import price_of, window_of

__all__ = [
    "Framing",
    "HeaderPrice",
    "ItemPrice",
    "Profile",
    "Template",
    "counter_for",
    "maker_of",
    "price_of",
    "profile_for",
    "provider_at",
    "template_for",
    "window_of",
]


def profile_for(model: str | None, provider: str | None, format: str) -> Profile:
    return Profile("plain")


def template_for(profile: Profile, framing: Framing, tokenizer: str, count: Callable[[str], int]) -> Template:
    return Plain(framing, count)


def counter_for(tokenizer: str) -> Callable[[str], int]:
    from ctxbudget import counting

    return counting.counter(tokenizer)
