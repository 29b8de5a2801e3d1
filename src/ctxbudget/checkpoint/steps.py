"""Turns a call and its result, or something that the assistant said, into one step of the history.

A step quotes its outcome and never judges it. Its kind decides only how much room it gets.
"""

import ast
import json
import re
from hashlib import blake2b
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from ctxbudget.checkpoint import extract
from ctxbudget.checkpoint.clamp import partial_of
from ctxbudget.checkpoint.extract import KEPT, PIECE, Excerpt
from ctxbudget.checkpoint.text_budget import both_ends, one_line
from ctxbudget.formats.view import Part
from ctxbudget.harnesses.conventions import Kind, Purpose
from ctxbudget.harnesses.passages import COMMANDS, Markers, Passage
from ctxbudget.lru import remembered

SHORT = 400  # characters of a result that is shown whole or not at all
UNNAMED = ("", "Output", "Document")  # in place of a tool's name, for what came with no call

StepKind = Literal[
    "kept",
    "conclusion",
    "failure",
    "report",
    "change",
    "remark",
    "record",
    "reply",
    "check",
    "short",
    "output",
    "lookup",
]

# The arguments of the harnesses' own tools.
_SUBJECTS: dict[Purpose | None, tuple[str, ...]] = {
    "run": ("command", "cmd"),
    "read": ("file_path", "filePath", "path", "absolute_path"),
    "edit": ("file_path", "filePath", "path", "notebook_path"),
    "search": ("pattern",),
    "ask": ("question",),
    "delegate": ("description",),
    "skill": ("skill", "name"),
}
_REPLACED = ("old_string", "oldString", "oldText", "old_str")
_WRITTEN = ("new_string", "newString", "newText", "new_str", "content", "file_text")
# Any other argument may say where or how a call acted, as `host` and `dry_run` do.
_ASIDES = re.compile(
    r"description|explanation|instruction|justification|timeout|yield|max_|login|tty|prefix_rule|sandbox|replace_?[aA]ll"
)
# Programs that only show files. What they print is content, whatever it says about errors.
_SHOWS = re.compile(
    r"(?!.* -(?:delete|exec)\b|.*\| *(?:xargs|tee|(?:ba)?sh|sudo)\b)(?:cd \S+ && )?"
    r"(?:cat|sed -n|nl|head|ls|rg|grep|find|git (?:diff|show))\s"
    r"""(?:'[^']*'|"[^"]*"|[^;&>|]|2>&?|(?:&&|\|) ?(?=sed|cat|head|tail|grep|rg|sort|uniq|wc|nl|cut))*+$"""
)
_CHANGES = re.compile(
    r"\b(?:git (?:commit|push|merge|rebase|reset|revert|checkout|restore|stash|switch)|gh pr create|rm|mv|sed -i)(?!\S)"
)
_SAYS_NO = re.compile(r"""["']: ?[Ff]alse""")
_SLIGHT = re.compile(r".\s*(?:import|package|from)\b|.\s*\S{0,12}$")
_HEREDOC = re.compile(r"""\$\(cat <<'?EOF'?\n""")
_PATCHED_FILE = re.compile(r"^\*\*\* (?:Update File: |(?=(?:Add|Delete) File: |Move to: ))(.+)", re.MULTILINE)


class Step(Struct, array_like=True, gc=False):
    kind: StepKind
    after: int  # the number of the user's message that it followed
    outcome: Excerpt  # or what the assistant said
    tool: str = ""
    subject: str = ""  # the command, the file, or else all the arguments
    key: str = ""  # the same for calls that did the same thing
    failed: bool = False  # the result was flagged as an error
    change: Excerpt | None = None  # the lines that an edit added or removed
    confirmed: bool = False  # the result was a harness's fixed reply for success
    replaces: bool = False  # it wrote a whole file, so earlier changes to that file no longer hold
    times: int = 1
    seen: list[str] = []  # the names in its result
    used: list[str] = []  # and in its call
    settings: str = ""  # the arguments of a command or an edit, other than its subject and its content
    objections: list[str] = []  # the sentences of a long result that may say that the call was refused


class Exchange(Struct):
    """A call with its result, as far as the conventions explain them."""

    tool: str
    purpose: Purpose | None
    arguments: dict[str, Any]
    subject: str
    passages: list[Passage]
    result: Part

    @classmethod
    def of(cls, call: Part, result: Part, purpose: Purpose | None, passages: list[Passage]) -> "Exchange":
        arguments = extract.parse_json(call.text)
        if not isinstance(arguments, dict):
            arguments = {"": call.text} if call.text else {}
        if purpose == "todo" and not any(_lists_todos(*each) for each in arguments.items()):
            purpose = None  # an application's `update_plan` may change a subscription
        return cls(call.name or result.name, purpose, arguments, _subject(arguments, purpose), passages, result)

    def has(self, kind: Kind) -> bool:
        return any(each.kind == kind for each in self.passages)

    def text_of(self, *kinds: Kind) -> str:
        return "\n".join(filter(None, (each.body.strip("\n") for each in self.passages if each.kind in kinds))).strip()

    @property
    def output(self) -> str:
        return self.text_of("output", "document", "done", "answered", "approval", "refusal", "stub")

    @property
    def stopped(self) -> bool:
        return self.result.failed or self.has("refusal")


