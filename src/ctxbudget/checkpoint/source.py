"""What a checkpoint is written from: notes on all the history that it replaces, over every compaction so far.

Notes are stored beside the checkpoint and hold more than it shows. Each new checkpoint is written from them, never from
the text of the last one, so nothing decays by being rewritten.
"""

import re
from collections.abc import Callable, Sequence
from typing import Any, get_args

from msgspec import Struct

from ctxbudget.checkpoint import extract, markup, steps, working_state
from ctxbudget.checkpoint.action_log import NAMED_STEPS, WEIGHTS
from ctxbudget.checkpoint.markup import Facts
from ctxbudget.checkpoint.steps import SHORT, Exchange, Step
from ctxbudget.checkpoint.text_budget import one_line
from ctxbudget.checkpoint.user_messages import BRIEF, UserMessage, offers_options
from ctxbudget.checkpoint.working_state import State, StateKind
from ctxbudget.formats.pairing import OpenCalls
from ctxbudget.formats.view import Item, Part
from ctxbudget.harnesses.passages import PURPOSES, Passage, words_of
from ctxbudget.meter import Route

MAX_ENTRIES = 2000  # of the user's messages, and of steps; what goes beyond that can still be recalled
RECENT = 3 * NAMED_STEPS  # steps that keep their names; those that are noted already cost little to keep
OLD_CHARS = 250  # for each unit of an older step's weight; among so many steps, no checkpoint has room for more

_ASKS_USER = re.compile("(?i)user|human|followup")  # in a name; a bare `question` may search a knowledge base
_WRITTEN_CALL = re.compile(r"^(?:Action\b|```|\{|<(?!think)\w+[ >=])", re.MULTILINE)


class Notes(Struct):
    """This is a stored format."""

    words: list[UserMessage] = []
    log: list[Step] = []
    state: dict[str, State] = {}
    decisions: dict[str, str] = {}  # a verified quotation, and whose it is
    summary: str = ""
    carried: list[str] = []  # checkpoints and notices that were met in the history but are not in the store
    archives: list[str] = []  # the references of the replaced ranges
    said: str = ""  # the assistant's last words, if nobody has answered them yet
    messages: int = 0
    actions: dict[str, list[Any]] = {}  # what the first release stored in place of `log`

    def request(self) -> UserMessage | None:
        """The message that opened the last turn."""
        return next((each for each in reversed(self.words) if each.role == "user" and not each.aside), None)

    def context(self) -> UserMessage | None:
        """The context that came in that message."""
        number = request.number + 1 if (request := self.request()) else 0
        return next((each for each in reversed(self.words) if (each.number, each.role) == (number, "context")), None)

    def aside(self) -> UserMessage | None:
        """The last thing that the user has added since, other than inside a result."""
        last = next((each for each in reversed(self.words) if each.role == "user" and not each.inside), None)
        return last if last and last.aside else None


def take_notes(items: Sequence[Item], stored: Callable[[str], Notes | None], facts: Facts, route: Route) -> Notes:
    """Notes on a range. `stored` gives the notes behind a checkpoint's text, as an object that we may change."""
    opening = items[0].parts[0].text if items and items[0].parts else ""
    joined = markup.is_ours(opening) and Item(items[0].role, items[0].parts[1:])
    earlier, beside = (stored(opening), joined) if joined else _handed_over(items, stored, route)
    taker = _Taker(earlier or Notes(), facts, route)
    if earlier and beside:
        taker.repeated = earlier.request() if joined else None
        taker.read(beside, None)
    if earlier and not earlier.log:
        taker.upgrade()
    for position in range(bool(earlier), len(items)):
        taker.with_names = len(items) - position <= 2 * NAMED_STEPS
        taker.repeated = earlier.request() if earlier and position == 1 else None
        taker.read(items[position], items[position - 1] if position else None)
    return taker.finished()


def _handed_over(
    items: Sequence[Item], stored: Callable[[str], Notes | None], route: Route
) -> tuple[Notes | None, Item | None]:
    """The notes behind a checkpoint that the agent keeps as its own summary, and the rest of that message."""
    if items and markup.CHECKPOINT in items[0].text:
        parts = items[0].parts
        for number, passages in route.markers.of_item(items[0]).items():
            text = parts[number].text
            start, end = text.find(markup.CHECKPOINT), text.find(markup.END) + len(markup.END)
            if any(each.kind == "summary" for each in passages) and (notes := stored(text[start:end])):
                return notes, Item(items[0].role, parts[:number] + parts[number + 1 :])
    return None, None


