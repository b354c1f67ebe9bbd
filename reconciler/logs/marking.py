"""Marks a log's line for use in a message, where only some readers will see it."""

from reconciler.logs.exception_type import exception_type
from reconciler.util.log_marks import mark


def as_log_text(line: str) -> str:
    return mark(line, stand_in=exception_type(line) or "see its log") if line else ""
