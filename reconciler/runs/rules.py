"""A JobSet's phase. The functions stand in the order of the table in docs/jobsets.md."""

from datetime import datetime

import msgspec

from reconciler.model.rows import DELETED, Culprit, Row, Value
from reconciler.pods import diagnosis
from reconciler.pods.model import STREAM_SKEW
from reconciler.runs import budget
from reconciler.runs.budget import Outcome
from reconciler.runs.details import BlockedPod, Details
from reconciler.runs.evidence import Evidence
from reconciler.runs.model import (
    JobSet,
)
from reconciler.util.text import plural
from reconciler.util.times import format_time

RETRYABLE, PERMANENT = FAILURES = ("RetryableFailure", "PermanentFailure")

# What a Job says when a failed pod ends it.
_BACKOFF_LIMIT = "BackoffLimitExceeded"


class Verdict(Value, frozen=True):
    phase: str
    reason: str
    message: str
    final: bool = False
    error_kind: str | None = None
    # The pod that can't start, if that is why.
    stuck: BlockedPod | None = None
    began: datetime | None = None
    recheck_at: datetime | None = None


def judge(
    jobset: JobSet, evidence: Evidence, previous: Row[Details] | None, now: datetime
) -> Verdict:
    """Return the first verdict that applies. A failure within the budget is no failure."""
    verdict = (
        completed(jobset)
        or failed(jobset, evidence)
        or being_deleted(jobset, evidence, previous, now)
        or suspended(jobset, evidence)
        or cannot_start(evidence, now)
        or doomed(jobset, evidence)
        or _with_stuck_pod(
            restarting(jobset, evidence)
            or running(jobset, evidence)
            or unschedulable(evidence)
            or initializing(jobset, evidence),
            evidence,
        )
    )
    if previous and previous.final and (evidence.gone or not previous.deleted_at):
        if verdict.phase != previous.phase:  # later evidence corrects the reason, not the phase
            return _as_before(previous)
        return msgspec.structs.replace(verdict, final=True)
    return verdict


def completed(jobset: JobSet) -> Verdict | None:
    condition = jobset.condition("Completed")
    if condition is None:
        return None
    restarts = jobset.status.restarts
    message = f"completed after {plural(restarts, 'restart')}" if restarts else "completed"
    return Verdict("Success", "Completed", message, True, began=condition.last_transition_time)


def failed(jobset: JobSet, evidence: Evidence) -> Verdict | None:
    condition = jobset.condition("Failed")
    if condition is None:
        return None
    verdict = _failure(jobset, evidence, by_rule=condition.reason.startswith("FailJobSet"))
    return msgspec.structs.replace(verdict, final=True, began=condition.last_transition_time)


def being_deleted(
    jobset: JobSet, evidence: Evidence, previous: Row[Details] | None, now: datetime
) -> Verdict | None:
    at = jobset.metadata.deletion_timestamp
    if at is None:
        return None
    if failure := cannot_start(evidence, now) or doomed(jobset, evidence):
        return msgspec.structs.replace(failure, final=True, recheck_at=None)
    if previous and previous.phase in FAILURES:
        return _as_before(previous)
    return Verdict("Aborted", DELETED, "deleted before it finished", True, began=at)


def suspended(jobset: JobSet, evidence: Evidence) -> Verdict | None:
    if not jobset.spec.suspend:
        return None
    if evidence.started_at:
        return Verdict("Queued", "Requeued", "suspended after it had started")
    return Verdict("Queued", "Suspended", "suspended until it is admitted or resumed")


def cannot_start(evidence: Evidence, now: datetime) -> Verdict | None:
    ranks = evidence.ranks
    stuck, until = ranks.stuck.first(), None
    if stuck is None or now < ranks.deadline(stuck):
        if ranks.last_overdue is None or now >= ranks.last_overdue[1] + STREAM_SKEW:
            return None
        stuck, until = ranks.last_overdue[0], ranks.last_overdue[1] + STREAM_SKEW
    trouble = stuck.problem
    return Verdict(
        RETRYABLE if trouble.reason == diagnosis.PULL else PERMANENT,
        trouble.reason,
        f"pod {stuck.pod} can't start: {trouble.message}",
        error_kind=trouble.error_kind,
        stuck=stuck,
        began=ranks.deadline(stuck),
        recheck_at=until,
    )


