"""Each object's GPU account: what its pods held, in which states, and what is not stored yet.

A pod's intervals follow from its own timestamps and its owner's periods. A write replaces them
from some time on, so repeating one after a takeover or an outage doubles nothing.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import datetime

import msgspec
from msgspec.structs import replace

from reconciler.engine import timeline
from reconciler.engine.timeline import AT_FIRST, Periods
from reconciler.model import usage
from reconciler.model.usage import AccountWrite, Activity, Holding, Interval, Period, StoredAccount
from reconciler.util.times import LONG_AGO

# While the database is away, this many pods that have ended may wait to be written. That takes
# about 20 MiB.
MOST_UNWRITTEN_PODS = 50_000
# So may this many periods, beyond those that each account keeps anyway. That takes about 8 MiB.
MOST_UNWRITTEN_PERIODS = 50_000
# A stored account keeps this many periods, which is as far back as a verdict can be dated.
_PERIODS_KEPT = 32
_LEFT = Activity(Period(LONG_AGO, usage.LEFTOVER))


class Account(msgspec.Struct, gc=False):
    namespace: str = ""
    periods: Periods = AT_FIRST
    activity: Activity | None = None
    holdings: dict[str, Holding] = msgspec.field(default_factory=dict)
    slices: int = 0
    # These pods have changed since they were written.
    unwritten: dict[str, None] = msgspec.field(default_factory=dict)
    # The periods as the database has them. None means that it has to be asked.
    stored: Periods | None = None
    # Its object has left our sight, so it no longer says when its pods ended.
    is_removed: bool = False
    # Its object has left our scope, and its pods with it.
    is_unwatched: bool = False

    def intervals(self) -> Iterator[Interval]:
        yield from timeline.waits_of(self.periods, LONG_AGO)
        for holding in self.holdings.values():
            yield from timeline.intervals_of(holding, self.periods, LONG_AGO)


class Accounts:
    def __init__(self) -> None:
        self.by_uid: dict[str, Account] = {}
        self.dirty: dict[str, None] = {}
        self.on_dropped: Callable[[int], None] = lambda _: None
        # A pod has changed that no verdict will follow, as its object is gone.
        self.has_news_of_removed = False
        self._owner_of: dict[str, str] = {}
        # These pods hold GPUs for no object that we know. One may have outlived its object.
        self._ownerless: dict[str, Holding] = {}
        # We found these pods missing, so their ends are guesses that give way to anything better.
        self._guessed: set[str] = set()
        # Of those, we know these only from their open intervals in the database.
        self._never_seen: set[str] = set()
        # Another replica has stored these ends for pods that we have yet to see go.
        self._stored_ends: dict[str, datetime] = {}

    def note_holding(self, uid: str, holding: Holding, *, has_vanished: bool = False) -> None:
        """Take in a pod. `uid` is empty if the tracker doesn't know its owner."""
        pod = holding.pod_uid
        if not uid and (uid := self._owner_of.get(pod, "")):
            self.has_news_of_removed = True
        account = self.open(uid) if uid else None
        self._ownerless.pop(pod, None)
        self._never_seen.discard(pod)
        if account is None or account.is_unwatched:
            if holding.slices_now:
                self._ownerless[pod] = holding
            return
        known = account.holdings.get(pod)
        if has_vanished and not (known and known.until):
            self._guessed.add(pod)
            holding = replace(holding, until=self._stored_ends.get(pod, holding.until))
        elif pod in self._guessed and not has_vanished:
            self._guessed.remove(pod)
        elif known and known.until and holding.until and known.until < holding.until:
            holding = replace(holding, until=known.until)  # it had ended before it was removed
        if holding != known:
            self._put(uid, account, holding)

    def note_activity(self, uid: str, activity: Activity | None, now: datetime) -> Account:
        """An object of which only the row is left has no activity."""
        activity = activity or _LEFT
        account = self.open(uid)
        account.activity = activity
        before = account.periods
        account.periods = timeline.advanced(before, activity, now)
        if account.periods is not before:
            self.dirty[uid] = None
        return account

    def open(self, uid: str) -> Account:
        if (account := self.by_uid.get(uid)) is None:
            account = self.by_uid[uid] = Account()
            self.dirty[uid] = None
        return account

    def note_watched(self, uid: str, is_watched: bool, at: datetime) -> None:
        """Stop counting an object's pods when it leaves our scope, and go on if it comes back."""
        account = self.by_uid.get(uid)
        if account is None or account.is_unwatched != is_watched:
            return
        account.is_unwatched = not is_watched
        for holding in list(account.holdings.values()):
            if is_watched and (seen := self._ownerless.pop(holding.pod_uid, None)):
                self._put(uid, account, seen)
            elif not is_watched and not holding.until:
                self._ownerless[holding.pod_uid] = holding
                self._put(uid, account, replace(holding, until=max(at, holding.since)))

    def doubt_all(self, stored_open: Iterable[tuple[str, str]]) -> None:
        """Another leader or a restore may have changed what is stored."""
        for uid, namespace in stored_open:
            self.open(uid).namespace = namespace
        for uid in self.by_uid:
            self.by_uid[uid].stored = None
            self.dirty[uid] = None

    def pods_in_doubt(self, uid: str, stored: StoredAccount) -> list[str]:
        """Return the pods that aren't stored as open, and whose end we haven't seen."""
        still_open = {holding.pod_uid for holding in stored.holdings}
        return [
            pod
            for pod, ours in self.by_uid[uid].holdings.items()
            if ours.amounts and pod not in still_open and (pod in self._guessed or not ours.until)
        ]

    def recall_ends(self, ends: Mapping[str, datetime]) -> None:
        """Whoever stored the end of a pod knew at least as much as our guess does."""
        for pod in ends.keys() & self._owner_of.keys():
            uid = self._owner_of[pod]
            self._stored_ends[pod] = ends[pod]
            if pod in self._guessed:
                account = self.by_uid[uid]
                self._put(uid, account, replace(account.holdings[pod], until=ends[pod]))

    def recall(self, uid: str, stored: StoredAccount, alive_at: datetime, now: datetime) -> None:
        """Fit an account onto the stored one, whose writer was last alive at `alive_at`."""
        account = self.by_uid[uid]
        alive_at = stored.watched_until or alive_at
        present = account.activity or _LEFT
        newcomer_at = _first_new_pod(account, stored, alive_at)
        if stored.periods:
            dated = [*present.earlier, present.present]
            had_stopped = stored.periods[-1].state == usage.LEFTOVER
            if had_stopped and newcomer_at and present.present.state != usage.LEFTOVER:
                dated.insert(0, Period(newcomer_at, usage.STARTING, None, present.present.attempt))
            periods = timeline.merged(
                stored.periods, account.periods, (each for each in dated if each.start <= now)
            )
            account.periods = timeline.advanced(periods, present, now)
        end = alive_at
        if account.activity and not account.is_removed:
            end = _end_of_unseen(account.periods, alive_at, newcomer_at)
        account.stored = stored.periods
        # If a pod that we never saw is no longer stored as open, our guess has nothing to add.
        closed = self._never_seen.intersection(account.holdings)
        closed -= {holding.pod_uid for holding in stored.holdings}
        self._drop((now, uid, pod) for pod in closed)
        account.unwritten = dict.fromkeys(account.holdings)
        for holding in stored.holdings:
            if holding.pod_uid in account.holdings:
                continue
            seen = None if account.is_unwatched else self._ownerless.pop(holding.pod_uid, None)
            self._put(uid, account, seen or replace(holding, until=max(end, holding.since)))
            if not seen:
                self._guessed.add(holding.pod_uid)
                self._never_seen.add(holding.pod_uid)

    def write_for(self, uid: str) -> AccountWrite:
        account = self.by_uid[uid]
        periods = account.periods
        stored = account.stored or ()
        replaced_from = dict.fromkeys(account.unwritten, periods[0].start)
        intervals: list[Interval] = []
        if periods != stored:
            since = replaced_from[""] = timeline.first_difference(stored, periods)
            intervals += timeline.waits_of(periods, since)
            for pod, holding in account.holdings.items():
                if holding.amounts and (holding.until is None or holding.until > since):
                    replaced_from.setdefault(pod, since)
        for pod, since in replaced_from.items():
            intervals += timeline.intervals_of(account.holdings[pod], periods, since) if pod else ()
        changed = [account.holdings[pod] for pod in account.unwritten]
        return AccountWrite(uid, periods[-_PERIODS_KEPT:], changed, replaced_from, intervals)

    def committed(self, write: AccountWrite, periods_then: Periods) -> None:
        if (account := self.by_uid.get(write.uid)) is None:
            return
        account.stored = periods_then
        for holding in write.holdings:
            if account.holdings.get(holding.pod_uid) is holding:
                account.unwritten.pop(holding.pod_uid, None)
        if account.periods is periods_then and not account.unwritten:
            account.periods = account.stored = write.periods
            account.unwritten = {}  # an emptied dict keeps its size
            self.dirty.pop(write.uid, None)

    def release(
        self, before: datetime, is_known: Callable[[str], bool], *, all_written: bool
    ) -> None:
        """Let go of pods that ended before a time, and of the accounts of objects that are gone.

        `all_written` says that another replica writes, so our unwritten changes don't count.
        """
        # If a pod is still there long after its stored end, a restore has brought it back.
        self._stored_ends = {pod: end for pod, end in self._stored_ends.items() if end >= before}
        waiting: list[tuple[datetime, str, str]] = []
        for uid, account in list(self.by_uid.items()):
            is_written = all_written or uid not in self.dirty
            ended = [(h.until, uid, pod) for pod, h in account.holdings.items() if h.until]
            if not is_written:
                waiting += ended
                continue
            self._drop(each for each in ended if each[0] < before)
            if all_written:
                account.periods = account.periods[-_PERIODS_KEPT:]
            if not account.holdings and not is_known(uid):
                self.forget(uid)
        if (excess := len(waiting) - MOST_UNWRITTEN_PODS) > 0:
            self._drop(sorted(waiting)[:excess])
            self.on_dropped(excess)
        self._thin_periods()

    def forget(self, uid: str) -> None:
        self.dirty.pop(uid, None)
        if account := self.by_uid.pop(uid, None):
            for pod in account.holdings:
                self._forget_pod(pod)

    def _put(self, uid: str, account: Account, holding: Holding) -> None:
        pod = holding.pod_uid
        known = account.holdings.get(pod)
        account.slices += holding.slices_now - (known.slices_now if known else 0)
        account.holdings[pod] = holding
        account.unwritten[pod] = None
        self._owner_of[pod] = uid
        self.dirty[uid] = None

    def _thin_periods(self) -> None:
        """Drop the oldest periods past the limit. Their time goes to the period before them."""
        long = [each for each in self.by_uid.values() if len(each.periods) > _PERIODS_KEPT + 1]
        starts = [period.start for each in long for period in each.periods[_PERIODS_KEPT:-1]]
        if (excess := len(starts) - MOST_UNWRITTEN_PERIODS) <= 0:
            return
        cut = sorted(starts)[excess - 1]
        for account in long:
            *earlier, present = account.periods
            later = (period for period in earlier[_PERIODS_KEPT:] if period.start > cut)
            account.periods = (*earlier[:_PERIODS_KEPT], *later, present)
        self.on_dropped(sum(start <= cut for start in starts))

    def _drop(self, ended: Iterable[tuple[datetime, str, str]]) -> None:
        for _, uid, pod in ended:
            account = self.by_uid[uid]
            del account.holdings[pod]
            account.unwritten.pop(pod, None)
            self._forget_pod(pod)

    def _forget_pod(self, pod: str) -> None:
        self._owner_of.pop(pod, None)
        self._stored_ends.pop(pod, None)
        self._guessed.discard(pod)
        self._never_seen.discard(pod)


