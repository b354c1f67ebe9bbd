"""Warns that the rows on show may be out of date."""

from collections.abc import Set

from reconciler.cli.output import warn
from reconciler.reading.filters import Filter
from reconciler.reading.writers import stale_writers
from reconciler.store.connection import Connection
from reconciler.util.times import format_duration


async def warn_if_stale(
    connection: Connection, wanted: Filter, known: Set[tuple[str, str]] = frozenset()
) -> Set[tuple[str, str]]:
    """Warn of each silent writer that isn't `known` to be, and return all that are silent."""
    stale = {(w["cluster"], w["scope"]): w for w in await stale_writers(connection, wanted)}
    for cluster, scope in sorted(stale.keys() - known):
        silence = format_duration(stale[cluster, scope]["silence"])
        warn(
            f"rows may be stale: no heartbeat for {silence} "
            f"from the writer of `{scope}` in cluster {cluster}"
        )
    return stale.keys()
