"""The SQL for an application's own table."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from reconciler.outputs.submarine.layouts import Layout
from reconciler.store.batch import FENCE
from reconciler.store.connection import Connection, SetupError, quote_name

_COLUMNS = """
SELECT attname, format_type(atttypid, atttypmod),
    has_column_privilege(attrelid, attnum, 'UPDATE') AND has_table_privilege(attrelid, 'SELECT')
FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
"""

# A row that closed while the table was in trouble, or just before a crash, is still to be copied.
_CLAIMED_IDS = """
SELECT DISTINCT {id}
FROM reconciler.scopes AS s JOIN reconciler.objects AS o ON o.scope_id = s.id
WHERE s.write_token = $1 AND {claims}
    AND (deleted_at IS NULL OR deleted_at > now() - interval '7 days')
"""

# Labels and names can be forged. An id belongs to the namespace that claimed it first, and there
# to the newest object that exists. Rows that the application has locked are left for the next try.
_COPY = """
WITH {fence},
claims AS (
    SELECT o.*, {id} AS key, (details ->> 'claimed_at')::timestamptz AS claimed
    FROM reconciler.objects AS o
    WHERE {id} = ANY($2) AND {claims}
),
homes AS (
    SELECT DISTINCT ON (key) key, cluster, namespace FROM claims
    ORDER BY key, claimed, created_at, uid
),
owners AS (
    SELECT DISTINCT ON (key) * FROM claims JOIN homes USING (key, cluster, namespace)
    ORDER BY key, deleted_at IS NOT NULL, created_at DESC, claimed DESC, deleted_at DESC
),
wanted AS (
    SELECT key, {values} FROM owners JOIN fence USING (cluster)
    WHERE reason <> 'Unwatched' AND NOT ({left_alone})
),
stale AS (
    SELECT key FROM wanted AS w JOIN {table} AS t ON t.id::text = w.key
    WHERE ({theirs}) IS DISTINCT FROM ({ours})
),
free AS (
    SELECT id FROM {table} WHERE id::text = ANY(ARRAY(SELECT key FROM stale))
    FOR NO KEY UPDATE SKIP LOCKED
),
updated AS (
    UPDATE {table} AS t SET ({columns}) = ({ours}) FROM wanted AS w, free
    WHERE t.id = free.id AND w.key = free.id::text
    RETURNING w.key
)
SELECT ARRAY(SELECT key FROM wanted EXCEPT SELECT id::text FROM {table} WHERE id::text = ANY($2)),
       ARRAY(SELECT key FROM stale EXCEPT SELECT key FROM updated),
       ARRAY(SELECT namespace || '/' || name FROM claims
             WHERE deleted_at IS NULL AND uid NOT IN (SELECT uid FROM owners))
"""


@dataclass(frozen=True)
class CopyResult:
    missing: Sequence[str] = ()
    locked: Sequence[str] = ()
    # Objects whose id is another's.
    refused: Sequence[str] = ()


async def copy(
    connection: Connection, statement: str, token: uuid.UUID | None, ids: Sequence[str]
) -> CopyResult:
    """Update the rows that differ. Never insert: a partial row breaks the application."""
    [row] = await connection.fetch(statement, token, ids)
    return CopyResult(*row)


async def copy_statement(connection: Connection, name: str, layout: Layout) -> str:
    """Check the table, and return the statement that `copy` runs on it."""
    quoted = ".".join(map(quote_name, name.split(".", 1)))
    found = await connection.fetch(_COLUMNS, quoted)
    if not found:
        raise SetupError(
            f"there is no table {quoted}; create it, or correct --{layout.subject}-table"
        )
    types = {column: sql_type for column, sql_type, _ in found}
    if missing := [column for column in ("id", *layout.values) if column not in types]:
        raise SetupError(f"the table {quoted} has no column {', '.join(missing)}; add it")
    if denied := [
        column for column, _, allowed in found if column in layout.values and not allowed
    ]:
        raise SetupError(f"we may not set {', '.join(denied)}; grant SELECT and UPDATE on {quoted}")
    return _COPY.format(
        fence=FENCE,
        table=quoted,
        id=layout.id_sql,
        claims=layout.claims_sql,
        left_alone=layout.left_alone,
        values=", ".join(f"{_cast(sql, types[c])} AS {c}" for c, sql in layout.values.items()),
        columns=", ".join(layout.values),
        theirs=", ".join(f"t.{column}" for column in layout.values),
        ours=", ".join(f"w.{column}" for column in layout.values),
    )


async def claimed_ids(connection: Connection, token: uuid.UUID | None, layout: Layout) -> list[str]:
    query = _CLAIMED_IDS.format(id=layout.id_sql, claims=layout.claims_sql)
    return [key for (key,) in await connection.fetch(query, token)]


def _cast(sql: str, sql_type: str) -> str:
    """An explicit cast cuts text and rounds times as the column will, so that equal is equal."""
    zone = " AT TIME ZONE 'UTC'" if sql_type.endswith("without time zone") else ""
    return f"(({sql}){zone})::{sql_type}"
