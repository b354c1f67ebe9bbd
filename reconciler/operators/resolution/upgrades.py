"""Ranks bundles, and follows the upgrade edges between them."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator

from reconciler.operators.catalogs.model import Bundle, Channel, ChannelEntry, Package
from reconciler.operators.catalogs.versions import Range, Version, parse_skip_range, parse_version

Path = tuple[Bundle, ...]


def rank(bundle: Bundle) -> tuple[bool, Version, str, str]:
    """Return a key that sorts better bundles last."""
    return not bundle.deprecation, parse_version(bundle.version), build_order(bundle), bundle.name


def build_order(bundle: Bundle) -> str:
    """Return a key that sorts the rebuilds of one version, so that 1.2.0+10 follows 1.2.0+9."""
    build = bundle.release or bundle.version.partition("+")[2]
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), build) if build else ""


def is_same_version(one: Bundle, other: Bundle) -> bool:
    """Say whether two bundles have one version apart from the `+build` part, as OLM sees it."""
    return parse_version(one.version) == parse_version(other.version)


def follows(entry: ChannelEntry, bundle: Bundle) -> bool:
    """Say whether an upgrade edge leads from the bundle to the channel entry."""
    skipped = parse_skip_range(entry.skip_range)
    named = bundle.name in (entry.replaces, *entry.skips)
    return named or (skipped is not None and parse_version(bundle.version) in skipped)


class Upgrades:
    """The shortest path from one bundle to each other. Ties go through the better bundles."""

    def __init__(self, package: Package, channels: Iterable[Channel], start: Bundle) -> None:
        by_name: dict[str, set[str]] = defaultdict(set)
        by_range = _SkipRanges([start, *package.bundles.values()])
        for entry in (entry for channel in channels for entry in channel.entries):
            for covered in (entry.replaces, *entry.skips):
                by_name[covered].add(entry.name)
            if skipped := parse_skip_range(entry.skip_range):
                by_range.add(skipped, entry.name)
        self._previous: dict[str, Bundle | None] = {start.name: None}
        queue = [start]
        for bundle in queue:
            names = by_name[bundle.name].union(by_range.take(bundle))
            successors = [package.bundles[name] for name in names if name not in self._previous]
            for successor in sorted(successors, key=rank, reverse=True):
                self._previous[successor.name] = bundle
                queue.append(successor)

    def reach(self, bundle: Bundle) -> bool:
        return bundle.name in self._previous

    def path_to(self, bundle: Bundle) -> Path:
        steps = []
        while previous := self._previous[bundle.name]:
            steps.append(bundle)
            bundle = previous
        return tuple(reversed(steps))


class _SkipRanges:
    """Finds the entries that skip a version, without testing every range against it.

    This is a segment tree. Its leaves are the sorted versions, node `n` has the parent `n // 2`,
    and an entry is filed under the few nodes whose leaves make up its range.
    """

    def __init__(self, bundles: Iterable[Bundle]) -> None:
        self._versions = sorted({parse_version(bundle.version) for bundle in bundles})
        self._nodes: dict[int, list[str]] = defaultdict(list)

    def add(self, skipped: Range, name: str) -> None:
        for span in skipped.spans:
            low = self._leaf(span.low)
            end = self._leaf(span.end)
            while low < end:
                if low % 2:
                    self._nodes[low].append(name)
                if end % 2:
                    self._nodes[end - 1].append(name)
                low = (low + 1) // 2
                end = end // 2

    def take(self, bundle: Bundle) -> Iterator[str]:
        """Yield the entries that skip the bundle. Those that were yielded before may be omitted."""
        node = self._leaf(parse_version(bundle.version))
        while node:
            yield from self._nodes.pop(node, ())
            node //= 2

    def _leaf(self, version: Version) -> int:
        return len(self._versions) + bisect_left(self._versions, version)
