"""Finds the pods that no verdict speaks for, so that silence about them isn't taken for health."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from reconciler.cluster.pods import ClusterPod
from reconciler.explain.raw_objects import RawObject, decode, field_of
from reconciler.model.kinds import ViewRow, Watch
from reconciler.model.objects import Object, Resource
from reconciler.util.text import plural

UNFINISHED_PODS = Watch(
    "other-pods",
    Resource("v1", "Pod", "pods", Object, field_selector="status.phase!=Succeeded"),
    if_missing="whether pods of other kinds are in trouble",
)


class OtherPod(NamedTuple):
    namespace: str
    name: str
    # Its owner as KIND/NAME, if it has one.
    owner: str | None
    state: str


def unclaimed(pods: Iterable[RawObject], items: Iterable[ViewRow]) -> list[RawObject]:
    """Return the pods that belong to none of the judged objects."""
    judged = {(item["kind"], item["namespace"], item["name"]) for item in items}

    def is_claimed(pod: RawObject) -> bool:
        item = decode(pod, ClusterPod, must_be_named=False)
        assert isinstance(item, ClusterPod)
        place = item.metadata.place
        kinds = ("JobSet", "TrainJob") if place.owner_kind == "JobSet" else (place.owner_kind,)
        return any((kind, item.metadata.namespace, place.owner_name) in judged for kind in kinds)

    return [pod for pod in pods if not is_claimed(pod)]


def in_trouble(pods: Iterable[RawObject]) -> list[OtherPod]:
    """Return those that aren't ready, in the API server's own words. Failed ones come last."""
    found = []
    for pod in sorted(pods, key=lambda each: field_of(each.value, "status.phase") == "Failed"):
        meta = pod.value["metadata"]
        owners = [f"{each['kind']}/{each['name']}" for each in meta.get("ownerReferences") or ()]
        if state := _trouble(pod.value.get("status") or {}):
            found.append(OtherPod(meta["namespace"], meta["name"], next(iter(owners), None), state))
    return found


def summary_of(pods: list[OtherPod]) -> str:
    verb = "isn't" if len(pods) == 1 else "aren't"
    return f"{plural(len(pods), 'pod')} of kinds that this doesn't judge {verb} ready"


def _trouble(status: dict[str, Any]) -> str | None:
    conditions = {each["type"]: each for each in status.get("conditions") or ()}
    if conditions.get("Ready", {}).get("status") == "True":
        return None
    reasons = [status.get("reason"), conditions.get("PodScheduled", {}).get("reason")]
    for key in ("initContainerStatuses", "containerStatuses"):
        for container in status.get(key) or ():
            reasons.append(field_of(container, "state.waiting.reason"))
            if field_of(container, "state.terminated.exitCode"):
                reasons.append(field_of(container, "state.terminated.reason"))
    phase = str(status.get("phase", "Pending"))
    reason = next(filter(None, reasons), None)
    return f"{phase} ({reason})" if reason else phase
