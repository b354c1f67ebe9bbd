"""Compares a new list with the cache."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeVar

from reconciler.kube.watch import Undecodable
from reconciler.model.objects import Change, Object

T = TypeVar("T", bound=Object)


class Intact(NamedTuple):
    """What one stream's list shows that no restore can have undone."""

    until: int
    # The stream's namespace, if it has one. The list casts no doubt on the streams of others.
    namespace: str = ""

    def covers(self, namespace: str, version: int) -> bool:
        return version <= self.until or self.namespace not in ("", namespace)


def compare(
    cache: Mapping[str, T],
    unreadable: Mapping[str, Undecodable],
    items: Sequence[T | Undecodable],
    version: str,
) -> tuple[dict[str, T], list[tuple[Change, T | Undecodable]]]:
    """Return the new cache, and the changes that lead to it."""
    fresh: dict[str, T] = {}
    changes: list[tuple[Change, T | Undecodable]] = []
    known: dict[str, T | Undecodable] = {**unreadable, **cache}
    for uid in known.keys() - {item.metadata.uid for item in items}:
        known[uid].metadata.resource_version = version  # as the server stamps a deletion
        changes.append((Change.VANISHED, known[uid]))
    for item in items:
        uid = item.metadata.uid
        old = cache.get(item.metadata.uid)
        if old and old.metadata.resource_version == item.metadata.resource_version:
            fresh[uid] = old  # others hold this one; don't keep two
            continue
        changes.append((Change.SEEN, item))
        # An unreadable object still exists, so the cache keeps its last readable version.
        if readable := (old if isinstance(item, Undecodable) else item):
            fresh[uid] = readable
    return fresh, changes


def rewrites_the_past(changes: Sequence[tuple[Change, Object]], position: int) -> bool:
    """Say whether a list has news from before our position, which only a restore brings about."""
    return any(
        0 < item.metadata.version <= position and not isinstance(item, Undecodable)
        for _, item in changes
    )


def intact_until(cache: Mapping[str, Object], changes: Sequence[tuple[Change, Object]]) -> int:
    """The newest object that a restore has left as it was must have been in the snapshot."""
    changed = {item.metadata.uid for _, item in changes}
    return max((i.metadata.version for uid, i in cache.items() if uid not in changed), default=0)
