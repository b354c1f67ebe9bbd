"""Judges objects of the live cluster, asking for no more than their verdicts need."""

import asyncio
import difflib
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from reconciler.cluster.nodes import NODES
from reconciler.explain.children import uids_to_tell
from reconciler.explain.live.cluster_reader import ClusterReader
from reconciler.explain.live.crashes import BACK_OFFS, add_last_crashes, lost_its_culprit
from reconciler.explain.live.earlier_attempts import recall_failures
from reconciler.explain.live.logs import read_logs
from reconciler.explain.other_pods import UNFINISHED_PODS, OtherPod, in_trouble, unclaimed
from reconciler.explain.playback import Playback
from reconciler.explain.raw_objects import RawObject, field_of
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.overrides import Overrides
from reconciler.model.kinds import Kind, ViewRow, Watch
from reconciler.schedulers import known as schedulers
from reconciler.settings import Settings
from reconciler.telemetry.metrics import Metrics
from reconciler.util.decoding import UndecodableError
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import utcnow

# Listing every node would be slow in a large cluster, so we get a few by name.
_MOST_NODES = 20
# These are read only once the other evidence shows that they matter.
_ON_DEMAND = (NODES, *schedulers.WATCHES)

ALL_NAMESPACES = ""


@dataclass(frozen=True, kw_only=True)
class Question:
    kinds: Sequence[Kind[Any]]
    name: str | None
    # None means that of the kubeconfig's context.
    namespace: str | None
    selector: str
    # The question is about everything, so it also covers pods of kinds that we don't judge.
    includes_other_pods: bool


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
    # The pods in trouble that belong to nothing that was judged.
    other_pods: list[OtherPod]


async def ask(settings: Settings, overrides: Overrides, question: Question) -> Findings:
    try:
        async with Client(settings.kubeconfig, settings.context, Metrics(), overrides) as client:
            namespace = client.namespace if question.namespace is None else question.namespace
            return await _ask(ClusterReader(client, namespace), settings, question)
    except (KubeError, UndecodableError) as error:
        rejected = isinstance(error, ApiError) and error.code == 401
        why = "it rejects your credentials; log in again" if rejected else error
        raise ReconcilerError(f"can't ask the API server: {why}") from None


async def _ask(reader: ClusterReader, settings: Settings, question: Question) -> Findings:
    name = question.name
    namespaced = [kind for kind in question.kinds if not kind.cluster_scoped]
    cluster_wide = [kind for kind in question.kinds if kind.cluster_scoped]
    kinds = namespaced or cluster_wide
    subjects = await _subjects(reader, kinds, question)
    if name and namespaced and not subjects:
        # Few users may read these kinds, so a reader of its own keeps their refusals quiet.
        quiet = ClusterReader(reader.client, reader.namespace)
        if subjects := await _subjects(quiet, cluster_wide, question):
            reader = quiet
            kinds = cluster_wide
    if not subjects:
        await _explain_absence(reader, kinds, question)
    found = [kind for kind in kinds if any(each.kind == kind.title for each in subjects)]
    watches = dict.fromkeys(watch for kind in found for watch in kind.watches[1:])
    raw_objects = subjects + await _all(
        reader.list(watch, _of_owner(watch, name)) for watch in watches if watch not in _ON_DEMAND
    )
    on_demand = [_nodes(reader, raw_objects)]
    has_gated_pod = any(field_of(each.value, "spec.schedulingGates") for each in raw_objects)
    if has_gated_pod or any(kind.is_run for kind in found):
        # A request that is made for pods can't be selected by their job.
        on_demand.append(_queues(reader, subjects, narrow=bool(name) and not has_gated_pod))
    raw_objects += await _all(on_demand)
    asked_for = uids_to_tell(subjects)
    playback = Playback(found, settings, reader.read.__contains__)
    now = utcnow()
    raw_objects = list(_once_each(raw_objects))
    playback.observe(raw_objects, now)
    recall_failures(playback, raw_objects, now)
    await read_logs(reader, playback, [uid for uid in playback.pending if uid in asked_for], now)
    playback.judge_pending(now)
    items = [item for item in playback.report() if item["uid"] in asked_for]
    if blameless := list(filter(lost_its_culprit, items)):
        _add_last_crashes(blameless, raw_objects + await reader.list(BACK_OFFS))
    is_well = {kind.title: kind.presentation.is_well for kind in kinds}
    unwell = [item for item in items if not is_well[item["kind"]](item)]
    other_pods = await _other_pods(reader, question, items) if question.includes_other_pods else []
    return Findings(
        place=_place(reader, kinds, question.selector),
        items=items if name else unwell,
        counts=Counter(item["kind"] for item in items),
        gaps=_gaps(reader, bool(unwell)),
        other_pods=other_pods,
    )


async def _subjects(
    reader: ClusterReader, kinds: Sequence[Kind[Any]], question: Question
) -> list[RawObject]:
    named = f"metadata.name={_escaped(question.name)}" if question.name else ""
    return await _all(reader.list(kind.watches[0], question.selector, named) for kind in kinds)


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


