"""A source for lookups, whose answers a test sets by path."""

import threading

from tests.support.loopback import LoopbackServer, Response


class FactsServer:
    """An answer is a dict, a Response, or a function that gives one. `/slow…` waits for `wake`."""

    def __init__(self):
        self.answers, self.asked = {}, []
        self.wake = threading.Event()
        self._server = LoopbackServer(self._respond)
        self.url = self._server.url

    def _respond(self, verb, path, headers, body):
        self.asked.append((path, headers))
        if "/slow" in path:
            self.wake.wait(60)
        answer = self.answers.get(path, Response(404, {}))
        answer = answer(headers) if callable(answer) else answer
        return Response(200, answer) if isinstance(answer, dict) else answer

    def count(self, start):
        return sum(path.startswith(start) for path, _ in self.asked)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.wake.set()
        self._server.stop()
