"""Fast estimates for models whose tokenizer is not public.

Each splits text much as the model does, and merges the pieces with the vocabulary of o200k_base. For Claude,
every token then counts as 1 plus the fitted weights of its shapes (scripts/fit_estimates.py). The split patterns have
no lookahead, so no length of run can overflow the regex engine.
"""

import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ctxbudget.counting import builtin

CLAUDE = r" ?[\p{L}\p{M}]+| ?\p{N}{1,3}| ?[^\s\p{L}\p{M}\p{N}]+|\n+|[^\S\n]+"
# Digits stand alone, letters never join punctuation, and line breaks and indents are tokens of their own.
GEMINI = r" ?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+|\n+| +|\t+|\s"

_VOCABULARY = "o200k_base"
_WORD = re.compile("([a-z]+)|([A-Z][a-z]*)|([A-Z]+)|([A-Za-z]+)|([0-9]+)|([!-~]+)")
_WORD_KINDS = ("", "lower", "title", "upper", "mixed", "digits", "marks")


def splitter(pattern: str) -> tuple[Callable[[str], Sequence[int]], Callable[[int], bytes]]:
    """Text to tokens, and a token to its bytes."""
    return builtin.encoder(_VOCABULARY, pattern)[:2]


def shapes(spelling: bytes, rank: int) -> tuple[str, ...]:
    """What a token looks like, from coarse to fine, so that a rare shape falls back on a broader one."""
    text = spelling.decode(errors="replace")
    body = text.removeprefix(" ") or text
    if body.isspace():
        kind = "break" if "\n" in body else "space"
    elif word := _WORD.fullmatch(body):
        kind = _WORD_KINDS[word.lastindex or 0]
    else:
        kind = unicodedata.name(max(body), "unnamed").split()[0]
    size, rarity = min(len(body), 14), (rank * rank >> 20).bit_length()
    spaced = f"{kind}{'_' if body != text else ''}"
    fine = (f"{spaced} {size} r{rarity // 2}",) if body.isascii() else ()
    return f"bytes {min(len(spelling), 20)}", spaced, f"{spaced} {size}", f"{kind} r{rarity}", *fine


def _claude(name: str) -> Callable[[str], int]:
    import json

    table = json.loads(builtin.read(f"{name}.json"))
    by_shape, by_token = table["shapes"], table["tokens"]
    encode, spelling, size = builtin.encoder(_VOCABULARY, CLAUDE)
    weights: list[Any] = [None] * size  # None until the token is first met
    distinct: dict[float, float] = {}  # about a thousand, which stay in the processor's cache if they are shared

    def weigh(token: int) -> float:
        weight: float = 1 + sum([by_shape.get(shape, 0) for shape in shapes(spelling(token), token)])
        weight = max(weight + by_token.get(str(token), 0), 0.0)
        weight = weights[token] = distinct.setdefault(weight, weight)
        return weight

    def count(text: str) -> int:
        total = 0.0
        for token in encode(text):
            try:
                total += weights[token]
            except TypeError:
                total += weigh(token)
        return max(round(total), 1) if text else 0

    return count


LOADERS: dict[str, Callable[[], Callable[[str], int]]] = {
    "claude_v3_estimate": partial(_claude, "claude_v3_estimate"),
    "claude_v4_7_estimate": partial(_claude, "claude_v4_7_estimate"),
    "gemini_estimate": partial(builtin.length_under, _VOCABULARY, GEMINI),
}
