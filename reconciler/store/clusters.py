"""Statements about a whole cluster: what its name is tied to, and moving its rows."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from reconciler.store.connection import Connection, quote_name
from reconciler.util.errors import ReconcilerError

# A writer counts as running until it has stopped in good order, or has missed a heartbeat.
SILENT_AFTER = timedelta(seconds=45)
# Renaming rewrites every row of the cluster, which may be a year's history.
_RENAME_SECONDS = 3600
_SAMPLE_SIZE = 20

_IS_RUNNING = """(greatest(claimed_at, last_seen_at) > now() - $2::interval
    AND coalesce(stopped_at < claimed_at, true))"""
_TIE = """
INSERT INTO reconciler.clusters AS old (cluster, marks) VALUES ($1, $2)
ON CONFLICT (cluster) DO UPDATE SET marks = excluded.marks WHERE old.marks = $3
RETURNING true
"""
_SAMPLE = f"""
SELECT s.kind, o.namespace, o.name, o.uid
FROM reconciler.scopes AS s, LATERAL (
    SELECT namespace, name, uid FROM reconciler.objects
    WHERE scope_id = s.id AND deleted_at IS NULL ORDER BY uid LIMIT {_SAMPLE_SIZE}) AS o
WHERE s.cluster = $1
"""
_SCOPES = f"SELECT scope, kind, {_IS_RUNNING} FROM reconciler.scopes WHERE cluster = $1 ORDER BY 1"
_NAMES = "SELECT cluster FROM reconciler.scopes UNION SELECT cluster FROM reconciler.clusters"
# Asking the catalog covers every table that a migration adds.
_TABLES = """
SELECT relname FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
WHERE relnamespace = 'reconciler'::regnamespace AND relkind = 'r' AND attname = 'cluster'
"""


class LiveRow(NamedTuple):
    kind: str
    namespace: str
    name: str
    uid: str


async def marks_of(connection: Connection, cluster: str) -> list[str]:
    sql = "SELECT marks FROM reconciler.clusters WHERE cluster = $1"
    return list(await connection.value(sql, cluster) or ())


async def tie(
    connection: Connection, cluster: str, marks: Sequence[str], *, instead_of: Sequence[str]
) -> bool:
    """Store a cluster's marks, unless someone else has changed them since we read them."""
    return bool(await connection.value(_TIE, cluster, marks, instead_of))


async def untie(connection: Connection, cluster: str) -> None:
    await connection.fetch("DELETE FROM reconciler.clusters WHERE cluster = $1", cluster)


async def sample_live_rows(connection: Connection, cluster: str) -> list[LiveRow]:
    return [LiveRow(*row) for row in await connection.fetch(_SAMPLE, cluster)]


async def stopped_scopes(connection: Connection, cluster: str) -> list[tuple[str, str]]:
    """Return each scope and its kind. Refuse a cluster that is unknown, or is being written."""
    names = sorted(name for (name,) in await connection.fetch(_NAMES))
    if cluster not in names:
        raise ReconcilerError(f"no cluster {cluster!r}; the database has {names or 'none'}")
    scopes = await connection.fetch(_SCOPES, cluster, SILENT_AFTER)
    if running := [scope for scope, _, is_running in scopes if is_running]:
        raise ReconcilerError(
            f"a controller is still writing `{running[0]}` in cluster {cluster!r}; stop it first, "
            f"or wait {SILENT_AFTER.seconds} s if it has just been killed"
        )
    return [(scope, kind) for scope, kind, _ in scopes]


async def rename(connection: Connection, old: str, new: str) -> int:
    """Move all rows in one statement, and return the number of objects."""
    await stopped_scopes(connection, old)
    if (new,) in map(tuple, await connection.fetch(_NAMES)):
        raise ReconcilerError(f"the database already has a cluster {new!r}; choose another name")
    steps = []
    for (table,) in await connection.fetch(_TABLES):
        # A new token keeps out a writer that was only frozen.
        fence = ", write_token = gen_random_uuid()" if table == "scopes" else ""
        steps.append(
            f"{quote_name(table)} AS (UPDATE reconciler.{quote_name(table)} "
            f"SET cluster = $2{fence} WHERE cluster = $1 RETURNING 1)"
        )
    sql = f"WITH {', '.join(steps)} SELECT count(*) FROM objects"
    [(count,)] = await connection.fetch(sql, old, new, seconds=_RENAME_SECONDS)
    return int(count)
