"""The command line: a module per command, and one place where errors become an exit code.

A command imports what it needs inside its function, so that `--help` loads nothing heavy. Bad input or usage is one
line on standard error and exit 2.
"""

import errno
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

import click

from ctxbudget.caching import keep_answers
from ctxbudget.cli import parameters, shared
from ctxbudget.errors import CtxBudgetError

COMMANDS = "run status pin unpin show count ui usage audit replay fit tools check config serve forget dsh"


class _Commands(click.Group):
    """Imports a command's module only if the command is run or listed."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS.split()

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in self.list_commands(ctx):
            from difflib import get_close_matches

            near = get_close_matches(cmd_name, self.list_commands(ctx), 1)
            ctx.fail(f"No such command {cmd_name!r}." + (f" Did you mean {near[0]!r}?" if near else ""))
        found = getattr(import_module(f"{__name__}.{'pin' if cmd_name == 'unpin' else cmd_name}"), cmd_name)
        if isinstance(found, click.Command):
            return found
        # All that follows an agent's name is the agent's.
        return parameters.command(found, allow_interspersed_args=cmd_name != "run")


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="ctxbudget", message="%(prog)s %(version)s", help="Show the version.")
def root() -> None:
    """See what fills an LLM agent's context window, keep every request inside it, and know what it costs.

    \b
    Examples:
      ctxbudget run -- claude
      ctxbudget usage --by project
      ctxbudget replay --help
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    if arguments is None:  # the process is ours
        keep_answers()
        if sys.argv[1:2] not in (["serve"], ["ui"]):  # and will not live long
            shared.collect_seldom()
    sys.stdout = sys.stdout or Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115  # it may be closed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if sys.platform == "win32" and not os.environ.get("PYTHONIOENCODING"):
        for stream in (sys.stdout, sys.stderr):  # a pipe or a file would get the system's code page
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    if not (sys.argv[1:] if arguments is None else arguments):
        arguments = ["--help"]
    try:
        code = root.main(arguments, "ctxbudget", standalone_mode=False, windows_expand_args=False)
        sys.stdout.flush()
    except click.Abort:  # Ctrl+C
        return 130
    except click.ClickException as error:
        return _fail(error.format_message())
    except CtxBudgetError as error:
        return _fail(error)
    except MemoryError:
        return _fail("out of memory while reading the input")
    except OSError as error:
        if not _is_closed_pipe(error):
            return _fail(f"{error.filename or 'standard output'}: {error.strerror or error}")
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python would complain again as it exits
        return 1
    return code or 0


def _is_closed_pipe(error: OSError) -> bool:
    """Windows reports a write to a closed pipe as an invalid argument, with no Windows error code."""
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return error.filename is None and error.winerror is None
    return isinstance(error, BrokenPipeError)


def _fail(cause: object) -> int:
    shared.say(cause)
    return 2
