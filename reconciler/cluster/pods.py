"""The one watch of pods that all kinds share. Each pod is given its owner as it is decoded."""

from typing import Self

from reconciler.cluster import owners
from reconciler.model import limits
from reconciler.model.kinds import Watch
from reconciler.model.objects import OwnerReference, Resource, Slim, controller_among
from reconciler.pods.model import MemberMetadata, Pod, text_field
from reconciler.pods.placement import NOWHERE, Placement


class _Annotations(Slim):
    default_container: str = text_field("kubectl.kubernetes.io/default-container")
    # Before Kubernetes 1.28 a pod's index is only an annotation.
    index: str = text_field(owners.COMPLETION_INDEX)


class PlacedMetadata(MemberMetadata):
    """Labels and references are let go once they are read, as they would be half of a pod."""

    generate_name: str = ""
    labels: dict[str, str] | None = None
    annotations: _Annotations | None = None
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        return controller_among(self.owner_references)

    def known_place(self) -> Placement | None:
        labels = self.labels or {}
        index = labels.get(owners.COMPLETION_INDEX) or (self.annotations and self.annotations.index)
        return owners.known_owner(labels, self.controller, index or "")

    def settle(self, place: Placement | None, labels: dict[str, str] | None = None) -> None:
        self.place = place or NOWHERE
        self.default_container = self.annotations.default_container if self.annotations else ""
        self.generate_name = ""
        self.labels = labels
        self.annotations = None
        self.owner_references = ()


class ClusterPod(Pod):
    metadata: PlacedMetadata

    def __post_init__(self) -> None:
        meta = self.metadata
        if meta.place.owner_kind:  # this is a copy of a pod that has been placed
            return
        if place := meta.known_place():
            meta.settle(place)
            self.spec.forget_images()
        elif self.spec.asks_for_devices:
            # We never see this pod's owner, so the pod's labels and images have to stand for it.
            labels = meta.labels or {}
            group = self.spec.containers[0].name if self.spec.containers else ""
            place = owners.other_owner(meta, labels, meta.controller, meta.generate_name, group)
            meta.settle(place, limits.bounded_labels(labels))
        else:
            # No kind takes this pod, so it isn't worth cleaning, unless it turns out to have been
            # taken before.
            meta.settle(None)
            return
        super().__post_init__()

    def follow(self, earlier: Self) -> None:
        """A pod stays with its first owner, since relabelling it frees no device."""
        if self.metadata.place is NOWHERE:
            super().__post_init__()
        self.metadata.place = earlier.metadata.place


PODS = Resource("v1", "Pod", "pods", ClusterPod)


def pods_of(kind: str, owner_label: str) -> Watch:
    """Return the share of all pods whose owners are of one kind."""
    return Watch(
        "pods",
        PODS,
        owner_label=owner_label,
        takes=lambda pod: pod.metadata.place.owner_kind == kind,
    )
