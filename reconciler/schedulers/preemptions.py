"""What is remembered of a run's preemptions. The JSON names are a released storage format."""

from datetime import datetime

from reconciler.model.rows import Value


class Preemption(Value, frozen=True):
    """A run's last preemption, and how many it has had. A scheduler may forget both."""

    count: int
    # This is unknown if the run had been admitted again before we saw it.
    at: datetime | None
    workload_uid: str
    job_uid: str
    cluster_queue: str
    # The preemptor's kind and name, if it was seen in the same namespace.
    name: str = ""


def merged(earlier: Preemption | None, later: Preemption | None) -> Preemption | None:
    if earlier is None or later is None:
        return earlier or later
    same_preemptor = earlier.workload_uid == later.workload_uid
    same = same_preemptor and (not later.at or not earlier.at or later.at == earlier.at)
    return Preemption(
        max(later.count, earlier.count + (not same)),
        later.at or (earlier.at if same else None),
        later.workload_uid,
        later.job_uid,
        later.cluster_queue,
        later.name or (earlier.name if same_preemptor else ""),
    )
