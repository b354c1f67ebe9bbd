"""The lines of logs that show why attempts failed."""

from collections.abc import Sequence
from datetime import timedelta

from reconciler.model.log_requests import Excerpt
from reconciler.store.connection import Connection

_SAVE = """
INSERT INTO reconciler.log_excerpts (cluster, uid, attempt, pod, excerpt)
SELECT $1, * FROM unnest($2::text[], $3::int[], $4::text[], $5::text[])
ON CONFLICT (uid, cluster, attempt) DO UPDATE SET pod = excluded.pod, excerpt = excluded.excerpt
"""
_SWEEP = """
WITH gone AS (
    DELETE FROM reconciler.log_excerpts WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM reconciler.log_excerpts
        WHERE cluster = $1 AND at < now() - $2::interval
        LIMIT 1000 FOR UPDATE SKIP LOCKED))
    RETURNING 1)
SELECT count(*) FROM gone
"""


async def save(connection: Connection, cluster: str, found: Sequence[tuple[str, Excerpt]]) -> None:
    rows = ((uid, each.attempt, each.pod, each.text) for uid, each in found)
    await connection.fetch(_SAVE, cluster, *zip(*rows, strict=True))


async def sweep(connection: Connection, cluster: str, retention: timedelta) -> int:
    """Remove one batch of old excerpts, and return its size."""
    return int(await connection.value(_SWEEP, cluster, retention))
