"""`reconciler retire-cluster`."""

import asyncio

import click

from reconciler.cli import options
from reconciler.kinds import RECORDED_KINDS
from reconciler.util.text import plural, printable


@click.command("retire-cluster")
@click.argument("name", type=options.CLUSTER_NAME)
@options.database_url
def retire_cluster(name: str, database_url: str | None) -> None:
    """Close the rows of a cluster that is gone, and free its name. Its history stays."""
    count = asyncio.run(_retire(database_url, name))
    click.echo(printable(f"Closed {plural(count, 'row')}; another cluster may now use {name}."))


async def _retire(url: str | None, name: str) -> int:
    from reconciler.recording.clusters import retire
    from reconciler.store import schema
    from reconciler.store.connection import Connection
    from reconciler.store.url import parse_url

    async with Connection(parse_url(url)) as connection:
        await schema.migrate(connection)
        return await retire(connection, name, RECORDED_KINDS)
