"""Removes what is older than --retention, a little at a time.

Each statement goes on from where the last one stopped, so a sweep reads each old row about once.
Each kind of each cluster is swept by its own leaders, as clusters may differ in their retention.
"""

import uuid
from collections.abc import AsyncIterator
from datetime import datetime, timedelta

from reconciler.store.batch import FENCE
from reconciler.store.connection import Connection
from reconciler.util.times import LONG_AGO

# Batches are small, so that no statement holds its locks for long.
BATCH_SIZE = 1000

_OURS = "cluster = (SELECT cluster FROM fence) AND kind = (SELECT kind FROM fence)"
# OFFSET 0 makes the planner look each row up, where it might otherwise read all objects.
_IS_NEWEST = """EXISTS (SELECT FROM reconciler.objects AS o
    WHERE (o.cluster, o.uid, o.seq) = (h.cluster, h.uid, h.seq) OFFSET 0)"""

# Unwatched objects are removed too: they may still exist, but nobody has watched them for as long.
_NEXT_OBJECTS = f"""
WITH {FENCE}
SELECT uid, deleted_at FROM reconciler.objects
WHERE {_OURS} AND deleted_at >= $2 AND deleted_at < $3 ORDER BY deleted_at LIMIT {BATCH_SIZE}
"""
_THEIR_EARLIER_TRANSITIONS = f"""
WITH {FENCE},
gone AS (
    DELETE FROM reconciler.history WHERE ctid = ANY(ARRAY(
        SELECT earlier.ctid FROM fence, unnest($2::text[]) AS chosen(uid),
            LATERAL (SELECT seq FROM reconciler.objects
                     WHERE (cluster, uid) = (fence.cluster, chosen.uid) AND deleted_at < $3
                     OFFSET 0) AS o,
            LATERAL (SELECT ctid FROM reconciler.history
                     WHERE (uid, cluster) = (chosen.uid, fence.cluster) AND seq < o.seq
                     FOR UPDATE SKIP LOCKED) AS earlier
        LIMIT {BATCH_SIZE}))
    RETURNING 1)
SELECT count(*) FROM gone
"""
_THOSE_OBJECTS = f"""
WITH {FENCE},
gone AS (
    DELETE FROM reconciler.objects WHERE ctid = ANY(ARRAY(
        SELECT o.ctid FROM fence, unnest($2::text[]) AS chosen(uid),
            LATERAL (SELECT ctid FROM reconciler.objects
                     WHERE (cluster, uid) = (fence.cluster, chosen.uid) AND deleted_at < $3
                     FOR UPDATE SKIP LOCKED) AS o))
    RETURNING cluster, uid),
history AS (DELETE FROM reconciler.history AS h USING gone
            WHERE (h.uid, h.cluster) = (gone.uid, gone.cluster)),
failures AS (DELETE FROM reconciler.failures AS f USING gone
             WHERE (f.uid, f.cluster) = (gone.uid, gone.cluster))
SELECT count(*) FROM gone
"""
_END_OF_NEXT_SPAN = f"""
SELECT max(at) FROM (
    SELECT at FROM reconciler.history WHERE at > $1 AND at < $2 ORDER BY at LIMIT {BATCH_SIZE}
) AS span
"""
_TRANSITIONS_IN_SPAN = f"""
WITH {FENCE},
gone AS (
    DELETE FROM reconciler.history WHERE ctid = ANY(ARRAY(
        SELECT ctid FROM reconciler.history AS h
        WHERE at > $2 AND at <= $3 AND {_OURS} AND NOT {_IS_NEWEST}
        LIMIT {BATCH_SIZE} FOR UPDATE SKIP LOCKED))
    RETURNING 1)
SELECT count(*) FROM gone
"""


async def sweep(
    connection: Connection, token: uuid.UUID | None, retention: timedelta
) -> AsyncIterator[int]:
    """Yield the size of each batch removed. An object keeps its newest transition to the last."""
    limit = await connection.value("SELECT now() - $1::interval", retention)
    for step in (_sweep_objects, _sweep_transitions):
        async for count in step(connection, token, limit):
            yield count


async def _sweep_objects(
    connection: Connection, token: uuid.UUID | None, limit: datetime
) -> AsyncIterator[int]:
    start = LONG_AGO
    while page := await connection.fetch(_NEXT_OBJECTS, token, start, limit):
        uids, start = [uid for uid, _ in page], page[-1]["deleted_at"]
        while count := await connection.value(_THEIR_EARLIER_TRANSITIONS, token, uids, limit):
            yield count
        if count := await connection.value(_THOSE_OBJECTS, token, uids, limit):
            yield count
        else:  # someone has locked them all, so they wait for the next sweep
            start += timedelta.resolution


async def _sweep_transitions(
    connection: Connection, token: uuid.UUID | None, limit: datetime
) -> AsyncIterator[int]:
    start = LONG_AGO
    while end := await connection.value(_END_OF_NEXT_SPAN, start, limit):
        count = await connection.value(_TRANSITIONS_IN_SPAN, token, start, end)
        yield count
        if count < BATCH_SIZE:  # a span holds more than a batch if many rows have the same time
            start = end
