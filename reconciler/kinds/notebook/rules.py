"""A Notebook's phase. The functions stand in the order of the table in docs/notebooks.md."""

from datetime import datetime, timedelta

from reconciler.kinds.notebook.evidence import Evidence
from reconciler.kinds.notebook.model import SUBMARINE_PHASES, Details, Notebook
from reconciler.model.objects import find
from reconciler.model.rows import Row, Value
from reconciler.pods import diagnosis
from reconciler.pods.model import STREAM_SKEW, Pod

# A server that has just started isn't ready either, and that is no trouble.
FIRST_READINESS = timedelta(seconds=30)

_STALE_COPY = ("PodFailed", "PodCompleted")


class Verdict(Value, frozen=True):
    phase: str
    reason: str
    message: str
    began: datetime | None = None
    recheck_at: datetime | None = None


def judge(evidence: Evidence, previous: Row[Details] | None, now: datetime) -> Verdict:
    """Return the first verdict that applies; a cause outranks its symptoms."""
    notebook, pod = evidence.notebook, evidence.pod_or_copy()
    return (
        being_deleted(notebook)
        or stopped(evidence, previous)
        or submarine_reason(notebook)
        or undecided(evidence, previous, now)
        or pod_going(evidence, pod)
        or ready(evidence, pod)
        or broken(evidence, pod, previous)
        or unschedulable(pod)
        or refused(evidence, pod)
        or volume_missing(evidence, pod)
        or pulling(evidence, pod)
        or not_ready(evidence, pod, now)
        or creating(pod)
    )


def being_deleted(notebook: Notebook) -> Verdict | None:
    if at := notebook.metadata.deletion_timestamp:
        return Verdict("terminating", "Deleting", "the notebook is being deleted", at)
    return None


def stopped(evidence: Evidence, previous: Row[Details] | None) -> Verdict | None:
    notebook = evidence.notebook
    if not notebook.stop_requested:
        return None
    # After a stop, the next start's pod may be seen before the annotation is seen to go.
    was_stopped = previous is not None and previous.phase == "stopped"
    if (evidence.pod or notebook.status.ready_replicas) and not was_stopped:
        return Verdict("terminating", "Stopping", "the notebook is being stopped")
    return Verdict("stopped", "Stopped", "the notebook is stopped", notebook.stop_requested_at)


def submarine_reason(notebook: Notebook) -> Verdict | None:
    newest = notebook.status.newest
    if newest is None:
        return None
    at = newest.last_transition_time
    if phase := SUBMARINE_PHASES.get(newest.reason):
        return Verdict(phase, newest.reason, newest.message or f"the notebook is {phase}", at)
    end = notebook.status.container_state.terminated
    if newest.type == "Terminated" and not newest.reason and (not end or end.exit_code is None):
        return Verdict("terminating", "Terminated", newest.message or "the container has ended", at)
    return None


def undecided(evidence: Evidence, previous: Row[Details] | None, now: datetime) -> Verdict | None:
    """Someone deleted the pod. Keep the verdict until we can tell whether that was a stop."""
    if not evidence.pod_deleted_at or not previous:
        return None
    until = evidence.pod_deleted_at + STREAM_SKEW
    if now >= until or previous.phase in ("terminating", "stopped", "deleted"):
        return None
    return Verdict(previous.phase, previous.reason, previous.message, recheck_at=until)


def pod_going(evidence: Evidence, pod: Pod | None) -> Verdict | None:
    if pod is None:
        return None
    if trouble := diagnosis.disrupted(pod):
        return Verdict("waiting", trouble.reason, trouble.message, trouble.at)
    if pod.deleting or (not evidence.pod_seen and _is_copy_of_ended_pod(pod)):
        return Verdict("waiting", "Restarting", "the pod is being replaced")
    return None


