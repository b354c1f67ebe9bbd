"""A run's phase. The functions stand in the order of the table in docs/jobsets.md."""

from dataclasses import dataclass
from datetime import datetime

import msgspec

from reconciler.model.rows import DELETED, Culprit, Failure, Row, Value
from reconciler.pods import diagnosis
from reconciler.pods.model import STREAM_SKEW
from reconciler.runs.budget import Outcome
from reconciler.runs.details import BlockedPod, Details, restart_of
from reconciler.runs.evidence import Evidence
from reconciler.runs.model import Run
from reconciler.util.text import plural
from reconciler.util.times import format_time

RETRYABLE, PERMANENT = FAILURES = ("RetryableFailure", "PermanentFailure")

# A Job gives this reason when a failed pod ends it.
_BACKOFF_LIMIT = "BackoffLimitExceeded"


class Verdict(Value, frozen=True):
    phase: str
    reason: str
    message: str
    final: bool = False
    error_kind: str | None = None
    # The pod that can't start, if that is why the run has failed.
    blocked: BlockedPod | None = None
    began: datetime | None = None
    recheck_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class Case:
    """All that the rules read."""

    run: Run
    evidence: Evidence
    previous: Row[Details] | None
    now: datetime

    @property
    def started_at(self) -> datetime | None:
        evidence, previous = self.evidence, self.previous
        known = evidence.stored_start or (previous and previous.details.started_at)
        if known or evidence.first_pod_ran_at or not evidence.start_noticed_at:
            return known or evidence.first_pod_ran_at
        # A run that had started before we first saw it may have done so at any time.
        created_at = None if previous else self.run.metadata.creation_timestamp
        return created_at or evidence.start_noticed_at

    @property
    def recovered(self) -> bool:
        """All pods have come up since the last restart, or there has been none."""
        evidence, previous = self.evidence, self.previous
        if evidence.recovered == evidence.restart:
            return True
        if previous and previous.details.recovered and restart_of(previous) == evidence.restart:
            return True
        return evidence.reports_recovery(self.run, trust_active=not evidence.pods_seen)

    @property
    def failures(self) -> tuple[Failure, ...]:
        return self.evidence.causes.failures(self.evidence.number)

    @property
    def outcome(self) -> Outcome | None:
        """What the run's failure policy will do about the jobs that have failed."""
        failed = self.evidence.attempt.failed_groups(self.run)
        return self.run.budget.outcome((f.job[0], f.reason or _BACKOFF_LIMIT) for f in failed)


def judge(case: Case) -> Verdict:
    """Return the first verdict that applies. A failure within the budget is no failure."""
    verdict = (
        ended(case)
        or being_deleted(case)
        or suspended(case)
        or cannot_start(case)
        or bound_to_fail(case)
        or _with_blocked_pod(
            restarting(case) or running(case) or unschedulable(case) or initializing(case), case
        )
    )
    previous = case.previous
    if previous and previous.final and (case.evidence.gone or not previous.deleted_at):
        if verdict.phase != previous.phase:  # later evidence corrects the reason, not the phase
            return _as_before(previous)
        return msgspec.structs.replace(verdict, final=True)
    return verdict


def ended(case: Case) -> Verdict | None:
    ending, restarts = case.run.ending, case.run.attempt
    if ending is None:
        return None
    at = ending.condition.last_transition_time
    if ending.succeeded:
        message = f"completed after {plural(restarts, 'restart')}" if restarts else "completed"
        return Verdict("Success", "Completed", message, True, began=at)
    return msgspec.structs.replace(_failure(case, by_rule=ending.permanent), final=True, began=at)


def being_deleted(case: Case) -> Verdict | None:
    at = case.run.metadata.deletion_timestamp
    if at is None:
        return None
    if failure := cannot_start(case) or bound_to_fail(case):
        return msgspec.structs.replace(failure, final=True, recheck_at=None)
    if case.previous and case.previous.phase in FAILURES:
        return _as_before(case.previous)
    return Verdict("Aborted", DELETED, "deleted before it finished", True, began=at)


