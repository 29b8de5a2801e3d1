"""What installing and uninstalling do to the text of a profile's patch.

DSH's own settings pages edit this file too, and put rows wherever they like, so ours are not fenced in. One comment
lists their digests. A row that no longer matches has become the user's: it stays, with the stock engine back in it.
"""

import re
from collections.abc import Iterable, Iterator
from textwrap import indent
from typing import Any

from msgspec import to_builtins
from yaml import Node, SequenceNode

from ctxbudget.config import Config
from ctxbudget.config.patch import ENTRY_IDS, camel_case
from ctxbudget.errors import ConfigError
from ctxbudget.integrations.dsh import yamltext
from ctxbudget.integrations.dsh.yamltext import digest, get, items, mapping, parse, word

FOLDER = "ctxbudget"  # under the profile, since only there can the shim import DSH's packages
(METER_ID,), (ENGINE_ID, STOCK_ENGINE_ID) = ENTRY_IDS["meter"], ENTRY_IDS["compaction"]
METER, ENGINE, SETTINGS = (f"./{FOLDER}/{name}.mjs" for name in ("meter", "compaction", "settings"))
STOCK_METER, STOCK_ENGINE = "@deepseek-ai/dsh-token-meter", "@deepseek-ai/dsh-compaction-basic"

_NOTE = "# `ctxbudget dsh uninstall` removes the rows with these digests:"
_NOTED = re.compile(rf"^{re.escape(_NOTE)}(.*)\n", re.MULTILINE)
_NOT_IN_STOCK = ("providerPolicies", "contextWindow", "overflowPatterns")


def installed(text: str, composed: SequenceNode, shipped: SequenceNode) -> str:
    """The patch with our rows, given the profile's entries as they are now and as DSH's bundles have them."""
    text, digests = _without_note(text)
    # Presets are restated afresh, since DSH may have been upgraded.
    text = _without_rows(text, [digest(row) for row in _ours(text, digests) if get(row, "config")])
    rows = parse(text).value
    stock = [entry for entry in enabled(composed.value) if word(entry, "name") in (STOCK_METER, STOCK_ENGINE)]
    first = [] if _insertion(rows) else [_entries(stock)]
    last = [mapping(id=word(entry, "id"), disabled=True) for entry in stock]
    restated = {word(row, "id") for row in rows if get(row, "config")}
    last += [
        mapping(id=word(entry, "id"), config=config)
        for entry in shipped.value
        if word(entry, "id") not in restated and nested(entry, STOCK_ENGINE) and (config := get(entry, "config"))
    ]
    text = _swapped(yamltext.add(text, [*last]), STOCK_ENGINE, ENGINE)
    added = parse(text).value[len(rows) :]
    text = yamltext.add(text, first, first=True)
    digests = [*map(digest, [*first, *_ours(text, digests), *added])]
    return f"{_NOTE} {' '.join(sorted(set(digests)))}\n{text}"


def configured(text: str, config: Config) -> str:
    """The patch with a row for each section that a configuration sets. From then on those rows are the user's."""
    for id, section in ((METER_ID, config.meter), (ENGINE_ID, config.compaction)):
        if settings := _camel_cased(to_builtins(section)):
            row = mapping(id=id, config=settings)
            earlier = [digest(each) for each in parse(text).value if word(each, "id") == id]
            text = yamltext.add(text, [] if earlier[-1:] == [digest(row)] else [row])
    return text


def _camel_cased(value: Any) -> Any:
    if isinstance(value, dict):
        return {camel_case(key): _camel_cased(each) for key, each in value.items() if each not in (None, ())}
    return [*map(_camel_cased, value)] if isinstance(value, tuple) else value


def uninstalled(text: str) -> str:
    text, digests = _without_note(text)
    text = _without_rows(text, digests)
    while row := _insertion((root := parse(text)).value):  # its settings were edited
        listed = get(row, "insert")
        assert isinstance(listed, SequenceNode)
        ours = [entry for entry in listed.value if word(entry, "id") in (METER_ID, ENGINE_ID)]
        text, taken = yamltext.remove(text, *((root, row) if ours == listed.value else (listed, ours[0])))
        text = f"# Your ctxbudget settings, from before it was uninstalled:\n{indent(taken.rstrip(), '# ')}\n{text}"
    for entry in (entry for row in root.value for entry in nested(row, ENGINE)):
        if key := next((key for key in _NOT_IN_STOCK if get(get(entry, "config"), key)), None):
            raise ConfigError(f"stock DSH would refuse `{key}` in a preset's {ENGINE_ID}; remove it first")
    return _swapped(text, ENGINE, STOCK_ENGINE)


def enabled(entries: Iterable[Node]) -> Iterator[Node]:
    return (entry for entry in entries if word(entry, "disabled") != "true")


def nested(row: Node, name: str) -> list[Node]:
    """The entries for a plug-in that lie in the `config` of a row, or of an entry that it inserts."""
    configs = [get(each, "config") for each in (row, *items(get(row, "insert")))]
    return [node for config in configs for node in yamltext.descendants(config) if word(node, "name") == name]


def _entries(stock: list[Node]) -> Node:
    """Our two entries. They come first in the patch, so that any later row can set their `config`."""
    engine = next((entry for entry in stock if word(entry, "name") == STOCK_ENGINE), None)
    return mapping(
        insert=[
            mapping(id=METER_ID, name=METER, config=mapping()),
            mapping(id=ENGINE_ID, name=ENGINE if engine else SETTINGS, config=get(engine, "config") or mapping()),
        ]
    )


def _insertion(rows: list[Node]) -> Node | None:
    ids = METER_ID, ENGINE_ID
    return next((row for row in rows if any(word(entry, "id") in ids for entry in items(get(row, "insert")))), None)


def _swapped(text: str, old: str, new: str) -> str:
    ids = {ENGINE: ENGINE_ID, STOCK_ENGINE: STOCK_ENGINE_ID}
    changes: list[tuple[Node, str]] = []
    for entry in {entry for row in parse(text).value for entry in nested(row, old)}:
        for key, before, after in (("name", old, new), ("id", ids[old], ids[new])):
            if (scalar := get(entry, key)) and scalar.value == before:
                bare = after.startswith("@") and not getattr(scalar, "style", None)
                changes.append((scalar, f"'{after}'" if bare else after))
    return yamltext.respell(text, changes)


def _without_note(text: str) -> tuple[str, list[str]]:
    return _NOTED.sub("", text), " ".join(_NOTED.findall(text)).split()


def _ours(text: str, digests: list[str]) -> list[Node]:
    """The user may have an equal row of their own, which comes earlier."""
    return [row for key, row in {digest(row): row for row in parse(text).value}.items() if key in digests]


def _without_rows(text: str, digests: list[str]) -> str:
    """From the top down, so that an empty list is left where the last row was."""
    for key in map(digest, _ours(text, digests)):
        root = parse(text)
        text, _ = yamltext.remove(text, root, next(row for row in reversed(root.value) if digest(row) == key))
    return text
