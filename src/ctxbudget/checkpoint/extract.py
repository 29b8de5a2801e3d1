"""Finds what is worth keeping of a text: whole sentences, whole lines, labelled values and exact names.

Nothing is reworded. An excerpt is a choice of pieces in their own order, with a mark wherever some are left out.
"""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from heapq import merge
from itertools import compress, islice
from typing import Any

from msgspec import Struct

from ctxbudget.checkpoint.text_budget import one_line

PIECE = 240  # characters of one sentence or line
KEPT = 4000  # characters of one text that the notes keep
SCANNED = 100_000  # characters of one text that are searched for names
MAX_DEPTH = 20  # levels of JSON that are looked into
ENDS = 5  # lines at each end of an output
GAP = "…"

# An escape sequence, a control character or a drawn line. A pattern that starts with one set is searched for fastest.
_TERMINAL = re.compile(
    r"[\x00-\x08\x0e-\x1f─-▟](?:(?<=\x1b)(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?)|(?<![─-▟])|[─-▟]+)"
)
# Every line that plainly reports a failure has one of the first words, in lower case. The others only hint at trouble.
_FOREIGN = ("fehler", "fehlgeschlagen", "erreur", "échec", "ошибка", "错误", "失败", "エラー", "失敗", "오류", "실패")
_PLAIN_WORDS = (
    "error",
    "fail",
    "fatal",
    "panic",
    "exception",
    "traceback",
    "not ok",
    "exit",
    "\ne   ",
    "': false",
    *"✗✕✘✖❌×●",
    *_FOREIGN,
)
_REFUSED = ("declined", "rejected", "refused", "denied")
_VAGUE_WORDS = ("err!", " fault", "segfault", "not found", "no such", "异常", *_REFUSED)
# How a sentence says that something was not done, in lower case.
_REFUSING = (
    *(*_REFUSED, "unable to", "unfortunately", "unsuccessful", "failed", "cannot"),
    *("can't", "couldn't", "wasn't", "n't been", "was not ", "were not ", "could not ", "did not ", "not be"),
    *("not allowed", "not permitted", "not possible", "nothing was", "abgelehnt", " nicht ", "refusé", "n'a pas"),
    *("отклон", "отказ", "не удалось", "拒绝", "无法", "未能", "拒否", "できません", "거부", "거절", "수 없"),
)
_COMPILER = re.compile(r":\d+:\d+: ")
_VAGUE = re.compile("|".join(("error|fail|fatal|panic|exception", *_VAGUE_WORDS, *_FOREIGN)))
_FAILS = re.compile(
    r"\b(?:FAIL(?:ED|URE)?|FATAL)\b|^(?:not ok|[✗✕✘✖❌×●] |\(fail\)|Failed \S+ \[|Traceback|E {3})"
    r"|^[\w.]+(?:Error|Exception):|^\S+:\d+:\d+: "
    r"|(?:^|: )(?i:panic|fatal|error)(?:[:\[]| [A-Z]+\d)|\b[1-9]\d* (?:failed|failing|errors?)\b"
    r"|(?i:exit(?:ed with)? (?:code|status):? [1-9]|(?:\.\.\.| -) (?:failed|error)$)"
    rf"|(?i:(?:{'|'.join(_FOREIGN)})(?: ?[:：]|$))"
    r"""|<failure[ >]|": ?"fail(?:ed)?"|'(?:ok|success)': False"""
)
_PASSES = re.compile(
    r"(?:\bok|PASS(?:ED)?|passed)(?: +[(\[].*| [\d.]+m?s)?$"
    r"|^(?:ok\s|[✓✔√✅]|\(pass\)|(?:--- |\S+::\S+ )?PASS|=== RUN|\[ +(?:OK|RUN) |.* \.\.\. ok$)"
)
_VERDICT = re.compile(r" (?<=\d )(?:pass|issues|tests?\b|files? changed)|\n(?:ok[ \t]|PASS)")
_JSON_FAILS = re.compile(
    r'"(?:(?:ok|success|passed)": ?false|(?:error|failure)s?": ?(?:"(?!"|none"|0")|[{\[]\s*["{])'
    r'|(?:exit|returncode)\w*": ?"?[1-9]|is_?error": ?true'
    r'|: ?"(?:fail(?:ed|ure)?|error(?:ed)?|rejected|declined|denied)")',
    re.IGNORECASE,
)
_OUTCOME_KEY = re.compile(
    r"status|state|outcome|result|errors?|reason|message|(?:exit|return|status)?_?code", re.IGNORECASE
)
_SENTENCE_END = re.compile(
    r"(?<=[.!?]\*\*)\s+|(?<=[^\d\s][.!?؟।])(?<!e\.g\.)(?<!i\.e\.)\s+(?![a-z])|(?<=\d\d\.)\s+(?=[A-Z])|(?<=[。！？])"
)
_INTENT = re.compile(
    r"(?:\w+[,!] )?(?:(?i:now|next|first|then),? )?"
    r"(?:[Ll]et(?: me|['’]s)|I(?:['’]ll|['’]m \w+ing| (?:also )?need to))\b"
    r"|Now \w+ |(?:\w+ )?\w+[.!]$|.*[:：]$"
)
_FILE_LINK = re.compile(r"\[([^\[\]\n]+)\]\(/[^():\s]+(:\d+)?\)")
_EXPLAINS = re.compile(r"(?i)\b(?:because|cause[sd]?|bug|problem|fixed|instead|so that|which means)\b")
_CONTRARY = re.compile(r"(?:But|However|Actually)\b")
_OUTLINE = re.compile(
    r"^(?: *\d+(?:→|\t|: )|[\w./-]+:\d+:)?"
    r"((?:#{1,3}|export|pub|func|def|class|type|fn|interface|const) [^\n]*\w[^\n{]*|[\t ]?\w+ += [\d\"'][^\n]*)",
    re.MULTILINE,
)
_EXACT = re.compile(r"(?![\d-]+\.\d+$|\d{1,4}[A-Za-z]{1,3}$)(?=.*[\d_@]|[A-Z]{6}$)[\w#@./-]{4,80}")
_HAS_WORD = re.compile(r"[^\W_]").search
_DIGITS = re.compile(r"\d+")

