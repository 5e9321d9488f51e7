"""Keeps the server connected to Slack, and tells the log and Redis whether it is."""

import asyncio
import json
import os
import socket
import threading
import time
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

from slack_bolt import App, BoltRequest

from signoff.channels.slack.api import Slack
from signoff.channels.slack.listeners import AT_ONCE
from signoff.channels.slack.sockets import Socket, report_socket
from signoff.channels.slack.websocket import Envelope, SocketError, WebSocket
from signoff.errors import Unavailable
from signoff.logs import log
from signoff.store.connection import Connection

_TICK = 1
_RETRY_AFTER = 3
_HANDOVER = 3  # The seconds for which a click that came on a replaced connection can be answered.


class SocketMode:
    def __init__(self, bolt: App, slack: Slack, redis: Connection) -> None:
        self._bolt = bolt
        self._slack = slack
        self._redis = redis
        self._current: WebSocket | None = None
        self._error = "it is still connecting"
        self._stopping = threading.Event()
        self._threads = ThreadPoolExecutor(AT_ONCE, "socket-mode")

    @asynccontextmanager
    async def running(self, _: object) -> AsyncIterator[None]:
        """In the background, so that an outage at Slack cannot stop the server starting."""
        threading.Thread(target=self._stay_connected, name="socket-mode", daemon=True).start()
        reporter = threading.Thread(target=self._report, name="socket-mode-report", daemon=True)
        reporter.start()
        try:
            yield
        finally:
            self._stopping.set()
            await asyncio.to_thread(reporter.join, 2)

    def _stay_connected(self) -> None:
        pause: float = 0
        while not self._stopping.wait(pause):
            pause = _TICK
            if current := self._current:
                current.ping()
                if not current.alive:
                    self._current, self._error = None, "the connection was lost"
                    log.warning("socket mode lost its connection")
                    current.close()
            if self._current is None or self._current.retiring:
                try:
                    self._connect()
                except SocketError as error:
                    if str(error) != self._error:  # Once for each cause, not for each try.
                        log.warning("socket mode cannot connect", error=str(error))
                    self._error, pause = str(error), max(_RETRY_AFTER, error.retry_after)
        if self._current:
            self._current.close()

    def _connect(self) -> None:
        old, self._current = self._current, WebSocket(self._slack, self._receive)
        self._error = "the connection was lost"  # Should anyone find it dead before the next tick.
        if old is None:
            log.info("socket mode connected")
        else:
            closing = threading.Timer(_HANDOVER, old.close)
            closing.daemon = True
            closing.start()

    def _report(self) -> None:
        """Apart from connecting, which can hang for longer than a report stays fresh."""
        last = None
        while not self._stopping.is_set():
            current = self._current
            connected = bool(current and current.alive)
            error = "" if connected else self._error
            state = Socket(
                host=socket.gethostname(), pid=os.getpid(), connected=connected, error=error
            )
            with suppress(Unavailable):
                report_socket(self._redis, state, last)
                last = state
            self._stopping.wait(_TICK)
        with suppress(Unavailable):
            report_socket(self._redis, None, last)

    def _receive(self, source: WebSocket, envelope: Envelope) -> None:
        self._threads.submit(self._answer, source, envelope, time.monotonic())

    def _answer(self, source: WebSocket, envelope: Envelope, arrived: float) -> None:
        try:
            request = BoltRequest(
                mode="socket_mode", body=envelope["payload"], context={"arrived": arrived}
            )
            reply = self._bolt.dispatch(request)
        except Exception:
            log.exception("slack envelope not understood")
            return
        if reply.status != 200:
            return  # Without an acknowledgement, Slack shows the person an error.
        ack = {"envelope_id": envelope["envelope_id"]}
        if reply.body:
            ack["payload"] = json.loads(reply.body)
        if not any(way and way.send(ack) for way in (source, self._current)):
            log.warning("socket mode could not acknowledge a click")
