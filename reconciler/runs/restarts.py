"""Tells of pods that are retried one by one, and of those that outlive their run."""

import heapq
from datetime import datetime

from reconciler.pods import troubles
from reconciler.pods.model import STREAM_SKEW, Pod
from reconciler.pods.template import LARGEST_INTEGER
from reconciler.runs.batch_jobs import BACKOFF_LIMIT
from reconciler.runs.state.facts import RunFacts
from reconciler.runs.state.members import CRASHED, FAILED, PENDING, RUNNING, SUCCEEDED
from reconciler.runs.wording import tell_gpus
from reconciler.util.text import plural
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
    if members.has(rank, RUNNING, SUCCEEDED) or members.worst(troubles.CRASH_LOOP, facts.now):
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
    names = ", ".join(told) + " and more" * (len(ranges) > _MOST_NAMED)
    which = f"index {names} has" if names.isdecimal() else f"indexes {names} have"
    return f"; {which} failed for good"


def tell_job_retries(facts: RunFacts) -> str:
    """Say that the culprit's Job had retried it, which the run's own budget doesn't show."""
    culprit = facts.blame
    failed = facts.evidence.attempt.failed_groups(facts.run)
    group = facts.run.group(culprit.replicated_job or "") if culprit and culprit.pod else None
    if not (group and 0 < group.retries < LARGEST_INTEGER):
        return ""
    is_spent = any((each.job[0], each.reason) == (group.name, BACKOFF_LIMIT) for each in failed)
    return f"; its Job gave up at its backoff limit of {group.retries}" if is_spent else ""


def pods_stop_by(facts: RunFacts) -> datetime | None:
    """If the run's end may have stopped its pods, say by when we will have heard of that."""
    ending = facts.run.ending
    at = ending and ending.may_stop_pods and ending.condition.last_transition_time
    return at + 2 * STREAM_SKEW if at and facts.now < at + 2 * STREAM_SKEW else None


def leftovers(facts: RunFacts) -> list[Pod]:
    """Return the pods that go on after the run has ended. Nothing will stop them."""
    run = facts.run
    evidence = facts.evidence
    is_deleted = evidence.gone or run.metadata.deletion_timestamp
    if not (run.ending and run.leaves_pods) or is_deleted or pods_stop_by(facts):
        return []
    pods = evidence.members.pods.values()
    return [pod for pod in pods if not pod.deleting and pod.status.phase not in (SUCCEEDED, FAILED)]


def tell_leftovers(facts: RunFacts) -> str:
    pods = leftovers(facts)
    if not pods:
        return ""
    names = ", ".join(heapq.nsmallest(_MOST_NAMED, (pod.metadata.name for pod in pods)))
    more = f" and {len(pods) - _MOST_NAMED} more" if len(pods) > _MOST_NAMED else ""
    state, holds = ("is", "holds") if len(pods) == 1 else ("are", "hold")
    if all(pod.status.phase == RUNNING for pod in pods):
        state = "still runs" if len(pods) == 1 else "still run"
    else:
        state += " still there"
    gpus = facts.evidence.gpus_held
    held = f" and {holds} {tell_gpus(gpus)}" if gpus else ""
    return f"; left behind: {plural(len(pods), 'pod')} {state}{held} ({names}{more})"
