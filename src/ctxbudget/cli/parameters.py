"""Click commands from plain functions, whose parameters are annotated with `option` or `argument`.

A parameter's name and default are the function's. Typer does the same, but takes six times as long as Click to import.
"""

import inspect
import math
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import click

Declared = Callable[[str, Any], click.Parameter]  # from a parameter's name and default


def option(metavar: str | None, help: str | None, *, spelled: str = "", **more: Any) -> Declared:
    """With no `metavar`, a flag. `spelled` is for an option that is not spelled as its parameter is."""

    def declare(name: str, default: Any) -> click.Option:
        given = {"required": True} if default is inspect.Parameter.empty else {"default": default}
        names = spelled or f"--{name.replace('_', '-')}", name
        shown = {"help": help, "metavar": metavar, "show_default": bool(default), "show_envvar": "envvar" in more}
        return click.Option(names, **{"is_flag": not metavar, **given, **shown, **more})

    return declare


flag = partial(option, None)


class _Argument(click.Argument):
    """Click has help for arguments only from 8.5, and many applications hold it lower."""

    def __init__(self, metavar: str, about: str, name: str, default: Any) -> None:
        super().__init__(
            [name], default is inspect.Parameter.empty, metavar=metavar, nargs=-1 if "..." in metavar else 1
        )
        self.about = about


class _Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        if rows := [(str(each.metavar), each.about) for each in self.params if isinstance(each, _Argument)]:
            with formatter.section("Positional arguments"):
                formatter.write_dl(rows)
        super().format_options(ctx, formatter)


def argument(metavar: str, help: str) -> Declared:
    """`metavar` is as in a usage line: [FILE] may be left out, and FILE... may be repeated."""
    return partial(_Argument, metavar, help)


def within(least: float, most: float = math.inf) -> Callable[[str], float]:
    """An option's type, which takes whole numbers if `least` is one. Click's own ranges let nan through."""
    kind = type(least)

    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= kind(text) <= most:
                return kind(text)
        limits = f"from {least} to {most}" if most < math.inf else f"of {least} or more"
        raise click.BadParameter(f"{text!r} is not a {'whole ' if kind is int else ''}number {limits}")

    return parse


def _expanded(given: str | tuple[str, ...] | None) -> str | tuple[str, ...] | None:
    """Windows shells leave `~` and `*` to the program. Click would expand every argument, even a prompt or a fact."""
    from glob import glob

    if not isinstance(given, tuple):
        return given and os.path.expanduser(given)  # noqa: PTH111 - Path's own can raise
    paths: list[str] = []
    for each in map(os.path.expanduser, given):
        paths += [each] if os.path.lexists(each) else sorted(glob(each, recursive=True)) or [each]  # noqa: PTH207
    return tuple(paths)


def command(function: Callable[..., int | None], **settings: Any) -> click.Command:
    declared = inspect.signature(function).parameters.values()
    parameters = [each.annotation.__metadata__[0](each.name, each.default) for each in declared]
    for each in parameters:
        if sys.platform == "win32" and (each.metavar or "").strip("[].") in ("FILE", "PATH"):
            each.callback = lambda _context, _parameter, given: _expanded(given)
    return _Command(function.__name__, settings, function, parameters, function.__doc__)
