"""From events to rows, with no I/O and no clock. `run` and `explain` both go through here."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Generic, Protocol

from reconciler.engine.buffer import Entry, RowBuffer
from reconciler.model.objects import Change, LabelledObject, Object, Resource
from reconciler.model.rows import (
    DELETED,
    UNWATCHED,
    VANISHED,
    D,
    Record,
    Row,
    Stored,
    Value,
    Version,
)

_CATCH_UP_POLL = timedelta(seconds=2)

# Says whether the stream of the nth resource, for a namespace, has reached a resourceVersion, or
# has delivered all that came before a time. With no version, only the time can tell.
HasCaughtUp = Callable[[int, str, int | None, datetime], bool]


class Judgement(Value, Generic[D], frozen=True):
    row: Row[D]
    # When the evidence says that the verdict began to hold, if it does.
    began: datetime | None = None
    # When time alone may change it.
    recheck_at: datetime | None = None


class Tracker(Protocol[D]):
    """One kind's evidence and rules."""

    details: type[D]
    # What to watch: the kind itself, then what gives evidence about it.
    resources: Sequence[Resource[Any]]

    def admits(self, subject: LabelledObject) -> bool:
        """Say whether an object that the selector lets through is ours to record."""

    def observe(self, item: Object, gone: bool, now: datetime) -> str | None:
        """Note evidence, and return the UID of the object that it bears on."""

    def early_version(self, uid: str) -> Version:
        """Return the version of the evidence that came before a newly seen object itself."""

    def restore(self, row: Row[D], now: datetime) -> None:
        """Add what a stored row remembers to the evidence."""

    def judge(self, uid: str, previous: Row[D] | None, now: datetime) -> Judgement[D]: ...

    def close(self, row: Row[D], reason: str, at: datetime) -> Row[D]:
        """Return the row of an object that is gone."""

    def forget(self, uid: str) -> None: ...

    def expire(self, now: datetime) -> None:
        """Drop old evidence that no object has turned up for."""

    def tally(self, row: Row[D]) -> tuple[Hashable, ...]:
        """Return what gauges count a live row under: its namespace, its phase, and maybe more."""


@dataclass(slots=True)
class Removal:
    namespace: str
    name: str
    at: datetime
    # Why its row is closed, unless it turns out to exist.
    reason: str
    # False while only the API server can tell whether it is gone.
    certain: bool
    # Its row belongs to a scope that has stopped, so closing it falls to us.
    abandoned: bool = False


