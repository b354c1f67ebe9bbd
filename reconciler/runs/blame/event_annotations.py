"""A failure as the annotations of our own Event, so that `why` knows it once its pod is gone."""

import msgspec

from reconciler.model.rows import Failure
from reconciler.util.decoding import UndecodableError, convert
from reconciler.util.log_marks import without_log

_PREFIX = "failure.reconciler/"
# We ourselves read no annotation that is much longer.
_LONGEST = 1000


def as_annotations(failure: Failure) -> dict[str, str]:
    fields = msgspec.to_builtins(failure)
    del fields["others"]
    return {
        _PREFIX + name: without_log(str(value))[:_LONGEST]
        for name, value in fields.items()
        if value is not None
    }


def from_annotations(annotations: dict[str, str]) -> Failure | None:
    ours = {key.removeprefix(_PREFIX): value for key, value in annotations.items()}
    try:
        return convert(ours, Failure)
    except UndecodableError:  # the Event is about something else, or someone else wrote it
        return None
