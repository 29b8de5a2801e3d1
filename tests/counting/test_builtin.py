"""The built-in tokenizers against their makers' definitions."""

import base64
import functools
import hashlib
import json
import os
import random
import runpy
import subprocess
import sys
import threading
from pathlib import Path
from unittest import mock

import pytest
import regex
import tiktoken
import tokenizers
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from tiktoken_ext import openai_public

from ctxbudget.counting import builtin, count, engines, runs, vocabulary

VOCABULARIES = Path(builtin.__file__).parent / "vocabularies"
NAMES = list(vocabulary.SPLITS)
SAMPLES = [
    "",
    "Hello, world! It's 12345678 o'clock; THEY'LL   wait.  \n\n",
    "客户选择了快递，订单号 20270102。カタカナ・ひらがな゛ 한국어　　全角",
    "def f(x):\r\n\treturn {'a': x ** 2}  # note\n\n\n    pass\n",
    "👩‍👩‍👧 🇩🇪 ❤️ e\u0301 ½ ٣٤",
    "lone \ud83d and \udc00, paired \ud83d\ude00",
    "it'ſ'vEry ſo",
    "<|endoftext|> <think></think> <｜begin▁of▁sentence｜> \U0010ffff",
    "\0\0\0a \x1b[31mred\u200b\u200b\ufeff",
    *(run * n + end for run in " \0" for n in (511, 512, 513, 1024, 1025) for end in ("", "x", "1", "中", "\n")),
]
FRAGMENTS = [*" \t\r\n\xa0\u3000aZéſǅʰ中龥龦あ・゛1½.,/'_$😀\u0301\0\u200b\ud800", "  ", "'s", "'LL", "the", "123"]
# As qwen-agent and mistral-common give them to tiktoken.
PATTERNS = {
    "qwen3": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    "tekken": r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
# The stages of DeepSeek's tokenizer.json. Each splits every piece of the one before.
STAGES = [
    r"\p{N}{1,3}",
    "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
    r"[!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
]


@functools.cache
def openai_encoding(name):
    """tiktoken's own definition, with our vocabulary once that has proved to be the file that tiktoken pins."""

    def load(url, expected_hash):
        ranks = {token: rank for rank, token in enumerate(vocabulary.tokens_of(name))}
        rank_file = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items())
        assert hashlib.sha256(rank_file).hexdigest() == expected_hash
        return ranks

    with mock.patch.object(openai_public, "load_tiktoken_bpe", load):
        return tiktoken.Encoding(**getattr(openai_public, name)())


@functools.cache
def unsplit(name):
    return tiktoken.Encoding(name, pat_str="(?s).+", mergeable_ranks=vocabulary.ranks_of(name), special_tokens={})


@functools.cache
def makers_encoding(name):
    return tiktoken.Encoding(name, pat_str=PATTERNS[name], mergeable_ranks=vocabulary.ranks_of(name), special_tokens={})


def reference(name, text):
    if name in PATTERNS:
        return len(makers_encoding(name).encode_ordinary(text))
    if name != "deepseek_v4":
        return len(openai_encoding(name).encode_ordinary(text))
    pieces = [builtin.without_surrogates(text)]
    for stage in STAGES:
        pieces = [part for piece in pieces for part in regex.split(f"({stage})", piece) if part]
    return sum(len(unsplit(name).encode_ordinary(piece)) for piece in pieces)


@functools.cache
def counter_on(engine, name):
    encoder = builtin.Encoder(name)
    encoder.engine = engine(name)
    if encoder.engine is None:
        pytest.skip("tokenizers is older than 1.0")
    return encoder.count


def in_every_position(code):
    return "a{0}'s A{0}b 1{0}23 .{0}. {0}\n  {0}The'{0}'vEry".format(chr(code))


def for_little(name):
    return engines.for_little(name, work=10**12)


ENGINES = [for_little, engines.for_more, engines.for_much]
EVERY_ENGINE = pytest.mark.parametrize("engine", ENGINES)


@EVERY_ENGINE
@pytest.mark.parametrize("name", NAMES)
def test_samples_count_as_the_maker_defines(engine, name):
    texts = [*SAMPLES, "".join(SAMPLES)]
    assert list(map(counter_on(engine, name), texts)) == [reference(name, text) for text in texts]


@EVERY_ENGINE
@pytest.mark.parametrize("name", NAMES)
@given(text=st.lists(st.sampled_from(FRAGMENTS), max_size=40).map("".join), repeats=st.sampled_from([1, 30]))
def test_any_mix_of_character_classes_counts_as_the_maker_defines(engine, name, text, repeats):
    assert counter_on(engine, name)(text * repeats) == reference(name, text * repeats)


