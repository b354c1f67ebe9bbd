"""Compares the stored GPU intervals with the workload's own account of its pods."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from tests.support.gpu_time import faults_in

# A standby remembers a pod for five minutes after its end.
_MEMORY = timedelta(minutes=4)

# The cluster's times are whole seconds.
_SECOND = timedelta(seconds=1)
# The time on record may be this far from the truth, in all.
_TOLERANCE = 0.01

RIGHT = "on record with the right end"
ESTIMATED = "on record, with an end that no witness saw"
UNSEEN = "missing, and no witness saw its end"
UNDONE = "changed by a restore of etcd"


def judge(stays, db, survivors, everyone, patience):
    """Return figures, and what is wrong.

    A witness is a replica that was sent a pod's end and its owner. It is excused if it was killed,
    unless it wrote rows of the pod's kind `patience` or more later, while it had to remember them.
    """
    intervals = db.rows(
        "SELECT * FROM reconciler.intervals WHERE pod_uid <> '' ORDER BY started_at"
    )
    by_pod, writes = defaultdict(list), defaultdict(list)
    for interval in intervals:
        by_pod[interval["pod_uid"]].append(interval)
    query = "SELECT DISTINCT who, lower(kind), date_trunc('second', at) FROM audit"
    for who, kind, at in db.tuples(f"{query} WHERE what = 'transition'"):
        writes[who, kind].append(at)

    with_rows = {uid for (uid,) in db.tuples("SELECT uid FROM reconciler.objects")}
    inferred = dict(db.tuples("SELECT name, uid FROM reconciler.objects WHERE kind = 'Other'"))

    def owner_on_record(stay):
        """A pod whose owner no replica got to see counts under a row of the kind `Other`."""
        return stay.owner if stay.owner in with_rows else inferred.get(stay.owner_name, stay.owner)

    def is_witness(replica, stay):
        times = replica.end_sent.get(stay.uid), replica.first_sent.get(stay.owner)
        if not (stay.until and all(times)):
            return False
        # A standby can add to a row, but not make one.
        if replica in survivors and stay.owner in with_rows:
            return True
        due = max(times) + patience
        # GPU time is written after the rows, so one last write before a kill isn't enough.
        return sum(due < at < stay.until + _MEMORY for at in writes[replica.name, stay.kind]) > 1

    problems, now = list(faults_in(intervals)), datetime.now(UTC)
    fates, seconds = Counter(), Counter()
    problems += [f"{by_pod[uid][0]['pod']} never existed" for uid in by_pod.keys() - stays.keys()]
    for stay in stays.values():
        own = by_pod[stay.uid]
        witnesses = [replica for replica in everyone if is_witness(replica, stay)]
        end_was_seen = bool(witnesses)
        latest_end = _latest_end(stay, witnesses, patience)
        if problem := _problem_of(stay, owner_on_record(stay), own, latest_end):
            sent = {
                replica.name: [
                    _clock(t.get(stay.uid)) for t in (replica.first_sent, replica.end_sent)
                ]
                for replica in everyone
                if stay.uid in replica.first_sent
            }
            held = f"{_clock(stay.since)} to {_clock(stay.until)}"
            problems.append(f"the GPU time of {stay.name}, {held}, {problem}; sent to {sent}")
        if stay.undone:
            fates[UNDONE] += 1
            continue
        is_known = end_was_seen or not stay.until or stay.until == stay.since
        fates[RIGHT if is_known else ESTIMATED if own else UNSEEN] += 1
        held = stay.gpus * ((stay.until or now) - stay.since).total_seconds()
        on_record = sum(
            each["gpus"] * ((each["ended_at"] or now) - each["started_at"]).total_seconds()
            for each in own
        )
        seconds["held"] += held
        seconds["on record"] += on_record
        seconds["too many" if on_record > held else "too few"] += abs(on_record - held)
    if abs(seconds["on record"] - seconds["held"]) > _TOLERANCE * seconds["held"]:
        problems.append(
            f"{seconds['on record'] / seconds['held']:.1%} of the GPU time is on record"
        )
    rounded = {name: round(value) for name, value in seconds.items()}
    return {"pods with GPUs": dict(fates), "GPU-seconds": rounded}, problems


def _latest_end(stay, witnesses, patience):
    """A deletion is dated to the second, unless its two events reached every witness far apart."""
    if not witnesses:
        return None
    for replica in witnesses:
        asked_at = replica.deletion_sent.get(stay.uid)
        is_at_once = asked_at and replica.end_last_sent[stay.uid] - asked_at < _SECOND / 2
        if is_at_once and stay.gone_by:  # a restore may have undone the deletion
            return stay.gone_by.replace(microsecond=0) + _SECOND
    return min(replica.end_last_sent[stay.uid] for replica in witnesses) + patience


def _problem_of(stay, owner, own, latest_end):
    """`latest_end` is None unless a witness saw the pod end."""
    if not own:
        is_due = latest_end and not stay.undone and stay.until != stay.since
        return "was lost" if not stay.until or is_due else None
    start, end = own[0]["started_at"], own[-1]["ended_at"]
    if {(each["uid"], each["gpus"]) for each in own} != {(owner, stay.gpus)}:
        return "has the wrong owner or amount"
    if start != stay.since:
        return f"begins at {_clock(start)}"
    if bool(end) != bool(stay.until):
        return f"ends at {_clock(end)}" if end else "is still open"
    if end and latest_end and not stay.undone:
        is_right = end == stay.until if stay.exited_at else stay.until <= end <= latest_end
        return None if is_right else f"ends at {_clock(end)}"
    return None


def _clock(time):
    return time and f"{time:%H:%M:%S.%f}"[:-3]
