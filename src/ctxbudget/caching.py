"""The user's cache folder, and the answers of the catalogue of prices that commands keep there.

Importing the catalogue takes as long as all the rest of a short command. The file has a line for each answer, so any
number of processes can add to it. The library neither reads nor writes the file.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

F = TypeVar("F", bound=Callable[..., Any])

MOST_BYTES = 256 << 10  # a larger file is started afresh
LONGEST_LINE = 4096

_wanted = False


def keep_answers() -> None:
    """From now on, read and write answers in the user's cache folder."""
    global _wanted
    _wanted = True


def cache_file(name: str) -> Path | None:
    """None for a user with no home, as some services and containers have."""
    from platformdirs import user_cache_path

    try:
        return user_cache_path("ctxbudget", appauthor=False) / name
    except RuntimeError:
        return None


def version_of(*packages: str) -> int:
    """Differs once these packages of ours, the profiles or the catalogue have changed. None is imported."""
    ours, catalogue = Path(__file__).parent, find_spec("genai_prices")
    folders = [ours / name for name in ("profiles", "profiles/data", *packages)]
    folders += map(Path, (catalogue and catalogue.submodule_search_locations) or ())
    files = (entry.stat() for folder in folders for entry in os.scandir(folder) if entry.is_file())
    return hash((sys.hexversion, *sorted((each.st_size, each.st_mtime_ns) for each in files))) % 2**31


def kept(ask: F) -> F:
    """Remember a function's answers. Its arguments and the return type in its annotation must suit JSON."""

    @lru_cache(maxsize=4096)
    def answer(*arguments: object) -> object:
        if not (_wanted and (held := _read())):
            return ask(*arguments)
        import msgspec

        file, version, known = held
        question = ascii((ask.__name__, *arguments)).encode()
        with suppress(KeyError, msgspec.DecodeError):
            return msgspec.json.decode(known[question], type=ask.__annotations__["return"])
        found = ask(*arguments)
        with suppress(OSError, UnicodeError):
            line = _sealed(b"%b\t%b" % (question, msgspec.json.encode(found)), version)
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with file.open("ab") as lines:
                if lines.tell() <= MOST_BYTES and len(line) <= LONGEST_LINE:  # a proxy's clients choose the names
                    lines.write(b"\n" + line)
        return found

    return cast("F", answer)


def _sealed(text: bytes, version: int) -> bytes:
    """Starts with a checksum, which a damaged line or one of another version fails."""
    return b"%08x%b" % (crc32(text, version), text)


@cache
def _read() -> tuple[Path, int, dict[bytes, bytes]] | None:
    if not (file := cache_file("prices")):
        return None
    version, lines = version_of(), []
    with suppress(OSError):
        if file.stat().st_size > MOST_BYTES:
            file.unlink()
        lines = file.read_bytes().splitlines()
    return file, version, dict(line[8:].partition(b"\t")[::2] for line in lines if line == _sealed(line[8:], version))