async def _other_pods(
    reader: ClusterReader, question: Question, items: list[ViewRow]
) -> list[OtherPod]:
    return in_trouble(unclaimed(await reader.list(UNFINISHED_PODS, question.selector), items))


async def _explain_absence(
    reader: ClusterReader, kinds: Sequence[Kind[Any]], question: Question
) -> None:
    """Raise the error that says why nothing was found, unless there simply is nothing."""
    where = _place(reader, kinds)
    refused = "; ".join(reader.refused.values())
    is_in_one_namespace = bool(reader.namespace) and not kinds[0].cluster_scoped
    if refused and not reader.read:
        check = "check -n, or " if is_in_one_namespace else ""
        raise ReconcilerError(f"in {where} you are {refused}; {check}ask for get and list")
    if not reader.read:
        wanted = ", ".join(kind.resource.name for kind in kinds)
        raise ReconcilerError(f"the cluster serves none of {wanted}; check --context")
    if is_in_one_namespace and await reader.namespace_is_absent():
        raise ReconcilerError(f"there is no {where}")
    if question.name is None:
        return
    what = f"no {kinds[0].title}" if len(kinds) == 1 else "nothing"
    where = _place(reader, kinds, question.selector)
    hint = await _hint(reader, kinds, question.name, question.selector)
    unseen = f"\nYou are {refused}." if refused else ""
    among = " among notebooks and runs" if len(kinds) > 1 else ""
    raise ReconcilerError(f"{what} named {question.name} in {where}{among}{hint}{unseen}")


async def _hint(reader: ClusterReader, kinds: Sequence[Kind[Any]], name: str, selector: str) -> str:
    """Point to a near name, and to a pod in trouble that has this name or is named after it."""
    others = await _all(reader.list(kind.watches[0], selector) for kind in kinds)
    known = {str(field_of(each.value, "metadata.name")): each.kind.lower() for each in others}
    near = difflib.get_close_matches(name, known) or sorted(n for n in known if name in n)[:3]
    hint = f"; did you mean {' or '.join(f'{known[n]}/{n}' for n in near)}?" if near else ""
    if kinds[0].cluster_scoped:
        return hint
    for pod in in_trouble(await reader.list(UNFINISHED_PODS, selector)):
        if pod.name == name or pod.name.startswith(f"{name}-"):
            command = f"kubectl describe -n {pod.namespace} pod {pod.name}"
            return f"{hint}\nThe pod {pod.name} is {pod.state}; try `{command}`."
    return hint


def _place(reader: ClusterReader, kinds: Sequence[Kind[Any]], selector: str = "") -> str:
    place = f"namespace {reader.namespace}" if reader.namespace else "all namespaces"
    if kinds[0].cluster_scoped:
        place = "the cluster"
    return f"{place}, with the labels {selector}" if selector else place


async def _nodes(reader: ClusterReader, raw_objects: list[RawObject]) -> list[RawObject]:
    def is_ready(pod: RawObject) -> bool:
        conditions = pod.value.get("status", {}).get("conditions") or ()
        return any((c.get("type"), c.get("status")) == ("Ready", "True") for c in conditions)

    pods = sorted((each for each in raw_objects if each.kind == "Pod"), key=is_ready)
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
    if narrow and any(schedulers.refers_to_others(each.value) for each in requests):
        requests = await reader.list(schedulers.REQUESTS)
    if not requests:
        return []
    return requests + await _all(map(reader.list, schedulers.QUEUES))


def _gaps(reader: ClusterReader, any_unwell: bool) -> list[str]:
    """Few users may read cluster-scoped objects, so we mention those only beside a trouble."""
    gaps: dict[str, str] = {}
    for watch, told in reader.refused.items():
        if any_unwell or not watch.cluster_scoped:
            lost = f", so this can't tell {watch.if_missing}" if watch.optional else ""
            if watch is UNFINISHED_PODS:  # a run's own pods are the greater loss
                gaps.setdefault(told, told + lost)
            elif told not in gaps or (lost and not watch.needs):
                gaps[told] = told + lost
    if reader.logs_refused and any_unwell:
        gaps["logs"] = "not allowed to read pods/log, so this can't tell what the ranks printed"
    return list(gaps.values())


async def _all(requests: Iterable[Awaitable[list[RawObject]]]) -> list[RawObject]:
    return [raw for found in await asyncio.gather(*requests) for raw in found]


def _once_each(raw_objects: Iterable[RawObject]) -> Iterable[RawObject]:
    return {field_of(each.value, "metadata.uid"): each for each in raw_objects}.values()


def _of_owner(watch: Watch, name: str | None) -> str:
    """A label's value has at most 63 characters, though a name may have more."""
    if watch.owner_label and name and len(name) <= 63:
        return f"{watch.owner_label}={name}"
    return watch.owner_label


def _escaped(value: str) -> str:
    return "".join(f"\\{each}" if each in "\\,=" else each for each in value)
