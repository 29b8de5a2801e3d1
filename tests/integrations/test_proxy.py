"""The proxy as an HTTP relay, against upstreams that are scripted byte by byte."""

import asyncio
import gzip
import json
import logging
import socket
import threading
import zlib
from contextlib import contextmanager

import httpx2
import pytest
import zstandard
from aiohttp import web

from ctxbudget import jsonio
from ctxbudget.integrations import exchange
from tests.integrations.doors import HELLO, NAME, PATHS, client_at, metric, proxied, scripted
from tests.support.agent import Agent
from tests.support.provider import Provider
from tests.support.provider_prompt import CHAT, CLAUDE, RESPONSES
from tests.support.provider_server import ProviderServer

REPLY = {"choices": [{"message": {"content": "Hello."}}], "usage": {"prompt_tokens": 9, "completion_tokens": 2}}
CHUNK = b'data: {"choices":[{"delta":{"content":"Hel"}}]}\n\n'
PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstandard.compress}


@contextmanager
def relay(answer=None, base="", **options):
    """A proxy's client, and the (request, body) pairs that its upstream has seen."""
    seen = []

    async def handler(request):
        seen.append((request, await request.content.read()))
        return await answer(request) if answer else web.json_response(REPLY)

    with scripted(handler) as upstream, proxied(upstream + base, **options) as client:
        yield client, seen


async def opened(request, first=CHUNK):
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    await response.write(first)
    return response


def pin(client, name="ann", text="Express.", **options):
    client.put(f"/_ctxbudget/conversations/{name}/facts/shipping", json={"text": text}, **options).raise_for_status()


def test_a_request_that_needs_nothing_is_forwarded_byte_for_byte():
    body = b'{ "model":"gpt-4o", "stream": true, "x": 1.10,\n "messages":[{"role":"user","content":"\\u00e9 \\ud83d"}]}'
    headers = [("x-team", "shop"), ("x-team", "web"), ("anthropic-beta", "b"), (NAME, "ann")]
    with relay(window=1000) as (client, seen):
        response = client.post("/v1/chat/completions?a=%2F+b&a=2", content=body, headers=headers)
    ((request, content),) = seen
    assert (request.raw_path, content) == ("/v1/chat/completions?a=%2F+b&a=2", body)
    assert request.headers.getall("x-team") == ["shop", "web"]
    assert {name.lower() for name in request.headers} == set(response.request.headers) - {NAME, "connection"}
    assert response.json() == REPLY
    assert (response.headers["x-ctxbudget-action"], response.headers["x-ctxbudget-window"]) == ("none", "1000")
    assert float(response.headers["x-ctxbudget-pressure"]) == int(response.headers["x-ctxbudget-tokens"]) / 1000


@pytest.mark.parametrize("method", ["GET", "POST", "DELETE", "HEAD", "OPTIONS"])
def test_an_unknown_route_passes_through_as_it_is(method):
    async def answer(request):
        return web.Response(status=418, body=gzip.compress(b"tea"), headers={"content-encoding": "gzip", "x-id": "7"})

    body = b"\xff\x00" * 200_000 if method == "POST" else b""
    with relay(answer) as (client, seen):
        response = client.request(method, "/v1/files/a%2Fb?x=1", content=body, headers={NAME: "ann"})
    ((request, content),) = seen
    assert (request.method, request.raw_path, content) == (method, "/v1/files/a%2Fb?x=1", body)
    assert NAME not in request.headers
    assert "transfer-encoding" not in request.headers
    assert (response.status_code, response.headers["x-id"]) == (418, "7")
    assert response.content == (b"" if method == "HEAD" else b"tea")


