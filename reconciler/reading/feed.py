"""Every committed transition exactly once, a page at a time."""

from collections.abc import Collection
from typing import Annotated

import msgspec

from reconciler.model.kinds import ViewRow
from reconciler.reading import places
from reconciler.reading.places import Place
from reconciler.reading.queries import Filter
from reconciler.store.connection import Connection

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

# A lower id can be committed after a higher one, so pages are cut from between two snapshots.
# What lies between them never changes. One object's writes follow each other, so the order of
# their transactions is the order of its transitions.
_PAGE = """
SELECT * FROM reconciler.transitions AS t
WHERE xid >= greatest(pg_snapshot_xmin($1::text::pg_snapshot), $3::text::xid8)
    AND xid < pg_snapshot_xmax($2::text::pg_snapshot)
    AND NOT pg_visible_in_snapshot(xid, $1::text::pg_snapshot)
    AND pg_visible_in_snapshot(xid, $2::text::pg_snapshot)
    AND (xid > $3::text::xid8 OR id > $4)
    AND cluster = coalesce($5, cluster) AND namespace = coalesce($6, namespace) AND kind = ANY($7)
    AND {allowed}
ORDER BY xid, id LIMIT {limit:d}
"""


class Snapshot(msgspec.Struct, frozen=True, array_like=True):
    """Which transactions had ended at some time. The default is before the first."""

    xmin: _Number = 1
    xmax: _Number = 1
    running: tuple[_Number, ...] = ()

    def __post_init__(self) -> None:
        bounds = [1, self.xmin, *self.running, self.xmax]
        if bounds != sorted(bounds) or self.xmax in self.running:
            raise ValueError("not a snapshot")

    def __str__(self) -> str:
        return f"{self.xmin}:{self.xmax}:{','.join(map(str, self.running))}"


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    # All that was committed by then has been given.
    done: Snapshot = Snapshot()
    # Of what was committed by this later time, all has been given up to this transition.
    doing: Snapshot | None = None
    xid: _Number = 0
    id: _Number = 0


async def present(connection: Connection) -> Snapshot:
    xmin, xmax, running = (await connection.value("SELECT pg_current_snapshot()::text")).split(":")
    return Snapshot(int(xmin), int(xmax), tuple(int(xid) for xid in running.split(",") if xid))


async def page(
    connection: Connection,
    wanted: Filter,
    allowed: Collection[Place] | None,
    cursor: Cursor,
    now: Snapshot,
    limit: int,
) -> tuple[list[ViewRow], Cursor]:
    """`now` must be taken before `allowed` is, or a new place's first rows could be passed over."""
    until = cursor.doing or now
    arguments: list[object] = [str(cursor.done), str(until), str(cursor.xid), cursor.id]
    arguments += [wanted.cluster, wanted.namespace, [kind.title for kind in wanted.kinds]]
    form, values = ("true", []) if allowed is None else places.condition(allowed, "t")
    term = form.format(*(f"${len(arguments) + n + 1}" for n in range(len(values))))
    query = _PAGE.format(allowed=term, limit=limit + 1)
    rows = list(map(dict, await connection.fetch(query, *arguments, *values)))
    if len(rows) <= limit:
        return rows, Cursor(until)
    last = rows[limit - 1]
    return rows[:limit], Cursor(cursor.done, until, int(last["xid"]), last["id"])
