"""Shows whether the plug-in works in a profile, by starting DSH with it.

Only our entries and the services that they need are started: no model, tool, server or telemetry.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import CompletedProcess
from typing import NamedTuple

from yaml import Node, SequenceNode

from ctxbudget import jsonio
from ctxbudget.errors import ConfigError, InputError
from ctxbudget.formats.fields import as_object, string
from ctxbudget.integrations.dsh import rows, yamltext
from ctxbudget.integrations.dsh.install import RECORD, shim_files, still_stock
from ctxbudget.integrations.dsh.runtime import Profile
from ctxbudget.integrations.dsh.yamltext import get, mapping, word

_OURS = rows.METER_ID, rows.ENGINE_ID
_NEEDED = {f"@deepseek-ai/dsh-{name}" for name in ("llm", "session", "session-projection")}
_SAYS = "ctxbudget-doctor "  # opens each line that the probe prints


class Finding(NamedTuple):
    subject: str
    problem: str | None = None


def examine(profile: Profile) -> Iterator[Finding]:
    try:
        version = profile.version()
    except ConfigError as error:
        yield Finding("DSH", str(error))
        return
    yield Finding(f"DSH {version}")
    again = f"run `ctxbudget dsh install --profile {profile.name}`"
    if not (profile.shim / RECORD).is_file():
        yield Finding("shim", f"not installed in {profile.folder}; {again}")
        return
    files = shim_files().items()
    current = all((path := profile.shim / name).is_file() and path.read_bytes() == content for name, content in files)
    same_dsh = _installed_for(profile) == version
    yield Finding(
        "shim", None if current and same_dsh else f"installed for another ctxbudget or DSH, or edited; {again}"
    )
    composed = profile.entries()
    left = still_stock(composed)
    yield Finding("patch", f"{', '.join(left)} still stock; {again}" if left else None)
    yield from _probe(profile, composed)


def _installed_for(profile: Profile) -> str | None:
    """DSH's version at the last install, unless the record of that is damaged."""
    try:
        return string(as_object(jsonio.loads((profile.shim / RECORD).read_bytes()), RECORD), "dsh")
    except InputError:
        return None


def _probe(profile: Profile, composed: SequenceNode) -> Iterator[Finding]:
    entries = list(rows.enabled(composed.value))
    # A preset's engine is started as the preset would, in a scope of its own, but without the preset's tools.
    presets = {
        f"{rows.ENGINE_ID} in {word(entry, 'id')}": get(engine, "config") or mapping()
        for entry in entries
        for engine in rows.enabled(rows.nested(entry, rows.ENGINE))
    }
    engine = str(profile.folder / rows.ENGINE)
    added = [mapping(id=id, name=engine, isolate=mapping(compaction=True), config=each) for id, each in presets.items()]
    done = run_bare(profile, composed, [*added, mapping(id="ctxbudget-doctor", name=str(profile.shim / "probe.mjs"))])
    said = [line.removeprefix(_SAYS) for line in done.stdout.splitlines() if line.startswith(_SAYS)]
    problems = dict(map(jsonio.loads, said))
    findings = [Finding(id, problems.get(id, "did not load")) for id in (*_OURS, *presets)]
    yield from findings
    if not presets and not any(word(entry, "name").endswith(rows.ENGINE.lstrip(".")) for entry in entries):
        yield Finding("compaction", "this profile has no engine")
    if any(finding.subject not in problems for finding in findings):
        yield from (Finding("DSH said", line) for line in done.stderr.strip().splitlines()[:20])


def run_bare(profile: Profile, composed: SequenceNode, added: list[Node]) -> CompletedProcess[str]:
    """Runs DSH with our entries, the services that they need, and some `added` ones, of which one must end it."""
    others = [
        entry for entry in composed.value if word(entry, "id") not in _OURS and word(entry, "name") not in _NEEDED
    ]
    overlay = [mapping(id=word(entry, "id"), disabled=True) for entry in others if word(entry, "id")]
    with tempfile.TemporaryDirectory() as folder:
        patch = Path(folder, "bare.yml")
        patch.write_text(yamltext.add("[]\n", [*overlay, mapping(insert=added)]), encoding="utf-8")
        return profile.run("--profile", profile.name, "--patch", str(patch))
