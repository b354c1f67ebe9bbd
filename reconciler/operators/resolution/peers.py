"""Checks Operators against each other for unmet requirements and for collisions."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from reconciler.operators.catalogs.model import Api, Bundle, BundleRequirement
from reconciler.operators.catalogs.versions import parse_range, parse_version


@dataclass(frozen=True)
class Claim:
    """The bundle that one Operator holds, and the bundle that it wants."""

    name: str
    package: str
    created: datetime
    # `held` is what the installer was asked for. `installed` says if any install has succeeded.
    held: Bundle | None = None
    installed: bool = False
    wanted: Bundle | None = None

    @property
    def seniority(self) -> tuple[bool, bool, datetime, str]:
        return not self.installed, not self.held, self.created, self.name

    @property
    def move(self) -> Bundle | None:
        """Return the wanted bundle, unless the installer has been asked for it already."""
        return self.wanted if self.wanted and not self.wanted.same_as(self.held) else None


# A Providers function returns the packages in the catalogs that provide an API.
Providers = Callable[[Api], Iterable[str]]
# This maps a group and kind to Operators' names. It omits the version, as versions share one CRD.
_Owners = defaultdict[tuple[str, str], list[str]]


def obstacles(
    claims: Iterable[Claim], served: Collection[Api], providers: Providers = lambda _: ()
) -> dict[str, str]:
    """Return, by name, why an Operator may not have the bundle that it wants.

    Every move is granted at first, and then withdrawn until those left agree with each other.
    That way, packages that need each other are installed, and upgraded, together.
    """
    ordered = sorted(claims, key=lambda claim: claim.seniority)
    found = _second_holders(ordered)
    proposal = _Proposal(ordered, found.keys())
    # Impossible moves are withdrawn first, so that their requirements block no other move.
    more = proposal.taking_held_apis() | proposal.unchecked()
    while True:
        found |= more
        proposal.withdraw(more)
        more = proposal.unmet(served, providers) or proposal.breaking() or proposal.colliding()
        if not more:
            return found


def _second_holders(ordered: list[Claim]) -> dict[str, str]:
    found = {}
    holders: dict[str, Claim] = {}
    for claim in ordered:
        if claim.package in holders:
            found[claim.name] = _taken(claim.package, holders[claim.package])
        elif claim.held:
            holders[claim.package] = claim
    return found


def _taken(package: str, owner: Claim) -> str:
    return f"package {package} belongs to Operator {owner.name}; delete one of the two"


def _needs(bundle: Bundle) -> tuple[BundleRequirement | Api, ...]:
    return *bundle.required_packages, *bundle.required_apis


def _subject(need: BundleRequirement | Api) -> str | Api:
    return need if isinstance(need, Api) else need.package_name


def _meets(claim: Claim, bundle: Bundle | None, need: BundleRequirement | Api) -> bool:
    if bundle is None:
        return False
    if isinstance(need, Api):
        return need in bundle.provides
    in_range = parse_version(bundle.version) in parse_range(need.version_range)
    return in_range and claim.package == need.package_name


class _Proposal:
    """The cluster as it would be after every move that has not been withdrawn."""

    def __init__(self, claims: list[Claim], withdrawn: Collection[str]) -> None:
        self._claims = claims
        self._moves = {
            claim.name: move
            for claim in claims
            if (move := claim.move) and claim.name not in withdrawn
        }
        # These list the Operators that might meet a need, and the moves that have that need.
        self._suppliers: dict[str | Api, list[Claim]] = defaultdict(list)
        self._askers: dict[str | Api, list[Claim]] = defaultdict(list)
        for claim in claims:
            move = self._moves.get(claim.name)
            self._suppliers[claim.package].append(claim)
            for api in {api for bundle in (claim.held, move) if bundle for api in bundle.provides}:
                self._suppliers[api].append(claim)
            for need in _needs(move) if move else ():
                self._askers[_subject(need)].append(claim)
        self._packages = {claim.name: claim.package for claim in claims}
        # `unmet` has yet to check these moves, or a move that they rely on has been withdrawn.
        self._to_check = {claim.name: claim for claim in self._movers}

    @property
    def _movers(self) -> list[Claim]:
        return [claim for claim in self._claims if claim.name in self._moves]

    def withdraw(self, names: Iterable[str]) -> None:
        for name in names:
            subjects: list[str | Api] = [self._packages[name], *self._moves.pop(name).provides]
            self._to_check |= {c.name: c for each in subjects for c in self._askers.get(each, ())}

    def unmet(self, served: Collection[Api], providers: Providers) -> dict[str, str]:
        """Find moves with an unmet need. `breaking` handles needs that another move would undo."""
        found = {}
        to_check = self._to_check
        self._to_check = {}
        for claim in (claim for claim in to_check.values() if claim.name in self._moves):
            bundle = self._moves[claim.name]
            lacking = [
                need
                for need in _needs(bundle)
                if need not in served
                and not self._met_after(need)
                and not any(_meets(c, c.held, need) for c in self._others(claim, need))
            ]
            if lacking:
                remedies = "; and ".join(self._remedies(lacking, providers))
                messages = {
                    f" (its olm.constraint says: {each.message})": None
                    for each in bundle.constraints
                    if each.message and (each.package or each.api) in lacking
                }
                found[claim.name] = f"{bundle.name} requires {remedies}{''.join(messages)}"
        return found

    def unchecked(self) -> dict[str, str]:
        """Find moves to a bundle with an `olm.constraint` that we can't check."""
        return {
            name: f"{bundle.name} is held back by its olm.constraint; set spec.version to another"
            " bundle, or install the package without an Operator"
            for name, bundle in self._moves.items()
            if any(constraint.unchecked for constraint in bundle.constraints)
        }

    def breaking(self) -> dict[str, str]:
        for dependant in self._claims:
            bundle = self._after(dependant)
            for need in _needs(bundle) if bundle else ():
                if self._met_after(need):
                    continue
                for claim in self._others(dependant, need):
                    if claim.name in self._moves and _meets(claim, claim.held, need):
                        what = f"the API {need}" if isinstance(need, Api) else need
                        problem = f"would break Operator {dependant.name}, which requires {what}"
                        return {claim.name: f"{self._moves[claim.name].name} {problem}"}
        return {}

    def taking_held_apis(self) -> dict[str, str]:
        """Find moves to a bundle that provides an API which another Operator already holds."""
        owners = self._owners()
        return {c.name: clash for c in self._movers if (clash := self._clash(c, owners))}

    def colliding(self) -> dict[str, str]:
        """Find moves to a package or an API that a more senior Operator is also moving to."""
        found = {}
        packages: dict[str, Claim] = {}
        owners = self._owners()
        for claim in self._movers:
            if claim.package in packages:
                found[claim.name] = _taken(claim.package, packages[claim.package])
            elif clash := self._clash(claim, owners):
                found[claim.name] = clash
            else:
                packages[claim.package] = claim
                for api in self._moves[claim.name].provides:
                    owners[api.group, api.kind].append(claim.name)
        return found

    def _owners(self) -> _Owners:
        owners: _Owners = defaultdict(list)
        for claim in self._claims:
            for api in claim.held.provides if claim.held else ():
                owners[api.group, api.kind].append(claim.name)
        return owners

    def _clash(self, claim: Claim, owners: _Owners) -> str | None:
        bundle = self._moves[claim.name]
        for api in bundle.provides:
            if (who := owners[api.group, api.kind]) and claim.name not in who:
                return f"{bundle.name} provides the API {api}, which belongs to Operator {who[0]}"
        return None

    def _after(self, claim: Claim) -> Bundle | None:
        return self._moves.get(claim.name) or claim.held

    def _others(self, asker: Claim | None, need: BundleRequirement | Api) -> list[Claim]:
        return [claim for claim in self._suppliers.get(_subject(need), ()) if claim is not asker]

    def _met_after(self, need: BundleRequirement | Api) -> bool:
        return any(_meets(claim, self._after(claim), need) for claim in self._others(None, need))

    def _remedies(
        self, needs: list[BundleRequirement | Api], providers: Providers
    ) -> Iterator[str]:
        """Say how to meet the needs, naming each package once however many APIs it provides."""
        named = {need.package_name for need in needs if isinstance(need, BundleRequirement)}
        missing = []
        for need in needs:
            if isinstance(need, BundleRequirement):
                yield f"{need}: {self._remedy(need.package_name)}"
            elif not (packages := sorted(providers(need))):
                missing.append(str(need))
            elif named.isdisjoint(packages):
                named.add(packages[0])
                yield f"the API {need}: {self._remedy(packages[0])}"
        if missing:
            yield f"what no Operator provides and the cluster does not serve: {', '.join(missing)}"

    def _remedy(self, package: str) -> str:
        claims = self._suppliers.get(package)
        if not claims:
            return f"create an Operator with packageName {package}"
        for claim in claims:
            if bundle := self._after(claim):
                return f"Operator {claim.name} is at {bundle.version}; change its version"
        return f"Operator {claims[0].name} is not resolved; see its conditions"
