"""Judges objects of the live cluster, asking for no more than their verdicts need."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reconciler.cluster.nodes import DEVICE_WATCHES, NODES
from reconciler.cluster.pods import PODS, AnyPod
from reconciler.explain.children import uids_to_tell
from reconciler.explain.live import subjects as finding
from reconciler.explain.live.cluster_reader import ClusterReader, NoAnswerError, gather
from reconciler.explain.live.crashes import BACK_OFFS, add_last_crashes, lost_its_culprit
from reconciler.explain.live.earlier_attempts import recall_failures
from reconciler.explain.live.first_tries import may_have_been_gated, read_first_tries
from reconciler.explain.live.logs import read_logs
from reconciler.explain.live.subjects import Question, Subjects
from reconciler.explain.live.surroundings import read_surroundings
from reconciler.explain.playback import Playback
from reconciler.explain.raw_objects import RawObject, field_of
from reconciler.kinds import KINDS
from reconciler.kinds.job import JOB_NAME
from reconciler.kinds.other import OTHER
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.overrides import Overrides
from reconciler.model.kinds import Kind, Surroundings, ViewRow, Watch
from reconciler.pods.events import NODE_NOTICES, events_with
from reconciler.pods.model import DEFAULT_SCHEDULER
from reconciler.schedulers import known as schedulers
from reconciler.settings import Settings
from reconciler.telemetry.counters import NoCounters
from reconciler.util.decoding import UndecodableError
from reconciler.util.times import utcnow

# Listing every node would be slow in a large cluster, so we get a few by name.
_MOST_NODES = 20
# These are read only once the other evidence shows that they matter.
_ON_DEMAND = (
    NODES,
    NODE_NOTICES,
    schedulers.REQUESTS,
    *schedulers.QUEUES,
    *schedulers.OF_GANGS,
    *DEVICE_WATCHES,
)
# Events about what is in no namespace are kept in the namespace `default`.
_OF_NODES = [
    Watch(kind, events_with(f"involvedObject.kind={kind}"), if_missing="why a node went")
    for kind in ("Node", "NodeClaim")
]

ALL_NAMESPACES = ""


@dataclass(frozen=True, kw_only=True)
class Findings:
    # Where we looked: a namespace or the cluster, and among which labels.
    place: str
    # The object that was named or, with no name, those that aren't well.
    items: list[ViewRow]
    # How many objects of each kind were judged.
    counts: Counter[str]
    # One sentence for each piece of evidence that we couldn't read.
    gaps: list[str]


async def ask(settings: Settings, overrides: Overrides, question: Question) -> Findings:
    try:
        async with Client(settings.kubeconfig, settings.context, NoCounters(), overrides) as client:
            namespace = client.namespace if question.namespace is None else question.namespace
            return await _ask(ClusterReader(client, namespace), settings, question)
    except (KubeError, UndecodableError) as error:
        rejected = isinstance(error, ApiError) and error.code == 401
        why = "it rejects your credentials; log in again" if rejected else error
        raise NoAnswerError(f"can't ask the API server: {why}") from None


async def _ask(reader: ClusterReader, settings: Settings, question: Question) -> Findings:
    reader, kinds, subjects = await _find(reader, question)
    found = [
        kind
        for kind in dict.fromkeys((*kinds, *KINDS))
        if any(each.is_of(kind.resource) for each in subjects.objects)
    ]
    found += [OTHER] if subjects.owners else []
    raw_objects = await _evidence(reader, found, subjects, is_named=bool(question.name))
    surroundings = await _surroundings(reader, raw_objects)
    playback = Playback(
        found, settings, reader.read.__contains__, surroundings=surroundings, pod_shape=AnyPod
    )
    now = utcnow()
    playback.observe(raw_objects, now)
    playback.infer_unseen_owners(now)
    recall_failures(playback, raw_objects, now)
    asked_for = uids_to_tell(subjects.objects)
    await read_logs(reader, playback, [uid for uid in playback.pending if uid in asked_for], now)
    playback.judge_pending(now)
    items = [
        item
        for item in playback.report()
        if item["uid"] in asked_for
        or (
            item.get("inferred")
            and (item["namespace"], item["kind"], item["name"]) in subjects.owners
        )
    ]
    if blameless := list(filter(lost_its_culprit, items)):
        _add_last_crashes(blameless, raw_objects + await reader.list(BACK_OFFS))
    unwell = [i for i in items if not playback.histories[i["uid"]].kind.presentation.is_well(i)]
    return Findings(
        place=finding.place_of(reader, kinds, question.selector),
        items=items if question.name else unwell,
        counts=Counter(item["kind"] for item in items),
        gaps=_gaps(reader, bool(unwell)),
    )


async def _find(
    reader: ClusterReader, question: Question
) -> tuple[ClusterReader, Sequence[Kind[Any]], Subjects]:
    """Return the reader that found the subjects, and the kinds that it looked among."""
    namespaced = [kind for kind in question.kinds if not kind.cluster_scoped]
    cluster_wide = [kind for kind in question.kinds if kind.cluster_scoped]
    kinds = namespaced or cluster_wide
    subjects = await finding.find(reader, kinds, question)
    if question.name and namespaced and not subjects:
        # Few users may read these kinds, so a reader of its own keeps their refusals quiet.
        quiet = ClusterReader(reader.client, reader.namespace)
        if subjects := await finding.find(quiet, cluster_wide, replace(question, other_kind=None)):
            return quiet, cluster_wide, subjects
    if not subjects:
        await finding.explain_absence(reader, kinds, question)
    return reader, kinds, subjects


async def _evidence(
    reader: ClusterReader, kinds: Sequence[Kind[Any]], subjects: Subjects, *, is_named: bool
) -> list[RawObject]:
    names = {str(field_of(each.value, "metadata.name")) for each in subjects.objects}
    name = names.pop() if is_named and len(names) == 1 else None
    watches = dict.fromkeys(watch for kind in kinds for watch in kind.watches[1:])
    if OTHER in kinds:  # its pods were listed to find it
        reader.read.add(OTHER.watches[1])
    wanted = [w for w in watches if w not in _ON_DEMAND and not _is_listed(w, kinds)]
    lists = (reader.list(watch, _of_owner(watch, name, subjects)) for watch in wanted)
    raw_objects = subjects.objects + subjects.pods + await gather(lists)
    pods = [each for each in raw_objects if each.kind == "Pod"]
    on_demand = [_nodes(reader, pods)]
    if any(map(_has_claims, pods)):
        on_demand.append(gather(map(reader.list, DEVICE_WATCHES)))
    has_runs = any(kind.is_run for kind in kinds)
    has_gated_pod = any(field_of(pod.value, "spec.schedulingGates") for pod in pods)
    if has_gated_pod or has_runs:
        # A request that is made for pods can't be selected by their job.
        on_demand.append(_queues(reader, subjects.objects, narrow=is_named and not has_gated_pod))
    if (has_runs and not any(map(_is_ready, pods))) or any(map(_waits_for_a_gang, pods)):
        on_demand.append(_gangs(reader))
    if NODE_NOTICES in watches and not (pods and all(map(_is_ready, pods))):
        quiet = ClusterReader(reader.client, "default")
        on_demand.append(gather(map(quiet.list, _OF_NODES)))
    return list(_once_each(raw_objects + await gather(on_demand)))


def _is_listed(watch: Watch, kinds: Sequence[Kind[Any]]) -> bool:
    """A RayJob's watch of pods equals that of other owners, as neither has a label to go by."""
    return watch.resource is PODS and not any(watch in k.watches for k in kinds if k is not OTHER)


