"""Rows as the public views show them, for `explain`, which has no database to ask."""

from typing import Any

import msgspec

from reconciler.model.kinds import Kind, ViewRow
from reconciler.model.rows import Failure, Record

_SHARED = """uid namespace name labels created_by image gpus phase reason message final
    last_failure_reason last_failure_at created_at deleted_at cause stuck team"""

_TRANSITION = "uid namespace name phase reason message attempt gpus final cause stuck"


def object_view(kind: Kind[Any], record: Record[Any]) -> ViewRow:
    shared = _pick(record.row, _SHARED) | {"since": record.since}
    return shared | kind.presentation.view_columns(record.row)


def transition_view(record: Record[Any]) -> dict[str, Any]:
    return _pick(record.row, _TRANSITION) | {"at": record.changed_at}


def failure_view(failure: Failure) -> dict[str, Any]:
    return msgspec.structs.asdict(failure) | {
        "others": msgspec.to_builtins(failure.others),
        "cause": failure.cause or failure.reason,
        "rank": failure.rank or None,
        "scope": failure.scope or "unknown",
    }


def _pick(source: object, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}
