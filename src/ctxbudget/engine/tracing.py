"""OpenTelemetry spans for fits and summaries. They hold numbers, names and references, and no content.

OpenTelemetry is never imported from here: a program that has configured it has imported it. An error is given by its
type alone, since its message may quote a conversation.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ctxbudget.engine.fitted import Fitted
from ctxbudget.formats.view import Reply
from ctxbudget.meter import Route

if TYPE_CHECKING:
    from opentelemetry.trace import Span

FIT, SUMMARY = "ctxbudget.fit", "ctxbudget.summary"

# The conventions' names for providers, where ours differ.
_PROVIDERS = {
    "aws": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex": "gcp.vertex_ai",
    "xai": "x_ai",
}


def configured() -> bool:
    api: Any = sys.modules.get("opentelemetry.trace")
    provider = getattr(api, "get_tracer_provider", None)  # another thread may be importing it just now
    return provider is not None and not isinstance(provider(), (api.ProxyTracerProvider, api.NoOpTracerProvider))


@contextmanager
def span(name: str, conversation: str) -> Iterator["Span | None"]:
    """The current span for the block, or None where nobody would see it."""
    if not configured():
        yield None
        return
    api = sys.modules["opentelemetry.trace"]
    options = {"record_exception": False, "set_status_on_exception": False}
    with api.get_tracer("ctxbudget").start_as_current_span(name, **options) as current:
        current.set_attribute("gen_ai.conversation.id", conversation)
        try:
            yield current if current.is_recording() else None
        except Exception as error:
            _fail(current, type(error).__name__)
            raise


def describe_fit(span: "Span | None", fitted: Fitted | None, mode: str) -> Fitted | None:
    """It has no `gen_ai.usage`: nothing was billed, and a backend would add it to the model's own span."""
    if span is None or fitted is None:
        return fitted
    report = fitted.report
    own = {
        "mode": mode,
        "tokens.given": report.tokens_before,
        "tokens.sent": report.tokens_after,
        "tokens.fixed": report.after.fixed,
        "tokens.retrieved": report.after.retrieved,
        "tokens.conversation": report.after.conversation,
        "tokens.tool_results": report.after.tool_results,
        "window": report.window,
        "trigger": report.trigger,
        "clamped": report.clamped,
        "pruned": report.pruned,
        "folded": report.folded,
        "reason": report.reason,
        "refs": report.refs or None,
        "cache_break": report.cache_break,
        "summary_discarded": bool(report.discarded_summary) or None,
    }
    _set(span, _route(fitted.reading.route) | {"gen_ai.conversation.compacted": fitted.compacted or None})
    _set(span, {f"ctxbudget.{name}": value for name, value in own.items()})
    return fitted


def describe_summary(span: "Span | None", route: Route, reply: Reply) -> Reply:
    if span is None:
        return reply
    answer = {"gen_ai.response.model": reply.model or None, "gen_ai.response.id": reply.id or None}
    _set(span, {"gen_ai.operation.name": "chat", **_route(route), **answer})
    if usage := reply.usage:
        counts = {
            "input_tokens": usage.prompt,
            "output_tokens": usage.output,
            "cache_read.input_tokens": usage.cache_read,
            "cache_write.input_tokens": usage.cache_write,
            "reasoning.output_tokens": usage.reasoning,
        }
        _set(span, {f"gen_ai.usage.{name}": tokens for name, tokens in counts.items()})
    if reply.error is not None:
        _fail(span, "summary_failed")
    return reply


def _route(route: Route) -> dict[str, Any]:
    provider = _PROVIDERS.get(route.provider or "", route.provider)
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": route.model or None}


def _set(span: "Span", attributes: Mapping[str, Any]) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})


def _fail(span: "Span", kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(sys.modules["opentelemetry.trace"].StatusCode.ERROR)
