"""Structured logs: structlog in front, the standard `logging` module behind.

The library never configures logging on import, so a program that embeds it keeps its own handlers.
"""

import logging
import sys
from collections.abc import MutableMapping
from contextvars import ContextVar
from typing import Any, Literal

import structlog

from ctrlpy.telemetry.tracebacks import describe_failure, is_expected, redacted_traceback

Logger = structlog.stdlib.BoundLogger
LogFormat = Literal["text", "json"]
log_fields: ContextVar[dict[str, str] | None] = ContextVar("log_fields", default=None)
"""Added to every line that is logged in this context, to name the running pass."""
cluster_name: ContextVar[str] = ContextVar("cluster_name", default="")
"""The member of the fleet that this context works in. Log lines and spans name it."""


class _Line(dict[str, Any]):
    """A log line's fields, which also read well through a handler that only knows strings."""

    def __str__(self) -> str:
        fields = " ".join(f"{key}={value}" for key, value in self.items() if key != "event")
        return f"{self['event']} {fields}".rstrip()


def _to_logging(
    _logger: object, _method: str, fields: MutableMapping[str, Any]
) -> tuple[tuple[_Line], dict[str, Any]]:
    exc_info = fields.pop("exc_info", None)
    if isinstance(exc_info, BaseException):
        # The logging module would skip an exception that is false, such as an empty list of errors.
        exc_info = (type(exc_info), exc_info, exc_info.__traceback__)
    error = exc_info[1] if isinstance(exc_info, tuple) else sys.exception() if exc_info else None
    if error is not None and (redacted := redacted_traceback(error)):
        exc_info, fields["exception"] = None, redacted
    line = _Line((log_fields.get() or {}) | dict(fields))
    if cluster := cluster_name.get():
        line.setdefault("cluster", cluster)
    return (line,), {"exc_info": exc_info}


def get_logger(name: str, **fields: object) -> Logger:
    """A logger whose lines name the running pass, if there is one."""
    processors: list[structlog.typing.Processor] = [structlog.stdlib.filter_by_level, _to_logging]
    return Logger(logging.getLogger(name), processors, fields)


def log_failure(log: Logger, event: str, error: BaseException, **fields: object) -> None:
    """A warning for an error that explains itself, and a traceback for any other."""
    if is_expected(error):
        log.warning(event, error=describe_failure(error), **fields)
    else:
        log.error(event, error=describe_failure(error), exc_info=error, **fields)


class _Formatter(logging.Formatter):
    """Writes a log record as text or as JSON."""

    def __init__(self, log_format: LogFormat) -> None:
        super().__init__()
        self._stamp = structlog.processors.TimeStamper(fmt="iso", utc=True)
        # Tracebacks never show local variables: those hold tokens and Secrets.
        self._render = (
            structlog.processors.JSONRenderer(default=str)
            if log_format == "json"
            else structlog.dev.ConsoleRenderer(
                colors=sys.stderr.isatty(),
                sort_keys=False,
                exception_formatter=structlog.dev.plain_traceback,
            )
        )

    def format(self, record: logging.LogRecord) -> str:
        fields = record.msg if isinstance(record.msg, _Line) else {"event": record.getMessage()}
        line = {"level": record.levelname.lower(), "logger": record.name, **fields}
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return str(self._render(None, "", self._stamp(None, "", line)))


def configure_logging(*, level: str = "info", log_format: LogFormat = "text") -> None:
    """Send all logs of this process to standard error."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(log_format))
    logging.basicConfig(handlers=[handler], level=level.upper(), force=True)
    logging.captureWarnings(True)
