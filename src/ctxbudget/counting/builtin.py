"""The vocabularies in the wheel. tiktoken defines their counts; toktok finds OpenAI's several times as fast.

The patterns split any text exactly as the makers' do, but are spelled for tiktoken's regex engine. It hands a group
with no lookahead to a fast automaton in one call, so all such alternatives share a group. It runs the rest on a stack
that a million repeats overflow, so `_run` repeats in blocks. A long run thus needs no cutting, which would miscount it.
"""

import re
import sys
from collections.abc import Callable
from functools import cache

_CJK = "\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff"
_LETTER = rf"[\p{{L}}\p{{M}}--[{_CJK}]]"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"

# From this many characters on, a buffer of tokens is quicker to get than a list.
_LONG = 400

_IN_TOKTOK = ("o200k_base", "cl100k_base")
# Where toktok would split otherwise: it knows the letters, marks and digits of Unicode 17, which tiktoken does not, and
# misses the long s in a contraction. It also refuses surrogates.
_DISPUTED = re.compile(
    "[\u017f\u0295\u088f\u0c5c\u0cdc\u1acf-\u1aeb\ua7ce-\ua7f1\ud800-\udfff"
    "\U00010940-\U00018dff\U0001e6c0-\U0001e6ff\U0002b73a-\U00033479](?<![^']\u017f)"
)


def _either(*alternatives: str) -> str:
    return f"(?:{'|'.join(alternatives)})"


def _run(character: str) -> str:
    """Matches as `character+` does."""
    return f"(?:{character}{{512}})*{character}+"


_SPACES = _run(r"\s")

PATTERNS = {
    # DeepSeek splits off digits, then CJK, then the rest. Here each later stage steps around the earlier ones.
    "deepseek_v4": _either(
        _either(
            r"\p{N}{1,3}",
            f"[{_CJK}]+",
            r"[!-/:-@\[-`{-~][A-Za-z]+",
            rf"[^\r\n\p{{L}}\p{{P}}\p{{S}}\p{{N}}{_CJK}]?{_LETTER}+",
            rf" ?[\p{{P}}\p{{S}}--[{_CJK}]]+[\r\n]*",
            r"\s*[\r\n]+",
        ),
        rf"{_SPACES}(?![^\s\p{{N}}{_CJK}])",
        r"\s+",
        _run(rf"[^\p{{L}}\p{{M}}\p{{P}}\p{{S}}\p{{N}}\s{_CJK}]") + f"(?!{_LETTER})",
    ),
    "o200k_base": _either(
        _either(
            rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}",
            rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}",
            r"\p{N}{1,3}",
            r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
            r"\s*[\r\n]+",
        ),
        rf"{_SPACES}(?!\S)",
        r"\s+",
    ),
    "cl100k_base": _either(
        _either(
            r"'(?i:[sdmt]|ll|ve|re)",
            r"[^\r\n\p{L}\p{N}]?\p{L}+",
            r"\p{N}{1,3}",
            r" ?[^\s\p{L}\p{N}]+[\r\n]*",
            r"\s+$",
            r"\s*[\r\n]",
        ),
        rf"{_SPACES}(?!\S)",
        r"\s",
    ),
}


def load(name: str) -> Callable[[str], int]:
    if name not in _IN_TOKTOK:
        return _tiktoken(name)
    from toktok import truncate  # type: ignore[import-untyped]

    def count(text: str) -> int:
        if not text.isascii() and _DISPUTED.search(text):
            return _tiktoken(name)(text)
        # For one text, this total comes several times as fast as that of `batch_count`.
        tokens: int = truncate(text, sys.maxsize, name)[1]
        return tokens

    return count


@cache
def _tiktoken(name: str) -> Callable[[str], int]:
    # The core of tiktoken.Encoding, which offers the buffer only through numpy.
    from tiktoken._tiktoken import CoreBPE  # type: ignore[import-not-found]

    ranks = ranks_of(name)
    # The buffer's route searches for special tokens, and with none it would find one at every position.
    # One that is not allowed is ordinary text.
    core = CoreBPE(ranks, {"\U0010ffff": len(ranks)}, PATTERNS[name])
    to_list, to_buffer = core.encode_ordinary, core.encode_to_tiktoken_buffer
    allowed: set[str] = set()

    def count(text: str) -> int:
        try:
            if len(text) < _LONG:
                return len(to_list(text))
            return memoryview(to_buffer(text, allowed)).nbytes // 4
        except UnicodeEncodeError:
            return count(without_surrogates(text))

    return count


def without_surrogates(text: str) -> str:
    """A lone surrogate counts as U+FFFD, as it does in tiktoken."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def read(file: str) -> bytes:
    from pathlib import Path

    return (Path(__file__).parent / "vocabularies" / file).read_bytes()


def ranks_of(name: str) -> dict[bytes, int]:
    import zstandard

    packed = zstandard.decompress(read(f"{name}.tokens.zst"))
    tokens = [bytes([byte]) for byte in packed[:256]] + packed[256:].split(b"\xff")
    return dict(zip(tokens, range(len(tokens)), strict=True))
