"""Judges objects of the live cluster, asking for no more than their verdicts need."""

import asyncio
import difflib
from collections import Counter
from collections.abc import Awaitable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from reconciler.explain.cluster_reader import ClusterReader
from reconciler.explain.earlier_attempts import add_earlier_attempts
from reconciler.explain.live_crashes import BACK_OFFS, add_last_crashes, lost_its_culprit
from reconciler.explain.live_logs import read_logs
from reconciler.explain.playback import Playback
from reconciler.explain.sightings import Sighting, field_of
from reconciler.kube.client import Client
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.kinds import Kind, ViewRow, Watch
from reconciler.pods.nodes import NODES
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


@dataclass(frozen=True)
class Findings:
    # Where we looked: a namespace, or the cluster.
    place: str
    # The object that was named or, with no name, those that aren't well.
    items: list[ViewRow]
    # How many objects of each kind were judged.
    counts: Counter[str]
    # One sentence for each piece of evidence that we couldn't read.
    gaps: list[str]


async def ask(
    settings: Settings, kinds: Sequence[Kind[Any]], namespace: str | None, name: str | None
) -> Findings:
    try:
        async with Client(settings.kubeconfig, settings.context, Metrics()) as client:
            reader = ClusterReader(client, namespace or client.namespace)
            return await _ask(reader, settings, kinds, name)
    except (KubeError, UndecodableError) as error:
        rejected = isinstance(error, ApiError) and error.code == 401
        why = "it rejects your credentials; log in again" if rejected else error
        raise ReconcilerError(f"can't ask the API server: {why}") from None


async def _ask(
    reader: ClusterReader, settings: Settings, kinds: Sequence[Kind[Any]], name: str | None
) -> Findings:
    named = f"metadata.name={_escaped(name)}" if name else ""
    namespaced = [kind for kind in kinds if not kind.cluster_scoped]
    cluster_wide, kinds = [kind for kind in kinds if kind.cluster_scoped], namespaced or kinds
    subjects = await _all(reader.list(kind.watches[0], fields=named) for kind in kinds)
    if name and namespaced and not subjects:
        # Few users may read these kinds, so a reader of its own keeps their refusals quiet.
        quiet = ClusterReader(reader.client, reader.namespace)
        subjects = await _all(quiet.list(kind.watches[0], fields=named) for kind in cluster_wide)
        if subjects:
            reader, kinds = quiet, cluster_wide
    if not subjects:
        await _explain_absence(reader, kinds, name)
    found = [kind for kind in kinds if any(each.kind == kind.title for each in subjects)]
    watches = dict.fromkeys(watch for kind in found for watch in kind.watches[1:])
    sightings = subjects + await _all(
        reader.list(watch, f"{watch.owner_label}={name}" if _can_narrow(watch, name) else "")
        for watch in watches
        if watch not in _ON_DEMAND
    )
    on_demand = [_nodes(reader, sightings)]
    has_gated_pod = any(field_of(each.value, "spec.schedulingGates") for each in sightings)
    if has_gated_pod or any(kind.is_run for kind in found):
        # A request that is made for pods can't be selected by their job.
        on_demand.append(_queues(reader, subjects, narrow=bool(name) and not has_gated_pod))
    sightings += await _all(on_demand)
    asked_for = {field_of(each.value, "metadata.uid") for each in subjects}
    playback = Playback(found, settings, reader.read.__contains__)
    now = utcnow()
    playback.observe(_once_each(sightings), now)
    await read_logs(reader, playback, [uid for uid in playback.pending if uid in asked_for], now)
    playback.judge_pending(now)
    items = [item for item in playback.report() if name in (None, item["name"])]
    add_earlier_attempts(items, sightings)
    if blameless := list(filter(lost_its_culprit, items)):
        add_last_crashes(blameless, sightings + await reader.list(BACK_OFFS))
    is_well = {kind.title: kind.presentation.is_well for kind in kinds}
    unwell = [item for item in items if not is_well[item["kind"]](item)]
    counts = Counter(item["kind"] for item in items)
    return Findings(
        _place(reader, kinds), items if name else unwell, counts, _gaps(reader, bool(unwell))
    )


async def _explain_absence(
    reader: ClusterReader, kinds: Sequence[Kind[Any]], name: str | None
) -> None:
    """Raise the error that says why nothing was found, unless there simply is nothing."""
    where, refused = _place(reader, kinds), "; ".join(reader.refused.values())
    if refused and not reader.read:
        check = "" if kinds[0].cluster_scoped else "check -n, or "
        raise ReconcilerError(f"in {where} you are {refused}; {check}ask for get and list")
    if not reader.read:
        wanted = ", ".join(kind.resource.name for kind in kinds)
        raise ReconcilerError(f"the cluster serves none of {wanted}; check --context")
    if not kinds[0].cluster_scoped and await reader.namespace_is_absent():
        raise ReconcilerError(f"there is no {where}")
    if name is None:
        return
    others = await _all(reader.list(kind.watches[0]) for kind in kinds)
    known = {str(field_of(each.value, "metadata.name")): each.kind.lower() for each in others}
    near = difflib.get_close_matches(name, known) or sorted(n for n in known if name in n)[:3]
    what = f"no {kinds[0].title}" if len(kinds) == 1 else "nothing"
    hint = f"; did you mean {' or '.join(f'{known[n]}/{n}' for n in near)}?" if near else ""
    unseen = f"\nYou are {refused}." if refused else ""
    raise ReconcilerError(f"{what} named {name} in {where}{hint}{unseen}")


def _place(reader: ClusterReader, kinds: Sequence[Kind[Any]]) -> str:
    return "the cluster" if kinds[0].cluster_scoped else f"namespace {reader.namespace}"


async def _nodes(reader: ClusterReader, sightings: list[Sighting]) -> list[Sighting]:
    def is_ready(pod: Sighting) -> bool:
        conditions = pod.value.get("status", {}).get("conditions") or ()
        return any((c.get("type"), c.get("status")) == ("Ready", "True") for c in conditions)

    pods = sorted((each for each in sightings if each.kind == "Pod"), key=is_ready)
    names = list(dict.fromkeys(filter(None, (field_of(p.value, "spec.nodeName") for p in pods))))
    nodes = await asyncio.gather(*(reader.get(NODES, str(name)) for name in names[:_MOST_NODES]))
    return list(filter(None, nodes))


async def _queues(
    reader: ClusterReader, subjects: list[Sighting], *, narrow: bool
) -> list[Sighting]:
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
            if told not in gaps or (lost and not watch.needs):
                gaps[told] = told + lost
    if reader.logs_refused and any_unwell:
        gaps["logs"] = "not allowed to read pods/log, so this can't tell what the ranks printed"
    return list(gaps.values())


async def _all(requests: Iterable[Awaitable[list[Sighting]]]) -> list[Sighting]:
    return [sighting for found in await asyncio.gather(*requests) for sighting in found]


def _once_each(sightings: Iterable[Sighting]) -> Iterable[Sighting]:
    return {field_of(each.value, "metadata.uid"): each for each in sightings}.values()


def _can_narrow(watch: Watch, name: str | None) -> bool:
    """A label's value has at most 63 characters, though a name may have more."""
    return bool(watch.owner_label and name and len(name) <= 63)


def _escaped(value: str) -> str:
    return "".join(f"\\{each}" if each in "\\,=" else each for each in value)
