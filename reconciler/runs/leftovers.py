"""Tells of pods that go on after their run has ended."""

import heapq
from datetime import datetime

from reconciler.pods.model import STREAM_SKEW, Pod
from reconciler.runs.members import FAILED, RUNNING, SUCCEEDED
from reconciler.runs.state.facts import RunFacts
from reconciler.runs.wording import tell_gpus
from reconciler.util.text import plural

_MOST_NAMED = 5


def pods_stop_by(facts: RunFacts) -> datetime | None:
    """If the run's end may have stopped its pods, say by when we will have heard of that."""
    ending = facts.run.ending
    at = ending and ending.may_stop_pods and ending.condition.last_transition_time
    return at + 2 * STREAM_SKEW if at and facts.now < at + 2 * STREAM_SKEW else None


def _leftovers(facts: RunFacts) -> list[Pod]:
    """Return the pods that go on after the run has ended. Nothing will stop them."""
    run = facts.run
    evidence = facts.evidence
    is_deleted = evidence.gone or run.metadata.deletion_timestamp
    if not (run.ending and run.leaves_pods) or is_deleted or pods_stop_by(facts):
        return []
    pods = evidence.members.pods.values()
    return [pod for pod in pods if not pod.deleting and pod.status.phase not in (SUCCEEDED, FAILED)]


def tell_leftovers(facts: RunFacts) -> str:
    pods = _leftovers(facts)
    if not pods:
        return ""
    names = ", ".join(heapq.nsmallest(_MOST_NAMED, (pod.metadata.name for pod in pods)))
    more = f" and {len(pods) - _MOST_NAMED} more" if len(pods) > _MOST_NAMED else ""
    is_one = len(pods) == 1
    if all(pod.status.phase == RUNNING for pod in pods):
        state = "still runs" if is_one else "still run"
    else:
        state = "is still there" if is_one else "are still there"
    holds = "holds" if is_one else "hold"
    gpus = facts.evidence.gpus_held
    held = f" and {holds} {tell_gpus(gpus)}" if gpus else ""
    return f"; left behind: {plural(len(pods), 'pod')} {state}{held} ({names}{more})"
