"""`ctxbudget dsh`."""

from typing import Annotated

import typer

from ctxbudget.render.words import printable

Name = Annotated[str, typer.Option("--profile", metavar="NAME", help="A profile under DSH_HOME, such as web or sdk.")]
Program = Annotated[str | None, typer.Option("--dsh", metavar="PROGRAM", help="DSH, if it is not `dsh` on PATH.")]
Settings = Annotated[str | None, typer.Option("--config", metavar="FILE", help="Settings to copy into the profile.")]
Unused = Annotated[str | None, typer.Option("--config", hidden=True)]  # every command takes it

dsh = typer.Typer(name="dsh", help="Plug into DeepSeek Harness.", rich_markup_mode=None)


@dsh.command()
def install(profile: Name, program: Program = None, config: Settings = None) -> None:
    """Replace a profile's meter and compaction with ctxbudget's."""
    from ctxbudget.config import load_config
    from ctxbudget.integrations.dsh.install import install
    from ctxbudget.integrations.dsh.runtime import Profile

    found = Profile.named(profile, program)
    version = install(found, load_config(config) if config else None)
    print(f"Installed for DSH {version}. Restart DSH to use it. Settings go in {printable(found.patch)}")


@dsh.command()
def uninstall(profile: Name, config: Unused = None) -> None:
    """Give a profile its stock meter and compaction back."""
    from ctxbudget.integrations.dsh.install import uninstall
    from ctxbudget.integrations.dsh.runtime import Profile

    found = Profile.named(profile)
    print("Removed from" if uninstall(found) else "Nothing is installed in", printable(found.folder))


@dsh.command()
def doctor(profile: Name, program: Program = None, config: Unused = None) -> None:
    """Start DSH with the plug-in, and exit 1 unless it works."""
    from ctxbudget.integrations.dsh.doctor import examine
    from ctxbudget.integrations.dsh.runtime import Profile

    findings = list(examine(Profile.named(profile, program)))
    for subject, problem in findings:
        print(f"FAIL  {printable(subject)}: {printable(problem)}" if problem else f"ok    {printable(subject)}")
    if any(problem for _, problem in findings):
        raise typer.Exit(1)
