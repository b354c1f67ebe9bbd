"""What is remembered of a run's preemptions. The JSON names are a released storage format."""

from datetime import datetime

from reconciler.model.rows import Value
from reconciler.util.text import plural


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
        count=max(later.count, earlier.count if same else earlier.count + 1),
        at=later.at or (earlier.at if same else None),
        workload_uid=later.workload_uid,
        job_uid=later.job_uid,
        cluster_queue=later.cluster_queue,
        name=later.name or (earlier.name if same_preemptor else ""),
    )


def tell_without_preemptor(count: int | None, queue: str | None) -> str:
    """Tell of a preempted run to a reader who may not know what took its place."""
    so_far = f" ({plural(count, 'preemption')} so far)" if count else ""
    where = f" in queue {queue}" if queue else ""
    return f"preempted by another workload{so_far}; waiting for quota{where}"
