"""What `fit` costs on the next turn of a long conversation, and what one compaction costs.

    CTXBUDGET_DATA=DIR python -m benchmarks.turn [--cold]

The peer is LangChain's `count_tokens_approximately`, given its own message objects ready made. Every text is new to
ctxbudget when its turn is timed. Each time is CPU time, the least of two passes.
"""

import gc
import json
from statistics import mean, median

from langchain_core.messages import convert_to_messages
from langchain_core.messages.utils import count_tokens_approximately

from benchmarks.recorded import SPELLINGS, recorded_runs
from benchmarks.timing import choose_engine, timed
from ctxbudget import Conversation, measure
from ctxbudget.counting import registry
from tests.counting.test_builtin import openai_encoding

ROUTES = [
    ("openai-chat", "house-model"),
    ("openai-chat", "gpt-4o"),
    ("openai-chat", "deepseek-v4-pro"),
    ("openai-responses", "gpt-5.5"),
    ("anthropic", "claude-sonnet-4-6"),
    ("gemini", "gemini-3-pro-preview"),
    ("bedrock-converse", "anthropic.claude-sonnet-4-6"),
    ("ollama", "qwen3:32b"),
]
AROUND = range(380, 420)  # the lengths of the histories that are timed
PASSES = 2


def turns(messages, format, model, window, afresh, strategy="window"):
    """Seconds for ours and for the peer, on each turn that makes no new edit."""
    key, spell = SPELLINGS[format]
    spelled, theirs = [spell(message) for message in messages], convert_to_messages(messages)
    chat, times = Conversation(window=window, strategy=strategy), {}
    registry._counts.clear()
    for number, length in enumerate(n for n in AROUND if messages[n]["role"] == "assistant"):
        request = {"model": model, key: [entry for entries in spelled[:length] for entry in entries]}
        request = json.loads(json.dumps(request)) if afresh else request
        pair = timed(chat.fit, request), timed(count_tokens_approximately, theirs[:length])
        if number > 1 and not (chat.report.compacted or chat.report.clamped):
            times[length] = pair
    return times


def compare(runs, *options):
    ours, theirs = [], []
    for messages in runs:
        passes = [turns(messages[: AROUND.stop], *options) for _ in range(PASSES)]
        ours += [min(each[length][0] for each in passes) for length in passes[0]]
        theirs += [min(each[length][1] for each in passes) for length in passes[0]]
    return f"{median(ours) * 1e6:5.0f} µs {median(theirs) / median(ours):4.1f}x {mean(theirs) / mean(ours):4.1f}x"


def per_turn(runs):
    runs = [messages for messages in runs if len(messages) >= AROUND.stop]
    print(f"The next turn at 400 messages, in {len(runs)} runs: median time, speed-up at the median and in the mean")
    print(f"{'':45}{'same objects':22}{'parsed afresh':22}{'after a compaction':22}strategy cost")
    for format, model in ROUTES:
        cases = ((1_000_000, False), (1_000_000, True), (64_000, False), (1_000_000, False, "cost"))
        print(f"{format:17}{model:28}" + "  ".join(compare(runs, format, model, *case) for case in cases))


def by_size():
    def turn(tokens):
        history = [
            {"role": role, "content": f"{n}" + " word" * (tokens // 400)}
            for n in range(200)
            for role in ("user", "assistant")
        ]
        chat, times = Conversation(window=2_000_000), []
        for n in range(50):
            history += [{"role": "user", "content": f"{tokens} {n}" + " new" * 200}]
            times.append(timed(chat.fit, {"model": "gpt-4o", "messages": history}))
        return median(times)

    small, large = turn(100_000), turn(1_000_000)
    print(f"A turn at 1M tokens takes {large / small:.2f} times a turn at 100k")


def compaction(runs):
    history = []
    for messages in runs:
        if len(json.dumps(history)) < 3_900_000:
            history += [each for each in messages if each["role"] not in ("system", "developer")]
    request = {"model": "gpt-4o", "messages": history}
    texts = [each["content"] or "" for each in history] + [
        call["function"]["arguments"] for each in history for call in each.get("tool_calls") or ()
    ]
    encode = openai_encoding("o200k_base").encode_ordinary
    tokenize = min(timed(lambda: [encode(text) for text in texts]) for _ in range(PASSES))
    total = measure(request).total
    print(f"Compacting {total:,} tokens, as a multiple of tiktoken's {tokenize * 1e3:.0f} ms to tokenize them")
    for window in (total, 200_000):
        known, cold = [], []
        for _ in range(PASSES):
            for times in (known, cold):
                chat = Conversation(window=window)
                registry._counts.clear()
                if times is known:
                    chat.measure(request)
                gc.collect()
                times.append(timed(chat.fit, request))
            assert chat.report.folded
        known, cold = min(known) / tokenize, min(cold) / tokenize
        print(f"  window {window:9,}: {known:.2f} when met turn by turn, {cold:.2f} when first seen whole")


if __name__ == "__main__":
    choose_engine(__doc__)
    recorded = recorded_runs()
    per_turn(recorded)
    by_size()
    compaction(recorded)
