"""Ranks bundles, and follows the upgrade edges between them."""

import re
from collections import defaultdict
from collections.abc import Iterable

from reconciler.operators.catalogs.model import Bundle, Channel, Package
from reconciler.operators.catalogs.versions import Range, Version, parse_range, parse_version

Path = tuple[Bundle, ...]


def rank(bundle: Bundle) -> tuple[bool, Version, str, str]:
    """Return a key that sorts better bundles last. The rebuild 1.2.0+10 beats 1.2.0+9."""
    build = re.sub(r"\d+", lambda digits: digits[0].zfill(20), bundle.version.partition("+")[2])
    return not bundle.deprecation, parse_version(bundle.version), build, bundle.name


def reachable(package: Package, channels: Iterable[Channel], start: Bundle) -> dict[str, Path]:
    """Return the shortest path to each reachable bundle. Ties go through the better bundles."""
    by_name: dict[str, set[str]] = defaultdict(set)
    by_range: dict[str, list[Range]] = defaultdict(list)
    for channel in channels:
        for entry in channel.entries:
            for covered in (entry.replaces, *entry.skips):
                by_name[covered].add(entry.name)
            if entry.skip_range:
                by_range[entry.name].append(parse_range(entry.skip_range))
    paths: dict[str, Path] = {start.name: ()}
    frontier = [start]
    while frontier:
        found = []
        for bundle in frontier:
            version = parse_version(bundle.version)
            skipping = {
                name for name, spans in by_range.items() if any(version in s for s in spans)
            }
            successors = [package.bundles[n] for n in by_name[bundle.name] | skipping]
            for successor in sorted(successors, key=rank, reverse=True):
                by_range.pop(successor.name, None)
                if successor.name not in paths:
                    paths[successor.name] = (*paths[bundle.name], successor)
                    found.append(successor)
        frontier = found
    return paths
