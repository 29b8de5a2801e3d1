"""Finds what is worth keeping of a text that is about to go: errors, labelled values, and exact names.

A name is a path, an id or a symbol: something a model cannot guess and may have to spell again. A number means nothing
alone, so it is only ever kept with its label. In JSON every value keeps its key and its record.
"""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from ctxbudget import jsonio
from ctxbudget.compaction.sizing import one_line
from ctxbudget.errors import InputError

MAX_DETAILS = 400  # of one text
MAX_LABELLED = 40
MAX_ERRORS = 8
LINE = 200  # characters of one error line or one JSON string


class Detail(NamedTuple):
    text: str  # as it is shown
    name: str  # the exact value in it, by which sightings elsewhere add up; empty if it has none
    weight: float  # how likely it is to be needed, from its own text alone
    key: str = ""  # what it is the value of: a newer detail with this key replaces it
    group: str = ""  # the record or file that it belongs to


# Splitting bytes on a translation table is several times as fast as any pattern, and leaves patterns few words to see.
_WORD_BYTES = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./@~#%+\x01"
_SPACED = bytes(byte if byte in _WORD_BYTES else 32 for byte in range(256))
_NAME = re.compile(
    r"""^ (?: [-+.%]* (?=[\w#@]) | (?=[~./]) )   # a diff's or a flag's leading signs are not part of it
    ( (?=.*? (?: [\d_] | \w[-./@]\w | [a-z][A-Z] | [A-Z]{2} )) .{2,200} \w ) \W* $""",
    re.MULTILINE | re.VERBOSE | re.ASCII,
)
_DEFINED = re.compile(r"(?:func(?: \([^()\n]{1,80}\))?|def|class|type|function|interface|fn|struct|const) (\w{3,})")
_ERROR = re.compile(
    r"E(?:RROR|rror[:\[ ]|xception[: ])|error(?::|\[| [A-Z]+\d)|F(?:AIL|ATAL)|fa(?:tal:|iled:)|panic:|Traceback"
    r"|denied|No such file|错误|失败|异常"
)
_FIELD = re.compile(r"\n[-*\s]{0,4}([^\W\d][\w /]{0,28})(?:: +|： ?| = )([^\s{(\[][^\n{(;]{0,60})(?=\n)")
_WIDE = re.compile(
    r"([^\W\d]{1,12})：([^\s，。；、：]{1,40})|[《「“]([^\n》」”]{2,40})[》」”]|(?<!\S)(\S{0,120}/\S{1,120})"
)
_LABEL = re.compile(r"(?:[^\W\d]\w{0,30} ){0,1}[^\W\d]\w{0,30}[\"']? ?(?:[:=：] ?|:= )?[\"'$¥€£]?$")
_UNIT = re.compile(r"(?::\d\d){1,2}|%| ?[^\W\d]{1,12}")
_NUMBER = re.compile(r"[\d.,+#-]+")
_HAS_DIGIT = re.compile(r"\d").search
_SOURCE_LINE = re.compile(r"^([\w./@-]{3,200}\.\w{1,8})[:-]\d+[:-](.*)", re.MULTILINE)
_ID_KEY = re.compile(r"(?i:(?:^|_)(?:id|ids|key|code|number|no|path|url|ref|sku)$)|[a-z]Id$")


def names(text: str) -> dict[str, int]:
    """The exact names in a text, in order, each with how often it occurs."""
    words = Counter(text.encode(errors="replace").replace(b"://", b"\x01//").translate(_SPACED).decode().split())
    found = _NAME.findall("\n".join(words))
    return {name.replace("\x01", ":"): words.get(name, 1) for name in found}


