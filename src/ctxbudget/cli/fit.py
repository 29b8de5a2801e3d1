"""`ctxbudget fit`."""

import sys
from typing import Annotated

from ctxbudget.cli import shared
from ctxbudget.cli.parameters import argument, flag
from ctxbudget.errors import CannotFit, ConfigError, InputError

File = Annotated[str, argument("FILE", "A request body or a message list; - is standard input.")]
Now = Annotated[bool, flag("Compact even if the request is below the threshold.")]


def fit(
    file: File,
    window: shared.Window = None,
    strategy: shared.Strategy = None,
    now: Now = False,
    provider: shared.Provider = None,
    model: shared.Model = None,
    format: shared.Format = None,
    config: shared.ConfigFile = None,
) -> None:
    """Print a request, fitted to the context window.

    The output has the shape of the input: a request body or a message list. The report goes to standard error.

    \b
    Examples:
      ctxbudget fit request.json --window 32k > fitted.json
      ctxbudget fit messages.json --model gpt-4o --now
    """
    from dataclasses import replace

    from ctxbudget.conversation import Conversation
    from ctxbudget.formats.fields import string
    from ctxbudget.logs import format_of, label, naming, read_request
    from ctxbudget.meter import Route

    options = shared.options(config, window, provider, model, format)
    shared.expect_text_in([file])
    with naming(file):
        request, bare = read_request(file, options.hints)
        wire = format_of(request, options.hints)
        route = Route.resolve(options.config, provider, model or string(request, "model"), wire.name)
        if options.policy(route, None) is None:
            raise ConfigError(f"{label(file)}: {options.no_window(route.model)}")
        chat = Conversation(
            window=window, provider=provider, model=model, format=wire.name, config=options.config, strategy=strategy
        )
        try:
            sent = chat.compact(request) if now else chat.fit(request)
        except CannotFit as error:
            raise InputError(str(error)) from None
    shared.write_json(wire.messages(sent) if bare else sent)
    sys.stdout.flush()
    assert chat.report is not None
    shared.say(replace(chat.report, conversation=""))  # its random id names nothing here