def suspended(case: Case) -> Verdict | None:
    if not case.run.suspended:
        return None
    if case.started_at:
        return Verdict("Queued", "Requeued", "suspended after it had started")
    return Verdict("Queued", "Suspended", "suspended until it is admitted or resumed")


def cannot_start(case: Case) -> Verdict | None:
    attempt = case.evidence.attempt
    blocked, until = attempt.blocked.first(), None
    if blocked is None or case.now < attempt.deadline(blocked):
        # If the pod was deleted because the run was, the verdict must last until we hear of that.
        if attempt.last_overdue is None or case.now >= attempt.last_overdue[1] + STREAM_SKEW:
            return None
        blocked, until = attempt.last_overdue[0], attempt.last_overdue[1] + STREAM_SKEW
    problem = blocked.problem
    return Verdict(
        RETRYABLE if problem.reason == diagnosis.PULL else PERMANENT,
        problem.reason,
        f"pod {blocked.pod} can't start: {problem.message}",
        error_kind=problem.error_kind,
        blocked=blocked,
        began=attempt.deadline(blocked),
        recheck_at=until,
    )


def bound_to_fail(case: Case) -> Verdict | None:
    """The run itself reports a failure only once its pods are torn down. We don't wait for that."""
    outcome = case.outcome
    if outcome in (Outcome.BUDGET_SPENT, Outcome.FAIL_BY_RULE):
        return _failure(case, by_rule=outcome is Outcome.FAIL_BY_RULE)
    return None


def restarting(case: Case) -> Verdict | None:
    if case.recovered and case.outcome is not Outcome.RESTART and not case.run.restarting:
        return None
    message = f"restart in progress (attempt {case.evidence.number})"
    if failures := case.failures:
        message += f"; {tell(failures[-1])}"
    return Verdict("Running", "Restarting", message)


def running(case: Case) -> Verdict | None:
    if (started_at := case.started_at) is None:
        return None
    message = f"running (restart attempt {case.evidence.number})"
    if cause := case.evidence.cause:
        undecided = case.outcome is Outcome.UNKNOWN
        message += "; waiting for the JobSet's failure policy" if undecided else ""
        message += f"; {tell(cause)}"
    return Verdict("Running", "Running", message, began=started_at)


def unschedulable(case: Case) -> Verdict | None:
    if waiting := case.evidence.attempt.unschedulable.first():
        message = f"{waiting.pod}: {waiting.problem.message}"
        return Verdict("Queued", "Unschedulable", message, began=waiting.since)
    return None


def initializing(case: Case) -> Verdict:
    evidence = case.evidence
    if evidence.pods_seen or case.run.reported.active:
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


def _failure(case: Case, *, by_rule: bool) -> Verdict:
    budget, cause = case.run.budget, case.evidence.cause
    if by_rule:
        why = "the failure policy forbids a restart"
    elif budget.limit:
        why = f"{budget.used} of {plural(budget.limit, 'restart')} used"
    else:
        why = "no restart is allowed"
    return Verdict(
        PERMANENT if by_rule else RETRYABLE,
        cause.reason if cause else "FailedJobs",
        f"{tell(cause)}; {why}" if cause else why,
        error_kind=cause.error_kind if cause else diagnosis.USER,
    )


def _with_blocked_pod(verdict: Verdict, case: Case) -> Verdict:
    """Name a pod that holds the run up. No event marks the end of its grace, so we look then."""
    blocked = case.evidence.attempt.blocked.first()
    if blocked is None:
        unplaced = unschedulable(case) if verdict.phase == "Running" else None
        message = f"{verdict.message}; {unplaced.message}" if unplaced else verdict.message
        return msgspec.structs.replace(verdict, message=message)
    deadline = case.evidence.attempt.deadline(blocked)
    warning = f"pod {blocked.pod} has until {format_time(deadline)} to start"
    message = f"{verdict.message}; {warning}: {blocked.problem.message}"
    return msgspec.structs.replace(verdict, message=message, recheck_at=deadline)


def _as_before(row: Row[Details]) -> Verdict:
    return Verdict(row.phase, row.reason, row.message, True, row.details.error_kind)
