"""Finds and starts another program, which takes care on Windows.

npm installs every agent there as a batch file, such as `codex.cmd`. `cmd.exe` runs a batch file, and takes `&`, `>` and
`%NAME%` in an argument for its own syntax. `subprocess` quotes only for the program at the end.
"""

import os
import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ctxbudget.errors import ConfigError

_ENDINGS = (".com", ".exe", ".bat", ".cmd")  # what Windows starts without asking which application opens it
# Nothing escapes a percent sign on a command line. An empty slice of a variable after it keeps it from opening a name.
_PERCENT = "%%cd:~,%"


def find_program(name: str, path: str | None = None) -> str | None:
    """On Windows, `shutil.which` prefers the working folder, where a cloned project could have its own `claude.cmd`."""
    if sys.platform != "win32":
        return shutil.which(name, path=path)
    endings = ("",) if name.lower().endswith(_ENDINGS) else _ENDINGS
    searched = filter(None, (os.environ.get("PATH", "") if path is None else path).split(os.pathsep))
    folders = searched if Path(name).name == name else [""]
    files = (Path(folder.strip('"'), name + ending).absolute() for folder in folders for ending in endings)
    return next(map(str, filter(os.path.isfile, files)), None)


def startable(command: Sequence[str]) -> Sequence[str]:
    """What to give `subprocess` for a command whose first word is a program's whole path."""
    if sys.platform != "win32" or not command[0].lower().endswith((".cmd", ".bat")):
        return command
    return batch_line(command)


def batch_line(command: Sequence[str]) -> str:
    if any("\n" in word or "\r" in word for word in command):
        raise ConfigError(f"{command[0]}: a batch file cannot take an argument with a line break; use one line")
    shell = os.environ.get("COMSPEC", "cmd.exe")
    return f'"{shell}" /d /e:on /v:off /s /c "{" ".join(map(_quoted, command))}"'


def _quoted(word: str) -> str:
    """A quote is doubled, since after `\\"` the rest of the word would be outside the quotes for `cmd.exe`."""
    if re.fullmatch(r"[\w./:@+-]+", word, re.ASCII):
        return word
    doubled = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word)
    return f'"{doubled.replace("%", _PERCENT)}"'
