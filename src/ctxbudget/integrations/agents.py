"""What the proxy knows about the coding agent that a request comes from."""

from collections.abc import Mapping
from dataclasses import dataclass

from ctxbudget.engine.fitted import CallContext
from ctxbudget.harnesses import recognise
from ctxbudget.harnesses.starting import LimitsOf
from ctxbudget.store.files import CutFiles


@dataclass(frozen=True, slots=True)
class Launched:
    """What `ctxbudget run` knows beyond the requests. Under `serve` it is empty."""

    limits: LimitsOf | None = None  # by the agent's own settings
    files: CutFiles | None = None

    def context(self, headers: Mapping[str, str], context: CallContext, model: str) -> CallContext:
        harness = recognise(headers)
        limits = self.limits or (harness and harness.limits)
        return context._replace(agent=limits(model, headers) if limits else None, files=self.files, background=True)
