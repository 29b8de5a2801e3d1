"""`ctxbudget serve`."""

import logging
import os
from typing import Annotated

import typer

from ctxbudget.cli import shared
from ctxbudget.errors import ConfigError

Upstream = Annotated[str, typer.Option(metavar="URL", help="The provider, such as https://api.openai.com.")]
Port = Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes any that is free.")]
Host = Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")]
Provider = Annotated[
    str | None, typer.Option(metavar="NAME", help="The provider, if the upstream's host does not tell.")
]
Store = Annotated[
    str | None,
    typer.Option(
        "--store",
        metavar="STORE",
        envvar="CTXBUDGET_STORE",
        help="A SQLite path, a postgresql:// URL or :memory:. By default, a file in your data folder.",
    ),
]
Retention = Annotated[
    int, typer.Option(metavar="DAYS", min=0, max=36500, help="Delete what has been idle this long; 0 deletes nothing.")
]
Observe = Annotated[bool, typer.Option("--observe", help="Meter and record, and never edit a request.")]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", min=0.1, help="How long the upstream may stay silent.")]
Memory = Annotated[int, typer.Option(metavar="MB", min=1, help="Memory for the conversations in use.")]
ConfigFile = Annotated[str | None, typer.Option(metavar="FILE", help="Settings. None are read unless given.")]


def serve(
    upstream: Upstream,
    port: Port = 8787,
    host: Host = "127.0.0.1",
    window: shared.Window = None,
    provider: Provider = None,
    store: Store = None,
    retention: Retention = 30,
    observe: Observe = False,
    timeout: Timeout = 600,
    memory: Memory = 256,
    config: ConfigFile = None,
) -> None:
    """Run a proxy that keeps every request inside its window.

    Point a client's base URL at it. Keys stay with the client, and go only to the upstream.
    """
    try:
        from platformdirs import user_data_path

        from ctxbudget.integrations.proxy.server import Proxy
    except ModuleNotFoundError:
        raise ConfigError('serve needs the proxy extra: pip install "ctxbudget[proxy]"') from None

    store = store or os.fspath(user_data_path("ctxbudget", appauthor=False) / "proxy.db")
    options = {"window": window, "provider": provider, "config": config, "observe": observe}
    proxy = Proxy(upstream, store, retention=retention, timeout=timeout, memory=memory << 20, **options)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ctxbudget").setLevel(logging.INFO)

    def announce(url: str) -> None:
        from ctxbudget.audit.ledger import store_label

        print(f"Listening on {url}, for {upstream}{' (observing only)' if observe else ''}")
        kept = f"until it has been idle for {retention} days" if retention else "until you delete it"
        print(f"What is cut from requests is kept in {store_label(store)} {kept}.", flush=True)

    proxy.run(host, port, announce)
