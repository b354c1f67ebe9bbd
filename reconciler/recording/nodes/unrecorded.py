"""Records the devices of pods that a selector, or a kind that is off, leaves without a row.

The view `gpu_unrecorded` takes off whatever time of a pod anyone has recorded. So a pod that is
written here by mistake, as when it is seen before its owner, is still counted once.
"""

import asyncio
import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from reconciler.cluster.holdings import holding_of
from reconciler.cluster.nodes import DEVICE_WATCHES, NODES, NodeOrDevices, Nodes
from reconciler.cluster.pods import PODS, ClusterPod, pods_of
from reconciler.kube.shared import SharedInformers
from reconciler.kube.watch import is_forbidden
from reconciler.model.kinds import Kind
from reconciler.model.objects import Change
from reconciler.model.usage import Holding
from reconciler.recording.controller import KindController
from reconciler.recording.nodes.controller import is_current
from reconciler.recording.nodes.writer import MEMORY, IntervalWriter
from reconciler.runtime.controller import Context, Part, informer_checks
from reconciler.runtime.probes import Check
from reconciler.settings import Settings
from reconciler.store import unrecorded
from reconciler.store.database import Database
from reconciler.store.scope import BATCH_SIZE, Scope
from reconciler.util.times import utcnow

_REFUSED_POLL_SECONDS = 60
# We ask this often whether the pods that had a row still have one.
_RECHECK_SECONDS = 30


