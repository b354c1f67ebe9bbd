"""Tells of pods that are retried one by one."""

from reconciler.model import causes
from reconciler.pods.template import LARGEST_INTEGER
from reconciler.runs.batch_jobs import BACKOFF_LIMIT
from reconciler.runs.members import CRASHED, FAILED, PENDING, RUNNING, SUCCEEDED
from reconciler.runs.state.facts import RunFacts
from reconciler.util.times import LONG_AGO

_MOST_NAMED = 5


def is_retrying(facts: RunFacts) -> bool:
    """Say whether a rank has failed, is being tried again, and doesn't run yet."""
    run = facts.run
    culprit = facts.evidence.culprit
    members = facts.evidence.members
    if run.restarting:
        return True
    if not (culprit and culprit.pod) or culprit.failed_at < (facts.evidence.turned_at or LONG_AGO):
        return False
    index = culprit.completion_index
    rank = culprit.replicated_job or "", -1, -1 if index is None else index
    # A crash loop is a cause of its own, and each of its turns is not worth a transition.
    if members.has(rank, RUNNING, SUCCEEDED) or members.worst(causes.CRASH_LOOPING, facts.now):
        return False
    group = run.group(rank[0])
    if group and any(low <= rank[2] <= high for low, high in group.failed_indexes):
        return False
    # A Job waits for up to six minutes before it replaces a pod whose failure it has counted.
    failures = members.count_of(rank, CRASHED, FAILED)
    budget = run.budget
    is_within_budget = budget.limit is None or failures <= budget.limit
    backs_off = failures > 0 and is_within_budget and 0 < facts.count(FAILED) <= budget.used
    was_retrying = facts.previous is not None and facts.previous.reason == "Restarting"
    restarts_in_place = bool(group and group.counts_restarts) and members.has(rank, CRASHED)
    return was_retrying or backs_off or restarts_in_place or members.has(rank, PENDING)


def tell_failed_indexes(facts: RunFacts) -> str:
    ranges = [each for group in facts.run.groups for each in group.failed_indexes]
    if not ranges:
        return ""
    told = [str(low) if low == high else f"{low}-{high}" for low, high in ranges[:_MOST_NAMED]]
    more = " and more" if len(ranges) > _MOST_NAMED else ""
    if len(ranges) == 1 and ranges[0][0] == ranges[0][1]:
        return f"index {told[0]} has failed for good"
    return f"indexes {', '.join(told)}{more} have failed for good"


def tell_job_retries(facts: RunFacts) -> str:
    """Say that the culprit's Job had retried it, which the run's own budget doesn't show."""
    culprit = facts.blame
    failed = facts.evidence.attempt.failed_groups(facts.run)
    group = facts.run.group(culprit.replicated_job or "") if culprit and culprit.pod else None
    if not (group and 0 < group.retries < LARGEST_INTEGER):
        return ""
    is_spent = any((each.job[0], each.reason) == (group.name, BACKOFF_LIMIT) for each in failed)
    return f"its Job gave up at its backoff limit of {group.retries}" if is_spent else ""
