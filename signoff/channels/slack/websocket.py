"""One Socket Mode connection. The SDK's own client returns as if connected when it is refused."""

import json
import logging
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from slack_sdk.errors import SlackClientNotConnectedError
from slack_sdk.socket_mode.builtin.connection import Connection, ConnectionState

from signoff.channels.slack.api import Slack, SlackError
from signoff.errors import SignoffError

Envelope = dict[str, Any]

_HELLO_WITHIN = 5
_NETWORK = "check that any proxy or firewall lets WebSockets through"


class SocketError(SignoffError):
    def __init__(self, why: str, retry_after: float = 0) -> None:
        super().__init__(why)
        self.retry_after = retry_after


class WebSocket:
    """Exists only once Slack has said hello on it. `slack` must hold the app-level token."""

    def __init__(
        self, slack: Slack, receive: Callable[["WebSocket", Envelope], None] | None = None
    ) -> None:
        try:
            url = str(slack.call("apps.connections.open").get("url"))
        except SlackError as error:
            suspect = "the network" if error.passing else "SLACK_APP_TOKEN"
            raise SocketError(f"{error}; check {suspect}", error.retry_after) from None
        self.retiring = False
        """Slack is about to close it, and asks for another."""
        self._receive = receive
        self._greeted = False
        self._settled = threading.Event()
        self._state = ConnectionState()  # type: ignore[no-untyped-call]
        errors: list[str] = []  # Types only: a message may quote the URL, which holds a ticket.
        self._connection = Connection(
            url,
            logging.Logger("slack_sdk", logging.CRITICAL),
            proxy=slack.client.proxy,
            on_message_listener=self._heard,
            on_error_listener=lambda error: errors.append(type(error).__name__),
        )
        self._connection.connect()
        if not self._connection.is_active():
            how = f"did not open ({errors[0]})" if errors else "was refused"
            raise SocketError(f"the WebSocket {how}; {_NETWORK}")
        threading.Thread(target=self._read, name="socket-mode-reader", daemon=True).start()
        self._settled.wait(_HELLO_WITHIN)
        if not self._greeted:
            self.close()
            raise SocketError(f"the WebSocket opened, but Slack never said hello; {_NETWORK}")

    @property
    def alive(self) -> bool:
        return self._connection.is_active() and not self._state.terminated

    def ping(self) -> None:
        """Finds out about a peer that hung up without a word, or has been silent for 20 s."""
        self._connection.check_state()

    def send(self, message: Envelope) -> bool:
        with suppress(SlackClientNotConnectedError):
            self._connection.send(json.dumps(message))
            return True
        return False

    def close(self) -> None:
        self._state.terminated = True
        if sock := self._connection.sock:
            with suppress(OSError):  # Wakes the reader, whose lock `close` waits for.
                sock.shutdown(socket.SHUT_RDWR)
        self._connection.close()

    def _read(self) -> None:
        self._connection.run_until_completion(self._state)
        self._settled.set()

    def _heard(self, text: str) -> None:
        envelope = json.loads(text)
        if envelope.get("type") == "hello":
            self._greeted = True
            self._settled.set()
        elif envelope.get("type") == "disconnect":
            self.retiring = True
        elif self._receive and "envelope_id" in envelope:
            self._receive(self, envelope)
