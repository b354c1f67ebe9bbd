"""Keeps a plan for every Operator, and recomputes only the plans that a change affects."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from reconciler.operators.cache import Cache
from reconciler.operators.catalogs.model import Api, Bundle, LoadedCatalog
from reconciler.operators.catalogs.sources import CatalogSet
from reconciler.operators.catalogs.versions import parse_version
from reconciler.operators.installers.state import InstallRecord, InstallState
from reconciler.operators.installers.tracker import InstallTracker
from reconciler.operators.model import CLUSTER_CATALOGS, OPERATORS, Operator, OperatorSpec
from reconciler.operators.resolution.claims import Claims
from reconciler.operators.resolution.discovery import Discovery
from reconciler.operators.resolution.peers import Claim
from reconciler.operators.resolution.placement import InstallPlace, placements
from reconciler.operators.resolution.resolve import (
    Choice,
    Unresolved,
    bundles_of,
    resolve,
    satisfies,
)
from reconciler.operators.resolution.waiting import Undecided, wait_for_catalogs
from reconciler.operators.status import Resolution, conclude
from reconciler.runtime.controller import Context
from reconciler.util.times import LONG_AGO


@dataclass(frozen=True)
class Plan:
    """A consistent snapshot of everything that one reconcile acts on."""

    operator: Operator
    state: InstallState
    sources: Sequence[LoadedCatalog]
    choice: Choice | Unresolved | Undecided
    obstacle: str | None = None

    @property
    def resolution(self) -> Resolution:
        held = self.state.requested if self.state.record.origin else None
        if held and isinstance(self.choice, Choice) and self.choice.bundle.same_as(held):
            # No upgrade is wanted, so an obstacle means that another Operator has the package.
            held = None
        return conclude(self.operator.spec, self.choice, held, self.obstacle)

    def placement(self, bundle: Bundle) -> InstallPlace | None:
        """Return where the installer should look for the bundle, if it looks in catalogs."""
        choice = self.choice
        record = self.state.record
        if not (self.state.installer and self.state.installer.cluster_catalogs_only):
            return None
        if isinstance(choice, Choice) and choice.channel and choice.bundle.same_as(bundle):
            source = next(source for source in self.sources if source.name == choice.source)
            return InstallPlace(source.cluster_name, choice.channel)
        earlier = record.request.placement if record.request else None
        upgrading = record.installed and not bundle.same_as(record.installed)
        if upgrading or (earlier and isinstance(choice, Undecided)):
            return earlier
        # OLM stops maintaining an installed bundle that it can't find where it is told to look.
        found = placements(self.operator.spec.package_name, bundle, self.sources)
        return earlier if earlier in found or not found else found[0]


class Planner:
    def __init__(self, context: Context, enqueue: Callable[[str], None]) -> None:
        self._enqueue = enqueue
        self._plans: dict[str, Plan] = {}
        self._stale: set[str] = set()
        self._claims = Claims()
        self._refreshing = asyncio.Lock()
        # This caches each Operator's latest resolution, together with the inputs that gave it.
        self._resolved: dict[str, tuple[object, Choice | Unresolved]] = {}
        self._providers: dict[Api, list[str]] | None = None
        self._resolutions = context.metrics.counter(
            "reconciler_operator_resolutions_total", "Times that the resolver has run."
        )
        self.operators = Cache(context, OPERATORS, self.touch)
        self.installs = InstallTracker(context, self._touch_owner, self.touch_all)
        self.catalogs = Cache(context, CLUSTER_CATALOGS, self._follow_catalog)
        self.catalog_set = CatalogSet(context.settings, context.metrics, self._catalogs_changed)
        self.discovery = Discovery(context.client, self._reconsider_apis)

    def refresh(self, name: str) -> None:
        """Mark a plan as outdated after a write of our own, without queueing a reconcile."""
        self._stale.add(name)

    def touch(self, name: str) -> None:
        self.refresh(name)
        self._enqueue(name)

    def touch_all(self) -> None:
        for name in self.operators.items:
            self.touch(name)

    def remember(self, operator: Operator, record: InstallRecord) -> None:
        """Note a request before it is applied, so that no other Operator gets the same package."""
        self.installs.remember(operator, record)
        self.refresh(operator.metadata.name)

    async def plan(self, name: str) -> Plan | None:
        async with self._refreshing:
            if name in self._plans and self._plans[name].state.tentative:
                self.refresh(name)
            while self._stale or self._claims.stale:
                while self._stale:
                    self._replan(self._stale.pop())
                    if self._stale:
                        await asyncio.sleep(0)
                if self._claims.stale:
                    await self.discovery.follow(self._claims.required_apis)
                    for other in self._claims.check(self.discovery.served, self._providers_of):
                        if other != name:
                            self._enqueue(other)
            plan = self._plans.get(name)
            return plan and replace(plan, obstacle=self._claims.obstacles.get(name))

    def _replan(self, name: str) -> None:
        before = self._plans.pop(name, None)
        operator = self.operators.items.get(name)
        if before and (not operator or operator.metadata.uid != before.operator.metadata.uid):
            self.installs.forget(before.operator)
            self._resolved.pop(name, None)
        if not operator:
            self._claims.update(name, None)
            return
        package = operator.spec.package_name
        installer = self.installs.installer_for(operator)
        cluster_only = installer is not None and installer.cluster_catalogs_only
        sources = [s for s in self.catalog_set.sources if s.cluster_name or not cluster_only]
        state = self.installs.state_of(operator, installer, list(bundles_of(package, sources)))
        choice: Choice | Unresolved | Undecided = wait_for_catalogs(
            operator.spec, sources, cluster_only=cluster_only
        ) or self._choose(operator, state, sources)
        if cluster_only and not isinstance(choice, Choice):
            choice = replace(choice, message=choice.message + self._unused_catalog(operator.spec))
        self._plans[name] = Plan(operator, state, sources, choice)
        leaving = operator.metadata.deletion_timestamp or (state.blocker and state.owned)
        wanted = choice.bundle if isinstance(choice, Choice) and not leaving else None
        created = operator.metadata.creation_timestamp or LONG_AGO
        installed = state.record.origin is not None
        self._claims.update(name, Claim(name, package, created, state.requested, installed, wanted))

    def _choose(
        self, operator: Operator, state: InstallState, sources: Sequence[LoadedCatalog]
    ) -> Choice | Unresolved:
        name = operator.metadata.name
        inputs = (operator.spec, sources, state.record.origin)
        if name not in self._resolved or self._resolved[name][0] != inputs:
            self._resolutions.inc()
            self._resolved[name] = inputs, resolve(*inputs)
        choice = self._resolved[name][1]
        request = state.record.request
        progress = state.progress
        if not request:
            return choice
        agrees = isinstance(choice, Choice) and choice.bundle.name == request.bundle.name
        under_way = progress and progress.status == "Unknown"
        if under_way and not agrees and request.generation == operator.metadata.generation:
            note = "nothing else is tried until that step has ended"
            return Choice(request.bundle, notes=(note,))
        if isinstance(choice, Unresolved):
            return replace(choice, message=choice.message + _overshoot(state))
        return choice

    def _unused_catalog(self, spec: OperatorSpec) -> str:
        for source in self.catalog_set.sources:
            if not source.cluster_name and satisfies(spec, source):
                return (
                    f"; --catalog {source.name} has it, but OLM installs only from"
                    " ClusterCatalogs, so publish that catalog as one"
                )
        return ""

    def _providers_of(self, api: Api) -> Iterable[str]:
        if self._providers is None:
            self._providers = defaultdict(list)
            for source in self.catalog_set.sources:
                for package in source.catalog.packages.values() if source.catalog else ():
                    for provided in {a for b in package.bundles.values() for a in b.provides}:
                        self._providers[provided].append(package.name)
        return self._providers.get(api, ())

    def _catalogs_changed(self) -> None:
        self._providers = None
        self._resolved.clear()
        self._claims.recheck_moves()
        self.touch_all()

    def _reconsider_apis(self) -> None:
        self._claims.recheck_moves()
        for name, plan in self._plans.items():
            if isinstance(plan.choice, Choice) and plan.choice.bundle.required_apis:
                self._enqueue(name)

    def _touch_owner(self, name: str) -> None:
        if name in self.operators.items:
            self.touch(name)

    def _follow_catalog(self, name: str) -> None:
        self.catalog_set.follow(name, self.catalogs.items.get(name))


def _overshoot(state: InstallState) -> str:
    """Explain an installed version that is higher than the one that the installer is asked for."""
    installed = state.record.installed
    requested = state.requested
    if not (installed and requested):
        return ""
    if parse_version(installed.version) <= parse_version(requested.version):
        return ""
    return (
        f"; OLM has installed {installed.version} though it is asked for {requested.version}, as"
        " happens when the ClusterExtension is edited and OLM acts before the edit is undone;"
        f" to keep it, set spec.version to {installed.version}"
    )
