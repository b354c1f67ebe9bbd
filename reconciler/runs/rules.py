"""A run's phase. The functions follow the order of the table in docs/runs.md."""

from datetime import datetime, timedelta

import msgspec

from reconciler.model.rows import DELETED, Row, Value
from reconciler.pods import starting
from reconciler.pods.model import STREAM_SKEW
from reconciler.pods.problems import SYSTEM
from reconciler.pods.troubles import CRASH_LOOP
from reconciler.runs import holdups, retries
from reconciler.runs.budget import Outcome
from reconciler.runs.case import Case
from reconciler.runs.details import BlockedPod, Cause, Details
from reconciler.runs.findings import ONE
from reconciler.runs.members import FAILED, PENDING, RUNNING, SUCCEEDED
from reconciler.runs.restart_loops import find_restart_loop
from reconciler.runs.sentences import tell_failure, tell_gpus
from reconciler.runs.silence import NO_PROGRESS
from reconciler.util.log_marks import with_log
from reconciler.util.text import plural
from reconciler.util.times import LONG_AGO, format_time, soonest

RETRYABLE, PERMANENT = FAILURES = ("RetryableFailure", "PermanentFailure")

_PASSING_TROUBLE = timedelta(minutes=1)

_replace = msgspec.structs.replace


class Verdict(Value, frozen=True):
    phase: str
    reason: str
    message: str
    final: bool = False
    error_kind: str | None = None
    cause: Cause | None = None
    # The pod that can't start, if that is why the run has failed.
    blocked: BlockedPod | None = None
    began: datetime | None = None
    recheck_at: datetime | None = None
    # The row's message ends with these words, if pods go on although the run has ended.
    leftovers: str = ""


def judge(case: Case) -> Verdict:
    """Return the first verdict that applies. A failure within the budget is no failure."""
    verdict = (
        ended(case)
        or being_deleted(case)
        or suspended(case)
        or paused(case)
        or cannot_start(case)
        or bound_to_fail(case)
        or _with_holdup(
            retrying_a_pod(case)
            or restarting(case)
            or running(case)
            or unschedulable(case)
            or initializing(case),
            case,
        )
    )
    previous = case.previous
    if previous and previous.final and (case.evidence.gone or not previous.deleted_at):
        if verdict.phase != previous.phase:  # later evidence corrects the reason, not the phase
            return _as_before(previous)
        return _replace(verdict, final=True)
    return verdict


def ended(case: Case) -> Verdict | None:
    ending, restarts = case.run.ending, case.run.attempt
    if ending is None:
        return None
    at, leftovers = ending.condition.last_transition_time, retries.tell_leftovers(case)
    restarts = case.budget.used if case.run.retries_pods else restarts
    if ending.succeeded:
        message = f"completed after {plural(restarts, 'restart')}" if restarts else "completed"
        return Verdict("Success", "Completed", message, True, began=at, leftovers=leftovers)
    failure = _failure(case, by_rule=ending.permanent)
    recheck_at = retries.pods_stop_by(case)
    return _replace(failure, final=True, began=at, recheck_at=recheck_at, leftovers=leftovers)


def being_deleted(case: Case) -> Verdict | None:
    at = case.run.metadata.deletion_timestamp
    if at is None:
        return None
    if failure := cannot_start(case) or bound_to_fail(case):
        return _replace(failure, final=True, recheck_at=None)
    if case.previous and case.previous.phase in FAILURES:
        return _as_before(case.previous)
    return Verdict("Aborted", DELETED, "deleted before it finished", True, began=at)


def suspended(case: Case) -> Verdict | None:
    if not case.run.suspended:
        return None
    reason = "Requeued" if case.started_at else "Suspended"
    cause, recheck_at = holdups.of_queue(case), None
    if cause is None:
        cause, recheck_at = holdups.of_pods(case)
    message = cause.message if cause else _tell_suspension(case)
    return Verdict(
        "Queued", reason, message, cause=cause, began=case.turned_at, recheck_at=recheck_at
    )