# Splitting by a translation table is several times as fast as any pattern, and leaves patterns few words to see.
_WORD_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./@~"
_SPACED = bytes(byte if byte in _WORD_BYTES else ord(" ") for byte in range(256))
_NAME = re.compile(
    r"\n(?![A-Z]?[a-z]*+$)"  # most words are plain ones, and end here
    r"(?:(?=\.\w[\w.-]*/|[~/])|[-.]*+)(?=[\d-]{8}|.*?[A-Za-z])"
    r"((?=.*?(?:[\d_]|\w[./@]\w|[a-z][A-Z]))[\w~/.@].{2,200}\w)[-./@~]{0,2}$",
    re.MULTILINE | re.ASCII,
)


class Excerpt(Struct, array_like=True, gc=False):
    pieces: list[tuple[int, str]] = []  # each with its place in the text, the most telling first
    length: int = 0  # the number of pieces in the whole text

    @classmethod
    def of(cls, ranked: Iterable[tuple[int, int, str]], length: int) -> "Excerpt":
        """From each piece's rank, place and text."""
        pieces = [(place, text) for _, place, text in sorted(ranked)]
        return cls(_within(pieces, KEPT), length)

    def cut(self, chars: int) -> "Excerpt":
        return Excerpt(_within(self.pieces, chars), self.length)

    def text(self, chars: int, joint: str = " ", shown: str = "") -> str:
        """The best pieces within `chars` characters, and at least one, less those that are `shown` elsewhere."""
        words, expected = [], 0
        for place, piece in sorted(_within(self.pieces, chars)):
            if piece not in shown:
                words += [piece] if place == expected else [GAP, piece]
                expected = place + 1
        return (
            joint.join([*words, GAP] if words and expected < self.length else words)
            .replace(f"{joint}{GAP}", " …")
            .replace(f"{GAP}{joint}", "… ")
        )


def _within(pieces: list[tuple[int, str]], chars: int) -> list[tuple[int, str]]:
    for number, (_, text) in enumerate(pieces):
        if number and chars < len(text) // 2 and not pieces[number - 1][1].endswith(":"):  # a heading needs its text
            return pieces[:number]
        chars -= len(text)
    return pieces


def whole(text: str) -> Excerpt:
    """One piece, which is shown whole or not at all."""
    return Excerpt([(0, " | ".join(filter(None, map(" ".join, map(str.split, text.splitlines())))))], 1)


def without_codes(text: str) -> str:
    """A text less its terminal codes and drawn lines."""
    return _TERMINAL.sub("", text) if "\x1b" in text or len(text) < KEPT else text


def shape(text: str) -> str:
    """What texts that differ only in their numbers have in common."""
    return _DIGITS.sub("0", text)


def sentences(line: str) -> list[str]:
    return [each for each in _SENTENCE_END.split(" ".join(line.split())) if each]


