import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ctxbudget import InputError, LimitError, jsonio
from ctxbudget.integrations import bodies
from ctxbudget.integrations.bodies import Bodies

MESSAGES = st.sampled_from([{"content": "word " * 9}, {"content": '"},{]'}, {"content": ["客户"]}, {}, 1, 11, "\ud83d"])
EDITS = st.tuples(st.integers(0, 7), st.lists(MESSAGES, max_size=9), st.sampled_from([None, None, None, 1]))


@given(st.lists(EDITS, max_size=12))
def test_whatever_came_before_a_body_is_parsed_as_if_it_were_the_first(edits):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bodies, "STEP", 16)
        patch.setattr(bodies, "SAMPLE", 2)
        parser, history = Bodies(1 << 20), []
        for dropped, added, indent in edits:
            history = history[: max(len(history) - dropped, 0)] + added
            request = {"model": "m", "messages": history, "tools": [{}]}
            assert parser.parse(json.dumps(request, indent=indent).encode(), "messages", "t")[0] == request


def test_earlier_messages_are_reused_within_a_tenant_only():
    parser, history = Bodies(1 << 20), [{"content": f"{number} " * 2000} for number in range(20)]
    first, second, other = (
        parser.parse(jsonio.dumps({"input": history[:length]}), "input", tenant)[0]["input"]
        for length, tenant in ((15, "a"), (18, "a"), (20, "b"))
    )
    assert second[10] is first[10]
    assert other[0] is not second[0]


@pytest.mark.parametrize("body", [b'{"input": "%s"}', b'["%s"]', b'{"input": [1], "x": "%s", "input": [NaN, 2]}'])
def test_a_body_of_another_shape_is_parsed_too(body):
    body %= b"x" * 20_000
    assert repr(Bodies(1 << 20).parse(body, "input", "t")[0]) == repr(json.loads(body))


@pytest.mark.parametrize(
    ("body", "reused"),
    [
        (b'{"model": "another", "input" : KNOWN}', True),
        (b'{"tools": {"input": [1]}, "input": KNOWN}', True),
        (b'{"tools": {"input": KNOWN}, "input": [1]}', False),
        (b'{"tools": {"input": KNOWN}}', False),
        (b'{"x\\"input": KNOWN, "input": [1]}', False),
        (b'{"input": KNOWN, "input": [1]}', False),
    ],
)
def test_known_messages_are_reused_only_where_they_are_the_history(body, reused):
    parser, known = Bodies(1 << 20), b'[["%s"],1,2,3,4]' % (b"x" * 20_000)
    first, body = parser.parse(b'{"input": %s}' % known, "input", "t")[0]["input"][0], body.replace(b"KNOWN", known)
    request = parser.parse(body, "input", "t")[0]
    assert request == json.loads(body)
    assert (request.get("input", [0])[0] is first) == reused


@pytest.mark.parametrize("ending", [b"]}", b"2]", b'"\xff"]}'])
def test_a_body_that_breaks_after_a_known_start_is_an_error(ending):
    parser, start = Bodies(1 << 20), b'{"input": ["%s",' % (b"x" * 20_000)
    parser.parse(start + b"1,2,3,4]}", "input", "t")[0]
    with pytest.raises(InputError):
        parser.parse(start + ending, "input", "t")[0]


def test_too_many_messages_are_refused_before_they_are_built():
    body = b'{"input": [%s{}]}' % (b"{}," * 10_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="100,000 messages"):
            Bodies(1 << 20).parse(body, "input", "t")[0]
        assert tracemalloc.get_traced_memory()[1] < len(body)
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("history", [[{"content": "x" * 100}] * 100_000, "x" * (9 << 20)], ids=["list", "text"])
def test_a_large_request_within_the_limit_is_parsed(history):
    assert Bodies(1 << 20).parse(jsonio.dumps({"input": history}), "input", "t")[0] == {"input": history}


def test_tools_are_parsed_again_only_when_they_change():
    parser, history = Bodies(1 << 20), [{"content": f"{number} " * 2000} for number in range(20)]
    (first, all_new), (second, new), (third, _) = (
        parser.parse(jsonio.dumps({"tools": [tool], "input": history[:length]}), "input", "t")
        for length, tool in ((18, {"strict": 1}), (19, {"strict": 1}), (20, {"strict": True}))
    )
    assert second["tools"] is first["tools"]
    assert third["tools"][0]["strict"] is True
    assert new < all_new / 2


@given(st.lists(EDITS, max_size=12))
def test_whatever_came_before_a_body_is_written_as_if_it_were_the_first(edits):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bodies, "STEP", 16)
        writer, history = Bodies(1 << 20), []
        for dropped, added, option in edits:
            history = history[: max(len(history) - dropped, 0)] + added
            request = {"model": "\ud83d", "messages": history, "n": option}
            assert repr(json.loads(writer.write(request, "messages"))) == repr(request)
