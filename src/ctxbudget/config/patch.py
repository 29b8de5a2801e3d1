"""The settings in a DeepSeek Harness patch, which is a list of rows that insert or overwrite plug-in entries.

As in the harness, a later row overwrites the keys that it gives, so `config` is replaced whole. Disabled entries do
not count. A global entry wins over a preset's, and the first preset over later ones. Other plug-ins' are not read.
"""

import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ctxbudget.config.schema import CompactionSection, MeterSection
from ctxbudget.errors import ConfigError
from ctxbudget.jsonio import CURLY_QUOTES

# The ids that hold each section, the preferred one first.
ENTRY_IDS = {"meter": ("model-token-meter",), "compaction": ("percentage-compaction", "compaction-basic")}


def sections(rows: Sequence[Any]) -> dict[str, Any]:
    """The patch as the tables of a ctxbudget.toml."""
    configs: dict[str, Any] = {}
    for entry in _enabled(_compose(rows)):
        _check_entry(entry)
        if entry.get("config") is not None:
            configs.setdefault(str(entry.get("id")), entry["config"])
    return {
        section: _snake_case(configs[found])
        for section, ids in ENTRY_IDS.items()
        if (found := next((name for name in ids if name in configs), None))
    }


def camel_case(message: str) -> str:
    """`message` with its keys spelled as a patch spells them."""
    return re.sub(r"(?<=[a-z])_([a-z])", lambda match: match[1].upper(), message)


def _check_entry(entry: Mapping[str, Any]) -> None:
    """Refuse an entry that is meant for us, and whose settings would be passed over."""
    written = str(entry.get("id"))
    name = written.strip("".join(CURLY_QUOTES))
    if not any(name in ids for ids in ENTRY_IDS.values()):
        return
    if name != written:
        raise ConfigError(f"the id {name} is in curly quotes; use straight ones")
    for key in map(camel_case, (*MeterSection.__struct_fields__, *CompactionSection.__struct_fields__)):
        if key in entry:
            raise ConfigError(f"{name}: `{key}` must be indented under `config`")


def _compose(rows: Sequence[Any]) -> dict[object, Mapping[str, Any]]:
    entries: dict[object, Mapping[str, Any]] = {}
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping) or not ("id" in row or "insert" in row):
            raise ConfigError(f"row {number} of the patch must be a mapping with `id` or `insert`")
        given = row.get("insert", [row])
        if not isinstance(given, list) or not all(isinstance(entry, Mapping) for entry in given):
            raise ConfigError(f"`insert` in row {number} of the patch must be a list of entries")
        for entry in given:
            key = str(entry["id"]) if "id" in entry else object()
            entries[key] = {**entries.get(key, {}), **entry}
    return entries


def _enabled(entries: Mapping[object, Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    """The entries, then those in their groups and presets. A row reaches into a group, but not into a preset."""
    waiting = deque((entry, entries) for entry in entries.values())
    seen = set()  # YAML aliases can repeat an entry, or nest it in itself
    while waiting:
        written, rows = waiting.popleft()
        if id(written) in seen:
            continue
        seen.add(id(written))
        entry = {**written, **rows.get(str(written.get("id")), {})}
        if entry.get("disabled") is True:
            continue
        yield entry
        nested = entry.get("config")
        if isinstance(nested, Mapping):
            nested, rows = nested.get("plugins"), {}
        if isinstance(nested, list):
            waiting += [(each, rows) for each in nested if isinstance(each, Mapping)]


def _snake_case(config: Any, *, policy: bool = False) -> Any:
    if not isinstance(config, Mapping):
        return config
    return {
        re.sub(r"(?<=[a-z])[A-Z]", lambda match: "_" + match[0].lower(), str(key)): (
            [_snake_case(each, policy=True) for each in value] if isinstance(value, list) and not policy else value
        )
        for key, value in config.items()
        if key != "headroomTokens"
    }
