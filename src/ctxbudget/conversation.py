"""One conversation, step by step, with any client."""

import json
import os
from collections import deque
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

from msgspec.structs import replace

from ctxbudget.checkpoint.clamp import as_text, clamp_result
from ctxbudget.checkpoint.way_back import how_to_get
from ctxbudget.compaction.edits import reference
from ctxbudget.compaction.strategies import Strategy, get_strategy
from ctxbudget.compaction.window import unknown_window
from ctxbudget.config import ConfigSource, load_config
from ctxbudget.counting import DEFAULT_TOKENIZER, counter
from ctxbudget.engine import tools
from ctxbudget.engine.core import Engine
from ctxbudget.engine.fitted import CallContext, Fitted
from ctxbudget.engine.histories import Histories
from ctxbudget.engine.recall import LEAST_PAGE, read_back
from ctxbudget.engine.report import Report
from ctxbudget.engine.state import State
from ctxbudget.engine.summaries import Summarizer
from ctxbudget.errors import ConfigError, InputError
from ctxbudget.formats import get_format
from ctxbudget.jsonio import Json
from ctxbudget.meter import Bill, Measurement
from ctxbudget.store import Scope, Store, open_store
from ctxbudget.store.originals import attachment

DEFAULT_PAGE = 8000  # tokens that `recall` returns while the window is unknown
IN_FLIGHT = 4  # requests whose results are kept for `record` and `recover`; an older one is read again

_DIRECT = CallContext(strict=True)


