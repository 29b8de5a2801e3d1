"""Asks for a summary through the caller's own link, as the caller asked for its request."""

from ctxbudget import jsonio
from ctxbudget.engine.summaries import Summarizer
from ctxbudget.formats import read_reply
from ctxbudget.formats.base import Endpoint
from ctxbudget.formats.view import Reply
from ctxbudget.integrations.links import Answer, Link, finish
from ctxbudget.jsonio import Json


class SummaryRefused(Exception):
    def __init__(self, status_code: int) -> None:
        self.status_code = status_code


def summarizer(link: Link[Answer], endpoint: Endpoint, given: Json, region: str) -> Summarizer:
    """`given` is the caller's request. The result holds no fitter, which would make a cycle to collect."""

    async def summarize(request: Json) -> Reply:
        key = endpoint.format.model_key
        model = request.get(key) if endpoint.model and request.get(key) != given.get(key) else ""
        body = endpoint.format.refusing_overflow(endpoint.summary_body(request, given))
        answer = await link.send(jsonio.dumps(body), again=True, summary_by=model)
        try:
            if answer.status >= 300:
                raise SummaryRefused(answer.status)
            whole = bytearray()
            while len(whole) <= jsonio.MAX_BYTES and (chunk := await answer.read()):
                whole += chunk
            return read_reply(endpoint.format, whole).in_region(region)
        finally:
            await answer.close()

    return (lambda request: finish(summarize(request))) if link.blocks else summarize
