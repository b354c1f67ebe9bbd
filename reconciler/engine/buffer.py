"""Each object's row as we would have it, beside what the database is known to hold."""

from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable
from datetime import datetime, timedelta
from itertools import islice
from typing import Generic

import msgspec
from msgspec.structs import replace

from reconciler.engine.footprint import as_transition, storable_row, transition_bytes
from reconciler.model.rows import D, Failure, Record, Row, Stored, Version, Write

# While the database is away, unwritten history may take this much memory. That is about 100,000
# transitions with short messages. Each object's newest transition is kept in any case.
BACKLOG_BYTES = 52 * 2**20
# A batch holds this many transitions a row on average, so that a backlog can't make it time out.
_TRANSITIONS_A_ROW = 5
# Objects' timestamps are whole seconds, so our own clock is better unless we were this late.
_LATE = timedelta(seconds=10)
# The message that a state has after this time is taken to be the one that lasts.
_MESSAGE_SETTLES = timedelta(minutes=1)
_TICK = timedelta(microseconds=1)


class Entry(msgspec.Struct, Generic[D], gc=False):
    record: Record[D]
    # Transitions before `record` that aren't stored yet, oldest first.
    backlog: list[Record[D]] | None = None
    stored: Stored[D] | None = None
    # A row from the database that no verdict has taken into account yet.
    unread: Row[D] | None = None
    # The row as logs, metrics and Events last had it.
    reported: Row[D] | None = None
    # If `record` has changed since its state began, this is the version that it had then.
    first_version: Version | None = None
    # We have seen the message change since our last write. A new program's wording is no change.
    has_new_message: bool = False
    # The change also outdates the message of the state's transition.
    corrects_message: bool = False
    # The state has had only passing messages so far.
    awaits_message: bool = False

    @property
    def transition(self) -> Record[D]:
        """A state may be kept without new evidence for it, so its beginning gives its place."""
        first = self.first_version
        return self.record if first is None else replace(self.record, version=first)


