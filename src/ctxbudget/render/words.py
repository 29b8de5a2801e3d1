"""Figures and names as reports show them."""

import sys
from typing import Protocol

NAMES = {"fixed": "fixed", "retrieved": "retrieved", "conversation": "conversation", "tool_results": "tool results"}
INFERRED = "Fixed context is inferred from usage, as the log omits it."


class Costed(Protocol):
    @property
    def cost_usd(self) -> float | None: ...
    @property
    def known_usd(self) -> float: ...


def printable(text: object) -> str:
    """Control characters could drive a terminal or reorder a page's text, so they are spelled out."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(text))


def shortened(text: str, width: int) -> str:
    """Ids and paths differ at either end, so the middle goes."""
    text, start = printable(text), (width - 2) // 2
    return text if len(text) <= width else f"{text[:start]}...{text[start + 3 - width :]}"


def dollars(amount: float | None) -> str:
    if amount is None:
        return "unknown"
    return f"${amount:,.2f}" if abs(amount) >= 0.1 or not amount else f"${amount:.4f}"


def cost(totals: Costed) -> str:
    """A sum that may lack some prices."""
    if totals.cost_usd is not None:
        return dollars(totals.known_usd)
    return f"over {dollars(totals.known_usd)}" if totals.known_usd else "unknown"


def percent(part: float, whole: float = 1) -> str:
    ratio = part / whole if whole else 0
    return f"{ratio:.0%}" if ratio >= 0.095 or not ratio else f"{ratio:.1%}" if ratio >= 0.0095 else f"{ratio:.2%}"


def brief(tokens: int) -> str:
    """At most five characters."""
    for unit, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if tokens >= 0.9995 * size:
            return f"{tokens / size:.{0 if tokens >= 99.95 * size else 1}f}{unit}"
    return str(tokens)


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def command(*arguments: str) -> str:
    """A ctxbudget command, quoted to be pasted into this system's shell."""
    import re
    import shlex

    if sys.platform != "win32":
        return printable(shlex.join(["ctxbudget", *arguments]))
    # Double quotes are what cmd and PowerShell have in common. Backslashes before one are doubled.
    escaped = (re.sub(r'(\\+)(?="|$)', r"\1\1", each).replace('"', '""') for each in arguments)
    pairs = zip(arguments, escaped, strict=True)
    quoted = (each if re.fullmatch(r"[\w./:\\-]+", each) else f'"{inner}"' for each, inner in pairs)
    return printable(" ".join(["ctxbudget", *quoted]))


def partial_totals(files: int) -> str:
    return f"These totals are partial: {counted(files, 'file')} could not be read in full."
