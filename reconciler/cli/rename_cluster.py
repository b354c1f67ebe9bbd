"""`reconciler rename-cluster`."""

import asyncio

import click

from reconciler.cli import options
from reconciler.util.text import plural, printable


@click.command("rename-cluster")
@click.argument("old", type=options.CLUSTER_NAME)
@click.argument("new", type=options.CLUSTER_NAME)
@options.database_url
def rename_cluster(old: str, new: str, database_url: str | None) -> None:
    """Move a cluster's rows to a new name. Stop its controllers first."""
    count = asyncio.run(_rename(database_url, old, new))
    click.echo(printable(f"Moved {plural(count, 'object')}; start with --cluster-name {new}."))


async def _rename(url: str | None, old: str, new: str) -> int:
    from reconciler.store import clusters, schema
    from reconciler.store.connection import Connection
    from reconciler.store.url import parse_url

    async with Connection(parse_url(url)) as connection:
        await schema.migrate(connection)
        return await clusters.rename(connection, old, new)
