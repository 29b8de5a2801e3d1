"""`ctxbudget serve`."""

import logging
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

from ctxbudget.cli import proxying, shared, ui
from ctxbudget.cli.parameters import option, within
from ctxbudget.errors import ConfigError

if TYPE_CHECKING:
    from ctxbudget.integrations.proxy.upstream import Upstream

Upstreams = Annotated[
    Sequence[str],
    option(
        "URL",
        "The provider's base URL, such as https://api.openai.com. For several providers, repeat the option as "
        "NAME=URL; each is served under /NAME. Append ,provider=NAME or ,window=N to set those for one URL.",
        multiple=True,
    ),
]
Port = Annotated[int, option("N", "The port to listen on; 0 picks a free port.", type=within(0, 65535))]
Host = Annotated[str, option("ADDRESS", "The address to listen on.")]
AllowHost = Annotated[
    Sequence[str], option("NAME", "Another host name to accept in Host and Origin headers, on loopback.", multiple=True)
]


def serve(
    upstream: Upstreams,
    port: Port = 8787,
    host: Host = "127.0.0.1",
    allow_host: AllowHost = (),
    window: shared.Window = None,
    strategy: shared.Strategy = None,
    provider: proxying.Provider = None,
    store: proxying.Store = None,
    retention: proxying.Retention = proxying.RETENTION,
    observe: proxying.Observe = False,
    no_summaries: proxying.NoSummaries = False,
    timeout: proxying.Timeout = proxying.TIMEOUT,
    memory: proxying.Memory = proxying.MEMORY,
    config: proxying.ConfigFile = None,
) -> None:
    """Run a proxy that keeps requests inside the window.

    Set your client's base URL to the proxy's address. The client sends its own API key, which goes only to the
    provider.

    \b
    Examples:
      ctxbudget serve --upstream https://api.anthropic.com
      ctxbudget serve --upstream openai=https://api.openai.com --upstream local=http://localhost:8080,window=32k
    """
    with proxying.needs_extra("serve"):
        from ctxbudget.integrations.proxy.routing import by_name
        from ctxbudget.integrations.proxy.server import Proxy

    upstreams, store = _upstreams(upstream), store or proxying.default_store()
    proxy = Proxy(by_name(upstreams), store, allowed_hosts=allow_host, **proxying.proxy_options(locals()))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("ctxbudget").setLevel(logging.INFO)

    def announce(url: str) -> None:
        from ctxbudget.usage import store_label

        for name, each in upstreams.items():
            print(f"Listening on {url}{name and '/'}{name}, for {each.url}{' (observing only)' if observe else ''}")
        kept = f"until it has been idle for {retention} days" if retention else "until you delete it"
        stored = f"What is cut from requests is kept in {store_label(store)} {kept}."
        print(stored, *ui.how_to_open(store), sep="\n", flush=True)

    proxy.run(host, port, announce)


def _upstreams(values: Sequence[str]) -> dict[str, "Upstream"]:
    """By name. No message repeats a URL, which may hold a key by mistake."""
    from ctxbudget.integrations.proxy.upstream import Upstream

    found: dict[str, Upstream] = {}
    for value in values:
        named = re.match(r"\s*([^:/=]*?)\s*=", value)
        name, rest = (named[1], value[named.end() :]) if named else ("", value)
        if named and (not re.fullmatch(r"[A-Za-z0-9][\w.-]*", name, re.ASCII) or re.fullmatch(r"v\d\w*", name)):
            raise ConfigError("--upstream: a name is letters, digits, dots and dashes, and not a version such as v1")
        if name in found:
            clash = f"two upstreams are named {name}" if name else "only one upstream can be without a name"
            raise ConfigError(f"--upstream: {clash}; write each as NAME=URL, and it is served under /NAME")
        url, *pairs = re.split(r"\s*,\s*([\w-]+)\s*=\s*", rest.strip())
        settings = dict(zip(pairs[::2], pairs[1::2], strict=True))
        if unknown := settings.keys() - {"provider", "window"}:
            raise ConfigError(f"--upstream: {min(unknown)} is not a setting; the settings are provider and window")
        window = shared.tokens(settings["window"]) if "window" in settings else None
        found[name] = Upstream(url, provider=settings.get("provider"), window=window)
    return found
