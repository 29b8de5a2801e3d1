"""One conversation's entries in a store.

| Key            | Holds                                                |
|----------------|------------------------------------------------------|
| facts          | JSON: each key's text, or null once unpinned         |
| plan:, near:   | JSON: see `plans.py`, which also has `edits:`        |
| text:REF       | UTF-8: what was cut                                  |
| chain:REF      | JSON: the references of all that a checkpoint covers |
| file:REF       | The URL of an attachment that was removed            |
| attached:REF   | JSON: the attachments that the text REF names        |
| notes:DIGEST   | JSON: the notes behind the checkpoint of that digest |
| limit:DIGEST   | JSON: a limit that a route's error stated            |
| calibration:…  | JSON: what reported usage taught about one route     |
| order:…        | JSON: a summary that was ordered for the background  |
| writable       | Nothing, but for a moment before a summary is bought |

This is a stored format: a field may be added with a default, and any other change needs a migration.
"""

import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import msgspec

from ctxbudget import jsonio
from ctxbudget.checkpoint.markup import Facts
from ctxbudget.checkpoint.source import Notes
from ctxbudget.compaction.edits import Draft, checkpoint_reference, reference
from ctxbudget.compaction.window import StatedLimit
from ctxbudget.errors import InputError, StoreError
from ctxbudget.formats.view import Reply
from ctxbudget.meter import Route
from ctxbudget.store import FACTS, LedgerRow, Scope, Store
from ctxbudget.store.originals import REFERENCE, original

if TYPE_CHECKING:
    from ctxbudget.store.files import CutFiles

T = TypeVar("T")

TOUCH_SECONDS = 60


