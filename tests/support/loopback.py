"""The HTTP server under the stand-ins for Claude and Slack."""

import contextlib
import json
import socket
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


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


class LoopbackServer(ThreadingHTTPServer):
    """Answers with `respond(verb, path, headers, body)`; `None` hangs up without an answer."""

    request_queue_size = 1024

    def __init__(self, respond):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.respond = respond
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self._open = set()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def server_bind(self):
        # HTTPServer's own looks the host's name up, which can take seconds.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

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


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        response = None
        if len(body) == length:  # A client killed while sending has made no request.
            response = self.server.respond(self.command, self.path, self.headers, body)
        if response is None:
            self.close_connection = True
        else:
            self._send(response)

    do_GET = do_POST

    def _send(self, response):
        is_json = isinstance(response.body, dict)
        content = (json.dumps(response.body) if is_json else response.body).encode()
        self.send_response(response.status)
        self.send_header("Content-Type", "application/json" if is_json else "text/html")
        self.send_header("Content-Length", str(len(content)))
        for name, value in response.headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *args):
        pass
