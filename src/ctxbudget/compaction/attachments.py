"""Images, files and recordings that are removed from a request, as they are kept: each as a URL, under a reference."""

import os
from collections.abc import Iterable, Sequence
from hashlib import blake2b

from ctxbudget.checkpoint.way_back import Files
from ctxbudget.formats.view import Item, Part


def urls(parts: Iterable[Part]) -> dict[str, str]:
    """By reference, a data URL for each attachment in these parts, or the URL or file id that it was given by."""
    media = (each.media for part in parts for each in (part, *part.nested) if each.media)
    found = (f"data:{each.mime};base64,{each.data}" if each.data else each.reference for each in media)
    return {blake2b(url.encode(errors="replace"), digest_size=8).hexdigest(): url for url in found if url}


def removed(item: Item, part: int) -> Sequence[Part]:
    """What loses its attachments to a cut at this part: that result, or else all of the message but its results."""
    if item.parts[part].kind in ("result", "text", "call"):
        return item.parts[part : part + 1]
    return [each for each in item.parts if each.kind != "result"]


def whereabouts(kept: dict[str, str], files: Files | None) -> str:
    """Words for a notice: the files that an agent can open, or else the references, which are for the application."""
    places = (os.fspath(files.attachment(ref, url)) if files else f'ref "{ref}"' for ref, url in kept.items())
    return f" (kept as {', '.join(places)})" if kept else ""
