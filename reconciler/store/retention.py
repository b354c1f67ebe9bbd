"""Removes what is older than --retention, a little at a time."""

import uuid
from datetime import timedelta

from reconciler.store.batch import FENCE
from reconciler.store.connection import Connection

# Batches are small, so that no statement holds its locks for long.
BATCH_SIZE = 1000

# Each kind of each cluster is swept by its own leaders, as clusters may differ in their retention.
# Unwatched objects are removed too: they may still exist, but nobody has watched them for as long.
_OLD_TRANSITIONS = f"""
WITH {FENCE},
gone AS (
    DELETE FROM reconciler.history WHERE ctid = ANY(ARRAY(
        SELECT h.ctid FROM fence JOIN reconciler.history AS h USING (cluster, kind)
        WHERE h.at < now() - $2::interval AND NOT EXISTS (
            SELECT FROM reconciler.objects AS o
            WHERE o.cluster = h.cluster AND o.uid = h.uid AND o.seq = h.seq)
        LIMIT {BATCH_SIZE} FOR UPDATE OF h SKIP LOCKED))
    RETURNING 1)
SELECT count(*) FROM gone
"""
_OLD_OBJECTS = f"""
WITH {FENCE},
gone AS (
    DELETE FROM reconciler.objects WHERE ctid = ANY(ARRAY(
        SELECT o.ctid FROM fence JOIN reconciler.objects AS o USING (cluster, kind)
        WHERE o.deleted_at < now() - $2::interval
        LIMIT {BATCH_SIZE} FOR UPDATE OF o SKIP LOCKED))
    RETURNING cluster, uid),
history AS (DELETE FROM reconciler.history AS h USING gone
            WHERE (h.uid, h.cluster) = (gone.uid, gone.cluster)),
failures AS (DELETE FROM reconciler.failures AS f USING gone
             WHERE (f.uid, f.cluster) = (gone.uid, gone.cluster))
SELECT count(*) FROM gone
"""


async def sweep(connection: Connection, token: uuid.UUID | None, retention: timedelta) -> int:
    """Remove one batch and return its size. An object keeps its newest transition to the last."""
    removed = await connection.value(_OLD_TRANSITIONS, token, retention)
    return int(removed or await connection.value(_OLD_OBJECTS, token, retention))
