"""An MCP client that writes any line at all to a process, and keeps all that comes back."""

import itertools
import json
import subprocess
import threading
from collections import defaultdict
from contextlib import suppress
from queue import SimpleQueue

NEW_ERA = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Wire:
    def __init__(self, command, folder, name, env):
        self.log_file, self.received = folder / f"{name}.log", []
        self._ids, self._replies = itertools.count(1), defaultdict(SimpleQueue)
        self._lock, pipe = threading.Lock(), subprocess.PIPE
        with self.log_file.open("w") as log:
            self.popen = subprocess.Popen(
                list(map(str, command)), cwd=folder, env=env, stdin=pipe, stdout=pipe, stderr=log
            )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        for line in self.popen.stdout:
            self.received.append(message := json.loads(line))
            if "method" not in message:
                self._queue(message["id"]).put(message)

    def _queue(self, id):
        with self._lock:
            return self._replies[id]

    def write(self, line):
        self.popen.stdin.write((line if isinstance(line, bytes) else line.encode()) + b"\n")
        self.popen.stdin.flush()

    def send(self, **message):
        self.write(json.dumps({"jsonrpc": "2.0", **message}))

    def begin(self, method, **params):
        self.send(id=(id := next(self._ids)), method=method, params=params)
        return id

    def call(self, name, arguments, **params):
        return self.begin("tools/call", name=name, arguments=arguments, **params)

    def reply(self, id):
        return self._queue(id).get(timeout=40)

    def result(self, id):
        return self.reply(id)["result"]

    def ask(self, method, **params):
        return self.result(self.begin(method, **params))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(BrokenPipeError):
            self.popen.stdin.close()
        try:
            self.popen.wait(30)
        finally:
            self.popen.kill()
            self._reader.join()
            self.popen.stdout.close()
