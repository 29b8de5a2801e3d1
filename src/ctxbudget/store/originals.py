"""How cut text lies in a store: `text:REF` has a piece of it, and `chain:REF` lists a checkpoint's pieces."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from zlib import crc32

from ctxbudget import jsonio
from ctxbudget.errors import InputError

PIECE = 2048  # characters, on average

_OTHER_TENANT = "belong to another conversation or tenant (by default, a wrapped client's tenant is its API key)"


def pieces(text: str) -> Iterator[str]:
    """A text in runs of lines. A line's own content decides if a run ends there, so an edit changes only its own run.

    The runs at the start are shorter, since that is where clients put a clock.
    """
    start = end = 0
    for line in text.split("\n"):
        end += len(line) + 1
        if end > len(text) or crc32(line.encode(errors="replace")) / 2**32 * min(end, PIECE) < len(line):
            yield text[start : end - 1]
            start = end


def original(get: Callable[[Sequence[str]], Mapping[str, bytes]], ref: str, elsewhere: str = _OTHER_TENANT) -> str:
    """All that was cut under a reference, from the entries that `get` reads. A checkpoint's covers the earlier ones."""
    chain = get([f"chain:{ref}"]).get(f"chain:{ref}")
    keys = [f"text:{each}" for each in (chain and jsonio.loads(chain)) or [ref]]
    if not (found := get(keys)):
        raise InputError(f"nothing is stored under the reference {ref[:40]!r}; it may have expired, or {elsewhere}")
    return "\n".join(found[key].decode(errors="surrogatepass") if key in found else "[expired]" for key in keys)
