"""Where the tokens and the money went: each request by component, its cost, and what is worth changing."""

from ctxbudget.audit.export import CsvWriter
from ctxbudget.audit.report import Report
from ctxbudget.audit.run import audit

__all__ = ["CsvWriter", "Report", "audit"]
