"""Fits the calls of a boto3 `bedrock-runtime` client.

The arguments are edited and the original client's own method is called with them. So boto3 still validates, signs and
retries each request, and the caller's event hooks see what is really sent. An exchange reads JSON, so arguments and
answers are shown to it as that.
"""

import inspect
import threading
import weakref
from base64 import b64decode
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from typing import Any
from urllib.parse import quote

from botocore.exceptions import ClientError  # type: ignore[import-untyped]
from botocore.response import StreamingBody  # type: ignore[import-untyped]

from ctxbudget import jsonio
from ctxbudget.errors import CannotFit, ConfigError, LimitError
from ctxbudget.formats.fields import without
from ctxbudget.formats.framing import unwrapped
from ctxbudget.integrations.calls import CONVERSATION_HEADER, Call
from ctxbudget.integrations.exchange import Exchange
from ctxbudget.integrations.fitter import Fitter, deciding
from ctxbudget.integrations.gateway import Gateway
from ctxbudget.integrations.links import finish
from ctxbudget.integrations.refusals import refusal
from ctxbudget.integrations.tenancy import Claim
from ctxbudget.jsonio import Json

_PATHS = {
    "converse": "converse",
    "converse_stream": "converse-stream",
    "invoke_model": "invoke",
    "invoke_model_with_response_stream": "invoke-with-response-stream",
    "count_tokens": "count-tokens",
}


def require_runtime(client: Any) -> None:
    service = getattr(getattr(getattr(client, "meta", None), "service_model", None), "service_name", None)
    if service != "bedrock-runtime":
        raise ConfigError(f"wrap takes boto3's bedrock-runtime client, not {service or type(client).__name__}")
    if inspect.iscoroutinefunction(client.close):
        raise ConfigError("wrap does not take an aiobotocore client: use boto3's, or Conversation.afit")


def fitted_copy(client: Any, gateway: Gateway, claim_for: Callable[[str], Claim]) -> Any:
    """A client of the same class, which shares the original's connections and hooks."""

    def fitted(method: str, /, **given: Any) -> Any:
        name, arguments = _named(given)
        link = _Link(client, method, arguments)
        path = f"/model/{quote(str(arguments.get('modelId')), safe='')}/{_PATHS[method]}"
        call = None if deciding.get() else Call.of("POST", path, {CONVERSATION_HEADER: name})
        if call is None or (content := link.content()) is None:
            if not (call or deciding.get()):
                gateway.warn_if_unfitted("POST", path)
            return getattr(client, method)(**arguments)
        fitter = Fitter(gateway, link, call, claim_for(call.name), client.meta.endpoint_url)
        try:
            finish(fitter.fit(content))
        except (CannotFit, LimitError) as error:
            status, message, _ = refusal(error)
            details = {"Code": "ValidationException", "Message": message}
            response = {"Error": details, "ResponseMetadata": {"HTTPStatusCode": status}}
            raise client.exceptions.ValidationException(response, link.operation.name) from None
        exchange = Exchange(fitter, link)
        finish(exchange.send())
        return exchange.answer.result(exchange)

    wrapped = object.__new__(type(client))
    vars(wrapped).update(vars(client), **{name: partial(fitted, name) for name in _PATHS if hasattr(client, name)})
    return wrapped


def _named(arguments: Json) -> tuple[str, Json]:
    """The conversation's name, which Converse's `requestMetadata` may hold, and the arguments without it."""
    metadata = arguments.get("requestMetadata")
    if not isinstance(metadata, dict) or CONVERSATION_HEADER not in metadata:
        return "", arguments
    rest = without(metadata, (CONVERSATION_HEADER,))
    others = {**arguments, "requestMetadata": rest} if rest else without(arguments, ("requestMetadata",))
    return str(metadata[CONVERSATION_HEADER]), others


