"""`reconciler get nodes`."""

from collections.abc import Callable, Iterator, Sequence
from datetime import datetime, timedelta

import click
import msgspec

from reconciler.cli import subjects
from reconciler.cli.output import Table, as_json
from reconciler.cli.staleness import warn_if_stale
from reconciler.reading.filters import Filter
from reconciler.reading.pool import connect
from reconciler.reading.report.bad_nodes import NodeRecord
from reconciler.reading.report.nodes import USUAL_PERIOD, cordon_command, nodes
from reconciler.reading.report.periods import Coverage
from reconciler.util.errors import ReconcilerError
from reconciler.util.text import printable
from reconciler.util.times import format_time, utcnow

WORDS = ("node", "nodes", "no")


async def get_nodes(
    database_url: str | None,
    cluster: str | None,
    names: Sequence[str],
    since: datetime | None,
    output: str,
) -> None:
    now = utcnow()
    # A cluster's clock may be ahead of ours.
    coverage = Coverage(since or now - USUAL_PERIOD, now + timedelta(hours=1), cluster)
    async with connect(database_url) as connection:
        await warn_if_stale(connection, Filter(subjects.kinds_named("runs") or (), cluster))
        records = [r for r in await nodes(connection, coverage) if not names or r.node in names]
    if output == "json":
        click.echo(as_json(msgspec.to_builtins(records)))
    elif records:
        click.echo("\n".join([*node_table(records), *advice(records)]))
    elif not names:
        click.echo(f"No run has had a pod on a node since {format_time(coverage.since)}.", err=True)
    if missing := set(names) - {record.node for record in records}:
        raise ReconcilerError(
            f"no run has had a pod on {min(missing)} since {format_time(coverage.since)}"
        )


def node_table(records: Sequence[NodeRecord], indent: str = "") -> list[str]:
    columns: dict[str, Callable[[NodeRecord], object]] = {
        "CLUSTER": lambda record: record.cluster,
        "NODE": lambda record: record.node,
        "ATTEMPTS": lambda record: record.attempts,
        "CULPRIT": lambda record: record.culprit,
        "SYSTEM": lambda record: record.system,
        "RUNS": lambda record: record.runs,
        "LAST-CAUSE": lambda record: record.last_cause,
        "LAST-FAILED": lambda record: record.last_failed_at and format_time(record.last_failed_at),
        "SUSPECT": lambda record: "yes" if record.suspect else "no",
    }
    if len({record.cluster for record in records}) < 2:
        del columns["CLUSTER"]
    rows = ([read(record) for read in columns.values()] for record in records)
    return Table(list(columns), indent).lines(rows)


def advice(records: Sequence[NodeRecord]) -> Iterator[str]:
    for record in records:
        if record.suspect:
            yield ""
            yield printable(
                f"{record.node} is suspect: {record.evidence}. To keep new pods off it:"
            )
            yield printable(f"  {cordon_command(record)}")
