"""Keeps every Operator's resolution current, and redoes only what a change has touched."""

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
    """Everything that a reconcile acts on, as of one instant."""

    operator: Operator
    install_state: InstallState
    choice: Choice | Unresolved | Undecided
    claim: peers.Claim
    obstacle: str | None = None

    @property
    def outcome(self) -> Resolution:
        held = self.claim.held if self.claim.installed else None
        if held and isinstance(self.choice, Choice) and self.choice.bundle.same_as(held):
            held = None  # no upgrade is in the way, but another Operator with the same package
        return conclude(self.operator.spec, self.choice, held, self.obstacle)


class Planner:
    def __init__(self, context: Context, enqueue: Callable[[str], None]) -> None:
        self._enqueue = enqueue
        self._plans: dict[str, Plan] = {}
        self._stale: set[str] = set()
        self._peers_stale = False
        self._refreshing = asyncio.Lock()
        # The latest answer for each name, with the question.
        self._resolved: dict[str, tuple[object, Choice | Unresolved]] = {}
        # By Operator UID: what to restore, should the owned object lose it or be deleted.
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
        """Take in a write of our own before the next plan. It calls for no reconcile."""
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
        """Called before an apply, so that no other Operator is granted the same meanwhile."""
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
                    self._weigh(name)
            return self._plans.get(name)

    def _replan(self, name: str) -> None:
        before, operator = self._plans.pop(name, None), self.operators.items.get(name)
        if before and (not operator or operator.metadata.uid != before.operator.metadata.uid):
            self._memory.pop(before.operator.metadata.uid, None)
            self._resolved.pop(name, None)
        if operator:
            install_state = self._install_state(operator)
            choice = self._choose(operator, install_state)
            leaving = operator.metadata.deletion_timestamp or (
                install_state.blocker and install_state.owned
            )
            claim = peers.Claim(
                name,
                operator.spec.package_name,
                operator.metadata.creation_timestamp or LONG_AGO,
                install_state.requested,
                install_state.record.origin is not None,
                choice.bundle if isinstance(choice, Choice) and not leaving else None,
            )
            obstacle = before.obstacle if before else None
            self._plans[name] = Plan(operator, install_state, choice, claim, obstacle)
        self._peers_stale |= (before and before.claim) != (claim if operator else None)

    def _weigh(self, at_work: str) -> None:
        self._peers_stale = False
        claims = [plan.claim for plan in self._plans.values()]
        obstacles = peers.obstacles(claims, self.discovery.served, self._providers_of)
        for name, plan in self._plans.items():
            if plan.obstacle != obstacles.get(name):
                plan.obstacle = obstacles.get(name)
                if name != at_work:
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
        known = list(bundles_of(operator.spec.package_name, self._shelves(installer)))
        install_state = assess(operator, installer, cache.items.get(name), remembered, known)
        if unreadable := cache.informer.unreadable(name):
            problem = f"can't read {installer.resource.kind} {name}: {unreadable.problem}"
            return InstallState(installer, None, install_state.record, ready.unknown(problem))
        if install_state.owned and (request := install_state.record.request):
            # If the object goes, it comes back as it was, unless the spec changes after now.
            request = replace(request, generation=operator.metadata.generation)
            self._memory[uid] = InstallRecord(request, install_state.record.installed)
        return install_state

    def _installer_for(self, operator: Operator, remembered: InstallRecord) -> Installer | None:
        """An Operator stays with the installer that it has; a new one takes the newest."""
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

    def _shelves(self, installer: Installer | None) -> Sequence[LoadedCatalog]:
        if installer and installer.cluster_catalogs_only:
            return [loaded for loaded in self.catalog_set.loaded_catalogs if loaded.in_cluster]
        return self.catalog_set.loaded_catalogs

    def _choose(
        self, operator: Operator, install_state: InstallState
    ) -> Choice | Unresolved | Undecided:
        loaded_catalogs = self._shelves(install_state.installer)
        if undecided := _undecided(loaded_catalogs, install_state.installer):
            return undecided
        choice = self._resolve(
            operator.metadata.name, operator.spec, loaded_catalogs, install_state.record.origin
        )
        request, progress = install_state.record.request, install_state.progress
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
        loaded_catalogs: Sequence[LoadedCatalog],
        installed: Bundle | None,
    ) -> Choice | Unresolved:
        question = spec, loaded_catalogs, installed
        if name not in self._resolved or self._resolved[name][0] != question:
            self._resolutions.inc()
            self._resolved[name] = question, resolve(spec, loaded_catalogs, installed)
        return self._resolved[name][1]

    def _required_apis(self) -> set[Api]:
        claims = (plan.claim for plan in self._plans.values())
        moves = (c.wanted for c in claims if c.wanted and not c.wanted.same_as(c.held))
        return {api for bundle in moves for api in bundle.required_apis}

    def _providers_of(self, api: Api) -> Iterable[str]:
        if api not in self._providers:
            self._providers[api] = [
                package.name
                for loaded in self.catalog_set.loaded_catalogs
                for package in (loaded.catalog.packages.values() if loaded.catalog else ())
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


def _undecided(
    loaded_catalogs: Sequence[LoadedCatalog], installer: Installer | None
) -> Undecided | None:
    """A catalog that has yet to answer might outrank all the others."""
    if awaited := [
        loaded.name for loaded in loaded_catalogs if not loaded.catalog and not loaded.problem
    ]:
        return Undecided(f"waiting for a catalog to load: {', '.join(awaited)}", loading=True)
    if any(loaded.catalog for loaded in loaded_catalogs):
        return None
    if loaded_catalogs:
        remedy = "; ".join(loaded.problem for loaded in loaded_catalogs)
    elif installer and installer.cluster_catalogs_only:
        remedy = "OLM installs only from ClusterCatalogs, and none is serving"
    else:
        remedy = "give one with --catalog, or create a ClusterCatalog"
    return Undecided(f"no catalog is loaded: {remedy}", loading=False)
