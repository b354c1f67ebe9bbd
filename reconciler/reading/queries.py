"""Reads the public views, and nothing else, so a read-only role is enough."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from reconciler.model.kinds import RUNS_VIEW, Kind, Presentation, ViewRow
from reconciler.model.selectors import Requirement
from reconciler.store.connection import Connection, SetupError
from reconciler.util.times import utcnow

# A writer counts as silent once it has missed three heartbeats.
STALE_AFTER = timedelta(seconds=90)
_THEN = ("phase", "reason", "message", "attempt", "final", "cause", "stuck")

# This finds what was committed after a snapshot. Paging by id would miss rows, because a lower id
# can be committed after a higher one.
_SINCE = """
t.xid >= pg_snapshot_xmin({0}::text::pg_snapshot)
AND NOT pg_visible_in_snapshot(t.xid, {0}::text::pg_snapshot)
"""
_CHANGED_SINCE = """
EXISTS (SELECT FROM reconciler.transitions AS t
        WHERE (t.cluster, t.uid) = (v.cluster, v.uid) AND t.at >= {0})
"""
_WITH_CURSOR = """
SELECT pg_current_snapshot()::text AS cursor, found.*
FROM (SELECT) AS always LEFT JOIN ({query}) AS found ON true ORDER BY {order}
"""
# A reader may not see the table of migrations, so we look for the newest views that we need.
_IS_CURRENT = """
SELECT count(*) = 2 FROM pg_class
WHERE relnamespace = to_regnamespace('reconciler') AND relname IN ('runs', 'gpu_usage')
"""
_STALE_WRITERS = """
SELECT cluster, kind, scope, now() - last_seen_at AS silence FROM reconciler.writers AS w
WHERE kind = ANY($1) AND cluster = coalesce($2, cluster)
    AND last_seen_at < now() - $3::interval
    AND (has_live_rows OR NOT EXISTS (
        SELECT FROM reconciler.writers
        WHERE (cluster, kind) = (w.cluster, w.kind) AND last_seen_at > w.last_seen_at))
ORDER BY cluster, scope
"""


@dataclass(frozen=True)
class Filter:
    # One kind, or all the kinds of run.
    kinds: Sequence[Kind[Any]]
    cluster: str | None = None
    namespace: str | None = None
    names: Sequence[str] = ()
    selector: Sequence[Requirement] = ()
    phase: str | None = None
    deleted: bool = False
    stuck: bool = False
    failed: bool = False
    cause: str | None = None
    node: str | None = None
    # Only objects whose state has changed since this time.
    since: datetime | None = None

    @property
    def is_narrowed(self) -> bool:
        chosen = (self.selector, self.phase, self.stuck, self.failed, self.cause, self.node)
        return any((*chosen, self.since))

    @property
    def view(self) -> str:
        return f"reconciler.{RUNS_VIEW if self.kinds[1:] else self.kinds[0].view}"

    @property
    def title(self) -> str:
        return "run" if self.kinds[1:] else self.kinds[0].title

    @property
    def presentation(self) -> Presentation[Any]:
        return self.kinds[0].presentation


class Conditions:
    """A WHERE clause on the view `v`, whose values are all parameters."""

    def __init__(self, wanted: Filter, state: str, arguments: list[object] | None = None) -> None:
        """`state` is the alias of the row whose phase and cause count: `v`, or a transition.

        Clauses that are parts of one query share their `arguments`.
        """
        self.arguments = [] if arguments is None else arguments
        self.terms = ["true"]
        if wanted.cluster:
            self.add("v.cluster = {}", wanted.cluster)
        if wanted.namespace:  # as in kubectl, it doesn't hide cluster-scoped objects
            self.add("v.namespace IN ({}, '')", wanted.namespace)
        if wanted.view == f"reconciler.{RUNS_VIEW}":
            self.add("v.kind = ANY({})", [kind.title for kind in wanted.kinds])
        if wanted.names:
            self.add("v.name = ANY({})", wanted.names)
        for requirement in wanted.selector:
            self._add_label(requirement)
        for column, value in (("phase", wanted.phase), ("cause", wanted.cause)):
            if value:
                self.add(f"lower({state}.{column}) = lower({{}})", value)
        if wanted.failed:
            self.add(f"{state}.phase = ANY({{}})", wanted.presentation.failed_phases)
        if wanted.stuck:
            self.add(f"{state}.stuck")
        if wanted.node:
            self.add(wanted.presentation.on_node, wanted.node)
        if wanted.since and state == "v":
            self.add(_CHANGED_SINCE, wanted.since)

    def __str__(self) -> str:
        return " AND ".join(self.terms)

    def add(self, form: str, *values: object) -> None:
        self.terms.append(self.bind(form, *values))

    def bind(self, form: str, *values: object) -> str:
        """Return `form` with a new parameter in the place of each value."""
        first = len(self.arguments) + 1
        self.arguments += values
        return form.format(*(f"${first + n}" for n in range(len(values))))

    def _add_label(self, term: Requirement) -> None:
        negation = "NOT " if term.operator in ("absent", "notin") else ""
        if term.operator in ("exists", "absent"):
            self.add(negation + "v.labels ? {}", term.key)
        elif term.operator in ("in", "notin"):
            pairs = [json.dumps({term.key: value}) for value in term.values]
            self.add(negation + "v.labels @> ANY({}::jsonb[])", pairs)
        else:
            number = "substring(v.labels ->> {} FROM '^[0-9]+$')::numeric"
            self.add(f"{number} {term.operator} {{}}", term.key, int(term.values[0]))


async def check_schema(connection: Connection) -> None:
    if not await connection.value("SELECT to_regnamespace('reconciler') IS NOT NULL"):
        raise SetupError(
            f"{connection.url.place} has no schema `reconciler`; is it the database of `run`?"
        )
    if not await connection.value(_IS_CURRENT):
        raise SetupError(
            f"the schema at {connection.url.place} is older than this program; "
            "upgrade the controller, or run `reconciler migrate`"
        )


async def objects(connection: Connection, wanted: Filter) -> tuple[list[ViewRow], str]:
    """Return the rows, and a cursor from which `transitions_since` misses nothing."""
    where = Conditions(wanted, "v")
    if not wanted.deleted:
        where.add("v.deleted_at IS NULL")
    query = f"SELECT * FROM {wanted.view} AS v WHERE {where}"
    order = "cluster, namespace, name, created_at, deleted_at"
    return await _with_cursor(connection, query, order, where.arguments)


async def namesakes(connection: Connection, wanted: Filter) -> list[ViewRow]:
    """Return the objects that have had a name, the newest first."""
    rows, _ = await objects(connection, wanted)
    now = utcnow()
    return sorted(rows, key=lambda row: (row["created_at"], row["deleted_at"] or now), reverse=True)


async def transitions_since(
    connection: Connection, wanted: Filter, cursor: str
) -> tuple[list[ViewRow], str]:
    """Return each new transition, laid over its object's present row, and the next cursor."""
    where = Conditions(wanted, "t")
    where.add(_SINCE, cursor)
    query = f"""
        SELECT v.*, t.id, t.at, {", ".join(f"t.{column} AS then_{column}" for column in _THEN)}
        FROM reconciler.transitions AS t JOIN {wanted.view} AS v USING (cluster, uid)
        WHERE {where}"""
    rows, cursor = await _with_cursor(connection, query, "id", where.arguments)
    for row in rows:
        then = {column: row.pop(f"then_{column}") for column in _THEN}
        row |= {column: value for column, value in then.items() if column in row}
    return rows, cursor


