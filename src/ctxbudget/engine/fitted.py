"""What goes into fitting one request, and what comes out."""

from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ctxbudget.engine.report import Report
from ctxbudget.engine.summaries import Summarizer
from ctxbudget.formats.base import Format
from ctxbudget.jsonio import Json
from ctxbudget.meter import Reading
from ctxbudget.store.outline import Outline

if TYPE_CHECKING:
    from ctxbudget.harnesses.starting import AgentLimits
    from ctxbudget.store.files import CutFiles


class CallContext(NamedTuple):
    """What an integration knows about one call. A conversation's own `provider` and `model` come first."""

    format: str | None = None
    provider: str | None = None
    model: str | None = None  # where the URL names it and the body does not
    variant: str = ""  # whatever else decides the provider's limit: upstream, credential and beta headers
    summarizer: Summarizer | None = None
    server_window: int | None = None  # the window that the server says it runs with
    agent: "AgentLimits | None" = None  # an agent limits its own results, so by default they are cut only for room
    files: "CutFiles | None" = None  # where the agent can read what is cut
    time: float | None = None  # of the request in seconds since the epoch, if that is not now
    unchanged: int = 0  # how much of the history is known to be as in the last request, as a log tells
    frozen: bool = False  # the messages were parsed for this call, and nobody will change them
    background: bool = False  # the summarizer outlives the call, so a request that fits need not wait for it
    strict: bool = False  # an unknown window is an error, since the caller can set one


class Fitted(Struct, frozen=True):
    """One request, fitted. Whoever sends it hands this to `record` or `recover` with the provider's answer."""

    given: Json
    sent: Json  # the same object as `given` if it needed nothing
    report: Report
    format: Format
    reading: Reading  # the local count of `sent`
    context: CallContext
    outline: Outline | None = None  # for the ledger, unless nobody else can read that
    compacted: bool = False  # its history is pruned or has a checkpoint, whenever that was decided
    branch: str = ""  # these two are for the ledger too
    planned: int = 0
