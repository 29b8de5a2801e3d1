"""A message on DSH's surface, seen in two ways: as the model is sent it, and as compaction must understand it.

DSH gives the role "user" to much that no user said: instructions, notices, subagents' reports. Those are data to a
checkpoint, never the user's words.
"""

from dataclasses import dataclass, field

from msgspec.structs import replace

from ctxbudget.checkpoint.markup import CHECKPOINT, END
from ctxbudget.checkpoint.source import Notes
from ctxbudget.formats import get_format
from ctxbudget.formats.view import Item, Media, Part
from ctxbudget.harnesses.passages import BUILT_IN
from ctxbudget.integrations.dsh.protocol import Entry
from ctxbudget.jsonio import Json
from ctxbudget.logs.dsh import chat_message
from ctxbudget.meter import Tally
from ctxbudget.profiles import ItemPrice

CHAT = get_format("openai-chat")

# The kinds of source that a message may have. The last two are the shim's own.
USER, ANSWER, COMPACTED = "user", "user-question-reply", "compact-checkpoint"
FACTS, REPEATED = "ctxbudget-facts", "ctxbudget-request"

_IMAGE = Part("image", media=Media())  # DSH keeps its data


@dataclass(slots=True, eq=False)
class Node:
    seq: int
    source: str
    message: Json  # as Chat Completions; empty if it sends nothing
    sent: Item
    meant: Item
    visual: int  # the tokens of the images that the adapter priced, which `sent` leaves out
    uncut: Item | None = None  # a pruned result as it first was
    # What a checkpoint replaced and the model's summary of that, until they have been turned into its notes.
    folded: list["Node"] = field(default_factory=list)
    summary: str = ""
    notes: Notes | None = None

    @classmethod
    def of(cls, seq: int, entry: Entry) -> "Node":
        role = "system" if entry.role == "developer" else entry.role
        message = chat_message(role, entry.message) or ({"role": role, "content": ""} if entry.images else {})
        item = CHAT.item(message) if message else Item("system", ())
        if entry.failed:
            item = replace(item, parts=(replace(item.parts[0], failed=True),))
        sent = _with_images(item, entry.images.count(None))
        meant = _with_images(_meaning(seq, entry, item), len(entry.images))
        return cls(seq, entry.source, message, sent, meant, sum(filter(None, entry.images)))

    @property
    def original(self) -> Item:
        return self.uncut or self.meant

    def price(self, tally: Tally) -> ItemPrice:
        """What it costs at the end of a tally."""
        price = tally.price(self.sent, tally.items[-1] if tally.items else next(reversed(tally.header.system), None))
        if not self.visual:
            return price
        if not price.parts:
            return replace(price, framing=price.framing + self.visual)
        return replace(price, parts=(*price.parts[:-1], price.parts[-1] + self.visual))


def _meaning(seq: int, entry: Entry, item: Item) -> Item:
    if entry.role in ("assistant", "tool") or entry.source in (USER, ANSWER, FACTS):
        return item
    if entry.source == COMPACTED:  # whichever engine wrote it
        # DSH writes more after our closing tag, which would make it look like a checkpoint that the user has pasted.
        return Item("user", (Part("text", f'{CHECKPOINT} ref="{seq}">{item.text.replace(END, "")}{END}'),))
    if entry.source == REPEATED:  # its first block only says so
        return Item("user", (Part("text", item.text.removeprefix(entry.message.content[0].text)),))
    if not BUILT_IN.own_words(item):  # a reminder, rules or the like, which a checkpoint knows by their form
        return item
    return Item("tool", (Part("document", item.text, entry.source),))


def _with_images(item: Item, number: int) -> Item:
    if not number:
        return item
    if item.role == "tool":
        return replace(item, parts=(replace(item.parts[0], nested=(_IMAGE,) * number),))
    return replace(item, parts=item.parts + (_IMAGE,) * number)
