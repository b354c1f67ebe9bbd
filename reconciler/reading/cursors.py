"""How far a reader of transitions has come, in a form that outlasts a dump and restore.

A lower id can be committed after a higher one, so a reader goes from snapshot to snapshot. But a
snapshot says nothing about restored transitions, whose `xid` is another server's. Those are the
backlog. Nothing is ever added to it, so it is read first, in the order of its ids.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import msgspec
from msgspec.structs import replace

from reconciler.store.connection import Connection, UnavailableError
from reconciler.util.errors import ReconcilerError

_Number = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

_PRESENT = """
SELECT began_at, last_id, is_restored, pg_current_snapshot()::text AS snapshot, clock_timestamp(),
       coalesce(newest.id, 0) AS id, coalesce(newest.xid::text::int8, 0) AS xid
FROM reconciler.history_origin LEFT JOIN (
    SELECT id, xid FROM reconciler.transitions ORDER BY id DESC LIMIT 1) AS newest ON true
"""
_BEGAN_AT = "SELECT began_at FROM reconciler.history_origin"
_XID_OF = "SELECT xid::text::int8 FROM reconciler.transitions WHERE id = $1"


class UndoneError(ReconcilerError):
    """The database lacks transitions that the cursor has passed, and may use their ids again."""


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


class Progress(msgspec.Struct, frozen=True, array_like=True):
    """Which of one server's transitions have been given."""

    # All that was committed by then has been given.
    done: Snapshot = Snapshot()
    # Of what was committed by this later time, all has been given up to this transition.
    doing: Snapshot | None = None
    xid: _Number = 0
    id: _Number = 0


class Backlog(msgspec.Struct, frozen=True, array_like=True):
    """Which of the restored transitions have been given."""

    # All have been given up to this id.
    after_id: _Number = 0
    # Of the later ones up to this id, the former server gave those that `given` covers.
    given_to_id: _Number = 0
    given: Progress = Progress()


class Landmark(msgspec.Struct, frozen=True, array_like=True):
    """The newest transition at some time. A database that has it has the same history up to it."""

    id: _Number = 0
    xid: _Number = 0


class Cursor(Progress, frozen=True, array_like=True):
    # This says which server the progress is about. Cursors of version 0.1 end before it.
    began_at: datetime | None = None
    backlog: Backlog = Backlog()
    landmark: Landmark = Landmark()
    # When the snapshot `doing` was taken.
    doing_at: Annotated[datetime, msgspec.Meta(tz=True)] | None = None


@dataclass(frozen=True)
class Present:
    snapshot: Snapshot
    time: datetime
    # When this server took the history over, by a restore or a migration, and its last id then.
    began_at: datetime
    backlog_end: int
    is_restored: bool
    landmark: Landmark

    def at_oldest(self) -> Cursor:
        return Cursor(began_at=self.began_at, landmark=self.landmark)

    def after_backlog(self) -> Cursor:
        return replace(self.at_oldest(), backlog=Backlog(after_id=self.backlog_end))

    def after_all(self) -> Cursor:
        return replace(self.after_backlog(), done=self.snapshot)


async def present(connection: Connection) -> Present:
    [row] = await connection.fetch(_PRESENT)
    xmin, xmax, running = row["snapshot"].split(":")
    return Present(
        snapshot=Snapshot(int(xmin), int(xmax), tuple(map(int, filter(None, running.split(","))))),
        time=row["clock_timestamp"],
        began_at=row["began_at"],
        backlog_end=row["last_id"],
        is_restored=row["is_restored"],
        landmark=Landmark(id=row["id"], xid=row["xid"]),
    )


async def check_not_restored_since(connection: Connection, now: Present) -> None:
    if await connection.value(_BEGAN_AT) != now.began_at:
        raise UnavailableError("the database was restored while it was being read")


async def resume(connection: Connection, cursor: Cursor, now: Present) -> Cursor:
    """Return the cursor as it stands in the present database, or raise `UndoneError`."""
    stored_xid = await connection.value(_XID_OF, cursor.landmark.id)
    is_ahead = (cursor.doing or cursor.done).xmax > now.snapshot.xmax
    progress = Progress(done=cursor.done, doing=cursor.doing, xid=cursor.xid, id=cursor.id)
    if cursor.began_at == now.began_at:
        # Retention may have removed the landmark. Another in its place means that a failover or a
        # physical backup has taken this server back.
        if not is_ahead and stored_xid in (None, cursor.landmark.xid):
            return replace(cursor, landmark=now.landmark)
    elif cursor.began_at is None:
        if not is_ahead and not now.is_restored:
            backlog = Backlog(given_to_id=now.backlog_end, given=progress)
            return replace(now.at_oldest(), backlog=backlog)
    elif (stored_xid or 0) == cursor.landmark.xid:
        backlog = cursor.backlog
        if cursor.xid or cursor.done != Snapshot():  # else it was still in an earlier backlog
            backlog = replace(backlog, given_to_id=cursor.landmark.id, given=progress)
        return replace(now.at_oldest(), backlog=backlog)
    raise UndoneError("the database has been restored to an earlier time")
