"""Scripted providers behind a real HTTP server on loopback, for real SDKs and for the proxy.

    with ProviderServer(Provider("openai-chat")) as server:
        client = OpenAI(base_url=server.url + "/v1", api_key="test")

It serves the endpoint of each provider that it is given, plain and streamed; with none, all four with their defaults.
"""

import json
import re
import threading
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider import FORMATS, Provider, Rejected
from tests.support.provider_prompt import CHAT, CLAUDE, GEMINI, RESPONSES
from tests.support.provider_wire import error_body, frames

_ENDPOINTS = {
    CHAT: r"/chat/completions$",
    RESPONSES: r"/responses$",
    CLAUDE: r"/v1/messages$",
    GEMINI: r"/models/(?P<model>[^/:]+):(?P<method>generateContent|streamGenerateContent)$",
}


@dataclass(frozen=True)
class Received:
    """One HTTP request, as it arrived."""

    path: str
    headers: Message
    body: bytes


class ProviderServer:
    def __init__(self, *providers):
        self.providers = {provider.format: provider for provider in providers or map(Provider, FORMATS)}
        self.received = []
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        if "content-length" not in self.headers:
            self.send_error(411)
            return
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.owner.received.append(Received(self.path, self.headers, body))
        for format, provider in self.server.owner.providers.items():
            if found := re.search(_ENDPOINTS[format], self.path.partition("?")[0]):
                self._answer(provider, body, **found.groupdict())
                return
        self._json(404, {"error": {"message": f"Unknown path {self.path}"}})

    def _answer(self, provider, body, model=None, method=None):
        try:
            request = json.loads(body)
        except ValueError:
            self._json(400, error_body(provider.format, 400, "The request body is not valid JSON."))
            return
        try:
            if not (request.get("stream") or method == "streamGenerateContent"):
                self._json(200, provider.respond(request, model))
            elif method and "alt=sse" not in self.path:
                self._json(200, provider.stream(request, model))
            else:
                self._stream(frames(provider.format, provider.stream(request, model)))
        except Rejected as refusal:
            self._json(refusal.status, refusal.body)

    def _json(self, status, value):
        body = json.dumps(value).encode()
        self._head(status, {"content-type": "application/json", "content-length": len(body)})
        self.wfile.write(body)

    def _stream(self, texts):
        self._head(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for chunk in [*map(str.encode, texts), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
