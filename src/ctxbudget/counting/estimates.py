"""Fast estimates for models whose tokenizer is not public.

A text is split into the tokens of o200k_base, and each counts for what the model would make of it. The wheel has that
weight for every token (scripts/build_estimates.py).
"""

import re
import sys
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter

from ctxbudget.counting import builtin, vocabulary
from ctxbudget.counting.runs import skipping_runs

BASE = "o200k_base"
WEIGHED = "claude_v3_estimate", "claude_v4_7_estimate", "gemini_estimate"


def weights_of(name: str) -> Sequence[int]:
    """What each token counts for, in hundredths, at the index that is its rank."""
    weights = array("H", vocabulary.unpacked(f"{name}.weights"))
    if sys.byteorder == "big":
        weights.byteswap()
    return weights


def _summing(name: str) -> Callable[[str], int]:
    ids_of, weights = builtin.encoder(BASE).ids, weights_of(name)

    @skipping_runs
    def hundredths(text: str) -> int:
        ids = ids_of(text)
        # One getter for them all takes half the time of a loop, since its reads from memory overlap.
        return sum(itemgetter(*ids)(weights)) if len(ids) > 1 else weights[ids[0]]

    return lambda text: (hundredths(text) + 50) // 100 or 1 if text else 0


def _glm() -> Callable[[str], int]:
    """GLM's vocabulary and Qwen's both add Chinese to cl100k_base, but GLM's keeps digits together."""
    count, shortened = builtin.load("qwen3"), partial(re.compile("[0-9]{2,3}").sub, "0")
    return lambda text: count(shortened(text))


LOADERS: dict[str, Callable[[], Callable[[str], int]]] = {
    **{name: partial(_summing, name) for name in WEIGHED},
    "glm_estimate": _glm,
}