def paused(case: Case) -> Verdict | None:
    if not case.run.is_paused:
        return None
    reason = "Requeued" if case.started_at else "Suspended"
    return Verdict("Queued", reason, "paused: its parallelism or its number of replicas is 0")


def cannot_start(case: Case) -> Verdict | None:
    attempt = case.evidence.attempt
    blocked, until = attempt.first_blocked(case.run), None
    if blocked is None or case.now < attempt.deadline(blocked):
        # If the pod was deleted because the run was, the verdict must last until we hear of that.
        if attempt.last_overdue is None or case.now >= attempt.last_overdue[1] + STREAM_SKEW:
            return None
        blocked, until = attempt.last_overdue[0], attempt.last_overdue[1] + STREAM_SKEW
        if (group := case.run.group(blocked.rank[0])) and group.spare:
            return None
    problem = blocked.problem
    cause, _ = holdups.of_pods(case)
    if cause is None or cause.word != problem.reason:
        cause = Cause(
            word=problem.reason,
            message=f"pod {blocked.pod} can't start: {problem.message}",
            since=blocked.since,
            stuck_after=case.evidence.shared.settings.stuck_after,
        )
    return Verdict(
        RETRYABLE if problem.reason == starting.PULL or problem.error_kind == SYSTEM else PERMANENT,
        problem.reason,
        cause.message,
        error_kind=problem.error_kind,
        cause=cause,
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


def retrying_a_pod(case: Case) -> Verdict | None:
    if not (case.run.retries_pods and case.started_at and retries.is_retrying(case)):
        return None
    blame = case.blame
    message = f"retrying; {tell_failure(blame)}" if blame else "retrying a pod that failed"
    return Verdict("Running", "Restarting", message, began=_running_since(case))


def restarting(case: Case) -> Verdict | None:
    if (
        case.evidence.has_recovered
        and case.outcome is not Outcome.RESTART
        and not case.run.restarting
    ):
        return None
    message = f"restart in progress (attempt {case.evidence.number})"
    if failures := case.failures:
        message += f"; {tell_failure(failures[-1])}"
    return Verdict("Running", "Restarting", message, began=_running_since(case))


def running(case: Case) -> Verdict | None:
    if case.started_at is None:
        return None
    evidence = case.evidence
    message = f"running (restart attempt {evidence.number})"
    if case.run.retries_pods:
        used = case.budget.used
        message = f"running after {plural(used, 'restart')}" if used else "running"
    still_starting = case.count(PENDING) or not case.count(RUNNING, SUCCEEDED, FAILED)
    if evidence.turned_at and evidence.sees_pods and still_starting:
        message = f"starting: {case.count(RUNNING)} of {plural(case.run.ranks, 'rank')} running"
    message += retries.tell_failed_indexes(case)
    suspects = evidence.causes.of(evidence.number)
    if suspects and (blame := case.blame) and not (suspects.is_history and not still_starting):
        undecided = case.outcome is Outcome.UNKNOWN
        message += f"; waiting for the {case.run.kind}'s failure policy" if undecided else ""
        message += f"; {tell_failure(blame)}"
    return Verdict("Running", "Running", message, began=_running_since(case))


def unschedulable(case: Case) -> Verdict | None:
    for reason in (starting.UNSCHEDULABLE, starting.GATED):
        if found := case.evidence.members.worst(reason, case.now):
            trouble = found[0].trouble
            return Verdict("Queued", reason, trouble.message, began=trouble.since)
    return None


def initializing(case: Case) -> Verdict:
    evidence = case.evidence
    if evidence.pods_seen or case.run.reported.active:
        awaited = "its pods to start"
    elif evidence.members or not case.run.has_jobs:
        awaited = "its pods to be created"
    else:
        awaited = "its Jobs to be created"
    return Verdict("Initializing", "Initializing", f"waiting for {awaited}", began=case.turned_at)


def _failure(case: Case, *, by_rule: bool) -> Verdict:
    budget, culprit = case.budget, case.blame
    if case.run.ending and case.run.ending.ignores_budget:
        why = ""
    elif by_rule:
        why = "; the failure policy forbids a restart"
    elif culprit and culprit.reason == "DeadlineExceeded" and not culprit.replicated_job:
        why = ""  # the run's own deadline ends it whatever its budget
    elif budget.limit is None:
        why = ""
    elif budget.limit:
        why = f"; {budget.used} of {plural(budget.limit, 'restart')} used"
    else:
        why = "; no restart is allowed"
    why = retries.tell_job_retries(case) + retries.tell_failed_indexes(case) + why
    reason = culprit.reason if culprit else "FailedJobs"
    message = (f"{tell_failure(culprit)}{why}" if culprit else why).removeprefix("; ")
    failed_at = culprit.failed_at if culprit else None
    return Verdict(
        PERMANENT if by_rule else RETRYABLE,
        reason,
        message,
        error_kind=culprit.error_kind if culprit else None,
        cause=Cause(
            word=(culprit and culprit.cause) or reason,
            message=message,
            since=failed_at,
            pod=culprit.pod if culprit and case.evidence.has_culprit(culprit.pod) else None,
            node=culprit.node if culprit and culprit.scope == ONE else None,
        ),
        began=failed_at,
    )


def _with_holdup(verdict: Verdict, case: Case) -> Verdict:
    """Lead with what holds the run up. No event marks the end of a grace, so we look again then."""
    cause, recheck_at = holdups.of_pods(case)
    if loop := find_restart_loop(case):
        # Each start has troubles of a moment, such as a wait for room, which don't end the loop.
        yields_at = cause.since + _PASSING_TROUBLE if cause and cause.since else None
        if cause is None or (cause.word != CRASH_LOOP and yields_at and case.now < yields_at):
            cause, over_at = loop
            recheck_at = soonest(case.now, recheck_at, over_at, yields_at)
            return _replace(verdict, message=cause.message, cause=cause, recheck_at=recheck_at)
    cause = cause or _no_progress(case)
    parts = [cause.message] if cause else []
    suspects = case.evidence.causes.of(case.evidence.number)
    error = cause and cause.word == CRASH_LOOP and suspects and suspects.last_error
    if error and with_log(error) not in with_log(parts[0]):
        parts.append(f"last error: {error}")
    if blocked := case.evidence.attempt.first_blocked(case.run):
        deadline = case.evidence.attempt.deadline(blocked)
        recheck_at = soonest(case.now, recheck_at, deadline)
        parts.append(f"pod {blocked.pod} has until {format_time(deadline)} to start")
    if not cause or verdict.reason == "Restarting":
        parts.append(verdict.message)
    return _replace(verdict, message="; ".join(parts), cause=cause, recheck_at=recheck_at)


def _no_progress(case: Case) -> Cause | None:
    evidence = case.evidence
    if not (evidence.may_be_silent and (since := evidence.silence.since)):
        return None
    zero, gpus = evidence.attempt.lowest_started(case.run), evidence.gpus_held
    held = f"; it holds {tell_gpus(gpus)}" if gpus else ""
    return Cause(
        word=NO_PROGRESS,
        message=f"its ranks run, but have printed nothing since {format_time(since)}{held}",
        since=since,
        stuck_after=timedelta(),
        pod=zero.name if zero else None,
    )


def _tell_suspension(case: Case) -> str:
    stopped_at = case.started_at and (case.turned_at or LONG_AGO)
    if told := case.scheduler.tell_suspension(case.run.metadata, case.queue, stopped_at):
        return told
    if case.started_at:
        return "suspended after it had started"
    return "suspended until it is admitted or resumed"


def _running_since(case: Case) -> datetime | None:
    return max(filter(None, (case.started_at, case.evidence.turned_at)), default=None)


def _as_before(row: Row[Details]) -> Verdict:
    details, word = row.details, row.cause or (row.phase in FAILURES and row.reason)
    since, node = details.cause_since, details.troubled_node
    cause = Cause(word=word, message=row.message, since=since, node=node) if word else None
    message = row.message.removesuffix(details.leftovers)
    return Verdict(row.phase, row.reason, message, True, details.error_kind, cause)
