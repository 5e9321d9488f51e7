"""Every span, and all that is put into one: ids, names, codes and counts, and nobody's text."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING

from signoff.schemas.decision import Decision, Event, Status
from signoff.schemas.llm import Reply
from signoff.schemas.record import Record
from signoff.tracing.context import called_at, parent, traceparent, under, valid
from signoff.tracing.export import tracer

if TYPE_CHECKING:
    from opentelemetry.trace import Span, SpanContext

_Attributes = Mapping[str, str | int | bool | None]
_STAGES = {"llm": "select"}
_CALLS = {"claimed": "claim", "outcome": "outcome"}


def submission(submit: Callable[[], Decision]) -> Decision:
    """Its span is the parent of all that follows, and the root if the agent has none."""
    if not tracer():
        return submit()
    with _during("signoff.submit", parent(), "PRODUCER", {}) as span:
        decision = submit()
        _describe(span, _about(decision))
    return decision


def stage(queue: str, record: Record, run: Callable[[Record], Record | None]) -> Record | None:
    """A decision that came with no trace gets one at its first stage, which stores it."""
    if not (record.trace or queue == "propose") or not tracer():
        return run(record)
    name = f"signoff.{_STAGES.get(queue, queue)}"
    with _during(name, record.trace, "CONSUMER", _about(record.decision)) as span:
        if after := run(record if record.trace else record.model_copy(update={"trace": parent()})):
            _describe(span, _about(after.decision))
    return after


def model_call(model: str, call: Callable[[], Reply]) -> Reply:
    if not tracer() or not (within := parent()):
        return call()
    asked = {"gen_ai.operation.name": "chat", "gen_ai.request.model": model}
    with _during(f"chat {model}", within, "CLIENT", asked) as span:
        reply = call()
        span.set_attribute("gen_ai.usage.input_tokens", reply.usage.input_tokens)
        span.set_attribute("gen_ai.usage.output_tokens", reply.usage.output_tokens)
        if reply.error:
            _fail(span, "passing" if reply.error.retryable else "lasting")
    return reply


def saved(old: Record | None, new: Record, events: Sequence[Event]) -> None:
    """Record what a save has ended. The change is made, so nothing here may look like a failure."""
    if old is None or not events:
        return
    try:
        if old.decision.status is Status.WAITING:
            _wait(old.decision, new, events)
        for event in events:
            _call(new, event)
    except Exception as error:
        logging.getLogger("signoff").warning("a span was lost: %s", type(error).__name__)


def _wait(before: Decision, new: Record, events: Sequence[Event]) -> None:
    """No process is there for all of it, so it is recorded afterwards, by Redis's clock."""
    end = next((event for event in events if event.status is not Status.WAITING), None)
    if not (end and before.expires_at and before.requirements and tracer()):
        return
    asked = _nanoseconds(before.expires_at - before.requirements.timeout)
    span = _begin("signoff.wait", new.trace, "INTERNAL", _about(new.decision), asked)
    _describe(
        span, {"signoff.round": before.round, "signoff.event": end.kind, "signoff.via": end.via}
    )
    span.end(_nanoseconds(end.at))


def _call(record: Record, event: Event) -> None:
    refused = event.kind == "refused"
    name = event.details.get("tried") if refused else _CALLS.get(event.kind)
    if name not in _CALLS.values() or not tracer():
        return
    # It stays in the decision's trace, though the agent may have moved on to another.
    caller = parent()
    same = caller[:35] == record.trace[:35]
    within, link = (caller, "") if same else (record.trace, caller)
    span = _begin(f"signoff.{name}", within, "INTERNAL", _about(record.decision), called_at())
    if other := _remote(link):
        span.add_link(other)
    if refused:
        _fail(span, "refused")
    span.end()


def _about(decision: Decision) -> _Attributes:
    return {
        "signoff.decision": decision.id,
        "signoff.policy": decision.policy,
        "signoff.agent": decision.agent,
        "signoff.status": decision.status.value,
        "signoff.round": decision.round,
        "signoff.tier": decision.tier,
        "signoff.execution": decision.execution,
    }


@contextmanager
def _during(name: str, within: str, kind: str, attributes: _Attributes) -> Iterator["Span"]:
    span = _begin(name, within, kind, attributes)
    try:
        with under(traceparent(span.get_span_context()) or within):
            yield span
    except BaseException as error:
        _fail(span, type(error).__name__)  # Its message may quote an argument.
        raise
    finally:
        span.end()


def _begin(
    name: str, within: str, kind: str, attributes: _Attributes, at: int | None = None
) -> "Span":
    from opentelemetry import context, trace

    found, above = tracer(), context.Context()
    assert found is not None
    if remote := _remote(within):
        above = trace.set_span_in_context(trace.NonRecordingSpan(remote), above)
    span = found.start_span(name, above, trace.SpanKind[kind], start_time=at)
    _describe(span, attributes)
    return span


def _remote(text: str) -> "SpanContext | None":
    from opentelemetry.trace import SpanContext, TraceFlags

    if not (text := valid(text)):
        return None
    _, trace_id, span_id, flags = (int(part, 16) for part in text.split("-"))
    return SpanContext(trace_id, span_id, is_remote=True, trace_flags=TraceFlags(flags))


def _describe(span: "Span", attributes: _Attributes) -> None:
    span.set_attributes({name: value for name, value in attributes.items() if value is not None})


def _fail(span: "Span", kind: str) -> None:
    from opentelemetry.trace import StatusCode

    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _nanoseconds(moment: datetime) -> int:
    return round(moment.timestamp() * 1e6) * 1000
