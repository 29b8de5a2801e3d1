"""One of the caller's histories: its raw messages, their tracker, and the layout in force for them.

A request is compared with a copy of the last one at the speed of `==`, and only the messages that differ are viewed.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from ctxbudget import jsonio
from ctxbudget.checkpoint.markup import is_notice
from ctxbudget.compaction.carry import Outdated, mark
from ctxbudget.compaction.edits import Draft
from ctxbudget.compaction.plan import Layout, Plan
from ctxbudget.engine.snapshot import common_prefix, copy_json, snapshot
from ctxbudget.errors import InputError, LimitError
from ctxbudget.formats.base import Format
from ctxbudget.formats.view import Header, Item
from ctxbudget.jsonio import Json
from ctxbudget.meter import Route, Tracker
from ctxbudget.meter.identity import prompt_digest, same_message, same_prompt, shared_start

if TYPE_CHECKING:
    from ctxbudget.engine.plans import Origin

MAX_LEFT = 4


class _Sent(Struct, frozen=True):
    """The last request."""

    layout: Layout
    items: list[Item]  # its own are the first `length`
    length: int
    given: int  # the length of the history


class History(Tracker):
    """The caller's messages after the leading system messages."""

    layout: Layout

    def __init__(self, format: Format, reasoning_tokens: Mapping[int, int]) -> None:
        super().__init__(reasoning_tokens)
        self.format = format
        self.lead = 0
        self.messages: list[Json] = []
        self.unknown_blocks = False  # whether the last messages to arrive had any
        self.checked = 0  # results before this index have been held to their limit
        self.retries = Counter[str]()  # of the present request, by the kind of refusal

        self.origin: Origin | None = None
        self.looked_up: tuple[int, int] | None = None  # for this version of the store and this window
        self.planned_for = 0, ""  # the window and the model that the plan was chosen for
        self.forked = False  # see `Lookup`
        self.outdated: Outdated | None = None  # a checkpoint that the layout lacks until it is written again
        self.unsaved: Draft | None = None  # one that was, and is stored only if the next request still fits it
        self.left = deque[tuple[str, int, int, "Origin | None"]](maxlen=MAX_LEFT)  # requests not continued

        self.sent_at: float | None = None
        self.cache_break = ""  # what has changed since the last request was sent, other than new messages
        self._sent: _Sent | None = None
        self._headers = deque[tuple[Route, Header]](maxlen=MAX_LEFT)  # that earlier requests had
        self.sent_length = 0  # how much of the history is the same messages as in that request
        self._extends = False  # and whether that is all of that request
        self._cached = 0  # and how much is unchanged for the provider
        self._ends: set[int] = set()  # the lengths at which it has been sent

        self._head: Any = None
        self._copies: list[Any] = []
        self._marks: list[str] = []
        self._prompt = ""
        self._reach = 0  # the longest that it has been
        self._lent: dict[int, Json] = {}

    def opens(self, messages: list[Any], lead: int) -> bool:
        """Whether these messages start as this history does."""
        return messages[lead : lead + 1] == self._copies[:1]

    def follow(
        self, request: Json, messages: list[Any], lead: int, route_for: Callable[[str], Route], trusted: int
    ) -> None:
        """The first `trusted` messages after the leading ones are as in the last request, and are not compared."""
        jsonio.check_messages(len(messages))
        self._follow_header(request, messages[:lead], route_for)
        known = len(self._copies)
        if trusted := min(trusted, known):
            same = trusted + common_prefix(messages[lead + trusted : lead + known], self._copies[trusted:])
        else:
            same = common_prefix(messages[lead : lead + known], self._copies)
        if same == known == len(messages) - lead:
            return
        copies, plain, items = self._view(messages, lead + same)
        if self.origin and not self.origin.exact and any(map(is_notice, self.tally.items[same:])):
            self.forget_plan()  # it was carried over without the notices that the caller had adopted
        alike = self._rewind(same, items) if same < known else same
        if alike < self._reach:
            self.looked_up = None  # a longer prefix may have a plan of its own
        if self.retries:
            self.retries.clear()
        try:
            self.tally.extend(items)
        finally:
            length = len(self.tally.items)  # an item that could not be counted has stopped it short
            self._copies += copies[: length - same]
            self.messages += plain[: length - same]
            self._reach = max(self._reach, length)
            self._follow_layout(same, min(alike, length))

    def know_by(self, messages: list[Any]) -> None:
        """Compare the next request with these very messages, just followed. Those that come again are then not read."""
        self._copies = messages[self.lead :]

    def _follow_header(self, request: Json, leading: list[Any], route_for: Callable[[str], Route]) -> None:
        keys, old = self.format.header_keys, self.route
        head = [list(map(request.get, keys)), leading]
        if head != self._head:
            head, (fields, plain_leading) = snapshot(head)
            given = {key: value for key, value in zip(keys, fields, strict=True) if value is not None}
            header = self.format.header(given, plain_leading)
            _check_size(header.system)
            route = route_for(header.model)
        elif (route := route_for((header := self.tally.header).model)) is old:
            return
        else:
            head = self._head
        if old and (change := "model" if route is not old else header_change(self.tally.header, header)):
            self.cache_break, self._cached = self.cache_break or change, 0
            self._extends = False
            if (route, header) in self._headers:
                self.sent_at = None  # the provider may still hold what was sent under it
            self._headers.append((old, self.tally.header))
            self.left.clear()
        if old and (route is not old or (self.layout.plan.folds and prompt_digest(header) != self.prompt())):
            self.looked_up = None
        self._prompt = ""
        self.set_header(route, header)
        if route is not old:
            self.use(self.layout.plan if old else Plan())
        else:
            self.layout.catch_up(len(self.messages))
        self._head, self.lead = head, len(leading)

    def _view(self, messages: list[Any], first: int, end: int | None = None) -> tuple[list[Any], list[Any], list[Item]]:
        """Copies of these messages to compare with, their plain JSON, and their items."""
        try:
            copies, plain = snapshot(messages[first:end])
            items = list(map(self.format.item, plain))
        except InputError as error:
            if end is not None:
                raise type(error)(f"message {end}: {error}") from None
            for index in range(first, len(messages)):  # to say which one it was
                self._view(messages, index, index + 1)
            raise
        self.unknown_blocks = _check_size(items)
        return copies, plain, items

    def _rewind(self, same: int, arrived: list[Item]) -> int:
        """Cut back to the first `same` messages. Returns how many are still the same messages, however spelled."""
        items = self.tally.items
        alike = cached = self.shared(arrived, same)
        while alike < min(len(items), same + len(arrived)) and same_message(items[alike], arrived[alike - same]):
            alike += 1
        if alike < len(items) == self.sent_length and (self.origin is None or self.origin.exact):
            self.left.append((self.digest(len(items)), len(items), self.last_reply(), self.origin))
        if cached < self._cached:
            self.cache_break, self._cached = self.cache_break or "history", cached
        if alike < len(items):
            self._ends = {end for end in self._ends if end <= alike}
        self._extends &= alike >= self.sent_length
        self.checked, self.sent_length = min(self.checked, alike), min(self.sent_length, alike)
        del self._copies[same:], self.messages[same:], self._marks[alike:]
        self.truncate(same)
        return alike

    def _follow_layout(self, same: int, alike: int) -> None:
        plan = self.layout.plan
        if alike < plan.length:
            self.forget_plan()
        elif same < plan.length or (plan.notices and self._notices_moved(same)):
            self.use(plan)
        else:
            self.layout.catch_up(same)

    def _notices_moved(self, same: int) -> bool:
        """Whether the caller may have taken our notices into its own history, or dropped them again."""
        sent = self.layout.tally.items[self.layout.position(same) :]
        return any(map(is_notice, (*sent, *self.tally.items[same:])))

    def forget_plan(self) -> None:
        self.origin = self.outdated = self.unsaved = self.looked_up = None
        self.sent_length, self.checked, self._extends = 0, 0, False
        self.use(Plan())

    def take(self, origin: "Origin | None", plan: Plan, outdated: Outdated | None) -> None:
        """Go on from a stored plan."""
        self.origin, self.outdated, self.unsaved = origin, outdated, None
        self.checked = plan.length if origin and origin.exact else 0
        self.use(plan)

    def use(self, plan: Plan) -> None:
        self.adopt(Layout(self.format, self.messages, self.tally, plan))

    def adopt(self, layout: Layout) -> None:
        self.layout, self._lent = layout, {}

    def marks(self) -> list[str]:
        self._marks += map(mark, self.tally.items[len(self._marks) :])
        return self._marks

    def prompt(self) -> str:
        self._prompt = self._prompt or prompt_digest(self.tally.header)
        return self._prompt

    def last_reply(self) -> int:
        items = self.tally.items
        return next((at for at in reversed(range(len(items))) if items[at].role == "assistant"), -1)

    def leave(self, layout: Layout, time: float) -> None:
        """Note that all of the history is being sent, in this layout."""
        self._sent = _Sent(layout, layout.tally.items, len(layout.tally.items), len(self.messages))
        self.sent_at, self.cache_break = time, ""
        self.sent_length = self._cached = len(self.messages)
        self._extends = True
        self._ends.add(self.sent_length)

    def start_of_reply(self, index: int) -> int:
        """In some formats, one reply is several messages."""
        while index and self.tally.items[index - 1].role == "assistant":
            index -= 1
        return index

    def saw_arrive(self, reply: int) -> bool:
        """Whether the reply at this index answers a request that was sent from here, as a prompt's example does not."""
        return self.start_of_reply(reply) in self._ends

    def only_appended(self) -> bool:
        """Whether it starts with all of a recent request."""
        return self._extends or any(
            length < len(self.messages) and self.digest(length) == digest for digest, length, _, _ in self.left
        )

    def idle(self, time: float) -> float | None:
        """The seconds since its last request. None if that was another one than the last that was seen here."""
        if self._sent is None or self.sent_at is None or (not self._extends and self.only_appended()):
            return None
        new = [item.role == "assistant" for item in self.tally.items[self._sent.given :]]
        replies = sum(this and not earlier for earlier, this in zip([False, *new], new, strict=False))
        return time - self.sent_at if replies <= 1 else None

    def cached(self, layout: Layout) -> int:
        """How many of a layout's messages the last request began with."""
        if self._sent is None or self.cache_break not in ("", "history"):
            return 0
        last = self._sent
        if last.layout is layout and not self.cache_break:
            return last.length
        return shared_start(last.items, last.length, layout.tally.items)

    def arrange(self, messages: list[Any], lead: int) -> list[Any]:
        """The request's message list under the layout, sharing the caller's untouched messages."""
        layout = self.layout
        if not layout.plan.edits:
            return messages
        if self._lent != layout.made:  # callers may change what they are given, and the layout must not follow
            self._lent = {position: copy_json(message) for position, message in layout.made.items()}
        return layout.arrange(messages, self._lent, lead)

    def replayed(self, request: Json, messages: list[Any], lead: int, *, named: bool) -> list[Any] | None:
        """These messages under the plan in force, if they start with all that it was made for. The rest is not read."""
        plan, source = self.layout.plan, self.tally.empty()
        given = messages[lead : lead + plan.length]
        if len(given) < plan.length:
            return None
        try:
            if not (named or (self.origin and self.origin.saved.proof and not self.origin.saved.asked)):
                prompt = prompt_digest(self.format.header(request, jsonio.plain(messages[:lead])))
                if plan.tells_another(prompt):
                    return None
            if given == self._copies[: plan.length]:
                return self.arrange(messages, lead)
            plain = copy_json(given, 1)
            for message, known in zip(plain, self.tally.items, strict=False):
                if not same_message(item := self.format.item(message), known):
                    return None
                source.append(item)
        except InputError:
            return None
        layout = Layout(self.format, plain, source, plan)  # afresh, or the edited messages would keep old markers
        return layout.arrange(messages, layout.made, lead)


def header_change(old: Header, new: Header) -> str:
    """What breaks the provider's cache between two headers, if anything does."""
    if old.tools != new.tools:
        return "tools"
    if len(old.system) != len(new.system) or not all(map(same_prompt, old.system, new.system)):
        return "system"
    return "settings" if (old.tool_choice, old.thinking) != (new.tool_choice, new.thinking) else ""


def _check_size(items: "list[Item] | tuple[Item, ...]") -> bool:
    """Refuse items past the limit before they are counted. Returns whether any has a block of an unknown kind."""
    size, unknown = 0, False
    for item in items:
        for part in item.parts:
            size += len(part.text)
            unknown |= part.kind == "other"
    if size > jsonio.MAX_BYTES:
        raise LimitError(f"the request is {jsonio.TOO_LARGE}")
    return unknown
