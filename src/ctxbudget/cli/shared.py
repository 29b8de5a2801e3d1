"""The options that commands share, and the work around them: configuration, output files, cores and progress."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from ctxbudget.errors import InputError

if TYPE_CHECKING:
    from ctxbudget.audit.options import Options
    from ctxbudget.audit.report import Report
    from ctxbudget.audit.run import Each
    from ctxbudget.config import Config


def _option(name: str, metavar: str, help: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=help, show_default=False, **limits)


Paths = Annotated[list[str], typer.Argument(metavar="PATH...", help="Files or folders; - is standard input.")]
ConfigFile = Annotated[str | None, _option("--config", "FILE", "Settings, in place of those in the current folder.")]
Window = Annotated[int | None, _option("--window", "N", "The context window, in tokens.", min=1, max=10**10)]
Provider = Annotated[str | None, _option("--provider", "NAME", "The provider, if it is not the model's maker.")]
Model = Annotated[str | None, _option("--model", "NAME", "The model, in place of any that the input names.")]
Format = Annotated[str | None, _option("--format", "NAME", "The format of a body, where its shape does not tell.")]
Jobs = Annotated[int | None, _option("--jobs", "N", "Processes to use; by default, all cores for much input.", min=1)]
AsJson = Annotated[bool, typer.Option("--json", help="Write JSON to standard output.")]
Every = Annotated[bool, typer.Option("--all", help="Leave nothing out of the tables and lists.")]

WORTH_A_PROCESS = 8 << 20  # bytes of logs that repay starting one and loading its tokenizer
_INPUT_SUFFIXES = (".json", ".jsonl", ".gz", ".zst", ".zstd", ".db")


def settings(file: str | None) -> "Config":
    from ctxbudget.config import find_config, load_config

    return load_config(file or find_config("."))


def options(
    config: str | None, window: int | None, provider: str | None, model: str | None, format: str | None, **more: Any
) -> "Options":
    from ctxbudget.audit.options import Options

    return Options(settings(config), window, provider, model, format, **more)


def write_json(value: Any) -> None:
    from ctxbudget.jsonio import dumps

    sys.stdout.buffer.write(dumps(value) + b"\n")


@contextmanager
def output(path: str, inputs: Sequence[str] = ()) -> Iterator[IO[str]]:
    """Text that reaches `path`, or standard output for `-`, only if the block succeeds."""
    import tempfile

    target = Path(path)
    if path != "-" and target.is_file():
        # `--html *.jsonl` would take the first log for the report.
        named = any(Path(each).exists() and target.samefile(each) for each in inputs)
        if named or target.suffix in _INPUT_SUFFIXES:
            raise InputError(f"{path}: will not write a report over what looks like input")
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder does not exist")
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", newline="") as held:
        yield held
        held.seek(0)
        with nullcontext(sys.stdout.buffer) if path == "-" else target.open("wb") as file:
            file.writelines(map(str.encode, held))


def run_audit(paths: Sequence[str], options: "Options", jobs: int | None, each: "Each") -> "Report":
    """On all cores where that pays, with a progress bar where someone can see it."""
    from ctxbudget.audit.run import run, sources

    found = sources(paths)
    size = sum(source.size for source in found)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(jobs or min(cores, size // WORTH_A_PROCESS), len(found), 61)  # Windows allows no more
    with ExitStack() as stack:
        executor = stack.enter_context(_pool(workers)) if workers > 1 else None
        if size < WORTH_A_PROCESS or not sys.stderr.isatty():
            return run(found, options, executor, each)
        return run(found, options, executor, each, stack.enter_context(progress_bar("Auditing", size)))


def _pool(workers: int) -> Any:
    import signal
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # Forking is unsafe beside the progress bar's thread. Ctrl-C is for this process to handle.
    return ProcessPoolExecutor(workers, get_context("spawn"), signal.signal, (signal.SIGINT, signal.SIG_IGN))


@contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Any]:
    """A function that advances the bar. Nothing is drawn unless standard error is a terminal."""
    from functools import partial

    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False, disable=not console.is_terminal) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total))