def error_lines(text: str, most: int = MAX_ERRORS) -> list[str]:
    """The first lines that report errors, without repeats."""
    lines: dict[str, None] = {}
    at = 0
    for _ in range(20 * most):
        if len(lines) == most or not (match := _ERROR.search(text, at)):
            break
        earliest = max(match.start() - LINE // 2, 0)
        start = max(text.rfind("\n", earliest, match.start()) + 1, earliest)
        end = text.find("\n", match.end(), start + 2 * LINE)
        at = start + 2 * LINE if end < 0 else end
        lines[one_line(text[start:at], LINE)] = None
    return list(lines)


def parse_json(text: str) -> Any:
    """The object, array or string that a text spells; None if it is anything else."""
    if text[:64].lstrip().startswith(("{", "[", '"')):
        try:
            return jsonio.loads(text)
        except InputError:
            pass
    return None


def details(text: str, scan: int) -> list[Detail]:
    """What is worth keeping of a result, in its own order. Of a long text, only `scan` characters are read."""
    if len(text) <= 8 * scan and isinstance(value := parse_json(text), dict | list):
        return json_details(value, scan)
    return text_details(text, scan)


def json_details(value: Any, scan: int) -> list[Detail]:
    return list(islice(_leaves(value, "", "", scan // 4, 0), MAX_DETAILS))


def _leaves(value: Any, group: str, key: str, scan: int, depth: int) -> Iterator[Detail]:
    if isinstance(value, dict | list):
        if depth > 12:
            return
        here = f"{group}.{key}" if group and key else group or key
        if isinstance(value, dict):
            # What is inside a record's own sub-objects still describes that record.
            inside = group if group.endswith("]") else here
            for name, inner in value.items():
                yield from _leaves(inner, inside, str(name), scan, depth + 1)
        elif all(not isinstance(inner, dict | list) for inner in value[:20]):
            for index, inner in enumerate(value):
                for detail in _leaves(inner, here, "", scan, depth + 1):
                    yield detail._replace(key=f"{here}[{index}]{detail.key}")
        else:
            for index, inner in enumerate(value):
                yield from _leaves(inner, f"{here}[{index}]", "", scan, depth + 1)
        return
    text = value if isinstance(value, str) else jsonio.compact(value)
    if len(text) > LINE or "\n" in text:
        yield Detail(f"{key}: {one_line(text, 80)}" if key else one_line(text, 80), "", 0.2, f"{group}.{key}", group)
        yield from (detail._replace(group=detail.group or group or key) for detail in text_details(text, scan))
    elif text:
        exact = (" " not in text and len(text) > 3 and not text.islower()) or (bool(_HAS_DIGIT(text)) and len(text) > 3)
        weight = 1.5 if exact and (not key or _ID_KEY.search(key)) else 0.3
        if key in ("name", "title", "status", "error", "message"):
            weight = 0.8
        shown = f"{key}: {text}" if key else text
        yield Detail(shown, text if exact else "", weight, f"{group}.{key}", group)


def text_details(text: str, scan: int) -> list[Detail]:
    if len(text) > scan:
        text = f"{text[: scan * 3 // 4].rpartition(' ')[0]}\n{text[len(text) - scan // 4 :].partition(' ')[2]}"
    found = [Detail(line, "", 3 / (1 + rank)) for rank, line in enumerate(error_lines(text))]
    found += _fields(text)
    defined = dict.fromkeys(_DEFINED.findall(text), 1)
    homes = _homes(text)
    labelled = 0
    for name, times in islice((defined | names(text)).items(), 4 * MAX_DETAILS):
        number = name[0] in "0123456789#" and _NUMBER.fullmatch(name)
        if labelled < MAX_LABELLED and (number or _HAS_DIGIT(name)):
            labelled += 1
            if detail := _with_label(text, name, bool(number)):
                found.append(detail)
                continue
        if not number or len(name) > 6:
            weight = (1.0 if name in defined else 0.6 if "/" in name else 0.4) * min(times, 9) ** 0.5
            found.append(Detail(name, name, weight, "", homes.get(name, "")))
    if len(found) > MAX_DETAILS:
        least = sorted(detail.weight for detail in found)[-MAX_DETAILS]
        found = [detail for detail in found if detail.weight >= least][: 2 * MAX_DETAILS]
    return found


def _fields(text: str) -> Iterator[Detail]:
    """Lines such as "Status: shipped", and the labelled values, titles and paths of text that is not ASCII."""
    for match in islice(_FIELD.finditer(f"\n{text}\n"), MAX_LABELLED):
        label, value = match[1].strip(), match[2].strip()
        yield Detail(f"{label}: {value}", "" if " " in value else value, 0.5, label)
    if not text.isascii() and len(text.encode(errors="replace")) > 1.05 * len(text):
        for match in islice(_WIDE.finditer(text), 4 * MAX_LABELLED):
            label, value, title, path = match.groups()
            if label:
                yield Detail(match[0], value, 0.8, f"{label}：{value}")
            elif title or not path.isascii():
                yield Detail(match[0], title or path, 0.6)


def _with_label(text: str, name: str, number: bool) -> Detail | None:
    """A value with the words that lead up to it, and a number with its unit too."""
    at = text.find(name)
    start = max(text.rfind("\n", max(at - 48, 0), at) + 1, at - 48, 0)
    label = _LABEL.search(text, start, at) if at > start else None
    if label is None or not (number or label[0].rstrip("\"' ").endswith((":", "=", "："))):
        return None
    unit = _UNIT.match(text, at + len(name)) if number else None
    assigned = label[0].rstrip("\"'$¥€£ ").endswith((":", "=", "："))
    shown = label[0] + name + (unit[0] if unit else "")
    return Detail(shown, name, 0.7 if assigned else 0.4, label[0].rstrip("\"'$¥€£:=： ") if assigned else "")


def _homes(text: str) -> dict[str, str]:
    """For search output and compiler messages, the file in whose line each name first stands."""
    if not _SOURCE_LINE.search(text, 0, 600):
        return {}
    lines: dict[str, list[str]] = {}
    for path, line in _SOURCE_LINE.findall(text):
        lines.setdefault(path, []).append(line)
    return {name: path for path in reversed(lines) for name in (path, *names("\n".join(lines[path])))}


def listing(chosen: list[Detail], beside: str = "") -> str:
    """Details on one line, those of a record or a file together, less any that the line or `beside` already shows."""
    groups: dict[str, list[str]] = {}
    phrases = " ".join([beside, *(detail.text for detail in chosen if detail.text != detail.name)])
    for detail in chosen:
        texts = groups.setdefault(detail.group, [])
        bare = detail.text == detail.name
        if not (bare and (detail.name in phrases or detail.name == detail.group)) and detail.text not in texts:
            texts.append(detail.text)
    shown = (
        f"{group} {{{', '.join(texts)}}}" if group and texts else group or ", ".join(texts)
        for group, texts in groups.items()
    )
    return "; ".join(filter(None, shown))


def best(found: list[Detail], chars: int) -> list[Detail]:
    """The details that are worth most for their length, in their own order, up to about `chars` characters."""
    chosen = []
    for index in sorted(range(len(found)), key=lambda i: -found[i].weight / (len(found[i].text) + 12)):
        chars -= len(found[index].text) + 2
        if chars < 0:
            break
        chosen.append(index)
    return [found[index] for index in sorted(chosen)]
