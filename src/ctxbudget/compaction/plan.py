"""The edits in force for a history, and the request's history as they lay it out.

A plan is made once for a prefix of the caller's history and replayed on every later request that starts with that
prefix. Indexes count from the first message after the leading system messages.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from ctxbudget import jsonio
from ctxbudget.checkpoint.markup import RECEIVED, is_notice, shown_facts, without_ours
from ctxbudget.compaction.cut_points import needs_reply
from ctxbudget.formats.base import Format
from ctxbudget.formats.view import Item
from ctxbudget.jsonio import Json
from ctxbudget.meter import Tally
from ctxbudget.profiles.base import ItemPrice


class Fold(Struct, frozen=True, omit_defaults=True):
    """A checkpoint in place of the messages from `start` up to `end`, but for a long request that is `kept`."""

    start: int
    end: int
    text: str
    kept: int | None = None
    ref: str = ""
    summary: str = ""  # as the summariser wrote it
    prompt: str = ""  # a digest of the system prompt that the summary was written under
    digest: str = ""  # of the history up to `end`
    marks: tuple[str, ...] = ()  # of each message up to `end`: see `carry.py`
    borrowed: tuple[str, ...] = ()  # in a store of version 0.1: words that the summary took from the system prompt
    joins: bool | None = None  # it is one message with a user's message beside it; None in a store of version 0.1
    unprompted: bool = False  # its summariser was shown the history alone, without the system prompt and the tools

    @property
    def is_private(self) -> bool:
        """Whether it may tell what the system prompt or the tools said."""
        return bool(self.summary) and not self.unprompted


class Cut(Struct, frozen=True, omit_defaults=True):
    """A shorter text for one result, or for the arguments of one call, or in place of a message's attachments."""

    index: int
    part: int
    text: str
    keep_media: bool = True
    of: str = ""  # a digest of the result


class Notice(Struct, frozen=True, omit_defaults=True):
    before: int
    text: str
    after: str = ""  # a digest of the turn that it follows
    joins: bool = False  # as for a checkpoint


class Plan(Struct, frozen=True, omit_defaults=True):
    """This and its edits are stored formats."""

    length: int = 0  # of the prefix that it was made for
    folds: tuple[Fold, ...] = ()  # more than one only where the provider's own compaction lies between them
    cuts: tuple[Cut, ...] = ()
    notices: tuple[Notice, ...] = ()
    thinking_from: int = 0  # signed thinking before this index is gone for good
    last_thought: str = ""  # the mark of the last reply before that index
    result_limit: int | None = None  # the rule under which later results are sent
    tokenizer: str = ""
    window: int = 0  # that it was made for, like the model; 0 if that was not known
    model: str = ""
    compacted: Literal["", "auto", "manual"] = ""  # how its last compaction came about
    restless: int = 0  # above 0 while the client keeps changing what the checkpoint covers

    def suits(self, window: int, model: str) -> bool:
        """Whether it may be used in this window. A model with more room gets what was cut for a smaller one whole."""
        if self.compacted == "manual" or not (self.window or self.model):
            return True
        if model != self.model:
            return 0 < window <= self.window
        return window <= self.window or not self.compacted  # undoing its clamps would only break the cache

    def tells_another(self, prompt: str) -> bool:
        """Whether it may tell what a system prompt other than the one with this digest said."""
        return any(fold.is_private and fold.prompt != prompt for fold in self.folds)

    @property
    def edits(self) -> bool:
        return bool(self.folds or self.cuts or self.notices or self.thinking_from)


class _Edited(Struct, gc=False):
    given: Json
    message: Json
    item: Item
    after: Item | None = None  # the item after which it has this price
    price: ItemPrice | None = None


