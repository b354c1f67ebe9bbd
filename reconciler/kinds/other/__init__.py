"""Every other owner of pods that ask for accelerators, such as a Deployment or a bare pod.

We have no right to read such an owner and don't know its shape, so it is inferred from its pods.
The runs' rules then judge it, and its devices are counted like any run's.
"""

from dataclasses import replace

from reconciler.cluster.owners import KNOWN_KINDS
from reconciler.cluster.pods import PODS, ClusterPod
from reconciler.kinds.other.inference import OwnersOfPods
from reconciler.kinds.other.tracker import OtherAdapter, OtherTracker
from reconciler.model.kinds import Watch
from reconciler.runs.kind import run_kind


def _has_other_owner(pod: ClusterPod) -> bool:
    kind = pod.metadata.place.owner_kind
    return bool(kind) and kind not in KNOWN_KINDS


OTHER = replace(
    run_kind(
        OtherAdapter(),
        Watch("owners", PODS, takes=_has_other_owner),
        Watch("pods", PODS, takes=_has_other_owner),
        view="workloads",
        tracker=OtherTracker,
    ),
    inference=OwnersOfPods,
    is_run=False,
)
