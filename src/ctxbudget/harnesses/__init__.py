"""A module for each agent harness: how to start it, what it adds to a conversation, and where its logs are."""

import re
from collections.abc import Mapping
from functools import lru_cache

from ctxbudget.harnesses import claude_code, cline, codex, copilot, dsh, gemini_cli, opencode, pi, qwen_code
from ctxbudget.harnesses.base import Harness

HARNESSES: tuple[Harness, ...] = (
    claude_code.HARNESS,
    codex.HARNESS,
    gemini_cli.HARNESS,
    opencode.HARNESS,
    pi.HARNESS,
    qwen_code.HARNESS,
    copilot.HARNESS,
    dsh.HARNESS,
    cline.HARNESS,
)
_SESSION_HEADERS = frozenset(name for harness in HARNESSES for name in harness.session_headers)


def session_name(headers: Mapping[str, str]) -> str:
    """The name that a harness's own headers give a conversation: SESSION, or SESSION/AGENT for a sub-agent's."""
    if not any(map(headers.__contains__, _SESSION_HEADERS)):
        return ""
    for harness in HARNESSES:
        values = {name: headers[name] for name in harness.session_headers if headers.get(name)}
        # Alone, a plain name such as session-id may mean something else, like a login with many conversations.
        certain = len(values) > 1 or any(name.startswith("x-") for name in values)
        if certain or (values and recognise(headers) is harness):
            return "/".join(dict.fromkeys(values.values()))
    return ""


def recognise(headers: Mapping[str, str]) -> Harness | None:
    """The harness that sent a request, where its user agent tells. `headers` must ignore case."""
    return _sender(headers.get("user-agent", ""))


@lru_cache(maxsize=32)
def _sender(user_agent: str) -> Harness | None:
    return next((each for each in HARNESSES if each.user_agent and re.match(each.user_agent, user_agent)), None)