class RowBuffer(Generic[D]):
    def __init__(self, tally: Callable[[Row[D]], Hashable]) -> None:
        self.entries: dict[str, Entry[D]] = {}
        # Entries that differ from the database, and when we heard of the change, if we did.
        self.dirty: dict[str, float | None] = {}
        # Live rows are counted by `tally` as they change, so that a scrape need not walk them.
        self.counts: Counter[Hashable] = Counter()
        self.backlog_size = self.backlog_bytes = 0
        # Unwritten rows of deleted objects have taken this much of the backlog's room.
        self.reserved_bytes = 0
        # A restore of the cluster has undone these objects' evidence, so their rows are rewritten.
        self.undone: set[str] = set()
        self.on_dropped: Callable[[int], None] = lambda _: None
        self._tally = tally

    def put(
        self,
        row: Row[D],
        now: datetime,
        began: datetime | None = None,
        version: Version = (),
        heard_at: float | None = None,
    ) -> Entry[D]:
        """Take a verdict. `began` is when its evidence says that it began to hold."""
        at = began if began and now - began > _LATE else now
        entry = self.entries.get(row.uid)
        is_news = entry is None or row != entry.record.row
        if is_news and (clean := storable_row(row)) is not row:
            row = clean
            is_news = entry is None or clean != entry.record.row
        if entry is None:
            entry = self.entries[row.uid] = Entry(Record(row, at, at, version))
            entry.awaits_message = row.is_passing
            self._count(row, 1)
        elif is_news or row.uid in self.undone:
            if entry.unread and entry.stored and row.state != entry.record.row.state:
                # We made our last verdict before reading the stored row, so we take it back.
                self._replace(entry, self._pop_backlog(entry) or entry.stored.record)
            _note_message(entry, row, now)
            # `began` says when the phase began, so it doesn't date a later change within the phase.
            is_new_phase = row.phase != entry.record.row.phase or row.final
            is_dated = is_new_phase and at > entry.record.changed_at
            self._advance(entry, row, at if is_dated else now, version)
        entry.unread = None
        if self._differs(entry):
            self.dirty.setdefault(row.uid, heard_at)
        else:
            self.dirty.pop(row.uid, None)
        return entry

    def forget(self, uid: str) -> None:
        self.dirty.pop(uid, None)
        self.undone.discard(uid)
        if entry := self.entries.pop(uid, None):
            self._count(entry.record.row, -1)
            self._keep_backlog(entry, ())

    def batch(self, size: int, without: Container[str] = ()) -> list[Write[D]]:
        """Return the oldest changes. They stay dirty until `committed` or `give_up`."""
        writes = []
        room = _TRANSITIONS_A_ROW * size
        for uid in islice((uid for uid in self.dirty if uid not in without), size):
            writes.append(self._write_for(self.entries[uid]))
            if (room := room - len(writes[-1].transitions)) <= 0:
                break
        return writes

    def committed(self, write: Write[D]) -> float | None:
        """Note a successful write, and return when we heard of its change."""
        record = write.record
        heard_at = self.dirty.pop(record.row.uid, None)
        if entry := self.entries.get(record.row.uid):
            if entry.record is record:  # a restore may have been noticed while the statement ran
                self.undone.discard(record.row.uid)
                entry.has_new_message = False
                entry.corrects_message = False
            seq = write.seq + len(write.transitions)
            entry.stored = Stored(record, seq, write.revision + 1, ours=True)
            if entry.backlog:
                later = [old for old in entry.backlog if old.changed_at > record.changed_at]
                self._keep_backlog(entry, later)
            if self._differs(entry):  # it changed again while the statement ran
                self.dirty[record.row.uid] = None
        return heard_at

    def give_up(self, uid: str) -> None:
        """The database refuses this row. Its history goes too, as the fault may lie there."""
        self.dirty.pop(uid, None)
        if entry := self.entries.get(uid):
            self.on_dropped(len(entry.backlog or ()))
            self._keep_backlog(entry, ())

    def rebase(self, stored: Stored[D]) -> bool:
        """Fit our unwritten history onto a stored row, and return whether the row surprised us.

        A row differs from what we expect when another replica has written it, when the answer to a
        commit was lost, or when a failover dropped one. It is then judged before it is written.
        """
        theirs = stored.record
        uid = theirs.row.uid
        entry = self.entries.get(uid)
        if entry is None:
            entry = self.entries[uid] = Entry(theirs)
            self._count(theirs.row, 1)
        elif stored == entry.stored:
            return False
        else:
            ended = theirs.row.has_ended
            newer = [old for old in entry.backlog or () if _is_after(old, theirs)]
            self._keep_backlog(entry, () if ended else newer)
            if ended or not (entry.backlog or _is_ahead(entry.transition, stored)):
                self._replace(entry, _with_missed_culprits(theirs, entry.record.row))
            elif all(r.row.phase == theirs.row.phase for r in (*newer, entry.record)):
                entry.record = replace(entry.record, since=theirs.since)
        entry.stored = stored
        entry.unread = theirs.row
        self.dirty.pop(uid, None)
        return True

    def fit_onto_first(self, stored: Stored[D], listed: Version) -> None:
        """Prepare verdicts that were made before any row could be read, from lists at `listed`.

        They lack the versions of evidence that was deleted before the lists, which would make them
        look older than the row. Those that rest on nothing new only lack the row's memory.
        """
        theirs = stored.record
        entry = self.entries.get(theirs.row.uid)
        if entry is None or entry.stored:
            return
        floor = [n if n <= limit else 0 for n, limit in zip(theirs.version, listed, strict=False)]
        steps = []
        for step in (*(entry.backlog or ()), entry.record):
            version = (*map(max, step.version, floor), *step.version[len(floor) :])
            is_new = any(a > b for a, b in zip(version, theirs.version, strict=False))
            if is_new and step.row.final >= theirs.row.final:
                steps.append(replace(step, version=version))
        if steps and steps[-1].row is entry.record.row:
            self._keep_backlog(entry, steps[:-1])
            entry.record = steps[-1]
            entry.first_version = None
            if not entry.record.row.last_failure_at:
                reason = theirs.row.last_failure_reason
                at = theirs.row.last_failure_at
                row = replace(entry.record.row, last_failure_reason=reason, last_failure_at=at)
                entry.record = replace(entry.record, row=row)
        else:
            self.forget(theirs.row.uid)

    def note_undone(self, uid: str) -> None:
        """The versions of our unwritten history no longer say what came after what."""
        if entry := self.entries.get(uid):
            self.undone.add(uid)
            entry.first_version = None
            steps = [*(entry.backlog or ()), entry.record]
            *backlog, entry.record = (
                replace(step, version=(0,) * len(step.version)) for step in steps
            )
            self._keep_backlog(entry, backlog)

    def undone_attempts(self, row: Row[D]) -> list[int]:
        """Return the attempts whose stored failures a restore has taken back."""
        stored = self.entries[row.uid].stored if row.uid in self.undone else None
        known = {failure.attempt for failure in stored.record.row.failures} if stored else set()
        return sorted(known - {failure.attempt for failure in row.failures})

    def note_missing(self, uid: str) -> None:
        """The database has no such row, whatever we took it to have."""
        if (entry := self.entries.get(uid)) and entry.stored:
            entry.stored = None
            self.dirty.setdefault(uid, None)

    def trim(self, before: datetime) -> int:
        """Drop older transitions that aren't stored yet. Rows and their failures stay."""
        size = self.backlog_size
        if size:
            for entry in self.entries.values():
                if entry.backlog:
                    self._keep_backlog(entry, [r for r in entry.backlog if r.changed_at >= before])
        return size - self.backlog_size

    def make_room(self) -> None:
        """Drop the oldest tenth of the backlog until it fits."""
        while self.backlog_size and self.backlog_bytes + self.reserved_bytes > BACKLOG_BYTES:
            times = sorted(r.changed_at for e in self.entries.values() for r in e.backlog or ())
            self.on_dropped(self.trim(times[len(times) // 10] + _TICK))

    def _advance(self, entry: Entry[D], row: Row[D], at: datetime, version: Version) -> None:
        old = entry.transition
        version = version or entry.record.version
        if row.state == old.row.state:
            self._replace(entry, Record(row, old.since, old.changed_at, version))
            entry.first_version = old.version if old.version != version else None
            return
        at = max(at, old.changed_at + _TICK)
        since = old.since if row.phase == old.row.phase else at
        self._replace(entry, Record(row, since, at, version))
        if entry.stored is None or entry.stored.record.changed_at != old.changed_at:
            entry.backlog = entry.backlog or []
            entry.backlog.append(as_transition(old, (*entry.backlog[:1], old)[0].row))
            self.backlog_size += 1
            self.backlog_bytes += transition_bytes(old)
            self.make_room()

    def _write_for(self, entry: Entry[D]) -> Write[D]:
        stored = entry.stored
        record = entry.record
        state = stored.record.row.state if stored else None
        transitions = []
        for step in (*(entry.backlog or ()), record):
            if step.row.state != state:
                transitions.append(step)
                state = step.row.state
        failures = _not_among(record.row.failures, stored.record.row.failures if stored else ())
        seq = stored.seq if stored else 0
        revision = stored.revision if stored else 0
        has_a_reason = bool(record.row.cause) or record.row.reason == "Restarting"
        rewords = entry.corrects_message or (entry.has_new_message and has_a_reason)
        return Write(
            record,
            transitions,
            failures,
            seq,
            revision,
            has_new_message=rewords and not transitions,
            corrects_message=entry.corrects_message or bool(failures),
        )

    def _differs(self, entry: Entry[D]) -> bool:
        stored = entry.stored
        row = entry.record.row
        if stored is None or row.uid in self.undone:
            return True
        if not stored.ours and row.deleted_at is None:
            return True  # seeing an object claims its row
        return bool(entry.backlog) or row != stored.record.row

    def _replace(self, entry: Entry[D], record: Record[D]) -> None:
        self._count(entry.record.row, -1)
        self._count(record.row, 1)
        entry.record = record
        entry.first_version = None

    def _keep_backlog(self, entry: Entry[D], kept: Iterable[Record[D]]) -> None:
        before = entry.backlog or ()
        after = list(kept)
        entry.backlog = after or None
        self.backlog_size += len(after) - len(before)
        self.backlog_bytes += sum(map(transition_bytes, after)) - sum(map(transition_bytes, before))

    def _pop_backlog(self, entry: Entry[D]) -> Record[D] | None:
        if not entry.backlog:
            return None
        self.backlog_size -= 1
        self.backlog_bytes -= transition_bytes(entry.backlog[-1])
        step = entry.backlog.pop()  # it has no details of its own, and the tally reads them
        return replace(step, row=replace(step.row, details=entry.record.row.details))

    def _count(self, row: Row[D], step: int) -> None:
        if row.deleted_at is None:
            key = self._tally(row)
            self.counts[key] += step
            if not self.counts[key]:
                del self.counts[key]


def _note_message(entry: Entry[D], row: Row[D], now: datetime) -> None:
    """Note whether the message of a row that is about to be taken belongs in the history."""
    old = entry.record
    if row.state != old.row.state:
        entry.awaits_message = row.is_passing
    elif row.message != old.row.message and not entry.unread:
        is_early = now - old.changed_at < _MESSAGE_SETTLES
        entry.has_new_message = True
        entry.corrects_message = entry.awaits_message or (is_early and not row.is_passing)
        entry.awaits_message &= row.is_passing


def _not_among(failures: tuple[Failure, ...], known: tuple[Failure, ...]) -> list[Failure]:
    """A run may have thousands of failures, of which only the last few change as a rule."""
    old = max(0, len(known) - 2)
    start = old if failures[:old] == known[:old] else 0
    by_attempt = {failure.attempt: failure for failure in known[start:]}
    return [each for each in failures[start:] if by_attempt.get(each.attempt) != each]


def _with_missed_culprits(theirs: Record[D], ours: Row[D]) -> Record[D]:
    """Add the failed pods that we saw and the row's writer didn't."""
    named = {failure.attempt for failure in theirs.row.failures if failure.pod}
    if not (missed := [f for f in ours.failures if f.pod and f.attempt not in named]):
        return theirs
    failures = {failure.attempt: failure for failure in (*theirs.row.failures, *missed)}
    in_order = tuple(failures[attempt] for attempt in sorted(failures))
    return replace(theirs, row=replace(theirs.row, failures=in_order))


def _is_after(ours: Record[D], theirs: Record[D]) -> bool:
    """Order transitions that different replicas saw. Their clocks only break ties."""
    if any(a < b for a, b in zip(ours.version, theirs.version, strict=False)):
        return False
    return ours.version != theirs.version or ours.changed_at > theirs.changed_at


def _is_ahead(ours: Record[D], stored: Stored[D]) -> bool:
    theirs = stored.record
    if not stored.ours or theirs.row.deleted_at:
        return False  # a newcomer to our scope, which we judged without knowing its past
    return _is_after(ours, theirs) and ours.row.state != theirs.row.state
