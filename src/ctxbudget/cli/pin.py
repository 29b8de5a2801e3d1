"""`ctxbudget pin` and `ctxbudget unpin`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Annotated

from ctxbudget.cli import proxying
from ctxbudget.cli.parameters import argument, option
from ctxbudget.errors import InputError
from ctxbudget.render.words import printable

if TYPE_CHECKING:
    from ctxbudget.conversation import Conversation

Key = Annotated[str, argument("KEY", "The key that the fact was pinned under.")]
AnyKey = Annotated[str | None, argument("[KEY]", "A short name for the fact. Reusing a key replaces its fact.")]
Text = Annotated[Sequence[str], argument("[TEXT]...", "The fact to pin.")]
Tenant = Annotated[str | None, option("NAME", "The conversation's tenant, if several tenants use the same name.")]


def pin(
    key: AnyKey = None,
    text: Text = (),
    conversation: proxying.Conversation = None,
    tenant: Tenant = None,
    store: proxying.Store = None,
) -> None:
    """Keep a fact in every request of a running conversation.

    With no KEY, lists the pinned facts. If several conversations are running, or none, give --conversation.

    \b
    Examples:
      ctxbudget pin database "Never run migrations against production."
      ctxbudget pin --conversation order-1042
    """
    if key is not None and not text:
        raise InputError('give a key and then the fact, as in: ctxbudget pin database "Never touch production."')
    with _conversation(store, conversation, tenant) as chat:
        if key is not None and text:
            chat.pin(key, " ".join(text))
            print(printable(f"Pinned {key} in {chat.id}, from its next request on."))
            return
        print(printable(f"{chat.id} has {'these' if chat.facts else 'no'} facts{':' if chat.facts else '.'}"))
        for each, fact in chat.facts.items():
            print(printable(f"  {each}: {fact}"))


def unpin(
    key: Key, conversation: proxying.Conversation = None, tenant: Tenant = None, store: proxying.Store = None
) -> None:
    """Remove a pinned fact from a running conversation.

    \b
    Example:
      ctxbudget unpin database
    """
    with _conversation(store, conversation, tenant) as chat:
        if key not in chat.facts:
            raise InputError(f"{chat.id} has no fact {key!r}; it has {', '.join(chat.facts) or 'none'}")
        chat.unpin(key)
        print(printable(f"Withdrew {key} from {chat.id}."))


@contextmanager
def _conversation(store: str | None, name: str | None, tenant: str | None) -> Iterator["Conversation"]:
    from ctxbudget.conversation import Conversation
    from ctxbudget.status.choosing import scope_to_change
    from ctxbudget.status.quick import RUN_VARIABLE
    from ctxbudget.status.runs import running

    with closing(proxying.running_store(store)) as opened:
        runs = running(store or proxying.default_store())
        scope = scope_to_change(opened, name, tenant, os.environ.get(RUN_VARIABLE), runs)
        yield Conversation(store=opened, id=scope.name, tenant=scope.tenant)
