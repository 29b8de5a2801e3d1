"""One run, from binding the port to the lines that end it.

The agent is started first, and the proxy is loaded while the agent loads: a request that comes early waits in the
socket's queue. Nothing is written to the terminal while the agent has it.
"""

import logging
import os
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ctxbudget.errors import CtxBudgetError
from ctxbudget.harnesses.starting import network_variables
from ctxbudget.integrations.launcher.addresses import Addresses
from ctxbudget.integrations.launcher.command import Agent, routed
from ctxbudget.integrations.launcher.process import Child
from ctxbudget.status.runs import announced
from ctxbudget.store.files import CutFiles, files_root

MOST_WARNINGS = 5


class Ended(NamedTuple):
    status: int  # the agent's exit code, or minus the signal that ended it
    lines: list[str]
    served: bool = False  # a model request came through the proxy


def run(agent: Agent, store: str, options: Mapping[str, Any]) -> Ended:
    """Run an agent to its end. `options` are the proxy's. Raises what kept the agent or the proxy from starting."""
    if agent.calls_no_model:
        return Ended(Child([*agent.program, *agent.arguments], agent.environment).wait(), [])
    with (
        socket.create_server(("127.0.0.1", 0), backlog=1024) as listener,
        tempfile.TemporaryDirectory(prefix="ctxbudget-", ignore_cleanup_errors=True) as private,
        _held_warnings() as warnings,
        ExitStack() as held,
    ):
        addresses = Addresses(listener.getsockname()[1])
        root = Path(private, "memory.cut") if store == ":memory:" else files_root(store)
        files = CutFiles.of(root, Path.cwd())
        launch = routed(agent, addresses, Path(private), files.folder)
        run_id = os.urandom(8).hex()
        held.enter_context(announced(root, run_id, f"{agent.title} in {Path.cwd()}"))
        # For `ctxbudget status`, `pin` and `show` inside the agent, whose commands may run in any folder.
        where = store if store == ":memory:" or "://" in store else os.path.realpath(Path(store).expanduser())
        child = Child(launch.command, launch.environment | {"CTXBUDGET_STORE": where, "CTXBUDGET_RUN": run_id})

        def serve(stop: threading.Event) -> list[str]:
            from ctxbudget.integrations.agents import Launched
            from ctxbudget.integrations.launcher.serving import serve

            launched = Launched(launch.limits, CutFiles(launch.cut))
            return serve(listener, addresses, store, {**options, "run_id": run_id, "launched": launched}, stop)

        os.environ.update(network_variables(launch.environment))  # the agent's settings may have added some
        proxy = _Background(serve, on_failure=child.end)
        status = child.wait()
        figures = proxy.finish()
        lines = figures or [f"No model request from {agent.title} came through the proxy."]
    more = [f"and {len(warnings) - MOST_WARNINGS} more warnings"] if len(warnings) > MOST_WARNINGS else []
    return Ended(status, [*list(warnings)[:MOST_WARNINGS], *more, *lines], bool(figures))


class _Background:
    def __init__(self, serve: Callable[[threading.Event], list[str]], on_failure: Callable[[], None]) -> None:
        self._stop, self._lines = threading.Event(), list[str]()
        self._error: Exception | None = None

        def work() -> None:
            try:
                self._lines = serve(self._stop)
            except Exception as error:
                self._error = error
                on_failure()

        self._thread = threading.Thread(target=work, name="ctxbudget-proxy")
        self._thread.start()

    def finish(self) -> list[str]:
        self._stop.set()
        self._thread.join()
        if isinstance(self._error, CtxBudgetError):
            raise CtxBudgetError(f"the agent was stopped, because the proxy could not start: {self._error}")
        if self._error:
            raise self._error
        return self._lines


@contextmanager
def _held_warnings() -> Iterator[Mapping[str, None]]:
    """Each warning once. Written at once, it would land in the middle of the agent's screen."""
    said: dict[str, None] = {}

    class Holder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.name.startswith("ctxbudget") and "HTTP 426" not in (message := record.getMessage()):
                said[message] = None

    logging.captureWarnings(True)
    logging.getLogger().addHandler(holder := Holder(logging.WARNING))
    try:
        yield said
    finally:
        logging.getLogger().removeHandler(holder)
        logging.captureWarnings(False)
