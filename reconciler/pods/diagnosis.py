"""Why a pod is not working. Notebooks and runs share this diagnosis."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from reconciler.model.objects import find
from reconciler.model.rows import Value
from reconciler.pods.model import ContainerStatus, Pod, Terminated
from reconciler.util.text import NAME_LIMIT, storable
from reconciler.util.times import LONG_AGO

USER = "USER"
SYSTEM = "SYSTEM"

PULL = "ImagePullBackOff"
INVALID_IMAGE = "InvalidImageName"
CREATE_ERRORS = ("CreateContainerConfigError", "CreateContainerError")
CRASHES = ("OOMKilled", "ContainerFailed")
DISRUPTIONS = ("Preempted", "Evicted", "HostMaintenance")

# What the kubelet itself keeps of a termination message.
_KUBELET_BYTES = 4096
_DISRUPTION_TARGETS = {
    "PreemptionByScheduler": "Preempted",
    "EvictionByEvictionAPI": "Evicted",
    "TerminationByKubelet": "Evicted",
    "DeletionByTaintManager": "HostMaintenance",
    "DeletionByPodGC": "HostMaintenance",
}
_NODE_FAULTS = frozenset(
    {
        "Shutdown",
        "NodeShutdown",
        "Terminated",
        "NodeLost",
        "NodeAffinity",
        "UnexpectedAdmissionError",
    }
)
# A bare 429 could be part of a tag, a port or a digest.
_THROTTLED = re.compile(r"too ?many ?requests|(?:status|code|HTTP)\W{1,3}429\b", re.IGNORECASE)
# The kubelet reports a crash a second or two late. If a pod turns unready longer than this after
# its container started, it must have been ready in between.
_REPORTING_LAG = timedelta(seconds=10)


class PodProblem(Value, frozen=True, kw_only=True):
    reason: str
    message: str
    error_kind: str = USER
    container: str | None = None
    exit_code: int | None = None
    at: datetime | None = None
    # A back-off only says that an earlier attempt failed, and that attempt said why.
    vague: bool = False


def unschedulable(pod: Pod) -> PodProblem | None:
    condition = find(pod.status.conditions, "PodScheduled", "False")
    if condition is None:
        return None
    message = _quote("the pod can't be scheduled", condition.message)
    return PodProblem(reason="Unschedulable", message=message, at=condition.last_transition_time)


def cannot_start(pod: Pod) -> PodProblem | None:
    """Find a container that can't be pulled or created. One that never will be comes first."""
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    troubles = filter(None, map(_waiting_trouble, statuses))
    return min(troubles, key=lambda trouble: trouble.reason != INVALID_IMAGE, default=None)


def crashed(pod: Pod, last_ready: datetime | None = None) -> PodProblem | None:
    """Find a crash that the pod has not recovered from."""
    for status in _relevant_statuses(pod):
        state = status.state
        if state.terminated:
            if _is_crash(state.terminated):
                return _exit(status, state.terminated)
        elif status.ready or _was_ready_again(pod, status, last_ready):
            continue
        elif state.waiting and state.waiting.reason == "CrashLoopBackOff":
            return _crash_loop(status, state.waiting.message)
        elif (last := status.last_state.terminated) and _is_earlier_crash(last):
            return _exit(status, last)
    return None


def crashes(pod: Pod, killed_from: datetime | None = None) -> Iterator[PodProblem]:
    """Yield each crash that the pod still shows. The kill that ends a deleted pod is none.

    A main container's crash counts even after a restart. The crash of a sidecar or an init
    container doesn't count once that container has recovered.
    """
    if pod.status.phase == "Succeeded":
        return
    for status in _relevant_statuses(pod):
        last, end = status.last_state.terminated, status.state.terminated
        if not (last or end):
            continue
        recovered = status.ready or (end and not _is_crash(end))
        if recovered and status not in pod.status.container_statuses:
            continue
        if last and _is_earlier_crash(last):
            yield _exit(status, last)
        died_first = end and end.finished_at and killed_from and end.finished_at < killed_from
        if end and _is_crash(end) and (died_first or not pod.deleting):
            yield _exit(status, end)


def disrupted(pod: Pod) -> PodProblem | None:
    """Find what outside the pod's own program is ending it."""
    status = pod.status
    target = find(status.conditions, "DisruptionTarget", "True")
    if status.reason in _NODE_FAULTS:
        reason, kind = "HostMaintenance", SYSTEM
    elif target:
        reason, kind = _DISRUPTION_TARGETS.get(target.reason, "Evicted"), SYSTEM
    elif status.reason == "Evicted":  # it passed a storage limit of its own
        reason, kind = "Evicted", USER
    else:
        return None
    what = {"HostMaintenance": "lost its node", "Preempted": "was preempted"}
    words = status.message or (target and target.message) or status.reason
    ended = [s for s in status.container_statuses if s.state.terminated]
    end = ended[0].state.terminated if ended else None
    return PodProblem(
        reason=reason,
        message=_quote(f"the pod {what.get(reason, 'was evicted')}", words),
        error_kind=kind,
        container=ended[0].name if ended else None,
        exit_code=end.exit_code if end else None,
        at=(target and target.last_transition_time)
        or (end and end.finished_at)
        or status.changed_at,
    )


