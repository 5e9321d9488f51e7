"""An address in front of a Redis, as a load balancer or a firewall is."""

import select
import socket
import threading
from contextlib import suppress


class Relay:
    """New connections go to `target`, a port on loopback, and open ones stay where they are."""

    def __init__(self, target):
        self.target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._peers, self._forgotten = {}, set()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._thread.join()
        for end in (self._listener, *self._peers):
            end.close()

    def forget(self):
        """Drop all that is sent on the connections that are open, and tell neither end."""
        self._forgotten = set(self._peers)

    def _run(self):
        while not self._closing.is_set():
            for end in select.select([self._listener, *self._peers], [], [], 0.05)[0]:
                if end is self._listener:
                    near = end.accept()[0]
                    far = socket.create_connection(("127.0.0.1", self.target))
                    self._peers |= {near: far, far: near}
                elif end in self._peers and not self._passed_on(end):
                    for gone in (self._peers[end], end):
                        del self._peers[gone]
                        gone.close()

    def _passed_on(self, end):
        with suppress(OSError):
            data = end.recv(65536)
            if end not in self._forgotten:
                self._peers[end].sendall(data)
            return bool(data)
        return False
