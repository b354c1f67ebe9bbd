"""Pods that weren't there when their peers failed: they never started, or had lost their node."""

from datetime import datetime, timedelta

from reconciler.model import causes
from reconciler.model.causes import NOT_STARTED, SYSTEM, USER
from reconciler.model.objects import Condition
from reconciler.pods import diagnosis, events, starting, troubles
from reconciler.pods.model import Pod
from reconciler.pods.problems import PodProblem

# A silent node is marked NotReady after 40 s, or 50 s from Kubernetes 1.32. One that is marked
# later than that was still working when the peers failed.
_NODE_GRACE = timedelta(seconds=50)
# A rank that failed sooner than this after its start can't have given up waiting for a peer.
_SHORTEST_WAIT = timedelta(seconds=10)


def lost_node(pod: Pod, node_fault: Condition | None, failed_at: datetime) -> PodProblem | None:
    if pod.status.phase in ("Succeeded", "Failed") or any(
        status.state.terminated for status in diagnosis.relevant_statuses(pod)[-1:]
    ):
        return None
    trouble = troubles.node_down(pod, node_fault, failed_at)
    said_so_itself = node_fault is not None and node_fault.status == "False"
    if trouble is None or trouble.since > failed_at + _NODE_GRACE * (not said_so_itself):
        return None
    return PodProblem(
        reason=causes.HOST_MAINTENANCE,
        cause=trouble.cause,
        message=trouble.message,
        error_kind=SYSTEM,
    )


def never_started(
    pod: Pod, reports: events.Reports, peer_started_at: datetime | None, failed_at: datetime
) -> PodProblem | None:
    created_at = pod.metadata.creation_timestamp or failed_at
    waited = failed_at - max(created_at, peer_started_at or failed_at)
    restarts = any(status.restart_count for status in pod.status.container_statuses)
    if pod.status.phase != "Pending" or restarts or waited < _SHORTEST_WAIT:
        return None
    if problem := starting.cannot_start(pod, troubles.pull_error(reports)):
        reason = problem.reason
        words = problem.message
        kind = problem.error_kind
    elif trouble := troubles.unscheduled(pod, failed_at):
        reason = trouble.cause
        words = trouble.message
        kind = SYSTEM
    elif trouble := troubles.cannot_set_up(pod, reports):
        reason = trouble.cause
        words = trouble.message
        kind = USER if trouble.report and "not found" in trouble.report.words else SYSTEM
    else:
        reason = NOT_STARTED
        words = "it was still being set up"
        kind = SYSTEM
    message = f"it had not started when another rank exited; {words}"
    return PodProblem(reason=reason, message=message, error_kind=kind)
