"""A lookup's source that answers at once. It prints its address, and serves until it is killed."""

import threading

from tests.support.loopback import LoopbackServer, Response

ORDER = Response(200, {"paid": 50, "status": "lost", "customer": "C-17", "items": ["lamp", "bulb"]})

if __name__ == "__main__":
    print(f"serving at {LoopbackServer(lambda *_: ORDER).url}", flush=True)
    threading.Event().wait()
