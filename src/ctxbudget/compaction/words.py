"""Writes the user's own words, each after the question or proposal that it answers.

When room is short the bulkiest and oldest give way first: a paste is clamped before any short message is touched.
"""

import re
from collections.abc import Sequence

from ctxbudget.compaction.clamp import clamp_text
from ctxbudget.compaction.markup import entry
from ctxbudget.compaction.notes import Words
from ctxbudget.compaction.sizing import fair_share, one_line
from ctxbudget.counting import Counter

PASTE = 400  # tokens from which a message may be clamped
PASTES_SHARE = 0.6  # of the room; whole pastes may not take the rest from all that comes after them
CLAMPED = 120  # the least that is worth keeping of a paste
TAGS = 8  # tokens of markup around a message
WHOLE_PROPOSAL = 1600  # characters
SHORT_REPLY = 80  # bytes; such a reply leans on what it answers

_ASKS = re.compile(
    r"[?？]|吗|请(?:确认|选择)|(?i:confirm|let me know|propos|suggest|recommend|shall i|should i|plan\b)"
)
_LEANS = re.compile(
    r"^\W*(?i:yes|yeah|yep|no|nope|ok|okay(?!, [a-z]+ (?:you|i)\b)|sure|agreed|go|"
    r"do it|please do|proceed|confirm|sounds|that|both)\b"
    r"|^\W*[好是对行可不确同]|(?i:option \w\b|the (?:first|second|third|last|latter|former))|方案|选项|第.[个种]"
)
_OPTION = re.compile(r"^[\s#*-]*(?i:option |方案|选项)?\(?(\d{1,2}|[A-Ha-h])(?:[.):、：]|\*\*| [-–—])", re.MULTILINE)
_CHOICE = re.compile(r"(?<![A-Za-z\d$.,:-])(\d{1,2}|[B-Hb-h]|A)(?![A-Za-z\d'’]|[.,:-]\d)")
_ORDINALS = (("first", "一"), ("second", "二"), ("third", "三"), ("fourth", "四"), ("fifth", "五"))
_SENTENCE = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])|\n+")


def keep_words(words: Sequence[Words], room: int, count: Counter, hint: str, *, latest: bool) -> dict[int, str]:
    """The text to show of each message, by its number. With `latest`, the last is the request being worked on."""
    sizes = {each.number: count(each.text) + TAGS for each in words}
    newest = max(sizes, default=0)

    def burden(each: Words) -> float:
        if latest and each.number == newest:
            return 0
        age = 0 if each is words[0] else 1 - each.number / newest  # the first message usually sets the task
        return sizes[each.number] * (1 + age)

    kept: dict[int, str] = {}
    cut: list[Words] = []
    left = room
    for each in sorted(words, key=burden):
        size = sizes[each.number]
        spared = int(room * (1 - PASTES_SHARE)) if size > PASTE and burden(each) else 0
        if size <= left - spared:
            kept[each.number] = each.text
            left -= size
        elif size > CLAMPED:
            cut.append(each)
    spare = left if latest and newest not in kept else left // 3
    cut = cut[: spare // CLAMPED]
    cap = fair_share([sizes[each.number] for each in cut], spare)
    for each in cut:
        kept[each.number] = clamp_text(each.text, cap - TAGS, count, hint)
    return kept


def keep_questions(words: Sequence[Words], room: int, spare: int, count: Counter) -> dict[int, str]:
    """What each message answers, by its number.

    A reply that means nothing alone gets the gist from `room`. Other gists, then whole proposals, come from `spare`.
    """
    kept: dict[int, str] = {}
    sizes: dict[int, int] = {}
    asked = [each for each in reversed(words) if each.asked]
    leaning = [each for each in asked if _leans(each)]
    rounds = (
        (room, [(each, _gist(each)) for each in leaning]),
        (spare, [(each, _ending(each.asked, WHOLE_PROPOSAL)) for each in leaning]),
        (spare, [(each, _gist(each)) for each in asked if _ASKS.search(each.asked[-600:]) and not _leans(each)]),
    )
    used = 0
    for limit, candidates in rounds:
        for each, text in candidates:
            if used >= limit:
                break
            more = count(text) + TAGS - sizes.get(each.number, 0)
            if used + more <= limit:
                kept[each.number] = text
                sizes[each.number] = sizes.get(each.number, 0) + more
                used += more
    return kept


def write_words(
    words: Sequence[Words], texts: dict[int, str], questions: dict[int, str], *, latest: bool, numbered: bool
) -> list[str]:
    lines = []
    if missing := sum(each.number not in texts and bool(each.text) for each in words):
        lines.append(entry("omitted", f"{missing} of the user's messages"))
    for each in words:
        if each.number in questions:
            lines.append(entry("asked", questions[each.number]))
        if each.number in texts:
            number = f" n={each.number}" if numbered else ""
            mark = " latest" if latest and each is words[-1] else ""
            lines.append(entry(each.role, texts[each.number], number + mark))
    return lines


def _leans(words: Words) -> bool:
    short = len(words.text[:SHORT_REPLY].encode(errors="replace")) < SHORT_REPLY
    asks = _ASKS.search(words.asked) or _OPTION.search(words.asked)
    return bool((len(words.text) < 3 * SHORT_REPLY and _LEANS.search(words.text)) or (short and asks))


def _ending(text: str, chars: int) -> str:
    return text if len(text) <= chars else f"{text[: chars // 4]} … {text[-chars * 3 // 4 :]}"


def _gist(words: Words) -> str:
    """The options that the reply picks, or else the proposal's last sentences, and the closing question."""
    asked, reply = words.asked, words.text[:300]
    if len(asked) <= 320:
        return asked
    marks = list(_OPTION.finditer(asked))
    ends = [*(mark.start() for mark in marks[1:]), len(asked)]
    options = {
        mark[1].lower(): one_line(asked[mark.start() : end].strip().partition("\n\n")[0], 240)
        for mark, end in zip(marks, ends, strict=False)
    }
    labels = list(options)
    picked = {choice.lower() for choice in _CHOICE.findall(reply)}
    picked.update(
        label
        for label, ordinal in zip(labels, _ORDINALS, strict=False)
        if any(word in reply.lower() for word in ordinal)
    )
    lines = [line for label, line in options.items() if label in picked]
    sentences = [sentence for sentence in _SENTENCE.split(asked) if sentence.strip()]
    end = max((index for index, sentence in enumerate(sentences) if _ASKS.search(sentence)), default=len(sentences) - 1)
    closing = " ".join(sentences[max(end - (0 if lines else 3), 0) : end + 1])
    return " … ".join([*lines[:4], closing if len(closing) <= 320 else "…" + closing[-320:]])
