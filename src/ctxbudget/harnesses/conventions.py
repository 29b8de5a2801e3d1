"""How a harness marks what it adds to a conversation, and what its own tools are for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

Kind = Literal[
    "user",  # the user's words
    "output",  # what a tool or a command returned
    "document",  # retrieved text
    "context",  # a labelled part of a message, which the user or a template may have written
    "reminder",  # of use only when it was sent
    "setup",  # the working folder and the lists of skills and tools, which are sent once
    "rules",  # CLAUDE.md, AGENTS.md and the like
    "skill",
    "plan",  # as the user approved it
    "summary",  # the harness's own summary of earlier history
    "call",  # names the call whose output follows as text
    "done",  # a fixed reply that says that a call succeeded
    "answered",  # a fixed opening that says that the user's answer follows
    "approval",  # a fixed reply that says that the user approved a plan
    "refusal",  # a fixed reply that says that the user refused a call
    "stub",  # a reply that points to an earlier result
]
Place = Literal["message", "result", "anywhere", "system"]
Purpose = Literal["read", "search", "edit", "run", "ask", "plan", "todo", "task", "skill", "delegate"]

# The end of a block that is never closed is matched too, so that no text is searched twice for it.
_UNCLOSED = r"\Z(?P<unclosed>)"


@dataclass(frozen=True, slots=True)
class Marker:
    """A pattern for one kind of passage. `.` matches line ends, and `^` the start of a line.

    The group `body` is what is worth keeping of the match, and `name` says which file, skill or tool it is about. Where
    the group `passage` is present, only that is the passage. A match starts the text (`\\A`), or lies near `sign`.
    A match that starts a result has its sign in the first 500 characters.
    """

    kind: Kind
    sign: str  # text that every match has; looking for it first is many times faster than the pattern
    pattern: str
    place: Place = "message"
    after: str = ""  # a pattern that the assistant's message before it must match, if that message is known

    @property
    def starts_text(self) -> bool:
        return self.pattern.startswith(r"\A")


def between(kind: Kind, start: str, end: str = "", place: Place = "message") -> Marker:
    """From one exact text to another, or to the end of the message."""
    closing = f"(?:{re.escape(end)}|{_UNCLOSED})" if end else r"\Z"
    return Marker(kind, start, f"{re.escape(start)}(?P<body>.*?){closing}", place)


def tag(kind: Kind, name: str, place: Place = "message", opening: str = "") -> Marker:
    """An XML element that starts a line or follows a label. Its name and the `opening` of its content are patterns."""
    sign = "<" + re.split(r"[^\w-]", name.replace("s?", "?"))[0]
    start = rf"(?:^|(?<=[>:：]))[ \t]*<(?P<tag>{name})(?: [^>\n]{{0,500}})?>"
    return Marker(kind, sign, rf"{start}(?P<body>{opening}.*?)(?:</(?P=tag)>|{_UNCLOSED})", place)


def starting(kind: Kind, start: str, place: Place = "message", rest: str = "") -> Marker:
    """A whole text that starts with an exact one. `rest` is a pattern for what follows."""
    return Marker(kind, start, rf"\A\s*{re.escape(start)}{rest}.*", place)


@dataclass(frozen=True, slots=True)
class Conventions:
    markers: tuple[Marker, ...] = ()  # of two that match at one place, the first wins
    tools: Mapping[str, Purpose] = field(default_factory=dict)
    commands: tuple[str, ...] = ()  # patterns whose last matching group is a command inside a call's script
