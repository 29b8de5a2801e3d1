"""What is still in the request after compaction, on recorded agent runs, beside LangChain's `trim_messages`.

    CTXBUDGET_DATA=DIR python -m benchmarks.recall

A value is a word of five or more characters with a digit, an underscore, a dot or a slash in it. It is needed when the
agent's next call spells it and an earlier result or user message gave it, and old when the newest sixth of the window
does not show it. No model is called, so checkpoints have no summary. Each figure is a mean over runs.
"""

import json
import re
from collections import Counter
from functools import cache
from itertools import takewhile
from statistics import mean

from langchain_core.messages import convert_to_messages, trim_messages

import ctxbudget
from benchmarks.recorded import recorded_runs

WORD = re.compile(r"\w[\w./-]{3,}\w", re.ASCII)


def strings(value):
    if isinstance(value, dict):
        value = list(value.values())
    return "\n".join(map(strings, value)) if isinstance(value, list) else str(value)


def arguments(message):
    return "\n".join(strings(json.loads(call["function"]["arguments"])) for call in message.get("tool_calls") or ())


def text(message):
    return f"{message['content'] or ''}\n{arguments(message)}"


@cache
def tokens(text):
    return 4 + ctxbudget.count(text, "o200k_base")


def fitting(messages, window):
    # The window is small only to force compaction, so results keep the limit that they have in one of 200,000.
    chat = ctxbudget.Conversation(window=window, config={"budget": {"max_tool_result": 13_500}})

    def fit(end):
        try:
            return chat.fit({"model": "gpt-4o", "messages": messages[:end]})["messages"]
        except ctxbudget.CannotFit:
            return []

    return fit


def trimming(messages, window):
    theirs = convert_to_messages(
        [{**each, "content": each["content"] or "", "id": str(n)} for n, each in enumerate(messages)]
    )
    sizes = [tokens(text(each)) for each in messages]
    options = {"max_tokens": window * 4 // 5, "include_system": True, "start_on": ("human", "ai")}
    options["token_counter"] = lambda kept: sum(sizes[int(each.id)] for each in kept)
    return lambda end: [messages[int(each.id)] for each in trim_messages(theirs[:end], **options)]


def cost(sent, before):
    """Tokens, with those that repeat the start of the request before at a tenth."""
    cached = [one for one, _ in takewhile(lambda pair: pair[0] == pair[1], zip(sent, before, strict=False))]
    return sum(map(tokens, sent)) - 0.9 * sum(map(tokens, cached))


def replay(messages, parts, policy):
    texts = [text(each) for each in messages]
    known = {id(message): each for message, each in zip(messages, texts, strict=True)}
    lead = len(list(takewhile(lambda each: each["role"] in ("system", "developer"), messages)))
    window = max(sum(map(tokens, texts)) // parts, 1500 + sum(map(tokens, texts[:lead])) * 3 // 2)
    send, seen, given, before, last = policy(messages, window), Counter(), set(), [], 0
    for end, message in enumerate(messages):
        if message["role"] in ("user", "tool"):
            given.update(WORD.findall(texts[end]))
        elif message["role"] == "assistant" and end > lead:
            sent = [known.get(id(each)) or text(each) for each in send(end)]
            start, size = end, 0
            while start > lead and size < window / 6:
                start, size = start - 1, size + tokens(texts[start - 1])
            shown, near = "\n".join(sent), "\n".join(texts[:lead] + texts[start:end])
            for value in given.intersection(WORD.findall(arguments(message))):
                if re.search(r"[\d_./]", value) and value not in near:
                    seen.update(old=1, old_kept=value in shown)
            for said in {each["content"] for each in messages[:end] if each["role"] == "user"}:
                seen.update(said=1, said_kept=said in shown)
            seen.update(paid=cost(sent, before), everything=cost(texts[:end], texts[:last]))
            before, last = sent, end
    tokens.cache_clear()
    return seen


if __name__ == "__main__":
    print("| Runs | Window | Policy | Old values kept | User messages kept whole | Cost |\n|---|---|---|--:|--:|--:|")
    for kind, parts in (("coding", 3), ("coding", 10), ("customer-service", 3)):
        runs = recorded_runs(kind)
        for name, policy in (("ctxbudget", fitting), ("`trim_messages`", trimming)):
            scores = [replay(messages, parts, policy) for messages in runs]
            shares = (("old_kept", "old"), ("said_kept", "said"), ("paid", "everything"))
            cells = [
                f"{mean(each[part] / each[whole] for each in scores if each[whole]):.0%}" for part, whole in shares
            ]
            print(f"| {len(runs)} {kind} | 1/{parts} of the run | {name} | {' | '.join(cells)} |", flush=True)
