"""An OTLP/HTTP collector on loopback."""

from dataclasses import dataclass

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.loopback import LoopbackServer, Response
from tests.support.waiting import until


@dataclass(frozen=True)
class Span:
    name: str
    service: str
    trace: str
    id: str
    parent: str
    start: float
    end: float
    attributes: dict
    links: list


def _attributes(holder):
    return {one.key: getattr(one.value, one.value.WhichOneof("value")) for one in holder.attributes}


class Collector:
    def __init__(self):
        self.spans, self.requests = [], []
        self._server = LoopbackServer(self._respond)
        self.url = self._server.url

    def _respond(self, verb, path, headers, body):
        self.requests.append((path, body))
        if path == "/v1/traces":
            self.spans += [
                Span(
                    span.name,
                    _attributes(group.resource)["service.name"],
                    *(id.hex() for id in (span.trace_id, span.span_id, span.parent_span_id)),
                    span.start_time_unix_nano / 1e9,
                    span.end_time_unix_nano / 1e9,
                    _attributes(span),
                    [link.trace_id.hex() for link in span.links],
                )
                for group in ExportTraceServiceRequest.FromString(body).resource_spans
                for scope in group.scope_spans
                for span in scope.spans
            ]
        return Response(200, "")

    def about(self, decision_id):
        return [one for one in self.spans if one.attributes.get("signoff.decision") == decision_id]

    def trace(self, decision_id, *names):
        """The spans of the decision's one trace, by name, once these have arrived."""

        def find():
            traces = {one.trace for one in self.about(decision_id)}
            assert len(traces) <= 1, self.about(decision_id)
            found = {one.name: one for one in self.spans if one.trace in traces}
            return found.keys() >= set(names) and found

        return until(find, timeout=30, what=lambda: f"{names} in {self.about(decision_id)}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.stop()
