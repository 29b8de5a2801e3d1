"""The bulky arguments of calls that have run, such as the text of a file that was written."""

import json
from collections.abc import Iterator
from typing import Any

from ctxbudget.checkpoint.extract import MAX_DEPTH
from ctxbudget.compaction.results import Spot
from ctxbudget.harnesses.passages import PURPOSES
from ctxbudget.lru import remembered
from ctxbudget.meter import Tally

BULKY_CALL = 250  # tokens
SHRUNK_CALL = 110  # about the tokens of a shrunk call before its names
LONG, START = 400, 120  # characters: a text that is longer than the first keeps the second
# A model imitates its earlier calls, so this must not read as something that it could write.
GONE = "more characters were sent in this call; ctxbudget has since removed them from the history."

_WORKING_STATE = ("ask", "plan", "todo", "task", "skill")


def bulky_calls(tally: Tally, first: int, end: int) -> Iterator[tuple[Spot, int]]:
    """The calls at these positions that are worth shrinking, each with its tokens."""
    route = tally.route
    for at in range(first, end):
        parts = tally.items[at].parts
        for number, tokens in enumerate(tally.prices[at].parts):
            if tokens <= BULKY_CALL or (call := parts[number]).kind != "call" or GONE in call.text:
                continue
            # A call's signature may cover its arguments. A signature over the whole history is dropped with any edit.
            signed = number and parts[number - 1].opaque and not parts[number - 1].text
            if (
                not (signed and not route.profile.binds_thinking)
                and PURPOSES.get(call.name) not in _WORKING_STATE
                and route.tool(call.name).prune is not False
                and 2 * len(_bare(call.text)) < len(call.text)
            ):
                yield (at, number), tokens


@remembered  # a strategy asks on every turn
def _bare(arguments: str) -> str:
    return shrunk(arguments, "")


def shrunk(arguments: str, note: str) -> str:
    """The arguments with the start of each long text. Keys, types and short values stay, so a schema still holds.

    `note` goes with the first cut.
    """
    notes = iter([f" {note}".rstrip()])

    def shrink(value: Any, depth: int) -> Any:
        if isinstance(value, str) and len(value) > LONG:
            return f"{value[:START]}\n[{len(value) - START:,} {GONE}{next(notes, '')}]"
        if isinstance(value, dict) and depth < MAX_DEPTH:
            return {key: shrink(inner, depth + 1) for key, inner in value.items()}
        return [shrink(each, depth + 1) for each in value] if isinstance(value, list) and depth < MAX_DEPTH else value

    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError):
        return str(shrink(arguments, 0))  # a custom tool takes plain text
    return json.dumps(shrink(value, 0), ensure_ascii=arguments.isascii(), separators=(",", ":"))
