"""What agents and stores were billed, by day, project, model and more. It reads billed usage, and counts no text."""

from ctxbudget.usage.index import default_index
from ctxbudget.usage.period import Period, day_of
from ctxbudget.usage.report import GROUPS, Skipped, Totals, UsageReport, groups_in, read_usage
from ctxbudget.usage.sources import Found, Place, Source, find_sources, is_store, pasteable, store_label

__all__ = [
    "GROUPS",
    "Found",
    "Period",
    "Place",
    "Skipped",
    "Source",
    "Totals",
    "UsageReport",
    "day_of",
    "default_index",
    "find_sources",
    "groups_in",
    "is_store",
    "pasteable",
    "read_usage",
    "store_label",
]
