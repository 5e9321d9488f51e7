"""One signed POST, as Standard Webhooks describes it.

`http.client` follows no redirect and logs no URL, and its socket can be shut at a deadline.
"""

import base64
import socket
import ssl
import time
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from urllib.parse import unquote_to_bytes

from standardwebhooks.webhooks import Webhook

from signoff.channels.outlet import CallFailed
from signoff.policies.config_webhooks import Receiver
from signoff.schemas.base import format_duration
from signoff.threads import Overdue, within

_LONGEST_RETRY_AFTER = 3600


def post(receiver: Receiver, message_id: str, body: bytes) -> None:
    """Raises CallFailed, whose message quotes neither the URL nor the reply."""
    url, timeout = receiver.url, receiver.webhook.timeout
    host, seconds = url.hostname or "", timeout.total_seconds()
    connection = (
        HTTPSConnection(host, url.port or 443, timeout=seconds, context=_tls())
        if url.scheme == "https"
        else HTTPConnection(host, url.port or 80, timeout=seconds)
    )
    deadline = time.monotonic() + seconds

    def exchange() -> tuple[int, str]:
        with closing(connection):
            connection.connect()
            if time.monotonic() > deadline:  # It has been given up, and would arrive out of order.
                raise Overdue
            target = (url.path or "/") + (f"?{url.query}" if url.query else "")
            connection.request("POST", target, body, _headers(receiver, message_id, body))
            with connection.getresponse() as reply:  # Its body is never read.
                return reply.status, reply.getheader("retry-after", "")

    try:
        status, retry_after = within(seconds, exchange)
    except (Overdue, TimeoutError):
        if open_socket := connection.sock:  # A reply that trickles would keep its thread for days.
            with suppress(OSError):
                socket.socket.shutdown(open_socket, socket.SHUT_RDWR)
        raise CallFailed(f"it did not answer within {format_duration(timeout)}") from None
    except ssl.SSLCertVerificationError:
        raise CallFailed("its certificate is not trusted, or is for another host") from None
    except (OSError, HTTPException) as error:
        cause = "its host is unknown" if isinstance(error, socket.gaierror) else None
        raise CallFailed(f"it cannot be reached ({cause or type(error).__name__})") from None
    if status // 100 != 2:
        what = "a redirect, which is not followed, with" if status // 100 == 3 else "with"
        failure = CallFailed(f"it answered {what} status {status}")
        failure.retry_after = max(0, min(_seconds(retry_after.strip()), _LONGEST_RETRY_AFTER))
        raise failure


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _headers(receiver: Receiver, message_id: str, body: bytes) -> dict[str, str]:
    now, url = datetime.now(UTC), receiver.url
    signatures = (Webhook(key).sign(message_id, now, body.decode()) for key in receiver.keys)
    headers = {
        "content-type": "application/json",
        "user-agent": "signoff",
        "connection": "close",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
    if url.username or url.password:
        login = unquote_to_bytes(f"{url.username}:{url.password or ''}")
        headers["authorization"] = f"Basic {base64.b64encode(login).decode()}"
    return headers


def _seconds(retry_after: str) -> float:
    with suppress(ValueError, OverflowError):
        if retry_after.replace(".", "", 1).isdecimal():
            return float(retry_after)
        then = parsedate_to_datetime(retry_after)
        return (then.replace(tzinfo=then.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return 0
