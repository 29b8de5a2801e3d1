"""Each feature of the library on a small and a large input beside the nearest peer.

    python -m benchmarks.features [--cold]

Every round has new text, so no cache of counts helps. Times are CPU time, the median of the rounds.
"""

from statistics import median

from langchain_core.messages import trim_messages

import ctxbudget
from benchmarks.made_up import MODELS, conversation, request, text
from benchmarks.timing import choose_engine, timed
from tests.counting.test_builtin import openai_encoding

ROUNDS = 9
ENCODING = openai_encoding("o200k_base")


def show(title, peer, rounds):
    ours, theirs = (median(times) * 1000 for times in zip(*rounds, strict=True))
    print(f"{title:46}{ours:9.3f} ms  {peer:30}{theirs:9.3f} ms {theirs / ours:6.2f}x", flush=True)


def compare(title, make, ours, peer, theirs):
    inputs = (make() for _ in range(ROUNDS + 1))
    show(title, peer, [(timed(ours, each), timed(theirs, each)) for each in inputs][1:])


def recount(messages):
    arguments = [call["function"]["arguments"] for each in messages for call in each.get("tool_calls", ())]
    return sum(len(ENCODING.encode_ordinary(each)) for each in [*(each["content"] for each in messages), *arguments])


def texts(lines):
    def make():
        return text(lines)

    for name in ("o200k_base", "deepseek_v4"):
        ours = lambda each, name=name: ctxbudget.count(each, name)  # noqa: E731
        compare(f"count, {name}, {lines} lines", make, ours, "tiktoken, o200k_base", ENCODING.encode_ordinary)
    compare(
        f"clamp to a quarter, {lines} lines",
        make,
        lambda each: ctxbudget.clamp(each, lines * 3, "o200k_base"),
        "tiktoken: encode, cut, decode",
        lambda each: ENCODING.decode(ENCODING.encode_ordinary(each)[: lines * 3]),
    )


def requests(format, model, length):
    def make():
        messages = conversation(length)
        return request(messages, format, model), messages

    title, window = f"{format}, {length} messages", max(length * 100, 2000)
    measure = lambda pair: ctxbudget.measure(pair[0])  # noqa: E731
    compare(f"measure, {title}", make, measure, "tiktoken on the texts alone", lambda pair: recount(pair[1]))

    def trim(pair):
        counter = lambda messages: sum(len(ENCODING.encode_ordinary(each.text)) for each in messages)  # noqa: E731
        trim_messages(pair[1], max_tokens=window * 4 // 5, token_counter=counter)

    fit = lambda pair: ctxbudget.Conversation(window=window).fit(pair[0])  # noqa: E731
    compare(f"compact, {title}", make, fit, "trim_messages with tiktoken", trim)


if __name__ == "__main__":
    choose_engine(__doc__)
    for lines in (100, 20_000):
        texts(lines)
    for format, model in MODELS.items():
        for length in (10, 400):
            requests(format, model, length)
