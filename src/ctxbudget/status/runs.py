"""Which runs of `ctxbudget run` are going on just now.

Each holds a small file beside its store. The system lets go of the file however the run ends, so one that was killed
does not count, and one that is idle or suspended does.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ctxbudget.errors import StoreError
from ctxbudget.store import LOCAL, Scope
from ctxbudget.store.files import files_root


def is_of_a_run(scope: Scope, run: str) -> bool:
    """For a ledger row's scope and `run`, which `serve` fills in too."""
    return scope.tenant == LOCAL and bool(run)


@contextmanager
def announced(root: Path, run: str, label: str) -> Iterator[None]:
    """The run counts as running inside the block. `root` is its store's `files_root`."""
    path = root / "runs" / run
    with ExitStack() as stack:
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            _held(path.parent)  # clears away the files of runs that were killed
            stack.callback(_remove, path)
            file = stack.enter_context(path.open("xb", buffering=0))
            with suppress(OSError):  # on a disk without locks, the file counts for as long as it is there
                _lock(file, wait=True)
            file.write(label.encode(errors="backslashreplace"))  # only now, as an empty file is left alone
        except OSError as error:
            raise StoreError(f"{path.parent}: {error.strerror}") from None
        yield


def running(store: str) -> dict[str, str]:
    """The label of each run on this machine that is using the store, by the run's id."""
    return _held(files_root(store) / "runs")


def _held(folder: Path) -> dict[str, str]:
    found = {}
    for path in sorted(folder.glob("*")):
        with suppress(OSError):  # it has just ended
            if (label := path.read_bytes()) and _is_held(path):
                found[path.name] = label.decode(errors="replace")
    return found


def _is_held(path: Path) -> bool:
    """If not, the file is removed."""
    try:
        if sys.platform == "win32":  # where an open file cannot be removed
            path.unlink()
        else:
            with path.open("rb") as file:
                _lock(file, wait=False)
            _remove(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    return False


def _lock(file: IO[bytes], *, wait: bool) -> None:
    """Those who only look share the lock, so that they do not take each other for the run."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX if wait else fcntl.LOCK_SH | fcntl.LOCK_NB)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