class State:
    def __init__(self, store: Store, scope: Scope, *, private: bool = False) -> None:
        """`private` says that the store was made for this conversation, and ends with it."""
        self.store, self.home, self.private = store, scope, private
        self.thread = scope.name or uuid.uuid4().hex
        self.scope = scope  # where it writes
        self.session: Scope | None = None  # of a sub-agent, whose requests also hold that session's facts
        self._touched = 0.0
        self._fleeting = ""  # the reference of a file that no stored plan names
        self._kept: set[str] = set()  # what the caller clamped by itself, which no plan names

    def get(self, keys: Sequence[str]) -> dict[str, bytes]:
        found = self.store.get(self.scope, keys)
        return found if self.scope is self.home else self.store.get(self.home, keys) | found

    def version(self) -> int:
        """A number that is new whenever the plans or the facts may have changed; 0 if there are none."""
        return self.store.version(self.scope) + (self.store.version(self.session) if self.session else 0)

    def facts(self) -> Facts:
        return self.read(FACTS, dict[str, str | None]) or {}

    def facts_to_send(self, entries: Mapping[str, bytes]) -> Facts:
        """Its session's facts, and then its own, which are among entries that have just been read."""
        sources = (self.store.get(self.session, [FACTS]) if self.session else {}), entries
        session, own = (decoded(each[FACTS], dict[str, str | None]) if FACTS in each else {} for each in sources)
        return session | {key: session.get(key) if text is None else text for key, text in own.items()}

    def set_fact(self, key: str, text: str | None) -> None:
        if not self.scope.name:
            # Unnamed conversations share a scope, and from now on this one's plans hold what only it may see.
            self.scope = Scope(self.home.tenant, f"unnamed {self.thread}")
        while True:
            stored = self.store.get(self.scope, [FACTS]).get(FACTS)
            facts = decoded(stored, dict[str, str | None]) if stored else {}
            if facts.get(key) == text:
                return
            if self.store.commit(self.scope, {FACTS: jsonio.dumps(facts | {key: text})}, {FACTS: stored}):
                return

    def commit(self, draft: Draft, plan: Mapping[str, bytes], expect: Mapping[str, bytes | None]) -> bool:
        """Store a plan's entries with all that its draft has cut, or nothing if a key is not as expected."""
        entries = _cut(draft) | {
            f"notes:{reference(text)}": jsonio.dumps(notes) for _, text, notes in draft.checkpoints
        }
        if self.scope is not self.home:  # what was read may have come from there
            own = self.store.get(self.scope, list(expect))
            expect = {key: value if key in own else None for key, value in expect.items()}
        return self.store.commit(self.scope, {**entries, **plan}, expect)

    def keep_cut(self, draft: Draft) -> None:
        """Store only what a draft has cut, most of which is there already."""
        stored = self.store.get(self.scope, list(entries := _cut(draft)))
        self.store.commit(self.scope, {key: value for key, value in entries.items() if key not in stored}, {})

    def copy_to(self, files: "CutFiles", draft: Draft, *, fleeting: bool) -> None:
        """Put what a stored draft has cut into files. A checkpoint's file has all that the checkpoint covers.

        That of a `fleeting` checkpoint, which is for one request, goes when the next is written.
        """
        copy_results(files, draft)
        for ref, _, notes in draft.checkpoints:
            earlier = [checkpoint_reference(notes.archives[:end]) for end in range(1, len(notes.archives))]
            if fleeting and self._fleeting:
                files.drop(self._fleeting)
            self._fleeting = ref if fleeting and not files.path(ref).exists() else ""
            files.keep(ref, self.original(ref), extends=[each for each in earlier if files.path(each).exists()])

    def write(self, key: str, value: object) -> None:
        self.store.commit(self.scope, {key: jsonio.dumps(value)}, {})

    def check_room(self, size: int) -> None:
        """Raises StoreError unless the store takes this many bytes. A nearly full disk still takes a few."""
        if not self.private:
            for value in (os.urandom(size), b"0"):
                self.store.commit(self.scope, {"writable": value}, {})

    def notes(self, checkpoint: str) -> Notes | None:
        return self.read(f"notes:{reference(checkpoint)}", Notes)

    def respell(self, checkpoint: str, spelling: str) -> None:
        """Let a checkpoint's notes be found by another spelling of its text too."""
        if notes := self.notes(checkpoint):
            self.write(f"notes:{reference(spelling)}", notes)

    def keep(self, text: str) -> None:
        self._kept.add(key := f"text:{reference(text)}")
        self.store.commit(self.scope, {key: text.encode(errors="surrogatepass")}, {})

    def original(self, ref: str) -> str:
        return original(self.get, ref)

    def keep_alive(self, keys: Callable[[], list[str]]) -> None:
        """Tell the store now and then that this conversation is in use, so that retention spares it.

        A named conversation is kept whole. Unnamed ones share a scope, where only the entries in `keys` are kept.
        """
        if self.private or 0 <= time.time() - self._touched < TOUCH_SECONDS:
            return
        self._touched = time.time()
        with suppress(StoreError):  # the request itself needs no write
            used = [] if self.home.name else [*keys(), *self._kept]
            for scope in {self.scope, self.home}:
                if (scope.name or used) and self.store.version(scope):
                    self.store.touch(scope, used)

    def stated_limit(self, route: str) -> StatedLimit | None:
        key = f"limit:{reference(route)}"
        stored = self.store.get(Scope(self.home.tenant), [key]).get(key)
        return decoded(stored, StatedLimit) if stored else None

    def set_stated_limit(self, route: str, limit: StatedLimit) -> None:
        self.store.commit(Scope(self.home.tenant), {f"limit:{reference(route)}": jsonio.dumps(limit)}, {})

    def log(self, row: LedgerRow) -> None:
        self.store.log(self.home, row)

    def log_summary(self, route: Route, reply: Reply) -> None:
        assert reply.usage is not None
        usage = msgspec.structs.replace(reply.usage, model=reply.usage.model or reply.model)
        self.log(
            LedgerRow(
                time.time(), self.thread, route.provider, route.model, usage, True, reply.context, reply_id=reply.id
            )
        )

    def ledger(self) -> Iterator[LedgerRow]:
        return (row for _, row in self.store.ledger(self.home) if self.home.name or row.thread == self.thread)

    def read(self, key: str, kind: type[T]) -> T | None:
        stored = self.get([key]).get(key)
        return None if stored is None else decoded(stored, kind)


def _cut(draft: Draft) -> dict[str, bytes]:
    entries = {f"text:{ref}": text.encode(errors="surrogatepass") for ref, text in draft.originals.items()}
    entries |= {f"file:{ref}": url.encode(errors="replace") for ref, url in draft.attachments.items()}
    for ref, text in draft.originals.items() if draft.attachments else ():
        if named := [each for each in REFERENCE.findall(text) if each in draft.attachments]:
            entries[f"attached:{ref}"] = jsonio.dumps(named)
    return entries | {f"chain:{ref}": jsonio.dumps(notes.archives) for ref, _, notes in draft.checkpoints}


def decoded(stored: bytes, kind: type[T]) -> T:
    try:
        with suppress(ValueError):  # a lone surrogate needs the long way
            return msgspec.json.decode(stored, type=kind)
        return msgspec.convert(jsonio.loads(stored), kind)
    except (InputError, msgspec.ValidationError) as error:
        raise StoreError(f"the store holds a damaged entry: {error}") from None


def copy_results(files: "CutFiles", draft: Draft) -> None:
    """Write a file for each shortened text and removed attachment, but not for the history behind a checkpoint."""
    archives = {archive for _, _, notes in draft.checkpoints for archive in notes.archives}
    for ref in draft.originals.keys() - archives:
        files.keep(ref, draft.originals[ref])
    for ref, url in draft.attachments.items():
        files.keep_attachment(ref, url)
