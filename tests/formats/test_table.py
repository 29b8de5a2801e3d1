"""Telling the formats apart by name, by body and by URL."""

import pytest

import ctxbudget
from ctxbudget.errors import ConfigError, InputError
from ctxbudget.formats import FORMATS, detect_format, endpoint_at, get_format, request_of

HI = {"role": "user", "content": "Hi"}
CLAUDE = "claude-sonnet-4-5"


def test_an_unknown_name_lists_the_known_ones():
    assert get_format("gemini") is FORMATS["gemini"]
    with pytest.raises(ConfigError, match="openai-chat, openai-responses, anthropic, gemini"):
        get_format("openai")


@pytest.mark.parametrize(
    ("body", "provider", "name"),
    [
        ({"input": "Hi"}, None, "openai-responses"),
        ({"contents": []}, None, "gemini"),
        ({"messages": [HI]}, None, "openai-chat"),
        ({"messages": [HI]}, "anthropic", "anthropic"),
        ({"messages": [HI], "model": CLAUDE}, None, "anthropic"),
        ({"messages": [HI], "model": CLAUDE}, "openrouter", "openai-chat"),
        ({"messages": [HI], "model": f"anthropic/{CLAUDE}"}, None, "openai-chat"),
        ({"messages": [HI], "model": CLAUDE, "tools": [{"function": {}}]}, "anthropic", "openai-chat"),
        ({"messages": [{"role": "system", "content": "Be brief."}, HI], "model": CLAUDE}, None, "openai-chat"),
        ({"messages": [HI, {"role": "system", "content": "Be brief."}], "model": CLAUDE}, None, "anthropic"),
        ({"messages": [HI, {"role": "assistant", "tool_calls": []}], "model": CLAUDE}, None, "openai-chat"),
        ({"messages": [HI], "model": "deepseek-v4", "system": "Be brief."}, "deepseek", "anthropic"),
        ({"messages": [HI, {"role": "assistant", "content": [{"type": "tool_use"}]}]}, "openai", "anthropic"),
        ({"messages": [{"role": "user", "content": [{"text": "Hi"}]}], "model": CLAUDE}, "aws", "bedrock-converse"),
        ({"messages": [], "system": [{"text": "Be brief."}], "modelId": CLAUDE}, None, "bedrock-converse"),
        ({"messages": [HI], "options": {"num_ctx": 8192}, "tools": [{"function": {}}]}, None, "ollama"),
        ({"messages": [HI | {"images": ["AAAA"]}]}, None, "ollama"),
        ({"messages": [HI, {"role": "assistant", "tool_calls": [{"function": {}}]}]}, None, "ollama"),
        ({"messages": [HI, {"role": "assistant", "tool_calls": [{"type": "function"}]}]}, "ollama", "openai-chat"),
    ],
)
def test_shape_decides_before_provider_and_provider_before_model(body, provider, name):
    assert detect_format(body, provider).name == name


@pytest.mark.parametrize(
    ("message", "key"),
    [
        (HI, "messages"),
        ({"role": "user", "parts": [{"text": "Hi"}]}, "contents"),
        ({"role": "user", "content": [{"type": "input_text", "text": "Hi"}]}, "input"),
        ({"type": "function_call", "call_id": "a"}, "input"),
    ],
)
def test_a_bare_message_list_goes_under_its_formats_key(message, key):
    assert request_of([HI, message]) == {key: [HI, message]}


def test_the_response_decides_for_a_request_that_suits_several_formats():
    assert detect_format({"messages": [HI]}, response={"type": "message"}).name == "anthropic"
    assert detect_format({"messages": [HI], "model": CLAUDE}, response=[{"choices": []}]).name == "openai-chat"


@pytest.mark.parametrize(("content", "name"), [("Hi", "openai-chat"), ([{"text": "Hi"}], "bedrock-converse")])
def test_usage_in_camel_case_decides_nothing_since_frameworks_log_it_for_any_provider(content, name):
    request = {"messages": [{"role": "user", "content": content}]}
    assert detect_format(request, response={"usage": {"inputTokens": 9, "outputTokens": 1}}).name == name


