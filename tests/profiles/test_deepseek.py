"""DeepSeek's template against DeepSeek's own encoder, and against real bills."""

import json
import random

import pytest
import zstandard

import ctxbudget

V4, V41 = "DeepSeek-V4-Pro", "DeepSeek-V4.1-Flash"
TEXTS = [
    "Read the file.",
    "修复这个错误，然后运行测试",
    "def f(x):\n    return x\n",
    '{"ok": true, "n": [1, 2]}',
    "  indented, and ends in a word",
    "<b>tag</b>",
    "12345",
]
SCHEMA = {"type": "object", "properties": {"path": {"type": "string", "description": "Où?"}}, "required": ["path"]}
NAMES = ["read_file", "bash"]


@pytest.fixture(scope="module")
def recipe():
    return pytest.importorskip("deepseek_recipe")


def encoded(recipe, body, format):
    kind = {"openai-chat": "ChatCompletionRequest", "anthropic": "MessagesRequest"}.get(format, "ResponsesRequest")
    conversation = getattr(recipe, kind)(body).convert(recipe.ConversionOptions()).conversation
    encoding = recipe.DeepseekV4Encoding() if body["model"] == V4 else recipe.DeepseekV41Encoding()
    rendered = encoding.render_conversation(conversation)
    edges = [0, *(edge for span in rendered.special_ranges for edge in span), len(rendered.prompt)]
    texts = (rendered.prompt[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    return len(rendered.special_ranges) + sum(map(ctxbudget.count, texts))


def steps(seed, nested):
    """A long tool loop: what was thought and said, the calls with their results, and what the user then added."""
    pick = random.Random(seed).choice
    values = [*TEXTS, 7, True, None, *([[1, {"k": "é"}], {"a": {}}] if nested else [])]
    for step in range(60):
        calls = [
            (f"c{step}_{n}", pick(NAMES), {f"key{k}": pick(values) for k in range(pick([0, 1, 3]))}, pick(TEXTS))
            for n in range(pick([0, 1, 1, 3]))
        ]
        said = pick(["", *TEXTS]) if calls else pick(TEXTS)
        yield pick(TEXTS), said, calls, pick(["", "", *TEXTS]) if calls else pick(TEXTS)


def chat(loop, effort):
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Start"}]
    for thought, said, calls, added in loop:
        made = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            for id, name, arguments, _ in calls
        ]
        messages.append(
            {"role": "assistant", "content": said, "reasoning_content": thought, "tool_calls": made or None}
        )
        messages += [{"role": "tool", "tool_call_id": id, "content": result} for id, _, _, result in calls]
        messages += [{"role": "user", "content": added}] if added else []
    tools = [
        {"type": "function", "function": {"name": n, "description": "Does it.", "parameters": SCHEMA}} for n in NAMES
    ]
    return {"messages": messages, "tools": tools, "reasoning_effort": effort}


def anthropic(loop, effort):
    def text(words):
        return [{"type": "text", "text": words}] if words else []

    messages = [{"role": "user", "content": "Start"}]
    for thought, said, calls, added in loop:
        made = [{"type": "tool_use", "id": id, "name": name, "input": arguments} for id, name, arguments, _ in calls]
        results = [{"type": "tool_result", "tool_use_id": id, "content": result} for id, _, _, result in calls]
        thinking = {"type": "thinking", "thinking": thought, "signature": "s"}
        messages.append({"role": "assistant", "content": [thinking, *text(said), *made]})
        messages.append({"role": "user", "content": results + text(added)})
    tools = [{"name": name, "description": "Does it.", "input_schema": SCHEMA} for name in NAMES]
    thinking = {"thinking": {"type": "disabled"}} if effort == "none" else {"output_config": {"effort": effort}}
    return {"system": "Be brief", "messages": messages, "tools": tools, "max_tokens": 99, **thinking}


def responses(loop, effort):
    items = [{"role": "user", "content": "Start"}]
    for thought, said, calls, added in loop:
        items.append({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": thought}]})
        items += [{"role": "assistant", "content": said}] if said else []
        items += [
            {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(arguments)}
            for id, name, arguments, _ in calls
        ]
        items += [{"type": "function_call_output", "call_id": id, "output": result} for id, _, _, result in calls]
        items += [{"role": "user", "content": added}] if added else []
    tools = [{"type": "function", "name": name, "description": "Does it.", "parameters": SCHEMA} for name in NAMES]
    return {"input": items, "tools": tools, "reasoning": {"effort": effort}}


@pytest.mark.parametrize("model", [V4, V41])
@pytest.mark.parametrize("effort", ["none", "low", "high", "max"])
@pytest.mark.parametrize(
    ("format", "build"), [("openai-chat", chat), ("anthropic", anthropic), ("openai-responses", responses)]
)
def test_a_long_tool_loop_is_counted_as_the_encoder_counts_it(recipe, model, effort, format, build):
    nested = (model, format) != (V4, "openai-chat")  # there, real bills show compact JSON and the encoder does not
    body = {"model": model, **build(steps(effort, nested), effort)}
    assert ctxbudget.measure(body, format=format).total == encoded(recipe, body, format)


@pytest.mark.parametrize("model", [V4, V41])
@pytest.mark.parametrize(
    "change",
    [
        {"tools": None},
        {"tool_choice": "none"},
        {"tool_choice": "required", "reasoning_effort": "none"},
        {"tool_choice": {"type": "function", "function": {"name": "bash"}}, "reasoning_effort": "none"},
        {"tools": None, "response_format": {"type": "json_object"}, "messages": [{"role": "user", "content": "json"}]},
        {"tools": None, "response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "n", "schema": SCHEMA}}},
    ],
)
def test_settings_change_the_prompt_as_they_do_for_the_encoder(recipe, model, change):
    body = {"model": model, **chat(steps(0, nested=False), "high"), **change}
    assert ctxbudget.measure(body, format="openai-chat").total == encoded(recipe, body, "openai-chat")


def test_v4_chat_follows_real_bills_where_they_differ_from_the_encoder(recipe):
    unreasoned = {"model": V4, **chat([("", "Done", [], "Again")], "low")}
    nested = {"model": V4, **chat([("Hm", "", [("c", "bash", {"a": [1, 2, 3]}, "ok")], "")], "low")}
    assert ctxbudget.measure(unreasoned).total == encoded(recipe, unreasoned, "openai-chat") - 1
    assert ctxbudget.measure(nested).total == encoded(recipe, nested, "openai-chat") - 2


def test_nine_in_ten_recorded_agent_requests_are_exact(data):
    with zstandard.open(data / "dsh/recorded/requests.jsonl.zst", "rt", encoding="utf-8") as lines:
        rows = list(map(json.loads, lines))
    totals = [ctxbudget.measure({**row["body"], "reasoning_effort": row["encoder_effort"]}).total for row in rows]
    exact = sum(total == row["reported_input"] for total, row in zip(totals, rows, strict=True))
    assert exact >= 0.9 * len(rows) > 0
