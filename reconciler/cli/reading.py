"""What `get` and `describe` have in common."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import click

from reconciler.cli import options
from reconciler.cli.output import warn
from reconciler.times import format_duration

if TYPE_CHECKING:
    from reconciler.store.connection import Connection
    from reconciler.store.queries import Filter

_KINDS = {"notebook": "Notebook", "nb": "Notebook", "jobset": "JobSet", "js": "JobSet"}

namespace = click.option("-n", "--namespace", type=options.NAMESPACE, help="Else all namespaces.")
all_namespaces = click.option(
    "-A", "--all-namespaces", is_flag=True, help="All namespaces, whatever -n says."
)
cluster_name = options.flag(
    "--cluster-name", "Else all clusters.", "cluster", type=options.CLUSTER_NAME
)


def parse_subject(subject: str, names: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """Read `notebook`, `notebooks.kubeflow.org` or `notebook/NAME`, as kubectl does."""
    word, _, name = subject.partition("/")
    word = word.lower().partition(".")[0]
    if not (kind := _KINDS.get(word) or _KINDS.get(word.removesuffix("s"))):
        raise click.UsageError(f"no kind {subject!r}; choose notebooks or jobsets")
    return kind, (name, *names) if name else names


@asynccontextmanager
async def connect(database_url: str | None, wanted: "Filter") -> AsyncIterator["Connection"]:
    """Open the database, and warn if nobody is keeping the rows that are wanted current."""
    from reconciler.store import queries
    from reconciler.store.connection import Connection
    from reconciler.store.url import parse_url

    async with Connection(parse_url(database_url), writable=False) as connection:
        await queries.check_schema(connection)
        for writer in await queries.stale_writers(connection, wanted):
            warn(
                f"rows may be stale: no heartbeat for {format_duration(writer['silence'])} from "
                f"the writer of `{writer['scope']}` in cluster {writer['cluster']}"
            )
        yield connection
