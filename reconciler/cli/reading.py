"""What the commands that tell of objects have in common."""

from collections.abc import AsyncIterator, Set
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import click

from reconciler.cli import options
from reconciler.cli.output import warn
from reconciler.kinds import KINDS
from reconciler.model.kinds import Kind
from reconciler.reading import telling
from reconciler.util.times import format_duration

if TYPE_CHECKING:
    from reconciler.reading.queries import Filter
    from reconciler.store.connection import Connection

Kinds = tuple[Kind[Any], ...]

PLURALS = ("runs", *(kind.resource.plural for kind in KINDS))

namespace = click.option("-n", "--namespace", type=options.NAMESPACE, help="Else all namespaces.")
all_namespaces = click.option(
    "-A", "--all-namespaces", is_flag=True, help="All namespaces, whatever -n says."
)
whole_history = click.option(
    "--all", "whole", is_flag=True, help="Show every transition and failed attempt."
)
cluster_name = options.flag(
    "--cluster-name", "Else all clusters.", "cluster", type=options.CLUSTER_NAME
)


def kinds_named(subject: str) -> Kinds | None:
    """Read `notebook`, `notebooks.kubeflow.org` or `notebook/NAME`, as kubectl does, or `runs`."""
    return telling.kinds_named(KINDS, subject.partition("/")[0]) or None


def parse_subject(subject: str, names: tuple[str, ...]) -> tuple[Kinds, tuple[str, ...]]:
    name = subject.partition("/")[2]
    if not (kinds := kinds_named(subject)):
        known = ", ".join(PLURALS)
        raise click.UsageError(f"no kind {subject!r}; choose from {known}")
    return kinds, tuple(each.rpartition("/")[2] for each in (name, *names) if each)


@asynccontextmanager
async def connect(database_url: str | None) -> AsyncIterator["Connection"]:
    from reconciler.reading import queries
    from reconciler.store.connection import Connection
    from reconciler.store.url import parse_url

    async with Connection(parse_url(database_url), writable=False) as connection:
        await queries.check_schema(connection)
        yield connection


async def warn_if_stale(
    connection: "Connection", wanted: "Filter", known: Set[tuple[str, str]] = frozenset()
) -> Set[tuple[str, str]]:
    """Warn of each silent writer that isn't `known` to be, and return all that are silent."""
    from reconciler.reading import queries

    stale = {(w["cluster"], w["scope"]): w for w in await queries.stale_writers(connection, wanted)}
    for cluster, scope in sorted(stale.keys() - known):
        silence = format_duration(stale[cluster, scope]["silence"])
        warn(
            f"rows may be stale: no heartbeat for {silence} "
            f"from the writer of `{scope}` in cluster {cluster}"
        )
    return stale.keys()
