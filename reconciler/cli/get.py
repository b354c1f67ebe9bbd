"""`reconciler get`."""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from reconciler.cli import options, reading
from reconciler.cli.output import Table, age, as_json, reader_has_left, warn
from reconciler.model.selectors import parse_selector
from reconciler.util.errors import ReconcilerError

if TYPE_CHECKING:
    from reconciler.reading.queries import Filter
    from reconciler.store.connection import Connection

_Column = Callable[[dict[str, Any]], object]
_Show = Callable[[list[dict[str, Any]]], None]

# NOTIFY only wakes us sooner. It doesn't pass through PgBouncer, and is lost with a connection.
_POLL_SECONDS = 2
_PHASES = {
    "Notebook": "creating pulling waiting running failed terminating stopped deleted",
    "JobSet": "Queued Initializing Running Success RetryableFailure PermanentFailure Aborted",
}
_DERIVED: dict[str, _Column] = {
    "restarts": lambda row: f"{row['restarts_charged']}/{row['max_restarts']}",
    "since": lambda row: age(row.get("at") or row["since"]),
    "age": lambda row: age(row["created_at"]),
    "deleted": lambda row: row["deleted_at"] and age(row["deleted_at"]),
}
_USUAL = {"Notebook": "", "JobSet": "attempt restarts"}
_WIDE = {"Notebook": "node", "JobSet": "pods primary_pod"}


@click.command()
@click.argument("kind", metavar="notebooks|jobsets")
@click.argument("names", nargs=-1)
@reading.namespace
@reading.all_namespaces
@click.option("-l", "--selector", type=options.SELECTOR, default="", help="A label selector.")
@click.option("--phase", help="Only this phase.")
@click.option("--deleted", is_flag=True, help="Also objects that have left the cluster.")
@click.option("-w", "--watch", is_flag=True, help="Then print each transition as it is committed.")
@click.option("-o", "--output", type=click.Choice(["table", "wide", "json"]), default="table")
@reading.cluster_name
@options.database_url
def get(
    kind: str,
    names: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    selector: str,
    phase: str | None,
    deleted: bool,
    watch: bool,
    output: str,
    cluster: str | None,
    database_url: str | None,
) -> None:
    """List Notebooks or JobSets, from PostgreSQL."""
    from reconciler.reading.queries import Filter

    kind, names = reading.parse_subject(kind, names)
    namespace = None if all_namespaces else namespace
    if phase and phase.lower() not in _PHASES[kind].lower().split():
        raise click.UsageError(f"no phase {phase!r}; choose from: {_PHASES[kind]}")
    deleted |= (phase or "").lower() in ("deleted", "aborted")
    wanted = Filter(kind, cluster, namespace, names, parse_selector(selector), phase, deleted)
    asyncio.run(_get(database_url, wanted, output, watch))


async def _get(database_url: str | None, wanted: "Filter", output: str, watch: bool) -> None:
    from reconciler.reading import queries

    async with reading.connect(database_url) as connection:
        stale = await reading.warn_if_stale(connection, wanted)
        rows, cursor = await queries.objects(connection, wanted)
        show = _printer(wanted, output, watch, len({row["cluster"] for row in rows}) > 1)
        if rows or watch or output == "json":
            show(rows)
        elif not wanted.names:
            click.echo(f"No {wanted.kind}s found.", err=True)
        if watch:
            await _watch(connection, wanted, cursor, show, stale)
        elif missing := set(wanted.names) - {row["name"] for row in rows}:
            hint = " fits the filters" if wanted.phase or wanted.selector else "; try --deleted"
            raise ReconcilerError(f"no {wanted.kind} named {min(missing)}{hint}")


async def _watch(
    connection: "Connection",
    wanted: "Filter",
    cursor: str,
    show: _Show,
    stale: Set[tuple[str, str]],
) -> None:
    from reconciler.reading import queries
    from reconciler.store.connection import UnavailableError

    wake, away = asyncio.Event(), False
    while not reader_has_left():
        wake.clear()
        try:
            await queries.listen(connection, wake.set)
            rows, cursor = await queries.transitions_since(connection, wanted, cursor)
            show(rows)
            stale, away = await reading.warn_if_stale(connection, wanted, stale), False
        except UnavailableError as error:
            if not away:
                warn(f"{error}; will go on from here when it is back")
            away = True
        with suppress(TimeoutError):
            await asyncio.wait_for(wake.wait(), _POLL_SECONDS)


def _printer(wanted: "Filter", output: str, watch: bool, many_clusters: bool) -> _Show:
    names = [
        *(["cluster"] if many_clusters else []),
        *([] if wanted.namespace else ["namespace"]),
        *f"name phase reason {_USUAL[wanted.kind]} since age".split(),
        *(["deleted"] if wanted.deleted else []),
    ]
    if output == "wide":
        names += f"gpus created_by {_WIDE[wanted.kind]} image message".split()
    table = Table([name.upper().replace("_", "-") for name in names])

    def show(rows: list[dict[str, Any]]) -> None:
        if output == "json":
            lines = [as_json(row, None) for row in rows] if watch else [as_json(rows)]
        else:
            lines = table.lines(
                [_DERIVED[name](row) if name in _DERIVED else row[name] for name in names]
                for row in rows
            )
        if lines:
            click.echo("\n".join(lines))

    return show
