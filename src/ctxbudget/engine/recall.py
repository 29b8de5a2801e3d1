"""Reads back what was cut, a page or a search at a time, within the limit of any other result."""

import json
import re
from collections.abc import Iterator
from itertools import islice

from ctxbudget.counting import Counter
from ctxbudget.errors import InputError

FOOTER = 24  # tokens
LEAST_PAGE = 2 * FOOTER
AROUND = 160  # characters shown on each side of a match
MAX_MATCHES = 2000


def read_back(text: str, page: int, query: str | None, limit: int, count: Counter) -> str:
    """One page of the text, or of the passages that hold `query`. A footer follows only where there are several."""
    if type(page) is not int or not isinstance(query, str | None):
        raise InputError("page must be a whole number, and query must be text")
    if limit < LEAST_PAGE:
        raise InputError(f"a page needs at least {LEAST_PAGE} tokens")
    if query:
        text = passages(text, query)
    pages = list(_pages(text, limit - FOOTER, count)) if count(text) > limit else [text]
    if not 1 <= page <= len(pages):
        raise InputError(f"there is no page {page}; the last is {len(pages)}")
    return pages[0] if len(pages) == 1 else f"{pages[page - 1]}\n[page {page} of {len(pages)}]"


def passages(text: str, query: str) -> str:
    """The text around each place that holds `query`, with its line's number."""
    return "\n".join(islice(_passages(text, query), MAX_MATCHES)) or "No match."


def _passages(text: str, query: str) -> Iterator[str]:
    line, counted, shown = 1, 0, 0
    spellings = dict.fromkeys((query, json.dumps(query)[1:-1]))  # a tool's JSON may have escaped it
    for match in re.finditer("|".join(map(re.escape, spellings)), text, re.IGNORECASE):
        if match.end() > shown:
            line += text.count("\n", counted, match.start())
            counted, start, shown = match.start(), max(match.start() - AROUND, 0), match.end() + AROUND
            # Whole lines, where they are short enough.
            start = (start and text.find("\n", start - 1, counted) + 1) or start
            if shown < len(text) and (end := text.rfind("\n", match.end(), shown + 1)) >= 0:
                shown = end
            yield f"[line {line}] {text[start:shown]}"


def _pages(text: str, limit: int, count: Counter) -> Iterator[str]:
    """Pages that add up to the text, each ending at a line's end where one is near."""
    start, chars = 0, 3 * limit
    while start < len(text):
        end = start + chars
        if end < len(text):
            end = text.rfind("\n", start + chars * 3 // 4, end) + 1 or end
        tokens = count(text[start:end])
        if tokens <= limit or chars == 1:
            yield text[start:end]
            chars = max(min((end - start) * limit // max(tokens, 1) * 19 // 20, 8 * limit), 1)
            start = end
        else:
            chars = max(min(end, len(text)) - start, 1) * limit // tokens * 9 // 10 or 1
