"""Applies the bundle that the planner chose for each Operator, and writes its status."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import structlog

from reconciler.kinds.extension.model import OperatorStatus
from reconciler.kinds.extension.status import ObservedCondition
from reconciler.kube.client import APPLY_PATCH, MERGE_PATCH
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.events import NewEvent
from reconciler.kube.informer import Informer
from reconciler.model.objects import find
from reconciler.operators import status
from reconciler.operators.installers import remedies
from reconciler.operators.installers.manifest import ask_for, manifest
from reconciler.operators.installers.state import InstallState
from reconciler.operators.model import OPERATORS, Operator
from reconciler.operators.planner import Plan, Planner
from reconciler.runtime.controller import Context, Part, informer_checks
from reconciler.runtime.event_poster import EventPoster
from reconciler.runtime.probes import Check
from reconciler.runtime.queue import WorkQueue
from reconciler.runtime.workers import Workers
from reconciler.telemetry.metrics import Sample
from reconciler.util.times import utcnow

log = structlog.get_logger()

NAME = "operator"
# These HTTP codes don't mean that the object is wrong, so we retry without reporting a failure.
_TRANSIENT_CODES = (401, 408, 429, 502, 503, 504)
_REASONS = (
    "InstallationSucceeded",
    "InstallationFailed",
    "InstallationStatusUnknown",
    "ResolutionFailed",
    "BundleLookupFailed",
)


class OperatorController(Part):
    def __init__(self, context: Context) -> None:
        self._context = context
        self._queue: WorkQueue[str] = WorkQueue(NAME, context.metrics)
        planner = Planner(context, self._queue.add)
        self._planner = planner
        self._workers = Workers(
            self._queue, self._reconcile, context.settings.workers, context.metrics
        )
        self._events = EventPoster(NAME, context)
        self._informers: list[Informer[Any]] = [
            planner.operators.informer,
            *(cache.informer for cache in planner.installs.caches.values()),
            planner.catalogs.informer,
        ]
        self._working = False
        # Upstream's CRDs drop some of our status fields. We note which, because otherwise the
        # status would always look outdated and be written again.
        self._pruned: set[str] = set()
        self._log = log.bind(controller=NAME)
        context.leadership.on_elected.append(planner.touch_all)
        context.metrics.gauges(
            "reconciler_operator_ready",
            "1 for each Operator, with its Ready condition. Only the leader reports them.",
            ["name", "status", "reason"],
            self._ready_samples,
        )

    def health(self) -> Iterable[Check]:
        yield f"{NAME}/workers", self._workers.problem()

    def readiness(self) -> Iterable[Check]:
        return informer_checks(NAME, self._informers)

    async def run(self) -> None:
        own, *others = self._informers
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(own.run())
            await own.ever_served.wait()
            tasks.create_task(self._planner.catalog_set.run())
            for informer in others:
                tasks.create_task(informer.run())
            for informer in self._informers:
                await informer.wait_synced(or_absent=True)
            self._working = True
            tasks.create_task(self._planner.discovery.run())
            tasks.create_task(self._events.run())
            tasks.create_task(self._workers.run())

    async def drain(self) -> None:
        if self._working:
            await self._queue.drain()
            await self._events.drain()

    async def _reconcile(self, name: str) -> float | None:
        plan = await self._planner.plan(name)
        if plan is None or plan.operator.metadata.deletion_timestamp:
            return None
        if self._planner.operators.informer.unreadable(name):
            return None  # The cache holds an older version of this Operator.
        operator = plan.operator
        resolution = plan.resolution
        state = plan.state
        try:
            state = await self._install(plan, resolution)
        except KubeError as error:
            if error.code == 409:
                raise  # The cache was behind, so the retry will make a new plan.
            # We write the status anyway, so that Ready doesn't stay True while applies fail.
            wanted = status.compose(operator, resolution, state, _refusal(error), utcnow())
            await self._report(operator, wanted)
            raise
        await self._report(operator, status.compose(operator, resolution, state, None, utcnow()))
        return state.recheck_in

    async def _install(self, plan: Plan, resolution: status.Resolution) -> InstallState:
        """Apply the owned object if it differs from the plan, and return the resulting state."""
        operator = plan.operator
        state = plan.state
        settings = self._context.settings
        bundle = resolution.bundle or state.requested
        installer = state.installer
        if not bundle or not installer or state.blocker:
            return state
        namespace = settings.install_namespace or self._context.client.namespace
        record = ask_for(operator, state, bundle, namespace, plan.placement(bundle))
        body = manifest(operator, state, record, settings.install_service_account)
        leaving = state.owned and state.owned.metadata.deletion_timestamp
        if body is None or leaving or not self._context.leadership.held:
            return state
        name = operator.metadata.name
        cache = self._planner.installs.caches[installer]
        self._planner.remember(operator, record)
        try:
            owned = await cache.patch(name, "", body, APPLY_PATCH, force="true")
        except BaseException:
            self._planner.remember(operator, state.record)
            raise
        self._planner.refresh(name)
        if not (state.owned and installer.asks_for(state.owned, bundle)):
            self._log.info("applied", name=name, kind=installer.resource.kind, bundle=bundle.name)
        if owned and state.owned and owned.metadata.generation == state.owned.metadata.generation:
            return replace(state, owned=owned, record=record)
        return InstallState(installer, owned, record)

    async def _report(self, operator: Operator, wanted: OperatorStatus) -> None:
        if status.differences(operator.status, wanted) <= self._pruned:
            return
        if not self._context.leadership.held:
            return
        name = operator.metadata.name
        body = {
            "metadata": {"resourceVersion": operator.metadata.resource_version},
            "status": status.merge_patch(wanted),
        }
        try:
            written = await self._planner.operators.patch(name, "/status", body, MERGE_PATCH)
        except ApiError as error:
            if error.code == 404:  # The Operator has just been deleted.
                return
            raise
        self._planner.refresh(name)
        if written:
            lost = status.differences(written.status, wanted) - {"conditions"}
            self._pruned = {f for f in self._pruned | lost if not getattr(written.status, f)}
            for condition in status.news(operator.status, wanted):
                self._announce(written, condition)

    def _announce(self, operator: Operator, condition: ObservedCondition) -> None:
        meta = operator.metadata
        self._log.info(
            "transition",
            name=meta.name,
            condition=condition.type,
            status=condition.status,
            reason=condition.reason,
        )
        event = NewEvent(
            api_version=OPERATORS.api_version,
            kind=OPERATORS.kind,
            namespace="",
            name=meta.name,
            uid=meta.uid,
            occasion=f"{condition.type}/{meta.resource_version}",
            warning=condition.status == "False",
            reason=condition.reason,
            message=f"{condition.type} is {condition.status}: {condition.message}",
            at=utcnow(),
        )
        self._events.post(event)

    def _ready_samples(self) -> Iterable[Sample]:
        if not self._context.leadership.held:
            return
        for name, operator in self._planner.operators.items.items():
            if ready := find(operator.status.conditions, "Ready"):
                reason = ready.reason if ready.reason in _REASONS else "Other"
                yield [name, ready.status, reason], 1


def _refusal(error: KubeError) -> str | None:
    if isinstance(error, ApiError) and error.code not in _TRANSIENT_CODES:
        problem = f"the cluster refuses to install it: {error.message}"
        return "; ".join(filter(None, (problem, remedies.for_refusal(error.message))))
    return None
