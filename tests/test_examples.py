import doctest
import inspect
import shlex
from functools import cached_property

import click
import pytest

import ctxbudget
from ctxbudget.cli import main, root

PUBLIC = {name: getattr(ctxbudget, name) for name in ctxbudget.__all__}
MEMBERS = {
    f"{name}.{key}": getattr(owner, key)
    for name, owner in PUBLIC.items()
    if inspect.isclass(owner)
    for key, member in vars(owner).items()
    if not key.startswith("_")
    and (inspect.isfunction(member) or isinstance(member, property | cached_property | classmethod))
}
WITH_EXAMPLES = {
    name: each
    for name, each in (PUBLIC | MEMBERS).items()
    if name in ("Conversation", "Compaction", "Situation")
    or (inspect.isfunction(each) and (name in PUBLIC or name.startswith("Conversation.")))
}


def commands(command, *words):
    yield words, command
    for name in command.list_commands(None) if isinstance(command, click.Group) else ():
        yield from commands(command.get_command(None, name), *words, name)


COMMANDS = dict(commands(root))


@pytest.mark.parametrize("words", COMMANDS, ids=" ".join)
def test_a_commands_help_explains_each_option_and_has_an_example_that_parses(words, capsys):
    assert main([*words, "--help"]) == 0
    examples = capsys.readouterr().out.partition("  Example")[2].partition("\n\n")[0].splitlines()[1:]
    assert examples
    assert [
        each.name for each in COMMANDS[words].params if not (getattr(each, "about", None) or each.help or each.hidden)
    ] == []
    for example in examples:
        _, *arguments = shlex.split(example.rpartition(" | ")[2].partition(" > ")[0])
        named = max((each for each in COMMANDS if tuple(arguments[: len(each)]) == each), key=len)
        assert named[: len(words)] == words
        if "--help" not in arguments:
            COMMANDS[named].make_context("ctxbudget", arguments[len(named) :])


def test_every_public_name_and_member_has_a_docstring():
    assert [name for name, each in (PUBLIC | MEMBERS).items() if not each.__doc__] == []


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_public_function_has_an_example_that_runs(name, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "test")
    example = doctest.DocTestParser().get_doctest(WITH_EXAMPLES[name].__doc__, dict(PUBLIC), name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
