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
        self._changed += filter(None, (old, claim))

    def recheck_moves(self) -> None:
        """Mark every move as stale, because the served APIs or the catalogs have changed."""
        self._changed += [claim for claim in self._claims.values() if claim.move]

    def check(self, served: Collection[Api], providers: Providers) -> list[str]:
        """Update the obstacles, and return the names of the Operators whose obstacle changed."""
        affected, involved = self._spread()
        found = obstacles((self._claims[name] for name in involved), served, providers)
        changed = [name for name in affected if found.get(name) != self.obstacles.get(name)]
        for name in changed:
            if name in found:
                self.obstacles[name] = found[name]
            else:
                del self.obstacles[name]
        return changed

    def _spread(self) -> tuple[Collection[str], Collection[str]]:
        """Return the claims whose obstacle may have changed, and all those that bear on them.

        A change spreads to the moves that share a topic with it. It stops at an Operator that
        wants no move, because nothing can change what that Operator holds.
        """
        queue, self._changed = self._changed, []
        affected = {claim.name for claim in queue if claim.name in self._claims}
        involved = affected.copy()
        for claim in queue:
            supplied = _supplied(claim)
            groups = [self._suppliers.get(topic, ()) for topic in (*supplied, *_needed(claim))]
            groups += [self._dependants.get(topic, ()) for topic in supplied]
            for name in {name for group in groups for name in group} - affected:
                involved.add(name)
                other = self._claims[name]
                if other.move or other.package == claim.package:
                    affected.add(name)
                    queue.append(other)
        return affected, involved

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
