"""Matches each request with the history that it continues, in the right format and on the right route."""

from collections.abc import Callable
from functools import partial
from typing import Any

from ctxbudget.config import Config
from ctxbudget.engine.fitted import CallContext
from ctxbudget.engine.history import History
from ctxbudget.errors import InputError
from ctxbudget.formats import detect_format, get_format
from ctxbudget.formats.base import Format
from ctxbudget.formats.table import suits
from ctxbudget.formats.view import Header
from ctxbudget.jsonio import Json
from ctxbudget.meter import Calibration, Route

MAX_HISTORIES = 4  # the caller's own, the fitted one, and a sub-agent or two
MAX_ROUTES = 8

Resolve = Callable[[str | None, str, str], Route]  # from a provider, a model and a format's name


class Histories:
    def __init__(self, config: Config, provider: str | None, model: str | None, format: str | None) -> None:
        self._provider, self._model = provider, model
        self.resolve: Resolve = partial(Route.resolve, config)  # conversations with one `config` may share a cache
        self.calibration = Calibration()
        self._format = None if format is None else get_format(format)
        self.expected: Format | None = None  # of a first request, where the client's library speaks only one
        self._histories: list[History] = []  # the most recent first
        self._routes: dict[tuple[str | None, str, str], Route] = {}

    def read(self, request: Json, context: CallContext) -> tuple[History, list[Any]]:
        """The history, brought up to date, and the request's own message list."""
        if not isinstance(request, dict):
            raise InputError(f"a request must be the provider's request body as a dict, not {type(request).__name__}")
        if format := get_format(context.format) if context.format else self._format:
            return self._follow(format, request, context)
        # Telling a format can take a pass over every message, so the last one stands while it explains what is new.
        if self._histories and (last := self._histories[0]).messages:
            try:
                messages = last.format.messages(request)
                if last.opens(messages, lead := last.format.lead(messages)):
                    header, new = last.tally.header, messages[last.lead + len(last.messages) :]
                    last.follow(request, messages, lead, partial(self.route, last.format, context), context.unchanged)
                    if not last.unknown_blocks and last.tally.header is header and suits(last.format, new):
                        return last, messages
            except InputError:
                pass
        return self._follow(detect_format(request, self._provider or context.provider), request, context)

    def context_of_sent(self, sent: Json, context: CallContext) -> CallContext:
        """A request that has been sent is billed even if it was not in the conversation's own format."""
        if self._format and isinstance(sent, dict) and self._format.history_key not in sent:
            return context._replace(format=detect_format(sent, self._provider).name)
        return context

    def _follow(self, format: Format, request: Json, context: CallContext) -> tuple[History, list[Any]]:
        messages = format.messages(request)
        lead = format.lead(messages)
        histories = self._histories
        for history in histories:
            if history.format is format and history.opens(messages, lead):
                break
        else:
            history = History(format, self.calibration.reasoning_tokens)
        history.follow(
            request,
            messages,
            lead,
            partial(self.route, format, context),
            context.unchanged if histories[:1] == [history] else 0,
        )
        if context.frozen:
            history.know_by(messages)
        if not histories or histories[0] is not history:
            self._histories = [history, *(other for other in histories if other is not history)][:MAX_HISTORIES]
        return history, messages

    def replay(self, request: Json, *, named: bool) -> Json:
        """The request under a plan that is already held for it. Its newer messages are not read."""
        for history in self._histories:
            format = history.format
            if history.layout.plan.edits and isinstance(messages := request.get(format.history_key), list):
                arranged = history.replayed(request, messages, format.lead(messages), named=named)
                if arranged is not None:
                    return {**request, format.history_key: arranged}
        return request

    def route(self, format: Format, context: CallContext, model: str) -> Route:
        key = self._provider or context.provider, self._model or model or context.model or "", format.name
        if (route := self._routes.get(key)) is None:
            if len(self._routes) >= MAX_ROUTES:
                self._routes.clear()
            route = self._routes[key] = self.resolve(*key)
        return route

    @property
    def latest(self) -> History | None:
        return self._histories[0] if self._histories else None

    def likely_format(self) -> Format:
        """The format in use, or the one that a first request would be taken for."""
        if self._format or self.latest:
            return self._format or self._histories[0].format
        return self.expected or detect_format({"model": self._model, "messages": []}, self._provider)

    def likely_header(self) -> Header:
        return self.latest.tally.header if self.latest else Header()

    def likely_route(self) -> Route:
        return self.latest.tally.route if self.latest else self.route(self.likely_format(), CallContext(), "")
