"""The errors that are the proxy's and not the upstream's. Agents often hide them, so each is logged too."""

import aiohttp
from aiohttp import web

from ctxbudget import jsonio
from ctxbudget.errors import CannotFit, InputError, LimitError, StoreError
from ctxbudget.formats import Format, base
from ctxbudget.integrations.gateway import cause, log
from ctxbudget.integrations.refusals import error_body, refusal

_KINDS = {403: "permission_error", 404: "not_found_error"}


def own_error(status: int, message: str, code: str) -> web.Response:
    kind = _KINDS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return _refused(status, error_body(message, code, kind), message)


def failure(error: Exception, format: Format | None, origin: str | None) -> web.Response:
    """The answer to a request that has raised an error. `format` and the upstream's `origin` are None if unknown."""
    match error:
        case CannotFit() | LimitError():
            status, message, code = refusal(error)
            body = format.error_body(message, code) if format else base.error_body(message, code)
            return _refused(status, jsonio.dumps(body), str(error))
        case InputError():
            return own_error(400, str(error), "invalid_request")
        case StoreError():
            return _refused(503, error_body("the store cannot be reached", "store_failed", "api_error"), str(error))
        case web.HTTPNotFound():
            return own_error(404, error.reason, "not_found")
        case aiohttp.ClientError() | TimeoutError() if origin:
            # The error's own message has the URL in it, and with it perhaps a key.
            message = f"the upstream {origin} did not answer ({type(error).__name__})"
            return own_error(504 if isinstance(error, TimeoutError) else 502, message, "upstream_failed")
    log.error("a request failed: %s", cause(error))
    return own_error(500, "the proxy failed", "proxy_failed")


def _refused(status: int, body: bytes, why: str) -> web.Response:
    log.warning("answered HTTP %d: %s", status, why)
    return web.Response(status=status, body=body, content_type="application/json")
