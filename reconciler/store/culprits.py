"""The one write that a standby makes: naming a failed pod that the leader never saw."""

from collections.abc import Mapping, Sequence

from reconciler.model.rows import VANISHED, Failure
from reconciler.store.batch import FAILURE_COLUMNS, failures_as_json, listed
from reconciler.store.connection import Connection

_FIELDS = FAILURE_COLUMNS
# With this after ON CONFLICT, a failure replaces the stored one, `old`, only if that names no pod.
FILL_IN_POD = f"""(uid, cluster, attempt) DO UPDATE SET {listed(_FIELDS, "{0} = excluded.{0}")}
    WHERE old.pod IS NULL"""
# It needs no fence. It only fills in an attempt that the row has left behind and that names no pod.
# A settled blame never changes, but a run that vanished has none for its last attempt.
_ADD = f"""
WITH offered AS (
    SELECT run.key, coalesce(o.attempt > f.attempt OR o.final, false) AS is_over,
           {listed(_FIELDS, "f.{0}")}
    FROM jsonb_each($2::jsonb) AS run
        CROSS JOIN jsonb_populate_recordset(NULL::reconciler.failures, run.value) AS f
        LEFT JOIN reconciler.objects AS o ON (o.cluster, o.uid) = ($1, run.key)
    WHERE (o.attempt = f.attempt AND o.reason <> '{VANISHED}'
           AND reconciler.is_settled(o.final, o.details)) IS NOT TRUE
        AND NOT EXISTS (
        SELECT FROM reconciler.failures
        WHERE (uid, cluster, attempt) = (run.key, $1, f.attempt) AND pod IS NOT NULL)
),
added AS (
    INSERT INTO reconciler.failures AS old (cluster, uid, {listed(_FIELDS)})
    SELECT $1, key, {listed(_FIELDS)} FROM offered WHERE is_over
    ON CONFLICT {FILL_IN_POD}
)
SELECT key, attempt FROM offered WHERE NOT is_over
"""


async def add_missing(
    connection: Connection, cluster: str, failures: Mapping[str, Sequence[Failure]]
) -> set[tuple[str, int]]:
    """Return the UIDs and attempts that the leader has yet to get past."""
    rows = await connection.fetch(_ADD, cluster, failures_as_json(failures))
    return {(uid, attempt) for uid, attempt in rows}
