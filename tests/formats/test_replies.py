"""Usage and outcome, from bodies and streams as each host writes them."""

import json

import pytest

from ctxbudget.errors import InputError
from ctxbudget.formats import FORMATS, read_reply
from ctxbudget.formats.view import Usage

CHAT, RESPONSES, CLAUDE, GEMINI = map(FORMATS.get, ("openai-chat", "openai-responses", "anthropic", "gemini"))


@pytest.mark.parametrize(
    ("extra", "usage"),
    [
        ({"prompt_cache_hit_tokens": 60, "prompt_cache_miss_tokens": 40}, Usage(40, 60, 0, 10)),
        ({"prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}}, Usage(10, 60, 30, 10)),
        ({"prompt_tokens_details": {"cached_tokens": 90, "cache_write_tokens": 90}}, Usage(0, 90, 10, 10)),
        ({"num_cached_tokens": 60, "prompt_tokens_details": None}, Usage(40, 60, 0, 10)),
        (
            {"total_tokens": 110, "completion_tokens_details": {"reasoning_tokens": 7}},
            Usage(100, output=10, reasoning=7),
        ),
        (
            {"total_tokens": 140, "completion_tokens_details": {"reasoning_tokens": 30}},
            Usage(100, output=40, reasoning=30),
        ),
        ({"total_tokens": 485, "prompt_audio_seconds": 3}, Usage(100, output=10)),
    ],
)
def test_chat_usage_falls_into_disjoint_classes(extra, usage):
    reply = read_reply(CHAT, {"usage": {"prompt_tokens": 100, "completion_tokens": 10, **extra}})
    assert (reply.usage, reply.context) == (usage, 100)


def test_gemini_thoughts_and_tool_prompts_are_billed_on_top():
    counts = {"promptTokenCount": 100, "cachedContentTokenCount": 60, "toolUsePromptTokenCount": 5}
    reply = read_reply(GEMINI, {"usageMetadata": counts | {"candidatesTokenCount": 10, "thoughtsTokenCount": 20}})
    assert (reply.usage, reply.context) == (Usage(45, 60, 0, 30, reasoning=20), 100)


def test_claudes_cache_is_outside_its_input_count():
    counts = {"input_tokens": 5, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 35}
    reply = read_reply(CLAUDE, {"usage": counts | {"cache_creation": {"ephemeral_1h_input_tokens": 30}}})
    assert (reply.usage, reply.context) == (Usage(5, 60, 35, cache_write_1h=30), 100)


@pytest.mark.parametrize(("first", "listed", "context"), [("message", 120, 100), ("compaction", 20, 0)])
def test_every_server_side_pass_is_billed_but_only_a_first_reading_is_the_context(first, listed, context):
    steps = [{"type": first, "input_tokens": 100}, {"type": "message", "input_tokens": 20}]
    reply = read_reply(CLAUDE, {"usage": {"input_tokens": listed, "iterations": steps}})
    assert (reply.usage.input, reply.context) == (120, context)


def test_a_count_swollen_by_a_web_search_is_billed_and_is_not_the_context():
    usage = {"input_tokens": 9000}
    claude = read_reply(CLAUDE, {"content": [{"type": "server_tool_use"}], "usage": usage})
    openai = read_reply(RESPONSES, {"output": [{"type": "web_search_call"}], "usage": usage})
    assert [(reply.usage.input, reply.context) for reply in (claude, openai)] == [(9000, 0)] * 2


def test_a_refusal_is_not_a_finished_answer():
    assert not read_reply(CHAT, {"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}).finished
    output = [{"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}]
    assert not read_reply(RESPONSES, {"status": "completed", "output": output}).finished


def test_a_cut_array_gives_its_whole_elements():
    chunk = {"candidates": [{"content": {"parts": [{"text": "Hi"}]}}], "usageMetadata": {"promptTokenCount": 7}}
    reply = read_reply(GEMINI, json.dumps([chunk] * 3, indent=1)[:-30])
    assert (reply.text, reply.context, reply.finished) == ("HiHi", 7, False)


@pytest.mark.parametrize("encode", [str, str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_a_saved_stream_reads_the_same_however_it_was_saved(encode):
    chunk = {"choices": [{"delta": {"content": "一\u2028二"}, "finish_reason": "stop"}]}
    reply = read_reply(CHAT, encode(f": keep-alive\n\ndata: {json.dumps(chunk, ensure_ascii=False)}"))
    assert (reply.text, reply.finished, reply.usage) == ("一\u2028二", True, None)


@pytest.mark.parametrize("response", [None, 7, "<html>Bad gateway</html>", object()])
def test_what_is_no_response_is_an_input_error(response):
    with pytest.raises(InputError):
        read_reply(CHAT, response)
