"""`ctxbudget show`."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

from ctxbudget.cli import proxying
from ctxbudget.cli.parameters import argument, option
from ctxbudget.errors import InputError
from ctxbudget.render.words import printable

if TYPE_CHECKING:
    from ctxbudget.store import Store

Ref = Annotated[str | None, argument("[REF]", "The 16-character ref that the shortened text gives.")]
Query = Annotated[str | None, option("TEXT", "Show only the passages that contain this text.")]


def show(ref: Ref = None, query: Query = None, store: proxying.Store = None) -> None:
    """Print the original of text that was cut.

    The original is a whole tool result, the messages that compaction replaced, or an image or file. With no REF,
    lists what was cut in the latest run or conversation.

    \b
    Examples:
      ctxbudget show
      ctxbudget show 5c72597bf6f63be7
      ctxbudget show 5c72597bf6f63be7 --query ERROR --store agent.db
      ctxbudget show 0b3929ca252d468f > screenshot.png
    """
    from ctxbudget.engine.recall import passages
    from ctxbudget.store.originals import DATA_URL, attachment, content, original

    if ref is None:
        with closing(proxying.running_store(store)) as opened:
            print("\n".join(_listed(opened)) or "Nothing has been cut.")
        return
    # People paste it with its quotes, or as the path of its file.
    if not (found := re.findall(r"\b[0-9a-f]{16}\b", ref.lower())):
        raise InputError(f"{ref[:60]!r} is not a reference, which is 16 hexadecimal digits")
    with closing(proxying.running_store(store)) as opened:
        url = attachment(opened.find, found[-1])
        text = url or original(opened.find, found[-1], "be in another store (pass --store PATH)")
    if data := DATA_URL.match(url):
        if sys.stdout.isatty():
            raise InputError(f"that is an attachment ({printable(data[1][:60])}); add > FILE to save it")
        sys.stdout.buffer.write(content(url))
        return
    if query:
        text = passages(text, query)
    if sys.stdout.isatty():  # a tool's output must not drive the terminal
        print(re.sub(r"[^\n\t]+", lambda line: printable(line[0]), text.replace("\r\n", "\n")).removesuffix("\n"))
    else:
        sys.stdout.buffer.write(text.encode(errors="backslashreplace"))


def _listed(store: "Store") -> Iterator[str]:
    from ctxbudget.status.choosing import rows_to_report
    from ctxbudget.status.quick import RUN_VARIABLE

    rows = [row for _, row in rows_to_report(store, None, os.environ.get(RUN_VARIABLE))]
    for row in sorted(rows, key=lambda row: row.time):
        for kind, _, start, end, ref in row.outline.edits if row.outline else ():
            what = f"messages {start + 1} to {end}" if kind == "checkpoint" else f"a part of message {end}"
            if ref:
                yield f"{ref}  {time.strftime('%Y-%m-%d %H:%M', time.localtime(row.time))}  {what}"
