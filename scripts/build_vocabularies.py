"""Derive the vocabularies in the wheel from their makers' files.

    python scripts/build_vocabularies.py FOLDER

FOLDER holds the files named in SOURCES, compressed with zstd. A source with another hash is refused. The
README beside the results gives their format.
"""

import argparse
import base64
import hashlib
import json
from pathlib import Path

import zstandard

TARGET = Path(__file__).parent.parent / "src/ctxbudget/counting/vocabularies"
SOURCES = {
    "cl100k_base.tiktoken.zst": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
    "deepseek_v4.tokenizer.json.zst": "8f9f37ca37fdc4f5fd36d5cf4d3b0e8392edb4e894fd10cc0d70b4957c8633cf",
    "o200k_base.tiktoken.zst": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
}


def from_rank_file(source: bytes) -> list[bytes]:
    rows = sorted((line.split() for line in source.splitlines()), key=lambda row: int(row[1]))
    return [base64.b64decode(token) for token, _ in rows]


def from_tokenizer_json(source: bytes) -> list[bytes]:
    """The single bytes, then the product of each merge. Special tokens come from no merge, so they drop out."""
    # A byte-level vocabulary spells a printable byte as itself, and the others as U+0100 onwards.
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(0x100 + n): byte for n, byte in enumerate(others)}
    merged = [merge.replace(" ", "") for merge in json.loads(source)["model"]["merges"]]
    return [bytes(byte_of[letter] for letter in token) for token in dict.fromkeys([*byte_of, *merged])]


def pack(tokens: list[bytes]) -> bytes:
    single, merged = tokens[:256], tokens[256:]
    if any(len(token) != 1 for token in single) or any(b"\xff" in token for token in merged):
        raise SystemExit("this vocabulary does not fit the format")
    return b"".join(single) + b"\xff".join(merged)


def derive(path: Path) -> bytes:
    with zstandard.open(path) as file:
        source = file.read()
    if hashlib.sha256(source).hexdigest() != SOURCES[path.name]:
        raise SystemExit(f"{path}: its content does not have the expected SHA-256")
    return pack(from_tokenizer_json(source) if ".json" in path.suffixes else from_rank_file(source))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    sums = []
    for source in SOURCES:
        name, packed = source.partition(".")[0] + ".tokens", derive(folder / source)
        (TARGET / f"{name}.zst").write_bytes(zstandard.ZstdCompressor(level=19, write_checksum=True).compress(packed))
        sums.append(f"{hashlib.sha256(packed).hexdigest()}  {name}\n")
    (TARGET / "SHA256SUMS").write_text("".join(sums))


if __name__ == "__main__":
    main()