def _is_brief(sentence: str) -> bool:
    return len(sentence.encode(errors="replace")) < PIECE // 8


def _with_sequels(said: list[str]) -> list[str]:
    """A sentence brings a short or contrary one that follows it, since "That was wrong." changes what it says."""
    joined: list[str] = []
    for at, sentence in enumerate(said):
        follows = at and joined[-1] == said[at - 1] and not _is_brief(said[at - 1]) and sentence[-1] not in "?？"
        if follows and (_is_brief(sentence) or _CONTRARY.match(sentence)):
            joined[-1] += f" {sentence}"
        else:
            joined.append(sentence)
    return joined


def of_prose(text: str, *, interim: bool = False) -> Excerpt:
    """The sentences that say most: the opening, what is stressed or explained, and what is exact.

    A sentence brings the heading and the list entry that it stands under, since "Not done:" changes all that follows.
    An `interim` remark loses what only announces the next call, which would read as done.
    """
    found: list[tuple[str, float, int | None]] = []  # each piece with its worth, and the place of what it stands under
    heading = entry = None
    code = False
    for indented in _FILE_LINK.sub(r"\1\2", text).splitlines():
        line = indented.replace("**", "").strip()
        code ^= line.startswith("```")
        if line.startswith("```") or not _HAS_WORD(line):
            continue
        if code:
            found.append((one_line(line, PIECE), 1 - len(found) / KEPT - indented[0].isspace(), heading))
        elif not interim and len(line) < PIECE // 2 and (line[0] == "#" or line[-1] in ":："):
            under = heading if heading == len(found) - 1 else entry if indented[0].isspace() else None
            found.append((line.lstrip("# ").rstrip(":：") + ":", -1, under))
            heading = len(found) - 1
        else:
            under = entry if indented[0].isspace() and entry is not None else heading
            entry = entry if indented[0].isspace() else len(found)
            for number, sentence in enumerate(
                _with_sequels(sentences(indented)) if not interim else sentences(indented)
            ):
                plain = one_line(sentence.replace("**", ""), 2 * PIECE)
                if not (interim and len(plain) < PIECE and _INTENT.match(plain)):
                    first = (not number and not indented[0].isspace()) + (under == len(found) - 1)
                    found.append((plain, _worth(sentence, len(found)) + first, under))
    order: dict[int, None] = {}
    for place in sorted(range(len(found)), key=lambda at: -found[at][1]):
        chain = [place]
        while (under := found[chain[0]][2]) is not None and under < chain[0] and under not in order:
            chain.insert(0, under)
        order |= dict.fromkeys(chain)
    return Excerpt(_within([(place, found[place][0]) for place in order], 2 * KEPT), len(found))


def _worth(sentence: str, place: int) -> float:
    """Only the words that explain or object are English; all other signs hold in any language."""
    exact = "`" in sentence or bool(_DIGITS.search(sentence, 3))
    slight = (not exact and _is_brief(sentence)) or sentence.endswith("?")
    return exact + ("**" in sentence) + 2 * bool(_EXPLAINS.search(sentence)) + 5 / (1 + place / 2) - 5 * slight


