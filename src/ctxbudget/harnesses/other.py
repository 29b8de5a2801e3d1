"""Any other program: it gets the variables that providers' SDKs and the common frameworks take a base URL from."""

from ctxbudget.harnesses.starting import CannotRoute, Launch, Start, variables_in

# Each provider's variables and default. Where the user has set any of a row, only those are changed.
_VARIABLES = {
    ("OPENAI_BASE_URL", "OPENAI_API_BASE"): "https://api.openai.com/v1",
    ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_URL", "ANTHROPIC_API_BASE"): "https://api.anthropic.com",
    ("GOOGLE_GEMINI_BASE_URL",): "https://generativelanguage.googleapis.com",
    ("GOOGLE_VERTEX_BASE_URL", "GEMINI_API_BASE", "AZURE_OPENAI_ENDPOINT"): None,
    ("DEEPSEEK_BASE_URL", "DEEPSEEK_API_BASE", "OPENROUTER_BASE_URL", "OPENROUTER_API_BASE"): None,
}


def launch(start: Start) -> Launch:
    file = start.folder / ".env"
    in_file = variables_in(file)
    urls: dict[str, str] = {}
    for names, default in _VARIABLES.items():
        given = {name: start.environment[name] for name in names if start.environment.get(name)}
        if default and not given:
            if hidden := in_file.intersection(names):
                # Our variable would hide the file's, and the key for one host would go to another.
                raise CannotRoute(f"{file} sets {min(hidden)}, which the program may or may not read; export it first")
            given = dict.fromkeys(names, default)
        urls |= given
    return Launch(start.arguments, {name: start.route(url) for name, url in urls.items()})
