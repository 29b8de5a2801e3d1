"""Starts a Windows batch file with its arguments intact. npm installs every agent there as one, such as `codex.cmd`.

`cmd.exe` runs a batch file, and takes `&`, `>` and `%NAME%` in an argument for its own syntax. `subprocess` quotes only
for the program at the end.
"""

import os
import re
import sys
from collections.abc import Sequence

from ctxbudget.errors import ConfigError

# Nothing escapes a percent sign on a command line. An empty slice of a variable after it keeps it from opening a name.
_PERCENT = "%%cd:~,%"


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
