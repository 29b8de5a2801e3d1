"""What fills one request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)  # not frozen: that would triple the cost of making one, twice on every turn
class Measurement:
    """Input tokens. `fixed`, `retrieved`, `conversation` and `tool_results` add up to `total`."""

    total: int
    fixed: int  # system prompt, tool and response schemas, request framing
    retrieved: int  # documents, files, search results, and the results of retrieval tools
    conversation: int
    tool_results: int
    items: Sequence[int]  # each message's local count
    tools: Mapping[str, int]
    tools_tokens: int
    tokenizer: str
    baseline: Literal["estimate", "usage"]
    unpriced_images: int  # how many got a fixed allowance, for want of a rule or of their size
    unpriced_files: int
    partial: bool  # earlier history lives on the server, and only reported usage can show it
