"""Whatever JSON arrives, a format gives a well-typed answer or an InputError, and never changes its argument."""

import copy
import json
import re
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ctxbudget.formats
from ctxbudget.errors import InputError
from ctxbudget.formats import FORMATS, classify, detect_format, read_reply
from ctxbudget.formats.view import Part
from tests.support.agent import Agent
from tests.support.provider import Provider

# Every word that the formats look for, so that arbitrary JSON reaches their branches.
SOURCES = sorted(Path(ctxbudget.formats.__file__).parent.glob("*.py"))
WORDS = sorted({word for path in SOURCES for word in re.findall(r'"([\w.]+)"', path.read_text(encoding="utf-8"))})
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 7, -1, 1.5, float("nan"), 10**30, "", "\ud800", "data:,"])
    | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(WORDS), inner, max_size=4),
    max_leaves=8,
)


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for inner in value.values() if isinstance(value, dict) else value:
            yield from containers(inner)


def attempt(function, *arguments, **options):
    with suppress(InputError):
        return function(*arguments, **options)


def exercise(format, value):
    """Use `value` as a request, a message, a response and an error."""
    before = json.dumps(value)
    messages = attempt(format.messages, value) or []
    for message in [value, *messages]:
        attempt(format.without_reasoning, message)
        for index, part in enumerate(item.parts if (item := attempt(format.item, message)) else ()):
            msgspec.convert(msgspec.to_builtins(part), Part)
            attempt(format.with_result, message, index, "new", keep_media=index % 2)
    attempt(format.header, value, messages[: attempt(format.lead, messages) or 0])
    attempt(format.output_limit, value)
    attempt(format.with_output_limit, value, 5)
    for model in (None, "other"):
        attempt(format.summary_request, value, messages, 5, model)
    attempt(detect_format, value)
    for response in (value, [value], before, f"data: {before}"):
        attempt(read_reply, format, response)
        classify(response)
    assert json.dumps(value) == before


@pytest.fixture(scope="module", params=FORMATS)
def samples(request):
    provider = Provider(request.param, calls=0.6)
    Agent(request.param, thinking="adaptive", result_tokens=(5, 9)).run(provider.respond, 3)
    last = provider.log[-1]
    return FORMATS[request.param], [last.request, last.response, provider.events(provider.log[0].response)]


@settings(max_examples=60)
@given(value=VALUES)
def test_arbitrary_json(value):
    for format in FORMATS.values():
        exercise(format, value)


@settings(max_examples=80)
@given(value=VALUES, rng=st.randoms(use_true_random=True))
def test_a_real_body_with_one_field_replaced(samples, value, rng):
    format, bodies = samples
    body = copy.deepcopy(rng.choice(bodies))
    owner = rng.choice([found for found in containers(body) if found])
    owner[rng.choice([*owner, rng.choice(WORDS)] if isinstance(owner, dict) else range(len(owner)))] = value
    exercise(format, body)


def test_arguments_nested_without_end_are_an_input_error():
    deep = {}
    for _ in range(100_000):
        deep = {"a": deep}
    with pytest.raises(InputError, match="nested"):
        FORMATS["anthropic"].item({"role": "assistant", "content": [{"type": "tool_use", "input": deep}]})
