"""Finds the one object that a pod belongs to, from nothing but its labels and owner references.

No owner is looked up, so this takes no rights on kinds that we don't know.
"""

import uuid
from collections.abc import Mapping
from sys import intern

from reconciler.model.objects import Identity, OwnerReference
from reconciler.model.sanitizing import sanitized_name
from reconciler.pods.placement import Placement, Rank

_JOBSET = "jobset.sigs.k8s.io/"
_KUBEFLOW = "training.kubeflow.org/"
# These labels hold the name of a pod's owner.
JOBSET_NAME = _JOBSET + "jobset-name"
KUBEFLOW_JOB_NAME = _KUBEFLOW + "job-name"
NOTEBOOK_NAME = "notebook-name"
# Every release of Kubernetes sets this label. Its prefixed twin came only in 1.27.
JOB_NAME = "job-name"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
# A Job's pods have no name as a group. This is Kueue's name for them.
JOB_GROUP = "main"
# A pod that nothing owns is its own owner, of this kind.
BARE_POD = "Pod"

_KUBEFLOW_KINDS = {
    "pytorchjob-controller": "PyTorchJob",
    "tfjob-controller": "TFJob",
    "xgboostjob-controller": "XGBoostJob",
}
# The pods of these kinds belong to them through other objects, so only a label names the top one.
_KINDS_BY_LABEL = {
    "leaderworkerset.sigs.k8s.io/name": "LeaderWorkerSet",
    "sparkoperator.k8s.io/app-name": "SparkApplication",
}
# These kinds have rules of their own. Another API group's kind of the same name has not.
KNOWN_KINDS = frozenset({"JobSet", "Job", "Notebook", *_KUBEFLOW_KINDS.values()})
_RESERVED_KINDS = KNOWN_KINDS | {"TrainJob", "ClusterExtension", "Operator", "Other", BARE_POD}

Labels = Mapping[str, str]


def known_owner(labels: Labels, controller: OwnerReference | None, index: str) -> Placement | None:
    """Place a pod or a Job whose owner is of a known kind. `index` is its completion index."""
    if JOBSET_NAME in labels:
        group = _name(labels.get(_JOBSET + "replicatedjob-name", ""))
        return Placement(
            owner_kind="JobSet",
            owner_name=_name(labels[JOBSET_NAME]),
            owner_uid=_name(labels.get(_JOBSET + "jobset-uid", "")),
            rank=(group, number(labels.get(_JOBSET + "job-index", "")), number(index, -1)),
            attempt=number(labels.get(_JOBSET + "restart-attempt", "")),
            job_attempt=number(labels.get(_JOBSET + "job-restart-attempt", "")),
        )
    if kind := _KUBEFLOW_KINDS.get(labels.get(_KUBEFLOW + "operator-name", "")):
        group = _name(labels.get(_KUBEFLOW + "replica-type", ""))
        rank = (group, -1, number(labels.get(_KUBEFLOW + "replica-index", "")))
        return _place(kind, labels.get(KUBEFLOW_JOB_NAME, ""), _uid_of(controller), rank)
    job_rank = (JOB_GROUP, -1, number(index, -1))
    if controller and controller.kind == "Job" and controller.group in ("", "batch"):
        return _place("Job", controller.name, controller.uid, job_rank)
    if NOTEBOOK_NAME in labels and (controller is None or controller.kind == "StatefulSet"):
        return _place("Notebook", labels[NOTEBOOK_NAME], "", ("", -1, -1))
    if controller is None and JOB_NAME in labels and "controller-uid" in labels:
        return _place("Job", labels[JOB_NAME], labels["controller-uid"], job_rank)
    return None


def other_owner(
    pod: Identity, labels: Labels, controller: OwnerReference | None, prefix: str, group: str
) -> Placement:
    """Place any other pod. `prefix` is what its name was generated from."""
    rank = (_name(group), -1, -1)
    if (owner := _top_owner(labels, controller, prefix)) is None:
        return _place(BARE_POD, pod.name, pod.uid, rank)
    kind, name = owner
    # A reference's UID won't do. Anyone may forge one, its owner may have pods in many namespaces,
    # and it changes when pods are orphaned and adopted.
    uid = uuid.uuid5(uuid.NAMESPACE_URL, f"{kind}/{pod.namespace}/{name}")
    return _place(kind, name, str(uid), rank)


def _top_owner(
    labels: Labels, controller: OwnerReference | None, prefix: str
) -> tuple[str, str] | None:
    for label, kind in _KINDS_BY_LABEL.items():
        if name := labels.get(label):
            return kind, name
    # A pod that has been orphaned or relabelled still has the name that its owner gave it.
    maker = controller.name if controller else prefix.removesuffix("-")
    kind = controller.kind if controller else ""
    revision = f"-{labels.get('pod-template-hash')}"
    if kind in ("ReplicaSet", "") and maker.endswith(revision):
        return "Deployment", maker.removesuffix(revision)
    if not kind and maker and "statefulset.kubernetes.io/pod-name" in labels:
        return "StatefulSet", maker
    if controller is None or kind in ("", "Node"):  # a Node owns the mirrors of its static pods
        return None
    if (controller.group, kind) == ("batch.volcano.sh", "Job"):
        return "VolcanoJob", maker
    return f"{kind}.{controller.group}" if kind in _RESERVED_KINDS else kind, maker


def number(label: str, default: int = 0) -> int:
    """Read a label as a number. Anyone can write a label, so it may be none."""
    return int(label) if label.isdecimal() and len(label) < 10 else default


def _uid_of(owner: OwnerReference | None) -> str:
    return owner.uid if owner else ""


def _place(kind: str, name: str, uid: str, rank: Rank) -> Placement:
    return Placement(
        owner_kind=_name(kind), owner_name=_name(name), owner_uid=_name(uid), rank=rank
    )


def _name(text: str) -> str:
    """Thousands of pods repeat these words, so they share one copy."""
    return intern(sanitized_name(text))
