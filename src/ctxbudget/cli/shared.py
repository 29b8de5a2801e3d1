"""The options that commands share, and the work around them: configuration, output files, cores and progress."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import click

from ctxbudget.caching import keep_answers
from ctxbudget.cli.parameters import argument, flag, option, within
from ctxbudget.errors import InputError
from ctxbudget.render.words import counted, printable

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from ctxbudget import usage
    from ctxbudget.audit.options import Options
    from ctxbudget.audit.report import Report
    from ctxbudget.audit.run import Each
    from ctxbudget.config import Config


def tokens(text: str) -> int:
    """A number of tokens as people write it. "128.000" is refused, since it means 128,000 in some countries."""
    if found := re.fullmatch(r"(\d{1,7}(?:\.\d{1,2})?)([km])", text.strip().lower()):
        number = round(float(found[1]) * (1000 if found[2] == "k" else 1_000_000))
    elif re.fullmatch(r"\d{1,11}|\d{1,3}(?:[,_]\d{3}){1,3}", text.strip()):
        number = int(text.replace(",", ""))
    else:
        raise click.BadParameter(f"{text!r} is not a number of tokens such as 128000, 128,000, 128k or 1M")
    if not 0 < number <= 10**10:
        raise click.BadParameter(f"{text!r} is not between 1 and {10**10:,}")
    return number


def strategy(name: str) -> str:
    from ctxbudget.compaction.strategies import STRATEGIES

    if name not in STRATEGIES:
        raise click.BadParameter(f"{name!r} is not one of {', '.join(STRATEGIES)}")
    return name


Paths = Annotated[Sequence[str], argument("PATH...", "Files or folders; - is standard input.")]
ConfigFile = Annotated[
    str | None, option("FILE", "A configuration file. By default, ./ctxbudget.toml or ./pyproject.toml.")
]
Window = Annotated[int | None, option("N", "The context window in tokens, as 128000 or 128k.", type=tokens)]
Provider = Annotated[str | None, option("NAME", "The provider. By default, the model's maker.")]
Providers = Annotated[
    Sequence[str],
    option(
        "NAME",
        "Whose prices apply at a host that has none, such as a gateway. Repeat it for several makers' models.",
        spelled="--provider",
        multiple=True,
    ),
]
Model = Annotated[str | None, option("NAME", "The model. Overrides the model named in the input.")]
Format = Annotated[
    str | None,
    option(
        "NAME", "openai-chat, openai-responses, anthropic, gemini, bedrock-converse or ollama. Detected by default."
    ),
]
Strategy = Annotated[
    str | None,
    option(
        "NAME",
        "When to compact: window (when the window is nearly full) or cost (as soon as compacting saves money).",
        type=strategy,
    ),
]
Jobs = Annotated[
    int | None, option("N", "The number of processes. By default, all cores for large input.", type=within(1))
]
AsJson = Annotated[bool, flag("Write JSON to standard output.", spelled="--json")]
Every = Annotated[bool, flag("Show every row of the tables and lists.", spelled="--all")]

MOST_SKIPPED = 5
WORTH_A_PROCESS = 16 << 20  # bytes of logs that repay starting one and loading its tokenizer
PACKED_SUFFIXES = (".gz", ".zst", ".zstd")
INPUT_SUFFIXES = (".json", ".jsonl", ".db", *PACKED_SUFFIXES)


def settings(file: str | None) -> "Config":
    from ctxbudget.config import find_config, load_config

    return load_config(find_config(".") if file is None else file)


def options(
    config: str | None, window: int | None, provider: str | None, model: str | None, format: str | None, **more: Any
) -> "Options":
    from ctxbudget.audit.options import Options

    return Options(settings(config), window, provider, model, format, **more)


def say(message: object) -> None:
    """One line on standard error."""
    print(f"ctxbudget: {printable(message)}", file=sys.stderr)


def say_skipped(skipped: Sequence["usage.Skipped"], *, every: bool) -> None:
    """On standard error, where it is seen beside JSON too. Damage comes before unrelated files."""
    shown = sorted(skipped, key=lambda each: (each.unrelated, each.whole))[: None if every else MOST_SKIPPED]
    for each in shown:
        say(f"skipped {'' if each.whole else 'part of '}{each.file}: {each.reason}")
    if len(shown) < len(skipped):
        say(f"skipped {counted(len(skipped) - len(shown), 'more file')}; --all lists them")


def write_json(value: Any) -> None:
    from ctxbudget.jsonio import displayed

    sys.stdout.buffer.write(f"{displayed(value)}\n".encode())


@contextmanager
def output(path: str, inputs: Sequence[str] = ()) -> Iterator[IO[str]]:
    """Text that reaches `path`, or standard output for `-`, only if the block succeeds."""
    import tempfile

    target = Path(path)
    if path != "-" and target.is_file():
        # `--html *.jsonl` would take the first log for the report.
        named = any(Path(each).exists() and target.samefile(each) for each in inputs)
        if named or target.suffix in INPUT_SUFFIXES:
            raise InputError(f"{path}: will not write a report over what looks like input")
    if not target.parent.is_dir():
        raise InputError(f"{path}: the folder does not exist")
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="backslashreplace", newline="") as held:
        yield held
        held.seek(0)
        with nullcontext(sys.stdout.buffer) if path == "-" else target.open("wb") as file:
            file.writelines(map(str.encode, held))


def expect_text_in(files: Iterable[str], at_least: int = 0) -> None:
    """Choose the tokenizer's engine by the size of the files that are about to be counted."""
    from ctxbudget.counting.builtin import expect

    expect(max(sum(_unpacked(file, Path(file).stat().st_size) for file in filter(os.path.isfile, files)), at_least))


