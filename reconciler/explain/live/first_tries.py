"""Dates a pod's wait for a node. Its condition keeps its time when a scheduling gate is lifted."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from reconciler.explain.live.cluster_reader import ClusterReader
from reconciler.explain.raw_objects import RawObject, decode, field_of
from reconciler.model.kinds import Watch
from reconciler.pods.events import Event, events_with
from reconciler.pods.model import DEFAULT_SCHEDULER

# This scheduler tries a pod again every five minutes. Others may be silent for hours.
_REFUSALS = Watch(
    "scheduler-refusals",
    events_with(f"reason=FailedScheduling,reportingComponent={DEFAULT_SCHEDULER}"),
    if_missing="when a scheduling gate was lifted",
)
# Events are kept for an hour, so a refusal that is any older may follow one that has expired.
_SURELY_FIRST_WITHIN = timedelta(minutes=50)


def may_have_been_gated(pod: RawObject) -> bool:
    """Lifting a gate raises a pod's generation. Before Kubernetes 1.34 a pod may have none."""
    is_unchanged = field_of(pod.value, "metadata.generation") == 1
    return not (is_unchanged or field_of(pod.value, "spec.schedulingGates"))


async def read_first_tries(
    reader: ClusterReader, pods: Iterable[RawObject], now: datetime
) -> dict[str, datetime]:
    """Return when each pod was first refused, by its UID, if that can be known.

    A pod whose spec has changed has waited at least since its oldest refusal, however old that is.
    """
    changed = {
        field_of(pod.value, "metadata.uid")
        for pod in pods
        if field_of(pod.value, "metadata.generation") not in (None, 1)
    }
    earliest: dict[str, datetime] = {}
    for raw in await reader.list(_REFUSALS):
        event = decode(raw, Event, must_be_named=False)
        if isinstance(event, Event) and (at := event.first_timestamp or event.event_time):
            uid = event.involved_object.uid
            earliest[uid] = min(at, earliest.get(uid, now))
    return {
        uid: at for uid, at in earliest.items() if uid in changed or now - at < _SURELY_FIRST_WITHIN
    }
