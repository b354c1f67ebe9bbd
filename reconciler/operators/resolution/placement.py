"""Finds the ClusterCatalog and the channel in which OLM should look for a bundle."""

from collections.abc import Sequence

from reconciler.operators.catalogs.model import Bundle, LoadedCatalog
from reconciler.util.decoding import Frozen


class InstallPlace(Frozen, frozen=True):
    catalog: str
    channel: str


def placements(
    package: str, bundle: Bundle, sources: Sequence[LoadedCatalog]
) -> list[InstallPlace]:
    """Return every channel that lists this very bundle, those of the best catalog first."""
    return [
        InstallPlace(source.cluster_name, channel.name)
        for source in sources
        if source.catalog
        and (found := source.catalog.packages.get(package))
        and bundle.same_as(found.bundles.get(bundle.name))
        for channel in found.channels.values()
        if any(entry.name == bundle.name for entry in channel.entries)
    ]
