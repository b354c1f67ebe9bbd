"""The parts of a Pod that a diagnosis reads."""

import sys
from datetime import datetime

import msgspec

from reconciler.kube.objects import Condition, Identity, Object, Slim, Time, find

JOBSET_PREFIX = "jobset.sigs.k8s.io/"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def _label(name: str) -> str:
    return msgspec.field(name=name, default="")


class Labels(Slim):
    """Those that tie a Pod or a Job to its owner. A struct costs a tenth of the whole map."""

    notebook_name: str = _label("notebook-name")
    jobset_name: str = _label(JOBSET_PREFIX + "jobset-name")
    jobset_uid: str = _label(JOBSET_PREFIX + "jobset-uid")
    attempt: str = _label(JOBSET_PREFIX + "restart-attempt")
    job_attempt: str = _label(JOBSET_PREFIX + "job-restart-attempt")
    replicated_job: str = _label(JOBSET_PREFIX + "replicatedjob-name")
    job_index: str = _label(JOBSET_PREFIX + "job-index")
    completion_index: str = _label(_COMPLETION_INDEX)


class Annotations(Slim):
    completion_index: str = _label(_COMPLETION_INDEX)
    default_container: str = _label("kubectl.kubernetes.io/default-container")


class MemberMetadata(Identity):
    labels: Labels = msgspec.field(default_factory=Labels)
    annotations: Annotations = msgspec.field(default_factory=Annotations)


class Waiting(Slim):
    reason: str = ""
    message: str = ""


class Running(Slim):
    started_at: Time | None = None


class Terminated(Slim):
    exit_code: int | None = None
    reason: str = ""
    message: str = ""
    started_at: Time | None = None
    finished_at: Time | None = None


class ContainerState(Slim):
    waiting: Waiting | None = None
    running: Running | None = None
    terminated: Terminated | None = None


class ContainerStatus(Slim):
    name: str = ""
    ready: bool = False
    state: ContainerState = msgspec.field(default_factory=ContainerState)
    last_state: ContainerState = msgspec.field(default_factory=ContainerState)


class PodStatus(Slim):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    # The latest change of any condition. It is worked out here, not sent by the server.
    changed_at: Time | None = None

    def __post_init__(self) -> None:
        times = (condition.last_transition_time for condition in self.conditions)
        self.changed_at = max(filter(None, times), default=None)
        self.conditions = tuple(c for c in self.conditions if is_telling(c.type, c.status))
        self.phase = sys.intern(self.phase)


class Container(Slim):
    name: str = ""


class PodSpec(Slim):
    node_name: str = ""
    containers: tuple[Container, ...] = ()


class Pod(Object):
    metadata: MemberMetadata
    spec: PodSpec = msgspec.field(default_factory=PodSpec)
    status: PodStatus = msgspec.field(default_factory=PodStatus)

    @property
    def deleting(self) -> bool:
        return self.metadata.deletion_timestamp is not None

    @property
    def ready(self) -> Condition | None:
        return find(self.status.conditions, "Ready", "True")

    @property
    def running_since(self) -> datetime | None:
        """When the first of the main containers was started."""
        states = (s.state.running or s.state.terminated for s in self.status.container_statuses)
        return min((s.started_at for s in states if s and s.started_at), default=None)


def is_telling(kind: str, status: str) -> bool:
    """Say whether a rule reads this condition. The rest would be most of a cached pod."""
    return kind in ("Ready", "DisruptionTarget") or (kind == "PodScheduled" and status == "False")
