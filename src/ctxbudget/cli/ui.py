"""`ctxbudget ui`."""

import os
import sys
import threading
from collections.abc import Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Annotated

from ctxbudget.cli import finding, proxying, shared
from ctxbudget.cli.parameters import argument, flag, option, within
from ctxbudget.errors import ConfigError, InputError
from ctxbudget.render.words import command

if TYPE_CHECKING:
    from ctxbudget.ui.library import Library
    from ctxbudget.ui.server import Server

PORT = 8788

Paths = Annotated[
    Sequence[str],
    argument("[PATH]...", "Logs, folders or stores. By default, every agent's logs and ctxbudget's store."),
]
Port = Annotated[
    int | None,
    option("N", f"The port. By default {PORT}, or a free port if {PORT} is taken.", type=within(0, 65535)),
]
NoOpen = Annotated[bool, flag("Print the address without opening a browser.")]


def ui(
    paths: Paths = (),
    port: Port = None,
    no_open: NoOpen = False,
    window: shared.Window = None,
    store: finding.Store = None,
    config: shared.ConfigFile = None,
) -> None:
    """Open a live dashboard in the browser.

    The page shows where the money went, how each conversation grew, and what the model saw. Only this machine can
    open the page, and only at the printed address.

    \b
    Examples:
      ctxbudget ui
      ctxbudget ui ~/logs agent.db --port 9000 --no-open
    """
    from ctxbudget.ui.library import Library
    from ctxbudget.usage import default_index

    paths = finding.with_store(paths, store)
    options, found = shared.options(config, window, None, None, None), finding.find(paths)
    for path in (each.path for each in found.sources if each.named and not each.store):
        if not os.path.isfile(path):  # noqa: PTH113 - it never raises
            raise InputError(f"{path}: the page reads its logs again as they grow, so give a file and not a pipe")
    with finding.progress("Reading", sum(source.size for source in found.sources)) as advance:
        library = Library(paths, options, default_index(), advance)
    shared.say_skipped([each for each in library.now.usage.skipped if each.whole and not each.unrelated], every=True)
    with closing(library), _listening(library, port) as server, suppress(KeyboardInterrupt):
        print(f"The page is at {server.url}", flush=True)
        shared.say("press Ctrl+C to stop")
        if not no_open and _has_browser():
            import webbrowser

            threading.Thread(target=webbrowser.open, args=[server.ticket()], daemon=True).start()
        server.serve_forever()


def how_to_open(store: str) -> list[str]:
    """A line for the user of a proxy, unless no other process can read its store."""
    from ctxbudget.usage import pasteable

    if store == ":memory:":
        return []
    where = [] if store == proxying.default_store() else [pasteable(store, anywhere=True)]
    return [f"To see what the model saw, run: {command('ui', *where)}"]


def _listening(library: "Library", port: int | None) -> "Server":
    from ctxbudget.ui.server import Server

    try:
        return Server(library, PORT if port is None else port)
    except OSError as error:
        if port is None:
            return _listening(library, 0)
        raise ConfigError(f"cannot listen on port {port}: {error.strerror}") from None


def _has_browser() -> bool:
    """Without a display, Python would start a text browser in this very terminal."""
    return sys.platform in ("darwin", "win32") or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
