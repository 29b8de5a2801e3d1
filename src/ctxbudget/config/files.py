"""A configuration file as plain values: YAML or JSON by its suffix, and otherwise TOML. Nothing in it is run."""

import io
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ctxbudget.errors import ConfigError


class JavaScript:
    """Stands for a value tagged `!!js`. No setting accepts one, so it matters only in our own entries."""


def read(path: Path) -> Any:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ConfigError(error.strerror) from None
    try:
        return _PARSERS.get(path.suffix.lower(), _toml)(content)
    except UnicodeError:
        raise ConfigError("not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError("nested too deeply") from None
    except ValueError as error:
        # Pasted from a web page, it looks like any other space.
        hint = "; the file holds a no-break space" if "\xa0".encode() in content else ""
        raise ConfigError(f"cannot be parsed: {error}{hint}") from None


def _toml(content: bytes) -> Any:
    import tomllib

    return tomllib.loads(io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read())


def _yaml(content: bytes) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """Reads as the harness's own parser does, where PyYAML is laxer or follows an older YAML."""

        def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
            node, seen = super().compose_mapping_node(anchor), set()
            for key, _ in node.value:
                if isinstance(key, yaml.ScalarNode):
                    if key.value in seen:
                        raise yaml.MarkedYAMLError(problem=f"`{key.value}` is given twice", problem_mark=key.start_mark)
                    seen.add(key.value)
            return node

    Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[\d.]+[eE][-+]?\d+$"), list(".0123456789"))
    Loader.add_constructor("tag:yaml.org,2002:js", lambda loader, node: JavaScript())
    try:
        document = yaml.load(content, Loader)
    except yaml.MarkedYAMLError as error:
        # Its own text quotes the line, and a patch may hold other plug-ins' keys.
        line = f" (at line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise ValueError(", ".join(filter(None, (error.context, error.problem))) + line) from None
    except yaml.YAMLError as error:
        raise UnicodeError from error
    return {} if document is None else document


_PARSERS: dict[str, Callable[[bytes], Any]] = {".yml": _yaml, ".yaml": _yaml, ".json": json.loads}
