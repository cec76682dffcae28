"""A connection with a span around each request. It is used only while tracing is on."""

from typing import TYPE_CHECKING, Any

from ctrlpy.rest import ApiError, Config, Connection, Response, Timers
from ctrlpy.telemetry import tracing

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer


def connection_to(config: Config, timers: Timers | None) -> Connection:
    if tracer := tracing.tracer():
        return TracedConnection(config, timers or Timers(), tracer)
    return Connection(config, timers=timers or Timers())


class TracedConnection(Connection):
    """Opens a span for each request, except those for Leases."""

    def __init__(self, config: Config, timers: Timers, tracer: "Tracer | None") -> None:
        super().__init__(config, timers=timers)
        self._tracer = tracer

    async def request(self, method: str, path: str, **options: Any) -> Response:
        if self._tracer is None or options.get("lane") == "lease":
            return await super().request(method, path, **options)
        attributes = {
            "http.request.method": method,
            "url.path": path,
            "ctrlpy.action": options["action"],
        }
        with tracing.span(self._tracer, method, attributes, client=True) as span:
            try:
                response = await super().request(method, path, **options)
            except ApiError as error:
                span.set_attribute("error.type", type(error).__name__)
                if error.code:
                    span.set_attribute("http.response.status_code", error.code)
                tracing.fail(span, error.reason)
                raise
            span.set_attribute("http.response.status_code", response.status)
            return response
