"""How cut text lies in a store: `text:REF` has a piece of it, and `chain:REF` lists a checkpoint's pieces.

`file:REF` has an image, file or recording as a data URL, or the URL or file id that it was given by.
"""

import binascii
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from zlib import crc32

from ctxbudget import jsonio
from ctxbudget.errors import InputError

REFERENCE = re.compile(r"\b[0-9a-f]{16}\b")
DATA_URL = re.compile(r"data:([^;,]*);base64,")
KINDS = ("text", "chain", "file")  # of the entries that a reference can stand for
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


def attachment(get: Callable[[Sequence[str]], Mapping[str, bytes]], ref: str) -> str:
    """The URL of the attachment that a reference stands for; empty if it stands for none."""
    return get([f"file:{ref}"]).get(f"file:{ref}", b"").decode()


def content(url: str) -> bytes:
    """The bytes in an attachment's data URL, or else the URL itself."""
    if found := DATA_URL.match(url):
        with suppress(ValueError):  # the request's own data was not base64
            return binascii.a2b_base64(url[found.end() :] + "==")
    return url.encode(errors="replace")


def original(get: Callable[[Sequence[str]], Mapping[str, bytes]], ref: str, elsewhere: str = _OTHER_TENANT) -> str:
    """All that was cut under a reference, from the entries that `get` reads. A checkpoint's covers the earlier ones."""
    if url := attachment(get, ref):
        return url
    chain = get([f"chain:{ref}"]).get(f"chain:{ref}")
    keys = [f"text:{each}" for each in (chain and jsonio.loads(chain)) or [ref]]
    if not (found := get(keys)):
        raise InputError(f"nothing is stored under the reference {ref[:40]!r}; it may have expired, or {elsewhere}")
    return "\n".join(found[key].decode(errors="surrogatepass") if key in found else "[expired]" for key in keys)
