"""`reconciler describe`."""

import asyncio

import click

from reconciler.cli import options, subjects
from reconciler.cli.output import Table, as_json
from reconciler.cli.staleness import warn_if_stale
from reconciler.cli.story import story
from reconciler.reading import objects
from reconciler.reading.filters import Filter
from reconciler.reading.pool import connect
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import format_time, utcnow

_NAMESAKES_SHOWN = 10


@click.command(epilog=f"KIND is one of {', '.join(subjects.PLURALS)}.")
@click.argument("subject", metavar="KIND")
@click.argument("names", metavar="NAME", nargs=-1)
@options.namespace
@options.all_namespaces
@click.option("--uid", help="Which of several that have had this name. Else the newest.")
@click.option("-o", "--output", type=click.Choice(["text", "json"]), default="text")
@options.whole_history
@options.cluster_name
@options.database_url
def describe(
    subject: str,
    names: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    uid: str | None,
    output: str,
    whole: bool,
    cluster: str | None,
    database_url: str | None,
) -> None:
    """Tell one object's story, also after it has left the cluster."""
    kinds, names = subjects.parse_subject(subject, names)
    if len(names) != 1:
        raise click.UsageError(
            f"give one name: reconciler describe {subject.partition('/')[0]} NAME"
        )
    namespace = None if all_namespaces else namespace
    wanted = Filter(kinds, cluster=cluster, namespace=namespace, names=names, deleted=True)
    asyncio.run(_describe(database_url, wanted, uid, output, whole))


async def _describe(
    url: str | None, wanted: Filter, uid: str | None, output: str, whole: bool
) -> None:
    async with connect(url) as connection:
        await warn_if_stale(connection, wanted)
        rows = await objects.namesakes(connection, wanted)
        chosen = next((row for row in rows if uid in (None, row["uid"])), None)
        if chosen is None:
            where = f" in namespace {wanted.namespace}" if wanted.namespace else ""
            where += f" with UID {uid}" if uid else ""
            listing = f"reconciler get {wanted.title.lower()}s --deleted"
            raise ReconcilerError(
                f"no {wanted.title} named {wanted.names[0]}{where}; try `{listing}`"
            )
        item = await objects.history(connection, chosen)
    if output == "json":
        click.echo(as_json(item))
        return
    click.echo(story({"kind": wanted.title} | item, utcnow(), whole=whole))
    if others := [row for row in rows if row is not chosen]:
        click.echo(f"\n{len(others)} more had this name; choose one with --uid:")
        lines = Table(("UID", "CLUSTER", "NAMESPACE", "CREATED", "PHASE"), "  ").lines(
            (r["uid"], r["cluster"], r["namespace"], format_time(r["created_at"]), r["phase"])
            for r in others[:_NAMESAKES_SHOWN]
        )
        click.echo("\n".join(lines))
