"""Fast estimates for models whose tokenizer is not public.

Each splits text much as the model does, and merges the pieces with the vocabulary of o200k_base. For Claude,
every token then counts as 1 plus the fitted weights of its shapes (scripts/fit_estimates.py). The split patterns have
no lookahead, so no length of run can overflow the regex engine.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache, partial

from ctxbudget.counting import builtin

CLAUDE = r" ?[\p{L}\p{M}]+| ?\p{N}{1,3}| ?[^\s\p{L}\p{M}\p{N}]+|\n+|[^\S\n]+"
# Digits stand alone, letters never join punctuation, and line breaks and indents are tokens of their own.
GEMINI = r" ?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+|\n+| +|\t+|\s"

_WORD = re.compile("([a-z]+)|([A-Z][a-z]*)|([A-Z]+)|([A-Za-z]+)|([0-9]+)|([!-~]+)")
_WORD_KINDS = ("", "lower", "title", "upper", "mixed", "digits", "marks")


@cache
def splitter(pattern: str) -> tuple[Callable[[str], list[int]], Callable[[int], bytes]]:
    """Text to tokens, and a token to its bytes."""
    from tiktoken import Encoding

    encoding = Encoding("estimate", pat_str=pattern, mergeable_ranks=builtin.ranks_of("o200k_base"), special_tokens={})
    return encoding.encode_ordinary, encoding.decode_single_token_bytes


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


class _Weights(dict[int, float]):
    """What each token counts as, worked out when it is first met. The vocabulary bounds it."""

    def __init__(self, name: str, spelling: Callable[[int], bytes]) -> None:
        import json

        table = json.loads(builtin.read(f"{name}.json"))
        self._shapes, self._tokens, self._spelling = table["shapes"], table["tokens"], spelling

    def __missing__(self, token: int) -> float:
        weight = 1 + sum(self._shapes.get(shape, 0) for shape in shapes(self._spelling(token), token))
        weight = self[token] = max(weight + self._tokens.get(str(token), 0), 0)
        return weight


def _claude(name: str) -> Callable[[str], int]:
    encode, spelling = splitter(CLAUDE)
    weigh = _Weights(name, spelling).__getitem__
    return lambda text: max(round(sum(map(weigh, encode(text)))), 1) if text else 0


def _gemini() -> Callable[[str], int]:
    encode, _ = splitter(GEMINI)
    return lambda text: len(encode(text))


LOADERS: dict[str, Callable[[], Callable[[str], int]]] = {
    "claude_v3_estimate": partial(_claude, "claude_v3_estimate"),
    "claude_v4_7_estimate": partial(_claude, "claude_v4_7_estimate"),
    "gemini_estimate": _gemini,
}
