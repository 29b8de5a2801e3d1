"""`ctxbudget forget`."""

from contextlib import closing
from datetime import datetime
from pathlib import Path
from typing import Annotated

from ctxbudget.cli import proxying, shared
from ctxbudget.cli.parameters import argument, option
from ctxbudget.errors import InputError
from ctxbudget.render.words import counted, printable

Name = Annotated[str | None, argument("[NAME]", "The conversation to delete.")]
Before = Annotated[
    str | None, option("DATE", "Delete what has been idle since 2027-01-31 (local time) or 2027-01-31T12:00Z.")
]
Tenant = Annotated[str | None, option("NAME", "Delete NAME only for this tenant.")]


def forget(
    name: Name = None,
    before: Before = None,
    tenant: Tenant = None,
    store: proxying.Store = None,
    config: shared.ConfigFile = None,
) -> None:
    """Delete conversations from a store.

    Deletes the conversation NAME, or every conversation that has been idle since --before, with its pinned facts, cut
    text and usage records. Deleting a session of `ctxbudget run` also deletes its sub-agents.

    Without --store, the DeepSeek Harness plug-in's files of cut text are deleted too. NAME is then DSH's session id.

    \b
    Examples:
      ctxbudget forget order-1042 --store agent.db
      ctxbudget forget --before 2027-01-31
    """
    from ctxbudget.store import LOCAL
    from ctxbudget.usage import store_label

    shared.settings(config)
    if bool(name) == bool(before) or (before and tenant is not None):
        raise InputError("give either a conversation's name, with or without --tenant, or --before")
    time = _time(before) if before else None
    if not store and tenant is None:
        from ctxbudget.integrations.dsh import files

        if sessions := files.forget(name, time.timestamp() if time else None):
            print(f"Deleted the cut text of {counted(sessions, 'DeepSeek Harness session')}.")
            if name or not Path(proxying.default_store()).exists():
                return
    store = store or proxying.default_store()
    with closing(proxying.running_store(store)) as opened:
        if time:
            known, since = len(opened.conversations()), time.isoformat(" ", "minutes")
            entries, ledgers = opened.delete_before(time), max(known - len(opened.conversations()), 0)
            removed = f"{counted(entries, 'stored entry', 'stored entries')} and {counted(ledgers, 'ledger')}"
            print(
                f"Deleted {removed}, idle since {since}." if entries or ledgers else f"Nothing was idle since {since}."
            )
        elif deleted := opened.delete(name or "", tenant):
            print(f"Deleted {counted(deleted, 'conversation')} named {printable(name)}.")
            for owner, part in [each.scope for each in opened.conversations()]:
                if not part.startswith(f"{name}/") or tenant not in (None, owner):
                    continue
                # Elsewhere than under `run`, a name with a slash may be anybody's choice.
                gone = owner == LOCAL and opened.delete(part, owner)
                print(f"{'Deleted its sub-agent' if gone else 'Kept'} {printable(part)}.")
        else:
            raise InputError(f"{store_label(store)}: no conversation is named {name!r}")


def _time(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError, OSError):
        raise InputError(f"--before: {text!r} is not a date such as 2027-01-31") from None
