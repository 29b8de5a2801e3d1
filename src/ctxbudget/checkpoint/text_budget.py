"""Sizing text in tokens when all that we have is a function that counts them."""

import re
from collections.abc import Callable, Sequence

from ctxbudget.counting import Counter

NEAR = 0.03  # of a limit: near enough to stop looking
TRIES = 12

_LINES = re.compile(r"[^\n]+\n*")


def largest(
    write: Callable[[int], str], count: Counter, limit: int, guess: int, most: int, slack: int = 0
) -> str | None:
    """`write(n)` for about the largest n up to `most` that is within `limit` tokens; None if not even 0 is.

    `slack` tokens may stay unused, up to an eighth of the limit.
    """
    slack = max(min(slack, limit // 8), int(NEAR * limit))
    aim = limit - slack / 2
    best, low, high = None, 0, most + 1
    size, last, last_tokens = max(min(guess, most), 0), 0, 0
    for attempt in range(TRIES):
        text = write(size)
        tokens = count(text)
        if tokens <= limit:
            best, low = text, size
            if tokens >= limit - slack or size == most:
                break
        elif size == 0:
            return None
        else:
            high = size
        if high - low <= 1 + low // 100:
            break
        slope = (tokens - last_tokens) / ((size - last) or 1)
        last, last_tokens = size, tokens
        size = size + int((aim - tokens) / slope) if slope > 0 else 2 * size + 1 if tokens <= limit else size // 2
        if best is not None and high <= most and (attempt > 3 or not low < size < high):  # the text is uneven
            size = (low + high) // 2
        size = min(max(size, low + 1, last // 2), high - 1, 2 * last + TRIES)
    if best is None and count(text := write(0)) <= limit:
        return text
    return best


def by_lines(count: Counter) -> Counter:
    """Counts nearly as `count` does. Drafts have most of their lines in common, and `count` remembers those."""
    return lambda text: sum(map(count, _LINES.findall(text)))


def fair_share(sizes: Sequence[int], total: int) -> int:
    """The highest cap under which `sizes` add up to at most `total`: small ones stay whole, large ones share."""
    left = len(sizes)
    for size in sorted(sizes):
        if size * left > total:
            return max(total // left, 0)
        total -= size
        left -= 1
    return max(sizes, default=0)


def both_ends(text: str, chars: int) -> str:
    """Like `one_line`, for a command: its end may say `--dry-run`, or where it writes to."""
    line = " ".join(text.split())
    if len(line) <= chars:
        return line
    end = line[-(chars // 4) :]
    return f"{one_line(line, chars - len(end))} {end.partition(' ')[2] or end}"


def one_line(text: str, chars: int) -> str:
    """The start of a text with its white space folded, cut between words where it has any."""
    line = " ".join(text[: 4 * chars].split())
    if len(line) <= chars and len(text) <= 4 * chars:
        return line
    space = line.rfind(" ", chars // 2, chars + 1)
    return line[: space if space > 0 else chars] + "…"
