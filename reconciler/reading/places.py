"""Where objects are. A place is a namespace and a kind, which is what RBAC grants a list of."""

import re
from collections.abc import Collection, Sequence
from typing import Any

from reconciler.model.kinds import RUNS_VIEW, Kind, ViewRow
from reconciler.store.connection import Connection

# A namespace and a Kubernetes kind. A cluster-scoped kind's namespace is ''.
Place = tuple[str, str]

# This steps from each namespace to the next in an index, where DISTINCT would read every row.
_NAMESPACES = """
(WITH RECURSIVE found (namespace) AS (
    (SELECT v.namespace FROM {rows} ORDER BY 1 LIMIT 1)
    UNION ALL
    SELECT (SELECT v.namespace FROM {rows} AND v.namespace > found.namespace ORDER BY 1 LIMIT 1)
    FROM found WHERE found.namespace IS NOT NULL)
SELECT namespace, {kind}::text FROM found WHERE namespace IS NOT NULL)
"""
_HAS_WRITER = "SELECT EXISTS (SELECT FROM reconciler.writers WHERE cluster = coalesce($1, cluster))"
_PLACES_OF = "SELECT uid, namespace, kind FROM reconciler.runs WHERE cluster = $1 AND uid = ANY($2)"


async def in_use(connection: Connection, cluster: str, kinds: Sequence[Kind[Any]]) -> list[Place]:
    """Return the places that have a row, live or closed."""
    parts = []
    for number, kind in enumerate(kinds, 2):
        rows = f"reconciler.{kind.view} AS v WHERE v.cluster = $1"
        rows += f" AND v.kind = ${number}" if kind.view == RUNS_VIEW else ""
        parts.append(_NAMESPACES.format(rows=rows, kind=f"${number}"))
    titles = [kind.title for kind in kinds]
    return list(map(tuple, await connection.fetch(" UNION ALL ".join(parts), cluster, *titles)))


async def of_runs(connection: Connection, cluster: str, uids: Collection[str]) -> dict[str, Place]:
    rows = await connection.fetch(_PLACES_OF, cluster, list(uids))
    return {uid: (namespace, kind) for uid, namespace, kind in rows}


def of_writer(writer: ViewRow) -> list[Place]:
    """Return the places that a writer keeps to. None are returned for one that watches all."""
    listed = re.match(r"\S+ namespaces=(\S+)", writer["scope"])
    return [(namespace, writer["kind"]) for namespace in listed[1].split(",")] if listed else []


async def has_writer(connection: Connection, cluster: str | None) -> bool:
    return bool(await connection.value(_HAS_WRITER, cluster))


def condition(places: Collection[Place], alias: str) -> tuple[str, list[object]]:
    """Return SQL that holds for rows in these places, and a value for each `{}` in it."""
    by_kind: dict[str, list[str]] = {}
    for namespace, kind in places:
        by_kind.setdefault(kind, []).append(namespace)
    terms = [f"{alias}.kind = {{}} AND {alias}.namespace = ANY({{}})"] * len(by_kind)
    return f"({' OR '.join(terms) or 'false'})", [each for pair in by_kind.items() for each in pair]