class Engine(Generic[D]):
    def __init__(self, tracker: Tracker[D], has_caught_up: HasCaughtUp = lambda *_: True) -> None:
        self._has_caught_up = has_caught_up
        self.tracker = tracker
        self.buffer = RowBuffer(tracker.tally)
        self.removals: dict[str, Removal] = {}
        # Has every object that we have seen.
        self.versions: dict[str, Version] = {}
        # Rows that another replica wrote, which may know more than we do; and since when.
        self._inherited: dict[str, datetime] = {}
        self._own = tracker.resources[0]
        self._slots = {resource.shape: slot for slot, resource in enumerate(tracker.resources)}

    def observe(self, change: Change, item: Object, now: datetime) -> str | None:
        """Take in one event, and return the UID that should be judged for it."""
        if isinstance(item, LabelledObject) and isinstance(item, self._own.shape):
            uid = self._observe_own(change, item, now)
            if change is Change.VANISHED:  # we know no more of it than we did
                return uid
        else:
            uid = self.tracker.observe(item, change is not Change.SEEN, now)
        if uid:
            version = list(self.versions.get(uid) or (0, *self.tracker.early_version(uid)))
            slot = self._slots[type(item)]
            version[slot] = max(version[slot], item.metadata.version)
            self.versions[uid] = tuple(version)
        return uid

    def recall(self, stored: Stored[D], now: datetime, *, first: bool = False) -> bool:
        """Take in a stored row, and return whether it was news."""
        row = stored.record.row
        seen = self.versions.get(row.uid)
        if not self.buffer.rebase(stored):
            return False
        if removal := self.removals.get(row.uid):
            removal.abandoned = False  # someone has written it since
        elif seen is None:
            self.removals[row.uid] = Removal(row.namespace, row.name, now, VANISHED, False)
        theirs = stored.record.version
        reached = (self._has_caught_up(i, row.namespace, v, now) for i, v in enumerate(theirs))
        if row.has_ended or not (first and all(reached)):
            self._inherited[row.uid] = now
        elif seen and len(seen) == len(theirs):  # we lack only what was deleted before our lists
            self.versions[row.uid] = tuple(map(max, seen, theirs))
        return True

    def close_abandoned(self, stored: Stored[D], now: datetime) -> None:
        row = stored.record.row
        self.buffer.rebase(stored)
        if row.uid not in self.versions:
            self.removals[row.uid] = Removal(
                row.namespace, row.name, now, UNWATCHED, certain=True, abandoned=True
            )

    def judge(self, uid: str, now: datetime, heard_at: float | None = None) -> datetime | None:
        """Bring an object's entry in the ledger up to date, and return when to look again."""
        entry = self.buffer.entries.get(uid)
        removal = self.removals.get(uid)
        if entry and removal and _is_anothers(entry, removal):
            self.forget(uid)
            return None
        if entry and entry.stored and uid in self._inherited:
            theirs = entry.stored.record
            if removal and removal.reason == VANISHED and self._missed_its_end(theirs):
                self._forget_evidence(uid)  # the row knows better, and no more will come
            elif self._is_behind(theirs, removal):
                return now + _CATCH_UP_POLL
            self._inherited.pop(uid, None)
        version = self.versions.get(uid)
        previous = entry.record.row if entry else None
        if version is not None:
            if entry and entry.unread:
                self.tracker.restore(entry.unread, now)
            verdict = self.tracker.judge(uid, previous, removal.at if removal else now)
        elif previous and removal:
            verdict = Judgement(previous)
        else:
            return None
        if removal:
            verdict = Judgement(self._close(verdict.row, entry, removal))
        self.buffer.put(verdict.row, now, verdict.began, version or (), heard_at)
        return verdict.recheck_at

    def is_settled(self, uid: str) -> bool:
        """Say whether the database has the end of an object that is gone."""
        entry = self.buffer.entries.get(uid)
        closed = entry and entry.stored and entry.stored.record.row.deleted_at
        return bool(closed) and uid not in self.buffer.dirty

    def forget(self, uid: str) -> None:
        self.buffer.forget(uid)
        self.removals.pop(uid, None)
        self._forget_evidence(uid)

    def _forget_evidence(self, uid: str) -> None:
        self._inherited.pop(uid, None)
        if self.versions.pop(uid, None) is not None:
            self.tracker.forget(uid)

    def _observe_own(self, change: Change, item: LabelledObject, now: datetime) -> str | None:
        meta = item.metadata
        admitted = self.tracker.admits(item)
        if change is Change.SEEN and admitted:
            self.removals.pop(meta.uid, None)
            return self.tracker.observe(item, False, now)
        if not admitted and (meta.uid not in self.versions or meta.uid in self.removals):
            return None
        if change is Change.SEEN:
            reason, certain = UNWATCHED, True
        else:
            reason = DELETED if change is Change.DELETED else VANISHED
            certain = not self._own.label_selector
        self.removals[meta.uid] = Removal(meta.namespace, meta.name, now, reason, certain)
        return self.tracker.observe(item, True, now)

    def _missed_its_end(self, theirs: Record[D]) -> bool:
        ours = self.versions.get(theirs.row.uid)
        return ours is not None and (theirs.row.has_ended or ours[:1] < theirs.version[:1])

    def _is_behind(self, theirs: Record[D], removal: Removal | None) -> bool:
        """Replaying what the last leader already wrote would double its transitions."""
        row = theirs.row
        # If we have never seen the object, it may yet come.
        ours, since = self.versions.get(row.uid, (0,)), self._inherited[row.uid]
        if row.has_ended and not removal:
            return not self._has_caught_up(0, row.namespace, None, since)
        return any(
            seen < needed and not self._has_caught_up(slot, row.namespace, needed, since)
            for slot, (seen, needed) in enumerate(zip(ours, theirs.version, strict=False))
        )

    def _close(self, row: Row[D], entry: Entry[D] | None, removal: Removal) -> Row[D]:
        before = entry.record.row if entry else row
        if before.deleted_at is None:
            return self.tracker.close(row, removal.reason, removal.at)
        # It was closed before, maybe by another replica, and the first account stands.
        reason = before.reason if before.reason in (DELETED, VANISHED) else removal.reason
        return self.tracker.close(row, reason, before.deleted_at)


def _is_anothers(entry: Entry[D], removal: Removal) -> bool:
    """An object that only left our sight is no longer ours to close once another has claimed it."""
    claimed = entry.stored is not None and not entry.stored.ours and not removal.abandoned
    return claimed and removal.reason == UNWATCHED