class Conversation:
    """Keeps one conversation's requests inside the context window, for use with any client.

    Pass each request through `fit` before sending it, and each response to `record`. Threads and tasks may share a
    conversation.

    Args:
        window: The context window in tokens. By default, the configured window or the model's published one.
        provider: By default, the model's maker.
        model: By default, the model that each request names.
        format: The request format, such as "openai-chat" or "anthropic". Detected by default.
        config: A path, a mapping of settings or a `Config`.
        summarizer: A function that sends a request and returns the provider's response. Compaction calls this
            function to get a summary.
        store: A SQLite path, a database URL or an open store. Without a store, nothing is written to disk.
        id: The conversation's name in the store.
        tenant: The conversation's owner in the store.
        strategy: When to compact: "window", "cost", or a function from a `Situation` to a `Compaction` or None.
        on_report: A function that is called with each request's `Report`.

    >>> chat = Conversation(window=128_000)
    >>> sent = chat.fit({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]})
    >>> chat.report.tokens_after
    8
    """

    def __init__(
        self,
        *,
        window: int | None = None,
        provider: str | None = None,
        model: str | None = None,
        format: str | None = None,
        config: ConfigSource = None,
        summarizer: Summarizer | None = None,
        store: str | os.PathLike[str] | Store | None = None,
        id: str | None = None,
        tenant: str = "",
        strategy: str | Strategy | None = None,
        on_report: Callable[[Report], object] | None = None,
    ) -> None:
        if window is not None:
            _require_positive("window", window)
        for name, value in (("provider", provider), ("model", model), ("id", id), ("tenant", tenant)):
            if value is not None and not isinstance(value, str):
                raise ConfigError(f"{name} must be text, not {type(value).__name__}")
        if summarizer is not None and not callable(summarizer):
            raise ConfigError("summarizer must be a function from a request to its response")
        if on_report is not None and not callable(on_report):
            raise ConfigError("on_report must be a function that takes a Report")
        self.id = id
        loaded = load_config(config)
        get_strategy(loaded.compaction.strategy or "window")  # so that a wrong name fails here
        self.engine = Engine(  # for integrations, which hold each request's result themselves
            loaded,
            State(open_store(store), Scope(tenant, id or ""), private=store is None),
            Histories(loaded, provider, model, format),
            window=window,
            summarizer=summarizer,
            strategy=None if strategy is None else get_strategy(strategy),
            on_report=on_report,
        )
        self._in_flight = deque[tuple[Fitted, Json, int]](maxlen=IN_FLIGHT)

    def measure(self, request: Json) -> Measurement:
        """Count a request's tokens without editing the request. Usage given to `record` corrects the count.

        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        >>> Conversation().measure(request).total
        8
        """
        return self.engine.measure(request, _DIRECT)

    def fit(self, request: Json) -> Json:
        """Return the request to send, shortened if needed to fit the context window.

        `request` is the provider's request body, with the full history, and is never modified. If no edit is needed,
        the result is `request` itself. Raises `CannotFit` if the parts that cannot be shortened exceed the window.

        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        >>> Conversation(window=128_000).fit(request) is request
        True
        """
        return self._hand_over(self.engine.fit(request, _DIRECT))

    def compact(self, request: Json) -> Json:
        """Like `fit`, but compact even if the request is below the compaction threshold.

        >>> turn = [{"role": "assistant", "content": "word " * 2000}, {"role": "user", "content": "Go on."}]
        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Write."}, *turn * 20]}
        >>> chat = Conversation(window=128_000)
        >>> sent = chat.compact(request)
        >>> chat.report.compacted
        True
        """
        return self._hand_over(self.engine.fit(request, _DIRECT, force=True))

    def recover(self, request: Json, error: Any) -> Json | None:
        """Return the request to retry after the provider refused a request, or None if a retry would not help.

        Handles refusals for too many tokens, images or bytes, and for an invalid thinking signature. `request` is the
        argument or the result of `fit`. `error` is an SDK's exception, an error body or a stream's events.

        >>> turn = [{"role": "assistant", "content": "word " * 2000}, {"role": "user", "content": "Go on."}]
        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Write."}, *turn * 20]}
        >>> chat = Conversation(window=128_000)
        >>> sent = chat.fit(request)
        >>> retry = chat.recover(sent, {"error": {"code": "context_length_exceeded"}})
        >>> len(retry["messages"]) < len(sent["messages"])
        True
        """
        retry = self.engine.recover(self._refused(request), error)
        return self._hand_over(retry) if retry else None

    def observe(self, request: Json) -> Report:
        """Return a `Report` on a request that you will send unedited. No edit is made or stored.

        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        >>> Conversation(window=128_000).observe(request).tokens_after
        8
        """
        self._hand_over(fitted := self.engine.observe(request, _DIRECT))
        return fitted.report

    def replay(self, request: Json) -> Json:
        """Apply only the edits that this object already holds, without reading the store. Use this if `fit` fails.

        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        >>> sent = Conversation(window=128_000).replay(request)
        """
        return self.engine.replay(request)

    async def afit(self, request: Json) -> Json:
        """Like `fit`, for asyncio. The summarizer may be async.

        If the task is cancelled while a summary is being written, the summary is still stored.

        >>> import asyncio
        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        >>> sent = asyncio.run(Conversation(window=128_000).afit(request))
        """
        return self._hand_over(await self.engine.afit(request, _DIRECT))

    async def acompact(self, request: Json) -> Json:
        """Like `compact`, for asyncio: compact even if the request is below the compaction threshold.

        >>> import asyncio
        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        >>> sent = asyncio.run(Conversation(window=128_000).acompact(request))
        """
        return self._hand_over(await self.engine.afit(request, _DIRECT, force=True))

    async def arecover(self, request: Json, error: Any) -> Json | None:
        """Like `recover`, for asyncio: return the request to retry, or None if a retry would not help.

        >>> import asyncio
        >>> request = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}
        >>> error = {"error": {"code": "invalid_api_key"}}
        >>> asyncio.run(Conversation(window=128_000).arecover(request, error)) is None
        True
        """
        import asyncio

        retry = await self.engine.arecover(await asyncio.to_thread(self._refused, request), error)
        return self._hand_over(retry) if retry else None

    def record(self, sent: Json, response: Any) -> None:
        """Add a response's usage to the bill, and use that usage to correct later token counts.

        `sent` is the request that `fit` returned. `response` is a dict, an SDK object, stream events or event-stream
        text.

        >>> chat = Conversation(window=128_000)
        >>> sent = chat.fit({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]})
        >>> chat.record(sent, {"usage": {"prompt_tokens": 8, "completion_tokens": 3}})
        >>> chat.usage.output
        3
        """
        for fitted, _, length in tuple(self._in_flight):
            # A caller may have added the reply to that very list since.
            if fitted.sent is sent and len(fitted.format.messages(sent)) == length:
                break
        else:
            fitted = self.engine.unfitted(sent, self.engine.histories.context_of_sent(sent, _DIRECT))
        self.engine.record(fitted, response)

    def _hand_over(self, fitted: Fitted) -> Json:
        """Callers hold only the request, so its result waits here, with its fields and length as they were."""
        sent = fitted.sent
        fields = sent if sent is fitted.given else dict(sent)
        self._in_flight.appendleft((fitted, fields, len(fitted.format.messages(sent))))
        return sent

    def _refused(self, request: Json) -> Fitted:
        """The result behind a request, with any field that the caller has set on it since."""
        for fitted, fields, _ in tuple(self._in_flight) if isinstance(request, dict) else ():
            key = fitted.format.history_key
            if request is fitted.given and request.get("model") == fields.get("model"):
                return fitted
            if request.get(key) == fields.get(key):
                since = {name: value for name, value in request.items() if name not in fields or value != fields[name]}
                given = {name: value for name, value in fitted.given.items() if name in request} | since
                return replace(fitted, given=given)
        return self.engine.unfitted(request, _DIRECT)

    @property
    def report(self) -> Report | None:
        """The last request's `Report`, or None before the first. With concurrent requests, use `on_report`."""
        return self.engine.last_report

    @property
    def usage(self) -> Bill:
        """The conversation's billed tokens and cost so far, summaries included."""
        cost, rows = self.engine.config.prices().cost, self.engine.state.ledger()
        return Bill.of((row.usage, cost(row.usage, row.model, row.provider, row.time)) for row in rows)

    def pin(self, key: str, text: str) -> None:
        """Keep a fact, unshortened, in every later request. Pinning the same key again replaces the fact.

        >>> chat = Conversation()
        >>> chat.pin("shipping", "Express delivery.")
        >>> chat.facts["shipping"]
        'Express delivery.'
        """
        if not (isinstance(key, str) and key and isinstance(text, str) and text):
            raise InputError("a fact's key and text must be non-empty strings")
        with self.engine.lock:
            self.engine.state.set_fact(key, text)

    def unpin(self, key: str) -> None:
        """Remove a pinned fact. An unknown key is ignored.

        >>> chat = Conversation()
        >>> chat.pin("shipping", "Express delivery.")
        >>> chat.unpin("shipping")
        >>> dict(chat.facts)
        {}
        """
        with self.engine.lock:
            if isinstance(key, str) and key in self.facts:
                self.engine.state.set_fact(key, None)

    @property
    def facts(self) -> Mapping[str, str]:
        """The pinned facts by key, as a read-only mapping."""
        return MappingProxyType({key: text for key, text in self.engine.state.facts().items() if text is not None})

    def clamp(self, result: Any) -> Any:
        """Shorten a tool result (text or a JSON value) to the token limit for one result.

        The original is stored for `recall`. A result within the limit is returned unchanged.

        >>> log = "GET /health 200\\n" * 10_000
        >>> len(Conversation(window=16_000).clamp(log)) < len(log)
        True
        """
        engine = self.engine
        with engine.lock:
            route, latest, limit = engine.histories.likely_route(), engine.histories.latest, engine.result_limit()
            if limit is None:
                raise unknown_window(route.model)
            header = latest.tally.header if latest else None
        text = as_text(result)
        if route.count(text) <= limit:
            return result
        if not isinstance(result, str):
            text = json.dumps(result, ensure_ascii=False)
        engine.state.keep(text)
        return clamp_result(result, limit, route.count, how_to_get(reference(text), header))

    def recall(self, ref: str, *, page: int = 1, query: str | None = None, max_tokens: int | None = None) -> str:
        """Return one page of the original text that was cut under the reference `ref`.

        The shortened text gives the reference, and so does `Report.refs`. Pages are counted from 1 and have at most
        `max_tokens` tokens. With `query`, only the passages that contain the query are returned. The
        reference of an image, file or recording gives a `data:` URL, whole, or the URL or file id that it came by.

        >>> call = {"id": "1", "type": "function", "function": {"name": "logs", "arguments": "{}"}}
        >>> result = {"role": "tool", "tool_call_id": "1", "content": "ok " * 9000 + "order 1042 " + "ok " * 9000}
        >>> chat = Conversation(window=16_000)
        >>> sent = chat.fit({"model": "gpt-4o", "messages": [{"role": "assistant", "tool_calls": [call]}, result]})
        >>> "order 1042" in chat.recall(chat.report.refs[0], query="order")
        True
        """
        if not isinstance(ref, str):
            raise InputError(f"ref must be text, not {type(ref).__name__}")
        if max_tokens is not None:
            _require_positive("max_tokens", max_tokens)
        if url := attachment(self.engine.state.get, ref):
            return url
        with self.engine.lock:
            count, limit = self.engine.histories.likely_route().count, self.engine.result_limit()
        limit = max_tokens or max(limit or DEFAULT_PAGE, LEAST_PAGE)
        return read_back(self.engine.state.original(ref), page, query, limit, count)

    def tool_definitions(self, format: str | None = None) -> list[Json]:
        """Return the definitions of the `remember` and `recall` tools, to add to a request's tools.

        `format` is by default that of the conversation's requests, its wrapped client or its model. `run_tool` runs the
        model's calls.

        >>> [tool["name"] for tool in Conversation().tool_definitions("anthropic")]
        ['remember', 'recall']
        """
        return tools.definitions(get_format(format) if format else self.engine.histories.likely_format())

    def run_tool(self, name: str, arguments: Mapping[str, Any] | str) -> str | None:
        """Run the model's call of `remember` or `recall`, and return the tool result. Return None for any other tool.

        `arguments` is a mapping or JSON text. Invalid arguments give an error text for the model, not an exception.

        >>> Conversation().run_tool("remember", {"key": "colour", "text": "The customer wants green."})
        'Remembered.'
        """
        if not tools.is_tool(name):
            return None
        try:
            call = tools.parse_call(name, arguments)
            if isinstance(call, tools.Recall):
                tools.require_text(self.engine.state, call.ref)
                return self.recall(call.ref, page=call.page or 1, query=call.query)
            return self._remember(tools.REMEMBERED + call.key, call.text)
        except InputError as error:
            return f"Error: {str(error)[:200]}"

    def _remember(self, key: str, text: str) -> str:
        if not text:
            self.unpin(key)
            return "Withdrawn."
        own = {name: fact for name, fact in self.facts.items() if name.startswith(tools.REMEMBERED)} | {key: text}
        if sum(len(name) + len(fact) for name, fact in own.items()) > tools.MAX_REMEMBERED:
            raise InputError("too much is remembered already; withdraw or shorten a fact first")
        self.pin(key, text)
        return "Remembered."


def measure(
    request: Json,
    *,
    provider: str | None = None,
    model: str | None = None,
    format: str | None = None,
    config: ConfigSource = None,
) -> Measurement:
    """Count a request's input tokens offline, in total and by component. The keywords are those of `Conversation`.

    >>> measure({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}).total
    8
    """
    return Conversation(provider=provider, model=model, format=format, config=config).measure(request)


def clamp(result: Any, max_tokens: int, tokenizer: str | os.PathLike[str] = DEFAULT_TOKENIZER) -> Any:
    """Shorten a tool result (text or a JSON value) to `max_tokens`. A result within the limit is returned unchanged.

    The original is not stored. To let the model read back what was cut, use `Conversation.clamp`.

    >>> short = clamp([{"id": number} for number in range(1000)], 200)
    >>> short["truncated"], short["partial"][0]
    (True, {'id': 0})
    """
    _require_positive("max_tokens", max_tokens)
    return clamp_result(result, max_tokens, counter(tokenizer))


def _require_positive(name: str, value: Any) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ConfigError(f"{name} must be a positive whole number of tokens, not {value!r}")
