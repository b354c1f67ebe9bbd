"""`reconciler get`."""

import asyncio
from collections.abc import Callable, Set
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from reconciler.cli import nodes, options, reading
from reconciler.cli.output import Table, age, as_json, reader_has_left, warn
from reconciler.model.kinds import Column
from reconciler.model.selectors import parse_selector
from reconciler.util.errors import ReconcilerError
from reconciler.util.text import number

if TYPE_CHECKING:
    from reconciler.reading.cursors import Cursor
    from reconciler.reading.feed import Page
    from reconciler.reading.queries import Filter
    from reconciler.store.connection import Connection

_Show = Callable[[list[dict[str, Any]]], None]

# NOTIFY only wakes us sooner. It doesn't pass through PgBouncer, and is lost with a connection.
_POLL_SECONDS = 2
_TRANSITIONS_A_PAGE = 500
_REASON = Column(
    "reason", read=lambda row: (row["cause"] or row["reason"]) + ",Stuck" * row["stuck"]
)
_GPUS_HELD = Column("gpus_held", read=lambda row: number(row["gpus_held"]))
_SINCE = Column("since", read=lambda row: age(row.get("at") or row["since"]))
_AGE = Column("age", read=lambda row: age(row["created_at"]))
_DELETED = Column("deleted", read=lambda row: row["deleted_at"] and age(row["deleted_at"]))


@click.command(epilog=f"KIND is one of {', '.join(reading.PLURALS)} and nodes.")
@click.argument("subject", metavar="KIND")
@click.argument("names", nargs=-1)
@reading.namespace
@reading.all_namespaces
@click.option("-l", "--selector", type=options.SELECTOR, default="", help="A label selector.")
@click.option("--phase", help="Only this phase.")
@click.option("--stuck", is_flag=True, help="Only those for which waiting is unlikely to help.")
@click.option("--failed", is_flag=True, help="Only those whose phase is a failure.")
@click.option("--cause", multiple=True, help="Only those with this cause, such as Unschedulable.")
@click.option("--node", help="Only notebooks on this node, or runs that had trouble on it.")
@click.option("--since", type=options.PAST, help="Only those whose state changed since, as in 2h.")
@click.option("--deleted", is_flag=True, help="Also objects that have left the cluster.")
@click.option("-w", "--watch", is_flag=True, help="Then print each transition as it is committed.")
@click.option("-o", "--output", type=click.Choice(["table", "wide", "json"]), default="table")
@reading.cluster_name
@options.database_url
def get(
    subject: str,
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
    **filters: Any,
) -> None:
    """List the objects of one kind, or all `runs`, from PostgreSQL."""
    from reconciler.reading.queries import Filter

    word, _, name = subject.partition("/")
    if word.lower() in nodes.WORDS:
        since = filters.pop("since")
        if namespace or selector or phase or deleted or watch or any(filters.values()):
            raise click.UsageError("`get nodes` takes only names, --since and -o")
        names = tuple(filter(None, (name, *names)))
        asyncio.run(nodes.get_nodes(database_url, cluster, names, since, output))
        return
    kinds, names = reading.parse_subject(subject, names)
    namespace = None if all_namespaces else namespace
    phases = kinds[0].presentation.phases
    if phase and phase.lower() not in map(str.lower, phases):
        raise click.UsageError(f"no phase {phase!r}; choose from: {' '.join(phases)}")
    deleted |= (phase or "").lower() in ("deleted", "aborted")
    terms = parse_selector(selector)
    wanted = Filter(
        kinds,
        cluster=cluster,
        namespace=namespace,
        names=names,
        selector=terms,
        phase=phase,
        deleted=deleted,
        stuck=filters["stuck"] or None,
        failed=filters["failed"] or None,
        causes=[cause for given in filters["cause"] for cause in given.split(",") if cause],
        node=filters["node"],
        since=filters["since"],
    )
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
            click.echo(f"No {wanted.title}s found.", err=True)
        if watch:
            await _watch(connection, wanted, cursor, show, stale)
        elif missing := set(wanted.names) - {row["name"] for row in rows}:
            hint = " fits the filters" if wanted.is_narrowed else "; try --deleted"
            raise ReconcilerError(f"no {wanted.title} named {min(missing)}{hint}")


async def _watch(
    connection: "Connection",
    wanted: "Filter",
    cursor: "Cursor",
    show: _Show,
    stale: Set[tuple[str, str]],
) -> None:
    from reconciler.reading import queries
    from reconciler.store.connection import SetupError, UnavailableError

    wake = asyncio.Event()
    away = False
    while not reader_has_left():
        wake.clear()
        try:
            await queries.listen(connection, wake.set)
            rows, cursor, has_more = await _next_page(connection, wanted, cursor)
            show(rows)
            if has_more:
                wake.set()
            stale = await reading.warn_if_stale(connection, wanted, stale)
            away = False
        except (UnavailableError, SetupError) as error:  # a restore begins by dropping the schema
            if not away:
                warn(f"{error}; will go on from here when it is back")
            away = True
        with suppress(TimeoutError):
            await asyncio.wait_for(wake.wait(), _POLL_SECONDS)


async def _next_page(connection: "Connection", wanted: "Filter", cursor: "Cursor") -> "Page":
    from reconciler.reading import cursors, feed, queries

    now = await cursors.present(connection)
    try:
        cursor = await cursors.resume(connection, cursor, now)
    except cursors.UndoneError as error:
        if cursor.began_at == now.began_at:  # nothing marks the point that it went back to
            warn(f"{error}; listing the objects again")
            rows, cursor = await queries.objects(connection, wanted)
            return feed.Page(rows, cursor, has_more=False)
        warn(f"{error}; going on with what has been written since")
        cursor = now.after_backlog()
    return await feed.page_with_objects(connection, wanted, cursor, now, _TRANSITIONS_A_PAGE)


def _printer(wanted: "Filter", output: str, watch: bool, many_clusters: bool) -> _Show:
    own = wanted.presentation.columns
    columns = [
        *([Column("cluster")] if many_clusters else []),
        *([] if wanted.namespace or wanted.kinds[0].cluster_scoped else [Column("namespace")]),
        *([Column("kind")] if wanted.kinds[1:] else []),
        *(Column("name"), Column("phase"), _REASON),
        *(column for column in own if not column.wide),
        *(_SINCE, _AGE),
        *([_DELETED] if wanted.deleted else []),
    ]
    if output == "wide":
        columns += [Column("gpus"), *([] if wanted.kinds[0].cluster_scoped else [_GPUS_HELD])]
        columns += map(Column, ("created_by", "team"))
        columns += (column for column in own if column.wide)
        columns += map(Column, ("image", "message"))
    table = Table([column.name.upper().replace("_", "-") for column in columns])

    def show(rows: list[dict[str, Any]]) -> None:
        if output == "json":
            lines = [as_json(row, None) for row in rows] if watch else [as_json(rows)]
        else:
            lines = table.lines(
                [column.read(row) if column.read else row[column.name] for column in columns]
                for row in rows
            )
        if lines:
            click.echo("\n".join(lines))

    return show
