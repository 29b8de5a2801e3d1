"""What was cut, as files that an agent reads and searches with its own tools.

The files are copies of a store's entries, in a folder that belongs to that store. Each project has a folder of its own
in it, so that an agent is let into nothing that was cut elsewhere. A file is deleted when its entry is.
"""

import os
import re
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from ctxbudget.errors import StoreError
from ctxbudget.store.originals import DATA_URL, content

# Only these, since a tool chooses the type, and the file must not become a program or a page.
_SUFFIXES = {
    **{f"image/{kind}": f".{kind}" for kind in ("png", "jpeg", "gif", "webp")},
    "application/pdf": ".pdf",
    "audio/wav": ".wav",
    "audio/mp3": ".mp3",
    "audio/mpeg": ".mp3",
    "video/mp4": ".mp4",
}


@dataclass(frozen=True, slots=True)
class CutFiles:
    folder: Path

    @classmethod
    def named(cls, root: Path, name: str) -> "CutFiles":
        """Nothing is made until a file is kept."""
        return cls(root / _short(name))

    @classmethod
    def of(cls, root: Path, project: str | os.PathLike[str]) -> "CutFiles":
        """One project's files under a store's `files_root`, with their folder made."""
        files = cls.named(root, os.path.realpath(project))
        try:
            files._make_folders()
        except OSError as error:
            raise StoreError(f"{error.filename}: {error.strerror}") from None
        return files

    def _make_folders(self) -> None:
        """Only this user can enter them."""
        for folder in (self.folder.parent.parent, self.folder.parent, self.folder):
            folder.mkdir(0o700, parents=True, exist_ok=True)

    def path(self, ref: str) -> Path:
        return self.folder / f"{ref}.txt"

    def attachment(self, ref: str, url: str) -> Path:
        """Where an image, file or recording goes, with the suffix that an agent tells its kind by."""
        found = DATA_URL.match(url)
        return self.folder / f"{ref}{_SUFFIXES.get(found[1], '.bin')}" if found else self.path(ref)

    def keep_attachment(self, ref: str, url: str) -> None:
        if not (path := self.attachment(ref, url)).exists():
            self._write(path, content(url), ())

    def keep(self, ref: str, text: str, extends: Sequence[str] = ()) -> None:
        """The files of `extends` are starts of `text`, and give up their space."""
        self._write(self.path(ref), text.encode(errors="replace"), extends)

    def _write(self, path: Path, data: bytes, extends: Sequence[str]) -> None:
        """Whole or not at all."""
        try:
            self._make_folders()
            with tempfile.TemporaryDirectory(dir=self.folder) as aside:
                draft, link = Path(aside, "draft"), Path(aside, "link")
                draft.touch(0o600)
                draft.write_bytes(data)
                draft.replace(path)
                for earlier in extends:
                    with suppress(OSError):  # without hard links, they stay as they are
                        link.hardlink_to(path)
                        link.replace(self.path(earlier))
        except OSError as error:
            raise StoreError(f"{self.folder}: {error.strerror}") from None

    def drop(self, ref: str) -> None:
        with suppress(OSError):  # it then goes with its entry
            self.path(ref).unlink()

    def named_in(self, text: str) -> bool:
        """Whether a tool call's arguments reach into the folder, however they spell the way there."""
        return any(found in self.folder.parts for found in re.findall(r"\.cut[/\\]+([0-9a-f]{8})", text))


def files_root(store: str | os.PathLike[str]) -> Path:
    """The folder for a store's files: beside a SQLite file, and in the user's data folder for a database server."""
    source = re.sub(r"^\s*sqlite[\w+]*:///", "", os.fspath(store))
    if server := re.match(r"\s*[\w+]{2,}://(?:.*@)?([^?]*)", source):
        from platformdirs import user_data_path

        return user_data_path("ctxbudget", appauthor=False) / f"{_short(server[1])}.cut"
    return Path(os.path.realpath(os.path.expanduser(source)) + ".cut")  # noqa: PTH111 - Path's own can raise


def delete_orphans(root: Path, stored: Callable[[list[str]], Collection[str]], text_of: Callable[[str], str]) -> None:
    """Delete each file whose reference is not among those that `stored` still finds."""
    files = [file for file in root.rglob("*.*") if file.suffix in {".txt", ".bin", *_SUFFIXES.values()}]
    kept = stored([file.stem for file in files]) if files else ()
    try:
        orphans = [file for file in files if file.stem not in kept]
        # A conversation that forked from a deleted one may be left with a link to the longer text.
        linked = set(map(_shared_inode, orphans)) - {None}
        for file in files if linked else ():
            if file.stem in kept and _shared_inode(file) in linked:
                CutFiles(file.parent).keep(file.stem, text_of(file.stem))
        for file in orphans:
            file.unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(f"{error.filename}: {error.strerror}") from None


def _shared_inode(file: Path) -> int | None:
    with suppress(FileNotFoundError):  # another process is deleting too
        return found.st_ino if (found := file.stat()).st_nlink > 1 else None
    return None


def _short(text: str) -> str:
    """The path is in every notice, so it is worth keeping short."""
    return blake2b(os.fsencode(text), digest_size=4).hexdigest()