@pytest.mark.parametrize(
    ("base", "path", "joined"),
    [
        ("/v1", "/v1/chat/completions", "/v1/chat/completions"),
        ("/api/v1/", "/chat/completions", "/api/v1/chat/completions"),
        ("/anthropic", "/v1/messages", "/anthropic/v1/messages"),
        ("/v1", "/v1beta/chat/completions", "/v1/v1beta/chat/completions"),
    ],
)
def test_a_path_goes_under_the_upstreams_own(base, path, joined):
    with relay(base=base) as (client, seen):
        assert "x-ctxbudget-tokens" in client.post(path, json=HELLO).headers
    assert seen[0][0].path == joined


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_request_goes_as_it_came_or_plain_once_edited(encoding):
    body, headers = PACKERS[encoding](json.dumps(HELLO).encode()), {"content-encoding": encoding, NAME: "ann"}
    with relay() as (client, seen):
        assert "x-ctxbudget-tokens" in client.post(PATHS[CHAT], content=body, headers=headers).headers
        pin(client)
        client.post(PATHS[CHAT], content=body, headers=headers)
    assert (seen[0][0].headers["content-encoding"], seen[0][1]) == (encoding, body)
    assert "content-encoding" not in seen[1][0].headers
    assert b"Express." in seen[1][1]


def test_a_compressed_response_is_read_and_relayed():
    async def answer(request):
        body = gzip.compress(json.dumps(REPLY).encode())
        return web.Response(body=body, content_type="application/json", headers={"content-encoding": "gzip"})

    with relay(answer) as (client, seen):
        response = client.post(PATHS[CHAT], json=HELLO, headers={NAME: "ann", "accept-encoding": "br, gzip, zstd"})
        assert client.get("/_ctxbudget/conversations/ann").json()["usage"]["input"] == 9
    assert (response.json(), seen[0][0].headers["accept-encoding"]) == (REPLY, "gzip")


def test_a_stream_arrives_as_it_is_written_and_hanging_up_cancels_it():
    cancelled = threading.Event()

    async def answer(request):
        await opened(request)
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    with relay(answer) as (client, _):
        with client.stream("POST", PATHS[CHAT], json=HELLO | {"stream": True}) as response:
            assert next(response.iter_bytes()) == CHUNK
        assert cancelled.wait(20)


def test_hanging_up_before_the_status_cancels_the_call_too():
    arrived, cancelled = threading.Event(), threading.Event()

    async def answer(request):
        arrived.set()
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    body = json.dumps(HELLO)
    with relay(answer) as (client, _):
        with socket.create_connection(("127.0.0.1", client.base_url.port)) as line:
            line.sendall(
                f"POST {PATHS[CHAT]} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
            )
            assert arrived.wait(20)
        assert cancelled.wait(20)


def test_a_preamble_is_held_back_only_for_a_while(monkeypatch):
    monkeypatch.setattr(exchange, "PATIENCE", 0.05)
    created = b'event: response.created\ndata: {"type":"response.created"}\n\n'

    async def answer(request):
        await opened(request, created)
        await asyncio.sleep(60)

    with relay(answer) as (client, _), client.stream("POST", PATHS[RESPONSES], json={"input": "Hi"}) as response:
        assert next(response.iter_bytes()) == created


@pytest.mark.parametrize("path", [PATHS[CHAT], "/v1/files"])
def test_a_stream_that_is_cut_upstream_is_cut_for_the_client(path):
    async def answer(request):
        response = await opened(request)
        request.transport.close()
        return response

    with relay(answer) as (client, _), pytest.raises(httpx2.RemoteProtocolError):
        client.post(path, json=HELLO | {"stream": True})


def test_an_upstream_that_is_silent_or_gone_is_a_gateway_error_and_no_key_is_logged(caplog):
    async def answer(request):
        if "gone" in request.query:
            request.transport.abort()
        await asyncio.sleep(60)

    with relay(answer, timeout=0.2) as (client, _), caplog.at_level(logging.DEBUG, "ctxbudget"):
        answers = [client.post(f"{PATHS[CHAT]}?key=sesame&{fault}=1", json=HELLO) for fault in ("silent", "gone")]
    assert [response.status_code for response in answers] == [504, 502]
    assert "did not answer" in caplog.text
    assert "sesame" not in caplog.text + answers[0].text + answers[1].text


