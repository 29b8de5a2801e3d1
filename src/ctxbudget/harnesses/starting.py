"""What an agent is started from, and what `ctxbudget run` starts it with.

Starting reads the agent's own settings and writes only to the run's private folder. Modules that only starting needs
are imported where they are used, because every command imports this package.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ctxbudget.errors import ConfigError

SCRIPTS = Path(__file__).with_name("node")
CERTIFICATES = ("NODE_EXTRA_CA_CERTS", "CODEX_CA_CERTIFICATE", "REQUESTS_CA_BUNDLE")  # name more authorities to trust
NETWORK = "|".join(("(?i:(?:https?|all|no)_proxy)", *CERTIFICATES))
LIMITS_HEADER = "x-ctxbudget-agent-limits"  # "WINDOW COMPACTS_AT", from the scripts that run inside an agent


class CannotRoute(ConfigError):
    """The agent, as it is set up, would not send its requests through the proxy."""


@dataclass(frozen=True, slots=True)
class AgentLimits:
    """The window that an agent works with, and the size at which it compacts by itself. Either may be unknown."""

    window: int | None = None
    compacts_at: int | None = None
    resumable: int | None = None  # the longest history that it can take up without the proxy, where it can be shortened


LimitsOf = Callable[[str, Mapping[str, str]], AgentLimits]  # from a request's model and headers


@dataclass(frozen=True, slots=True)
class Start:
    """The command as the user gave it, and what the run offers."""

    program: tuple[str, ...]  # such as `codex`, or `npx @openai/codex`
    arguments: tuple[str, ...]
    environment: Mapping[str, str]
    folder: Path  # the current one
    home: Path
    route: Callable[[str], str]  # the address at which the proxy forwards to a base URL
    route_any: Callable[[], str]  # the address at which it forwards model calls to any host
    route_signed: Callable[[str], str]  # an address that may be an argument, which other users of the machine can read
    secret: str  # must then start the value of a header, from which the proxy removes it
    private: Path  # deleted when the run ends
    cut: Path  # has the text that was cut, which the agent must be allowed to read

    def option(self, *names: str) -> str | None:
        """The last value of an option."""
        values = [value for _, value in self.options(*names)]
        return values[-1] if values else None

    def options(self, *names: str) -> Iterator[tuple[slice, str]]:
        """Each place where an option is given, with its value."""
        words = self.before_dashes
        for at, word in enumerate(words):
            name, equals, value = word.partition("=")
            if word in names and at + 1 < len(words):
                yield slice(at, at + 2), words[at + 1]
            elif equals and name in names:
                yield slice(at, at + 1), value
            elif word[:2] in names and word[2:]:
                yield slice(at, at + 1), word[2:]

    def has(self, *names: str) -> bool:
        return any(word.partition("=")[0] in names for word in self.before_dashes)

    @property
    def before_dashes(self) -> tuple[str, ...]:
        return self.arguments[: self.arguments.index("--")] if "--" in self.arguments else self.arguments


@dataclass(frozen=True, slots=True)
class Launch:
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)  # added to the user's
    limits: LimitsOf | None = None  # where the agent's settings say more than its requests do
    cut: Path | None = None  # where the cut text should be, if not in `Start.cut` itself


def read_settings(path: Path) -> dict[str, Any]:
    """A TOML file, or JSON that may have comments. A missing file is empty."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix != ".toml":
            return parse_settings(text)
        import tomllib

        return tomllib.loads(text)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError) as error:
        # To go on without the file could send the user's key to the wrong host.
        raise CannotRoute(f"{path} cannot be read: {getattr(error, 'strerror', error)}") from None


def variables_in(dotenv: Path) -> set[str]:
    """The names that a .env file sets."""
    text = dotenv.read_text(encoding="utf-8-sig", errors="replace") if dotenv.is_file() else ""
    return set(re.findall(r"(?m)^\s*(?:export\s+)?(\w+)\s*=[ \t]*[^\s#]", text))


def parse_settings(text: str) -> dict[str, Any]:
    import json

    bare = re.sub(r'("(?:[^"\\]|\\.)*")|//[^\n]*|/\*.*?\*/', lambda found: found[1] or "", text, flags=re.DOTALL)
    if not isinstance(settings := json.loads(bare.strip() or "{}"), dict):
        raise ValueError("the settings are not a JSON object")
    return settings


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Tables are merged at every depth, and the last layer wins."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


def setting(settings: Any, *keys: str) -> Any:
    """A nested value, or None."""
    for key in keys:
        settings = settings.get(key) if isinstance(settings, dict) else None
    return settings


def table(settings: Any, *keys: str) -> dict[str, Any]:
    return found if isinstance(found := setting(settings, *keys), dict) else {}


def whole_number(value: object) -> int | None:
    """A positive number from a setting or a variable."""
    return int(str(value)) or None if re.fullmatch(r"[0-9]{1,11}", str(value)) else None


def is_on(value: object) -> bool:
    return str(value).strip().lower() in ("1", "true", "yes", "on")


def network_variables(variables: Mapping[str, str]) -> dict[str, str]:
    """Those that say how to reach the network, with this machine kept away from any HTTP proxy."""
    found = {name: value for name, value in variables.items() if value and re.fullmatch(NETWORK, name)}
    hosts = [each for each in (found.get("no_proxy") or found.get("NO_PROXY") or "").split(",") if each]
    if any(re.fullmatch("(?i)(https?|all)_proxy", name) for name in found) and not {"*", "127.0.0.1"} & set(hosts):
        found |= dict.fromkeys(("NO_PROXY", "no_proxy"), ",".join([*hosts, "127.0.0.1"]))
    return found


def preloaded(start: Start, program: str) -> dict[str, str]:
    """The variables that make a Node.js program, whose path matches `program`, send its model calls to the proxy."""
    script = (SCRIPTS / "preload.cjs").as_posix()
    options = f'{start.environment.get("NODE_OPTIONS", "")} --require "{script}"'.strip()
    return {"NODE_OPTIONS": options, "CTXBUDGET_PROGRAM": program, "CTXBUDGET_FORWARD": start.route_any()}


def by_name(model: str, window: int | None, ratio: float) -> AgentLimits:
    """For an agent that takes the window from its settings, or else from the model's name whatever the host."""
    from ctxbudget.profiles import window_of

    window = window or (window_of(model, None) or (None,))[0]
    return AgentLimits(window, window and int(window * ratio))


def limits_in_header(model: str, headers: Mapping[str, str]) -> AgentLimits:
    window, _, compacts_at = headers.get(LIMITS_HEADER, "").partition(" ")
    return AgentLimits(whole_number(window), whole_number(compacts_at))