async def listen(connection: Connection, wake: Callable[[], None]) -> None:
    if not await connection.value("SELECT pg_is_in_recovery()"):  # a replica can't listen
        await connection.listen("reconciler", wake)


_MAY_READ_LOGS = "SELECT has_table_privilege('reconciler.failure_logs', 'SELECT')"
_EXCERPTS = "SELECT attempt, excerpt FROM reconciler.failure_logs WHERE cluster = $1 AND uid = $2"


async def history(connection: Connection, row: ViewRow, *, excerpts: bool = True) -> ViewRow:
    """Return a row with its `transitions` and `failures`, oldest first."""
    found = {}
    # Only the view of all runs gives a `kind`. It lacks the JobSets that a TrainJob owns.
    failures = "run_failures" if "kind" in row else "jobset_failures"
    for key, view, order in (
        ("transitions", "transitions", "id"),
        ("failures", failures, "attempt"),
    ):
        query = f"SELECT * FROM reconciler.{view} WHERE cluster = $1 AND uid = $2 ORDER BY {order}"
        found[key] = list(map(plain, await connection.fetch(query, row["cluster"], row["uid"])))
    if excerpts and found["failures"] and await connection.value(_MAY_READ_LOGS):
        texts = dict(map(tuple, await connection.fetch(_EXCERPTS, row["cluster"], row["uid"])))
        for failure in found["failures"]:
            if failure["attempt"] in texts:
                failure["excerpt"] = texts[failure["attempt"]]
    return row | found


async def stale_writers(connection: Connection, wanted: Filter) -> list[ViewRow]:
    """Return the silent writers that rows depend on, leaving out those that were replaced."""
    titles = [kind.title for kind in wanted.kinds]
    rows = await connection.fetch(_STALE_WRITERS, titles, wanted.cluster, STALE_AFTER)
    return list(map(dict, rows))


async def _with_cursor(
    connection: Connection, query: str, order: str, arguments: Sequence[object]
) -> tuple[list[ViewRow], str]:
    found = await connection.fetch(_WITH_CURSOR.format(query=query, order=order), *arguments)
    return [plain(row) for row in found if row["uid"] is not None], found[0]["cursor"]


def plain(record: Any) -> ViewRow:
    """Return a record as a dict, with its JSON decoded."""
    row = dict(record)
    row.pop("cursor", None)
    for column in row.keys() & {"labels", "others"}:
        row[column] = json.loads(row[column])
    return row