@pytest.mark.parametrize("name", NAMES)
def test_the_engines_agree_on_every_character_in_the_planes_that_unicode_uses(name):
    one, other = counter_on(engines.for_more, name), counter_on(engines.for_much, name)
    texts = map(in_every_position, (*range(0x40000), *range(0xE0000, 0xE0200)))
    assert [text for text in texts if one(text) != other(text)] == []


@pytest.mark.parametrize("name", NAMES)
def test_looking_up_agrees_with_tiktoken_on_both_sides_of_every_change_in_the_kind_of_character(name):
    kinds = vocabulary.unpacked(f"{name}.split").partition(b"\n")[2]
    edges = {code + side for code in range(len(kinds) - 1) if kinds[code] != kinds[code + 1] for side in (0, 1)}
    one, other = counter_on(engines.for_more, name), counter_on(for_little, name)
    assert [text for text in map(in_every_position, edges) if one(text) != other(text)] == []


@pytest.mark.parametrize("name", NAMES)
def test_looking_up_gives_the_very_tokens_of_tiktoken_on_text_from_all_over_the_vocabulary(name):
    tokens, rng = vocabulary.tokens_of(name), random.Random(0)
    ends = [*sorted(tokens[256:])[:40], *sorted(tokens[256:])[-40:]]
    text = b"".join([*ends, *rng.choices(tokens, k=5000)]).decode(errors="replace")
    little, more = for_little(name), engines.for_more(name)
    assert little.ids(little.encode(text)) == more.encode(text)


@pytest.fixture
def loaded(monkeypatch):
    """The engines that have been loaded, in a process that ends within a while."""
    names = []
    for name in ("for_little", "for_more", "for_much"):
        load = getattr(engines, name)
        monkeypatch.setattr(engines, name, lambda *given, name=name, load=load: names.append(name) or load(*given))
    for name, value in {"LITTLE": 10_000, "MUCH": 100_000, "A_WHILE": 3600, "_expected": 0}.items():
        monkeypatch.setattr(builtin, name, value)
    return names


@pytest.mark.parametrize(
    ("expected", "texts", "wanted"),
    [
        (0, ["Hello there. "] * 100, ["for_little"]),
        (0, ["Hello there. "] * 1000, ["for_little", "for_much"]),
        (2000, ["ab" * 1000 + "\ud800"], ["for_little", "for_more"]),  # one long word, which is slow to merge
        (10_000, ["Hi"], ["for_more"]),
        (100_000, ["Hi"], ["for_much"]),
    ],
)
def test_a_process_loads_only_the_engines_that_its_text_repays(loaded, expected, texts, wanted):
    builtin.expect(expected)
    encoder = builtin.Encoder("cl100k_base")
    assert list(map(encoder.ids, texts)) == list(map(openai_encoding("cl100k_base").encode_ordinary, texts))
    assert loaded[: len(wanted)] == wanted
    assert loaded == wanted or not hasattr(tokenizers.Tokenizer, "compile")


def test_a_first_count_imports_no_tokenizer_library():
    script = "import sys, ctxbudget; print(ctxbudget.count('Hello, 世界'), *sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert words[0] == str(reference("deepseek_v4", "Hello, 世界"))
    assert not {"tiktoken", "tokenizers"} & set(words)


