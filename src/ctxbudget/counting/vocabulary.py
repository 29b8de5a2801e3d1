"""The vocabularies in the wheel: their tokens, and how each splits a text before it looks for tokens.

Each has two spellings of the same split, one for each library. `stages` are the makers' own expressions, which
tokenizers recognises and runs as native code. `pattern` is spelled for tiktoken's regex engine. That hands a group with
no lookahead to a fast automaton in one call, so all such alternatives share a group. It runs the rest on a stack that a
million repeats overflow, so `_run` repeats in blocks. A `.split` file is `pattern` again, as
scripts/build_vocabularies.py spells it for Python's `re`.
"""

import struct
from typing import AnyStr, NamedTuple

BLOCK = 32  # tokens in each block of a `.tokens` file

_CJK = "\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff"
_LETTER = rf"[\p{{L}}\p{{M}}--[{_CJK}]]"
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


class Split(NamedTuple):
    pattern: str
    stages: tuple[str, ...]  # each splits every piece of the one before


def _either(*alternatives: str) -> str:
    return f"(?:{'|'.join(alternatives)})"


def _run(character: str) -> str:
    """Matches as `character+` does."""
    return f"(?:{character}{{512}})*{character}+"


_SPACES = _run(r"\s")


def _then_spaces(*alternatives: str) -> Split:
    """The usual split: these alternatives, and then spaces, of which the last goes with the word that follows."""
    return Split(
        _either(_either(*alternatives), rf"{_SPACES}(?!\S)", r"\s+"),
        ("|".join((*alternatives, r"\s+(?!\S)", r"\s+")),),
    )


SPLITS = {
    "deepseek_v4": Split(
        # In one pattern, each later stage steps around the earlier ones.
        _either(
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
        (
            r"\p{N}{1,3}",
            f"[{_CJK}]+",
            "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
            "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
        ),
    ),
    "o200k_base": _then_spaces(
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+{_CONTRACTION}?",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*{_CONTRACTION}?",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
        r"\s*[\r\n]+",
    ),
    "cl100k_base": _then_spaces(
        _CONTRACTION,
        r"[^\r\n\p{L}\p{N}]?\p{L}+",
        r"\p{N}{1,3}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
    ),
    "qwen3": _then_spaces(
        _CONTRACTION,
        r"[^\r\n\p{L}\p{N}]?\p{L}+",
        r"\p{N}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
    ),
    "tekken": _then_spaces(
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}*{_LOWER}+",
        rf"[^\r\n\p{{L}}\p{{N}}]?{_UPPER}+{_LOWER}*",
        r"\p{N}",
        r" ?[^\s\p{L}\p{N}]+[\r\n/]*",
        r"\s*[\r\n]+",
    ),
}


def unpacked(file: str) -> bytes:
    from pathlib import Path

    import zstandard

    return zstandard.decompress((Path(__file__).parent / "vocabularies" / f"{file}.zst").read_bytes())


def listed(name: str) -> tuple[bytes, list[int]]:
    """The 256 tokens of one byte and then the others, with the byte 0xFF between those; and the rank of each."""
    packed, ranks = unpacked(f"{name}.tokens"), unpacked(f"{name}.ranks")
    longer = packed[257:-1].replace(b"\xff\xfe\xff", b"\xff")
    return packed[:256] + longer, [*range(256), *struct.unpack(f"<{len(ranks) // 4}I", ranks)]


def by_rank(tokens: list[AnyStr], ranks: list[int]) -> list[AnyStr]:
    ordered = tokens.copy()
    for token, rank in zip(tokens, ranks, strict=True):
        ordered[rank] = token
    return ordered


def ranks_of(name: str) -> dict[bytes, int]:
    packed, ranks = listed(name)
    return dict(zip([*(bytes([byte]) for byte in packed[:256]), *packed[256:].split(b"\xff")], ranks, strict=True))


def tokens_of(name: str) -> list[bytes]:
    """Every token, at the index that is its rank."""
    ranks = ranks_of(name)
    return by_rank(list(ranks), list(ranks.values()))
