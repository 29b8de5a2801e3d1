"""Many conversations through a real proxy process on loopback, while its upstream and its store fail.

    python -m benchmarks.soak [--conversations 10000]

The upstream answers 429 or 500, stalls, or cuts a stream. The SQLite store is locked, moved away, and kept from
growing, which is how a full disk is played (Linux only). Every conversation opens with "Hi", and each name is used
under two keys. The exit code is 1 if an answer was wrong or any state crossed.
"""

import argparse
import asyncio
import json
import random
import re
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path

import aiohttp
import psutil
from aiohttp import web

from tests.integrations.doors import NAME, scripted, served
from tests.support.agent import tool_result

WINDOW, TURNS, AT_ONCE, TRIES = 2500, 5, 16, 6
FAULTS = {"429": 0.02, "500": 0.02, "stall": 0.002, "cut": 0.02}


@contextmanager
def locked(store, process):
    with closing(sqlite3.connect(store, timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        yield


@contextmanager
def lost(store, process):
    moved = store.rename(store.with_name("moved"))
    yield
    moved.rename(store)


@contextmanager
def full(store, process):
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (1, limits[1]))
    yield
    process.rlimit(psutil.RLIMIT_FSIZE, limits)


OUTAGES = [locked, lost, *([full] if hasattr(psutil, "RLIMIT_FSIZE") else [])]


class Soak:
    def __init__(self):
        self.seen, self.wrong, self.resident = Counter(), Counter(), []
        self._rng = random.Random(0)

    async def upstream(self, request):
        """Checks whose text a request holds, and answers with what it found there."""
        text, who = await request.text(), request.headers["x-customer"]
        body = json.loads(text)
        calls = [call["id"] for message in body["messages"] for call in message.get("tool_calls", ())]
        self.wrong["crossed"] += bool(set(re.findall(r"customer-(\d+)-", text)) - {who})
        self.wrong["another's key"] += request.headers["authorization"] != _key(int(who))
        self.wrong["unpaired"] += calls != [each["tool_call_id"] for each in body["messages"] if each["role"] == "tool"]
        fault = self._rng.choices([*FAULTS, ""], [*FAULTS.values(), 1 - sum(FAULTS.values())])[0]
        self.seen[f"upstream {fault or 'ok'}"] += 1
        if fault.isdigit():
            return web.json_response({"error": {"message": "Try again later."}}, status=int(fault))
        if fault == "stall":
            await asyncio.sleep(60)
        found = [kind for kind in ("words", "fact") if f"customer-{who}-{kind}" in text]
        said = {"content": " ".join([request.headers["x-turn"], who, *found])}
        usage = {"prompt_tokens": len(text) * 2 // 7, "completion_tokens": 5}
        reply = {"choices": [{"delta" if body.get("stream") else "message": said, "finish_reason": "stop"}]}
        data = json.dumps(reply | {"usage": usage})
        data, kind = (f"data: {data}\n\ndata: [DONE]\n\n", "text/event-stream") if body.get("stream") else (data, "")
        response = web.StreamResponse(headers={"content-type": kind or "application/json"})
        await response.prepare(request)
        await response.write(data[: -10 if fault == "cut" else None].encode())
        if fault == "cut":
            request.transport.close()
        return response

    async def converse(self, session, who):
        name, rng = f"name-{who // 2}" if who % 4 < 2 else "", random.Random(who)
        headers = {"authorization": _key(who), "x-customer": str(who), NAME: name}
        expected = [str(who)]
        if name:
            address, fact = f"/_ctxbudget/conversations/{name}/facts/who", {"text": f"customer-{who}-fact"}
            async with session.put(address, json=fact, headers=headers) as response:
                self.seen[f"pin {response.status}"] += 1
                expected += ["fact"] * response.ok
        messages = [{"role": "user", "content": "Hi"}]
        for turn in range(TURNS):
            body = {"model": "gpt-4o", "messages": messages, "stream": who % 3 == 0}
            for _ in range(TRIES):
                if await self._ask(session, body, headers | {"x-turn": f"turn-{turn}"}, expected):
                    break
            if turn == 0:
                messages.append({"role": "assistant", "content": "Hello."})
                messages.append({"role": "user", "content": f"These are customer-{who}-words."})
                expected.append("words")
            for step in (f"{turn}a", f"{turn}b", f"{turn}c", f"{turn}d"):
                call = {"id": step, "type": "function", "function": {"name": "read_file", "arguments": "{}"}}
                result = f"customer-{who}-file\n" + tool_result("read_file", rng, rng.randint(50, 220))
                messages.append({"role": "assistant", "tool_calls": [call]})
                messages.append({"role": "tool", "tool_call_id": step, "content": result})
        self.seen["conversations"] += 1

    async def _ask(self, session, body, headers, expected):
        try:
            async with session.post("/v1/chat/completions", json=body, headers=headers) as response:
                text = await response.text()
        except aiohttp.ClientError:
            self.seen["client saw a cut"] += 1
            return False
        self.seen[f"client saw {response.status}"] += 1
        if not response.ok:
            self.wrong["unexplained status"] += response.status not in (429, 502, 504) and "again later" not in text
            return False
        actions = response.headers["x-ctxbudget-action"].split(", ")
        self.seen.update(f"action {action}" for action in actions)
        said = re.search(r'"content": "([^"]*)"', text)[1].split()
        self.wrong["cut but passed as whole"] += not text.endswith("[DONE]\n\n" if body["stream"] else "}}")
        # While the store is down, a fact that no request has carried yet cannot be read; the header says so.
        missing = {headers["x-turn"], *expected} - {*said, *(["fact"] if "failed" in actions else [])}
        self.wrong["wrong answer"] += bool(missing)
        self.wrong["over the window"] += "failed" not in actions and float(response.headers["x-ctxbudget-pressure"]) > 1
        return True

    async def drive(self, proxy, store, conversations, outage_seconds):
        process, waiting = psutil.Process(proxy.pid), iter(range(conversations))

        async def client(session):
            for who in waiting:
                await self.converse(session, who)

        async with aiohttp.ClientSession(proxy.url) as session:
            clients = asyncio.gather(*(client(session) for _ in range(AT_ONCE)))
            for tenth in range(1, 11):
                while self.seen["conversations"] < conversations * tenth // 10 and not clients.done():
                    await asyncio.sleep(0.02)
                self.resident.append(process.memory_info().rss >> 20)
                outage = OUTAGES[tenth // 2 % len(OUTAGES)] if tenth % 2 else None
                with outage(store, process) if outage else nullcontext(), suppress(TimeoutError):
                    await asyncio.wait_for(asyncio.shield(clients), outage_seconds if outage else 0)
            await clients
            async with session.get("/_ctxbudget/metrics") as response:
                for stage, number in re.findall(r'failures_total{stage="(\w+)"} (\d+)', await response.text()):
                    self.seen[f"failed to {stage}"] = int(number)


def _key(who):
    return f"Bearer key-{who % 2}-{who // 200}"


def run(conversations, outage_seconds=8.0):
    soak = Soak()
    with tempfile.TemporaryDirectory() as folder, scripted(soak.upstream) as url:
        store = Path(folder, "proxy.db")
        options = "--window", WINDOW, "--store", store, "--timeout", 1, "--memory", 16
        with served(url, *options, stderr=subprocess.DEVNULL) as proxy:
            asyncio.run(soak.drive(proxy, store, conversations, outage_seconds))
        with closing(sqlite3.connect(store)) as database:
            soak.wrong["damaged store"] += database.execute("PRAGMA integrity_check").fetchone() != ("ok",)
    return soak


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=10_000)
    done = run(parser.parse_args().conversations)
    print(*(f"{number:8} {what}" for what, number in sorted(done.seen.items())), sep="\n")
    print("Resident MB after each tenth:", *done.resident)
    print("Faults:", dict(done.wrong))
    sys.exit(any(done.wrong.values()))
