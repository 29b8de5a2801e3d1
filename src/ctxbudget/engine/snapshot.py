"""Copies of a caller's values that later ones can be compared with at the speed of `==`.

Containers are copied, so a message changed in place is noticed. Strings are shared, so an unchanged one is not read.
"""

from copy import deepcopy
from itertools import compress, count
from operator import ne
from typing import Any

from ctxbudget import jsonio


def copy_json(value: Any, depth: int = 0) -> Any:
    """A copy in plain JSON of a value that lies `depth` levels down in a request."""
    copy = jsonio.plain(value, keep_bytes=True)
    jsonio.check_depth(copy, depth)
    return copy


def snapshot(values: list[Any]) -> tuple[list[Any], list[Any]]:
    """Copies to compare with, and the values as plain JSON. They are the same objects, but for SDK objects."""
    if (plain := copy_json(values, 1)) == values:
        return plain, plain
    return [each if each == value else deepcopy(value) for each, value in zip(plain, values, strict=True)], plain


def common_prefix(one: list[Any], other: list[Any]) -> int:
    if one == other:
        return len(one)
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))
