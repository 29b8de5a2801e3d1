"""Which agent a command starts, and the command and environment that put it behind the proxy."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ctxbudget.errors import ConfigError
from ctxbudget.harnesses import HARNESSES, other
from ctxbudget.harnesses.base import Harness
from ctxbudget.harnesses.programs import find_program
from ctxbudget.harnesses.starting import CannotRoute, LimitsOf, Start, network_variables
from ctxbudget.integrations.launcher.addresses import Addresses
from ctxbudget.integrations.launcher.runners import bare_name, unwrapped

_AGENTS = tuple(each for each in HARNESSES if each.launch)


@dataclass(frozen=True, slots=True)
class Agent:
    harness: Harness | None
    program: tuple[str, ...]  # with whatever starts it, as in `npx @openai/codex`
    arguments: tuple[str, ...]
    environment: Mapping[str, str]

    @property
    def title(self) -> str:
        return self.harness.title if self.harness else Path(self.program[-1]).name

    @property
    def calls_no_model(self) -> bool:
        chores = (*self.harness.chores, "--help", "-h", "--version") if self.harness else ()
        return bool(self.arguments) and self.arguments[0] in chores


@dataclass(frozen=True, slots=True)
class Routed:
    command: list[str]
    environment: dict[str, str]
    limits: LimitsOf | None
    cut: Path


def find_agent(command: Sequence[str], name: str | None = None, environment: Mapping[str, str] = os.environ) -> Agent:
    """`name` is a harness's, for a program that goes by another name or is started by one that is not known."""
    words, at, environment = unwrapped(command, environment)
    if not (path := find_program(words[0], environment.get("PATH"))):
        raise ConfigError(f"{words[0]}: {_why_not(words[0])}")
    if name is None:
        harness = next((each for each in _AGENTS if bare_name(words[at]) in each.commands), None)
    elif harness := next((each for each in _AGENTS if name in (each.name, *each.commands)), None):
        at = next((later for later in range(at, len(words)) if bare_name(words[later]) in harness.commands), at)
    else:
        raise ConfigError(f"--agent: {name!r} is not one of {', '.join(each.name for each in _AGENTS)}")
    return Agent(harness, (path, *words[1 : at + 1]), tuple(words[at + 1 :]), environment)


def routed(agent: Agent, addresses: Addresses, private: Path, cut: Path) -> Routed:
    given, routes = agent.environment, (addresses.route, addresses.route_any, addresses.route_signed)
    home = Path(given.get("USERPROFILE" if os.name == "nt" else "HOME") or Path.home())
    start = Start(agent.program, agent.arguments, given, Path.cwd(), home, *routes, addresses.secret, private, cut)
    try:
        launch = ((agent.harness and agent.harness.launch) or other.launch)(start)
    except CannotRoute as error:
        raise CannotRoute(f"cannot route {agent.title}: {error}") from None
    limits = launch.limits or (agent.harness.limits if agent.harness else None)
    variables = {**given, **network_variables(given), **launch.environment}
    return Routed([*agent.program, *launch.arguments], variables, limits, launch.cut or cut)


def _why_not(program: str) -> str:
    from difflib import get_close_matches

    if os.path.isfile(program):  # noqa: PTH113 - Path's own raises on a long name
        return "this file is not executable" if Path(program).name != program else f"to run that file, give ./{program}"
    if re.search(r"\s", program):
        return "there is no such program; give the command without quotes around it"
    close = get_close_matches(program, [each.commands[0] for each in _AGENTS], 1, 0.75)
    if close and close != [program]:
        return f"there is no such program; did you mean {close[0]}?"
    return "there is no such program on PATH"
