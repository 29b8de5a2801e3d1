"""What a checkpoint is written from: all that was noted of the history it replaces, over every compaction so far.

Notes are stored beside the checkpoint and hold more than it shows. Each new checkpoint is written from them, never from
the text of the last one, so nothing decays by being rewritten.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from msgspec import Struct

from ctxbudget import jsonio
from ctxbudget.compaction import markup
from ctxbudget.compaction.markup import Facts
from ctxbudget.compaction.sizing import fair_share, one_line
from ctxbudget.compaction.values import Detail, details, parse_json, text_details
from ctxbudget.formats.view import Item, Part

SCAN = 600_000  # characters of results that one compaction searches for values
SHORT = 240  # a result of up to this many characters is its own outcome
MAX_ASKED = 6000
MAX_ACTIONS = 2000
MAX_DETAILS = 30_000
MAX_WORDS = 2000
OWN = 4.0  # a value that the agent has used itself counts this many times one that it has only been shown


class Words(Struct, array_like=True):
    """A message of the user's, or an instruction that came in the middle of the history."""

    number: int
    role: str
    text: str
    asked: str = ""  # what the assistant had just said


class Action(Struct, array_like=True):
    """All that was done to one file, the latest run of one call, or one remark of the assistant's."""

    step: int  # when it last happened
    after: int  # the number of the user's message that it followed
    tools: dict[str, int]  # how often each was called; empty for a remark
    subject: str
    outcome: str = ""
    failed: bool = False
    wrote: bool = False  # a call carried content, so it probably changed something
    record: str = ""  # which record its result described
    details: list[Detail] = []


class Notes(Struct):
    words: list[Words] = []
    actions: dict[str, Action] = {}  # oldest first
    decisions: dict[str, str] = {}  # a verified quotation, and whose it is
    summary: str = ""
    carried: list[str] = []  # checkpoints and notices that were met in the history but are not in the store
    archives: list[str] = []  # the references of the replaced ranges
    said: str = ""  # the assistant's last words, if nobody has answered them yet
    steps: int = 0
    messages: int = 0


def take_notes(items: Sequence[Item], stored: Callable[[str], Notes | None], facts: Facts) -> Notes:
    """Notes on a range. `stored` gives the notes behind a checkpoint's text, as an object that we may change."""
    notes = Notes()
    results = [len(part.text) for item in items for part in item.parts if part.kind in ("result", "call")]
    scan = max(fair_share(results, SCAN), 400)
    calls: dict[str, list[Part]] = {}
    resumed_at = None
    for position, item in enumerate(items):
        said = []
        for part in item.parts:
            if part.kind == "call":
                calls.setdefault(part.id or part.name, []).append(part)
                notes.said = ""
            elif part.kind == "result":
                waiting = calls.get(part.id or part.name)
                _note_call(notes, waiting.pop(0) if waiting else Part("call", name=part.name or "a tool"), part, scan)
            elif part.kind == "document":
                _note_call(notes, Part("call", part.name, name="document"), part, scan)
            elif part.kind in ("image", "file", "audio") and item.role == "user":
                said.append(f"[{part.kind}{' ' + part.name if part.name else ''}, no longer shown]")
            elif part.kind != "text" or not part.text.strip():
                continue
            elif item.role == "assistant":
                _note_remark(notes, part.text, scan)
            elif not markup.is_ours(part.text):
                said.append(part.text)
            elif position == 0 and (earlier := stored(part.text)):
                notes, resumed_at = earlier, position
            elif _holds_news(part, facts):
                notes.carried.append(part.text)
        text = "\n".join(said)
        # A long request is kept as a message of its own just after its checkpoint, whose notes already have it.
        if text and not (resumed_at == position - 1 and notes.words and notes.words[-1].text == text):
            _note_words(notes, "system" if item.role == "system" else "user", text)
    for unanswered in calls.values():
        for call in unanswered:
            _note_call(notes, call, Part("result", "no result was returned"), scan)
    _bound(notes)
    return notes


def _holds_news(part: Part, facts: Facts) -> bool:
    """Whether a message in our own markup says anything that the facts in the store do not replace."""
    if part.text.startswith(markup.CHECKPOINT):
        return True
    shown = dict(markup.shown_facts(Item("user", (part,))))
    if not shown:
        return part.text != markup.CARRY_ON
    return not shown.keys() <= {markup.fact_key(key) for key in facts}


def _note_words(notes: Notes, role: str, text: str) -> None:
    notes.messages += 1
    asked = notes.said if role == "user" else ""
    notes.words.append(Words(notes.messages, role, text, asked))
    if role == "user":
        notes.said = ""


def _note_remark(notes: Notes, text: str, scan: int) -> None:
    notes.steps += 1
    notes.said = text if len(text) <= MAX_ASKED else f"{text[: MAX_ASKED // 3]}…{text[-MAX_ASKED * 2 // 3 :]}"
    found = _scaled(text_details(text, scan), OWN / 2)
    if len(text) > 100:
        found.insert(0, Detail("…" + one_line(text, 600)[len(one_line(text, 100)) - 1 :].lstrip(), "", 2.0))
    action = Action(notes.steps, notes.messages, {}, one_line(text, 100), details=found)
    notes.actions[f"remark {notes.steps}"] = action


