"""Agent logs and saved conversations, as transcripts. The reader for a file is chosen by its content."""

from ctxbudget.logs.calls import Call
from ctxbudget.logs.chats import format_of
from ctxbudget.logs.files import AGENTS, beginning, find_files, read, read_request
from ctxbudget.logs.lines import Scanned
from ctxbudget.logs.opencode import is_database
from ctxbudget.logs.reader import Hints
from ctxbudget.logs.scan import scan
from ctxbudget.logs.source import STDIN, Damage, NotALog, label, naming, read_text
from ctxbudget.logs.transcript import Request, Setup, Transcript

__all__ = [
    "AGENTS",
    "STDIN",
    "Call",
    "Damage",
    "Hints",
    "NotALog",
    "Request",
    "Scanned",
    "Setup",
    "Transcript",
    "beginning",
    "find_files",
    "format_of",
    "is_database",
    "label",
    "naming",
    "read",
    "read_request",
    "read_text",
    "scan",
]
