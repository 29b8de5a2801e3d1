"""`ctxbudget dsh`."""

from typing import Annotated

import click

from ctxbudget.cli.parameters import command, option
from ctxbudget.render.words import printable

Name = Annotated[str, option("NAME", "A profile under DSH_HOME, such as web or sdk.")]
Program = Annotated[str | None, option("PROGRAM", "The DSH executable. By default, dsh on PATH.", spelled="--dsh")]
Settings = Annotated[str | None, option("FILE", "A configuration file to copy into the profile.")]
Unused = Annotated[str | None, option("FILE", None, hidden=True)]  # every command takes it


@click.group(no_args_is_help=False)
def dsh() -> None:
    """Manage the plug-in for DeepSeek Harness (DSH).

    \b
    Examples:
      ctxbudget dsh install --profile web
      ctxbudget dsh doctor --profile web
    """


def install(profile: Name, program: Program = None, config: Settings = None) -> None:
    """Install the plug-in in a DSH profile.

    The plug-in replaces DSH's own token counting and compaction.

    \b
    Examples:
      ctxbudget dsh install --profile web
      ctxbudget dsh install --profile sdk --config ctxbudget.toml
    """
    from ctxbudget.config import load_config
    from ctxbudget.integrations.dsh.install import install
    from ctxbudget.integrations.dsh.runtime import Profile

    found = Profile.named(profile, program)
    version = install(found, load_config(config) if config else None)
    print(f"Installed for DSH {version}. Restart DSH to load the plug-in. Settings go in {printable(found.patch)}")


def uninstall(profile: Name, config: Unused = None) -> None:
    """Remove the plug-in from a DSH profile.

    The profile goes back to DSH's own token counting and compaction.

    \b
    Example:
      ctxbudget dsh uninstall --profile web
    """
    from ctxbudget.integrations.dsh.install import uninstall
    from ctxbudget.integrations.dsh.runtime import Profile

    found = Profile.named(profile)
    print("Removed from" if uninstall(found) else "Nothing is installed in", printable(found.folder))


def doctor(profile: Name, program: Program = None, config: Unused = None) -> int:
    """Check that the plug-in works.

    Starts DSH with the plug-in, prints each check, and exits with 1 if a check fails.

    \b
    Example:
      ctxbudget dsh doctor --profile web
    """
    from ctxbudget.integrations.dsh.doctor import examine
    from ctxbudget.integrations.dsh.runtime import Profile

    findings = list(examine(Profile.named(profile, program)))
    for subject, problem in findings:
        print(f"FAIL  {printable(subject)}: {printable(problem)}" if problem else f"ok    {printable(subject)}")
    return int(any(problem for _, problem in findings))


for each in (install, uninstall, doctor):
    dsh.add_command(command(each))
