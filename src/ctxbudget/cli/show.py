"""`ctxbudget show`."""

import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from ctxbudget.cli import proxying
from ctxbudget.cli.parameters import argument, option
from ctxbudget.errors import InputError
from ctxbudget.render.words import counted, printable

if TYPE_CHECKING:
    from ctxbudget.status.cuts import Removed
    from ctxbudget.store import Store

Ref = Annotated[str | None, argument("[REF]", "The 16-character ref that the shortened text gives.")]
Query = Annotated[
    str | None,
    option("TEXT", "Show only the passages that contain this text. With no REF, searches all that is listed."),
]


def show(
    ref: Ref = None, query: Query = None, conversation: proxying.Conversation = None, store: proxying.Store = None
) -> None:
    """Print the original of text that was cut.

    The original is a whole tool result, the messages that compaction replaced, or an image or file. With no REF,
    lists what was cut in the latest run or conversation, or in --conversation.

    \b
    Examples:
      ctxbudget show
      ctxbudget show --conversation 8ff66ba9 --query ERROR
      ctxbudget show 5c72597bf6f63be7
      ctxbudget show 5c72597bf6f63be7 --query ERROR --store agent.db
      ctxbudget show 0b3929ca252d468f > screenshot.png
    """
    from ctxbudget.engine.recall import passages
    from ctxbudget.store.originals import DATA_URL, REFERENCE, attachment, content, original

    if ref is None:
        with closing(proxying.running_store(store)) as opened:
            cuts = _cuts(opened, store or proxying.default_store(), conversation)
            nothing = f"No match in the {counted(len(cuts), 'cut')}." if query and cuts else "Nothing has been cut."
            _print_inert("\n".join(_listed(opened, cuts, query)) or nothing)
        return
    if conversation:
        raise InputError("a reference is found in any conversation, so give either REF or --conversation")
    # People paste it with its quotes, or as the path of its file.
    if not (found := REFERENCE.findall(ref.lower())):
        raise InputError(f"{ref[:60]!r} is not a reference, which is 16 hexadecimal digits")
    with closing(proxying.running_store(store)) as opened:
        url = attachment(opened.find, found[-1])
        text = url or original(opened.find, found[-1], "be in another store (pass --store PATH)")
    if data := DATA_URL.match(url):
        if query:
            raise InputError(f"that is an attachment ({data[1][:60]}), which --query cannot search")
        if sys.stdout.isatty():
            raise InputError(f"that is an attachment ({printable(data[1][:60])}); add > FILE to save it")
        sys.stdout.buffer.write(content(url))
        return
    if query:
        text = passages(text, query)
    if sys.stdout.isatty():
        _print_inert(text)
    else:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def _print_inert(text: str) -> None:
    """A tool's output must not drive the terminal."""
    print(re.sub(r"[^\n\t]+", lambda line: printable(line[0]), text.replace("\r\n", "\n")).removesuffix("\n"))


def _cuts(store: "Store", source: str, conversation: str | None) -> list["Removed"]:
    from ctxbudget.status.choosing import rows_to_report
    from ctxbudget.status.cuts import removed
    from ctxbudget.status.quick import RUN_VARIABLE
    from ctxbudget.status.runs import running

    return list(removed(store, rows_to_report(store, conversation, os.environ.get(RUN_VARIABLE), running(source))))


def _listed(store: "Store", cuts: Sequence["Removed"], query: str | None) -> Iterator[str]:
    """A line for each cut. With a query, only for those that hold it, and followed by their passages."""
    from ctxbudget.engine.recall import passages
    from ctxbudget.store.originals import DATA_URL, content, original

    no_match = passages("", query) if query else ""
    for ref, when, what in cuts:
        try:
            text = original(store.find, ref)
            size = f"{len(text):,} characters"
        except InputError:
            text, size = "", "expired"
        if data := DATA_URL.match(text):
            text, size, what = "", f"{len(content(text)):,} bytes", f"attachment ({data[1][:60]}), {what}"
        line = f"{ref}  {time.strftime('%Y-%m-%d %H:%M', time.localtime(when))}  {size:>18}  {printable(what)}"
        if not query:
            yield line
        elif (found := passages(text, query)) != no_match:
            yield from (line, *(f"    {each}" for each in found.replace("\r\n", "\n").split("\n")))