def rejected(pod: Pod) -> PodProblem | None:
    """Find why the kubelet failed a pod, where no container says."""
    status = pod.status
    if status.phase != "Failed" or pod.deleting:
        return None
    no_room = status.reason.startswith("OutOf")  # it goes on with a resource's name
    return PodProblem(
        reason="OutOfResources"
        if no_room
        else storable(status.reason, NAME_LIMIT) or "ContainerFailed",
        message=_quote("the pod failed", status.message),
        error_kind=SYSTEM if no_room else USER,
        at=status.changed_at,
    )


def blame(pod: Pod) -> PodProblem | None:
    """Say why a pod failed of itself. A victim, ended by a stop or a teardown, gives None."""
    status = pod.status
    if status.phase == "Succeeded":
        return None
    disruption = disrupted(pod)
    crash = min(
        crashes(pod, disruption.at if disruption else None),
        key=lambda crash: (crash.at or LONG_AGO, crash.reason != "OOMKilled"),
        default=None,
    )
    if disruption and (pod.deleting or crash or status.reason or status.phase == "Failed"):
        # A drain also evicts pods that are already dead.
        died_first = crash and crash.at and disruption.at and crash.at < disruption.at
        return crash if died_first and not status.reason else disruption
    return crash or rejected(pod)


def lost_readiness(pod: Pod, started: datetime) -> bool:
    """Say whether the pod's own conditions show that it has been ready since then."""
    unready = find(pod.status.conditions, "Ready", "False")
    lost_at = unready.last_transition_time if unready else None
    return lost_at is not None and lost_at > started + _REPORTING_LAG


def _relevant_statuses(pod: Pod) -> tuple[ContainerStatus, ...]:
    """Once the main containers have ended, sidecars are killed, which says nothing of them."""
    main = pod.status.container_statuses
    if main and all(status.state.terminated for status in main):
        return main
    return pod.status.init_container_statuses + main


def _is_crash(end: Terminated) -> bool:
    return bool(end.exit_code) or end.reason == "OOMKilled"


def _is_earlier_crash(end: Terminated) -> bool:
    return _is_crash(end) and end.reason != "ContainerStatusUnknown"


def _was_ready_again(pod: Pod, status: ContainerStatus, last_ready: datetime | None) -> bool:
    started = status.state.running and status.state.running.started_at
    if not started:
        return False
    return bool(last_ready and last_ready >= started) or lost_readiness(pod, started)


def _waiting_trouble(status: ContainerStatus) -> PodProblem | None:
    waiting = status.state.waiting
    if waiting is None:
        return None
    if waiting.reason in (PULL, "ErrImagePull", "ErrImageNeverPull"):
        reason, what = PULL, "can't pull its image"
    elif waiting.reason == INVALID_IMAGE:
        reason, what = INVALID_IMAGE, "has an invalid image name"
    elif waiting.reason in CREATE_ERRORS:
        reason, what = waiting.reason, "can't be created"
    else:
        return None
    return PodProblem(
        reason=reason,
        message=_quote(f"container {status.name} {what}", waiting.message),
        error_kind=SYSTEM if reason == PULL and _THROTTLED.search(waiting.message) else USER,
        container=status.name,
        vague=waiting.reason == PULL,
    )


def _crash_loop(status: ContainerStatus, words: str) -> PodProblem:
    if last := status.last_state.terminated:
        return _exit(status, last)
    message = _quote(f"container {status.name} keeps crashing", words)
    return PodProblem(reason="ContainerFailed", message=message, container=status.name, vague=True)


def _exit(status: ContainerStatus, end: Terminated) -> PodProblem:
    out_of_memory = end.reason == "OOMKilled"
    what = "ran out of memory (OOMKilled) and exited" if out_of_memory else "exited"
    return PodProblem(
        reason="OOMKilled" if out_of_memory else "ContainerFailed",
        message=_quote(f"container {status.name} {what} with code {end.exit_code}", end.message),
        container=status.name,
        exit_code=end.exit_code,
        at=end.finished_at,
    )


def _quote(ours: str, theirs: str) -> str:
    theirs = storable(theirs.strip(), _KUBELET_BYTES)
    return storable(ours, NAME_LIMIT) + (f": {theirs}" if theirs else "")
