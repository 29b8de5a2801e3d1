"""Finds a conversation's state when its credential has changed, or when an agent gives it no name.

A name proves nothing: anybody can send "chat-1". The proof is a random id that the provider issued in a response to
that conversation, and that the new request's history holds under the same name and the same first message. Ids that a
client made up, or that stand in a prompt's examples, never came in a response and so prove nothing.

The state stays in the scope where it began, with these entries, which go when it is deleted:

| Key               | Holds                                                                    |
|-------------------|--------------------------------------------------------------------------|
| issued:DIGEST     | The scope, under a digest of upstream, name, first message and id        |
| credential:DIGEST | The scope, under a digest of an account that has given proof, and a name |
| begun:DIGEST      | The scope, under a digest of the first reply in a local user's history   |
| first:DIGEST      | The first account to use a plain HTTP client's name at an upstream       |

The first ids are stored, and another only when the history holds none. An ordinary turn reads and writes nothing.
"""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from ctxbudget import jsonio
from ctxbudget.errors import InputError, StoreError
from ctxbudget.formats import Format
from ctxbudget.integrations.calls import digest
from ctxbudget.integrations.tenancy import Claim
from ctxbudget.jsonio import Json
from ctxbudget.lru import Lru
from ctxbudget.meter.identity import extended, has_issued_id, random_runs
from ctxbudget.store import FACTS, Scope, Store
from ctxbudget.store.base import FIRST_OWNER

MEMORY = 16 << 20
MOST_HEARD = 16  # ids that are noted of one response

_OF_AN_ACCOUNT = ("account", "first account")
_SECOND_KEY = (
    "two keys for %s used one conversation's name, so each has its own facts unless the history proves otherwise; "
    "if they are one owner's, give the client a tenant"
)

# A call's id or a signature, of which the start is enough.
_IDS = re.compile(rb'"(?:id|call_id|toolUseId|signature|thoughtSignature|thought_signature)":\s?"([^"]{12,200})')
_LONGEST_MATCH = 256


@dataclass(slots=True)
class Trail:
    """One conversation under one credential. Its `scope` holds the state."""

    scope: Scope
    subject: str = ""  # what a proof covers beside the id
    length: int = 0  # of its last history
    proof: bytes = b""  # an id for which one is stored
    heard: list[bytes] = field(default_factory=list)  # ids in its latest responses, while it has no proof
    kept: bool = False  # some of those are stored