@pytest.mark.parametrize("status", [307, 401, 429, 500])
def test_the_upstreams_refusal_or_redirect_reaches_the_client_and_its_cookie_is_not_kept(status):
    async def answer(request):
        headers = {"retry-after": "3", "location": "/elsewhere", "set-cookie": "who=ann"}
        return web.Response(status=status, text="Not now.", headers=headers)

    with relay(answer) as (client, seen):
        for _ in range(2):
            client.cookies.clear()
            response = client.post(PATHS[CHAT], json=HELLO)
    assert (response.status_code, response.text, response.headers["retry-after"]) == (status, "Not now.", "3")
    assert [(request.path, "cookie" in request.headers) for request, _ in seen] == [(PATHS[CHAT], False)] * 2


def test_a_websocket_is_refused_so_that_the_client_falls_back():
    with relay() as (client, seen):
        response = client.get(PATHS[RESPONSES], headers={"connection": "Upgrade", "upgrade": "websocket"})
    assert (response.status_code, seen) == (426, [])


def test_a_server_that_refuses_stream_options_is_asked_only_once():
    async def answer(request):
        if b"stream_options" in seen[-1][1]:
            return web.json_response({"detail": [{"loc": ["body", "stream_options"]}]}, status=422)
        return await opened(request)

    with relay(answer) as (client, seen):
        pin(client)
        for _ in range(2):
            headers = {NAME: "ann", "idempotency-key": "1"}
            assert client.post(PATHS[CHAT], json=HELLO | {"stream": True}, headers=headers).content == CHUNK
    assert [b"stream_options" in body for _, body in seen] == [True, False, False]
    assert ["idempotency-key" in request.headers for request, _ in seen] == [True, False, True]


@pytest.mark.parametrize("body", [b"{not json", b"[]", b'{"messages": 3}', b'{"messages": [{"content": 3}]}'])
def test_a_request_that_cannot_be_read_is_the_upstreams_to_judge(body, caplog):
    with relay() as (client, seen):
        response = client.post(PATHS[CLAUDE], content=body)
        assert metric(client, 'failures_total{stage="fit"}') == 1
    assert (seen[0][1], response.headers["x-ctxbudget-action"]) == (body, "failed")
    assert "could not fit" in caplog.text


def test_a_request_past_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(jsonio, "MAX_BYTES", 1 << 20)
    monkeypatch.setattr(jsonio, "MAX_MESSAGES", 10)
    large = b" " * (2 << 20)
    nested = b'{"messages": [{"role": "user", "content": "Hi", "x": %s}]}'
    with relay() as (client, seen):
        refused = [
            client.post(PATHS[CHAT], content=large),
            client.post(PATHS[CHAT], content=iter([large])),
            *(
                client.post(PATHS[CHAT], content=pack(large), headers={"content-encoding": name})
                for name, pack in PACKERS.items()
            ),
            client.post(PATHS[CHAT], json={"messages": HELLO["messages"] * 11}),
            *(client.post(PATHS[CHAT], content=nested % (b"[" * depth + b"]" * depth)) for depth in (300, 100_000)),
            client.post(PATHS[CHAT], json=HELLO | {"metadata": json.loads("[" * 200 + "]" * 200)}),
        ]
    assert [response.status_code for response in refused] == [413] * 6 + [400] * 3
    assert seen == []


def test_facts_belong_to_a_name_and_a_credential():
    def says(name, **headers):
        client.post(PATHS[CHAT], json=HELLO, params=headers.pop("params", None), headers={NAME: name, **headers})
        return b"Express." in seen[-1][1]

    with relay() as (client, seen):
        pin(client)
        assert says("ann")
        assert not says("bob")
        assert not says("")
        assert not says("ann", authorization="Bearer key-b")
        assert not says("ann", **{"x-gateway-api-key": "another"})
        assert says("ann", authorization="", params={"key": "key-a"})
        assert says("ann", cookie="balancer=3", **{"idempotency-key": "9"})
        address = "/_ctxbudget/conversations/ann"
        assert client.get(address, headers={"authorization": "Bearer key-b"}).json()["facts"] == {}
        shown = client.get(address).json()
        assert (shown["facts"], shown["usage"]["requests"]) == ({"shipping": "Express."}, 3)
        client.delete(address + "/facts/shipping")
        assert client.get(address).json()["facts"] == {}
        client.delete(address)
        gone = client.get(address).json()
        assert (gone["usage"]["requests"], "no conversation" in gone["note"], "note" in shown) == (0, True, False)
        assert not says("ann")