def ready(evidence: Evidence, pod: Pod | None) -> Verdict | None:
    copy = evidence.notebook.status
    condition = pod.ready if pod else None
    if condition or (not evidence.pod_seen and copy.conditions is None and copy.ready_replicas):
        began = condition.last_transition_time if condition else pod and pod.running_since
        return Verdict("running", "Ready", "the notebook is ready", began or None)
    return None


def broken(evidence: Evidence, pod: Pod | None, previous: Row[Details] | None) -> Verdict | None:
    if pod is None:
        return None
    trouble = (
        diagnosis.cannot_start(pod)
        or diagnosis.crashed(pod, evidence.ready_at)
        or diagnosis.rejected(pod)
    )
    if previous and previous.details.pod_uid == (pod.metadata.uid or None):
        alike = (trouble.reason,) if trouble and trouble.reason == diagnosis.PULL else ()
        # A container that keeps exiting 0 shows no trouble between its back-offs.
        restarted = any(
            s.last_state.terminated and not s.ready for s in pod.status.container_statuses
        )
        says_less = trouble.vague if trouble else restarted
        if says_less and previous.reason in (alike or diagnosis.CRASHES):
            return Verdict("failed", previous.reason, previous.message)
    return Verdict("failed", trouble.reason, trouble.message, trouble.at) if trouble else None


def unschedulable(pod: Pod | None) -> Verdict | None:
    if pod and (trouble := diagnosis.unschedulable(pod)):
        return Verdict("waiting", trouble.reason, trouble.message, trouble.at)
    return None


def refused(evidence: Evidence, pod: Pod | None) -> Verdict | None:
    if not _exists(pod) and (report := evidence.report("FailedCreate")):
        return Verdict("failed", report.reason, report.words)
    return None


def volume_missing(evidence: Evidence, pod: Pod | None) -> Verdict | None:
    report = evidence.report("FailedMount", "FailedAttachVolume", "Pulling", "Pulled")
    # Images are pulled only once the volumes are mounted, so a later pull means that they are.
    if report and report.reason.startswith("Failed") and not _has_started(pod):
        return Verdict("waiting", report.reason, report.words)
    return None


def pulling(evidence: Evidence, pod: Pod | None) -> Verdict | None:
    report = evidence.report("Pulling", "Pulled")
    if report and report.reason == "Pulling" and not _has_started(pod):
        return Verdict("pulling", report.reason, report.words)
    return None


def not_ready(evidence: Evidence, pod: Pod | None, now: datetime) -> Verdict | None:
    if pod is None or not _has_started(pod):
        return None
    since = pod.running_since
    was_ready = evidence.ready_at or (since and diagnosis.lost_readiness(pod, since))
    if not was_ready and since and now < since + FIRST_READINESS:
        message = "the notebook has started and is not ready yet"
        return Verdict("creating", "Creating", message, recheck_at=since + FIRST_READINESS)
    report = evidence.report("Unhealthy")
    if report and (not evidence.ready_at or report.at >= evidence.ready_at):
        return Verdict("waiting", "NotReady", report.words)
    return Verdict("waiting", "NotReady", "the notebook runs but is not ready")


def creating(pod: Pod | None) -> Verdict:
    awaited = "its containers to start" if _exists(pod) else "its pod to be created"
    return Verdict("creating", "Creating", f"waiting for {awaited}")


def _exists(pod: Pod | None) -> bool:
    """A copy may be there and yet show no pod."""
    if pod is None or pod.metadata.uid:
        return pod is not None
    state = pod.status.container_statuses[0].state
    return bool(pod.status.conditions or state.waiting or state.running)


def _has_started(pod: Pod | None) -> bool:
    if pod is None:
        return False
    statuses = pod.status.container_statuses
    return pod.status.phase == "Running" or (
        bool(statuses) and all(status.state.running for status in statuses)
    )


def _is_copy_of_ended_pod(copy: Pod) -> bool:
    condition = find(copy.status.conditions, "Ready")
    end = copy.status.container_statuses[0].state.terminated
    return bool(
        (condition and condition.reason in _STALE_COPY)
        or (end and end.reason == "ContainerStatusUnknown")
    )
