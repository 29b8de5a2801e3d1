"""`ctxbudget count`."""

from collections.abc import Sequence
from typing import Annotated

from ctxbudget.cli import shared
from ctxbudget.cli.parameters import argument, option
from ctxbudget.render.words import printable

Files = Annotated[Sequence[str], argument("[FILE]...", "Text files. By default, standard input.")]
Tokenizer = Annotated[
    str | None, option("NAME", "A tokenizer's name, such as o200k_base, or the path of a tokenizer.json.")
]


def count(
    files: Files = (),
    tokenizer: Tokenizer = None,
    provider: shared.Provider = None,
    model: shared.Model = None,
    config: shared.ConfigFile = None,
) -> None:
    """Count the tokens in text files or standard input.

    \b
    Examples:
      echo "How many tokens is this?" | ctxbudget count
      ctxbudget count prompt.md --model claude-sonnet-4-5
    """
    from ctxbudget.counting import counter
    from ctxbudget.logs import STDIN, label, read_text
    from ctxbudget.meter import Route

    settings = shared.settings(config)
    tokens_in = counter(tokenizer) if tokenizer else Route.resolve(settings, provider, model or "", "").count
    counts: list[tuple[int, str]] = []
    for file in files or [STDIN]:
        text = read_text(file)
        if not counts:
            shared.expect_text_in(files, len(text))
        counts.append((tokens_in(text), file))
        if "\r\n" in text:
            with_newlines = tokens_in(text.replace("\r\n", "\n"))
            shared.say(
                f"{label(file)}: the count includes CRLF line endings; with LF, the text has {with_newlines:,} tokens"
            )
    if len(counts) == 1:
        print(counts[0][0])
        return
    total = sum(tokens for tokens, _ in counts)
    for tokens, name in (*counts, (total, "total")):
        print(f"{tokens:>{len(str(total))}} {printable(name)}")
