"""What a request costs over the list price when it must stay in one region. The catalogue has no regions.

https://platform.claude.com/docs/en/about-claude/pricing#data-residency-pricing
https://developers.openai.com/api/docs/guides/data-residency
"""

import re
from typing import NamedTuple


class _Rule(NamedTuple):
    host: str  # these two as the catalogue names them
    models: str
    factor: float
    regions: str = ".+"
    since: int = 0  # seconds since the epoch


# The first that fits decides.
_RULES = (
    _Rule("anthropic", "", 1.1, regions="us"),
    _Rule("openai", r"gpt-(3|4|5(\.[123])?(-|$))|o[134](-|$)|codex-mini|text-embedding-", 1.0),  # before 5 March 2026
    _Rule("openai", r"gpt-\d", 1.1),
    _Rule("google", r"claude-[34]-|gemini-[12]\.", 1.0),  # Claude before 4.5 has its number first
    _Rule("google", r"claude-", 1.1),
    _Rule("google", r"gemini-\d(?!.*preview)", 1.1, since=1_782_864_000),  # 1 July 2026
    _Rule("google", r"gemini-\d(?!.*preview)", 1.0),
)
CHANGES = frozenset(rule.since for rule in _RULES if rule.since)


def premium(host: str, model: str, region: str, time: float) -> float | None:
    """The factor on every token rate, or None if it is not known."""
    for rule in _RULES:
        if (
            rule.host == host
            and time >= rule.since
            and re.match(rule.models, model)
            and re.fullmatch(rule.regions, region)
        ):
            return rule.factor
    return None
