"""Connections to the model's API, for as many calls at once as a worker has slots."""

from collections import deque
from typing import Any

import anthropic
import httpx2


class Connections(httpx2.Client):
    """Lends each call a pool of its own, which so holds one connection. It does not stream.

    A shared pool stops at 1,000 connections, and twice in each call it looks through all of them
    under one lock, with a system call for each that is idle.
    """

    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()  # One each would load the certificates each time.
        super().__init__(verify=self._tls)
        self._idle: deque[httpx2.Client] = deque()

    def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        try:
            pool = self._idle.pop()  # The last one used is the likeliest to be still connected.
        except IndexError:
            pool = anthropic.DefaultHttpxClient(verify=self._tls)
        options["stream"] = False
        try:
            return pool.send(request, **options)
        finally:
            self._idle.append(pool)
            if self.is_closed:  # During the call.
                pool.close()

    def close(self) -> None:
        super().close()
        for pool in self._idle.copy():
            pool.close()

    def __del__(self) -> None:
        """As the SDK's own client does, for programs that never call `close`."""
        if hasattr(self, "_idle"):
            self.close()
