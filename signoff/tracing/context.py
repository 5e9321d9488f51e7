"""Which span is the parent, as the text of a `traceparent`, which needs no SDK to be passed on.

Signoff's spans are never OpenTelemetry's current span, so no library adds its own beneath them.
"""

import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opentelemetry.trace import SpanContext

_TRACEPARENT = re.compile(
    r"(?!ff)([0-9a-f]{2})-((?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(-.*)?"
)
_parent: ContextVar[str | None] = ContextVar("traceparent", default=None)
_called_at: ContextVar[int | None] = ContextVar("called_at", default=None)


def valid(given: str) -> str:
    """Empty if it is junk. Of a later version, only the fields of the first are kept."""
    found = _TRACEPARENT.fullmatch(given.strip())
    return f"00-{found[2]}" if found and not (found[1] == "00" and found[3]) else ""


def traceparent(span: "SpanContext") -> str:
    return valid(f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}")


def parent() -> str:
    """The innermost of Signoff's spans, or else the caller's. Empty if there is none."""
    if (ours := _parent.get()) is not None:
        return ours
    # A program that has not imported it, or is only now doing so, has no span.
    current = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    return traceparent(current().get_span_context()) if current else ""


@contextmanager
def under(span: str) -> Iterator[None]:
    token = _parent.set(span)
    try:
        yield
    finally:
        _parent.reset(token)


@contextmanager
def called(header: str | None = None) -> Iterator[None]:
    """Around one call of an agent's. A server gives the header that came with it."""
    token = _called_at.set(time.time_ns())
    try:
        with under(parent() if header is None else valid(header)):
            yield
    finally:
        _called_at.reset(token)


def called_at() -> int | None:
    return _called_at.get()
