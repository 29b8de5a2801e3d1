"""Tokenizers by name, and the cache of their counts.

A name is, in this order: built in or registered, the path of a tokenizer.json, or an entry point. It is looked up when
text is first counted. Counts are cached under the loaded tokenizer, not its name, so a reused name starts afresh.
"""

import os
import threading
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from ctxbudget.counting import builtin, estimates, optional, vocabulary
from ctxbudget.errors import ConfigError, InputError
from ctxbudget.lru import ENTRY_BYTES, Lru

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

Counter = Callable[[str], int]

DEFAULT_TOKENIZER = "deepseek_v4"
ENTRY_POINT_GROUP = "ctxbudget.tokenizers"
CACHE_BYTES = 32 * 1024 * 1024

_LOADERS: dict[str, Callable[[], Counter]] = {
    **{name: partial(builtin.load, name) for name in vocabulary.SPLITS},
    **{name: partial(optional.load_ctok, name) for name in optional.CTOK_VERSIONS},
    **estimates.LOADERS,
}


class _Tokenizer:
    """A loaded tokenizer. It is `retired` once its name no longer means it."""

    __slots__ = ("count", "identity", "retired")

    def __init__(self, count: Counter, *, retired: bool = False) -> None:
        self.count = count
        self.identity = object()  # keys the cache without keeping the vocabulary alive
        self.retired = retired


class _Counts:
    """Two generations, of half the bytes each. A count that is used again moves to the younger, and so stays.

    An `Lru` takes four times as long over a lookup. Threads need no lock here: at worst a text is counted again.
    """

    def __init__(self, max_bytes: int) -> None:
        self.young: dict[tuple[object, str], int] = {}
        self.old: dict[tuple[object, str], int] = {}
        self._half = self._room = max_bytes // 2

    def put(self, key: tuple[object, str], tokens: int) -> None:
        if (size := key[1].__sizeof__() + ENTRY_BYTES) > self._room:
            if size > self._half:
                return
            self.old, self.young, self._room = self.young, {}, self._half
        self._room -= size
        self.young[key] = tokens

    def clear(self) -> None:
        self.old, self.young, self._room = {}, {}, self._half


_NOT_LOOKED_UP = _Tokenizer(len, retired=True)
_named: dict[str, _Tokenizer] = {}
_files: Lru[tuple[object, ...], _Tokenizer] = Lru(256 * 1024 * 1024)  # weighed by the size of the file
_counts = _Counts(CACHE_BYTES)
_lock = threading.RLock()  # an entry point's module may register or count while it loads


def count(text: str, tokenizer: str | os.PathLike[str] = DEFAULT_TOKENIZER) -> int:
    """Count the tokens in a text. `tokenizer` is a tokenizer's name or the path of a tokenizer.json.

    >>> count("Hello, world", "o200k_base")
    3
    """
    if not isinstance(text, str):
        raise InputError(f"only text can be counted, not {type(text).__name__}")
    return counter(tokenizer)(text)


def counter(name: str | os.PathLike[str], *, cached: bool = True) -> Counter:
    """A function that counts with whatever `name` means at each call. Pass `cached=False` for throwaway texts."""
    tokenizer = _NOT_LOOKED_UP

    def count_afresh(text: str) -> int:
        nonlocal tokenizer
        if tokenizer.retired:
            tokenizer = _look_up(name)
        return tokenizer.count(text)

    def count_once(text: str) -> int:
        nonlocal tokenizer
        current = tokenizer
        if current.retired:
            current = tokenizer = _look_up(name)
        key = current.identity, text
        if (tokens := _counts.young.get(key)) is None:
            if (tokens := _counts.old.get(key)) is None:
                tokens = current.count(text)
            _counts.put(key, tokens)
        return tokens

    return count_once if cached else count_afresh


def register_tokenizer(name: str, counter: Counter) -> Callable[[], None]:
    """Add your own tokenizer under an unused name, and return a function that removes the tokenizer.

    `counter` takes a text and returns the number of tokens.

    >>> remove = register_tokenizer("words", lambda text: len(text.split()))
    >>> count("one two three", "words")
    3
    >>> remove()
    """
    if not isinstance(name, str) or not name.strip():
        raise ConfigError(f"a tokenizer's name must be text that is not empty, not {name!r}")
    tokenizer = _Tokenizer(_checked(name, counter))
    with _lock:
        if name in _known():
            raise ConfigError(f"the tokenizer name {name!r} is taken")
        _named[name] = tokenizer

    def remove() -> None:
        with _lock:
            if not tokenizer.retired:
                del _named[name]
                tokenizer.retired = True

    return remove


def is_built_in(name: str) -> bool:
    return name in _LOADERS


def is_tokenizer_file(name: str) -> bool:
    """Whether a name that nobody registered is taken for the path of a tokenizer.json."""
    return name.lower().endswith(".json")


def _look_up(name: str | os.PathLike[str]) -> _Tokenizer:
    if not isinstance(name, str | os.PathLike):
        raise ConfigError(f"a tokenizer is a name or a path, not {type(name).__name__}")
    if isinstance(name, str) and (tokenizer := _named.get(name)):
        return tokenizer
    with _lock:
        if not isinstance(name, str) or is_tokenizer_file(name):
            return _from_file(name)
        if name not in _named:
            _named[name] = _Tokenizer(_LOADERS[name]() if name in _LOADERS else _from_entry_point(name))
        return _named[name]


def _from_file(name: str | os.PathLike[str]) -> _Tokenizer:
    from pathlib import Path

    try:
        path = Path(name).expanduser().absolute()
        status = path.stat()
        key = path, status.st_mtime_ns, status.st_size
        if not (tokenizer := _files.get(key)):
            tokenizer = _Tokenizer(optional.load_tokenizer_json(path))
            _files.put(key, tokenizer, status.st_size)
    except OSError as error:
        raise ConfigError(f"tokenizer {name}: {error.strerror}") from None
    return tokenizer


def _from_entry_point(name: str) -> Counter:
    entries = _entry_points()
    if name not in entries.names:
        known = ", ".join(sorted(_known()))
        raise ConfigError(f"unknown tokenizer {name!r}; use one of {known}, or the path of a tokenizer.json")
    try:
        loaded = entries[name].load()
    except Exception as error:
        raise ConfigError(f"tokenizer {name!r}: cannot load {entries[name].value}: {error}") from error
    return _checked(name, loaded)


def _entry_points() -> "EntryPoints":
    from importlib.metadata import entry_points

    return entry_points(group=ENTRY_POINT_GROUP)


def _known() -> set[str]:
    return {*_LOADERS, *_named, *_entry_points().names}


def _checked(name: str, custom: Counter) -> Counter:
    if not callable(custom):
        raise ConfigError(f"tokenizer {name!r} must be a function from text to a number of tokens")

    def count_checked(text: str) -> int:
        tokens = custom(text)
        if not isinstance(tokens, int) or isinstance(tokens, bool) or tokens < 0:
            # A list of tokens would spell out the text.
            shown = repr(tokens) if isinstance(tokens, int | float | None) else f"a {type(tokens).__name__}"
            raise ConfigError(f"tokenizer {name!r} returned {shown}, not a non-negative integer")
        return tokens

    return count_checked
