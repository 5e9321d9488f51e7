"""Logs go through the standard library to standard error, and never hold arguments or facts."""

import logging
import sys
import traceback
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

Fields = MutableMapping[str, Any]


class _Log(logging.LoggerAdapter[logging.Logger]):
    """Keywords become the event's fields: `log.info("asked", decision=id)`."""

    def process(self, msg: str, kwargs: Fields) -> tuple[str, Fields]:
        return msg, {"exc_info": kwargs.pop("exc_info", None), "extra": kwargs}


log = _Log(logging.getLogger("signoff"))


def _without_message(_: object, __: str, event: Fields) -> Fields:
    """Keep an exception's type and place. Its message may quote an argument or a password."""
    if (info := event.pop("exc_info", None)) and info[0]:
        frames = traceback.extract_tb(info[2])[-8:]
        event["exception"] = info[0].__name__
        event["stack"] = [f"{Path(f.filename).name}:{f.lineno} {f.name}" for f in frames]
    return event


def configure(level: str) -> None:
    """JSON lines, or readable ones on a terminal."""
    import structlog  # It brings much of rich along, and a client never needs it.

    renderer = (
        structlog.dev.ConsoleRenderer(repr_native_str=True, pad_event_to=20)
        if sys.stderr.isatty()
        else structlog.processors.JSONRenderer()
    )
    handler = logging.StreamHandler()
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[
                structlog.contextvars.merge_contextvars,
                structlog.stdlib.ExtraAdder(),
                structlog.stdlib.add_log_level,
                structlog.processors.TimeStamper(fmt="iso"),
                _without_message,
            ],
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, renderer],
        )
    )
    # Below WARNING, the Slack and Anthropic SDKs log whole request bodies.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)  # Or they would be the only lines that are not JSON.
    logging.getLogger("signoff").setLevel(level.upper())
