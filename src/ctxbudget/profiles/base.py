"""What the meter asks of a model family: a profile with its limits, and a template that prices a view."""

from collections.abc import Hashable, Mapping
from typing import Literal, Protocol

from msgspec import Struct

from ctxbudget.formats.view import Header, Item


class Framing(Struct, frozen=True):
    """Allowances that the user set. None leaves the profile's own figure, or else plain framing's."""

    tokens_per_message: int | None = None
    tools_overhead: int | None = None
    reply_priming_tokens: int | None = None
    include_reasoning: bool | None = None


class HeaderPrice(Struct, frozen=True):
    tokens: int  # tools, response schema, hidden preambles and request framing; not the items of `Header.system`
    tools: Mapping[str, int]  # each tool's own share
    tools_tokens: int  # all that the tools add, their preamble included
    # Which replayed reasoning is billed. "turn" is what follows the last item with the role "user".
    reasoning: Literal["none", "turn", "all"] = "none"
    style: Hashable = None  # whatever else of the header `Template.item` needs; items are repriced when it changes


class ItemPrice(Struct, frozen=True):
    framing: int
    # One figure for each part, with what is nested in it. A reasoning part's is what it adds when it is billed.
    parts: tuple[int, ...]
    unpriced_images: int = 0
    unpriced_files: int = 0


class Template(Protocol):
    """How a family turns a view into tokens. `item` runs on every turn, so it does little but count."""

    def header(self, header: Header) -> HeaderPrice: ...

    def item(self, item: Item, previous: Item | None, style: Hashable) -> ItemPrice: ...

    def ending(self, last: Item | None, style: Hashable) -> int:
        """What follows the last item to prime the reply."""


class Profile(Struct, frozen=True):
    """How one model is billed and limited, on one provider and in one format."""

    family: str  # "plain" for a model with no profile
    tokenizer: str | None = None  # None leaves it to the configuration
    exact: bool = False  # the tokenizer is the model's own
    input_limit: int | None = None  # only where it is below the advertised window
    output_limit: int | None = None
    default_output: int | None = None  # what the server reserves when a request sets no output limit
    counts_output: bool = False  # input and reserved output must fit the window together
    binds_thinking: bool = False  # signed thinking is valid only after the prefix that it was made for
