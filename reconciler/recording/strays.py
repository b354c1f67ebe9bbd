"""Hands the controller of other owners each pod with accelerators that its own kind doesn't claim.

Such a pod names a job that doesn't exist, that we may not read, or whose template asks for no
accelerator. Its devices would otherwise be counted nowhere.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from reconciler.cluster.owners import KNOWN_KINDS
from reconciler.cluster.pods import PODS, ClusterPod, StrayPod, pods_of
from reconciler.kube.errors import KubeError
from reconciler.kube.shared import SharedInformers
from reconciler.kube.watch import look_up
from reconciler.model.kinds import Kind
from reconciler.model.objects import Change
from reconciler.model.rows import Row
from reconciler.recording.controller import KindController
from reconciler.runtime.controller import Context, Part
from reconciler.util.decoding import UndecodableError
from reconciler.util.times import utcnow

# A pod may be seen this long before its owner is.
_OWNER_LAG = timedelta(seconds=10)
_SWEEP_SECONDS = 2


class Strays(Part):
    def __init__(
        self,
        other: KindController[Any],
        controllers: Sequence[KindController[Any]],
        kinds: Sequence[Kind[Any]],
        context: Context,
        informers: SharedInformers,
    ) -> None:
        self._other = other
        self._controllers = {controller.kind.name: controller for controller in controllers}
        self._kinds = kinds
        self._context = context
        self._informers = informers
        # The pods that no kind was known to claim, by UID, and what was handed over of each stray.
        self._doubtful: dict[str, ClusterPod] = {}
        self._handed: dict[str, ClusterPod] = {}
        self._claimants: dict[str, list[str]] = {}
        self._has_swept = False
        other.may_close = self._may_close

    async def run(self) -> None:
        await self._other.listed.wait()
        watch = replace(pods_of(owner_label=""), takes=_names_a_known_kind)
        await self._informers.subscribe(watch, self._hear)
        while True:
            # Only the leader has read which pods are still counted under runs that are gone.
            self._has_swept = self._other.sync.may_write and (
                await self._sweep() or self._has_swept
            )
            await asyncio.sleep(_SWEEP_SECONDS)

    def _may_close(self, row: Row[Any]) -> bool:
        return self._has_swept or row.owner_kind not in KNOWN_KINDS

    def _hear(self, change: Change, pod: ClusterPod, now: datetime) -> None:
        uid = pod.metadata.uid
        if uid in self._handed:
            self._hand_over(change, pod, self._handed[uid], now)
        if change is Change.SEEN:
            self._doubtful[uid] = pod
        else:
            self._doubtful.pop(uid, None)
            self._handed.pop(uid, None)

    async def _sweep(self) -> bool:
        """Return whether every pod that is old enough could be decided."""
        if not self._doubtful:
            return True
        is_complete = True
        ready = {name for name, each in self._controllers.items() if each.knows_its_pods()}
        for uid in list(self._doubtful):
            if (pod := self._doubtful.get(uid)) is None:
                continue
            names = self._kinds_that_may_claim(pod)
            if any(self._claims_or_leaves_out(name, pod) for name in names):
                del self._doubtful[uid]
                self._take_back(uid)
            elif not ready.issuperset(names):
                is_complete = False
            elif uid in self._handed:
                if self._other.engine.tracker.subject_of(pod) is None:  # a restore made it forget
                    self._hand_over(Change.SEEN, pod, self._handed[uid], utcnow())
            elif pod.is_ending or pod.status.phase == "Succeeded":
                del self._doubtful[uid]
            elif utcnow() - (pod.metadata.creation_timestamp or utcnow()) >= _OWNER_LAG:
                await self._adopt(pod)
        return is_complete

    def _kinds_that_may_claim(self, pod: ClusterPod) -> list[str]:
        """For a pod with accelerators, that depends only on the kind of its owner."""
        owner_kind = pod.metadata.place.owner_kind
        if owner_kind not in self._claimants:
            self._claimants[owner_kind] = [k.name for k in self._kinds if _may_claim(k, pod)]
        return self._claimants[owner_kind]

    def _claims_or_leaves_out(self, name: str, pod: ClusterPod) -> bool:
        """What a selector leaves out, or a kind that is switched off, is left out on purpose."""
        controller = self._controllers.get(name)
        if controller is None or self._context.settings.is_narrowed(name):
            return True
        engine = controller.engine
        return bool(engine.tracker.subject_of(pod)) or engine.accounts.counts(pod.metadata.uid)

    async def _adopt(self, pod: ClusterPod) -> None:
        """The cache has let go of the pod's labels, which now have to stand for its owner's."""
        meta = pod.metadata
        with suppress(KubeError, UndecodableError):  # the next sweep tries again
            resource = replace(PODS, shape=StrayPod)
            stray = await look_up(self._context.client, resource, meta.namespace, meta.name)
            if stray and stray.metadata.uid == meta.uid and meta.uid in self._doubtful:
                self._hand_over(Change.SEEN, self._doubtful[meta.uid], stray, utcnow())

    def _hand_over(self, change: Change, pod: ClusterPod, first: ClusterPod, now: datetime) -> None:
        stray = copy(pod)
        stray.metadata = copy(pod.metadata)
        stray.metadata.place = first.metadata.place
        stray.metadata.labels = first.metadata.labels
        stray.spec = copy(pod.spec)
        stray.spec.containers = first.spec.containers
        self._handed[pod.metadata.uid] = stray
        for watch in self._other.engine.watches:
            if watch.resource == PODS:
                self._other.hear(watch.name, change, stray, now)

    def _take_back(self, uid: str) -> None:
        """Its owner has turned up, and counts the pod's whole life."""
        if stray := self._handed.get(uid):
            self._hand_over(Change.DELETED, stray, stray, utcnow())
            self._other.engine.accounts.withdraw(uid)
            del self._handed[uid]


def _names_a_known_kind(pod: ClusterPod) -> bool:
    place = pod.metadata.place
    return bool(place.owner_kind) and not place.is_inferred and pod.spec.asks_for_devices


def _may_claim(kind: Kind[Any], pod: ClusterPod) -> bool:
    return any(w.resource is PODS and w.takes and w.takes(pod) for w in kind.watches)
