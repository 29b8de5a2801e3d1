"""Adds and removes the items of a YAML list by editing its text, so that every other character stays as it was.

A loader and a dumper would respell the rest of the file. Here PyYAML only says where each node is.
"""

import re
from collections.abc import Iterator
from hashlib import blake2b
from textwrap import indent
from typing import Any

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ctxbudget.errors import ConfigError


def parse(text: str) -> SequenceNode:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        # Its own text quotes the line, which may hold a key.
        mark = getattr(error, "problem_mark", None)
        raise ConfigError("not valid YAML" + (f" at line {mark.line + 1}" if mark else "")) from None
    if not isinstance(root, SequenceNode):
        raise ConfigError("not a YAML list")
    return root


def get(node: Node | None, key: str) -> Node | None:
    pairs = node.value if isinstance(node, MappingNode) else ()
    return next((value for name, value in pairs if name.value == key), None)


def word(node: Node | None, key: str) -> str:
    found = get(node, key)
    return found.value if isinstance(found, ScalarNode) else ""


def items(node: Node | None) -> list[Node]:
    return node.value if isinstance(node, SequenceNode) else []


def mapping(**fields: Any) -> MappingNode:
    """Of nodes, lists of nodes and plain values."""

    def node(value: Any) -> Node:
        if isinstance(value, list):
            return SequenceNode("tag:yaml.org,2002:seq", value)
        return value if isinstance(value, Node) else yaml.representer.SafeRepresenter().represent_data(value)

    return MappingNode("tag:yaml.org,2002:map", [(node(key), node(value)) for key, value in fields.items()])


def descendants(node: Node | None) -> Iterator[Node]:
    """The node and all below it, each once however many aliases it has."""
    waiting, seen = [node], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            yield node
            waiting += reversed(_children(node))


def _children(node: Node) -> list[Node]:
    return [each for pair in node.value for each in pair] if isinstance(node, MappingNode) else items(node)


def digest(node: Node) -> str:
    """Of what a node says, however it is laid out."""
    said = [each.value if isinstance(each, ScalarNode) else len(each.value) for each in descendants(node)]
    return blake2b(ascii(said).encode(), digest_size=4).hexdigest()


def respell(text: str, changes: list[tuple[Node, str]]) -> str:
    """With new values for some scalars, in the quotes that they had."""
    for node, value in sorted(changes, key=lambda change: -change[0].start_mark.index):
        start, end = node.start_mark.index, node.end_mark.index
        text = text[:start] + text[start:end].replace(node.value, value) + text[end:]
    return text


def add(text: str, rows: list[Node], *, first: bool = False) -> str:
    """With rows at the start or the end of the document's list, in that list's style. The text ends in a newline."""
    root = parse(text)
    if not rows:
        return text
    if root.flow_style and root.value:
        for row in rows:
            row.flow_style = True  # type: ignore[attr-defined]
        written = ",\n ".join(indent(_written(row), " ").strip() for row in rows)
        at = root.value[0].start_mark.index if first else root.value[-1].end_mark.index
        return text[:at] + (f"{written},\n " if first else f",\n {written}") + text[at:]
    written = indent(_written(SequenceNode(root.tag, rows)), " " * root.start_mark.column)
    if not root.value:
        remark, _, rest = text[root.end_mark.index :].partition("\n")
        return text[: root.start_mark.index] + f"{remark.strip()}\n{written}".lstrip() + rest
    # Above the comments that open the file, since they may be about its first row.
    opening = re.match(r"(?:(?:[#%].*)?\n)*---.*\n", text)
    at = root.end_mark.index if not first else opening.end() if opening else 0
    return text[:at] + written + text[at:]


def _written(node: Node) -> str:
    return str(yaml.serialize(node, Dumper=yaml.SafeDumper, allow_unicode=True, width=120))


def remove(text: str, parent: SequenceNode, item: Node) -> tuple[str, str]:
    """The text without an item of a list, and what was taken out."""
    siblings, start, end = parent.value, item.start_mark.index, _end(item)
    position = siblings.index(item)
    if not parent.flow_style:
        start = text.rfind("\n", 0, text.rfind("-", 0, start)) + 1
        end = text.index("\n", len(text[:end].rstrip())) + 1
    elif position:
        start = siblings[position - 1].end_mark.index
    elif len(siblings) > 1:
        end = siblings[1].start_mark.index
    left = "[]\n" if len(siblings) == 1 and not parent.flow_style else ""
    return text[:start] + left + text[end:], text[start:end]


def _end(node: Node) -> int:
    """Where a node's own text ends. A block's end mark lies past the comments that follow it."""
    whole = (each for each in descendants(node) if isinstance(each, ScalarNode) or getattr(each, "flow_style", False))
    return max(int(each.end_mark.index) for each in whole)
