"""OpenTelemetry spans. Nothing of OpenTelemetry is imported unless tracing is asked for."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ctrlpy.telemetry.logs import cluster_name, get_logger

if TYPE_CHECKING:
    from opentelemetry.trace import Span, Tracer

_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def tracer() -> "Tracer | None":
    """A tracer if the process has set up a tracer provider, by itself or through `exporting`."""
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    return None if unset else trace.get_tracer("ctrlpy")


@contextmanager
def span(
    active: "Tracer", name: str, attributes: Mapping[str, str], *, client: bool = False
) -> Iterator["Span"]:
    from opentelemetry.trace import SpanKind

    if cluster := cluster_name.get():
        attributes = {**attributes, "ctrlpy.cluster": cluster}
    # The text of an exception is the caller's to add: left alone, the SDK would take any.
    with active.start_as_current_span(
        name,
        kind=SpanKind.CLIENT if client else SpanKind.INTERNAL,
        attributes=attributes,
        record_exception=False,
        set_status_on_exception=False,
    ) as started:
        yield started


def fail(failed: "Span", description: str) -> None:
    from opentelemetry.trace import StatusCode

    failed.set_status(StatusCode.ERROR, description)


@contextmanager
def exporting(service: str) -> Iterator[None]:
    """Export spans if the standard variables name an endpoint or an exporter."""
    environment = os.environ
    default = "otlp" if any(map(environment.get, _ENDPOINTS)) else "none"
    exporter = environment.get("OTEL_TRACES_EXPORTER") or default
    if exporter == "none" or environment.get("OTEL_SDK_DISABLED", "").lower() == "true" or tracer():
        yield
        return
    protocol = environment.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or environment.get(
        "OTEL_EXPORTER_OTLP_PROTOCOL"
    )
    # A platform may inject these variables into every Pod, so they must not stop the operator.
    if exporter not in ("otlp", "console") or protocol not in (None, "", "http/protobuf"):
        _decline("ctrlpy exports to `console`, or `otlp` over `http/protobuf`")
        yield
        return
    try:
        from opentelemetry import trace
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.resources import Resource
        from opentelemetry.sdk.trace import TracerProvider
        from opentelemetry.sdk.trace.export import BatchSpanProcessor, ConsoleSpanExporter
    except ImportError:
        _decline("install ctrlpy with its `otel` extra")
        yield
        return
    resource = Resource.create()
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": service}))
    provider = TracerProvider(resource=resource)
    sink = OTLPSpanExporter() if exporter == "otlp" else ConsoleSpanExporter()
    provider.add_span_processor(BatchSpanProcessor(sink))
    trace.set_tracer_provider(provider)
    try:
        yield
    finally:
        provider.shutdown()


def _decline(why: str) -> None:
    get_logger(__name__).warning("OTEL_* variables ask for tracing, but it is off", why=why)
