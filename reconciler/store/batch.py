"""The one statement that writes rows, transitions and failures, and announces them."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

import msgspec

from reconciler.model.rows import D, Failure, Write

# The fence yields one row as long as $1 is the scope's token. Its lock makes a takeover wait for
# our commit. If we are the ones who waited, the token is checked again after the takeover.
FENCE = "fence AS (SELECT id, cluster, kind FROM reconciler.scopes WHERE token = $1 FOR KEY SHARE)"

# Columns and their types. A batch travels as one array a column, which is cheaper than JSON.
_STEP = {
    "uid": "text",
    "namespace": "text",
    "name": "text",
    "phase": "text",
    "reason": "text",
    "message": "text",
    "attempt": "int",
    "gpus": "int",
    "final": "bool",
}
_ROW = _STEP | {
    "created_by": "text",
    "image": "text",
    "last_failure_reason": "text",
    "last_failure_at": "timestamptz",
    "created_at": "timestamptz",
    "deleted_at": "timestamptz",
}
_DOCUMENTS = {"labels": "jsonb", "details": "jsonb", "version": "jsonb"}
_STAMPS = {"since": "timestamptz", "changed_at": "timestamptz", "seq": "int8", "revision": "int8"}
_OBJECT = _ROW | _DOCUMENTS | _STAMPS
_TRANSITION = _STEP | {"at": "timestamptz", "seq": "int8"}
_FAILURE = Failure.__struct_fields__

_row_values, _step_values = attrgetter(*_ROW), attrgetter(*_STEP)


def listed(columns: Iterable[str], form: str = "{0}") -> str:
    return ", ".join(map(form.format, columns))


def _unnest(columns: dict[str, str], first: int) -> str:
    arrays = (f"${number}::{kind}[]" for number, kind in enumerate(columns.values(), first))
    return f"unnest({listed(arrays)}) AS batch({listed(columns)})"


_REPLACE = "{0} = excluded.{0}"
# The statement returns whether it passed the fence, and the UIDs of the rows that it skipped
# because they weren't at the revision that we expected.
WRITE = f"""
WITH {FENCE},
written AS (
    INSERT INTO reconciler.objects AS old (cluster, kind, scope_id, updated_at, {listed(_OBJECT)})
    SELECT cluster, kind, id, now(), batch.* FROM fence, {_unnest(_OBJECT, 3)}
    ON CONFLICT (cluster, uid) DO UPDATE
        SET {listed(["scope_id", "updated_at", *(c for c in _OBJECT if c != "uid")], _REPLACE)}
        WHERE old.revision = excluded.revision - 1
    RETURNING uid
),
refused AS (SELECT unnest($3::text[]) AS uid EXCEPT SELECT uid FROM written),
added AS (
    INSERT INTO reconciler.history (cluster, kind, {listed(_TRANSITION)})
    SELECT cluster, kind, batch.* FROM fence, {_unnest(_TRANSITION, 3 + len(_OBJECT))}
    WHERE uid NOT IN (TABLE refused)
    ORDER BY seq
    ON CONFLICT DO NOTHING
    RETURNING id, cluster, kind, namespace, name, uid, phase, reason, final
),
blamed AS (
    INSERT INTO reconciler.failures (cluster, uid, {listed(_FAILURE)})
    SELECT fence.cluster, run.key, {listed(_FAILURE, "f.{0}")}
    FROM fence, jsonb_each($2::jsonb) AS run,
        jsonb_populate_recordset(NULL::reconciler.failures, run.value) AS f
    WHERE run.key NOT IN (TABLE refused)
    ON CONFLICT (uid, cluster, attempt) DO UPDATE SET {listed(_FAILURE, _REPLACE)}
)
SELECT EXISTS (SELECT FROM fence), ARRAY(TABLE refused),
       (SELECT count(pg_notify('reconciler', row_to_json(added)::text)) FROM added)
"""


def arguments(batch: Sequence[Write[D]]) -> list[object]:
    """Return the arguments of `WRITE` that follow the token."""
    objects, steps = [], []
    for write in batch:
        record, seq = write.record, write.seq
        for step in write.transitions:
            seq += 1
            steps.append((*_step_values(step.row), step.changed_at, seq))
        row = record.row
        documents = map(_json, (row.labels, row.details, record.version))
        stamps = (record.since, record.changed_at, seq, write.revision + 1)
        objects.append((*_row_values(row), *documents, *stamps))
    failures = {write.record.row.uid: write.failures for write in batch if write.failures}
    history = list(zip(*steps, strict=True)) or [()] * len(_TRANSITION)
    return [_json(failures), *zip(*objects, strict=True), *history]


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
