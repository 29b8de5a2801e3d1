"""What the proxy adds to a request, how it holds many streams, and whether a compaction stalls other conversations.

    python -m benchmarks.proxy [--cliff PATH] [--only latency|streams|stall]

PATH is the `cliff` command of cliffcompaction, the fastest peer, in an environment of its own. All is on loopback.
"""

import argparse
import asyncio
import http.client
import json
import multiprocessing
import random
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import count, islice, product
from operator import truediv
from statistics import median

import aiohttp
import psutil
from aiohttp import web

from benchmarks.made_up import MODELS, conversation, request
from ctxbudget.counting import builtin
from tests.integrations.doors import PATHS, served
from tests.support.agent import SYSTEM, TOOLS, tool_result

PATH = PATHS["openai-chat"]
PEERS_FORMATS = "openai-chat", "openai-responses", "anthropic"  # it only forwards the others
TURNS = 20  # that are timed of each conversation
HEADERS = {"content-type": "application/json", "authorization": "Bearer k"}
CHUNK = b'data: {"choices":[{"index":0,"delta":{"content":"%s"}}],"usage":null}\n\n' % (b"word " * 200)


async def answer(sent):
    size = len(await sent.content.read())
    if events := int(sent.query.get("events", 0)):
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(sent)
        for _ in range(events):
            await response.write(CHUNK)
            await asyncio.sleep(0.02)
        return response
    choice = {"index": 0, "message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
    name = "prompt_tokens" if sent.path == PATH else "inputTokens" if "converse" in sent.path else "input_tokens"
    elsewhere = {"usageMetadata": {"promptTokenCount": size // 4}, "prompt_eval_count": size // 4}
    return web.json_response({"choices": [choice], "usage": {name: size // 4}, **elsewhere})


def run_upstream(listener):
    app = web.Application()
    app.add_routes([web.post("/{path:.*}", answer)])
    web.run_app(app, sock=listener, print=None, access_log=None, backlog=1024)


@contextmanager
def upstream():
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.Process(target=run_upstream, args=(listener,))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            process.kill()


@contextmanager
def cliff(command, url):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = ["--host", "127.0.0.1", "--port", str(port), "--openai-upstream", url, "--anthropic-upstream", url]
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([command, "serve", "--threshold", "800000", *arguments], **quiet) as process:
        try:
            while process.poll() is None and not psutil.Process(process.pid).net_connections():
                time.sleep(0.1)
            process.url = f"http://127.0.0.1:{port}"
            yield process
        finally:
            process.terminate()


def growing(tokens, seed, first_result=500):
    """Bodies of one conversation, which has about `tokens` in the first and one more tool call in each."""
    rng = random.Random(seed)
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"Fix issue {seed}."}]
    for step in count():
        name, filling = rng.choice(list(TOOLS)), step < tokens // 530
        call = {"id": f"call_{step}", "type": "function", "function": {"name": name, "arguments": f'{{"n": {step}}}'}}
        result = tool_result(name, rng, first_result if step == 0 else 500 if filling else 60)
        messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        if not filling:
            yield json.dumps({"model": "gpt-4o", "messages": messages}, ensure_ascii=False).encode()


class Line:
    """One connection, kept open."""

    def __init__(self, url, path=PATH):
        self._connection, self._path = http.client.HTTPConnection(url.removeprefix("http://")), path

    def post(self, body):
        """Milliseconds until the whole response has arrived."""
        start = time.perf_counter()
        self._connection.request("POST", self._path, body, HEADERS)
        self.response = self._connection.getresponse()
        self.response.read()
        assert self.response.status == 200
        return (time.perf_counter() - start) * 1000


def cpu_ms(process):
    return sum(psutil.Process(process.pid).cpu_times()[:2]) * 1000


def made_up(format, tokens):
    """Bodies of a conversation with long results, which has about `tokens` halfway through."""
    length = tokens // 600 * 2 - TURNS
    messages = conversation(length + 2 * TURNS + 4)
    for end in range(length + 1, len(messages) + 1, 2):
        yield json.dumps(request(messages[:end], format, MODELS[format])).encode()


def latency(url, proxies, title, conversations, path=PATH):
    lines = {"direct": Line(url, path), **{name: Line(process.url, path) for name, process in proxies.items()}}
    times, cpu, tokens = {name: [] for name in lines}, dict.fromkeys(proxies, 0), []
    for bodies in conversations:
        for body, line in product(islice(bodies, 2), lines.values()):
            line.post(body)
        started = {name: cpu_ms(process) for name, process in proxies.items()}
        for body in list(islice(bodies, TURNS)):
            for name, line in lines.items():
                times[name].append(line.post(body))
                time.sleep(0.005)  # what a proxy does after its answer is not charged to the next one
            tokens.append(int(lines["ctxbudget"].response.headers["x-ctxbudget-tokens"]))
        for name, process in proxies.items():
            cpu[name] += cpu_ms(process) - started[name]
    added = {name: median(times[name]) - median(times["direct"]) for name in proxies}
    cells = [f"{name} adds {added[name]:5.2f} ms, CPU {cpu[name] / len(tokens):5.2f}" for name in proxies]
    if len(proxies) > 1:
        cells.append(f"ratio {truediv(*added.values()):.2f}, CPU {truediv(*cpu.values()):.2f}")
    print(f"{title:24}{median(tokens):7.0f} tokens", *cells, sep=" | ", flush=True)


def latencies(url, proxies):
    seeds = count(10)
    for tokens, number in ((15_000, 5), (100_000, 2)):
        latency(url, proxies, "short results", (growing(tokens * 1.2, next(seeds)) for _ in range(number)))
        for format in MODELS:
            compared = proxies if format in PEERS_FORMATS else {"ctxbudget": proxies["ctxbudget"]}
            latency(url, compared, format, (made_up(format, tokens) for _ in range(number)), PATHS[format])
    latency(url, proxies, "with a clamped result", (growing(100_000, next(seeds), 30_000) for _ in range(2)))


def warm_up(proxy):
    """Until it counts with tokenizers, as any proxy does that has served for a few seconds."""
    bodies, line = growing(1000, seed=0), Line(proxy.url)
    for pause in (2 * builtin.A_WHILE, 0):
        for model in (MODELS["openai-chat"], MODELS["ollama"]):  # the two vocabularies
            line.post(next(bodies).replace(b"gpt-4o", model.encode()))
        time.sleep(pause)
    while psutil.Process(proxy.pid).cpu_percent(0.5):
        pass


async def streams(proxy, number=200, events=600):
    process, received, sizes = psutil.Process(proxy.pid), [0] * number, []

    async def read(session, index):
        body = {"model": "gpt-4o", "stream": True, "messages": [{"role": "user", "content": f"Story {index}"}]}
        async with session.post(f"{proxy.url}{PATH}?events={events}", json=body) as response:
            async for chunk in response.content.iter_any():
                received[index] += len(chunk)

    before = process.memory_info().rss >> 20
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        running = asyncio.gather(*(read(session, index) for index in range(number)))
        while not running.done():
            if min(received) and max(received) < events * len(CHUNK):
                sizes.append(process.memory_info().rss >> 20)
            await asyncio.sleep(0.2)
        await running
    assert received == [events * len(CHUNK)] * number
    print(f"{number} streams at once, {sum(received) >> 20} MB relayed")
    print(
        f"  resident {before} MB before, {sizes[0]} MB once all are open, at most {max(sizes)} MB until the first ends"
    )


def stall(proxy):
    bodies, line, other = growing(100_000, seed=3), Line(proxy.url), Line(proxy.url)
    line.post(next(bodies))
    alone = [line.post(next(bodies)) for _ in range(50)]
    large, beside = next(growing(1_200_000, seed=4)), []
    with ThreadPoolExecutor(1) as thread:
        compaction = thread.submit(other.post, large)
        while not compaction.done():
            beside.append(line.post(next(bodies)))
    tokens, action = (other.response.headers[f"x-ctxbudget-{name}"] for name in ("tokens-given", "action"))
    print(f"Beside a request of {tokens} tokens ({action}) that takes {compaction.result():.0f} ms")
    print(f"  a 100k turn takes {median(beside):.1f} ms, at most {max(beside):.0f}; alone, {median(alone):.1f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cliff", metavar="PATH")
    parser.add_argument("--only", choices=("latency", "streams", "stall"))
    arguments = parser.parse_args()
    with ExitStack() as stack:
        url, folder = stack.enter_context(upstream()), stack.enter_context(tempfile.TemporaryDirectory())
        options = "--window", 400_000, "--store", f"{folder}/proxy.db"
        proxies = {"ctxbudget": stack.enter_context(served(url, *options, stderr=subprocess.DEVNULL))}
        if arguments.cliff:
            proxies["cliffcompaction"] = stack.enter_context(cliff(arguments.cliff, url))
        warm_up(proxies["ctxbudget"])
        if arguments.only in (None, "latency"):
            latencies(url, proxies)
        if arguments.only in (None, "streams"):
            asyncio.run(streams(proxies["ctxbudget"]))
        if arguments.only in (None, "stall"):
            stall(proxies["ctxbudget"])


if __name__ == "__main__":
    main()
