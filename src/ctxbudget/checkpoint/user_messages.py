"""Chooses what is shown of the user's messages, and of the questions that they answer.

When room is short the bulkiest and oldest give way first: a paste is clamped before any short message is touched.
"""

import re
from collections.abc import Collection, Sequence

from msgspec import Struct

from ctxbudget.checkpoint.clamp import shortened
from ctxbudget.checkpoint.extract import PIECE, of_prose
from ctxbudget.checkpoint.text_budget import fair_share, one_line
from ctxbudget.counting import Counter

PASTE = 400  # tokens from which a message may be clamped
SIGNS_OF_OUTPUT = 0.5  # digits and signs for each token, from which a shorter one is taken for a terminal's output
PASTES_SHARE = 0.25  # of the room that other messages leave, which pastes may always take
CLAMPED = 120  # tokens; a paste keeps half as many or is left out
LABEL = 8  # tokens of markup around a message
BRIEF = 40  # characters of a reply that means nothing without what it answers

# The label that opens a list's entry, a heading or a table's row, with one word before it in any language.
_OPTION = re.compile(
    r"^[ \t#*|-]*(?:[^\W\d]{2,9} ?)??\(?(\d{1,2}|(?<![a-z])[A-Ha-h])(?:[.):、：]|\*\*| [-–—|])", re.MULTILINE
)
_CHOICE = re.compile(r"(?<![A-Za-z\d$.,:'’-])(\d{1,2}|[B-Hb-h]|A)(?![A-Za-z\d'’]|[.,:-]\d)")
_SIGNS = re.compile(r"[\d(-+/:-@\[-`{-~]")
_QUESTION = re.compile(r"[?？؟](?!\w)")


class UserMessage(Struct, array_like=True, gc=False):
    """A message of the user's, or an instruction that came in the middle of the history."""

    number: int
    role: str  # or "context", for a part of the message before it that a template may have written
    text: str
    asked: str = ""  # what the assistant had just said
    aside: bool = False  # it came beside a tool's result or inside one, and opened no turn
    inside: str = ""  # the call in whose result it came
    question: tuple[str, bool] | None = None  # what `question` found in `asked`, once a checkpoint has needed it


def kept_texts(
    messages: Sequence[UserMessage], room: int, wanted: int, count: Counter, current: Collection[int]
) -> dict[int, str]:
    """The text to show of each message, by its number. The `current` are being worked on, and are never cut.

    Pastes leave the steps the tokens that are `wanted` for them, but never get less than a part of the room.
    Other long messages leave the steps an eighth, or nothing that was done would show.
    """
    sizes = {each.number: count(each.text + each.inside) + LABEL * (1 + bool(each.inside)) for each in messages}
    newest = max(sizes, default=0)

    def is_output(each: UserMessage) -> bool:
        return sizes[each.number] > CLAMPED and len(_SIGNS.findall(each.text)) > sizes[each.number] * SIGNS_OF_OUTPUT

    def burden(each: UserMessage) -> float:
        age = 0 if each is messages[0] else 1 - each.number / newest  # the first message usually sets the task
        return sizes[each.number] * (1 + age + bool(each.inside or each.role == "context"))

    kept = {each.number: each.text for each in messages if each.number in current}
    left = room - sum(sizes[number] for number in kept)
    pastes: list[UserMessage] = []
    for each in sorted((each for each in messages if each.number not in current), key=burden):
        spared = min(wanted, room // 8) if sizes[each.number] > CLAMPED else 0
        if not is_output(each) and sizes[each.number] <= min(left - spared, PASTE):
            kept[each.number] = each.text
            left -= sizes[each.number]
        elif sizes[each.number] > CLAMPED:
            pastes.append(each)
    spare = max(left - wanted, CLAMPED * 3 // 4)
    left = max(left - wanted, int(left * PASTES_SHARE), 0)
    asks = {
        each.number: min(sizes[each.number], spare if is_output(each) else left)
        for each in pastes[: left * 2 // CLAMPED]
    }
    cap = fair_share(list(asks.values()), left)
    limits = {number: min(size, cap) - LABEL for number, size in asks.items()}
    return kept | {
        each.number: shortened(each.text, limits[each.number], count) for each in pastes if each.number in asks
    }


def offers_options(text: str) -> bool:
    return bool(_OPTION.search(text))


def question(asked: str, reply: str) -> tuple[str, bool]:
    """What a reply answers, if it may need that to be understood; and whether it surely does.

    That is the options that it names, or else all of them, and the closing question. No word of any language is needed.
    """
    asked = asked.replace("**", "")
    marks = list(_OPTION.finditer(asked))
    ends = [*(mark.start() for mark in marks[1:]), len(asked)]
    options = {mark[1].lower(): asked[mark.start() : end] for mark, end in zip(marks, ends, strict=False)}
    picked = [options[label] for label in dict.fromkeys(_CHOICE.findall(reply[:PIECE].lower())) if label in options]
    picked = picked if _CHOICE.search(reply[:BRIEF]) else []
    if len(reply) > BRIEF and _OPTION.match(reply) and not _QUESTION.search(" ".join(picked)):
        picked = []  # the reply is a list of its own, or quotes an entry of some earlier list
    said = [text for _, text in sorted(of_prose(asked[-4 * PIECE :]).pieces)]
    last = next((at for at in reversed(range(len(said))) if _QUESTION.search(said[at])), None)
    brief = len(reply) <= BRIEF and not _QUESTION.search(reply) and not reply.startswith("/")
    asks = last is not None and len(reply) <= PIECE // 2 and not _QUESTION.search(reply)
    if not said or not (picked or asks or (brief and (marks or len(reply) <= BRIEF // 2))):
        return "", False
    end = len(said) if last is None else last + 1
    closing = said[end - 1]
    if len(closing) < BRIEF and not picked:  # "Shall I go ahead?" says nothing either
        closing = " ".join(said[max(end - 2, 0) : end])
    closing = closing if len(closing) <= PIECE else "…" + closing[-PIECE:]
    if (
        not brief
        or not marks
        or asked[marks[-1].start() :].strip().count("\n") > 2
        or (last is None and len(reply) > BRIEF // 2)
    ):
        options = {}  # a list that the closing words do not follow is seldom one to choose from
    chars = PIECE if picked else PIECE // 3
    lines = [one_line(each.strip().partition("\n\n")[0], chars) for each in picked or options.values()]
    return " … ".join([*(line for line in lines if line not in closing), closing]), bool(picked) or brief
