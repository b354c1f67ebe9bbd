"""Reads each node's record of attempts and failures."""

import shlex
from collections import defaultdict
from datetime import timedelta

from reconciler.model.causes import CATALOGUE, AgainstNode
from reconciler.reading.report.bad_nodes import NodeFailure, NodeRecord, judge_nodes
from reconciler.reading.report.periods import IS_COVERED, QUERY_SECONDS, Coverage
from reconciler.reading.snapshots import FOR_SUMS, snapshot
from reconciler.store.connection import Connection

# `get nodes` and the metric of suspect nodes look back this far.
USUAL_PERIOD = timedelta(days=30)

_ATTEMPTS = f"""
SELECT cluster, node, count(*)
FROM reconciler.node_attempts JOIN reconciler.runs USING (cluster, uid)
WHERE last_at >= $1 AND first_at < $2 AND {IS_COVERED}
GROUP BY cluster, node
"""
_PROOFS = ", ".join(
    f"'{cause.word}'" for cause in CATALOGUE.values() if cause.against_node is AgainstNode.PROOF
)
# Where no one rank is to blame, a hardware fault accuses a node only if there was no other.
_BLAMES = f"""
SELECT cluster, node, uid, coalesce(created_by, namespace), f.reason, f.cause, f.error_kind,
       failed_at, among
FROM reconciler.run_failures AS f JOIN reconciler.runs USING (cluster, kind, uid),
    LATERAL (SELECT ARRAY(
        SELECT node FROM reconciler.node_attempts AS a
        WHERE (a.uid, a.cluster, a.attempt) = (f.uid, f.cluster, f.attempt)) AS among OFFSET 0) AS a
WHERE failed_at >= $1 AND failed_at < $2 AND node IS NOT NULL AND {IS_COVERED}
    AND (scope = 'one' OR f.cause IN ({_PROOFS}) AND among = ARRAY[node])
"""


async def nodes(connection: Connection, coverage: Coverage) -> list[NodeRecord]:
    """Return the nodes that runs had pods on, the worst first."""
    async with snapshot(connection, FOR_SUMS):
        return await read_nodes(connection, coverage)


async def read_nodes(connection: Connection, coverage: Coverage) -> list[NodeRecord]:
    """The same, for a caller that is in a `snapshot` already."""
    attempts: dict[str, dict[str, int]] = defaultdict(dict)
    blames: dict[str, list[NodeFailure]] = defaultdict(list)
    arguments = coverage.arguments
    for cluster, node, count in await connection.fetch(
        _ATTEMPTS, *arguments, seconds=QUERY_SECONDS
    ):
        attempts[cluster][node] = count
    for cluster, *values in await connection.fetch(_BLAMES, *arguments, seconds=QUERY_SECONDS):
        blames[cluster].append(NodeFailure(*values))
    found = (
        record
        for cluster in {*attempts, *blames}
        for record in judge_nodes(cluster, attempts[cluster], blames[cluster])
    )
    return sorted(found, key=lambda n: (not n.suspect, -n.system, -n.culprit, n.cluster, n.node))


def cordon_command(record: NodeRecord) -> str:
    return shlex.join(["kubectl", "cordon", record.node])
