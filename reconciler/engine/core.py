"""Turns one kind's events into rows. `run`, `explain` and the rule tests all go through here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from typing import Generic

from msgspec.structs import replace

from reconciler.engine import idleness
from reconciler.engine.accounts import Accounts
from reconciler.engine.buffer import BACKLOG_BYTES, Entry, RowBuffer
from reconciler.engine.footprint import ended_row_bytes
from reconciler.engine.stays import Absence
from reconciler.engine.takeover import HasCaughtUp, InheritedRows, saw_more_of_its_end, was_undone
from reconciler.engine.teams import Teams
from reconciler.model import accelerators, limits
from reconciler.model.causes import GPU_IDLE
from reconciler.model.idleness import QuietPods
from reconciler.model.kinds import NAMESPACES, Judgement, Kind, Surroundings
from reconciler.model.objects import Change, LabelledObject, Object
from reconciler.model.rows import DELETED, UNWATCHED, VANISHED, D, Row, Stored, Version
from reconciler.model.usage import in_gpus
from reconciler.settings import Settings
from reconciler.util.times import LONG_AGO, soonest

_CATCH_UP_POLL = timedelta(seconds=2)
# Unwritten rows of deleted objects may take this much of the backlog's room.
ENDED_ROWS_BYTES = BACKLOG_BYTES // 2

# Is given a watch that has just been listed again, and a namespace. It returns when the watch last
# delivered there, and when it was found broken, if that is known.
LostSight = Callable[[str, str], tuple[datetime, datetime] | None]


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
    # Once its evidence has been dropped, this is the memory that its unwritten row takes.
    held_bytes: int = 0
    # Until its evidence is dropped, this is the object as it was deleted.
    last_state: Object | None = None


class Engine(Generic[D]):
    def __init__(
        self,
        kind: Kind[D],
        settings: Settings,
        surroundings: Surroundings | None = None,
        has_caught_up: HasCaughtUp = lambda *_: True,
        lost_sight: LostSight = lambda *_: None,
    ) -> None:
        limits.always_keep(settings.user_key)
        accelerators.count_also(settings.accelerators)
        self.kind = kind
        self.watches = kind.watches_for(settings)
        self._new_tracker = partial(kind.tracker, settings, surroundings or Surroundings())
        self.tracker = self._new_tracker()
        self._inference = kind.inference and kind.inference()
        self.buffer: RowBuffer[D] = RowBuffer(self._new_tracker().tally)
        self.accounts = Accounts()
        # This is set where there is a Prometheus to ask.
        self.quiet_pods: QuietPods | None = None
        self._lost_sight = lost_sight
        self._teams = Teams(settings.team_label) if settings.team_label else None
        self.removals: dict[str, Removal] = {}
        # Every object that we have seen has a version here.
        self.versions: dict[str, Version] = {}
        self._slots = {watch.name: slot for slot, watch in enumerate(self.watches)}
        self.inherited = InheritedRows(list(self._slots), has_caught_up)
        # If judging began before the stored rows could be read, the watches were this far then.
        self.began_unread_at: Version | None = None
        # The cluster has been restored to a time before what these objects' rows remember.
        self._undone: set[str] = set()
        self._restored_at = LONG_AGO
        # While events are heard a second time, these pods' accounts keep the ends that they have.
        self._replayed_pods: set[str] = set()

    def observe(self, watch: str, change: Change, item: Object, now: datetime) -> Iterable[str]:
        """Take in one event, and return the UIDs that should be judged because of it."""
        slot = self._slots[watch]
        if self._teams and watch == NAMESPACES.name:
            assert isinstance(item, LabelledObject)
            entries = self.buffer.entries if self._teams.note_namespace(item) else {}
            return [u for u, e in entries.items() if e.record.row.namespace == item.metadata.name]
        if slot == 0:
            if self._inference:
                change, item = self._inference.infer(change, item)
            assert isinstance(item, LabelledObject)
            uids = self._observe_own(watch, change, item, now)
        else:
            uids = self.tracker.observe(watch, item, change is not Change.SEEN, now)
        for owner, holding in self.tracker.take_holdings():
            if holding.pod_uid in self._replayed_pods:
                continue
            absence = None
            if change is Change.VANISHED and holding.pod_uid == item.metadata.uid:
                heard_at, lost_at = self._lost_sight(watch, item.metadata.namespace) or (now, now)
                absence = Absence(heard_at, lost_at, now, is_break=True)
            self.accounts.note_holding(owner, holding, now, absence)
        if slot == 0 and change is Change.VANISHED:  # we know no more about it than we did
            return uids
        for uid in uids:
            version = list(self.versions.get(uid) or self._early_version(uid))
            version[slot] = max(version[slot], item.metadata.version)
            self.versions[uid] = tuple(version)
        return uids

    def recall(self, stored: Stored[D], now: datetime, *, first: bool = False) -> bool:
        """Take in a stored row, and return whether it differs from what we took to be stored."""
        row = stored.record.row
        theirs = stored.record.version
        seen = self.versions.get(row.uid)
        if first and self.began_unread_at:
            self.buffer.fit_onto_first(stored, self.began_unread_at)
        if not self.buffer.rebase(stored):
            return False
        if row.uid in self.buffer.undone and stored.record.changed_at < self._restored_at:
            self._undone.add(row.uid)  # the last leader never heard of the restore
        if removal := self.removals.get(row.uid):
            removal.abandoned = False  # someone has written the row since
        elif seen is None:
            self.removals[row.uid] = Removal(row.namespace, row.name, now, VANISHED, False)
        is_reached = first and self.inherited.streams_have_reached(stored.record, seen, now)
        if row.has_ended or not is_reached:
            self.inherited.add(row.uid, now)
        elif row.uid not in self.removals and was_undone(stored.record, seen):
            self.note_undone(row.uid)
        else:
            self._add_stored_version(row.uid, theirs)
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
            self.accounts.forget(uid)
            self.forget(uid)
            return None
        if entry and entry.stored and uid in self.inherited:
            theirs = entry.stored.record
            ours = self.versions.get(uid)
            if removal and removal.reason == VANISHED and saw_more_of_its_end(theirs, ours):
                self._forget_evidence(uid)
            elif self.inherited.is_ahead_of_us(theirs, ours, removal is not None):
                return now + _CATCH_UP_POLL
            elif not removal and was_undone(theirs, ours):
                self.note_undone(uid)
            elif uid not in self._undone and self.inherited.streams_have_reached(theirs, ours, now):
                self._add_stored_version(uid, theirs.version)
            self.inherited.discard(uid)
        version = self.versions.get(uid)
        previous = entry.record.row if entry else None
        if version is not None and entry is None:
            due_at = self.tracker.first_row_at(uid)
            if due_at is None or due_at > now:
                self.accounts.forget(uid)
                if removal:
                    self.forget(uid)
                return None if removal else due_at
        if version is not None:
            if entry and uid in self._undone:
                self._undone.remove(uid)
                self.buffer.undone.add(uid)  # a write may have come between the notice and now
                previous = self._keep_what_still_holds(entry, now)
            elif entry and entry.unread:
                self.tracker.restore(entry.unread, now)
            verdict = self.tracker.judge(uid, previous, removal.at if removal else now)
        elif previous and removal:
            verdict = Judgement(previous)
        else:
            return None
        if removal:
            verdict = Judgement(self._close(verdict.row, entry, removal))
        if self._teams and version is not None:
            verdict = replace(
                verdict, row=replace(verdict.row, team=self._teams.team_of(verdict.row))
            )
        verdict = self._with_account(verdict, removal, now)
        self.buffer.put(verdict.row, now, verdict.began, version or (), heard_at)
        return verdict.recheck_at

    def may_change_idleness(self) -> list[str]:
        """Return the objects that are idle, and those whose pods are all quiet."""
        assert self.quiet_pods
        return [
            uid
            for uid, account in self.accounts.by_uid.items()
            if account.slices and (entry := self.buffer.entries.get(uid))
            if entry.record.row.cause == GPU_IDLE or idleness.quiet_since(account, self.quiet_pods)
        ]

    def note_undone(self, uid: str) -> None:
        if uid not in self._undone:
            self._undone.add(uid)
            self.buffer.note_undone(uid)

    def rests_on_more(self, uid: str, watch: str, version: int) -> bool:
        """Say whether an object's row rests on evidence that a watch brought after a version."""
        entry = self.buffer.entries.get(uid)
        slot = self._slots[watch]
        return entry is not None and entry.record.version[slot : slot + 1] > (version,)

    def start_over(
        self, events: Iterable[tuple[str, Change, Object]], undone: Iterable[str], now: datetime
    ) -> None:
        """The cluster has been restored. Gather the evidence anew, as a restart would."""
        self.tracker = self._new_tracker()
        self._inference = self.kind.inference and self.kind.inference()
        self.versions = {}
        self._restored_at = now
        # No cache holds these objects, yet a stream that is behind may still bring their pods.
        for uid, removal in list(self.removals.items()):
            if removal.last_state:
                self.observe(self.watches[0].name, Change.DELETED, removal.last_state, now)
                self.removals[uid] = removal
        events = list(events)
        gone = (item.metadata.uid for _, change, item in events if change is not Change.SEEN)
        self._replayed_pods = set(filter(self.accounts.counts, gone))
        for watch, change, item in events:
            self.observe(watch, change, item, now)
        self._replayed_pods = set()
        for uid in undone:
            if uid in self.versions:
                self.note_undone(uid)
        for uid in self.removals.keys() - self.buffer.entries.keys() - self.versions.keys():
            self.forget(uid)
        for uid, entry in self.buffer.entries.items():
            if uid in self.versions and uid not in self._undone:
                self.tracker.restore(entry.record.row, now)

    def release_removed(self, before: datetime) -> None:
        """Let go of objects that went before a time. Unwritten rows stay while there is room."""
        held = 0
        for uid, removal in reversed(list(self.removals.items())):
            entry = self.buffer.entries.get(uid)
            if removal.at >= before or not (entry and entry.record.row.deleted_at):
                continue
            if self.is_settled(uid):
                self.forget(uid)
            elif uid not in self.inherited:
                self._forget_evidence(uid)
                removal.held_bytes = removal.held_bytes or ended_row_bytes(entry.record.row)
                if held + removal.held_bytes <= ENDED_ROWS_BYTES:
                    held += removal.held_bytes
                else:  # if it has a row, that is closed as Vanished when we next read the rows
                    self.buffer.on_dropped(1 + len(entry.backlog or ()))
                    self.accounts.forget(uid)
                    self.forget(uid)
        self.buffer.reserved_bytes = held
        self.buffer.make_room()

    def is_settled(self, uid: str) -> bool:
        """Say whether the database has the end of an object that is gone."""
        entry = self.buffer.entries.get(uid)
        closed = entry and entry.stored and entry.stored.record.row.deleted_at
        return bool(closed) and uid not in self.buffer.dirty

    def forget(self, uid: str) -> None:
        self.buffer.forget(uid)
        self.removals.pop(uid, None)
        self._forget_evidence(uid)

    def _add_stored_version(self, uid: str, theirs: Version) -> None:
        """Our streams have passed the row, so we lack only evidence deleted before our lists."""
        if seen := self.versions.get(uid):
            self.versions[uid] = (*map(max, seen, theirs), *seen[len(theirs) :])

    def _with_account(
        self, verdict: Judgement[D], removal: Removal | None, now: datetime
    ) -> Judgement[D]:
        """Bring the object's GPU account up to date, and put what it holds now in its row."""
        row = verdict.row
        if not (row.gpus or row.uid in self.accounts.by_uid):
            return verdict
        activity = self.tracker.activity(row, now) if row.uid in self.versions else None
        account = self.accounts.open(row.uid)
        account.namespace = row.namespace
        if self.quiet_pods and activity:
            entry = self.buffer.entries.get(row.uid)
            previous = entry.record.row if entry else None
            idle = idleness.as_idle(row, activity, previous, account, self.quiet_pods)
            row, activity = idle or (row, activity)
        account.vanished_at = removal.at if removal and removal.reason != DELETED else None
        self.accounts.note_activity(row.uid, activity, row.team, now)
        if account.last_seen_idle and self.quiet_pods and self.quiet_pods.as_of:
            self.accounts.settle_idleness(row.uid)
        is_unwatched = removal is not None and removal.reason == UNWATCHED
        self.accounts.note_watched(row.uid, not is_unwatched, removal.at if removal else now)
        held = 0.0 if removal else in_gpus(account.slices)
        recheck_at = verdict.recheck_at
        if activity and activity.changes_at:
            recheck_at = soonest(now, recheck_at, activity.changes_at)
        return Judgement(replace(row, gpus_held=held), verdict.began, recheck_at)

    def _keep_what_still_holds(self, entry: Entry[D], now: datetime) -> Row[D]:
        """Of an undone row, only the failures from before the present attempt are still true."""
        row = entry.record.row
        fresh = self.tracker.judge(row.uid, None, now).row
        known = {failure.attempt: failure for failure in row.failures}
        for theirs in entry.unread.failures if entry.unread else ():
            if theirs.pod or theirs.attempt not in known:
                known[theirs.attempt] = theirs
        kept = replace(
            fresh,
            failures=tuple(
                known[number] for number in sorted(known) if number < (fresh.attempt or 0)
            ),
            last_failure_reason=row.last_failure_reason,
            last_failure_at=row.last_failure_at,
        )
        self.tracker.restore(kept, now)
        return kept

    def _forget_evidence(self, uid: str) -> None:
        self._undone.discard(uid)
        self.inherited.discard(uid)
        if removal := self.removals.get(uid):
            removal.last_state = None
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
            reason = UNWATCHED
            certain = True
        else:
            reason = DELETED if change is Change.DELETED else VANISHED
            # A watch reports an object that leaves its selector as deleted.
            certain = not self.watches[0].resource.label_selector
        last_state = item if reason == DELETED else None
        self.removals[meta.uid] = Removal(
            meta.namespace, meta.name, now, reason, certain, last_state=last_state
        )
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