@pytest.mark.parametrize(("expected", "changes"), [(0, True), (100, False)])
def test_a_process_that_is_still_counting_after_a_while_loads_once_unless_it_knows_its_size(
    loaded, monkeypatch, expected, changes
):
    builtin.expect(expected)
    monkeypatch.setattr(builtin, "time", clock := mock.Mock(monotonic=lambda: 0))
    encoder, text = builtin.Encoder("cl100k_base"), SAMPLES[1]
    with mock.patch.object(threading, "Thread") as thread:
        tokens = encoder.count(text)
        assert not thread.called
        clock.monotonic = lambda: 7200
        assert {encoder.count(text) for _ in range(3)} == {tokens}
    assert thread.call_count == changes
    if changes:
        thread.call_args.kwargs["target"]()
        encoder.load()
        assert encoder.count(text) == tokens
        assert loaded.count("for_much") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_process_that_was_forked_during_a_load_can_load():
    script = """
import os, signal, sys, threading, time
from ctxbudget.counting import builtin
encoder, importing = builtin.Encoder("cl100k_base"), threading.Event()
def dawdle(event, details):
    if event == "exec" and "tiktoken" in getattr(details[0], "co_filename", "") and not importing.is_set():
        importing.set()
        time.sleep(0.3)
sys.addaudithook(dawdle)
builtin.expect(builtin.LITTLE)
threading.Thread(target=encoder.load).start()
assert importing.wait(60)
if not os.fork():
    signal.alarm(30)
    os._exit(builtin.Encoder("cl100k_base").count("Hello, world"))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "3\n"


def test_counting_goes_on_where_no_thread_can_start(loaded, monkeypatch):
    monkeypatch.setattr(builtin, "A_WHILE", -1)
    with mock.patch.object(threading.Thread, "start", side_effect=RuntimeError("can't start new thread")) as start:
        assert builtin.Encoder("cl100k_base").count("Hello, world") == 3
    assert start.called


@pytest.mark.parametrize("name", NAMES)
def test_a_run_of_any_character_is_exact_whatever_its_length_and_its_neighbours(name):
    plain, rng = counter_on(engines.for_more, name), random.Random(0)
    skipping = runs.skipping_runs(plain)
    for character in [*map(chr, range(128)), *"\xa0\u3000éж中あ—─█…😀\u0301\u200b\ufffd\ud800"]:
        text = "".join(rng.choice(FRAGMENTS) + character * rng.randrange(3000, 7000) for _ in range(2)) + "x"
        assert skipping(text) == plain(text), repr(character)


def test_a_tokenizer_reads_only_the_ends_of_a_long_run():
    lengths = []
    runs.skipping_runs(lambda text: lengths.append(len(text)) or 0)("start" + "=" * 1_000_000 + "end")
    assert sum(lengths) < 10_000


@pytest.mark.parametrize("engine", [engines.for_more, engines.for_much])
def test_a_megabyte_of_mixed_spaces_is_counted(engine):
    text = " \t" * 550_000
    assert counter_on(engine, "cl100k_base")(text) == len(unsplit("cl100k_base").encode_ordinary(text))


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("end", [" end", " end\ud800"])
def test_a_megabyte_of_spaces_is_counted_though_tiktokens_own_pattern_panics(name, end):
    spaces = " " * 1_000_100
    assert count(spaces + end, name) == len(unsplit(name).encode_ordinary(spaces)) + count(end, name)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("character", ["a", "\0", "中"])
def test_a_megabyte_of_one_character_is_exact(name, character):
    text = character * (1_000_100 // len(character.encode()))
    assert count(text, name) == reference(name, text)


def test_deepseek_counts_as_tokenizers_does_with_the_makers_file(data, tmp_path):
    path = tmp_path / "tokenizer.json"
    with zstandard.open(data / "vocab/deepseek_v4.tokenizer.json.zst") as file:
        path.write_bytes(file.read())
    with zstandard.open(data / "runs/runs.jsonl.zst") as file:
        real = file.read(300_000).decode(errors="ignore")
    rng = random.Random(0)
    texts = [*SAMPLES, real, real.replace("\\n", "\n"), "=" * 3000]
    texts += ["".join(rng.choices(FRAGMENTS, k=30)) for _ in range(2000)]
    texts += [json.dumps(text) for text in SAMPLES]
    for engine in ENGINES:
        assert list(map(counter_on(engine, "deepseek_v4"), texts)) == [count(text, path) for text in texts]
    assert count(" " * 1_000_100 + "x", "deepseek_v4") == count(" " * 1_000_100 + "x", path)


def test_the_vocabularies_have_their_published_hashes():
    files = sorted(path.stem for path in VOCABULARIES.glob("*.zst") if ".weights" not in path.suffixes)
    lines = [f"{hashlib.sha256(vocabulary.unpacked(file)).hexdigest()}  {file}" for file in files]
    assert (VOCABULARIES / "SHA256SUMS").read_text().splitlines() == lines


def test_the_script_derives_the_vocabularies_in_the_wheel(data):
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/build_vocabularies.py"))
    sources = [path for source in script["SOURCES"] if (path := data / "vocab" / source).exists()]
    derived = {path.name.partition(".")[0]: script["derive"](path) for path in sources}
    assert [name for name, tokens in derived.items() if tokens != vocabulary.tokens_of(name)] == []
    files = script["files"]("cl100k_base", derived["cl100k_base"])
    assert [file for file, content in files.items() if content != vocabulary.unpacked(file)] == []
