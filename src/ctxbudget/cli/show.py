"""`ctxbudget show`."""

import re
import sys
from contextlib import closing
from typing import Annotated

from ctxbudget.cli import proxying
from ctxbudget.cli.parameters import argument, option
from ctxbudget.errors import InputError
from ctxbudget.render.words import printable

Ref = Annotated[str, argument("REF", "The 16-character ref that the shortened text gives.")]
Query = Annotated[str | None, option("TEXT", "Show only the passages that contain this text.")]


def show(ref: Ref, query: Query = None, store: proxying.Store = None) -> None:
    """Print the original of text that was cut.

    The original is a whole tool result, the messages that compaction replaced, or an image or file.

    \b
    Examples:
      ctxbudget show 5c72597bf6f63be7
      ctxbudget show 5c72597bf6f63be7 --query ERROR --store agent.db
      ctxbudget show 0b3929ca252d468f > screenshot.png
    """
    from ctxbudget.engine.recall import passages
    from ctxbudget.store.originals import DATA_URL, attachment, content, original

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
