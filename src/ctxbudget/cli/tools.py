"""`ctxbudget tools`."""

from typing import Annotated

from ctxbudget.cli import shared
from ctxbudget.cli.parameters import flag, option, within
from ctxbudget.errors import InputError

Tighten = Annotated[bool, flag("Print the definitions without their redundant keywords.")]
Flatten = Annotated[bool, flag("Like --tighten, and also flatten nested arguments. Tool handlers must change.")]
Number = Annotated[
    int, option("N", "Which tool set to show, if the input has several.", spelled="--set", type=within(1))
]
ShowContent = Annotated[bool, flag("Show descriptions and flattened schemas.")]


def tools(
    paths: shared.Paths,
    model: shared.Model = None,
    provider: shared.Provider = None,
    window: shared.Window = None,
    as_json: shared.AsJson = False,
    tighten: Tighten = False,
    flatten: Flatten = False,
    number: Number = 1,
    show_content: ShowContent = False,
    every: shared.Every = False,
    format: shared.Format = None,
    config: shared.ConfigFile = None,
) -> None:
    """Show what tool definitions cost, and how to shrink them.

    Reads MCP tools/list results (a file for each server), lists of tool definitions, request bodies, conversations and
    logs.

    \b
    Examples:
      ctxbudget tools mcp-tools.json --model gpt-4o
      ctxbudget tools mcp-tools.json --tighten > smaller.json
    """
    from msgspec import structs

    from ctxbudget.render.tools import show_tools
    from ctxbudget.schemas import read_tools, review, rewritten

    if as_json and (tighten or flatten):
        raise InputError("--json is the report, and --tighten and --flatten print definitions in its place; give one")
    options = shared.options(config, window, provider, model, format, show_content=show_content)
    found = read_tools(paths, options, number)
    if tighten or flatten:
        for document in rewritten(found, options, flatten=flatten):
            shared.write_json(document)
    elif as_json:
        skipped = [each._asdict() for each in found.skipped]
        shared.write_json({**structs.asdict(review(found, options)), "skipped": skipped})
    else:
        show_tools(review(found, options), every=every)
    shared.say_skipped(found.skipped, every=every)
