"""A proxy on loopback, in a thread or in a process, and an upstream that a test scripts at the level of HTTP."""

import asyncio
import json
import re
import subprocess
import sys
import threading
from contextlib import contextmanager

import httpx2
from aiohttp import web

from ctxbudget.integrations.proxy.server import Proxy
from tests.support.provider_prompt import BEDROCK, CHAT, CLAUDE, GEMINI, OLLAMA, RESPONSES

NAME = "x-ctxbudget-conversation"
PATHS = {
    CHAT: "/v1/chat/completions",
    RESPONSES: "/v1/responses",
    CLAUDE: "/v1/messages",
    GEMINI: "/v1beta/models/gemini-3-pro-preview:generateContent",
    BEDROCK: "/model/us.anthropic.claude-sonnet-4-5-20250929-v1%3A0/converse",
    OLLAMA: "/api/chat",
}
HELLO = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}]}


@contextmanager
def in_thread(start):
    """Run the aiohttp runner that `start()` gives, and yield its URL."""
    loop = asyncio.new_event_loop()
    runner = loop.run_until_complete(start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def scripted(handler):
    """An upstream that answers every request with `await handler(request)`."""

    async def start():
        server = web.Server(handler, handler_cancellation=True, auto_decompress=False)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
        return runner

    return in_thread(start)


def client_at(url, key="key-a"):
    headers = {"authorization": f"Bearer {key}"}
    return httpx2.Client(base_url=url, headers=headers, timeout=60, trust_env=False, verify=False)


class PatientProxy(Proxy):
    async def before_sending(self):
        await self.wait_for_summaries(60)


@contextmanager
def proxied(upstream, store=":memory:", *, racing=False, **options):
    """A client of a proxy that runs in this process.

    Unless `racing`, a background summary arrives before the request that ordered it goes on, so that every run of a
    test compacts on the same turn.
    """
    kind = Proxy if racing else PatientProxy
    proxy = kind(upstream, str(store), **{"retention": 30, "timeout": 30, "memory": 64 << 20, **options})
    with in_thread(lambda: proxy.start("127.0.0.1", 0)) as url, client_at(url) as client:
        yield client


@contextmanager
def served(upstream, *arguments, **popen):
    """The process of `ctxbudget serve`, with its `url`."""
    command = [sys.executable, "-m", "ctxbudget", "serve", "--upstream", upstream, "--port", "0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **popen) as process:
        try:
            process.url = re.search(r"http://[\d.:]+", process.stdout.readline())[0]
            yield process
        finally:
            process.terminate()


def sender(client, format, **options):
    """A `send` for an Agent, over plain HTTP."""

    def send(request):
        body = {
            key: value
            for key, value in request.items()
            if (key, format) not in (("model", GEMINI), ("modelId", BEDROCK))
        }
        return client.post(PATHS[format], json=body, **options).raise_for_status().json()

    return send


def metric(client, name):
    found = re.search(rf"^ctxbudget_{re.escape(name)} (\S+)$", client.get("/_ctxbudget/metrics").text, re.MULTILINE)
    return float(found[1]) if found else 0


def text_of(request):
    return json.dumps(request, ensure_ascii=False)


def keeps_decisions(agent, provider):
    """Whether the last request has every decision, but for one that the user made after it."""
    last = text_of(provider.last_turn)
    return len(agent.decisions) > 1 and all(decision in last for decision in agent.decisions[:-1])