def of_file(text: str) -> Excerpt:
    """How long a file or a search's output is, and then its outline: headings, definitions and constants."""
    outline = dict.fromkeys(one_line(line, PIECE // 2) for line in _OUTLINE.findall(text, 0, SCANNED))
    lines = [
        f"({text.count(chr(10)) + 1} lines)",
        *(outline or (one_line(each, PIECE // 2) for each in text.split("\n", ENDS)[:ENDS])),
    ]
    # The places leave gaps, because the lines are not neighbours in the file.
    return Excerpt(_within([(2 * at, line) for at, line in enumerate(lines)], KEPT // 2), 2 * len(lines))


def failures(text: str, most: int, *, plain_only: bool = False) -> list[tuple[bool, int, str]]:
    """Lines that report trouble: whether each plainly reports a failure, its place, and the line. The plain come first.

    Lines that differ from an earlier one in numbers alone come after those that say something new.
    """
    plain: dict[str, tuple[bool, int, str]] = {}
    alike: dict[str, tuple[bool, int, str]] = {}
    vague: dict[str, tuple[bool, int, str]] = {}
    lowered = _lowered(text)
    words = _present(lowered, _PLAIN_WORDS + _VAGUE_WORDS * (not plain_only))
    end = counted = place = 0
    for found in merge(
        *(_places(lowered, word) for word in words), (each.start() for each in _COMPILER.finditer(text))
    ):
        if len(plain) >= most:
            break
        if found < end:
            continue
        earliest = max(found - PIECE // 2, end)
        start = max(text.rfind("\n", earliest, found) + 1, earliest)
        end = text.find("\n", found, start + PIECE)
        end = start + PIECE if end < 0 else end
        line = _TERMINAL.sub("", text[start:end]).strip()
        place, counted = place + text.count("\n", counted, start), start
        if _FAILS.search(line) and not _PASSES.match(line):
            if plain.setdefault(shape(line), (True, place, line))[2] != line and len(alike) < most:
                alike.setdefault(line, (True, place, line))
        elif len(vague) < most and not plain_only and _VAGUE.search(lowered, start, end) and not _PASSES.search(line):
            vague.setdefault(shape(line), (False, place, line))
    return [*plain.values(), *alike.values(), *vague.values()][:most]


def _places(text: str, word: str) -> Iterator[int]:
    """Where each occurrence ends. Looking for each word in turn is several times as fast as one pattern for all."""
    at = 0
    while (at := text.find(word, at)) >= 0:
        at += len(word)
        yield at - 1


def objections(text: str) -> list[str]:
    """The first and the last few sentences that may say that something was not done. Indented lines are code."""
    lines = "\n".join(_long_texts(text)).split("\n")
    prose = "\n".join([line for line in lines if line and line[0] != " " and "\t" not in line])
    if not (words := _present(_lowered(prose), _REFUSING)):
        return []
    lines = [line for line in prose.split("\n") if _present(_lowered(line), words)]
    said = list({each: 0 for line in lines for each in sentences(line) if _present(_lowered(each), words)})
    return [_around_refusal(each) for each in said[:2] + said[2:][-1:]]


def up_to_refusal(sentence: str) -> str:
    lowered = _lowered(sentence)
    return sentence[: min((lowered.find(word) + len(word) for word in _present(lowered, _REFUSING)), default=None)]


def _around_refusal(sentence: str) -> str:
    start = max(len(up_to_refusal(sentence)) - PIECE // 2, 0) if len(sentence) > PIECE else 0
    return GAP * bool(start) + one_line(sentence[start:], PIECE)


def _present(text: str, words: Iterable[str]) -> list[str]:
    """One character is looked for many times as fast as a word, and rules out those of other scripts."""
    return [word for word in words if word[0] in text and word in text] if text else []


def _long_texts(value: Any, depth: int = 0) -> Iterator[str]:
    """A text, or those inside the JSON that it spells."""
    if isinstance(value, str) and len(value) > PIECE:
        yield from [value] if (inner := parse_json(value)) is None else _long_texts(inner, depth + 1)
    elif isinstance(value, dict | list) and depth < MAX_DEPTH:
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _long_texts(inner, depth + 1)


def _lowered(text: str) -> str:
    """In lower case, with every character in its place."""
    return text.replace("İ", "i").replace("’", "'").lower()


def has_verdict(text: str) -> bool:
    return bool(_VERDICT.search(f"\n{text}"))


def json_fails(text: str) -> bool:
    return bool(_JSON_FAILS.search(text))


def of_output(text: str) -> tuple[Excerpt, bool, bool]:
    """A command's failures, its verdict and its ends; whether it reports a failure; whether it has a verdict."""
    lines = text.split("\n")
    failed = [place for _, place, _ in failures(text, 2 * ENDS, plain_only=True)]
    last = range(len(lines) - 1, max(len(lines) - 2 * ENDS, -1), -1)
    ending = [lines[place][:PIECE] for place in last]
    verdicts = list(compress(last, map(has_verdict, ending))) if has_verdict("\n".join(ending)) else []
    explaining = [place + step for place in failed for step in (1, -1) if 0 <= place + step < len(lines)]
    ends = [place for pair in enumerate(last[:ENDS]) for place in pair]
    shown: dict[str, int] = {}
    for place in dict.fromkeys([*failed[:1], *verdicts[:1], *explaining[:2], *failed, *explaining, *ends]):
        if _HAS_WORD(lines[place]) and (place in verdicts or not verdicts or not _PASSES.search(lines[place][:PIECE])):
            shown.setdefault(one_line(lines[place], PIECE), place)
    return Excerpt([(place, line) for line, place in shown.items()], len(lines)), bool(failed), bool(verdicts)


def parse_json(text: str) -> Any:
    """The object or array that a text spells, with its numbers as they are written. None if it is anything else."""
    if text.lstrip().startswith(("{", "[")):
        try:
            return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
        except (ValueError, RecursionError):
            pass
    return None


def of_json(value: Any) -> Excerpt:
    """Each record's name, state and ids, then its other fields. Every value keeps its key and its record."""
    pieces = list(islice(_records(value, "", 0), KEPT // 8))
    return Excerpt.of(((rank, place, text) for place, (rank, text) in enumerate(pieces)), len(pieces))


def _records(value: Any, label: str, depth: int) -> Iterator[tuple[int, str]]:
    if depth > MAX_DEPTH:
        return
    if isinstance(value, list) and not _is_flat(value):
        for number, inner in enumerate(value):
            yield from _records(inner, "" if number else label, depth + 1)
        return
    fields = value if isinstance(value, dict) else {"": value}
    flat = {key: inner for key, inner in fields.items() if _is_flat(inner)}
    first: list[str] = []
    rest: list[str] = []
    failing = [key for key in flat if json_fails(json.dumps({key: flat[key]}))] if json_fails(json.dumps(flat)) else []
    for key, inner in flat.items():
        text = f"{key}={spelled(inner)}" if key else spelled(inner)
        if key in failing or may_be_outcome(key, inner if not depth or isinstance(inner, bool) else None):
            first.insert(0 if sum(map(len, first)) > PIECE else len(first), text)  # or else it might be cut off
        else:
            (first if not first or key == "name" or any(values(inner)) else rest).append(text)
    opening = "" if any(field.endswith(f"={label}") for field in first) else label
    if first or opening:
        yield (
            0 if failing or label in ("error", "errors") else min(depth, 1),
            f"{opening}▸ {one_line(', '.join(first), 2 * PIECE)}".strip(),
        )
    if rest:
        yield 2 + min(depth, 1), one_line(", ".join(rest), 2 * PIECE)
    for key, inner in fields.items():
        if not _is_flat(inner):
            yield from _records(inner, key, depth + 1)


def may_be_outcome(key: str, value: Any) -> bool:
    """Whether a field may say how a call went. In any language, that takes a flag or a single word."""
    return isinstance(value, bool) or (isinstance(value, str) and value.isalpha()) or bool(_OUTCOME_KEY.fullmatch(key))


def _is_flat(value: Any) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return not any(isinstance(each, dict | list) for each in members)


def spelled(value: Any, depth: int = 0) -> str:
    """A JSON value without its quotation marks."""
    if isinstance(value, str):
        return one_line(value, PIECE)
    if depth > MAX_DEPTH:
        return GAP
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={spelled(inner, depth + 1)}" for key, inner in value.items()) + "}"
    return (
        f"[{', '.join(spelled(each, depth + 1) for each in value)}]" if isinstance(value, list) else json.dumps(value)
    )


def spaced(text: str) -> str:
    """A text with a space for each character that is in no name, and for each line end that JSON has escaped."""
    spelled = text.encode(errors="replace")
    spelled = spelled.replace(b"\\n", b" ").replace(b"\\t", b" ") if "\\" in text else spelled
    return spelled.translate(_SPACED).decode()


def bare(found: list[str]) -> list[str]:
    """Names without their keys. In a list, those that have a key come first."""
    return [each.rpartition("=")[2] for each in found] if found and "=" in found[0] else found


def names(text: str) -> list[str]:
    """The paths, ids and symbols in a text, which a model cannot guess and may have to spell again. Commonest first."""
    found = spaced(text[:SCANNED]).split()
    words = Counter(found[:-1] if len(text) > SCANNED else found)  # the last word may have been cut
    lines = "\n".join(["", *sorted(words, key=words.__getitem__, reverse=True)])
    return list(dict.fromkeys(_NAME.findall(lines)))


def values(value: Any, key: str = "", depth: int = 0) -> Iterator[str]:
    """The ids, dates and codes in a JSON value, each as "key=value". An amount would mislead without its record."""
    if isinstance(value, str):
        yield from [f"{key}={value}"] if _EXACT.fullmatch(value) else ()
    elif isinstance(value, dict | list) and depth < MAX_DEPTH:
        for name, inner in value.items() if isinstance(value, dict) else ((key, each) for each in value):
            yield from values(inner, name, depth + 1)


def listed(found: list[str]) -> str:
    """Names on one line. Values of one key stand together, after it."""
    if "=" not in (plain := ", ".join(found)):
        return plain
    by_key: dict[str, list[str]] = {}
    for text in found:
        key, _, name = text.rpartition("=")
        by_key.setdefault(key, []).append(name)
    return "; ".join(f"{key}=" * bool(key) + ", ".join(names) for key, names in by_key.items())
