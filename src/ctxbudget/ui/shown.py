"""Values as the page's templates show them."""

import re
import time
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import groupby

from ctxbudget.render.words import command, printable
from ctxbudget.ui.library import Listed
from ctxbudget.usage import day_of, pasteable

ACTIVE_SECONDS = 120
KINDS = {  # the name of each kind of piece, and the component whose colour it has
    "prompt": ("System prompt", "fixed"),
    "tool": ("Tool definition", "fixed"),
    "unlisted": ("", "other"),
    "user": ("User", "conversation"),
    "assistant": ("Assistant", "conversation"),
    "system": ("System message", "conversation"),
    "call": ("Call to", "conversation"),
    "reasoning": ("Reasoning", "conversation"),
    "result": ("Result of", "tool_results"),
    "document": ("Document", "retrieved"),
    "file": ("File", "retrieved"),
    "checkpoint": ("Checkpoint", "conversation"),
    "notice": ("Notice of facts", "conversation"),
}
DONE = {"clamp": "clamped", "prune": "pruned", "cut": "cut"}
# What a browser would hide, or let reorder the text around it.
_UNSEEN = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]")


def kind(name: str) -> tuple[str, str]:
    return KINDS.get(name, (name.capitalize(), "conversation"))


def verbatim(text: str) -> str:
    return _UNSEEN.sub(lambda found: printable(found[0]), text.replace("\r\n", "\n"))


def show_command(ref: str, store: str) -> str:
    return command("show", ref, "--store", pasteable(store, anywhere=True))


def audit_command(paths: Sequence[str]) -> str:
    return command("audit", *(pasteable(path, anywhere=True) for path in paths))


def when(seconds: float | None) -> str:
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M:%S}" if seconds and day_of(seconds) else ""


def is_active(listed: Listed) -> bool:
    recent = time.time() - listed.written < ACTIVE_SECONDS and listed.day == str(day_of(listed.written))
    return recent and not listed.ended


def folder(project: str) -> str:
    """A project by its last two folders."""
    return "/".join(re.split(r"[\\/]", project.rstrip("/\\"))[-2:])


def runs(original: str, sent: str) -> Iterator[tuple[bool, str]]:
    """An original in runs of lines, each with whether the model still read those lines."""
    kept = set(sent.splitlines())
    for is_kept, lines in groupby(original.splitlines(keepends=True), lambda line: line.rstrip("\r\n") in kept):
        text = "".join(lines)
        yield is_kept and not text.isspace(), text


def owner(tenant: str) -> str:
    """A tenant that nobody named is the digest of a host and an API key."""
    if re.fullmatch(r"[0-9a-f]{32}", tenant):
        return f"API key with hash {tenant[:8]}"
    return tenant and f"tenant {tenant[:16]}"
