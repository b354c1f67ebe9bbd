"""The restart budget, and what a JobSet's failure policy will do about a failed Job."""

import enum
from collections.abc import Iterable

from reconciler.pods.template import LARGEST_INTEGER
from reconciler.runs.model import JobSet

_CHARGED = ("RestartJobSet", "RestartJob")
_UNCHARGED = ("RestartJobSetAndIgnoreMaxRestarts", "RestartJobAndIgnoreMaxRestarts")


class Outcome(enum.Enum):
    RESTART = enum.auto()
    BUDGET_SPENT = enum.auto()
    FAIL_BY_RULE = enum.auto()
    UNKNOWN = enum.auto()


def charged(jobset: JobSet) -> int:
    status = jobset.status
    whole = status.restarts_count_towards_max
    if not any(rule.action in _UNCHARGED for rule in jobset.spec.failure_policy.rules):
        whole = max(whole, status.restarts)  # early releases have no count of their own
    jobs = sum(sum(job.job_restarts_count_towards_max) for job in status.replicated_jobs_status)
    return min(LARGEST_INTEGER, whole + jobs)


def outcome(jobset: JobSet, failures: Iterable[tuple[str, str]]) -> Outcome | None:
    """Foresee the answer to Jobs that failed, each given as its replicated job and its reason."""
    outcomes = {found for job, reason in failures for found in _possible(jobset, job, reason)}
    if len(outcomes) > 1:  # it depends on a pattern, or on which Job the JobSet sees first
        return Outcome.UNKNOWN
    return outcomes.pop() if outcomes else None


def _possible(jobset: JobSet, replicated_job: str, reason: str) -> Iterable[Outcome]:
    for rule in jobset.spec.failure_policy.rules:
        if reason not in (rule.on_job_failure_reasons or (reason,)):
            continue
        if replicated_job not in (rule.target_replicated_jobs or (replicated_job,)):
            continue
        yield _effect(jobset, rule.action)
        # Patterns are users' regular expressions, which we never run: it may match or not.
        if not rule.on_job_failure_message_patterns:
            return
    yield _effect(jobset, "RestartJobSet")


def _effect(jobset: JobSet, action: str) -> Outcome:
    if action == "FailJobSet":
        return Outcome.FAIL_BY_RULE
    if action in _UNCHARGED:
        return Outcome.RESTART
    if action not in _CHARGED:
        return Outcome.UNKNOWN
    has_budget = charged(jobset) < jobset.spec.failure_policy.max_restarts
    return Outcome.RESTART if has_budget else Outcome.BUDGET_SPENT