def _lists_todos(key: str, value: Any) -> bool:
    steps = (
        isinstance(value, list) and key == "plan" and all(isinstance(each, dict) and "status" in each for each in value)
    )
    return steps or "todo" in key.lower()


def passages_of(result: Part, markers: Markers) -> list[Passage]:
    """A result's passages, also where the format or the harness has wrapped its text in an object."""
    text = partial_of(result.whole) or result.whole  # it shows its own gaps, and our note is no outcome
    wrapper = extract.parse_json(text) if text.startswith(('{"output":', '{"error":', '{"result":')) else None
    if wrapper and isinstance(facts := wrapper.get("metadata"), dict) and facts.get("exit_code") == "0":
        del wrapper["metadata"]
    if wrapper and wrapper.keys() <= {"output", "error", "result"} and all(type(v) is str for v in wrapper.values()):
        text = "\n".join(f"error: {inner}" if key == "error" else inner for key, inner in wrapper.items())
    return markers.of_result(text)


def said(text: str, after: int, *, concluding: bool, with_names: bool) -> Step:
    if isinstance(fields := extract.parse_json(text), dict):  # a structured reply
        text = "\n".join(
            f"{key}: {value if isinstance(value, str) else extract.spelled(value)}" for key, value in fields.items()
        )
    words = extract.of_prose(text, interim=not concluding)
    # In prose, "and/or" is no path: a name has a digit or stands in a code span.
    found = extract.names(text) if with_names else []
    spans = " ".join(text[: extract.SCANNED].split("`")[1::2])
    used = [name for name in found if name in spans or extract.shape(name) != name]
    return Step("conclusion" if concluding else "remark", after, words, used=used)


