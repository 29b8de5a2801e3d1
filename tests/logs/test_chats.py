import pytest

from ctxbudget.errors import InputError
from tests.support.logs import chat, histories, pair, transcripts, write


def said(*texts):
    return [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(texts)]


CALL = {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"}
LISTS = {
    "openai-chat": [{"role": "system", "content": "rules"}, *said("a", "b", "c")],
    "anthropic": said(
        "a", [{"type": "tool_use", "id": "1", "name": "f"}], [{"type": "tool_result", "tool_use_id": "1"}]
    ),
    "gemini": [{"role": role, "parts": [{"text": "a"}]} for role in ("user", "model", "user")],
    "openai-responses": [*said("a", "b"), CALL, {"type": "function_call_output", "call_id": "1", "output": "c"}],
}
KEYS = {"gemini": "contents", "openai-responses": "input"}


@pytest.mark.parametrize("format", LISTS)
@pytest.mark.parametrize("shape", ["body", "list", "lines"])
def test_each_format_is_read_as_a_body_a_list_or_lines(tmp_path, format, shape):
    messages = LISTS[format]
    records = {"body": [{KEYS.get(format, "messages"): messages}], "list": [messages], "lines": messages}[shape]
    (transcript,) = transcripts(write(tmp_path / "saved", records))
    assert (transcript.format.name, len(transcript.requests)) == (format, 2)


def test_there_is_a_request_before_each_reply_and_one_more_unless_it_ends_with_one(tmp_path):
    assert histories(*transcripts(write(tmp_path / "1", said("a", "b", "c", "d")))) == [["a"], ["a", "b", "c"]]
    assert histories(*transcripts(write(tmp_path / "2", said("a", "b", "c")))) == [["a"], ["a", "b", "c"]]


def test_each_body_is_a_conversation_unless_it_carries_on_the_last(tmp_path):
    runs = transcripts(write(tmp_path / "runs", [{"id": "x", **chat(1)}, {"id": "y", **chat(2)}]))
    assert [(each.id, len(each.requests)) for each in runs] == [("x", 2), ("y", 3)]
    captured = transcripts(write(tmp_path / "wire", [chat(0), chat(1), chat(2), {"messages": said("other")}]))
    assert [(each.id, len(each.requests)) for each in captured] == [("wire", 3), ("wire#2", 1)]


def test_pairs_hold_only_what_changed_though_the_cache_marker_moves(tmp_path):
    def marked(*texts):
        last = [{"type": "text", "text": texts[-1], "cache_control": {"type": "ephemeral"}}]
        return {"request": {"messages": said(*texts[:-1], last)}, "response": {"usage": {"input_tokens": 9}}}

    (transcript,) = transcripts(write(tmp_path / "pairs", [marked("a"), marked("a", "b", "c"), marked("a", "x", "c")]))
    assert [(each.keep, each.rewrite, each.reply.context) for each in transcript.requests] == [
        (0, None, 9),
        (1, None, 9),
        (1, "edit", 9),
    ]


def test_interleaved_pairs_go_to_the_conversations_that_they_name(tmp_path):
    found = transcripts(
        write(tmp_path / "pairs", [pair(chat(n), 9, conversation=name) for n in (0, 1) for name in "ab"])
    )
    assert [(each.id, len(each.requests)) for each in found] == [("a", 2), ("b", 2)]


def test_a_response_may_be_event_stream_text_or_an_error(tmp_path):
    stream = 'data: {"choices": [], "usage": {"prompt_tokens": 42}}\n\ndata: [DONE]\n\n'
    responses = [{"error": {"message": "overloaded"}}, stream]
    (transcript,) = transcripts(write(tmp_path / "pairs", [{"request": chat(0), "response": r} for r in responses]))
    assert [(each.kind, each.reply.context) for each in transcript.requests] == [("failed", 0), ("answered", 42)]


def test_history_that_the_server_keeps_is_put_together_again(tmp_path):
    first = {"request": {"model": "gpt-5", "input": "a"}, "response": {"id": "r1", "output": said("", "b")[1:]}}
    second = {"request": {"model": "gpt-5", "input": "c", "previous_response_id": "r1"}, "response": {"id": "r2"}}
    assert histories(*transcripts(write(tmp_path / "pairs", [first, second]))) == [["a"], ["a", "b", "c"]]


@pytest.mark.parametrize("shape", ["list", "lines"])
def test_too_many_messages_are_refused(tmp_path, shape):
    messages = said("a") * 100_001
    with pytest.raises(InputError, match="100,000 messages"):
        transcripts(write(tmp_path / "long", [messages] if shape == "list" else messages))
