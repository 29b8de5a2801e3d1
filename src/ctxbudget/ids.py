"""Conversations' names as people type them. An id that a program made up may be shortened, and a chosen name may not.

It is imported on every redraw of a status bar.
"""

import re
from collections.abc import Iterable

from ctxbudget.errors import InputError

UNNAMED = "unnamed-"  # starts the id that a conversation with no name is listed under
LEAST = 6  # characters of an id's random part, as many as the narrowest table shows
MOST_LISTED = 5

# The one group that matches is the random part.
_ID = re.compile(
    r"(?:session-)?([0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12})"
    r"|ses_([0-9a-f]{12}[0-9A-Za-z]{14})"  # OpenCode's
    r"|chat-(?=\d*[a-f])([0-9a-f]{12})"  # under `run`, for an agent that sends none
    rf"|{UNNAMED}([0-9a-f]{{32}})"
)


def listed_as(name: str, thread: str) -> str:
    """What a store's conversation is called in lists and commands."""
    return name or UNNAMED + thread


def is_id(name: str) -> bool:
    return bool(_ID.fullmatch(name))


def in_full(given: str, names: Iterable[str]) -> str:
    """The one id among `names` that `given` is short for. Where it is a name itself, or short for none, it stays.

    An id is shortened to its start, or as tables do it: `8ff66b...f23779`. Raises InputError if several fit.
    """
    if given in (known := dict.fromkeys(names)):
        return given
    start, _, end = given.partition("...")
    found = [
        name for name in known if name.startswith(start) and name.endswith(end) and _shows_enough(name, start, end)
    ]
    if len(found) > 1:
        listed = ", ".join(found[:MOST_LISTED]) + (", ..." if found[MOST_LISTED:] else "")
        raise InputError(f"{given!r} fits {len(found)} conversations, so give more of the id: {listed}")
    return found[0] if found else given


def _shows_enough(name: str, start: str, end: str) -> bool:
    found = _ID.fullmatch(name)
    return found is not None and len(start) + len(end) - found.start(found.lastindex or 0) >= LEAST
