"""Three engines that turn text into the same tokens of a built-in vocabulary. Each is faster, and loads more slowly.

`lookup.py` is ready in a hundredth of a second, tiktoken in a fifth, and tokenizers 1.x in most of a second.
"""

import sys
from collections.abc import Callable, Sized
from contextlib import suppress
from typing import Any, NamedTuple

from ctxbudget.counting import vocabulary
from ctxbudget.counting.lookup import Lookup

# A byte-level tokenizer.json spells a printable byte as itself, and the others as U+0100 onwards.
_PRINTABLE = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
LETTERS = "".join(chr(byte if byte in _PRINTABLE else 0x100 + _OTHERS.index(byte)) for byte in range(256))


class Engine(NamedTuple):
    encode: Callable[[str], Sized]
    ids: Callable[[Any], list[int]]  # of what `encode` returned


def for_little(name: str, work: int) -> Engine:
    return Engine(Lookup(name, work).encode, lambda tokens: list(map(ord, tokens)))


def for_more(name: str) -> Engine:
    from tiktoken import Encoding

    pattern, ranks = vocabulary.SPLITS[name].pattern, vocabulary.ranks_of(name)
    return Engine(Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={}).encode_ordinary, list)


def for_much(name: str) -> Engine | None:
    """None where an application holds tokenizers below 1.0, which is slower than tiktoken."""
    from operator import attrgetter

    import tokenizers

    if not hasattr(tokenizers.Tokenizer, "compile"):
        return None
    compiled = tokenizers.Tokenizer.from_str(_tokenizer_json(name)).compile()
    _return_memory()
    return Engine(compiled.encode, attrgetter("ids"))


def _return_memory() -> None:
    """Loading tokenizers takes twice the memory that it keeps, and glibc holds on to the rest until it is told."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):  # another C library
            import ctypes

            ctypes.CDLL(None).malloc_trim(0)


def _tokenizer_json(name: str) -> str:
    from codecs import charmap_decode

    import msgspec

    packed, ranks = vocabulary.listed(name)
    spelled = charmap_decode(packed, "strict", LETTERS)[0]
    tokens = [*spelled[:256], *spelled[256:].split(LETTERS[0xFF])]
    halves = zip(vocabulary.by_rank(tokens, ranks)[256:], vocabulary.unpacked(f"{name}.merges"), strict=True)
    model = {
        "type": "BPE",
        "ignore_merges": True,  # as in tiktoken, a piece that is a token is that token
        "vocab": dict(zip(tokens, ranks, strict=True)),
        "merges": [f"{token[:left]} {token[left:]}" for token, left in halves if left],
    }
    stages: list[dict[str, Any]] = [
        {"type": "Split", "pattern": {"Regex": stage}, "behavior": "Isolated", "invert": False}
        for stage in vocabulary.SPLITS[name].stages
    ]
    stages.append({"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False})
    whole = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Sequence", "pretokenizers": stages}}
    return msgspec.json.encode(whole | {"model": model}).decode()