def called(exchange: Exchange, after: int, *, keep: bool, with_names: bool) -> Step:
    """`keep` is the tool's `keep_outcome` setting."""
    purpose, text = exchange.purpose, extract.without_codes(exchange.output)
    kind, outcome = _outcome(text, "read" if purpose == "run" and _SHOWS.match(exchange.subject) else purpose)
    if keep:
        outcome = extract.whole(text) if len(text) <= KEPT else outcome
    if media := " ".join(f"[{inner.kind}]" for inner in exchange.result.attachments):
        outcome = extract.whole(f"{outcome.text(SHORT)} {media}")
    texts = "\n".join(map(str, exchange.arguments.values()))
    same: object = sorted(exchange.arguments.items())
    settings = ""
    if purpose in ("edit", "run") and not exchange.arguments.keys().isdisjoint(_SUBJECTS[purpose]):
        settings = _settings(exchange.arguments, _SUBJECTS[purpose] + _REPLACED + _WRITTEN + ("edits", "diff"))
        same = exchange.subject, settings
    elif exchange.tool in UNNAMED and not exchange.arguments:  # nothing says that two of these are one call
        same = text
    key = blake2b(f"{exchange.tool} {same}".encode(errors="replace"), digest_size=8).hexdigest()
    subject = both_ends(_HEREDOC.sub("", exchange.subject), KEPT // 4)
    step = Step(kind, after, outcome, exchange.tool, subject, key, exchange.result.failed, settings=settings)
    if len(text) > SHORT and may_refuse(exchange.tool, purpose, text):
        step.objections = extract.objections(text)
    if purpose == "edit":
        step.kind, step.change = "change", _change(exchange.arguments)
        step.replaces = not any(key in exchange.arguments for key in _REPLACED) and any(
            key in exchange.arguments for key in _WRITTEN
        )
        done = next((each.body for each in exchange.passages if each.kind == "done"), "")
        if done and not exchange.stopped and kind != "failure":  # the rest only echoes the change
            step.outcome, step.confirmed = extract.whole(done), True
    elif purpose == "run" and _CHANGES.search(exchange.subject):
        step.kind = "change"
    if keep or kind == "failure" or (exchange.stopped and kind != "lookup"):
        step.kind = "kept" if keep else "failure"
    # What a change that may not have been made would have brought in is not in the file.
    if with_names and not exchange.stopped and (step.confirmed or purpose != "edit"):
        numbers = [each for each in extract.values(exchange.arguments) if each.rpartition("=")[2][0].isdigit()]
        step.used = numbers[:PIECE] + extract.names(texts)
        step.seen = names_in(text)
    return step


def may_refuse(tool: str, purpose: Purpose | None, result: str) -> bool:
    """Whether a result may tell in sentences how its call went. A file or a document is not about the call."""
    return tool != "Document" and purpose not in ("read", "search") and (purpose != "run" or _is_prose(result))


def _is_prose(text: str) -> bool:
    """Paragraphs rather than lines."""
    return text.count("\n") < len(text) // SHORT


def names_in(result: str) -> list[str]:
    """A result's names. Those in JSON keep their keys, unless it only wraps a long text."""
    return _names_in(result.strip())


@remembered  # a result is searched when it is pruned, and again when a checkpoint replaces it
def _names_in(result: str) -> list[str]:
    value = extract.parse_json(result) if "\\n" not in result else None
    return list(dict.fromkeys(islice(extract.values(value), KEPT))) if value else extract.names(result)


def _outcome(text: str, purpose: Purpose | None) -> tuple[StepKind, Excerpt]:
    looked = purpose in ("read", "search")
    if len(text) <= SHORT:
        failing = extract.json_fails(text) or _SAYS_NO.search(text) or extract.failures(text, 1, plain_only=True)
        kind: StepKind = (
            "failure" if failing else "check" if extract.has_verdict(text) else "short" if purpose else "reply"
        )
        return "lookup" if looked else kind, extract.whole(text or "(no output)")
    if looked:
        return "lookup", extract.of_file(text)
    if purpose == "delegate" and len(text) > 4 * SHORT:
        return "report", extract.of_prose(text)
    if (value := extract.parse_json(text) or _python_value(text)) is not None:
        return "record", extract.of_json(value)
    if _is_prose(text):
        return "output", extract.of_prose(text[: 4 * KEPT])
    outcome, fails, has_verdict = extract.of_output(text)
    return "failure" if fails else "check" if has_verdict else "output", outcome


def _python_value(text: str) -> Any:
    """Some frameworks send `str(result)` rather than JSON."""
    try:
        return extract.parse_json(json.dumps(ast.literal_eval(text))) if text.startswith(("{'", "[{'")) else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _settings(arguments: dict[str, Any], shown: tuple[str, ...]) -> str:
    others = sorted(key for key in arguments if key not in shown and not _ASIDES.match(key))
    return ", ".join(f"{key}={extract.spelled(arguments[key])}" for key in others if arguments[key] is not None)


def _subject(arguments: dict[str, Any], purpose: Purpose | None) -> str:
    if purpose == "ask" and isinstance(asked := arguments.get("questions"), list):
        return "\n".join(str(each.get("question", each) if isinstance(each, dict) else each) for each in asked)
    for key in _SUBJECTS.get(purpose, ()):
        if value := arguments.get(key):
            return " ".join(map(str, value)) if isinstance(value, list) else str(value)
    if (
        (purpose or "" in arguments)
        and len(arguments) == 1
        and isinstance(script := next(iter(arguments.values())), str)
    ):
        if purpose in ("edit", "run") and (files := _PATCHED_FILE.findall(script.replace("\\n", "\n"))):
            return ("patch " if purpose == "run" else "") + ", ".join(files)
        found = [match for pattern in COMMANDS for match in re.finditer(pattern, script)] if purpose == "run" else []
        return " ; ".join(re.sub(r"""\\(["'\\])""", r"\1", match[match.lastindex or 0]) for match in found) or script
    # The short ones first: they say what was acted on, and a long one is its content.
    fields = [f"{key}={extract.spelled(value)}" for key, value in arguments.items()]
    return ", ".join(sorted(fields, key=lambda field: len(field) > PIECE // 4))


def _change(arguments: dict[str, Any]) -> Excerpt:
    """The lines that differ. Added ones come first, and the least indented, which say what the rest belong to."""
    old, new = (next((str(arguments[key]) for key in keys if key in arguments), "") for keys in (_REPLACED, _WRITTEN))
    if old or new:
        before, after = dict.fromkeys(old.splitlines()), dict.fromkeys(new.splitlines())
        lines = [f"-{line}" for line in before if line not in after]
        lines += [f"+{line}" for line in after if line not in before]
    else:
        lines = [
            line for value in arguments.values() for line in str(value).splitlines() if line.startswith(("+", "-"))
        ]
    lines = [line for line in lines[:KEPT] if any(map(str.isalpha, line))]
    ranked = (
        (
            (line[0] == "-" and len(lines) > 2) * PIECE
            + PIECE * bool(_SLIGHT.match(line))
            + len(line[1:])
            - len(line[1:].lstrip()),
            place,
            line,
        )
        for place, line in enumerate(lines)
    )
    best = sorted(ranked)[: KEPT // PIECE]
    return Excerpt.of(((rank, at, line[0] + one_line(line[1:], PIECE // 2)) for rank, at, line in best), len(lines))