class UnrecordedPods(Part):
    def __init__(
        self,
        controllers: Sequence[KindController[Any]],
        kinds: Sequence[Kind[Any]],
        context: Context,
        informers: SharedInformers,
        database: Database,
    ) -> None:
        settings = context.settings
        self._nodes = Nodes()
        self._controllers = controllers
        self._context = context
        self._informers = informers
        self._left_out = [
            kind
            for kind in kinds
            if not kind.cluster_scoped
            and (kind.name not in settings.all_controllers or settings.is_narrowed(kind.name))
        ]
        self._has_other = any(each.kind.inference for each in controllers)
        self._has_work = bool(self._left_out) or not self._has_other
        self._watch = dataclasses.replace(pods_of(owner_label=""), takes=self._may_be_left_out)
        self._informer = informers.informer_for(self._watch)
        # A stream caches only what someone has asked for before it starts.
        for watch in DEVICE_WATCHES if self._has_work else ():
            informers.informer_for(watch)
        self._pods: dict[str, ClusterPod] = {}
        self._holdings: dict[str, Holding] = {}
        # These pods have changed, had a row when we last asked, or have been written.
        self._dirty: set[str] = set()
        self._with_row: set[str] = set()
        self._written: set[str] = set()
        self._gone_at: dict[str, datetime] = {}
        self._clock = asyncio.get_running_loop().time
        self._recheck_at = 0.0
        self._writer = IntervalWriter(
            self,
            context,
            database,
            scope=_scope_of(settings),
            kind=unrecorded.KIND,
            namespaces=settings.namespaces,
        )

    def readiness(self) -> Iterable[Check]:
        return informer_checks("node", [self._informer]) if self._informer.started else ()

    async def run(self) -> None:
        if not self._has_work:
            return
        while await is_forbidden(self._context.client, PODS, self._informer.namespaces):
            await asyncio.sleep(_REFUSED_POLL_SECONDS)
        for watch in (*DEVICE_WATCHES, NODES):
            await self._informers.subscribe(watch, self._hear_of_devices)
            await self._informers.informer_for(watch).wait_synced()
        await self._informers.subscribe(self._watch, self._hear)
        await self._informer.wait_synced()
        await self._writer.run()

    async def drain(self) -> None:
        await self._writer.drain()

    def in_contact(self) -> bool:
        return is_current(self._informer)

    async def doubt_all(self, scope: Scope, last_watched: datetime) -> None:
        """A pod that we lack only because our watch is behind is opened again when it comes."""
        self._dirty.update(self._holdings)
        self._written = {uid for uid in self._holdings if not self._has_row(uid)}
        ended_at = min(last_watched, utcnow())
        await unrecorded.end_all_but(scope.connection, scope.token, self._written, ended_at)

    async def write(self, scope: Scope) -> None:
        if self._clock() >= self._recheck_at:
            self._recheck_at = self._clock() + _RECHECK_SECONDS
            self._dirty |= self._with_row
        uids = list(self._dirty)
        for start in range(0, len(uids), BATCH_SIZE):
            batch = [self._holdings[uid] for uid in uids[start : start + BATCH_SIZE]]
            if left_out := list(filter(self._is_left_out, batch)):
                await unrecorded.write(scope.connection, scope.token, left_out)
            self._dirty -= {each.pod_uid for each in batch if self._holdings[each.pod_uid] is each}

    def forget_old(self, *, unwritten_too: bool) -> None:
        self._nodes.expire(utcnow())
        limit = utcnow() - MEMORY
        for uid, at in list(self._gone_at.items()):
            if at < limit and (unwritten_too or uid not in self._dirty):
                del self._gone_at[uid]
                del self._holdings[uid]
                for uids in (self._dirty, self._with_row, self._written):
                    uids.discard(uid)

    def _may_be_left_out(self, pod: ClusterPod) -> bool:
        if not pod.spec.asks_for_devices:
            return False
        watches = (watch for kind in self._left_out for watch in kind.watches)
        return not self._has_other or any(
            watch.resource is PODS and watch.takes and watch.takes(pod) for watch in watches
        )

    def _hear_of_devices(self, change: Change, item: NodeOrDevices, now: datetime) -> None:
        for uid in self._nodes.note(item, change is not Change.SEEN, now):
            self._note_holding(self._pods[uid], now, is_gone=False)

    def _hear(self, change: Change, pod: ClusterPod, now: datetime) -> None:
        uid = pod.metadata.uid
        is_gone = change is not Change.SEEN
        stream = self._informer.stream_of(pod.metadata.namespace)
        at = stream.connected_until if stream and change is Change.VANISHED else now
        self._note_holding(pod, at, is_gone=is_gone)
        self._nodes.note_pod(pod, is_gone)
        self._gone_at.pop(uid, None)
        self._pods[uid] = pod
        if is_gone:
            del self._pods[uid]
            if uid in self._holdings:
                self._gone_at[uid] = now

    def _note_holding(self, pod: ClusterPod, at: datetime, *, is_gone: bool) -> None:
        """A pod's amounts are fixed once all its claims have been seen."""
        uid = pod.metadata.uid
        layout = self._nodes.layout_of(pod.spec.node_name)
        holding = holding_of(pod, 0, layout, gone=is_gone, now=at, claims=self._nodes.claims)
        known = self._holdings.get(uid)
        if holding and known and not (holding.are_claims_seen and not known.are_claims_seen):
            until = holding.until and min(holding.until, known.until or holding.until)
            holding = replace(known, until=until)
        if holding and holding.amounts and holding != known:
            self._holdings[uid] = holding
            self._dirty.add(uid)
            self._writer.wake()

    def _has_row(self, uid: str) -> bool:
        return any(each.engine.accounts.counts(uid) for each in self._controllers)

    def _is_left_out(self, holding: Holding) -> bool:
        """A pod that has a row loses it if its owner leaves the selector."""
        uid = holding.pod_uid
        self._with_row.discard(uid)
        if not self._has_row(uid):
            self._written.add(uid)
        elif uid not in self._written and not holding.until:
            self._with_row.add(uid)
        return uid in self._written


def _scope_of(settings: Settings) -> str:
    """Instances that split the work leave out different pods, so each has its own scope."""
    scopes = "\n".join(map(settings.scope, sorted(settings.all_controllers)))
    return f"{settings.scope('node')} unrecorded={hashlib.sha256(scopes.encode()).hexdigest()[:10]}"
