"""The options of the commands that start a proxy or use its store."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ctxbudget.cli import shared
from ctxbudget.cli.parameters import flag, option, within
from ctxbudget.errors import ConfigError, InputError, missing_extra
from ctxbudget.integrations import RETENTION_DAYS

if TYPE_CHECKING:
    from ctxbudget import store

RETENTION, TIMEOUT, MEMORY = RETENTION_DAYS, 600, 256


Provider = Annotated[
    str | None, option("NAME", "The provider, such as openai. By default, detected from the upstream's URL.")
]
Store = Annotated[
    str | None,
    option(
        "STORE",
        "A SQLite path, a postgresql:// URL or :memory:. By default, a file in your data folder.",
        envvar="CTXBUDGET_STORE",
    ),
]
Conversation = Annotated[str | None, option("NAME", "A conversation's name, or its session id or the start of that.")]
Retention = Annotated[
    int,
    option("DAYS", "Delete conversations that are idle for this many days; 0 keeps them.", type=within(0, 36500)),
]
Observe = Annotated[bool, flag("Only count tokens and record usage; never edit a request.")]
NoSummaries = Annotated[bool, flag("Compact without asking the model for a summary.")]
Timeout = Annotated[
    float, option("SECONDS", "Give up when the provider sends nothing for this long.", type=within(0.1))
]
Memory = Annotated[int, option("MB", "The memory limit for cached conversations.", type=within(1))]
ConfigFile = Annotated[str | None, option("FILE", "A configuration file. By default, no file is read.")]


def proxy_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """The proxy's arguments, from the parameters that `run` and `serve` both have."""
    options = {name: given[name] for name in ("window", "provider", "strategy", "retention", "observe", "timeout")}
    config = None if given["config"] is None else shared.settings(given["config"])
    return options | {"memory": given["memory"] << 20, "summarize": not given["no_summaries"], "config": config}


@contextmanager
def needs_extra(command: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise missing_extra(command, "proxy") from None


def default_store() -> str:
    from ctxbudget.status import quick

    with needs_extra("the default store"):
        return quick.default_store()


def running_store(source: str | None) -> "store.Store":
    """The store that a proxy or a program is using, which must exist."""
    from ctxbudget.audit.ledger import existing_store

    if source == ":memory:":
        raise ConfigError("a store in memory cannot be reached from another process; give the proxy a file as --store")
    if not source and not Path(default_store()).exists():
        raise InputError(f"there is no store at {default_store()}; pass --store PATH")
    return existing_store(os.path.expanduser(source or default_store()))  # noqa: PTH111 - a URL is no Path
