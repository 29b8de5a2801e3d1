"""`ctxbudget run`."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from ctxbudget.cli import proxying, shared, ui
from ctxbudget.cli.parameters import argument, option

Command = Annotated[Sequence[str], argument("-- COMMAND...", "The agent, with its own arguments.")]
AgentName = Annotated[str | None, option("NAME", "The agent that COMMAND starts, such as codex. Detected by default.")]


def run(
    command: Command,
    agent: AgentName = None,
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
) -> int:
    """Run a coding agent, keeping requests inside the window.

    Starts a local proxy, and sends the agent's requests through the proxy. Supports Claude Code, Codex, Gemini CLI,
    OpenCode, pi, Qwen Code and Copilot CLI; any other program gets variables such as OPENAI_BASE_URL. The agent keeps
    its own endpoint, key and settings. Exits with the agent's exit code.

    \b
    Examples:
      ctxbudget run -- claude
      ctxbudget run --strategy cost -- claude
      ctxbudget run --window 128k -- codex exec "fix the failing test"
    """
    from importlib.util import find_spec

    from ctxbudget.integrations.launcher import session
    from ctxbudget.integrations.launcher.command import find_agent
    from ctxbudget.integrations.launcher.process import exit_as

    with proxying.needs_extra("run"):  # found now and imported later, while the agent starts
        if not all(map(find_spec, ("aiohttp", "alembic", "prometheus_client", "sqlalchemy"))):
            raise ModuleNotFoundError
    options = proxying.proxy_options(locals())
    store = store or proxying.default_store()
    ended = session.run(find_agent(command, agent), store, options)
    with suppress(OSError):  # the terminal may be gone
        for line in (*ended.lines, *(ui.how_to_open(store) if ended.served else ())):
            shared.say(line)
        sys.stderr.flush()
    return exit_as(ended.status)
