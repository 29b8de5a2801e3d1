"""Builds the request for a summary and makes the call. Whatever goes wrong there becomes a reply with an error."""

import inspect
import os
from collections.abc import AsyncIterable, Callable
from dataclasses import dataclass
from typing import Any

from ctxbudget import jsonio
from ctxbudget.checkpoint.clamp import clamp_text
from ctxbudget.checkpoint.markup import RECEIVED, tagged
from ctxbudget.checkpoint.source import transcript
from ctxbudget.checkpoint.summary import instruction
from ctxbudget.compaction.compactor import Span, SummaryWanted
from ctxbudget.compaction.cut_points import needs_reply
from ctxbudget.compaction.edits import Draft
from ctxbudget.compaction.plan import Layout
from ctxbudget.config import Config, ProviderSettings
from ctxbudget.engine.snapshot import copy_json
from ctxbudget.errors import ConfigError
from ctxbudget.formats import get_format, read_reply
from ctxbudget.formats.base import Format
from ctxbudget.formats.view import Reply
from ctxbudget.jsonio import Json
from ctxbudget.meter import Route
from ctxbudget.profiles import region_at, window_of

Summarizer = Callable[[Json], Any]

ASKING = 250  # tokens of the instruction, with room to spare
LEAST_OUTPUT = 1000  # the range is cut down before the summary's own room falls below this
COMMON_OUTPUT = (2048, 4096)  # what every model may write, and nearly every one; see `_output_limit`
TIMEOUT = 300  # seconds, for a call that we make ourselves


@dataclass(frozen=True, slots=True)
class SummaryCall:
    span: Span
    request: Json
    format: Format
    route: Route
    summarizer: Summarizer
    unprompted: bool

    def make(self) -> Reply:
        try:
            response = self.summarizer(self.request)
            if not inspect.isawaitable(response):
                return read_reply(self.format, response)
        except Exception as error:
            return _failure(error)
        getattr(response, "close", lambda: None)()
        raise ConfigError("the summarizer is asynchronous: use afit, arecover or acompact")

    async def amake(self) -> Reply:
        import asyncio

        try:
            response = await asyncio.to_thread(self.summarizer, self.request)
            if inspect.isawaitable(response):
                response = await response
            if isinstance(response, AsyncIterable):
                response = [event async for event in response]
            return await asyncio.to_thread(read_reply, self.format, response)
        except Exception as error:
            return _failure(error)


def _failure(error: Exception) -> Reply:
    # Another library's message may quote the conversation or a key, and this one goes to the log.
    status = getattr(error, "status_code", None)
    return Reply(
        error=str(error) if isinstance(error, ConfigError) else f"{type(error).__name__} {status or ''}".strip()
    )


def remote_provider(config: Config, route: Route) -> ProviderSettings | None:
    return config.providers.get(route.compaction.summarization_provider or "")


def summary_call(wanted: SummaryWanted, request: Json, config: Config, summarizer: Summarizer | None) -> SummaryCall:
    """The call for a range: as it was last sent if that fits the summariser's window, else pruned, else as text."""
    layout, window, scale = wanted.layout, wanted.window, wanted.scale
    own, format = layout.tally.route, layout.format
    settings, remote = own.compaction, remote_provider(config, own)
    model = settings.summarization_model or own.model
    route = own
    if remote or model != own.model:
        format = get_format(remote.format) if remote and remote.format else format
        route = Route.resolve(config, settings.summarization_provider or own.provider, model, format.name)
        published = window_of(model, route.provider)
        window = route.compaction.context_window or (published[0] if published else window)
        window = min(window, route.profile.input_limit or window)
    if remote:
        summarizer = _over_http(remote, format, model)
    assert summarizer is not None
    asked = format.output_limit(request) if route is own else None
    most = min(wanted.max_tokens, settings.max_tokens, _output_limit(route, asked))
    room = scale.local(window - min(most, LEAST_OUTPUT, window // 4)) - ASKING

    end, size = wanted.end, _size(layout, wanted.end)
    if size > room:
        draft = Draft(layout)
        draft.prune(draft.bulky(0, end), room // 6)
        layout = draft.layout
        end = next(at for at in range(len(layout.tally.items)) if layout.index(at) >= wanted.span[1])
        size = _size(layout, end)
    # Another provider's rules for calls and reasoning are not this history's, and calls need their tools.
    if remote or wanted.unprompted or size > room:
        text = clamp_text(transcript(layout.tally.items[:end]), max(room, 1), own.count, "")
        size, base, messages = own.count(text), format.blank_request(model), []
        opening = tagged("data", text) + "\n"
    else:
        given = jsonio.plain(format.messages(request)[: format.lead(format.messages(request))])
        base = {key: value for key, value in request.items() if key != format.history_key}
        base[format.history_key] = layout.messages
        messages, opening = given + copy_json(layout.arrange(layout.messages, layout.made, end=end)), ""
        if needs_reply(layout.tally.items[:end], route.profile):
            messages.append(format.reply_message(RECEIVED))
    most = max(min(most, window - scale.total(size + size // 25 + ASKING)), 1)
    messages.append(format.user_message(opening + instruction(most)))
    body = format.summary_request(base, messages, most, None if route is own else model)
    return SummaryCall(wanted.span, _alternating(format, body), format, route, summarizer, wanted.unprompted)


def _alternating(format: Format, body: Json) -> Json:
    """With the instruction joined to a user's message before it. This comes last, so a cache marker stays between."""
    messages = body[format.history_key]
    at = max(at for at, message in enumerate(messages) if isinstance(message, dict) and message.get("role") == "user")
    one = at and format.joined(messages[at - 1], messages[at])
    return {**body, format.history_key: [*messages[: at - 1], one, *messages[at + 1 :]]} if one else body


def _output_limit(route: Route, asked: int | None) -> int:
    """Where the model's own limit is not known, what the caller asks for shows what the host allows."""
    return route.profile.output_limit or (max(asked, COMMON_OUTPUT[0]) if asked else COMMON_OUTPUT[1])


def _size(layout: Layout, end: int) -> int:
    return layout.tally.reading().total - sum(layout.tally.sizes()[end:])


def _over_http(provider: ProviderSettings, format: Format, model: str) -> Summarizer:
    def post(request: Json) -> Reply:
        import httpx2

        key = os.environ.get(provider.api_key_env) if provider.api_key_env else None
        if provider.api_key_env and not key:
            raise ConfigError(f"the environment variable {provider.api_key_env} is not set")
        url, headers = format.endpoint(provider.base_url, model, key)
        headers["content-type"] = "application/json"
        response = httpx2.post(url, headers=headers, content=jsonio.dumps(request), timeout=TIMEOUT)
        if not response.is_success:
            raise ConfigError(f"the summarization provider answered HTTP {response.status_code}")
        return read_reply(format, response.content).in_region(region_at(url))

    return post
