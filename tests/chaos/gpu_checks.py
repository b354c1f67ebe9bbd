"""Compares the stored GPU intervals with the workload's own account of its pods."""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from tests.support.gpu_time import faults_in

# A standby remembers a pod for five minutes after its end.
_MEMORY = timedelta(minutes=4)

RIGHT = "on record with the right end"
ESTIMATED = "on record, with an end that no writer saw"
UNSEEN = "missing, and no writer saw its end"
UNDONE = "changed by a restore of etcd"


def judge(stays, db, everyone, patience):
    """Return figures, and what is wrong.

    A writer is a replica that wrote rows of the pod's kind `patience` or more after it was sent the
    pod's end and its owner, and while it still had to remember them.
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

    def saw_its_end_and_wrote(replica, stay):
        times = replica.end_sent.get(stay.uid), replica.first_sent.get(stay.owner)
        return (stay.until and all(times)) and any(
            max(times) + patience < at < stay.until + _MEMORY
            for at in writes[replica.name, stay.kind]
        )

    problems, now = list(faults_in(intervals)), datetime.now(UTC)
    fates, seconds = Counter(), Counter()
    problems += [f"{by_pod[uid][0]['pod']} never existed" for uid in by_pod.keys() - stays.keys()]
    for stay in stays.values():
        own = by_pod[stay.uid]
        end_was_seen = any(saw_its_end_and_wrote(replica, stay) for replica in everyone)
        latest = max(r.end_last_sent.get(stay.uid, stay.since) for r in everyone) + patience
        if problem := _problem_of(stay, own, latest if end_was_seen else None):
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
        seconds["held"] += stay.gpus * ((stay.until or now) - stay.since).total_seconds()
        for each in own:
            lasted = (each["ended_at"] or now) - each["started_at"]
            seconds["on record"] += each["gpus"] * lasted.total_seconds()
    rounded = {name: round(value) for name, value in seconds.items()}
    return {"pods with GPUs": dict(fates), "GPU-seconds": rounded}, problems


def _problem_of(stay, own, latest_end):
    """`latest_end` is None unless a writer saw the pod end."""
    if not own:
        is_due = latest_end and not stay.undone and stay.until != stay.since
        return "was lost" if not stay.until or is_due else None
    start, end = own[0]["started_at"], own[-1]["ended_at"]
    if {(each["uid"], each["gpus"]) for each in own} != {(stay.owner, stay.gpus)}:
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
