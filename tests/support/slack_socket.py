"""Slack's end of Socket Mode."""

import contextlib
import json
import logging
import socket
import threading
import uuid

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.waiting import until


class SocketMode:
    def __init__(self):
        self.connections = []
        self.refusal = None  # An HTTP status with which to answer the upgrade.
        self.greets = True
        self._acks = {}
        # slack_sdk hangs up without a closing handshake, which websockets would log and wait for.
        quiet = logging.Logger("socket-mode", logging.CRITICAL)
        self._server = serve(
            self._listen,
            "127.0.0.1",
            0,
            process_request=lambda link, _: self.refusal and link.respond(self.refusal, "No."),
            ping_interval=None,
            close_timeout=0.1,
            logger=quiet,
        )
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}/link?ticket=dummy"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def stop(self):
        self._server.shutdown()

    def hang_up(self, *, politely):
        """End every connection, with a closing frame or without a word."""
        for connection in list(self.connections):
            if politely:
                connection.close()
            else:
                connection.socket.shutdown(socket.SHUT_RDWR)

    def refresh(self):
        """Ask for a new connection, as Slack does every few hours."""
        for connection in list(self.connections):
            connection.send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))

    def deliver(self, payload):
        """Send a click or an event over the newest connection, and return its ack's payload."""
        connection = until(lambda: self.connections[-1:], what="a Socket Mode connection")[0]
        envelope_id = str(uuid.uuid4())
        envelope = {
            "type": "events_api" if payload["type"] == "event_callback" else "interactive",
            "envelope_id": envelope_id,
            "accepts_response_payload": payload["type"] == "view_submission",
            "payload": payload,
        }
        connection.send(json.dumps(envelope))
        ack = until(lambda: self._acks.get(envelope_id), what=f"the ack of a {payload['type']}")
        return ack.get("payload") or {}

    def _listen(self, connection):
        self.connections.append(connection)
        try:
            with contextlib.suppress(ConnectionClosed):
                if not self.greets:
                    return
                connection.send(json.dumps({"type": "hello"}))
                for frame in connection:
                    ack = json.loads(frame)
                    self._acks[ack["envelope_id"]] = ack
        finally:
            self.connections.remove(connection)
