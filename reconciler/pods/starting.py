"""Why a pod can't start, as far as its own status says."""

import re

from reconciler.model.objects import find
from reconciler.pods.model import ContainerStatus, Pod
from reconciler.pods.problems import SYSTEM, PodProblem, quote, whose, whose_pull

UNSCHEDULABLE = "Unschedulable"
GATED = "SchedulingGated"
PULL = "ImagePullBackOff"
INVALID_IMAGE = "InvalidImageName"
CREATE_ERRORS = ("CreateContainerConfigError", "CreateContainerError")

# The kubelet alternates between these reasons and the back-off, so they all count as one.
_PULL_ERRORS = (
    *(PULL, "ErrImagePull", "ErrImageNeverPull"),
    *("ImageInspectError", "RegistryUnavailable", "SignatureValidationFailed"),
)
# The scheduler goes on to say why preemption wouldn't help, which only repeats its first part.
_SCHEDULERS_AFTERWORD = re.compile(r"\.? (no new claims to deallocate|preemption: ).*", re.DOTALL)


def unschedulable(pod: Pod) -> PodProblem | None:
    condition = find(pod.status.conditions, "PodScheduled", "False")
    if condition is None:
        return None
    if condition.reason == GATED:
        gates = ", ".join(gate.name for gate in pod.spec.scheduling_gates)
        reason = GATED
        message = quote("the pod waits on a scheduling gate", gates)
    else:
        words = _SCHEDULERS_AFTERWORD.sub("", condition.message)
        reason = UNSCHEDULABLE
        message = quote("the pod can't be scheduled", words)
    return PodProblem(reason=reason, message=message, at=condition.last_transition_time)


def cannot_start(pod: Pod, pull_error: str = "") -> PodProblem | None:
    """Find a container that can't be pulled or created. One that never will be comes first.

    `pull_error` is what an Event said of the last pull, which a back-off may leave out.
    """
    statuses = (*pod.status.init_container_statuses, *pod.status.container_statuses)
    problems = filter(None, (_waiting_problem(status, pull_error) for status in statuses))
    return min(problems, key=lambda problem: problem.reason != INVALID_IMAGE, default=None)


def _waiting_problem(status: ContainerStatus, pull_error: str) -> PodProblem | None:
    waiting = status.state.waiting
    if waiting is None:
        return None
    if waiting.reason in _PULL_ERRORS:
        reason = PULL
        what = "can't pull its image"
    elif waiting.reason == INVALID_IMAGE:
        reason = INVALID_IMAGE
        what = "has an invalid image name"
    elif waiting.reason in CREATE_ERRORS:
        reason = waiting.reason
        what = "can't be created"
    else:
        return None
    backing_off = waiting.reason == PULL
    words = (backing_off and pull_error) or waiting.message
    error_kind = whose_pull(words) if reason == PULL else whose(words)
    return PodProblem(
        reason=reason,
        message=quote(f"container {status.name} {what}", words),
        error_kind=SYSTEM if waiting.reason == "RegistryUnavailable" else error_kind,
        container=status.name,
        vague=backing_off,
    )
