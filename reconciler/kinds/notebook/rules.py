"""A Notebook's phase and cause. The functions follow the table in docs/notebooks.md."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import msgspec

from reconciler.kinds.notebook.evidence import Evidence
from reconciler.kinds.notebook.model import SUBMARINE_PHASES, Details
from reconciler.model.objects import Condition, find
from reconciler.model.rows import Row, Value
from reconciler.pods import diagnosis, events, starting, troubles
from reconciler.pods.events import Reports
from reconciler.pods.model import STREAM_SKEW, Pod
from reconciler.pods.problems import PodProblem
from reconciler.pods.troubles import Trouble
from reconciler.schedulers import known as schedulers
from reconciler.schedulers.protocol import Hold, Scheduler, Waiter

_STALE_COPY = ("PodFailed", "PodCompleted")


class Verdict(Value, frozen=True):
    phase: str
    reason: str
    message: str
    began: datetime | None = None
    recheck_at: datetime | None = None
    trouble: Trouble | None = None
    # If a scheduler holds the pod, this says since when, and whether waiting helps.
    hold: Hold | None = None


@dataclass(frozen=True, slots=True)
class Case:
    """All that the rules read."""

    evidence: Evidence
    # This is the pod or, until one has been seen, Kubeflow's copy of its status.
    pod: Pod | None
    reports: Reports
    node_fault: Condition | None
    scheduler: Scheduler
    previous: Row[Details] | None
    stuck_after: timedelta
    now: datetime

    @property
    def started_at(self) -> datetime | None:
        """When the present start began."""
        return self.evidence.start_at or self.evidence.notebook.metadata.creation_timestamp


def judge(case: Case) -> Verdict:
    """Return the first verdict that applies. A cause comes before its symptoms."""
    return (
        being_deleted(case)
        or stopped(case)
        or submarine_reason(case)
        or undecided(case)
        or pod_going(case)
        or node_down(case)
        or ready(case)
        or broken(case)
        or unschedulable(case)
        or refused(case)
        or cannot_set_up(case)
        or sidecar_not_started(case)
        or pulling(case)
        or not_ready(case)
        or no_pod(case)
        or creating(case)
    )


def being_deleted(case: Case) -> Verdict | None:
    if at := case.evidence.notebook.metadata.deletion_timestamp:
        return _ending(
            case, Verdict("terminating", "Deleting", "the notebook is being deleted", at)
        )
    return None


def stopped(case: Case) -> Verdict | None:
    notebook, previous = case.evidence.notebook, case.previous
    if not notebook.stop_requested:
        return None
    at = notebook.stop_requested_at
    # After a stop, the next start's pod may be seen before the annotation is seen to go.
    was_stopped = previous is not None and previous.phase == "stopped"
    if (case.evidence.pod or notebook.status.ready_replicas) and not was_stopped:
        return _ending(
            case, Verdict("terminating", "Stopping", "the notebook is being stopped", at)
        )
    return Verdict("stopped", "Stopped", "the notebook is stopped", at)


def submarine_reason(case: Case) -> Verdict | None:
    status = case.evidence.notebook.status
    if (newest := status.newest) is None:
        return None
    at = newest.last_transition_time
    if phase := SUBMARINE_PHASES.get(newest.reason):
        message = newest.message or f"the notebook is {phase}"
        if phase == "failed":
            return _troubled(
                phase, Trouble(cause=newest.reason, message=message, since=at or case.now)
            )
        return Verdict(phase, newest.reason, message, at)
    end = status.container_state.terminated
    if newest.type == "Terminated" and not newest.reason and (not end or end.exit_code is None):
        return Verdict("terminating", "Terminated", newest.message or "the container has ended", at)
    return None


def undecided(case: Case) -> Verdict | None:
    """Someone deleted the pod. We keep the verdict until we can tell whether that was a stop."""
    deleted_at, previous = case.evidence.pod_deleted_at, case.previous
    if not deleted_at or not previous:
        return None
    until = deleted_at + STREAM_SKEW
    if case.now >= until or previous.phase in ("terminating", "stopped", "deleted"):
        return None
    verdict = _as_before(previous, case.now)
    if (trouble := verdict.trouble) and is_held(previous.reason, previous.cause):
        stuck_after = timedelta() if previous.stuck else None
        hold = Hold(
            cause=trouble.cause,
            message=trouble.message,
            since=trouble.since,
            stuck_after=stuck_after,
        )
        verdict = msgspec.structs.replace(verdict, hold=hold)
    return msgspec.structs.replace(verdict, recheck_at=until)


def pod_going(case: Case) -> Verdict | None:
    if (pod := case.pod) is None:
        return None
    if problem := diagnosis.disrupted(pod):
        return _ending(case, _troubled("waiting", _trouble_of(problem, case)))
    if pod.deleting or (not case.evidence.pod_seen and _is_copy_of_ended_pod(pod)):
        return _ending(case, Verdict("waiting", "Restarting", "the pod is being replaced"))
    return None


def node_down(case: Case) -> Verdict | None:
    pod = case.evidence.pod
    if pod and (trouble := troubles.node_down(pod, case.node_fault, case.now)):
        return _troubled("waiting", trouble, "NotReady")
    return None


def ready(case: Case) -> Verdict | None:
    if not case.evidence.is_ready:
        return None
    pod = case.pod
    began = pod and (pod.ready.last_transition_time if pod.ready else pod.running_since)
    verdict = Verdict("running", "Ready", "the notebook is ready", began or None)
    # A server that crashes soon after each start is ready in between, and is not well.
    loop = pod and troubles.crash_loop(pod, case.reports, case.now)
    if loop and loop.until and case.now < loop.until:
        message = f"{verdict.message}, but {loop.message}"
        return msgspec.structs.replace(verdict, message=message, trouble=loop)
    return verdict


def broken(case: Case) -> Verdict | None:
    if (pod := case.pod) is None:
        return None
    problem = (
        starting.cannot_start(pod, troubles.pull_error(case.reports))
        or (diagnosis.rejected(pod) if pod.status.reason else None)
        or diagnosis.crashed(pod, case.evidence.ready_at)
        or diagnosis.rejected(pod)
    )
    if problem and problem.reason == diagnosis.NODE_FAULT:
        return _troubled("waiting", _trouble_of(problem, case))
    blocked = problem and problem.reason in troubles.CANNOT_START
    loop = None if blocked else troubles.crash_loop(pod, case.reports, case.now)
    if kept := _kept_from_before(case, pod, problem):
        return msgspec.structs.replace(kept, trouble=loop or kept.trouble)
    if problem is None:
        return None
    problem = diagnosis.with_probe(problem, pod, case.reports)
    trouble = loop or _trouble_of(problem, case)
    # A notebook that was ready between its crashes has been failed only since the last of them.
    began = max(trouble.since, pod.unready_since or trouble.since)
    return Verdict("failed", problem.reason, trouble.message, began, trouble=trouble)


def unschedulable(case: Case) -> Verdict | None:
    if not (case.pod and (trouble := troubles.unscheduled(case.pod, case.now))):
        return None
    previous = case.previous
    waiter = Waiter(
        metadata=case.evidence.notebook.metadata,
        now=case.now,
        cause_before=previous.cause if previous else None,
        since_before=previous.details.cause_since if previous else None,
    )
    if hold := case.scheduler.hold_on_pod(waiter, case.pod):
        held = Trouble(cause=hold.cause, message=hold.message, since=hold.since)
        return Verdict(
            "waiting", trouble.cause, hold.message, trouble.since, trouble=held, hold=hold
        )
    since = max(trouble.since, case.scheduler.released_at(waiter, case.pod) or trouble.since)
    return _troubled("waiting", msgspec.structs.replace(trouble, since=since))


def refused(case: Case) -> Verdict | None:
    report = case.reports.get(events.REFUSED)
    if report is None or _exists(case.pod):
        return None
    since = max(report.first_at, case.evidence.this_start())
    trouble = Trouble(cause=report.topic, message=report.words, since=since, report=report)
    return _troubled("failed", trouble)


def cannot_set_up(case: Case) -> Verdict | None:
    trouble = troubles.cannot_set_up(case.pod, case.reports)
    if trouble is None:
        return None
    since = max(trouble.since, case.evidence.this_start())
    return _troubled("waiting", msgspec.structs.replace(trouble, since=since))


def sidecar_not_started(case: Case) -> Verdict | None:
    if not (trouble := case.pod and troubles.sidecar_not_started(case.pod, case.reports)):
        return None
    if case.now < (due := trouble.counts_from(case.stuck_after)):
        return msgspec.structs.replace(creating(case), recheck_at=due)
    return _troubled("waiting", trouble)


def pulling(case: Case) -> Verdict | None:
    report = troubles.pull_under_way(case.pod, case.reports)
    if report and not _has_started(case.pod):
        return Verdict("pulling", report.topic, report.words, report.at)
    return None


def not_ready(case: Case) -> Verdict | None:
    pod, ready_at = case.pod, case.evidence.ready_at
    if pod and diagnosis.restarts_all_containers(pod) and not pod.unready_containers:
        message = "all of the pod's containers are being restarted"
        return Verdict("waiting", "Restarting", message, pod.unready_since)
    if pod is None or not _has_started(pod):
        return None
    started_at = pod.running_since
    was_ready = ready_at or (started_at and diagnosis.lost_readiness(pod, started_at))
    if not was_ready and started_at and case.now < started_at + troubles.FIRST_READINESS:
        message = "the notebook has started and is not ready yet"
        until = started_at + troubles.FIRST_READINESS
        return Verdict("creating", "Creating", message, case.started_at, until)
    report = troubles.failed_probe(pod, case.reports)
    if report and ready_at and report.at < ready_at:
        report = None
    since = max(filter(None, (started_at, pod.unready_since)), default=case.now)
    message = troubles.unreadiness(pod, report)
    trouble = Trouble(cause=troubles.NOT_READY, message=message, since=since, report=report)
    return _troubled("waiting", trouble)


def no_pod(case: Case) -> Verdict | None:
    if _exists(case.pod) or (since := case.started_at) is None:
        return None
    if case.now < since + case.stuck_after:
        return msgspec.structs.replace(creating(case), recheck_at=since + case.stuck_after)
    if case.evidence.notebook.is_locked:
        owed = "Open Data Hub's controller has not lifted its start-up lock"
    else:
        owed = "check the notebook controller, and whether the notebook's StatefulSet exists"
    message = f"no pod has been created, and no Event says why; {owed}"
    trouble = Trouble(cause=troubles.NO_POD, message=message, since=since)
    return Verdict("waiting", trouble.cause, message, since + case.stuck_after, trouble=trouble)


def creating(case: Case) -> Verdict:
    awaited = "its containers to start" if _exists(case.pod) else "its pod to be created"
    pod_created_at = case.pod.metadata.creation_timestamp if case.pod else None
    return Verdict(
        "creating", "Creating", f"waiting for {awaited}", pod_created_at or case.started_at
    )


def is_held(reason: str, cause: str | None) -> bool:
    """Say whether a row's cause is a scheduler's. `Preempted` may also be said of a pod."""
    return reason in (starting.UNSCHEDULABLE, starting.GATED) and cause in schedulers.CAUSES


def _troubled(phase: str, trouble: Trouble, reason: str = "") -> Verdict:
    return Verdict(phase, reason or trouble.cause, trouble.message, trouble.since, trouble=trouble)


def _trouble_of(problem: PodProblem, case: Case) -> Trouble:
    is_blocked = problem.reason in troubles.CANNOT_START
    since = problem.at or (is_blocked and case.pod and case.pod.changed_at) or case.now
    return Trouble(cause=problem.cause or problem.reason, message=problem.message, since=since)


def _ending(case: Case, verdict: Verdict) -> Verdict:
    """Add to a verdict that the pod has outlived its grace, or look again when it would have."""
    pod = case.evidence.pod
    if not (pod and (trouble := troubles.terminating(pod, case.node_fault))):
        return verdict
    if case.now < (due := trouble.counts_from(case.stuck_after)):
        return msgspec.structs.replace(verdict, recheck_at=due)
    place = f"pod {pod.metadata.name} on {pod.spec.node_name or 'no node'}"
    message = f"{verdict.message}; {trouble.message} ({place})"
    return msgspec.structs.replace(verdict, message=message, trouble=trouble)


def _kept_from_before(case: Case, pod: Pod, problem: PodProblem | None) -> Verdict | None:
    """Keep the last verdict on this pod while the pod says less than it did then."""
    previous = case.previous
    if not previous or previous.details.pod_uid != (pod.metadata.uid or None):
        return None
    alike = (problem.reason,) if problem and problem.reason == starting.PULL else diagnosis.CRASHES
    # A container that keeps exiting 0 shows no problem between its back-offs.
    restarted = any(s.last_state.terminated and not s.ready for s in pod.status.container_statuses)
    says_less = problem.vague if problem else restarted
    return _as_before(previous, case.now) if says_less and previous.reason in alike else None


def _as_before(row: Row[Details], now: datetime) -> Verdict:
    since, report = row.details.cause_since or now, row.details.report
    trouble = row.cause and Trouble(
        cause=row.cause, message=row.message, since=since, report=report
    )
    return Verdict(row.phase, row.reason, row.message, trouble=trouble or None)


def _exists(pod: Pod | None) -> bool:
    """Kubeflow's copy of a status may be there and yet show no pod."""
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
