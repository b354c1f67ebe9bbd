"""Turns one kind's events into rows. `run`, `explain` and the rule tests all go through here."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Generic

from reconciler.engine.buffer import Entry, RowBuffer
from reconciler.engine.takeover import HasCaughtUp, InheritedRows, saw_more_of_its_end
from reconciler.model.kinds import IsVisible, Judgement, Kind
from reconciler.model.objects import Change, LabelledObject, Object
from reconciler.model.rows import DELETED, UNWATCHED, VANISHED, D, Row, Stored, Version
from reconciler.settings import Settings

_CATCH_UP_POLL = timedelta(seconds=2)


@dataclass(slots=True)
class Removal:
    """An object has left our sight."""

    namespace: str
    name: str
    at: datetime
    # Its row is closed for this reason, unless the object turns out to exist.
    reason: str
    # This is false as long as only the API server can tell whether the object is gone.
    certain: bool
    # Its row belongs to a scope that has stopped, so it is ours to close.
    abandoned: bool = False


class Engine(Generic[D]):
    def __init__(
        self,
        kind: Kind[D],
        settings: Settings,
        is_visible: IsVisible = lambda _: True,
        has_caught_up: HasCaughtUp = lambda *_: True,
    ) -> None:
        self.kind = kind
        self.watches = kind.watches_for(settings)
        self.tracker = kind.tracker(settings, is_visible)
        self.buffer = RowBuffer(self.tracker.tally)
        self.removals: dict[str, Removal] = {}
        # Every object that we have seen has a version here.
        self.versions: dict[str, Version] = {}
        self._slots = {watch.name: slot for slot, watch in enumerate(self.watches)}
        self._inherited = InheritedRows(list(self._slots), has_caught_up)

    def observe(self, watch: str, change: Change, item: Object, now: datetime) -> Iterable[str]:
        """Take in one event, and return the UIDs that should be judged because of it."""
        slot = self._slots[watch]
        if slot == 0:
            assert isinstance(item, LabelledObject)
            uids = self._observe_own(watch, change, item, now)
            if change is Change.VANISHED:  # we know no more about it than we did
                return uids
        else:
            uids = self.tracker.observe(watch, item, change is not Change.SEEN, now)
        for uid in uids:
            version = list(self.versions.get(uid) or self._early_version(uid))
            version[slot] = max(version[slot], item.metadata.version)
            self.versions[uid] = tuple(version)
        return uids

    def recall(self, stored: Stored[D], now: datetime, *, first: bool = False) -> bool:
        """Take in a stored row, and return whether it differs from what we took to be stored."""
        row, theirs = stored.record.row, stored.record.version
        seen = self.versions.get(row.uid)
        if not self.buffer.rebase(stored):
            return False
        if removal := self.removals.get(row.uid):
            removal.abandoned = False  # someone has written the row since
        elif seen is None:
            self.removals[row.uid] = Removal(row.namespace, row.name, now, VANISHED, False)
        if row.has_ended or not (
            first and self._inherited.streams_have_reached(stored.record, now)
        ):
            self._inherited.add(row.uid, now)
        elif seen:  # we lack only the evidence that was deleted before our first lists
            self.versions[row.uid] = (*map(max, seen, theirs), *seen[len(theirs) :])
        return True

    def close_abandoned(self, stored: Stored[D], now: datetime) -> None:
        row = stored.record.row
        self.buffer.rebase(stored)
        if row.uid not in self.versions:
            self.removals[row.uid] = Removal(
                row.namespace, row.name, now, UNWATCHED, certain=True, abandoned=True
            )

    def judge(self, uid: str, now: datetime, heard_at: float | None = None) -> datetime | None:
        """Bring an object's entry in the buffer up to date, and return when to look again."""
        entry = self.buffer.entries.get(uid)
        removal = self.removals.get(uid)
        if entry and removal and _was_claimed_by_another(entry, removal):
            self.forget(uid)
            return None
        if entry and entry.stored and uid in self._inherited:
            theirs, ours = entry.stored.record, self.versions.get(uid)
            if removal and removal.reason == VANISHED and saw_more_of_its_end(theirs, ours):
                self._forget_evidence(uid)
            elif self._inherited.is_ahead_of_us(theirs, ours, removal is not None):
                return now + _CATCH_UP_POLL
            self._inherited.discard(uid)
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
        self._inherited.discard(uid)
        if self.versions.pop(uid, None) is not None:
            self.tracker.forget(uid)

    def _early_version(self, uid: str) -> Iterable[int]:
        early = self.tracker.early_versions(uid)
        return [early.get(watch, 0) for watch in self._slots]

    def _observe_own(
        self, watch: str, change: Change, item: LabelledObject, now: datetime
    ) -> Iterable[str]:
        meta = item.metadata
        admitted = self.tracker.admits(item)
        if change is Change.SEEN and admitted:
            self.removals.pop(meta.uid, None)
            return self.tracker.observe(watch, item, False, now)
        if not admitted and (meta.uid not in self.versions or meta.uid in self.removals):
            return ()
        if change is Change.SEEN:
            reason, certain = UNWATCHED, True
        else:
            reason = DELETED if change is Change.DELETED else VANISHED
            # A watch reports an object that leaves its selector as deleted.
            certain = not self.watches[0].resource.label_selector
        self.removals[meta.uid] = Removal(meta.namespace, meta.name, now, reason, certain)
        return self.tracker.observe(watch, item, True, now)

    def _close(self, row: Row[D], entry: Entry[D] | None, removal: Removal) -> Row[D]:
        before = entry.record.row if entry else row
        if before.deleted_at is None:
            return self.tracker.close(row, removal.reason, removal.at)
        # The row was closed before, maybe by another replica, so we keep that reason and time.
        reason = before.reason if before.reason in (DELETED, VANISHED) else removal.reason
        return self.tracker.close(row, reason, before.deleted_at)


def _was_claimed_by_another(entry: Entry[D], removal: Removal) -> bool:
    """An object that has only moved to another scope is not ours to close."""
    claimed = entry.stored is not None and not entry.stored.ours and not removal.abandoned
    return claimed and removal.reason == UNWATCHED
