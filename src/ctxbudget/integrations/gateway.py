"""What all the requests through one wrapped client or one proxy share."""

import logging
import os
import traceback
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from ctxbudget.config import load_config
from ctxbudget.conversation import Conversation
from ctxbudget.engine.histories import Resolve
from ctxbudget.errors import ConfigError, CtxBudgetError
from ctxbudget.formats import Format
from ctxbudget.formats.table import unfitted_at
from ctxbudget.integrations.bodies import Bodies
from ctxbudget.integrations.following import Following
from ctxbudget.integrations.pool import Pool
from ctxbudget.integrations.server_windows import ServerWindows
from ctxbudget.lru import Lru
from ctxbudget.meter import Route
from ctxbudget.store import MemoryStore, Scope, Store, open_store

MEMORY = 256 << 20  # bytes for conversations in use, and as much for the store when that is in memory
LEAST_MEMORY = 1 << 20  # a figure meant as megabytes would give a store that drops every fact at once
RECENT_TENANTS = 64
ROUTE_BYTES = 16_384

_UNFITTED = "calls to %r are in no format that ctxbudget reads, so they are passed on: not fitted, and not billed"

log = logging.getLogger("ctxbudget")


class Gateway:
    """`options` are those of each `Conversation`. With `conversation`, every request goes to that one."""

    def __init__(
        self,
        *,
        conversation: Conversation | None = None,
        observe: bool = False,
        memory: int = MEMORY,
        on_failure: Callable[[str], object] = lambda stage: None,
        **options: Any,
    ) -> None:
        if conversation is not None and options:
            raise ConfigError(f"conversation= has its own settings, so give {', '.join(options)} to Conversation()")
        if not isinstance(conversation, Conversation | None):
            raise ConfigError("conversation= takes a Conversation; to name one, use id=")
        if not isinstance(observe, bool):
            raise ConfigError(f"observe must be True or False, not {observe!r}")
        if not isinstance(memory, int) or memory < LEAST_MEMORY:
            raise ConfigError(f"memory is in bytes, and must be at least {LEAST_MEMORY:,}, not {memory!r}")
        options["store"] = bounded_store(options.get("store"), memory)
        options["config"] = config = load_config(options.get("config"))
        if not isinstance(summarize := options.pop("summarize", True), bool):
            raise ConfigError(f"summarize must be True or False, not {summarize!r}")
        if not summarize:
            options["config"] = config.with_compaction(summarize=False)
        first = Conversation(**options)  # a bad option fails here, and not in the first request
        resolve = _remembering(first.engine.histories.resolve)

        def make(scope: Scope) -> Conversation:
            made = Conversation(**options, tenant=scope.tenant, id=scope.name or None)
            made.engine.histories.resolve = resolve
            return made

        self.conversation, self.observes = conversation, observe
        self.pool, self.bodies = Pool(make, memory), Bodies(memory)  # they hold mostly the same objects
        self.following = Following(options["store"], lambda error: self.failed("follow", error), self.say_once)
        self._make, self._latest = make, dict[str, weakref.ref[Conversation]]()  # of each tenant's unnamed ones
        self.server_windows = ServerWindows()
        self.refuse_usage: Lru[Hashable, bool] = Lru(1 << 20)  # the routes that do not know `include_usage`
        self._said: Lru[Hashable, bool] = Lru(1 << 20)
        self._on_failure = on_failure

    def serving(self, scope: Scope, format: Format, messages: list[Any], request_bytes: int) -> Conversation:
        """The conversation for a request with these messages."""
        conversation = self.pool.serving(scope, format, messages, request_bytes)
        if not scope.name:
            self._latest.pop(scope.tenant, None)
            self._latest[scope.tenant] = weakref.ref(conversation)
            if len(self._latest) > RECENT_TENANTS:
                self._latest.pop(next(iter(self._latest.copy())), None)
        return conversation

    def unnamed(self, tenant: str | None) -> list[Conversation]:
        """One that can recall for all of a tenant's unnamed conversations; with None, one for each recent tenant."""
        latest = {each: held() for each, held in reversed(self._latest.copy().items())}
        return [latest.get(each) or self._make(Scope(each)) for each in (latest if tenant is None else [tenant])]

    def say_once(self, message: str, model: str) -> None:
        if not self._said.get((message, model := model[:100])):
            self._said.put((message, model), True, len(model))
            log.warning(message, model)

    def warn_if_unfitted(self, method: str, path: str) -> None:
        """For a request that is passed on because its path is no format's."""
        if method == "POST" and (route := unfitted_at(path)):
            self.say_once(_UNFITTED, route)

    def failed(self, stage: str, error: Exception, route: str = "") -> None:
        """A failure that every request on one `route` may have is logged once for it, and counted each time."""
        if not (route and self._said.get((stage, route))):
            log.warning(
                "could not %s a request%s, but the call continues: %s", stage, route and f" {route}", cause(error)
            )
            self._said.put((stage, route), True, len(route))
        self._on_failure(stage)


def _remembering(resolve: Resolve) -> Resolve:
    routes: Lru[Hashable, Route] = Lru(64 * ROUTE_BYTES)

    def remembered(provider: str | None, model: str, format: str) -> Route:
        if (route := routes.get(key := (provider, model, format))) is None:
            routes.put(key, route := resolve(*key), ROUTE_BYTES + len(model))
        return route

    return remembered


def bounded_store(source: str | os.PathLike[str] | Store | None, memory: int) -> Store:
    return MemoryStore(memory) if source in (None, ":memory:") else open_store(source)


def cause(error: Exception) -> str:
    """An error for the log. Only our own messages are known to hold neither content nor a key."""
    if isinstance(error, CtxBudgetError):
        return str(error)
    place = "".join(f" at {frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__, -1))
    return type(error).__name__ + place