@pytest.mark.parametrize("model", ["gpt-4o", CLAUDE])
@pytest.mark.parametrize(
    "foreign",
    [
        {"content": [{"type": "tool-call", "toolCallId": "a", "toolName": "read", "input": {}}]},
        {"content": [{"type": "toolCall", "id": "a", "name": "read", "arguments": {}}]},
        {"content": [{"kind": "call", "name": "read"}]},
        {"parts": [{"type": "text", "text": "Hello."}]},
    ],
)
def test_a_body_in_no_known_format_is_never_read_as_the_nearest(model, foreign):
    with pytest.raises(InputError, match=r"message 2: .* format"):
        ctxbudget.measure({"model": model, "messages": [HI, {"role": "assistant", **foreign}]})


def test_another_kind_of_body_is_named_as_such():
    with pytest.raises(InputError, match="no 'messages', 'input' or 'contents'"):
        detect_format({"prompt": "Once upon a time"})


@pytest.mark.parametrize(
    ("path", "name", "model"),
    [
        ("/v1/chat/completions/", "openai-chat", None),
        ("/openai/deployments/main/chat/completions?api-version=1", "openai-chat", "main"),
        ("/v1beta/openai/chat/completions", "openai-chat", None),
        ("/v1/responses", "openai-responses", None),
        ("/anthropic/v1/messages?beta=true", "anthropic", None),
        ("/v1/projects/p/locations/l/publishers/anthropic/models/claude%401:streamRawPredict", "anthropic", "claude@1"),
        ("/v1beta/models/gemini-3-pro:streamGenerateContent?alt=sse", "gemini", "gemini-3-pro"),
        ("/v1/projects/p/locations/l/publishers/google/models/gemini-3:generateContent", "gemini", "gemini-3"),
        ("/v1/responses/compact", "openai-responses", None),
        ("/model/arn%3Aaws%3Abedrock%3Aprofile%2Fa1/converse-stream", "bedrock-converse", "arn:aws:bedrock:profile/a1"),
        ("/model/us.anthropic.claude-v1:0/invoke", "anthropic", "us.anthropic.claude-v1:0"),
        ("/api/chat", "ollama", None),
    ],
)
def test_a_generation_endpoint_gives_its_format_and_model(path, name, model):
    assert (endpoint_at(path).format.name, endpoint_at(path).model) == (name, model)


@pytest.mark.parametrize(
    "path",
    [
        *("/v1/messages/batches", "/v1/threads/t1/messages", "/v1/completions"),
        *("/v1/chat/completions/c1/messages", "/", "/api/generate", "/model/amazon.titan-embed-text-v2/invoke"),
    ],
)
def test_other_endpoints_have_no_format(path):
    assert endpoint_at(path) is None


@pytest.mark.parametrize(
    ("name", "base", "url", "header"),
    [
        ("openai-chat", "http://h/v1/", "http://h/v1/chat/completions", "authorization"),
        ("openai-responses", "http://h/openai?v=1", "http://h/openai/responses?v=1", "authorization"),
        ("anthropic", "http://h", "http://h/v1/messages", "x-api-key"),
        ("anthropic", "http://h/v1", "http://h/v1/messages", "x-api-key"),
        ("gemini", "http://h", "http://h/v1beta/models/m:generateContent", "x-goog-api-key"),
        ("gemini", "http://h/v1", "http://h/v1/models/m:generateContent", "x-goog-api-key"),
    ],
)
def test_a_call_carries_its_key_in_a_header(name, base, url, header):
    found, headers = FORMATS[name].endpoint(base, "m", "secret")
    assert (found, headers[header][-6:]) == (url, "secret")
    assert header not in FORMATS[name].endpoint(base, "m", None)[1]
