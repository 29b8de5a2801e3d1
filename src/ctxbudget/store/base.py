"""What the engine asks of a store: versioned entries that are written together or not at all, and a usage ledger.

A store never looks inside an entry.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from msgspec import Struct

from ctxbudget.formats.view import Usage
from ctxbudget.store.outline import Outline

FACTS = "facts"  # the key of a conversation's facts, which a bounded store gives up last
FIRST_OWNER = "first:"  # starts the keys that say whose a scope is, which a bounded store keeps while the scope lasts
LOCAL = "local"  # the tenant under `ctxbudget run`: the user of this machine, whatever the credential


class Scope(NamedTuple):
    """Whose state it is."""

    tenant: str = ""  # a digest of upstream and credential; empty for the library's own use
    name: str = ""  # the conversation's name; unnamed conversations share the empty one, keyed by history


class LedgerRow(Struct, frozen=True, weakref=True):
    """One billed request. It holds no content."""

    time: float  # seconds since the epoch
    thread: str  # tells unnamed conversations apart
    provider: str | None
    model: str
    usage: Usage
    summary: bool = False  # a summary that ctxbudget asked for
    reported: int = 0  # the provider's count of the input; 0 if it gave none
    predicted: int = 0  # the meter's, before it saw that; the four parts below add up to it
    baseline: str = "estimate"
    fixed: int = 0
    retrieved: int = 0
    conversation: int = 0
    tool_results: int = 0
    window: int | None = None
    compacted: bool = False
    reply_id: str = ""  # the provider's, by which the same request is known in an agent's log
    given: int = 0  # the input as the client gave it, in the same measure as `predicted`; 0 if that was not noted
    clamped: int = 0  # results that were first cut for this request
    pruned: int = 0
    folded: int = 0  # messages that went into a checkpoint
    reason: str = ""  # why it was compacted
    refs: tuple[str, ...] = ()  # the references of what was first cut for this request
    cache_break: str = ""  # why it did not extend the request before it
    outline: Outline | None = None
    branch: str = ""  # see `engine/branches.py`
    planned: int = 0  # the length of the history that its edits were decided for
    # The proxy adds these, so that a status line needs no price list.
    run: str = ""  # names the process that served it
    cost_usd: float | None = None
    unfitted_usd: float | None = None  # an estimate of its cost if nothing had ever been cut


class Listed(NamedTuple):
    """A conversation that has rows in the ledger."""

    scope: Scope
    thread: str
    first: float  # the time of its oldest row
    last: float
    rows: int
    run: str  # of its newest row


class Store(Protocol):
    """Safe to share between threads. Every failure is a StoreError."""

    def version(self, scope: Scope) -> int:
        """A number that is new after every commit to the scope and after its deletion; 0 if it holds nothing."""

    def get(self, scope: Scope, keys: Sequence[str]) -> dict[str, bytes]:
        """The entries that exist among `keys`, of which there may be 100,000."""

    def find(self, keys: Sequence[str]) -> dict[str, bytes]:
        """As `get`, in every scope. It is for keys that only their owner can know, and for the store's operator."""

    def touch(self, scope: Scope, keys: Sequence[str]) -> None:
        """Note that the scope and these entries are in use, so that they are kept. The version stays as it is."""

    def note(self, scope: Scope, key: str, value: bytes) -> None:
        """Write an entry that nothing waits for, now or a little later. Only a version of 0 changes."""

    def commit(self, scope: Scope, entries: Mapping[str, bytes], expect: Mapping[str, bytes | None]) -> bool:
        """Write all `entries` if each key of `expect` still holds that value (None: is absent); else none of them."""

    def log(self, scope: Scope, row: LedgerRow) -> None:
        """Add to the ledger. This counts as activity, and leaves the version as it is."""

    def last_on(self, scope: Scope, branches: Sequence[str]) -> LedgerRow | None:
        """The newest row whose `branch` is one of these."""

    def ledger(self, scope: Scope | None = None) -> Iterator[tuple[Scope, LedgerRow]]:
        """One scope's rows, or all, oldest first."""

    def ledger_since(self, cursor: int = 0) -> Iterator[tuple[int, Scope, LedgerRow]]:
        """Rows in the order of their arrival, each with the cursor that gives those after it."""

    def conversations(self) -> list[Listed]:
        """The conversations in the ledger, the most recently active first."""

    def delete(self, name: str, tenant: str | None = None) -> int:
        """Remove a named conversation, of one tenant or of all, with its ledger. Returns how many there were."""

    def delete_before(self, time: datetime) -> int:
        """Remove conversations idle since `time`, and unnamed entries unused since then. Counts the entries."""

    def close(self) -> None: ...