async def _surroundings(reader: ClusterReader, raw_objects: list[RawObject]) -> Surroundings | None:
    """These are read only if something waits."""
    needs_room = any(each.kind == "PodGroup" and _is_pending(each) for each in raw_objects)
    unplaced = [
        r for r in raw_objects if r.kind == "Pod" and not field_of(r.value, "spec.nodeName")
    ]
    needs_room |= any(not field_of(pod.value, "spec.schedulingGates") for pod in unplaced)
    requests = list(filter(schedulers.is_waiting, _requests_in(raw_objects)))
    needs_room |= any(map(schedulers.asks_for_a_domain, requests))
    if not (needs_room or unplaced or requests):
        return Surroundings()
    surroundings = await read_surroundings(
        reader, needs_room=needs_room, needs_claims=any(map(_has_claims, unplaced))
    )
    if not any(map(may_have_been_gated, unplaced)):
        return surroundings
    first_tried_at = await read_first_tries(reader, unplaced, utcnow())
    return replace(surroundings, first_tried_at=first_tried_at)


def _requests_in(raw_objects: list[RawObject]) -> Iterable[dict[str, Any]]:
    return (each.value for each in raw_objects if each.is_of(schedulers.REQUESTS.resource))


def _has_claims(pod: RawObject) -> bool:
    paths = ("spec.resourceClaims", "status.extendedResourceClaimStatus")
    return any(field_of(pod.value, path) for path in paths)


