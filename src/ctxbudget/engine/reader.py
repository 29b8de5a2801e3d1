"""Matches each request with the history that it continues, in the right format and on the right route."""

from functools import partial
from typing import Any, NamedTuple

from ctxbudget.config import Config
from ctxbudget.engine.history import History
from ctxbudget.engine.summaries import Summarizer
from ctxbudget.errors import InputError
from ctxbudget.formats import detect_format, get_format
from ctxbudget.formats.base import Format
from ctxbudget.jsonio import Json
from ctxbudget.meter import Calibration, Route

MAX_HISTORIES = 4  # the caller's own, the fitted one, and a sub-agent or two
MAX_ROUTES = 8


class Via(NamedTuple):
    """What an integration knows about one call. A conversation's own `provider` and `model` come first."""

    format: str | None = None
    provider: str | None = None
    model: str | None = None  # where the URL names it and the body does not
    variant: str = ""  # whatever else decides the provider's limit: upstream, credential and beta headers
    summarizer: Summarizer | None = None


DIRECT = Via()


class Reader:
    def __init__(self, config: Config, provider: str | None, model: str | None, format: str | None) -> None:
        self._config, self._provider, self._model = config, provider, model
        self.calibration = Calibration()
        self._format = None if format is None else get_format(format)
        self._histories: list[History] = []  # the most recent first
        self._routes: dict[tuple[str | None, str, str], Route] = {}

    def read(self, request: Json, via: Via) -> tuple[History, list[Any]]:
        """The history, brought up to date, and the request's own message list."""
        if not isinstance(request, dict):
            raise InputError(f"a request must be the provider's request body as a dict, not {type(request).__name__}")
        if format := get_format(via.format) if via.format else self._format:
            return self._follow(format, request, via)
        # Telling a format can take a pass over every message, so the last one stands while it explains what is new.
        if self._histories and (last := self._histories[0]).messages:
            try:
                messages = last.format.messages(request)
                if last.opens(messages, last.format.lead(messages)):
                    header = last.tally.header
                    found = self._follow(last.format, request, via)
                    if not last.unknown_blocks and last.tally.header is header:
                        return found
            except InputError:
                pass
        return self._follow(detect_format(request, self._provider or via.provider), request, via)

    def read_sent(self, sent: Json, via: Via) -> tuple[History, list[Any]]:
        """A request that has been sent is billed even if it was not in the conversation's own format."""
        if self._format and isinstance(sent, dict) and self._format.history_key not in sent and not via.format:
            via = via._replace(format=detect_format(sent, self._provider).name)
        return self.read(sent, via)

    def _follow(self, format: Format, request: Json, via: Via) -> tuple[History, list[Any]]:
        messages = format.messages(request)
        lead = format.lead(messages)
        histories = self._histories
        for history in histories:
            if history.format is format and history.opens(messages, lead):
                break
        else:
            history = History(format, self.calibration.reasoning_tokens)
        history.follow(request, messages, lead, partial(self.route, format, via))
        if not histories or histories[0] is not history:
            self._histories = [history, *(other for other in histories if other is not history)][:MAX_HISTORIES]
        return history, messages

    def replay(self, request: Json) -> Json:
        """The request under a plan that is already held for it. Its newer messages are not read."""
        for history in self._histories:
            format = history.format
            if history.layout.plan.edits and isinstance(messages := request.get(format.history_key), list):
                arranged = history.replayed(messages, format.lead(messages))
                if arranged is not None:
                    return {**request, format.history_key: arranged}
        return request

    def route(self, format: Format, via: Via, model: str) -> Route:
        key = self._provider or via.provider, self._model or model or via.model or "", format.name
        if (route := self._routes.get(key)) is None:
            if len(self._routes) >= MAX_ROUTES:
                self._routes.clear()
            route = self._routes[key] = Route.resolve(self._config, *key)
        return route

    @property
    def latest(self) -> History | None:
        return self._histories[0] if self._histories else None

    def likely_format(self) -> Format:
        """The format in use, or the one that a first request would be taken for."""
        if self._format or self.latest:
            return self._format or self._histories[0].format
        return detect_format({"model": self._model, "messages": []}, self._provider)

    def likely_route(self) -> Route:
        return self.latest.tally.route if self.latest else self.route(self.likely_format(), DIRECT, "")
