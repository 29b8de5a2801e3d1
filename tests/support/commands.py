"""Commands that ctxbudget prints, read as a shell would read them."""

import shlex
import sys


def pasted(line):
    """The arguments of the command that ends the line."""
    command = line.rpartition(": ctxbudget ")[2].removeprefix("ctxbudget ")
    return shlex.split(command.replace("\\", "\\\\") if sys.platform == "win32" else command)