def gpu_seconds(
    account: Account | None, failed_at: dict[int, datetime], now: datetime
) -> dict[str, float]:
    """Sum an account up as `report` does. `failed_at` says when each attempt failed."""
    sums = dict.fromkeys(usage.FIGURES, 0.0)
    for interval in account.intervals() if account else ():
        lasted = min(interval.ended_at or now, now) - interval.started_at
        amount = interval.gpus * max(0, lasted.total_seconds())
        sums[interval.state] += amount
        sums["held"] += amount * (interval.state != usage.QUEUED)
        failed_later = failed_at.get(interval.attempt, LONG_AGO) > interval.started_at
        sums[usage.IN_FAILED_ATTEMPTS] += amount * (
            interval.state == usage.RUNNING and failed_later
        )
    return {name: round(value, 6) for name, value in sums.items()}


def _first_new_pod(account: Account, stored: StoredAccount, alive_at: datetime) -> datetime | None:
    """Return when the first of the pods that the stored account's writer missed was scheduled."""
    known = {holding.pod_uid for holding in stored.holdings}
    missed = (each for each in account.holdings.values() if each.pod_uid not in known)
    return min(
        (
            each.since
            for each in missed
            if each.amounts and (not each.until or each.until > alive_at)
        ),
        default=None,
    )


def _end_of_unseen(
    periods: Iterable[Period], alive_at: datetime, newcomer_at: datetime | None
) -> datetime:
    """A pod went while nobody watched. It lasted until its run failed, unless it was replaced."""
    ends = (usage.RECOVERING, usage.LEFTOVER)
    end = next((p.start for p in periods if p.start > alive_at and p.state in ends), alive_at)
    return alive_at if newcomer_at and newcomer_at < end else end
