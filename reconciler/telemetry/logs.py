"""One line an event: JSON for machines, aligned text for a terminal."""

import logging
from typing import Any, TextIO

import msgspec
import structlog
from structlog.typing import EventDict, Processor

from reconciler.util.text import printable, sanitize

# The longest values are tracebacks.
_LONGEST_VALUE = 64 * 1024
_ENCODER = msgspec.json.Encoder(enc_hook=str)


def configure_logs(level: str, style: str, stream: TextIO) -> None:
    render: list[Processor] = [_render_json]
    if style == "console":
        plain = structlog.dev.plain_traceback  # the rich one prints locals, passwords among them
        console = structlog.dev.ConsoleRenderer(colors=stream.isatty(), exception_formatter=plain)
        render = [_defuse, console]
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso", key="timestamp"),
            structlog.processors.format_exc_info,
            _sanitize,
            *render,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(stream),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_Libraries()], force=True)
    # It logs what it is about to raise, and we report that.
    logging.getLogger("kubernetes_asyncio").setLevel(logging.CRITICAL)


class _Libraries(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        log = structlog.get_logger().bind(logger=record.name)
        if _is_cancelled_handshake(record):
            log.debug("a TLS connection was given up as it opened")
        else:
            log.warning(record.getMessage(), exc_info=record.exc_info)


def _is_cancelled_handshake(record: logging.LogRecord) -> bool:
    """uvloop goes on to write to the socket that it has just closed, and calls that fatal."""
    error = record.exc_info[1] if record.exc_info else None
    in_tls = record.getMessage().startswith("Fatal error on SSL protocol")
    return in_tls and str(error).endswith("the handler is closed")


def _sanitize(_logger: Any, _method: str, event: EventDict) -> EventDict:
    """An error's text may quote whatever a server or a catalog has said."""
    for key, value in event.items():
        if isinstance(value, str | Exception):
            event[key] = sanitize(str(value), _LONGEST_VALUE)
    return event


def _render_json(_logger: Any, _method: str, event: EventDict) -> str:
    return _ENCODER.encode(event).decode()


def _defuse(_logger: Any, _method: str, event: EventDict) -> EventDict:
    for key, value in event.items():
        if isinstance(value, str):
            lines = value.splitlines() if key == "exception" else [value]
            event[key] = "\n".join(map(printable, lines))
    return event
