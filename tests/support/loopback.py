"""The HTTP server under the stand-ins for Claude and Slack."""

import contextlib
import json
import socket
import sys
import threading
from dataclasses import dataclass, field
from http.client import responses
from socketserver import StreamRequestHandler, ThreadingTCPServer


@dataclass(frozen=True)
class Response:
    """A dict body is sent as JSON, a string as HTML."""

    status: int
    body: dict | str
    headers: dict = field(default_factory=dict)


def holds(data, marker):
    """Whether `marker` occurs in the JSON of `data`, as it stands or as JSON would escape it."""
    text = json.dumps(data, ensure_ascii=False)
    return marker in text or json.dumps(marker, ensure_ascii=False)[1:-1] in text


class LoopbackServer(ThreadingTCPServer):
    """Answers with `respond(verb, path, headers, body)`; `None` hangs up without an answer."""

    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._open = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def process_request(self, request, client_address):
        self._open.add(request)
        super().process_request(request, client_address)

    def close_request(self, request):
        self._open.discard(request)
        super().close_request(request)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)

    def stop(self):
        self.shutdown()
        self.server_close()
        # A kept-alive connection would otherwise go on being served.
        for connection in self._open.copy():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Handler(StreamRequestHandler):
    """HTTP/1.1 with keep-alive. `http.server` would cost a benchmark more than the reply does."""

    disable_nagle_algorithm = True

    def handle(self):
        while (request := self._read()) and (response := self.server.respond(*request)):
            self._send(response)

    def _read(self):
        start, headers = self.rfile.readline().decode("latin-1").split(), _Headers()
        while (line := self.rfile.readline()).strip():
            name, _, value = line.decode("latin-1").partition(":")
            headers[name.lower()] = value.strip()
        length = int(headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        # A client killed while sending has made no request.
        return (*start[:2], headers, body) if line and len(body) == length else None

    def _send(self, response):
        is_json = isinstance(response.body, dict)
        content = (json.dumps(response.body) if is_json else response.body).encode()
        headers = {
            "Content-Type": "application/json" if is_json else "text/html",
            "Content-Length": len(content),
            **response.headers,
        }
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        start = f"HTTP/1.1 {response.status} {responses.get(response.status, '')}"
        self.wfile.write(f"{start}\r\n{head}\r\n".encode("latin-1") + content)


class _Headers(dict):
    """Names are in lower case, and are found in any."""

    def __getitem__(self, name):
        return self.get(name)

    def get(self, name, default=None):
        return super().get(name.lower(), default)