def _is_pending(raw: RawObject) -> bool:
    return field_of(raw.value, "status.phase") == "Pending"


def _is_ready(pod: RawObject) -> bool:
    conditions = pod.value.get("status", {}).get("conditions") or ()
    return any((c.get("type"), c.get("status")) == ("Ready", "True") for c in conditions)


def _waits_for_a_gang(pod: RawObject) -> bool:
    spec = pod.value.get("spec", {})
    return not spec.get("nodeName") and spec.get("schedulerName") not in (None, DEFAULT_SCHEDULER)


def _add_last_crashes(items: list[ViewRow], raw_objects: list[RawObject]) -> None:
    """Events are matched to pods by name, and a name is unique only within its namespace."""
    for namespace in {item["namespace"] for item in items}:
        add_last_crashes(
            [item for item in items if item["namespace"] == namespace],
            [
                each
                for each in raw_objects
                if field_of(each.value, "metadata.namespace") == namespace
            ],
        )


async def _nodes(reader: ClusterReader, pods: list[RawObject]) -> list[RawObject]:
    pods = sorted(pods, key=_is_ready)
    names = list(dict.fromkeys(filter(None, (field_of(p.value, "spec.nodeName") for p in pods))))
    nodes = await asyncio.gather(*(reader.get(NODES, str(name)) for name in names[:_MOST_NODES]))
    return list(filter(None, nodes))


async def _queues(
    reader: ClusterReader, subjects: list[RawObject], *, narrow: bool
) -> list[RawObject]:
    metadata = [subject.value["metadata"] for subject in subjects]
    uids = [each["uid"] for meta in metadata for each in (meta, *meta.get("ownerReferences", ()))]
    selector = schedulers.selector_for(uids) if narrow else ""
    requests = await reader.list(schedulers.REQUESTS, selector)
    # Who is ahead of it, and who preempted it, only the other requests can tell.
    if narrow and any(schedulers.is_waiting(each.value) for each in requests):
        requests = await reader.list(schedulers.REQUESTS)
    if not requests:
        return []
    return requests + await gather(map(reader.list, schedulers.QUEUES))


async def _gangs(reader: ClusterReader) -> list[RawObject]:
    found: list[RawObject] = []
    for watch in schedulers.OF_GANGS:
        if not watch.needs or any(each.name == watch.needs for each in reader.read):
            found += await reader.list(watch)
    return found


def _gaps(reader: ClusterReader, any_unwell: bool) -> list[str]:
    """Few users may read cluster-scoped objects, so we mention those only beside a trouble."""
    gaps: dict[str, str] = {}
    for watch, told in reader.refused.items():
        if any_unwell or not watch.cluster_scoped:
            lost = f", so this can't tell {watch.if_missing}" if watch.optional else ""
            if told not in gaps or (lost and not watch.needs):
                gaps[told] = told + lost
    if reader.logs_refused and any_unwell:
        gaps["logs"] = "not allowed to read pods/log, so this can't tell what the ranks printed"
    return list(gaps.values())


def _once_each(raw_objects: Iterable[RawObject]) -> Iterable[RawObject]:
    return {field_of(each.value, "metadata.uid"): each for each in raw_objects}.values()


def _labels_pods_itself(job: RawObject) -> bool:
    """Kubernetes adds no label to the pods of a Job with `manualSelector`."""
    if not field_of(job.value, "spec.manualSelector"):
        return False
    labels = field_of(job.value, "spec.template.metadata.labels")
    name = field_of(job.value, "metadata.name")
    return not (isinstance(labels, dict) and labels.get(JOB_NAME) == name)


def _of_owner(watch: Watch, name: str | None, subjects: Subjects) -> str:
    """A label's value has at most 63 characters, though a name may have more."""
    if watch.owner_label == JOB_NAME and any(map(_labels_pods_itself, subjects.objects)):
        return ""
    if watch.owner_label and name and len(name) <= 63:
        return f"{watch.owner_label}={name}"
    return watch.owner_label
