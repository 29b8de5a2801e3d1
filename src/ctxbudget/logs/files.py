"""Finds the files under a path, and gives each to the reader that recognises it.

A damaged record is noted and skipped. A file that no reader recognises is NotALog, and one that holds nothing but
damage is an InputError. Errors here do not name the file; `naming` does.
"""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from msgspec import ValidationError

from ctxbudget.errors import InputError, LimitError
from ctxbudget.formats.fields import as_object
from ctxbudget.jsonio import Json, check_messages
from ctxbudget.logs import chats, opencode
from ctxbudget.logs.batch import Batch
from ctxbudget.logs.calls import Call
from ctxbudget.logs.claude_code import ClaudeCode
from ctxbudget.logs.codex import Codex
from ctxbudget.logs.copilot import Copilot
from ctxbudget.logs.dsh import Dsh
from ctxbudget.logs.gemini_cli import GeminiCli
from ctxbudget.logs.lines import typed_lines
from ctxbudget.logs.otel import OpenTelemetry
from ctxbudget.logs.pi import Pi
from ctxbudget.logs.qwen_code import QwenCode
from ctxbudget.logs.reader import AgentReader, Hints, Reader
from ctxbudget.logs.source import STDIN, Damage, NotALog, is_sqlite, records
from ctxbudget.logs.trajectories import Atif, MiniSweAgent, SweAgent
from ctxbudget.logs.transcript import Transcript

# Where two could take a record, the more particular comes first.
READERS: tuple[type[Reader], ...] = (
    Codex,
    Dsh,
    Pi,
    QwenCode,
    GeminiCli,
    Copilot,
    ClaudeCode,
    Atif,
    SweAgent,
    MiniSweAgent,
    opencode.OpenCode,
    OpenTelemetry,
    Batch,
    chats.Pairs,
    chats.Bodies,
    chats.Messages,
)
# The kinds that an agent writes as it works, which hold its history and not the requests as they were sent.
AGENTS = {kind.source for kind in READERS if issubclass(kind, AgentReader | opencode.OpenCode)}

_SEARCHED = 50  # records in which a reader must find one of its own
_SAMPLED = 8  # records after that one, which show whether it was alike by chance
_UNKNOWN = "not an agent log, a request body, a message list, or JSON Lines of messages or of requests and responses"
_SIDE_FILES = re.compile("|".join(kind.side_files for kind in READERS if kind.side_files))
_LOG_NAMES = re.compile(r"\.(jsonl?|ndjson|traj|db)(\.\w+)?$|(^|[/\\])[^./\\]+\.(gz|zstd?)$", re.IGNORECASE)

Records = Iterator[tuple[int, Any]]


def find_files(folder: str) -> Iterator[tuple[str, str | None]]:
    """Each file below a folder that may be a log, in order of name, and the reason if it cannot be read.

    Agents' side files are left out, and so are logs that a file beside them repeats.
    """
    try:
        with os.scandir(Path(folder)) as listing:
            entries = {entry.name: entry for entry in listing}
    except OSError as error:
        yield folder, str(error.strerror)
        return
    where = Path(folder).absolute().as_posix()
    passed_over = {".git", *(name for kind in READERS for name in kind.copies(folder, entries))}
    # A session's folder comes straight after its file, whose reader may just have read it.
    for name in sorted(entries.keys() - passed_over, key=lambda name: (name.partition(".")[0], "." not in name, name)):
        entry = entries[name]
        if entry.is_dir(follow_symlinks=False):
            yield from find_files(entry.path)
        elif entry.is_dir() or _SIDE_FILES.search(f"{where}/{name}"):
            continue
        elif entry.is_file() or _LOG_NAMES.search(name):
            yield entry.path, None if entry.is_file() else "not a regular file"


def read(path: str, damage: Damage, hints: Hints) -> Iterator[Transcript]:
    """The conversations in a file that have a request."""
    return _transcripts(*_recognised(path, damage, hints, text=True), path, damage, hints)