def doomed(jobset: JobSet, evidence: Evidence) -> Verdict | None:
    """Answers without waiting for the teardown, which the JobSet does."""
    outcome = _outcome(jobset, evidence)
    if outcome in (Outcome.BUDGET_SPENT, Outcome.FAIL_BY_RULE):
        return _failure(jobset, evidence, by_rule=outcome is Outcome.FAIL_BY_RULE)
    return None


def restarting(jobset: JobSet, evidence: Evidence) -> Verdict | None:
    due = _outcome(jobset, evidence) is Outcome.RESTART
    if not (due or evidence.recovered != evidence.restart or jobset.condition("RestartingJobSet")):
        return None
    message = f"restart in progress (attempt {evidence.attempt})"
    if failures := evidence.failures():
        message += f"; {tell(failures[-1])}"
    return Verdict("Running", "Restarting", message)


def running(jobset: JobSet, evidence: Evidence) -> Verdict | None:
    if evidence.started_at is None:
        return None
    message = f"running (restart attempt {evidence.attempt})"
    if cause := evidence.cause:
        undecided = _outcome(jobset, evidence) is Outcome.UNKNOWN
        message += "; waiting for the JobSet's failure policy" if undecided else ""
        message += f"; {tell(cause)}"
    return Verdict("Running", "Running", message, began=evidence.started_at)


def unschedulable(evidence: Evidence) -> Verdict | None:
    if stuck := evidence.ranks.unschedulable.first():
        message = f"{stuck.pod}: {stuck.problem.message}"
        return Verdict("Queued", "Unschedulable", message, began=stuck.since)
    return None


def initializing(jobset: JobSet, evidence: Evidence) -> Verdict:
    active = any(status.active for status in jobset.status.replicated_jobs_status)
    if evidence.pods_seen or active:
        awaited = "its pods to start"
    else:
        awaited = "its pods to be created" if evidence.members else "its Jobs to be created"
    return Verdict("Initializing", "Initializing", f"waiting for {awaited}")


def tell(culprit: Culprit) -> str:
    """Say who failed, where and how."""
    numbers = (culprit.replicated_job, culprit.job_index, culprit.completion_index)
    rank = "/".join(str(part) for part in numbers if part not in (None, ""))
    if culprit.pod:
        node = f" on {culprit.node}" if culprit.node else ""
        return f"{rank} (pod {culprit.pod}{node}) failed: {culprit.message}"
    cause = ": ".join(filter(None, (culprit.reason, culprit.message)))
    return f"Job {rank} failed: {cause}" if culprit.replicated_job else cause


def _outcome(jobset: JobSet, evidence: Evidence) -> Outcome | None:
    dooms = evidence.ranks.dooms(jobset)
    return budget.outcome(jobset, ((doom.job[0], doom.reason or _BACKOFF_LIMIT) for doom in dooms))


def _failure(jobset: JobSet, evidence: Evidence, *, by_rule: bool) -> Verdict:
    limit = jobset.spec.failure_policy.max_restarts
    if by_rule:
        why = "the failure policy forbids a restart"
    else:
        why = f"{budget.charged(jobset)} of {plural(limit, 'restart')} used"
        why = why if limit else "no restart is allowed"
    cause = evidence.cause
    return Verdict(
        PERMANENT if by_rule else RETRYABLE,
        cause.reason if cause else "FailedJobs",
        f"{tell(cause)}; {why}" if cause else why,
        error_kind=cause.error_kind if cause else diagnosis.USER,
    )


def _with_stuck_pod(verdict: Verdict, evidence: Evidence) -> Verdict:
    """Name a pod that holds the run up. No event marks the end of its grace, so look then."""
    stuck = evidence.ranks.stuck.first()
    if stuck is None:
        unplaced = unschedulable(evidence) if verdict.phase == "Running" else None
        message = f"{verdict.message}; {unplaced.message}" if unplaced else verdict.message
        return msgspec.structs.replace(verdict, message=message)
    deadline = evidence.ranks.deadline(stuck)
    warning = f"pod {stuck.pod} has until {format_time(deadline)} to start: {stuck.problem.message}"
    return msgspec.structs.replace(
        verdict, message=f"{verdict.message}; {warning}", recheck_at=deadline
    )


def _as_before(row: Row[Details]) -> Verdict:
    return Verdict(row.phase, row.reason, row.message, True, row.details.error_kind)
