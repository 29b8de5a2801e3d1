"""Derive the vocabularies in the wheel from their makers' files.

    python scripts/build_vocabularies.py FOLDER

FOLDER holds the files named in SOURCES, compressed with zstd. A source with another hash is refused. The
README beside the results gives their format.
"""

import argparse
import base64
import hashlib
import json
import re
import struct
from functools import cache
from itertools import pairwise
from pathlib import Path

import tiktoken
import zstandard

from ctxbudget.counting.engines import LETTERS
from ctxbudget.counting.vocabulary import BLOCK, SPLITS

TARGET = Path(__file__).parent.parent / "src/ctxbudget/counting/vocabularies"
CODE_POINTS = 0x110000
CLASS = re.compile(r"\[(?:\\.|--\[.*?\]|[^]])*\]|\\p\{\w+\}|\\[sS]|\(\?i:\w\)")  # what matches one of many characters
SOURCES = {
    "cl100k_base.tiktoken.zst": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    "deepseek_v4.tokenizer.json.zst": "8f9f37ca37fdc4f5fd36d5cf4d3b0e8392edb4e894fd10cc0d70b4957c8633cf",
    "o200k_base.tiktoken.zst": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
    "qwen3.tiktoken.zst": "b2b1b8dfb5cc5f024bafc373121c6aba3f66f9a5a0269e243470a1de16a33186",
    "tekken.tekken.zst": "1948e2d48b0e7377f1bb5f1210f1ae5f984934e75713fc07e2452729b8365316",
}


def from_rank_file(source: bytes) -> list[bytes]:
    rows = sorted((line.split() for line in source.splitlines()), key=lambda row: int(row[1]))
    return [base64.b64decode(token) for token, _ in rows]


def from_tokenizer_json(source: bytes) -> list[bytes]:
    """The single bytes, then the product of each merge. Special tokens come from no merge, so they drop out."""
    byte_of = {letter: byte for byte, letter in sorted(enumerate(LETTERS), key=lambda pair: pair[1])}
    merged = [merge.replace(" ", "") for merge in json.loads(source)["model"]["merges"]]
    return [bytes(byte_of[letter] for letter in token) for token in dict.fromkeys([*byte_of, *merged])]


def from_tekken(source: bytes) -> list[bytes]:
    """The file lists more tokens than the models have."""
    tekken = json.loads(source)
    size = tekken["config"]["default_vocab_size"] - tekken["config"]["default_num_special_tokens"]
    return [base64.b64decode(token["token_bytes"]) for token in tekken["vocab"][:size]]


READERS = {".tiktoken": from_rank_file, ".json": from_tokenizer_json, ".tekken": from_tekken}


def pack(tokens: list[bytes]) -> tuple[bytes, bytes]:
    """The `.tokens` file and the `.ranks` file."""
    single, merged = tokens[:256], tokens[256:]
    if any(len(token) != 1 for token in single) or any(max(token) >= 0xFE for token in merged):
        raise SystemExit("this vocabulary does not fit the format")
    ranks = sorted(range(256, len(tokens)), key=lambda rank: tokens[rank] + b"\xff")
    blocks = (b"\xff".join(tokens[rank] for rank in ranks[at : at + BLOCK]) for at in range(0, len(ranks), BLOCK))
    packed = b"".join(single) + b"\xfe".join(b"\xff%b\xff" % block for block in blocks)
    return packed, struct.pack(f"<{len(ranks)}I", *ranks)


@cache
def members(characters: str) -> frozenset[int]:
    """The code points that a class in a pattern matches, in the version of Unicode that tiktoken has."""
    ranks = {bytes([byte]): byte for byte in range(256)}
    matching = tiktoken.Encoding("", pat_str=f"{characters}+", mergeable_ranks=ranks, special_tokens={})
    every = "".join(map(chr, (*range(0xD800), *range(0xE000, CODE_POINTS))))
    codes = frozenset(map(ord, bytes(matching.encode_ordinary(every)).decode()))
    return codes | frozenset(range(0xD800, 0xE000) if 0xFFFD in codes else ())  # a lone surrogate counts as U+FFFD


def split(pattern: str) -> bytes:
    """The `.split` file. Python's `re` has no Unicode classes, so it reads one stand-in for each kind of character."""
    pattern = re.sub(r"\(\?i:(.*?)\)", lambda group: re.sub("[a-z]", r"(?i:\g<0>)", f"(?:{group[1]})"), pattern)
    classes = {each: members(each) for each in CLASS.findall(pattern)}
    kinds: dict[tuple[bool, ...], int] = {}
    stand_ins = bytes(range(128)) + bytes(
        kinds.setdefault(tuple(code in codes for codes in classes.values()), 128 + len(kinds))
        for code in range(128, CODE_POINTS)
    )
    spelled = {each: bytes(sorted({stand_ins[code] for code in codes})) for each, codes in classes.items()}
    pattern = CLASS.sub(lambda found: f"[{re.escape(spelled[found[0]].decode('latin-1'))}]", pattern)
    return pattern.replace("\\\n", r"\n").encode() + b"\n" + stand_ins


def left_half(token: bytes, ranks: dict[bytes, int]) -> int:
    """The length of the first of the two tokens that merge into this one; 0 if merging its bytes never gets there."""
    parts = [token[at : at + 1] for at in range(len(token))]
    while len(parts) > 2:
        rank, at = min((ranks.get(a + b, len(ranks)), at) for at, (a, b) in enumerate(pairwise(parts)))
        if rank == len(ranks):
            return 0
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return len(parts[0])


def merges(tokens: list[bytes]) -> bytes:
    ranks = {token: rank for rank, token in enumerate(tokens)}
    return bytes(left_half(token, ranks) for token in tokens[256:])


def derive(path: Path) -> list[bytes]:
    with zstandard.open(path) as file:
        source = file.read()
    if hashlib.sha256(source).hexdigest() != SOURCES[path.name]:
        raise SystemExit(f"{path}: its content does not have the expected SHA-256")
    return READERS[path.suffixes[-2]](source)


def files(name: str, tokens: list[bytes]) -> dict[str, bytes]:
    packed, ranks = pack(tokens)
    contents = {"merges": merges(tokens), "ranks": ranks, "split": split(SPLITS[name].pattern), "tokens": packed}
    return {f"{name}.{kind}": content for kind, content in contents.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    sums = []
    for source in SOURCES:
        tokens, compress = derive(folder / source), zstandard.ZstdCompressor(level=19, write_checksum=True).compress
        for name, content in files(source.partition(".")[0], tokens).items():
            (TARGET / f"{name}.zst").write_bytes(compress(content))
            sums.append(f"{hashlib.sha256(content).hexdigest()}  {name}\n")
    (TARGET / "SHA256SUMS").write_text("".join(sums))


if __name__ == "__main__":
    main()
