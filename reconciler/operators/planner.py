"""Keeps every Operator's resolution current, and redoes only what a change has touched."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from reconciler.operators import peers, ready
from reconciler.operators.cache import Cache
from reconciler.operators.catalog import Api, Bundle, Shelf
from reconciler.operators.discovery import Discovery
from reconciler.operators.installers import INSTALLERS, Installer
from reconciler.operators.model import CLUSTER_CATALOGS, OPERATORS, Operator, OperatorSpec
from reconciler.operators.resolve import Choice, Failure, bundles_of, resolve
from reconciler.operators.sources import Library
from reconciler.operators.standing import Record, Standing, assess, is_ours, read_request
from reconciler.operators.status import Outcome, Undecided, conclude
from reconciler.runtime.controller import Context
from reconciler.times import LONG_AGO


@dataclass
class Plan:
    """Everything that a reconcile acts on, as of one instant."""

    operator: Operator
    standing: Standing
    choice: Choice | Failure | Undecided
    claim: peers.Claim
    obstacle: str | None = None

    @property
    def outcome(self) -> Outcome:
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
        self._resolved: dict[str, tuple[object, Choice | Failure]] = {}
        # By Operator UID: what to restore, should the owned object lose it or be deleted.
        self._memory: dict[str, Record] = {}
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
        self.library = Library(context.settings, context.metrics, self.touch_all)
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

    def remember(self, operator: Operator, record: Record) -> None:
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
            standing = self._standing(operator)
            choice = self._choose(operator, standing)
            leaving = operator.metadata.deletion_timestamp or (standing.impasse and standing.owned)
            claim = peers.Claim(
                name,
                operator.spec.package_name,
                operator.metadata.creation_timestamp or LONG_AGO,
                standing.requested,
                standing.record.origin is not None,
                choice.bundle if isinstance(choice, Choice) and not leaving else None,
            )
            obstacle = before.obstacle if before else None
            self._plans[name] = Plan(operator, standing, choice, claim, obstacle)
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

    def _standing(self, operator: Operator) -> Standing:
        name, uid = operator.metadata.name, operator.metadata.uid
        remembered = self._memory.get(uid, Record())
        installer = self._installer_for(operator, remembered)
        if installer is None:
            kinds = " or ".join(dict.fromkeys(each.resource.kind for each in self.installers))
            problem = f"nothing can install it: the cluster serves no {kinds}; install OLM"
            return Standing(None, None, remembered, ready.failed(problem))
        cache = self.installers[installer]
        known = list(bundles_of(operator.spec.package_name, self._shelves(installer)))
        standing = assess(operator, installer, cache.items.get(name), remembered, known)
        if unreadable := cache.informer.unreadable(name):
            problem = f"can't read {installer.resource.kind} {name}: {unreadable.problem}"
            return Standing(installer, None, standing.record, ready.unknown(problem))
        if standing.owned and (request := standing.record.request):
            # If the object goes, it comes back as it was, unless the spec changes after now.
            request = replace(request, generation=operator.metadata.generation)
            self._memory[uid] = Record(request, standing.record.installed)
        return standing

    def _installer_for(self, operator: Operator, remembered: Record) -> Installer | None:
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

    def _shelves(self, installer: Installer | None) -> Sequence[Shelf]:
        if installer and installer.cluster_catalogs_only:
            return [shelf for shelf in self.library.shelves if shelf.in_cluster]
        return self.library.shelves

    def _choose(self, operator: Operator, standing: Standing) -> Choice | Failure | Undecided:
        shelves = self._shelves(standing.installer)
        if undecided := _undecided(shelves, standing.installer):
            return undecided
        choice = self._resolve(
            operator.metadata.name, operator.spec, shelves, standing.record.origin
        )
        request, progress = standing.record.request, standing.progress
        if not request or request.generation != operator.metadata.generation:
            return choice
        agrees = isinstance(choice, Choice) and choice.bundle.name == request.bundle.name
        if progress and progress.status == "Unknown" and not agrees:
            return Choice(
                request.bundle, notes=("nothing else is tried until that step has ended",)
            )
        return choice

    def _resolve(
        self, name: str, spec: OperatorSpec, shelves: Sequence[Shelf], installed: Bundle | None
    ) -> Choice | Failure:
        question = spec, shelves, installed
        if name not in self._resolved or self._resolved[name][0] != question:
            self._resolutions.inc()
            self._resolved[name] = question, resolve(spec, shelves, installed)
        return self._resolved[name][1]

    def _required_apis(self) -> set[Api]:
        claims = (plan.claim for plan in self._plans.values())
        moves = (c.wanted for c in claims if c.wanted and not c.wanted.same_as(c.held))
        return {api for bundle in moves for api in bundle.required_apis}

    def _providers_of(self, api: Api) -> Iterable[str]:
        if api not in self._providers:
            self._providers[api] = [
                package.name
                for shelf in self.library.shelves
                for package in (shelf.catalog.packages.values() if shelf.catalog else ())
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
        self.library.follow(name, self.catalogs.items.get(name))


def _undecided(shelves: Sequence[Shelf], installer: Installer | None) -> Undecided | None:
    """A catalog that has yet to answer might outrank all the others."""
    if awaited := [shelf.name for shelf in shelves if not shelf.catalog and not shelf.problem]:
        return Undecided(f"waiting for a catalog to load: {', '.join(awaited)}", loading=True)
    if any(shelf.catalog for shelf in shelves):
        return None
    if shelves:
        remedy = "; ".join(shelf.problem for shelf in shelves)
    elif installer and installer.cluster_catalogs_only:
        remedy = "OLM installs only from ClusterCatalogs, and none is serving"
    else:
        remedy = "give one with --catalog, or create a ClusterCatalog"
    return Undecided(f"no catalog is loaded: {remedy}", loading=False)