def calls(path: str, damage: Damage, hints: Hints) -> tuple[str, list[Call]]:
    """The kind of a log, and its billed calls."""
    kind, found = _recognised(path, damage, hints, text=False)
    if kind.Calls is None:
        return kind.source, [call for each in _transcripts(kind, found, path, damage, hints) for call in each.calls()]
    reader = kind.Calls(path)
    if not (billed := list(reader.read(typed_lines(found, reader, damage)))):
        damage.refuse()
    return kind.source, billed


def beginning(path: str) -> tuple[str, float]:
    """The kind of a log and, if it is an agent's, the time of its first call. JSON Lines are read no further."""
    kind, found = _recognised(path, damage := Damage(), Hints(), text=False)
    billed: Iterable[Call] = ()
    if kind.Calls:
        billed = (reader := kind.Calls(path)).read(typed_lines(found, reader, damage))
    elif kind.source in AGENTS:
        billed = (call for each in _transcripts(kind, found, path, damage, Hints()) for call in each.calls())
    return kind.source, next((call.time for call in billed if call.time), 0.0)


def reader_of(record: Any) -> type[Reader] | None:
    return next((each for each in READERS if each.recognises(record)), None) if isinstance(record, dict) else None


def read_request(path: str, hints: Hints) -> tuple[Json, bool]:
    """The one request in a file, and whether it was a bare list of messages."""
    damage = Damage()
    found = records(path, damage)
    _, first = next(found)
    if chats.is_body(first) or isinstance(first, list):
        if next(found, None):
            raise InputError("holds more than one request; use `ctxbudget replay` for this file")
        messages = first
    elif chats.is_message(first):
        messages = [first]
        for _, message in found:
            messages.append(message)
            check_messages(len(messages))
    else:
        raise InputError("not a request body or a message list")
    damage.refuse()
    return (chats.body_of(messages, hints), True) if isinstance(messages, list) else (first, False)


def _recognised(path: str, damage: Damage, hints: Hints, *, text: bool) -> tuple[type[Reader], Records]:
    if path != STDIN and is_sqlite(path):
        return opencode.OpenCode, opencode.exports(path, damage, text=text)
    found, head = _objects(path, damage, hints), []
    try:
        for number, record in islice(found, _SEARCHED):
            head.append((number, record))
            if kind := reader_of(record):
                break
        else:
            raise NotALog(_UNKNOWN)
    except InputError as error:
        # A broken file is a lost log only if it is named like one.
        raise error if _LOG_NAMES.search(path) else NotALog(error) from None
    if kind.uniform:
        head += islice(found, _SAMPLED)
        if 2 * sum(isinstance(record, dict) and kind.recognises(record) for _, record in head) < len(head):
            raise NotALog(_UNKNOWN)
    return kind, chain(head, found)


def _transcripts(kind: type[Reader], found: Records, path: str, damage: Damage, hints: Hints) -> Iterator[Transcript]:
    answered = False
    for transcript in _fed(kind(path, hints), found, damage):
        if transcript.requests:
            answered = True
            yield transcript
    if not answered:
        damage.refuse()


def _fed(reader: Reader, found: Records, damage: Damage) -> Iterator[Transcript]:
    for number, record in found:
        try:
            reader.feed(as_object(record, "a record"))
        except LimitError:
            raise
        except (InputError, ValidationError) as error:
            damage.note(number, error)
        while reader.done:
            yield reader.done.pop(0)
    reader.finish()
    yield from reader.done


def _objects(path: str, damage: Damage, hints: Hints) -> Iterator[tuple[int, Any]]:
    """A list of messages stands for a request, and any other list for its elements."""
    for number, record in records(path, damage):
        if not isinstance(record, list):
            yield number, record
        elif not record or chats.is_message(record[0]):
            yield number, chats.body_of(record, hints)
        else:
            yield from ((number, element) for element in record)