class Following:
    def __init__(
        self, store: Store, on_failure: Callable[[StoreError], object], say_once: Callable[[str, str], object]
    ) -> None:
        self._store, self._on_failure, self._say_once = store, on_failure, say_once
        self._trails: Lru[Hashable, Trail] = Lru(MEMORY)
        self._heard: Lru[str, Scope] = Lru(MEMORY)  # proofs, before any history has brought their id back

    def follow(self, claim: Claim, format: Format, request: Json, content: bytes) -> "Trail | Callable[[], Trail]":
        """A request's trail; or, where finding that may wait for the store, a function that does so."""
        scope, messages = claim.scope, format.messages(request)
        # An agent's side requests, such as for a title, offer no tools and need no name.
        if claim.belongs_to == "local user" and not scope.name and request.get("tools"):
            return self._name(claim, format, messages)
        if not (scope.name and claim.belongs_to in _OF_AN_ACCOUNT):
            return Trail(scope)
        known = self._trails.get(scope)
        if known and known.proof and known.proof in content:
            return known
        subject = digest(claim.upstream, [repr((scope.name, _opening(format, messages)))])
        if known and not known.proof and known.subject == subject and len(messages) >= known.length:
            # What was searched before held no proof. The last message then may have been a reminder that has moved.
            content, known.length = jsonio.dumps(messages[max(known.length - 1, 0) :]), len(messages)
            if not _ids(content):
                return known

        def search() -> Trail:
            trail = Trail(known.scope if known else scope, subject, len(messages))
            try:
                self._search(trail, claim, known, _ids(content))
            except StoreError as error:
                self._on_failure(error)
                if not trail.proof:
                    return trail
            self._trails.put(scope, trail, 1024 + len(scope.name))
            return trail

        return search

    def listener(self, trail: Trail) -> Callable[[bytes], None] | None:
        """What to give each piece of the response to; None if nothing needs to be learned from it."""
        if trail.proof or not trail.subject:
            return None
        tail, seen = b"", set[bytes]()

        def listen(chunk: bytes) -> None:
            nonlocal tail
            text = tail + chunk
            tail = text[-_LONGEST_MATCH:]
            for whole in _IDS.findall(text) if len(seen) < MOST_HEARD else ():
                if whole not in seen and (id := _random_part(whole)):  # a stream repeats its own id in every event
                    trail.heard = [*trail.heard[-2 * MOST_HEARD :], id]
                    self._heard.put(_proof_key(trail.subject, id), trail.scope, len(trail.scope.name))
                seen.add(whole)

        return listen

    def keep_heard(self, trail: Trail, reply_id: str) -> None:
        """Store the first ids that a history can bring back, since its next request may reach another process."""
        if not (trail.proof or trail.kept) and (ids := set(trail.heard) - {_random_part(reply_id.encode())}):
            trail.kept = True
            try:
                for id in ids:
                    self._store.note(trail.scope, _proof_key(trail.subject, id), jsonio.dumps(trail.scope))
            except StoreError as error:
                self._on_failure(error)

    def home(self, claim: Claim) -> Scope:
        """Where a name's state is for this sender, with no history to go by."""
        scope = claim.scope
        if not scope.name or claim.belongs_to not in _OF_AN_ACCOUNT:
            return scope
        if known := self._trails.get(scope):
            return known.scope
        if stored := self._store.find([key := _credential_key(scope)]).get(key):
            return Scope(*jsonio.loads(stored))
        if claim.belongs_to == "account":
            return scope
        shared, account = Scope("", scope.name), claim.account.encode()
        key = FIRST_OWNER + digest(claim.upstream, ())
        first = self._store.get(shared, [key]).get(key)
        if first is None and self._store.commit(shared, {key: account}, {key: None}):
            return shared
        if (first or self._store.get(shared, [key]).get(key)) == account:
            return shared
        self._say_once(_SECOND_KEY, claim.upstream)
        return scope

    def _name(self, claim: Claim, format: Format, messages: list[Any]) -> "Trail | Callable[[], Trail]":
        """The local user's conversation is named after its run and first message, and resumed by its first reply."""
        opening = _opening(format, messages)
        scope = Scope(claim.scope.tenant, f"chat-{digest(claim.upstream, [opening])[:12]}")
        known = self._trails.get(scope)
        if (known and known.proof) or not (key := _resumption_key(format, messages, opening)):
            self._trails.put(scope, trail := known or Trail(scope))
            return trail

        def search() -> Trail:
            trail = Trail(scope, proof=key.encode())
            try:
                if not known and (stored := self._store.find([key]).get(key)):
                    trail.scope = Scope(*jsonio.loads(stored))
                else:
                    self._store.commit(scope, {key: jsonio.dumps(scope)}, {})
            except StoreError as error:
                self._on_failure(error)
            self._trails.put(scope, trail)
            return trail

        return search

    def _search(self, trail: Trail, claim: Claim, known: Trail | None, ids: list[bytes]) -> None:
        keys = {_proof_key(trail.subject, id): id for id in ids}
        trail.scope = usual = self.home(claim) if known is None else known.scope
        if known:
            trail.heard, trail.kept = known.heard, known.kept
        if stored := self._store.get(usual, list(keys)) if keys else {}:
            trail.proof = keys[next(iter(stored))]
            return
        found = {key: usual for key, id in keys.items() if id in trail.heard}
        found = found or {key: home for key in keys if (home := self._heard.get(key))}
        if keys and not found:
            found = {key: Scope(*jsonio.loads(home)) for key, home in self._store.find(list(keys)).items()}
        if not found:
            return
        key = next(key for key in reversed(keys) if key in found)
        trail.scope, trail.proof, trail.heard = found[key], keys[key], []
        self._heard.put(key, trail.scope, len(trail.scope.name))
        entries = {key: jsonio.dumps(trail.scope)}
        if trail.scope != usual:
            entries[_credential_key(claim.scope)] = entries[key]
            self._bring_facts(claim.scope, trail.scope)
        self._store.commit(trail.scope, entries, {})

    def _bring_facts(self, pinned_at: Scope, home: Scope) -> None:
        """Facts that were pinned with a new credential before its first request."""
        early = self._store.get(pinned_at, [FACTS]).get(FACTS)
        if not early or any(self._store.ledger(pinned_at)):
            return
        while True:
            held = self._store.get(home, [FACTS]).get(FACTS)
            facts = jsonio.loads(held or b"{}") | jsonio.loads(early)
            if self._store.commit(home, {FACTS: jsonio.dumps(facts)}, {FACTS: held}):
                self._store.commit(pinned_at, {FACTS: b"{}"}, {})
                return


def _ids(text: bytes) -> list[bytes]:
    return list(dict.fromkeys(filter(None, map(_random_part, _IDS.findall(text)))))


def _random_part(id: bytes) -> bytes:
    """One run of letters and digits, since clients may respell the symbols in a signature. Empty if none is random."""
    return "".join(random_runs(id.decode("latin-1"))[-1:]).encode()


def _opening(format: Format, messages: list[Any]) -> str:
    try:
        return "".join(extended(b"", format.item(each)).hex() for each in messages[format.lead(messages) :][:1])
    except InputError:
        return ""


def _resumption_key(format: Format, messages: list[Any], opening: str) -> str:
    """Empty until there is a reply. Agents write today's date into a first message, so a long id stands without it."""
    try:
        reply = next((item for item in map(format.item, messages) if item.role == "assistant"), None)
    except InputError:
        return ""
    if reply is None:
        return ""
    return f"begun:{digest('' if has_issued_id(reply) else opening, [extended(b'', reply).hex()])}"


def _proof_key(subject: str, id: bytes) -> str:
    return f"issued:{digest(subject, [id.decode()])}"


def _credential_key(scope: Scope) -> str:
    return f"credential:{digest(scope.tenant, [scope.name])}"
