import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctxbudget.formats import get_format, read_reply
from ctxbudget.integrations.taps import SAMPLE_BYTES, EventTap, Output
from tests.support.agent import Agent
from tests.support.provider import FORMATS, Provider


def through(tap, stream, size):
    return b"".join(tap.feed(stream[at : at + size]) for at in range(0, len(stream), size)) + tap.feed(b"")


@pytest.mark.parametrize("format", FORMATS)
@settings(max_examples=15)
@given(size=st.integers(1, 3000), seed=st.integers(0, 9))
def test_however_a_stream_is_split_it_passes_whole_and_gives_the_same_usage(format, size, seed):
    provider = Provider(format, seed=seed)
    stream = provider.sse(provider.respond(Agent(format, thinking="adaptive").request())).encode()
    tap = EventTap(hides_usage=False)
    assert through(tap, stream, size) == stream
    whole, kept = (read_reply(get_format(format), each) for each in (stream, tap.kept()))
    assert (kept.usage, kept.context, kept.opaque, tap.error()) == (whole.usage, whole.context, whole.opaque, None)


@given(size=st.integers(1, 200), end=st.sampled_from([b"\n\n", b"\r\n\r\n"]))
def test_only_the_chunk_of_usage_is_hidden_whatever_the_model_writes(size, end):
    usage = {"choices": [], "usage": {"prompt_tokens": 5}}
    quoting = {"choices": [{"delta": {"content": json.dumps(usage | {"error": {}})}}], "usage": None}
    events = [b"data: " + json.dumps(each).encode() + end for each in (quoting, usage)] + [b"data: [DONE]"]
    tap = EventTap(hides_usage=True)
    assert through(tap, b"".join(events), size) == events[0] + events[2]
    assert tap.error() is None


def test_a_long_stream_is_not_kept():
    tap = EventTap(hides_usage=False)
    for number in range(1, 5001):
        tap.feed(b'data: {"candidates": [{}], "usageMetadata": {"promptTokenCount": %d}}\n\n' % number)
    assert len(tap.kept()) < 4000
    assert read_reply(get_format("gemini"), tap.kept()).context == 5000


def test_the_output_of_a_long_stream_is_estimated_from_its_start():
    output, counted = Output(), []
    tap = EventTap(hides_usage=False, output=output)
    call = {"tool_calls": [{"function": {"arguments": '"é" '}}]}
    for delta in [{"content": "one\n"}, {"reasoning": "two ", "reasoning_content": "two "}, call] * 10_000:
        tap.feed(b"data: %s\n\n" % json.dumps({"choices": [{"delta": delta}]}).encode())
    assert output.tokens(lambda text: counted.append(text) or len(text.split())) == pytest.approx(30_000, rel=0.01)
    assert counted[0].startswith('one\ntwo "é" one')
    assert len(counted[0]) <= SAMPLE_BYTES