class _Link:
    blocks = True

    def __init__(self, client: Any, method: str, arguments: Json) -> None:
        self._send, self._arguments = getattr(client, method), arguments
        self._is_invoke = method.startswith("invoke")
        self.operation = client.meta.service_model.operation_model(client.meta.method_to_api_mapping[method])

    def content(self) -> bytes | None:
        """The body that boto3 would send; None for arguments that boto3 will refuse in its own words."""
        if not self._is_invoke:
            try:
                return jsonio.dumps(without(self._arguments, ("modelId",)))
            except (TypeError, RecursionError):
                return None
        body = self._arguments.get("body")
        if hasattr(body, "read"):
            body = self._arguments["body"] = body.read()  # type: ignore[union-attr]
        return body.encode() if isinstance(body, str) else bytes(body) if isinstance(body, bytes | bytearray) else None

    async def send(self, content: bytes | None, *, again: bool, summary_by: str | None = None) -> "_Answer":
        arguments = self._arguments
        if content is not None:
            target = {"modelId": summary_by or arguments["modelId"]}
            if self._is_invoke:
                arguments = {**arguments, "body": content, **target}
            else:
                arguments = _with_bytes(jsonio.loads(content), self.operation.input_shape) | target
        try:
            return _Answer(self._send(**arguments))
        except ClientError as error:
            return _Answer(error)

    async def ask(self, path: str, body: Json | None) -> None:
        """Bedrock does not say its windows."""


def _with_bytes(value: Any, shape: Any) -> Any:
    """JSON as boto3's argument of this shape, in which bytes are raw."""
    if shape.type_name == "blob" and isinstance(value, str):
        return b64decode(value)
    if shape.type_name == "list" and isinstance(value, list):
        return [_with_bytes(each, shape.member) for each in value]
    if shape.type_name == "structure" and isinstance(value, dict) and (members := shape.members):
        return {key: _with_bytes(each, members[key]) if key in members else each for key, each in value.items()}
    return value


class _Answer:
    """What boto3 returned or raised. It keeps each event that the exchange has read, until the caller takes it."""

    def __init__(self, outcome: Json | ClientError) -> None:
        self._outcome, self._key = outcome, ""
        self._unread, self.taken = b"", deque[Any]()
        self._stream: Any = None
        self.status, self.content_type = 200, "application/json"
        if isinstance(outcome, ClientError):
            self.status = outcome.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
            self._unread = jsonio.dumps(outcome.response.get("Error"))
        elif hasattr(outcome.get("body"), "read"):
            self._unread = outcome["body"].read()
            outcome["body"] = StreamingBody(BytesIO(self._unread), len(self._unread))
        elif "stream" in outcome or "body" in outcome:
            self._key = "stream" if "stream" in outcome else "body"
            self._stream = outcome[self._key]
            self._events = iter(self._stream)
        else:
            self._unread = jsonio.dumps(without(outcome, ("ResponseMetadata",)))

    async def read(self, patience: float | None = None) -> bytes:
        if self._stream is None:
            whole, self._unread = self._unread, b""
            return whole
        try:
            if (event := next(self._events, None)) is None:
                return b""
        except ClientError as error:
            self.taken.append(error)
            return jsonio.dumps({"type": "error", "error": error.response.get("Error")})
        self.taken.append(event)
        return jsonio.dumps(unwrapped(event))

    async def close(self) -> None:
        if self._stream is not None:
            self._stream.close()

    def result(self, exchange: Exchange["_Answer"]) -> Json:
        """What the caller's call returns, or raises."""
        if self._stream is None:
            finish(exchange.close())
        if isinstance(self._outcome, ClientError):
            raise self._outcome
        self._outcome["ResponseMetadata"]["HTTPHeaders"].update(exchange.fitter.headers())
        return self._outcome if self._stream is None else {**self._outcome, self._key: FittedEventStream(exchange)}


class FittedEventStream:
    """Stands in for botocore's `EventStream`, and records the usage when it ends."""

    def __init__(self, exchange: Exchange[_Answer]) -> None:
        self._exchange = exchange
        # The garbage collector may find an abandoned stream while its thread holds the store's lock.
        closing = threading.Thread(target=lambda: finish(exchange.close()), daemon=True)
        self._abandoned = weakref.finalize(self, closing.start)
        self._abandoned.atexit = False

    def __iter__(self) -> Iterator[Json]:
        taken = self._exchange.answer.taken
        try:
            while len(taken) > 0 or finish(self._exchange.read()):
                if taken and isinstance(taken[0], ClientError):
                    raise taken.popleft()
                if taken:
                    yield taken.popleft()
        except Exception:
            self.close()
            raise
        self.close()

    def close(self) -> None:
        if self._abandoned.detach():
            finish(self._exchange.close())
