"""The `dsh` program, and one profile under its home."""

import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from yaml import SequenceNode

from ctxbudget.errors import ConfigError, InputError
from ctxbudget.harnesses import dsh
from ctxbudget.harnesses.programs import find_program, startable
from ctxbudget.integrations.dsh import yamltext
from ctxbudget.integrations.dsh.rows import FOLDER

OLDEST, NEWEST = "0.2.0-rc.2", "0.2.1-rc.2"
TIMEOUT = 90  # seconds

_VERSION = re.compile(r"(\d+)\.(\d+)\.(\d+)(?:-([a-z]+)\.(\d+))?")


@dataclass(frozen=True, slots=True)
class Profile:
    name: str
    home: Path
    program: str | None = None  # by default, the one on PATH or else beside this Python

    @classmethod
    def named(cls, name: str, program: str | None = None) -> "Profile":
        if name in ("", ".", "..", "node_modules") or re.search(r"[/\\]|^-", name):
            raise InputError(f"{name!r} is not the name of a DSH profile")
        return cls(name, dsh.home(), program)

    @property
    def folder(self) -> Path:
        return self.home / "profiles" / self.name

    @property
    def patch(self) -> Path:
        return self.folder / "cordis.patch.yml"

    @property
    def shim(self) -> Path:
        return self.folder / FOLDER

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        beside = str(Path(sys.executable).parent)
        program = find_program(self.program or "dsh") or (None if self.program else find_program("dsh", beside))
        if program is None:
            raise ConfigError(f"{self.program or 'dsh'} was not found; name DeepSeek Harness's program with --dsh")
        try:
            return subprocess.run(
                startable([program, *arguments]),
                env=os.environ | {"DSH_HOME": str(self.home), "DSH_TELEMETRY_DISABLED": "1"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise ConfigError(f"{program} did not finish within {TIMEOUT} seconds") from None

    def version(self) -> str:
        """DSH's version, if it is one that the shim was written for."""
        found = _VERSION.search(self.run("--version").stdout)
        if not found or not _order(OLDEST) <= _order(found[0]) <= _order(NEWEST):
            which = f"is {found[0]}" if found else "does not tell its version"
            raise ConfigError(f"this DSH {which}, and the plug-in needs {OLDEST} to {NEWEST}")
        return found[0]

    def entries(self, *, shipped: bool = False) -> SequenceNode:
        """The composed entries; with `shipped`, before any patch of the user's. DSH creates a new profile for this."""
        done = self.run("--profile", self.name, "--dump-default-config" if shipped else "--dump-config")
        if done.returncode:
            said = re.search(r"\bdsh: .*", done.stderr)
            raise ConfigError(
                f"DSH cannot read the profile {self.name}: {said[0] if said else done.stderr.strip()[:300]}"
            )
        return yamltext.parse(done.stdout)


def _order(version: str) -> tuple[int, int, int, str, int]:
    match = _VERSION.fullmatch(version)
    assert match
    # A release follows its alphas and candidates.
    return int(match[1]), int(match[2]), int(match[3]), match[4] or "~", int(match[5] or 0)