class Layout:
    """A history after a plan. Positions count what is sent; indexes count what the caller gave."""

    def __init__(
        self, format: Format, messages: list[Json], source: Tally, plan: Plan, like: "Layout | None" = None
    ) -> None:
        """`like` is a layout of the same history. What it has edited and priced in the same way is taken from it."""
        self.format, self.messages, self.source, self.plan = format, messages, source, plan
        self.tally = source.empty() if plan.edits else source
        self.covered = plan.length if plan.edits else 0  # from this index on, messages are sent as they are
        self.origins: list[int] = []  # for each position before that, its index; for ours, the index that it precedes
        self.made: dict[int, Json] = {}  # by position, the messages that are ours or edited
        self.ours: set[int] = set()
        self._seams: set[int] = set()  # positions that join the message before them, if both are in the user's role
        self._facts: list[tuple[int, str, str]] = []
        self._facts_read = 0
        self._order_of_runs: list[range | int] = []
        self._edited: dict[tuple[object, ...], _Edited] = {}  # by index and edits
        if plan.edits:
            self._lay_out(like if like and like.tally.header is source.header else None)
            self.catch_up(len(messages))

    def _lay_out(self, like: "Layout | None") -> None:
        plan, items, sent = self.plan, self.source.items, self.tally.items
        cuts: dict[int, tuple[tuple[int, str, bool], ...]] = {}
        for cut in plan.cuts:
            cuts[cut.index] = (*cuts.get(cut.index, ()), (cut.part, cut.text, cut.keep_media))
        kept = {fold.kept for fold in plan.folds}
        for index, ours in self._order():
            if ours is not None:
                self.ours.add(len(self.origins))
                self._add(index, ours, self.format.item(ours), None)
                continue
            item, given = items[index], self.messages[index]
            joined = index in kept and without_ours(item) is not item
            thought = index < plan.thinking_from and (item.linked or any(p.kind == "reasoning" for p in item.parts))
            if not (joined or thought or index in cuts):
                self.origins.append(index)
                self._pass(index)
                continue
            key = index, joined, thought, cuts.get(index, ())
            edited = like._edited.get(key) if like else None
            if not edited or edited.given is not given:
                if (message := self._edit(*key)) is None:
                    continue
                edited = _Edited(given, message, self.format.item(message))
            if sent and edited.after is not sent[-1]:
                edited.after, edited.price = sent[-1], self.tally.price(edited.item, sent[-1])
            self._edited[key] = edited
            self._add(index, edited.message, edited.item, edited.price if sent else None)

    def _edit(self, index: int, joined: bool, thought: bool, cuts: Iterable[tuple[int, str, bool]]) -> Json | None:
        """A message less what we had `joined` to it and its `thought`, and with its cuts."""
        format, message = self.format, self.messages[index]
        if joined:
            message = format.without_ours(message) or {}
        for part, text, keep_media in cuts:
            if (kind := self.source.items[index].parts[part].kind) == "call":
                message = format.with_arguments(message, part, text)
            elif kind == "text":
                message = format.with_text(message, part, text)
            elif kind == "result":
                message = format.with_result(message, part, text, keep_media=keep_media)
            else:
                message = format.without_media(message, text)
        return format.without_reasoning(message) if thought else message or None

    def _order(self) -> Iterator[tuple[int, Json | None]]:
        """What is sent, in order: each index, and the message if it is ours. Add each before taking the next."""
        folds = {fold.start: fold for fold in self.plan.folds}
        notices: dict[int, list[Notice]] = {}
        for notice in self.plan.notices:
            notices.setdefault(notice.before, []).append(notice)
        index, items = 0, self.source.items
        # A caller that adopted a fitted history has all the notices that were due before the last one in it.
        adopted = max((at for at, item in enumerate(items) if is_notice(item)), default=-1) if notices else -1
        waiting: list[tuple[int, Json | None]] = []  # system messages of a folded range, until no user message follows
        while index <= self.covered:
            while fold := folds.pop(index, None):
                yield from self._in_place_of(fold, waiting)
                index = fold.end
            for notice in notices.get(index, ()) if index > adopted else ():
                if notice.joins:
                    if needs_reply(self.tally.items, self.tally.route.profile):
                        yield index, self.format.reply_message(RECEIVED)
                    self._seams.add(len(self.origins))
                yield index, self.format.user_message(notice.text)
            if waiting and (index == self.covered or items[index].role in ("assistant", "system")):
                yield from waiting
                waiting.clear()
            if index < self.covered:
                yield index, None
            index += 1

    def _in_place_of(self, fold: Fold, waiting: list[tuple[int, Json | None]]) -> Iterator[tuple[int, Json | None]]:
        """The checkpoint, a request that is kept, and what keeps the tools and settings as the range left them."""
        first, items = len(self.origins), self.source.items[fold.start : fold.end]
        yield fold.start, self.format.user_message(fold.text, self._moved_marker(fold))
        if fold.kept is not None:
            yield fold.kept, None
        for at, message in self.format.lasting(self.messages[fold.start : fold.end], items):
            entry = fold.start + at, None if message is self.messages[fold.start + at] else message
            if items[at].role == "system" and (self.format.system_ends_turn or fold.joins is None):
                waiting.append(entry)
            else:
                yield entry
        if fold.joins:
            self._seams.update(range(first, len(self.origins) + 1))

    def _moved_marker(self, fold: Fold) -> Any:
        """The range's last cache marker goes to its checkpoint, so that a cached prefix still ends there."""
        items = self.source.items
        if fold.kept is not None and items[fold.kept].cache:
            return None
        return next((item.cache for item in reversed(items[fold.start : fold.end]) if item.cache), None)

    def _add(self, index: int, message: Json, item: Item, price: ItemPrice | None) -> None:
        self.made[len(self.origins)] = message
        self.origins.append(index)
        self._count(item, price)

    def _pass(self, index: int) -> None:
        source, sent = self.source, self.tally.items
        same_neighbour = index > 0 and sent and sent[-1] is source.items[index - 1]
        self._count(source.items[index], source.prices[index] if same_neighbour else None)

    def _count(self, item: Item, price: ItemPrice | None) -> None:
        tally = self.tally
        if len(tally.items) in self._seams and self._joins(len(tally.items), item):
            price = replace(price or tally.price(item, tally.items[-1]), framing=0)
        tally.append(item, price)

    def _joins(self, position: int, item: Item) -> bool:
        """Whether an item and the one before it are both in the user's role, as results are in some formats."""
        before = self.tally.items[position - 1].role if position else None
        return item.role == "user" and (before == "user" or (before == "tool" and not self.format.text_type))

    def catch_up(self, unchanged: int) -> None:
        """Follow the source, whose first `unchanged` messages, at least all that the plan covers, are as they were."""
        position = self.position(unchanged)
        if self._facts_read > position:
            self._facts = [fact for fact in self._facts if fact[0] < position]
            self._facts_read = position
        tally = self.tally
        if tally is not self.source:
            if tally.header is not self.source.header:
                tally.set_header(self.source.header)
            if position < len(tally.items):
                tally.truncate(position)
            for index in range(self.index(len(tally.items)), len(self.source.items)):
                self._pass(index)

    @property
    def takes_turns(self) -> bool:
        """Whether roles must go on alternating: not once a lenient model has had results in a role of their own."""
        lenient = self.format.text_type and self.source.route.profile.takes_user_after_result
        return not (lenient and any(item.role == "tool" for item in self.source.items))

    def index(self, position: int) -> int:
        return self.origins[position] if position < len(self.origins) else position - len(self.origins) + self.covered

    def position(self, index: int) -> int:
        """Where a message that the plan leaves alone is sent."""
        return index + len(self.origins) - self.covered

    def revised(self, **changes: Any) -> "Layout":
        """The same history under the plan with these changes, which is then a plan for all of it."""
        plan = replace(self.plan, length=len(self.messages), **changes)
        return Layout(self.format, self.messages, self.source, plan, self)

    def original(self, position: int) -> Item:
        """The item at a position as the caller gave it."""
        return self.tally.items[position] if position in self.ours else self.source.items[self.index(position)]

    def own_size(self, position: int) -> int:
        """A message's tokens, less any checkpoint or notice that the caller has adopted as a part of it."""
        item, price = self.tally.items[position], self.tally.prices[position]
        own = without_ours(item).parts
        return price.framing + sum(tokens for part, tokens in zip(item.parts, price.parts, strict=True) if part in own)

    def shown_facts(self) -> dict[str, str]:
        """For each key, the last fact line that the provider reads."""
        items = self.tally.items
        for position in range(self._facts_read, len(items)):
            if items[position].role in ("user", "tool"):
                self._facts += [(position, key, line) for key, line in shown_facts(items[position])]
        self._facts_read = len(items)
        return {key: line for position, key, line in self._facts if position >= self.tally.start}

    def _runs(self) -> list[range | int]:
        """What is sent before `covered`: ranges of the caller's indexes, and the positions of what we made."""
        if not self._order_of_runs:
            runs = self._order_of_runs
            for position, index in enumerate(self.origins):
                if position in self.made:
                    runs.append(position)
                elif runs and isinstance(last := runs[-1], range) and last.stop == index:
                    runs[-1] = range(last.start, index + 1)
                else:
                    runs.append(range(index, index + 1))
        return self._order_of_runs

    def arrange(self, messages: list[Any], made: dict[int, Json], lead: int = 0, end: int | None = None) -> list[Any]:
        """The caller's own message objects as they are sent, with `made` in their places. The first `lead` stay.

        With `end`, only those before that position.
        """
        sent = messages[:lead]
        for run in self._runs():
            sent += messages[lead + run.start : lead + run.stop] if isinstance(run, range) else (made[run],)
        sent += messages[lead + self.covered :]
        if end is not None:
            del sent[lead + end :]
        items = self.tally.items
        for at in sorted(self._seams, reverse=True):
            pair = slice(lead + at - 1, lead + at + 1)
            if at < min(len(sent) - lead, len(items)) and self._joins(at, items[at]):
                one = self.format.joined(*jsonio.plain(sent[pair], keep_bytes=True))  # boto3 encodes them itself
                sent[pair] = [one] if one else sent[pair]
        return sent
