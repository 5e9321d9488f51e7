"""Where spans go. The SDK is imported only if OpenTelemetry's variables ask for them."""

import atexit
import logging
import os
import sys
import threading
from typing import TYPE_CHECKING

from signoff.errors import ConfigError

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.trace import Tracer

_FLUSH_SECONDS = 2.0
_PLACEHOLDERS = ("ProxyTracerProvider", "NoOpTracerProvider")


class _Destination:
    """The program's own provider if it has one, as an agent may, and otherwise one of ours.

    Ours is never made the global one. FastAPI, MCP and Anthropic's SDK would then trace themselves,
    with queries and the text of errors.
    """

    def __init__(self) -> None:
        self._quiet = False
        self._lock = threading.Lock()
        self._decided = False
        self._provider: TracerProvider | None = None
        self._ours: Tracer | None = None
        self._theirs: Tracer | None = None

    def tracer(self) -> "Tracer | None":
        if self._quiet:
            return None
        try:
            self._theirs = self._theirs or _of_the_program()
        except Exception as error:  # OTEL_PYTHON_TRACER_PROVIDER is loaded only now.
            self._quiet = True
            _explain(error)
            return None
        if not (self._theirs or self._decided):
            with self._lock:
                if not self._decided:
                    self._open()
                    self._decided = True
        return self._theirs or self._ours

    def _open(self) -> None:
        try:
            self._provider = _from_the_environment()
        except Exception as error:
            _explain(error)
        if self._provider:
            self._ours = self._provider.get_tracer("signoff")
            atexit.register(self.flush)

    def start(self) -> None:
        """For a service, so that no decision waits for the imports, and a mistake shows at once."""
        self.tracer()

    def keep_quiet(self) -> None:
        """For a hook, which inherits the variables of an agent that waits for it to start."""
        self._quiet = True

    def flush(self) -> None:
        """Before an exit. The SDK ignores its own time-out, and would sit out a dead collector."""
        if not self._provider:
            return
        sending = threading.Thread(target=self._provider.force_flush, daemon=True)
        atexit.unregister(self.flush)
        sending.start()
        sending.join(_FLUSH_SECONDS)


def _explain(error: Exception) -> None:
    """Another's message may quote a header, and so a key."""
    unusable = f"an OTEL_ variable cannot be used ({type(error).__name__})"
    why = error if isinstance(error, ConfigError) else unusable
    logging.getLogger("signoff").warning("no traces are sent: %s", why)


def _of_the_program() -> "Tracer | None":
    if not (find := getattr(sys.modules.get("opentelemetry.trace"), "get_tracer_provider", None)):
        return None
    provider = find()
    return None if type(provider).__name__ in _PLACEHOLDERS else provider.get_tracer("signoff")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip()


def _of_the_exporter(name: str) -> str:
    return _variable(f"EXPORTER_OTLP_TRACES_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _from_the_environment() -> "TracerProvider | None":
    endpoint, exporters = _of_the_exporter("ENDPOINT"), _variable("TRACES_EXPORTER").lower()
    off = _variable("SDK_DISABLED").lower() == "true" or exporters == "none"
    if off or not (endpoint or exporters):
        return None
    if exporters and "otlp" not in map(str.strip, exporters.split(",")):
        raise ConfigError("OTEL_TRACES_EXPORTER must be otlp or none")
    if _of_the_exporter("PROTOCOL").lower() not in ("", "http/protobuf"):
        raise ConfigError("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, usually on port 4318")
    if endpoint and not endpoint.lower().startswith(("http://", "https://")):
        raise ConfigError("OTEL_EXPORTER_OTLP_ENDPOINT must look like http://host:4318")
    try:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import OTELResourceDetector, Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor
    except ImportError:
        raise ConfigError("OpenTelemetry's variables need the extra signoff[otel]") from None
    named = Resource.create({"service.name": "signoff"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=named, shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    return provider


_destination = _Destination()
tracer, start = _destination.tracer, _destination.start
keep_quiet, flush = _destination.keep_quiet, _destination.flush
