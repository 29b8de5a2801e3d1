"""`ctxbudget count`."""

from typing import Annotated

import typer

from ctxbudget.cli import shared
from ctxbudget.render.words import printable

Files = Annotated[list[str] | None, typer.Argument(metavar="[FILE]...", help="Texts; standard input by default.")]
Tokenizer = Annotated[str | None, typer.Option(metavar="NAME", help="A tokenizer's name, or a tokenizer.json.")]


def count(
    files: Files = None,
    tokenizer: Tokenizer = None,
    provider: shared.Provider = None,
    model: shared.Model = None,
    config: shared.ConfigFile = None,
) -> None:
    """Count the tokens in texts."""
    from ctxbudget.logs import STDIN, read_text
    from ctxbudget.meter import Route
    from ctxbudget.profiles import counter_for

    settings = shared.settings(config)
    tokens_in = counter_for(tokenizer) if tokenizer else Route.resolve(settings, provider, model or "", "").count
    counts = [(tokens_in(read_text(file)), file) for file in files or [STDIN]]
    if len(counts) == 1:
        print(counts[0][0])
        return
    total = sum(tokens for tokens, _ in counts)
    for tokens, name in (*counts, (total, "total")):
        print(f"{tokens:>{len(str(total))}} {printable(name)}")
