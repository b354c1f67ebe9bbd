"""Reads the public views, and nothing else, so a read-only role is enough."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from reconciler.model.kinds import RUNS_VIEW, Kind, Presentation, ViewRow
from reconciler.model.selectors import Requirement
from reconciler.reading import cursors
from reconciler.reading.cursors import Cursor
from reconciler.reading.snapshots import snapshot
from reconciler.store.connection import Connection, SetupError
from reconciler.util.times import utcnow

# A writer counts as silent once it has missed three heartbeats.
STALE_AFTER = timedelta(seconds=90)

_CHANGED_SINCE = """
EXISTS (SELECT FROM reconciler.transitions AS t
        WHERE (t.cluster, t.uid) = (v.cluster, v.uid) AND t.at >= {0})
"""
# A reader may not see the table of migrations, so we look for the newest thing that we need.
_IS_CURRENT = """
SELECT EXISTS (SELECT FROM pg_proc
               WHERE pronamespace = to_regnamespace('reconciler') AND proname = 'is_settled')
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
    # False keeps those that aren't, and None keeps both.
    stuck: bool | None = None
    failed: bool | None = None
    causes: Sequence[str] = ()
    node: str | None = None
    # Only objects whose state has changed since this time.
    since: datetime | None = None

    @property
    def is_narrowed(self) -> bool:
        chosen = (self.selector, self.phase, self.stuck, self.failed, self.causes, self.node)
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

    def __init__(
        self, wanted: Filter | None = None, state: str = "v", arguments: list[object] | None = None
    ) -> None:
        """`state` is the alias of the row whose phase and cause count: `v`, or a transition.

        Clauses that are parts of one query share their `arguments`.
        """
        self.arguments = [] if arguments is None else arguments
        self.terms = ["true"]
        if wanted:
            self._add_filter(wanted, state)

    def _add_filter(self, wanted: Filter, state: str) -> None:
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
        if wanted.phase:
            self.add(f"lower({state}.phase) = lower({{}})", wanted.phase)
        if wanted.causes:
            self.add(f"lower({state}.cause) = ANY({{}})", [each.lower() for each in wanted.causes])
        if wanted.failed is not None:
            failed_phases = wanted.presentation.failed_phases
            self.add(f"({state}.phase = ANY({{}})) = {{}}", failed_phases, wanted.failed)
        if wanted.stuck is not None:
            self.add(f"{state}.stuck IS {'TRUE' if wanted.stuck else 'NOT TRUE'}")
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


async def objects(connection: Connection, wanted: Filter) -> tuple[list[ViewRow], Cursor]:
    """Return the rows, and a cursor from which the feed gives all that happens to them next."""
    where = Conditions(wanted, "v")
    if not wanted.deleted:
        where.add("v.deleted_at IS NULL")
    order = "cluster, namespace, name, created_at, deleted_at"
    query = f"SELECT * FROM {wanted.view} AS v WHERE {where} ORDER BY {order}"
    async with snapshot(connection, settings=""):
        now = await cursors.present(connection)
        rows = await connection.fetch(query, *where.arguments)
    return list(map(plain, rows)), now.after_all()


async def namesakes(connection: Connection, wanted: Filter) -> list[ViewRow]:
    """Return the objects that have had a name, the newest first."""
    rows, _ = await objects(connection, wanted)
    now = utcnow()
    return sorted(rows, key=lambda row: (row["created_at"], row["deleted_at"] or now), reverse=True)


async def listen(connection: Connection, wake: Callable[[], None]) -> None:
    if not await connection.value("SELECT pg_is_in_recovery()"):  # a replica can't listen
        await connection.listen("reconciler", wake)


_MAY_READ_LOGS = "SELECT has_table_privilege('reconciler.failure_logs', 'SELECT')"
_EXCERPTS = """
SELECT attempt, excerpt FROM reconciler.failure_logs
WHERE cluster = $1 AND uid = $2 AND attempt >= $3
"""


async def history(
    connection: Connection, row: ViewRow, *, excerpts: bool = True, most: int | None = None
) -> ViewRow:
    """Return a row with its `transitions` and `failures`, oldest first.

    With `most`, only the newest of each are given, and `omitted` counts any others.
    """
    found: ViewRow = {}
    # Only the view of all runs gives a `kind`. It lacks the JobSets that a TrainJob owns.
    failures = "run_failures" if "kind" in row else "jobset_failures"
    for key, view, order in (
        ("transitions", "transitions", "id"),
        ("failures", failures, "attempt"),
    ):
        own = f"FROM reconciler.{view} WHERE cluster = $1 AND uid = $2"
        # The offset keeps the planner from searching the whole history in the order of its ids.
        query = f"SELECT * FROM (SELECT * {own} OFFSET 0) AS own ORDER BY {order} DESC LIMIT $3"
        newest = await connection.fetch(query, row["cluster"], row["uid"], most)
        found[key] = list(map(plain, reversed(newest)))
        if len(newest) == most:
            count = await connection.value(f"SELECT count(*) {own}", row["cluster"], row["uid"])
            if count > most:
                found.setdefault("omitted", {})[key] = count - most
    if excerpts and found["failures"] and await connection.value(_MAY_READ_LOGS):
        first = found["failures"][0]["attempt"]
        stored = await connection.fetch(_EXCERPTS, row["cluster"], row["uid"], first)
        texts = dict(map(tuple, stored))
        for failure in found["failures"]:
            if failure["attempt"] in texts:
                failure["excerpt"] = texts[failure["attempt"]]
    return row | found


async def stale_writers(connection: Connection, wanted: Filter) -> list[ViewRow]:
    """Return the silent writers that rows depend on, leaving out those that were replaced."""
    titles = [kind.title for kind in wanted.kinds]
    rows = await connection.fetch(_STALE_WRITERS, titles, wanted.cluster, STALE_AFTER)
    return list(map(dict, rows))


def plain(record: Any) -> ViewRow:
    """Return a record as a dict, with its JSON decoded."""
    row = dict(record)
    for column in row.keys() & {"labels", "others"}:
        row[column] = json.loads(row[column])
    return row
