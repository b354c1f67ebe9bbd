"""Makes rows fit to be stored and to be held, and says how much memory they take."""

import sys
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from reconciler.model.rows import D, Record, Row
from reconciler.util.text import storable

# These sizes were measured on CPython 3.11, and leave out the text.
_TRANSITION_BYTES = 440
# This includes its GPU account, but for the pods, which have a limit of their own.
_ENDED_ROW_BYTES = 2500

_encode = msgspec.json.Encoder().encode
_NO_LABELS: dict[str, str] = {}
_NO_DETAILS: Any = None


def storable_row(row: Row[D]) -> Row[D]:
    """Drop the characters that PostgreSQL refuses, wherever in the row a tracker has put them."""
    try:
        if b"\\u0000" not in _encode(replace(row, failures=row.failures[-2:])):
            return row
    except UnicodeEncodeError:
        pass
    cleaned: Row[D] = _cleaned(row)
    return cleaned


def _cleaned(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value, 4 * len(value))
    if isinstance(value, msgspec.Struct):
        return replace(value, **_cleaned(asdict(value)))
    if isinstance(value, dict):
        return {_cleaned(key): _cleaned(item) for key, item in value.items()}
    if isinstance(value, tuple | list | frozenset):
        return type(value)(map(_cleaned, value))
    return value


def as_transition(record: Record[D], like: Row[D]) -> Record[D]:
    """Keep only what a transition stores. `like` is a row of the object whose names are shared."""
    row = replace(
        record.row,
        uid=like.uid,
        namespace=like.namespace,
        name=like.name,
        created_at=like.created_at,
        labels=_NO_LABELS,
        created_by=None,
        image=None,
        last_failure_reason=None,
        last_failure_at=None,
        details=_NO_DETAILS,
        failures=(),
    )
    return replace(record, row=row)


def transition_bytes(record: Record[Any]) -> int:
    return _TRANSITION_BYTES + sys.getsizeof(record.row.message) + len(record.row.reason)


def ended_row_bytes(row: Row[Any]) -> int:
    """An entry may hold the stored row beside ours, and objects take more room than their JSON."""
    return _ENDED_ROW_BYTES + 2 * len(_encode(row))
