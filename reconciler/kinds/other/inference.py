"""Turns each event on a pod into an event on its owner, which exists while it has pods."""

from collections import Counter
from datetime import datetime

from reconciler.cluster.pods import ClusterPod
from reconciler.model.objects import Change, LabelledObject, Metadata, Object
from reconciler.util.times import LONG_AGO

BARE_POD = "Pod"
_ENDED = ("Succeeded", "Failed")
# These labels tell one pod or one revision from the next, and say nothing of the owner.
_OF_ONE_POD = frozenset(
    {
        "apps.kubernetes.io/pod-index",
        "controller-revision-hash",
        "pod-template-generation",
        "pod-template-hash",
        "statefulset.kubernetes.io/pod-name",
    }
)


class Owner(LabelledObject, kw_only=True):
    kind: str
    # The newest pod of each group, and how many of the group's pods have yet to end.
    groups: tuple[tuple[ClusterPod, int], ...]
    # Once all its pods have ended, this is the one that says how.
    last_pod: ClusterPod | None

    def __post_init__(self) -> None:
        """It is made of parts that are clean already."""


class OwnersOfPods:
    def __init__(self) -> None:
        self._owned: dict[str, _OwnedPods] = {}

    def infer(self, change: Change, item: Object) -> tuple[Change, Object]:
        if not isinstance(item, ClusterPod):  # an owner's last event is replayed after a restore
            return change, item
        uid = item.metadata.place.owner_uid
        owned = self._owned.pop(uid, None) or _OwnedPods(item)
        is_gone = change is not Change.SEEN
        owned.note(item, is_gone=is_gone or _is_replaced(item))
        if not owned.pods:
            return change if is_gone else Change.DELETED, owned.owner()
        self._owned[uid] = owned
        return Change.SEEN, owned.owner()


class _OwnedPods:
    def __init__(self, first: ClusterPod) -> None:
        self.pods: dict[str, ClusterPod] = {}
        self._newest = first
        self._newest_of_group: dict[str, ClusterPod] = {}
        self._unfinished: Counter[str] = Counter()
        self._created_at = _created(first)[0]

    def note(self, pod: ClusterPod, *, is_gone: bool) -> None:
        group = pod.metadata.place.rank[0]
        if before := self.pods.pop(pod.metadata.uid, None):
            self._unfinished[group] -= before.status.phase not in _ENDED
        if not is_gone:
            self.pods[pod.metadata.uid] = pod
            self._unfinished[group] += pod.status.phase not in _ENDED
        self._created_at = min(self._created_at, _created(pod)[0])
        self._newest = max(pod, self._newest, key=_created)
        self._newest_of_group[group] = max(pod, self._newest_of_group.get(group, pod), key=_created)

    def owner(self) -> Owner:
        meta = self._newest.metadata
        place = meta.place
        is_bare = place.owner_kind == BARE_POD
        labels = meta.labels or {}
        return Owner(
            kind=place.owner_kind,
            metadata=Metadata(
                name=place.owner_name,
                namespace=meta.namespace,
                uid=place.owner_uid,
                creation_timestamp=self._created_at,
                deletion_timestamp=meta.deletion_timestamp if is_bare else None,
                labels={key: value for key, value in labels.items() if key not in _OF_ONE_POD},
            ),
            groups=self._groups(),
            last_pod=self._last_pod(),
        )

    def _groups(self) -> tuple[tuple[ClusterPod, int], ...]:
        """An owner with no unfinished pod keeps the size of its newest one."""
        groups = sorted(group for group, count in self._unfinished.items() if count)
        found = tuple((self._newest_of_group[group], self._unfinished[group]) for group in groups)
        return found or ((self._newest, 1),)

    def _last_pod(self) -> ClusterPod | None:
        """Of the pods that were created last, one that failed says more than one that didn't."""
        if self._unfinished.total():
            return None
        if self._newest.metadata.place.owner_kind == BARE_POD:
            # A pod that is stopped by its deletion ends as failed, though nothing went wrong.
            has_ended = self._newest.status.phase in _ENDED and not self._newest.deleting
            return self._newest if has_ended else None
        ended = (pod for pod in self.pods.values() if not pod.deleting)
        return max(ended, key=lambda p: (_created(p)[0], p.status.phase == "Failed"), default=None)


def _is_replaced(pod: ClusterPod) -> bool:
    """An evicted pod of a Deployment stays for days, and says nothing of the Deployment by then."""
    is_bare = pod.metadata.place.owner_kind == BARE_POD
    return pod.status.phase in _ENDED and pod.spec.restart_policy == "Always" and not is_bare


def _created(pod: ClusterPod) -> tuple[datetime, str]:
    return pod.metadata.creation_timestamp or LONG_AGO, pod.metadata.name
