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

F = TypeVar("F", bound=Callable[..., Any])

MOST_BYTES = 256 << 10  # a larger file is started afresh

_wanted = False


def keep_answers() -> None:
    """From now on, read and write answers in the user's cache folder."""
    global _wanted
    _wanted = True


def cache_file(name: str) -> Path:
    from platformdirs import user_cache_path

    return user_cache_path("ctxbudget", appauthor=False) / name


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
        if not _wanted:
            return ask(*arguments)
        import msgspec

        file, version, known = _read()
        question = ascii((version, ask.__name__, *arguments)).encode()
        with suppress(KeyError, msgspec.DecodeError):
            return msgspec.json.decode(known[question], type=ask.__annotations__["return"])
        found = ask(*arguments)
        with suppress(OSError, UnicodeError):
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with file.open("ab") as lines:
                lines.write(b"\n%b\t%b" % (question, msgspec.json.encode(found)))
        return found

    return cast("F", answer)


@cache
def _read() -> tuple[Path, int, dict[bytes, bytes]]:
    file, lines = cache_file("prices"), []
    with suppress(OSError):
        if file.stat().st_size > MOST_BYTES:
            file.unlink()
        lines = file.read_bytes().splitlines()
    return file, version_of(), dict(line.partition(b"\t")[::2] for line in lines)