def _note_call(notes: Notes, call: Part, result: Part, scan: int) -> None:
    notes.steps += 1
    arguments = parse_json(call.text)
    if not isinstance(arguments, dict):
        arguments = {"": call.text} if call.text else {}
    path = next((value for key, value in arguments.items() if _is_path(key, value)), None)
    written = list(_argument_details(arguments, path, scan))
    subject = path or _subject(arguments)
    key = f"file {path}" if path else f"call {call.name} {jsonio.compact(arguments)[:2000]}"
    outcome, found = _outcome(result, scan)
    action = Action(notes.steps, notes.messages, {call.name: 1}, subject, outcome, result.failed)
    action.wrote = path is not None and any(
        isinstance(v, str) and v is not path and " " in v for v in arguments.values()
    )
    action.details = written + found
    if earlier := notes.actions.pop(key, None):
        action.tools = earlier.tools | {call.name: earlier.tools.get(call.name, 0) + 1}
        action.wrote |= earlier.wrote
        action.details = _merged(earlier.details, action.details, same_file=path is not None)
    if record := _record_of(arguments, result.text):
        action.record = record
        for other in notes.actions.values():
            if other.record == record and call.name not in other.tools:
                other.record, other.outcome, other.details = "", "superseded below", []
    notes.actions[key] = action


def _is_path(key: str, value: Any) -> bool:
    """Whether an argument names the one file that a call works on. A folder to search is not its subject."""
    if not isinstance(value, str) or len(value) > 400 or "\n" in value:
        return False
    key = key.lower()
    return key.endswith(("file", "filename", "filepath", "file_path")) or (
        key.endswith("path") and "." in value.rpartition("/")[2][1:]
    )


def _subject(arguments: dict[str, Any]) -> str:
    if len(arguments) == 1:
        (value,) = arguments.values()
        if isinstance(value, str):
            return one_line(value, 160)
    shown = (f"{key}={one_line(_spelled(value), 120)}" for key, value in arguments.items())
    return one_line(", ".join(shown), 200)


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else jsonio.compact(value)


def _argument_details(arguments: dict[str, Any], path: str | None, scan: int) -> Iterator[Detail]:
    for key, value in arguments.items():
        if value is path or isinstance(value, bool | int | float) or value is None:
            continue
        found = text_details(value, scan) if isinstance(value, str) else details(jsonio.compact({key: value}), scan)
        # What an edit replaced is no longer so: only its names are still of use, and errors in arguments are not ours.
        stale = key.lower().startswith("old")
        yield from _scaled([each for each in found if each.name and not (stale and each.text != each.name)], OWN)


def _outcome(result: Part, scan: int) -> tuple[str, list[Detail]]:
    text = result.text.strip()
    media = "".join(f" [{inner.kind}]" for inner in result.nested[:3])
    found = details(text, scan)
    if len(text) <= 40:
        return one_line(text, 40) + media, []
    if result.failed:
        return one_line(text, 120), found
    if text.startswith(("{", "[")) and found:
        return media.strip(), _scaled(found, 2.0) if len(text) <= SHORT else found
    if len(text) <= SHORT:
        return media.strip(), [Detail(one_line(text, SHORT), "", 2.0, "outcome"), *_scaled(found, 2.0)]
    first, last = one_line(text[:400].partition("\n")[0], 100), one_line(text[-400:].rpartition("\n")[2], 100)
    return media.strip(), [Detail(f"{first} … {last}", "", 0.7, "outcome"), *found]


def _scaled(found: list[Detail], factor: float) -> list[Detail]:
    return [Detail(text, name, weight * factor, key, group) for text, name, weight, key, group in found]


def _merged(older: list[Detail], newer: list[Detail], *, same_file: bool) -> list[Detail]:
    """The newer details, with the older ones that still hold.

    A call that is run again replaces all that it said before. One that works on the same file may have seen or changed
    only a part of it, so it replaces only the values that it gives again.
    """
    weights = {detail.name: detail.weight for detail in older if detail.name}
    merged = [
        each._replace(weight=each.weight + weights.pop(each.name)) if each.name in weights else each for each in newer
    ]
    if not same_file:
        return merged
    keys = {detail.key for detail in newer if detail.key}
    return merged + [each for each in older if each.name in weights and each.key not in keys]


def _record_of(arguments: dict[str, Any], text: str) -> str:
    """Which record a result shows whole: an id that the call gave and the result repeats, and the record's fields."""
    if len(text) < 20_000 and isinstance(record := parse_json(text), dict) and len(record) > 2:
        for key, value in arguments.items():
            if key.lower().endswith("id") and value in (record.get(key), record.get("id")) and value is not None:
                return f"{value} {sorted(record)}"
    return ""


def _bound(notes: Notes) -> None:
    """Keep the notes of an endless conversation finite. All that goes here can still be recalled."""
    distinct = {(words.role, words.text, words.asked): words for words in notes.words}
    notes.words = sorted(distinct.values(), key=lambda words: words.number)
    del notes.words[MAX_WORDS // 2 : -MAX_WORDS // 2]
    for key in list(notes.actions)[:-MAX_ACTIONS]:
        del notes.actions[key]
    cap = fair_share([len(action.details) for action in notes.actions.values()], MAX_DETAILS)
    for action in notes.actions.values():
        if len(action.details) > cap:
            least = sorted(detail.weight for detail in action.details)[-cap]
            action.details = [detail for detail in action.details if detail.weight >= least][:cap]


def transcript(items: Sequence[Item]) -> str:
    """A range as plain text, for `recall` and for a summariser that cannot take the original messages."""
    lines = []
    for item in items:
        for part in item.parts:
            if part.kind == "text":
                lines.append(f"[{item.role}]\n{part.text}")
            elif part.kind != "reasoning":
                lines.append(f"[{part.kind}{' ' + part.name if part.name else ''}]\n{part.text}")
                lines.extend(f"[{inner.kind}]\n{inner.text}" for inner in part.nested)
    return "\n".join(lines)
