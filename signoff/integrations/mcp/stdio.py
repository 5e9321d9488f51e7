"""The client's end: one message a line, on standard input and output.

The package's `stdio_server` would take a line of any length, and round its numbers. Threads do
the reading and writing, since either stream may be a file, which an event loop cannot watch.
"""

import asyncio
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import BinaryIO

from signoff.integrations.mcp.messages import EDGE, MAX_BYTES, Json, Malformed, read, too_long
from signoff.schemas.values import encode


class Stdio:
    def __init__(self) -> None:
        self._input = os.fdopen(os.dup(0), "rb")
        self._output = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)  # Whatever else is printed must not reach the client.
        self._writer = ThreadPoolExecutor(1)
        self._loop = asyncio.get_running_loop()
        self.gone = asyncio.Event()

    def listen(self, receive: Callable[[Json | Malformed], None]) -> None:
        def listen() -> None:
            try:
                for message in _messages(self._input):
                    self._loop.call_soon_threadsafe(receive, message)
            finally:
                self._loop.call_soon_threadsafe(self.gone.set)

        threading.Thread(target=listen, name="stdin", daemon=True).start()

    def send(self, message: Json) -> None:
        self._writer.submit(self._write, encode(message) + b"\n")

    async def flush(self) -> None:
        await self._loop.run_in_executor(self._writer, self._write, b"")

    def _write(self, line: bytes) -> None:
        try:
            self._output.write(line)
            self._output.flush()
        except OSError:
            self._loop.call_soon_threadsafe(self.gone.set)


def _messages(stream: BinaryIO) -> Iterator[Json | Malformed]:
    with suppress(OSError):
        while line := stream.readline(MAX_BYTES + 1):
            if len(line) > MAX_BYTES and not line.endswith(b"\n"):
                head, tail = line[:EDGE], line[-EDGE:]
                while not tail.endswith(b"\n") and (more := stream.readline(65_536)):
                    tail = (tail + more)[-EDGE:]
                yield too_long(head + b"\0" + tail)
            elif line.strip():
                try:
                    yield read(line)
                except Malformed as refusal:
                    yield refusal
