"""Keeps a plan for every Operator, and recomputes only the plans that a change affects."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from reconciler.operators.cache import Cache
from reconciler.operators.catalogs.model import Api, Bundle, LoadedCatalog
from reconciler.operators.catalogs.sources import CatalogSet
from reconciler.operators.installers import ready
from reconciler.operators.installers.apis import INSTALLERS, Installer
from reconciler.operators.installers.state import (
    InstallRecord,
    InstallState,
    assess,
    is_ours,
    read_request,
)
from reconciler.operators.model import CLUSTER_CATALOGS, OPERATORS, Operator, OperatorSpec
from reconciler.operators.resolution import peers
from reconciler.operators.resolution.discovery import Discovery
from reconciler.operators.resolution.resolve import Choice, Unresolved, bundles_of, resolve
from reconciler.operators.status import Resolution, Undecided, conclude
from reconciler.runtime.controller import Context
from reconciler.util.times import LONG_AGO


@dataclass
class Plan:
    """A consistent snapshot of everything that one reconcile acts on."""

    operator: Operator
    state: InstallState
    choice: Choice | Unresolved | Undecided
    claim: peers.Claim
    obstacle: str | None = None

    @property
    def resolution(self) -> Resolution:
        held = self.claim.held if self.claim.installed else None
        if held and isinstance(self.choice, Choice) and self.choice.bundle.same_as(held):
            # No upgrade is wanted, so an obstacle means that another Operator has the package.
            held = None
        return conclude(self.operator.spec, self.choice, held, self.obstacle)


class Planner:
    def __init__(self, context: Context, enqueue: Callable[[str], None]) -> None:
        self._enqueue = enqueue
        self._plans: dict[str, Plan] = {}
        self._stale: set[str] = set()
        self._peers_stale = False
        self._refreshing = asyncio.Lock()
        # This caches each Operator's latest resolution, together with the inputs that gave it.
        self._resolved: dict[str, tuple[object, Choice | Unresolved]] = {}
        # We keep each record by Operator UID, to restore an owned object that is edited or deleted.
        self._memory: dict[str, InstallRecord] = {}
        self._providers: dict[Api, list[str]] = {}
        self._resolutions = context.metrics.counter(
            "reconciler_operator_resolutions_total", "Times that the resolver has run."
        )
        self.operators = Cache(context, OPERATORS, self.touch)
        self.installers = {
            installer: Cache(context, installer.resource, self._touch_owner, self.touch_all)
            for installer in INSTALLERS
            if context.settings.installer in ("auto", installer.flag)
        }
        self.catalogs = Cache(context, CLUSTER_CATALOGS, self._follow_catalog)
        self.catalog_set = CatalogSet(context.settings, context.metrics, self.touch_all)
        self.discovery = Discovery(context.client, self._reconsider_apis)

    def refresh(self, name: str) -> None:
        """Mark a plan as outdated after a write of our own, without queueing a reconcile."""
        self._stale.add(name)

    def touch(self, name: str) -> None:
        self.refresh(name)
        self._enqueue(name)

    def touch_all(self) -> None:
        self._providers.clear()
        self._peers_stale = True
        for name in self.operators.items:
            self.touch(name)

    def remember(self, operator: Operator, record: InstallRecord) -> None:
        """Note a request before it is applied, so that no other Operator gets the same package."""
        self._memory[operator.metadata.uid] = record
        self.refresh(operator.metadata.name)

    async def plan(self, name: str) -> Plan | None:
        async with self._refreshing:
            while self._stale or self._peers_stale:
                while self._stale:
                    self._replan(self._stale.pop())
                    await asyncio.sleep(0)
                if self._peers_stale:
                    await self.discovery.follow(self._required_apis())
                    self._find_obstacles(name)
            return self._plans.get(name)

    def _replan(self, name: str) -> None:
        before, operator = self._plans.pop(name, None), self.operators.items.get(name)
        if before and (not operator or operator.metadata.uid != before.operator.metadata.uid):
            self._memory.pop(before.operator.metadata.uid, None)
            self._resolved.pop(name, None)
        if operator:
            state = self._install_state(operator)
            choice = self._choose(operator, state)
            leaving = operator.metadata.deletion_timestamp or (state.blocker and state.owned)
            claim = peers.Claim(
                name,
                operator.spec.package_name,
                operator.metadata.creation_timestamp or LONG_AGO,
                state.requested,
                state.record.origin is not None,
                choice.bundle if isinstance(choice, Choice) and not leaving else None,
            )
            obstacle = before.obstacle if before else None
            self._plans[name] = Plan(operator, state, choice, claim, obstacle)
        self._peers_stale |= (before and before.claim) != (claim if operator else None)

    def _find_obstacles(self, reconciling: str) -> None:
        self._peers_stale = False
        claims = [plan.claim for plan in self._plans.values()]
        obstacles = peers.obstacles(claims, self.discovery.served, self._providers_of)
        for name, plan in self._plans.items():
            if plan.obstacle != obstacles.get(name):
                plan.obstacle = obstacles.get(name)
                if name != reconciling:
                    self._enqueue(name)

    def _install_state(self, operator: Operator) -> InstallState:
        name, uid = operator.metadata.name, operator.metadata.uid
        remembered = self._memory.get(uid, InstallRecord())
        installer = self._installer_for(operator, remembered)
        if installer is None:
            kinds = " or ".join(dict.fromkeys(each.resource.kind for each in self.installers))
            problem = f"nothing can install it: the cluster serves no {kinds}; install OLM"
            return InstallState(None, None, remembered, ready.failed(problem))
        cache = self.installers[installer]
        known = list(bundles_of(operator.spec.package_name, self._sources_for(installer)))
        state = assess(operator, installer, cache.items.get(name), remembered, known)
        if unreadable := cache.informer.unreadable(name):
            problem = f"can't read {installer.resource.kind} {name}: {unreadable.problem}"
            return InstallState(installer, None, state.record, ready.unknown(problem))
        if state.owned and (request := state.record.request):
            # A deleted object is restored from this record, unless the spec changes first.
            request = replace(request, generation=operator.metadata.generation)
            self._memory[uid] = InstallRecord(request, state.record.installed)
        return state

    def _installer_for(self, operator: Operator, remembered: InstallRecord) -> Installer | None:
        """Return the installer that the Operator already uses, or else the newest one served."""
        name = operator.metadata.name
        served = {each: cache for each, cache in self.installers.items() if cache.served}
        had, present = remembered.request, []
        for installer, cache in served.items():
            owned = cache.items.get(name)
            if owned and is_ours(operator, owned):
                had = read_request(owned) or had
                present.append(installer)
        unreadable = [each for each, cache in served.items() if cache.informer.unreadable(name)]
        recorded = [each for each in served if had and each.resource.api_version == had.api_version]
        return next(iter([*recorded, *present, *unreadable, *served]), None)

    def _sources_for(self, installer: Installer | None) -> Sequence[LoadedCatalog]:
        if installer and installer.cluster_catalogs_only:
            return [source for source in self.catalog_set.sources if source.in_cluster]
        return self.catalog_set.sources

    def _choose(self, operator: Operator, state: InstallState) -> Choice | Unresolved | Undecided:
        sources = self._sources_for(state.installer)
        if undecided := _undecided(sources, state.installer):
            return undecided
        choice = self._resolve(operator.metadata.name, operator.spec, sources, state.record.origin)
        request, progress = state.record.request, state.progress
        if not request or request.generation != operator.metadata.generation:
            return choice
        agrees = isinstance(choice, Choice) and choice.bundle.name == request.bundle.name
        if progress and progress.status == "Unknown" and not agrees:
            return Choice(
                request.bundle, notes=("nothing else is tried until that step has ended",)
            )
        return choice

    def _resolve(
        self,
        name: str,
        spec: OperatorSpec,
        sources: Sequence[LoadedCatalog],
        installed: Bundle | None,
    ) -> Choice | Unresolved:
        inputs = spec, sources, installed
        if name not in self._resolved or self._resolved[name][0] != inputs:
            self._resolutions.inc()
            self._resolved[name] = inputs, resolve(spec, sources, installed)
        return self._resolved[name][1]

    def _required_apis(self) -> set[Api]:
        claims = (plan.claim for plan in self._plans.values())
        moves = (c.wanted for c in claims if c.wanted and not c.wanted.same_as(c.held))
        return {api for bundle in moves for api in bundle.required_apis}

    def _providers_of(self, api: Api) -> Iterable[str]:
        if api not in self._providers:
            self._providers[api] = [
                package.name
                for source in self.catalog_set.sources
                for package in (source.catalog.packages.values() if source.catalog else ())
                if any(api in bundle.provides for bundle in package.bundles.values())
            ]
        return self._providers[api]

    def _reconsider_apis(self) -> None:
        self._peers_stale = True
        for name, plan in self._plans.items():
            if plan.claim.wanted and plan.claim.wanted.required_apis:
                self._enqueue(name)

    def _touch_owner(self, name: str) -> None:
        if name in self.operators.items:
            self.touch(name)

    def _follow_catalog(self, name: str) -> None:
        self.catalog_set.follow(name, self.catalogs.items.get(name))


def _undecided(sources: Sequence[LoadedCatalog], installer: Installer | None) -> Undecided | None:
    """Say why no bundle can be chosen yet. A catalog that is loading may outrank the others."""
    if awaited := [source.name for source in sources if not source.catalog and not source.problem]:
        return Undecided(f"waiting for a catalog to load: {', '.join(awaited)}", loading=True)
    if any(source.catalog for source in sources):
        return None
    if sources:
        remedy = "; ".join(source.problem for source in sources)
    elif installer and installer.cluster_catalogs_only:
        remedy = "OLM installs only from ClusterCatalogs, and none is serving"
    else:
        remedy = "give one with --catalog, or create a ClusterCatalog"
    return Undecided(f"no catalog is loaded: {remedy}", loading=False)