class _Taker:
    def __init__(self, notes: Notes, facts: Facts, route: Route) -> None:
        self.notes, self.facts, self.route = notes, facts, route
        self.calls: OpenCalls[Part] = OpenCalls()
        self.remark = ""  # what the assistant has said since its last call; what follows shows whether it concludes
        self.noted = len(notes.log)
        self.with_names = False
        self.repeated: UserMessage | None = None  # a request that stayed after its checkpoint, whose notes have it

    def read(self, item: Item, previous: Item | None) -> None:
        if item.role == "assistant" and item.text.strip() not in ("", markup.RECEIVED):
            self.remark = f"{self.remark}\n\n{item.text}".strip()
        for part in item.parts:
            if part.kind == "call":
                self._note_remark(concluding=False)
                self.calls.add(part, part)
            elif part.kind in ("result", "document"):
                call = self.calls.answer(part) if part.kind == "result" else Part("call", part.name, "Document")
                self._note_call(call or Part("call"), part, steps.passages_of(part, self.route.markers))
        if item.role != "assistant":
            self._read_texts(item, previous)

    def _read_texts(self, item: Item, previous: Item | None) -> None:
        said: list[str] = []
        others: list[Passage] = []
        texts = self.route.markers.of_item(item, previous)
        for number, part in enumerate(item.parts):
            if part.kind in ("image", "file", "audio") and item.role == "user":
                said.append(f"[{part.kind}{' ' + part.name if part.name else ''}, no longer shown]")
            elif number in texts and markup.is_ours(part.text):
                self.notes.carried += [markup.unwrapped(part.text)] * markup.holds_news(part, self.facts)
            elif number in texts:
                said.append(words_of(texts[number]))
                others += [each for each in texts[number] if each.kind != "user" or each.in_result]
        text = "\n".join(filter(None, said))
        if self.repeated and self.repeated.text == text:
            return
        if text:
            role = "system" if item.role == "system" else "user"
            self._note_message(UserMessage(0, role, text, aside=item.role == "tool"))
        if context := "\n".join(each.body for each in others if each.kind == "context"):
            self._note_message(UserMessage(0, "context", context))
        for at, passage in enumerate(others):
            if passage.kind == "call":
                end = next((to for to in range(at + 1, len(others)) if not others[to].in_result), len(others))
                self._note_written_call(passage, others[at + 1 : end])
            elif passage.kind in ("output", "document") and not passage.in_result:
                call = Part("call", name="Document" if passage.kind == "document" else "Output")
                self._note_call(call, Part("result"), [passage])
            elif not passage.in_result:
                self._note_state(passage, "")

    def _note_written_call(self, header: Passage, output: list[Passage]) -> None:
        """A call that the assistant wrote in its text stands with its outcome, and not among the assistant's words."""
        start = written.start() if (written := _WRITTEN_CALL.search(self.remark)) else len(self.remark)
        self.remark, call = self.remark[:start], self.remark[start:]
        self._note_remark(concluding=False)
        # Only for a known tool does the header say all that the call acted on.
        named = header.body if header.name in PURPOSES else ""
        self._note_call(Part("call", named or call or header.body, header.name), Part("result"), output)

    def _note_message(self, message: UserMessage) -> None:
        notes = self.notes
        if message.role == "user" and not message.inside:
            self._note_remark(concluding=True)
            message.asked, notes.said = notes.said, ""
        message.number = notes.messages = notes.messages + 1
        notes.words.append(message)

    def _note_remark(self, *, concluding: bool) -> None:
        notes, text, self.remark = self.notes, self.remark, ""
        if text:
            # "Which one?" may come a few steps after the options.
            said = f"{notes.said}\n\n{text}" if len(text) < SHORT and offers_options(notes.said) else text
            notes.said = said[-2 * extract.KEPT :] if concluding or offers_options(said) else ""
            notes.log.append(steps.said(text, notes.messages, concluding=concluding, with_names=self.with_names))

    def _note_call(self, call: Part, result: Part, passages: list[Passage]) -> None:
        notes = self.notes
        exchange = Exchange.of(call, result, PURPOSES.get(call.name or result.name), passages)
        asks = exchange.purpose == "ask"
        words = [each.body for each in passages if each.kind == "user" and each.body]
        origin = f"{exchange.tool} {markup.code(one_line(exchange.subject, 2 * BRIEF))}".strip()
        if state := working_state.from_call(exchange, notes.messages, notes.state):
            self._keep(f"{state.kind} {state.name}".strip(), state)
        elif asks and not exchange.stopped and (words or exchange.has("answered") or _ASKS_USER.search(exchange.tool)):
            answer, words = "\n".join(words) or exchange.text_of("output"), []
            unsaid = " ".join(one_line(each, SHORT) for each in exchange.subject.split("\n") if each not in answer)
            self._note_message(UserMessage(0, "user", answer, unsaid, True, exchange.tool))
        else:
            keep = asks or bool(self.route.tool(exchange.tool).keep_outcome)
            notes.log.append(steps.called(exchange, notes.messages, keep=keep, with_names=self.with_names))
        for text in words:
            where = f"{origin}, which did not go through" if exchange.stopped else exchange.tool or "a tool"
            self._note_message(UserMessage(0, "user", text, "", True, where))
        for passage in passages:
            self._note_state(passage, exchange.tool or "a tool")

    def _note_state(self, passage: Passage, tool: str) -> None:
        kind: Any = passage.kind
        if kind in get_args(StateKind) and kind != "plan" and passage.body:
            name = passage.name or one_line(passage.body, BRIEF)
            # Any file can imitate a marker, so this replaces only what came in the same way.
            key = f"{kind} {name}" + f" inside {tool}" * bool(tool)
            self._keep(key, State(kind, name, passage.body, self.notes.messages, tool))

    def _keep(self, key: str, state: State) -> None:
        kept = self.notes.state
        given = kept.get(f"{state.kind} {state.name}")
        if not (given and state.origin and not given.origin):  # a result cannot replace what the harness itself gave
            kept.pop(key, None)
            kept[key] = state
        if state.kind == "plan":
            self.notes.state = {key: each for key, each in kept.items() if each.kind != "proposal"}

    def upgrade(self) -> None:
        """Take over notes that the first release stored. It merged calls and kept only the last outcome."""
        notes = self.notes
        for message in notes.words if notes.actions else ():
            passages = self.route.markers.of_item(Item("user", (Part("text", message.text),)))[0]
            message.text = words_of(passages)
            for passage in passages:
                self._note_state(passage, "")
        for _, after, tools, subject, outcome, _, _, _, details in notes.actions.values():
            values = {key: text for text, _, _, key, _ in details}
            found = extract.whole(", ".join(text for text, *_ in details[:BRIEF]))
            outcome = extract.whole(values.get("outcome") or outcome or f"… {found.text(SHORT)} …")
            if not tools:
                notes.log.append(Step("remark", after, extract.whole(values.get("(subject)", subject))))
            elif outcome.text(SHORT) not in ("superseded below", "… …"):
                calls = sum(tools.values())
                tool = ", ".join(tools) + f" (the last of {calls} calls)" * (calls > 1)
                notes.log.append(Step("short", after, outcome, tool, subject, f"{tools} {subject}"))
        notes.actions = {}

    def finished(self) -> Notes:
        notes = self.notes
        self._note_remark(concluding=True)
        while call := self.calls.answer(Part("result")):
            self._note_call(call, Part("result"), self.route.markers.of_result("(no result was returned)"))
        # A message that is said again stands once, unless it means whatever it answered.
        distinct = {(each.text, each.inside, each.asked * (len(each.text) < SHORT)): each for each in notes.words}
        notes.words = sorted((each for each in distinct.values() if each.text), key=lambda each: each.number)
        del notes.words[MAX_ENTRIES // 2 : -MAX_ENTRIES // 2]
        for step in notes.log[max(self.noted - RECENT, 0) : -RECENT]:
            step.seen = step.used = []
            step.outcome = step.outcome.cut(int(WEIGHTS[step.kind] * OLD_CHARS))
        if len(notes.log) > MAX_ENTRIES:
            # All runs of a call go together, since some of them alone could mislead.
            last = {step.key or str(at): at for at, step in enumerate(notes.log)}
            order = sorted(range(len(notes.log)), key=lambda at: WEIGHTS[notes.log[at].kind] * (at + MAX_ENTRIES))
            best = [*order[RECENT - MAX_ENTRIES // 2 :], *range(len(order))[-RECENT:]]
            kept = {last[notes.log[at].key or str(at)] for at in best}
            notes.log = [step for at, step in enumerate(notes.log) if last[step.key or str(at)] in kept][-MAX_ENTRIES:]
        return notes


def transcript(items: Sequence[Item], kept: Callable[[Part], str] = lambda part: "") -> str:
    """A range as plain text, for `recall` and for a summariser that cannot take the original messages.

    `kept` says where an attachment can be found.
    """
    lines = []
    for item in items:
        for part in item.parts:
            if part.kind == "text":
                lines.append(f"[{item.role}]\n{part.text}")
            elif part.kind != "reasoning":
                where = kept(part) if part.media else ""
                lines.append(f"[{part.kind}{' ' + part.name if part.name else ''}{where}]\n{part.text}")
                lines.extend(f"[{each.kind}{kept(each) if each.media else ''}]\n{each.text}" for each in part.nested)
    return "\n".join(lines)
