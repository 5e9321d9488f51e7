"""Which objects are the means of a call, such as its connection, and not its matter."""

import os
import sys
from collections.abc import Mapping
from enum import Enum
from functools import lru_cache

from pydantic import BaseModel

_MACHINERY = (
    *("asyncio.", "concurrent.", "contextvars.", "logging.", "multiprocessing.", "queue."),
    *("random.", "signoff.client.", "ssl.", "structlog.", "loguru.", "threading.", "unittest."),
    "weakref.",
)
_LIVE = ("close", "aclose", "dispose", "acquire", "__enter__", "__aenter__")
_DATA = ("read", "tobytes", "__iter__", "__aiter__", "__array__")
_LINKS = ("connection", "cursor", "session", "transaction", "socket", "channel", "pool")


def is_foreign(kind: type, home: str) -> bool:
    """Whether a class is a library's. The package of the module `home` is the user's own."""
    package = str(kind.__module__).partition(".")[0]
    return package != home.partition(".")[0] and _is_library(package)


def is_live(value: object, home: str) -> bool:
    """Whether it is a library's object that is opened and closed, or part of its machinery."""
    kind = type(value)
    if not is_foreign(kind, home) or isinstance(value, BaseModel | Mapping | Enum):
        return False
    if kind.__module__ == "builtins" or hasattr(kind, "__fspath__"):
        return False
    return _is_machinery(kind) or any(hasattr(kind, name) for name in _LIVE)


def is_handle(value: object, home: str) -> bool:
    """A response or a file is closed as a connection is, but it carries data."""
    kind = type(value)
    if value is os.environ:  # It holds every secret that the process has.
        return True
    return is_live(value, home) and (
        _is_machinery(kind)
        or any(base.__name__.lower().endswith(_LINKS) for base in kind.__mro__)
        or not any(getattr(kind, name, None) for name in _DATA)
    )


def _is_machinery(kind: type) -> bool:
    return (
        f"{kind.__module__}.".startswith(_MACHINERY)
        or kind.__name__.endswith("Client")
        or (kind.__module__, kind.__name__) == ("itertools", "count")
    )


@lru_cache(maxsize=1024)
def _is_library(package: str) -> bool:
    module = sys.modules.get(package)
    places = (getattr(module, "__file__", None), *getattr(module, "__path__", ()))
    installed = any(
        f"{kind}-packages" in str(place) for place in places for kind in ("site", "dist")
    )
    return installed or package in sys.stdlib_module_names or package == "signoff"
