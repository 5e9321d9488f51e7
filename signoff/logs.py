"""Logs go through the standard library to standard error, and never hold arguments or facts."""

import json
import logging
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

Fields = MutableMapping[str, Any]

_ABOUT = ContextVar[Mapping[str, Any]]("about")
_STANDARD = vars(logging.makeLogRecord({})).keys() | {"message", "asctime"}


class _Log(logging.LoggerAdapter[logging.Logger]):
    """Keywords become the event's fields: `log.info("asked", decision=id)`."""

    def process(self, msg: str, kwargs: Fields) -> tuple[str, Fields]:
        return msg, {"exc_info": kwargs.pop("exc_info", None), "extra": kwargs}


log = _Log(logging.getLogger("signoff"))


@contextmanager
def about(**fields: Any) -> Iterator[None]:
    """Add these to every event that is logged inside, by any library."""
    token = _ABOUT.set(fields)
    try:
        yield
    finally:
        _ABOUT.reset(token)


def places(frames: traceback.StackSummary) -> list[str]:
    return [f"{Path(f.filename).name}:{f.lineno} {f.name}" for f in frames[-8:]]


class _Formatter(logging.Formatter):
    def __init__(self, render: Callable[[dict[str, Any]], str]) -> None:
        super().__init__()
        self._render = render

    def format(self, record: logging.LogRecord) -> str:
        event = {"event": record.getMessage(), **_ABOUT.get({})}
        event |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        event["level"] = record.levelname.lower()
        at = datetime.fromtimestamp(record.created, UTC)
        event["timestamp"] = at.isoformat().replace("+00:00", "Z")
        if (info := record.exc_info) and info[0]:
            # Only its type and place. Its message may quote an argument or a password.
            event["exception"] = info[0].__name__
            event["stack"] = places(traceback.extract_tb(info[2]))
        return self._render(event)


def _for_a_terminal() -> Callable[[dict[str, Any]], str]:
    import structlog  # It brings much of rich along.

    renderer = structlog.dev.ConsoleRenderer(repr_native_str=True, pad_event_to=20)

    def render(event: dict[str, Any]) -> str:
        if "stack" in event:  # The renderer takes it for text.
            event["stack"] = "\n".join(event["stack"])
        return renderer(None, "", event)

    return render


def configure(level: str) -> None:
    """JSON lines, or readable ones on a terminal."""
    handler = logging.StreamHandler()
    render = _for_a_terminal() if sys.stderr.isatty() else json.JSONEncoder(default=repr).encode
    handler.setFormatter(_Formatter(render))
    logging._srcfile = None  # Spares each event a walk up the stack, as the logging how-to says.
    # Below WARNING, the Slack and Anthropic SDKs log whole request bodies.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)  # Or they would be the only lines that are not JSON.
    logging.getLogger("signoff").setLevel(level.upper())