def test_its_own_routes_never_reach_the_upstream():
    with relay() as (client, seen):
        assert client.get("/_ctxbudget/health").json() == {"status": "ok"}
        assert client.get("/_ctxbudget/nothing").status_code == 404
        for bad in (b"Express.", b"{}", b'{"text": 3}'):
            assert client.put("/_ctxbudget/conversations/ann/facts/a", content=bad).status_code == 400
        assert seen == []
        client.post(PATHS[CHAT], json=HELLO)
        assert metric(client, 'requests_total{format="openai-chat",status="200"}') == 1
        assert metric(client, 'billed_tokens_total{class="input"}') == 9


def test_the_harness_is_served_by_its_own_headers():
    request = {"model": "deepseek-v4-pro", "max_tokens": 99, "messages": HELLO["messages"]}
    logged, session = request | {"dsh_session_log": "event " * 9000}, {"x-deepseek-harness-session-id": "ann"}
    with relay(window=2000) as (client, seen):
        plain, with_log = (client.post(PATHS[CLAUDE], json=body) for body in (request, logged))
        pin(client)
        client.post(PATHS[CLAUDE], json=logged, headers=session)
        summary = client.post(PATHS[CLAUDE], json=logged, headers=session | {"x-deepseek-harness-compact": "1"})
    assert plain.headers["x-ctxbudget-tokens"] == with_log.headers["x-ctxbudget-tokens"]
    assert b"Express." in seen[2][1]
    assert json.loads(seen[2][1])["dsh_session_log"] == logged["dsh_session_log"]
    assert seen[2][0].headers["x-deepseek-harness-session-id"] == "ann"
    assert seen[3][1] == summary.request.content


def test_an_overflow_that_comes_too_late_to_retry_is_still_learned(monkeypatch):
    monkeypatch.setattr(exchange, "PATIENCE", 0)
    provider = Provider(RESPONSES, errors_in_stream=True)
    request = Agent(RESPONSES).run(provider.respond, turns=12).request() | {"stream": True}
    provider.window = 5000
    with ProviderServer(provider) as server, proxied(server.url) as client:
        first, second = (client.post(PATHS[RESPONSES], json=request).text for _ in range(2))
    assert ("response.failed" in first, "response.completed" in second) == (True, True)


def test_a_client_that_hangs_up_after_its_answer_is_still_counted():
    with relay() as (client, _):
        for _ in range(20):
            with client_at(client.base_url) as once:
                once.post(PATHS[CHAT], json=HELLO, headers={NAME: "ann"})
        assert metric(client, 'requests_total{format="openai-chat",status="200"}') == 20


def test_requests_recorded_from_the_harness_are_served(data):
    with zstandard.open(data / "dsh/wire/pressure.jsonl.zst", "rt", encoding="utf-8") as lines:
        rows = [json.loads(line) for line in lines]
    actions = {}
    with relay(window=1_000_000) as (client, seen):
        for row in rows:
            headers = {name: value for name, value in row["headers"].items() if name != "content-length"}
            response = client.post(row["path"], json=row["body"], headers=headers)
            assert seen[-1][1] == response.request.content
            actions.setdefault("x-deepseek-harness-compact" in headers, set()).add(
                response.headers["x-ctxbudget-action"]
            )
    assert actions == {False: {"none"}, True: {"observed"}}


def test_a_client_that_waits_to_send_its_body_is_told_to_go_on():
    body = json.dumps(HELLO).encode()
    head = f"POST {PATHS[CHAT]} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: {len(body)}"
    with ProviderServer() as upstream, proxied(upstream.url) as client:
        with socket.create_connection(("127.0.0.1", client.base_url.port), 10) as line:
            line.sendall(f"{head}\r\n\r\n".encode())
            assert line.recv(1000) == b"HTTP/1.1 100 Continue\r\n\r\n"
            line.sendall(body)
            assert line.recv(1000).startswith(b"HTTP/1.1 200")
        assert "expect" not in upstream.received[-1].headers
