import json
import sys

import pytest

from ctxbudget.counting import count, counter, register_tokenizer, registry
from ctxbudget.errors import ConfigError, InputError
from tests.support.systems import NO_SUCH_FILE


@pytest.fixture
def register(request):
    def add(name, function):
        remove = register_tokenizer(name, function)
        request.addfinalizer(remove)
        return remove

    return add


def test_an_unknown_name_fails_when_text_is_counted_and_lists_the_known_ones(register):
    register("letters", len)
    unknown = counter("nope")
    with pytest.raises(ConfigError, match=r"'nope'.*cl100k_base.*deepseek_v4.*letters.*o200k_base"):
        unknown("")


@pytest.mark.parametrize("cached", [True, False])
def test_a_counter_follows_its_name_through_removal_and_reuse(register, cached):
    held = counter("mine", cached=cached)
    remove_first = register("mine", len)
    assert held("abc") == 3
    remove_first()
    with pytest.raises(ConfigError, match="unknown tokenizer"):
        held("abc")
    register("mine", lambda text: 99)
    remove_first()
    assert held("abc") == count("abc", "mine") == 99


@pytest.mark.parametrize("name", ["o200k_base", "mine"])
def test_a_taken_name_is_refused(register, name):
    register("mine", len)
    with pytest.raises(ConfigError, match="taken"):
        register(name, len)


@pytest.mark.parametrize("result", [-1, 1.0, True, None, "3", ["private"]])
def test_a_counter_must_return_a_non_negative_integer(register, result):
    register("bad", lambda text: result)
    with pytest.raises(ConfigError, match=r"'bad'.*non-negative integer") as failure:
        count("text", "bad")
    assert "private" not in str(failure.value)


def test_wrong_arguments_are_named():
    with pytest.raises(InputError, match="bytes"):
        count(b"text")
    with pytest.raises(ConfigError, match="name or a path"):
        count("text", None)
    with pytest.raises(ConfigError, match="function"):
        register_tokenizer("mine", 3)
    with pytest.raises(ConfigError, match="name"):
        register_tokenizer("", len)


def test_a_text_is_counted_once_until_the_cache_runs_out_of_bytes(register, monkeypatch):
    monkeypatch.setattr(registry, "_counts", registry._Counts(25_000))
    counted = []
    register("spy", lambda text: counted.append(text[0]) or 0)
    for letter in "aabacab":
        count(letter * 10_000, "spy")
    assert counted == ["a", "b", "c", "b"]


def test_an_entry_point_names_a_tokenizer(tmp_path, monkeypatch):
    (tmp_path / "word_counter.py").write_text("def words(text): return len(text.split())")
    info = tmp_path / "word_counter-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: word_counter\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[ctxbudget.tokenizers]\nwords = word_counter:words\nbroken = absent:f\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "_named", {})
    assert count("one two three", "words") == 3
    with pytest.raises(ConfigError, match="cannot load absent:f"):
        count("", "broken")
    with pytest.raises(ConfigError, match="broken"):
        count("", "nope")


def write_tokenizer(path, *merges):
    """Single letters and `merges`, with every setting that would spoil a count turned on."""
    tokens = [*"<>abs\ufffd", *("".join(merge) for merge in merges), "<s>"]
    special = len(tokens) - 1
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    padding = {"pad_to_multiple_of": None, "pad_id": 0, "pad_type_id": 0, "pad_token": "<"}
    definition = {
        "version": "1.0",
        "truncation": {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0},
        "padding": {"strategy": {"Fixed": 50}, "direction": "Right", **padding},
        "added_tokens": [{"id": special, "content": "<s>", **flags}],
        "post_processor": {"type": "BertProcessing", "sep": ["<s>", special], "cls": ["<s>", special]},
        "model": {"type": "BPE", "vocab": {token: n for n, token in enumerate(tokens)}, "merges": list(merges)},
    }
    path.write_text(json.dumps(definition), encoding="utf-8-sig")
    return path


def test_a_tokenizer_file_counts_the_text_and_nothing_else(tmp_path):
    path = write_tokenizer(tmp_path / "tokenizer.json", ("a", "b"))
    assert [count(text, str(path)) for text in ("", "ababab", "<s>", "a\ud800")] == [0, 3, 3, 2]


def test_a_tokenizer_file_that_changed_is_read_again(tmp_path):
    path = tmp_path / "tokenizer.json"
    assert count("abab", write_tokenizer(path, ("a", "b"))) == 2
    assert count("abab", write_tokenizer(path, ("a", "b"), ("ab", "ab"))) == 1


@pytest.mark.parametrize("content", [None, "", "[]", '{"model": 1}'])
def test_a_bad_tokenizer_file_is_named(tmp_path, content):
    path = tmp_path / "mine.json"
    if content is not None:
        path.write_text(content)
    with pytest.raises(ConfigError, match=rf"mine\.json: ({NO_SUCH_FILE}|not a tokenizer)"):
        count("a", path)


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ctok", None)
    monkeypatch.setattr(registry, "_named", {})
    with pytest.raises(ConfigError, match=r'pip install "ctxbudget\[ctok\]"'):
        count("a", "claude_v3")


@pytest.mark.parametrize(("name", "version"), [("claude_v3", "3.0"), ("claude_v4_7", "4.7")])
def test_ctok_counts_the_text_without_its_message_frame(name, version):
    ctok = pytest.importorskip("ctok")
    frame = ctok.token_count("hello, world", version) - {"claude_v3": 3, "claude_v4_7": 4}[name]
    texts = ["hello, world", "客户选择了快递", "def f(x):\n    return x"]
    assert [count(text, name) for text in texts] == [ctok.token_count(text, version) - frame for text in texts]
    assert (count("", name), count("a\ud800b", name)) == (0, count("a\ufffdb", name))