def _unpacked(path: str, size: int) -> int:
    return size * 6 if path.endswith(PACKED_SUFFIXES) else size


def run_audit(found: Sequence["usage.Source"], options: "Options", jobs: int | None, each: "Each") -> "Report":
    """On all cores where that pays, with a progress bar where someone can see it."""
    from concurrent.futures import BrokenExecutor

    from ctxbudget.audit.run import run
    from ctxbudget.cli.finding import progress
    from ctxbudget.counting.builtin import expect

    size = sum(source.size for source in found)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    workers = min(jobs or min(cores, size // WORTH_A_PROCESS), len(found), 61)  # Windows allows no more
    # About half of a log is text.
    text = 0 if options.period else sum(_unpacked(each.path, each.size) for each in found) // 2 // max(workers, 1)
    expect(text)
    with ExitStack() as stack:
        executor = stack.enter_context(_pool(workers, text)) if workers > 1 else None
        advance = stack.enter_context(progress("Auditing", size))
        try:
            return run(found, options, executor, each, advance)
        except BrokenExecutor:
            raise InputError("a worker process was ended, perhaps because memory ran out; try --jobs 1") from None


def _pool(workers: int, text: int) -> "Executor":
    import threading
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # A fork saves importing everything again, but is safe only before any thread starts, as the progress bar's will.
    alone = sys.platform == "linux" and threading.active_count() == 1
    pool = ProcessPoolExecutor(workers, get_context("fork" if alone else "spawn"), _start_worker, (text,))
    pool.submit(int)
    return pool


def _start_worker(text: int) -> None:
    import signal

    from ctxbudget.counting.builtin import expect

    expect(text)
    keep_answers()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    collect_seldom()


def collect_seldom() -> None:
    """Importing and parsing make many objects and few cycles, and at exit there is no need to look for any."""
    import atexit
    import gc

    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


@contextmanager
def progress_bar(title: str, total: int | None) -> Iterator[Any]:
    """A function that advances the bar. Nothing is drawn unless standard error is a terminal."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from functools import partial

    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    if not console.is_terminal:  # a disabled bar prints an empty line before Rich 14.3
        yield lambda *_: None
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(title, total=total))
