"""Wait on conditions, so that tests are as fast as the machine and no faster."""

import socket
import time

from signoff import Decision


def until(fn, timeout=20, what=""):
    """Return `fn`'s first truthy value, or fail after `timeout` seconds.

    `what` names the awaited thing in the failure. A callable is asked only on failure, so it can
    describe the state of things at that moment.
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (isinstance(value := fn(), Decision) or value):
        if time.monotonic() >= deadline:
            awaited = (what() if callable(what) else what) or _origin(fn)
            raise AssertionError(f"waited {timeout}s for {awaited}; last value: {value!r}")
        time.sleep(0.02)
    return value


def free_port():
    """A loopback port that was free just now."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _origin(fn):
    code = getattr(fn, "__code__", None)
    return f"the condition at {code.co_filename}:{code.co_firstlineno}" if code else repr(fn)
