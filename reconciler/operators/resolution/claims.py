"""Keeps every Operator's obstacle current, rechecking only the Operators that a change affects."""

from collections import defaultdict
from collections.abc import Collection

from reconciler.operators.catalogs.model import Api
from reconciler.operators.resolution.peers import Claim, Providers, obstacles

# A topic is what Operators can need or collide on: a package's name, or an API's group and kind.
_Topic = str | tuple[str, str]


class Claims:
    def __init__(self) -> None:
        self.obstacles: dict[str, str] = {}
        self._claims: dict[str, Claim] = {}
        self._suppliers: dict[_Topic, set[str]] = defaultdict(set)
        self._dependants: dict[_Topic, set[str]] = defaultdict(set)
        self._moving_with_apis: dict[str, tuple[Api, ...]] = {}
        # This holds each changed claim in its old and its new form, as both affect other claims.
        self._changed: list[Claim] = []

    @property
    def stale(self) -> bool:
        return bool(self._changed)

    @property
    def required_apis(self) -> set[Api]:
        """Return the APIs that the wanted moves require."""
        return set().union(*self._moving_with_apis.values())

    def update(self, name: str, claim: Claim | None) -> None:
        old = self._claims.get(name)
        if old == claim:
            return
        if old:
            del self._claims[name]
            self._moving_with_apis.pop(name, None)
            for index, topic in self._entries(old):
                index[topic].discard(name)
                if not index[topic]:
                    del index[topic]
        if claim:
            self._claims[name] = claim
            if claim.move and claim.move.required_apis:
                self._moving_with_apis[name] = claim.move.required_apis
            for index, topic in self._entries(claim):
                index[topic].add(name)
        else:
            self.obstacles.pop(name, None)
        if not (old and claim and self._goes_as_granted(old, claim)):
            self._changed += filter(None, (old, claim))

    def recheck_moves(self) -> None:
        """Mark every move as stale, because the served APIs or the catalogs have changed."""
        self._changed += [claim for claim in self._claims.values() if claim.move]

    def check(self, served: Collection[Api], providers: Providers) -> list[str]:
        """Update the obstacles, and return the names of the Operators whose obstacle changed."""
        changes: dict[str, list[Claim]] = defaultdict(list)
        for claim in self._changed:
            changes[claim.name].append(claim)
        self._changed = []
        changed = []
        while changes:
            affected, involved = self._spread(changes)
            found = obstacles((self._claims[name] for name in involved), served, providers)
            for name in affected:
                if self.obstacles.pop(name, None) != found.get(name):
                    changed.append(name)
                if name in found:
                    self.obstacles[name] = found[name]
        return changed

    def _goes_as_granted(self, old: Claim, new: Claim) -> bool:
        """Say whether a claim has only carried out a move that nothing nearby objected to."""
        if self.stale or (old.package, old.created) != (new.package, new.created):
            return False
        shared = len(self._suppliers[new.package]) > 1
        if shared or new.move or new.held != (old.move or old.held):
            return False
        return self.obstacles.keys().isdisjoint({old.name, *self._neighbours(old)})

    def _spread(self, changes: dict[str, list[Claim]]) -> tuple[set[str], set[str]]:
        """Take one change, and return the claims that it affects and all that bear on those.

        A change spreads to the moves that share a topic with it. It stops at an Operator that
        wants no move, because nothing can change what that Operator holds.
        """
        name, queue = changes.popitem()
        affected = {name} & self._claims.keys()
        involved = affected.copy()
        for claim in queue:
            for name in self._neighbours(claim) - affected:
                involved.add(name)
                other = self._claims[name]
                if other.move or name in changes or other.package == claim.package:
                    affected.add(name)
                    queue += changes.pop(name, [other])
        return affected, involved

    def _neighbours(self, claim: Claim) -> set[str]:
        supplied = _supplied(claim)
        groups = [self._suppliers.get(topic, ()) for topic in (*supplied, *_needed(claim))]
        groups += [self._dependants.get(topic, ()) for topic in supplied]
        return set().union(*groups)

    def _entries(self, claim: Claim) -> list[tuple[dict[_Topic, set[str]], _Topic]]:
        supplied = [(self._suppliers, topic) for topic in _supplied(claim)]
        return supplied + [(self._dependants, topic) for topic in _needed(claim)]


def _supplied(claim: Claim) -> set[_Topic]:
    bundles = filter(None, (claim.held, claim.move))
    return {claim.package, *((api.group, api.kind) for b in bundles for api in b.provides)}


def _needed(claim: Claim) -> set[_Topic]:
    topics: set[_Topic] = set()
    for bundle in filter(None, (claim.held, claim.move)):
        topics.update(need.package_name for need in bundle.required_packages)
        topics.update((api.group, api.kind) for api in bundle.required_apis)
    return topics
