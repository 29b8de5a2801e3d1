"""The errors that ctxbudget answers with in the provider's place."""

from ctxbudget import jsonio
from ctxbudget.errors import CannotFit, LimitError
from ctxbudget.formats import base


def error_body(message: str, code: str, kind: str = "invalid_request_error") -> bytes:
    """For a request in no known format."""
    return jsonio.dumps(base.error_body(f"ctxbudget: {message}", code, kind))


def refusal(error: CannotFit | LimitError) -> tuple[int, str, str]:
    """The status, message and code for a request that will not be sent."""
    if isinstance(error, CannotFit):
        return 400, f"ctxbudget: the input exceeds the context window: {error}", "context_length_exceeded"
    return 400 if jsonio.TOO_DEEP in str(error) else 413, f"ctxbudget: {error}", "request_too_large"
