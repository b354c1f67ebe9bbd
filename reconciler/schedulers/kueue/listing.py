"""Which Workloads have to be listed to judge a few objects."""

from collections.abc import Iterable
from typing import Any

from reconciler.schedulers.kueue.model import JOB_UID_LABEL


def selector_for(job_uids: Iterable[str]) -> str:
    """Select the Workloads of these jobs. Those of pods may lack the label."""
    return f"{JOB_UID_LABEL} in ({','.join(job_uids)})"


def refers_to_others(workload: dict[str, Any]) -> bool:
    """A preempted Workload names its preemptor only by the UID of another Workload."""
    conditions = workload.get("status", {}).get("conditions") or ()
    return any((c.get("type"), c.get("status")) == ("Preempted", "True") for c in conditions)
