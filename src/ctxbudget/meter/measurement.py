"""What fills one request."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal


class Sizes(Sequence[int]):
    """Each message's tokens. Few callers look, so the list is made only then, from lists that only ever grow."""

    __slots__ = ("_list", "_source")

    def __init__(self, *source: Any) -> None:
        self._source = source
        self._list: list[int] | None = None

    def listed(self) -> list[int]:
        if self._list is None:
            leading, bare, whole, start, split, length = self._source
            self._list = [*leading, *[0] * start, *bare[start:split], *whole[split:length]]
        return self._list

    def __getitem__(self, index: Any) -> Any:
        return self.listed()[index]

    def __iter__(self) -> Iterator[int]:
        return iter(self.listed())

    def __len__(self) -> int:
        return len(self.listed())

    def __eq__(self, other: object) -> bool:
        return self.listed() == (other.listed() if isinstance(other, Sizes) else other)

    def __repr__(self) -> str:
        return repr(self.listed())

    def __reduce__(self) -> tuple[type, tuple[list[int]]]:
        return list, (self.listed(),)  # so that a copy, as `dataclasses.asdict` makes, is a plain list


@dataclass(slots=True)  # not frozen: that would triple the cost of making one, twice on every turn
class Measurement:
    """A request's input tokens. `fixed`, `retrieved`, `conversation` and `tool_results` add up to `total`.

    >>> size = measure({"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]})
    >>> size.total, size.fixed, size.conversation
    (8, 3, 5)
    """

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
    unpriced_images: int  # how many were counted at a default size, because their real cost is unknown
    unpriced_files: int
    partial: bool  # earlier history lives on the server, and only reported usage can show it
