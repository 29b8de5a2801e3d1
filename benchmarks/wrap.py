"""What `wrap` adds to a call, beside the SDK's own work and LangChain's estimate of the same history.

    python -m benchmarks.wrap [--cold]

The provider answers at once, in this process. Times are CPU time in all threads, the median of the calls.
"""

import asyncio
import json
import time
from functools import partial
from itertools import product
from statistics import median

import anthropic
import httpx2
import openai
from langchain_core.messages import convert_to_messages
from langchain_core.messages.utils import count_tokens_approximately

import ctxbudget
from benchmarks.made_up import MODELS, conversation, request
from benchmarks.timing import choose_engine

WORDS = 100  # of a reply, each in an event of its own
# The messages before the first call, the calls of one conversation, and the number of conversations.
SIZES = {"new every 6 turns": (0, 6, 15), "10 messages": (10, 10, 8), "400 messages": (400, 20, 1)}


def chat(tokens):
    usage, said = {"prompt_tokens": tokens, "completion_tokens": WORDS}, {"content": "word "}
    deltas = [{"id": "1", "choices": [{"index": 0, "delta": said}]}] * WORDS
    return {"id": "1", "choices": [{"message": said}], "usage": usage}, [*deltas, {"choices": [], "usage": usage}]


def responses(tokens):
    body = {"id": "1", "object": "response", "output": [], "usage": {"input_tokens": tokens, "output_tokens": WORDS}}
    deltas = [{"type": "response.output_text.delta", "delta": "word "}] * WORDS
    return body, [*deltas, {"type": "response.completed", "response": body}]


def messages(tokens):
    body = {"id": "1", "type": "message", "content": [], "usage": {"input_tokens": tokens, "output_tokens": WORDS}}
    deltas = [{"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "word "}}] * WORDS
    return body, [{"type": "message_start", "message": body}, *deltas, {"type": "message_stop"}]


ANSWERS = {"openai-chat": chat, "openai-responses": responses, "anthropic": messages}


async def one_by_one(chunks):
    for chunk in chunks:
        yield chunk


def answer(format, is_async, stream, sent):
    body, events = ANSWERS[format](len(sent.content) // 3)
    if not stream:
        return httpx2.Response(200, json=body)
    chunks = (f"event: {each.get('type', '')}\ndata: {json.dumps(each)}\n\n".encode() for each in events)
    content = one_by_one(chunks) if is_async else chunks
    return httpx2.Response(200, headers={"content-type": "text/event-stream"}, content=content)


def caller(wrap, format, is_async, stream):
    transport = httpx2.MockTransport(partial(answer, format, is_async, stream))
    http = (httpx2.AsyncClient if is_async else httpx2.Client)(transport=transport)
    if format == "anthropic":
        client = wrap((anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(api_key="k", http_client=http))
        create = partial(client.messages.create, max_tokens=1000)
    else:
        client = wrap((openai.AsyncOpenAI if is_async else openai.OpenAI)(api_key="k", http_client=http))
        create = (client.chat.completions if format == "openai-chat" else client.responses).create

    async def call(body):
        start = time.process_time()
        result = await create(**body, stream=stream) if is_async else create(**body, stream=stream)
        if stream:
            assert [event async for event in result] if is_async else list(result)
        return time.process_time() - start

    return call


async def compare(format, size, is_async, stream):
    bare = caller(lambda client: client, format, is_async, stream)
    ours = caller(partial(ctxbudget.wrap, window=1_000_000), format, is_async, stream)
    (length, turns, conversations), rounds = SIZES[size], []
    for history in (conversation(length + 2 * turns) for _ in range(conversations)):
        for end in range(length + 1, len(history), 2):
            body, theirs = request(history[:end], format, MODELS[format]), convert_to_messages(history[:end])
            sdk, wrapped, start = await bare(body), await ours(body), time.process_time()
            count_tokens_approximately(theirs)
            rounds.append((wrapped - sdk, sdk, time.process_time() - start))
    added, sdk, peer = (median(times) * 1000 for times in zip(*rounds, strict=True))
    title = f"{format}, {size}, {'async' if is_async else 'sync'}{', streamed' * stream}"
    print(f"{title:55} adds {added:5.2f} ms, {added / sdk:4.0%} of the SDK; LangChain {peer / added:.2f}x", flush=True)


if __name__ == "__main__":
    choose_engine(__doc__)
    for case in product(ANSWERS, SIZES, (False, True), (False, True)):
        asyncio.run(compare(*case))
