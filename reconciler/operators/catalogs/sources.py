"""Polls every catalog source, and keeps the last good content of one that breaks."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import structlog

from reconciler.operators.catalogs.download import Download, is_url, public_name
from reconciler.operators.catalogs.files import fingerprint
from reconciler.operators.catalogs.loader import LoaderError, load
from reconciler.operators.catalogs.model import Catalog, EmptyCatalogError, LoadedCatalog
from reconciler.operators.model import ClusterCatalog
from reconciler.settings import Settings
from reconciler.telemetry.metrics import Metrics, Sample
from reconciler.util.backoff import Backoff
from reconciler.util.errors import ReconcilerError

log = structlog.get_logger()

# Polling a directory is cheap, because it only calls stat on each file.
PATH_POLL_SECONDS = 1.0
# Polling a URL downloads the whole catalog if the server ignores conditional requests.
URL_POLL_SECONDS = 60.0
RETRY = Backoff(first=1, longest=30)
_PROBLEMS_LOGGED = 20


class Fetcher(Protocol):
    async def fetch(self) -> Catalog | None:
        """Return the catalog, or None if nothing has changed since the last call."""


class CatalogFolder:
    """Fetches a catalog from a directory or from a single file."""

    def __init__(self, path: Path, parser: asyncio.Lock) -> None:
        self._path = path
        self._parser = parser
        self._seen: int | None = None

    async def fetch(self) -> Catalog | None:
        seen = self._seen
        self._seen = None
        self._seen = await asyncio.to_thread(fingerprint, self._path)
        if self._seen == seen:
            return None
        try:
            async with self._parser:
                return await load(str(self._path))
        except LoaderError:
            self._seen = None
            raise


class Poller:
    def __init__(
        self, source: LoadedCatalog, fetcher: Fetcher | None, changed: Callable[[], None]
    ) -> None:
        """A ClusterCatalog that isn't serving has no fetcher, and only keeps its rank."""
        self.source = source
        self._fetcher = fetcher
        self._changed = changed
        self._log = log.bind(catalog=source.name)

    async def run(self) -> None:
        failures = 0
        interval = (
            PATH_POLL_SECONDS if isinstance(self._fetcher, CatalogFolder) else URL_POLL_SECONDS
        )
        while self._fetcher:
            failures = 0 if await self.poll() else failures + 1
            await asyncio.sleep(RETRY.delay(failures - 1) if failures else interval)

    async def poll(self) -> bool:
        """Take in the source's content if it has changed, and return whether that worked."""
        began = time.monotonic()
        try:
            if catalog := await self._fetch():
                self._take(catalog, time.monotonic() - began)
        except ReconcilerError as error:
            self._fail(str(error))
            return False
        return True

    async def _fetch(self) -> Catalog | None:
        try:
            return await self._fetcher.fetch() if self._fetcher else None
        except EmptyCatalogError:
            # catalogd serves only finished content, but a directory may still be filling up.
            if not self.source.cluster_name:
                raise
            return Catalog()

    def _take(self, catalog: Catalog, seconds: float) -> None:
        earlier = self.source.catalog or Catalog()
        catalog = catalog.over(earlier)
        if self._update(replace(self.source, catalog=catalog, problem="", outdated=False)):
            self._log.info("loaded", packages=len(catalog.packages), seconds=round(seconds, 2))
            known = set(earlier.problems)
            for problem in [p for p in catalog.problems if p not in known][:_PROBLEMS_LOGGED]:
                self._log.warning("part of a catalog is broken; the rest is used", error=problem)

    def _fail(self, problem: str) -> None:
        if self._update(replace(self.source, problem=problem)):
            consequence = (
                "its last good content stays" if self.source.catalog else "lesser ones wait for it"
            )
            self._log.warning(f"can't load a catalog; {consequence}", error=problem)

    def _update(self, source: LoadedCatalog) -> bool:
        if source == self.source:
            return False
        self.source = source
        self._changed()
        return True


class CatalogSet:
    """Holds the sources that flags name and those that the cluster serves, the best first."""

    def __init__(self, settings: Settings, metrics: Metrics, changed: Callable[[], None]) -> None:
        self.sources: tuple[LoadedCatalog, ...] = ()
        self._ca = settings.catalog_ca
        self._changed = changed
        # Only one parser runs at a time, so the memory limit must fit only the largest catalog.
        self._parser = asyncio.Lock()
        self._flagged = [self._from_flag(place) for place in dict.fromkeys(settings.catalogs)]
        self._served: dict[str, tuple[ClusterCatalog, Poller]] = {}
        self._pollers_changed = asyncio.Event()
        self._publish()
        metrics.gauges(
            "reconciler_catalog_up",
            "1 when the latest load of a catalog found nothing wrong.",
            ["source"],
            self._health,
        )

    def follow(self, name: str, catalog: ClusterCatalog | None) -> None:
        """Start, update or stop polling a ClusterCatalog. `catalog` is None once it is deleted."""
        known, poller = self._served.pop(name, (None, None))
        if catalog and catalog.enabled:
            if not (known and poller) or known.content != catalog.content:
                poller = self._from_cluster(name, catalog, poller.source if poller else None)
            self._served[name] = catalog, poller
        self._pollers_changed.set()
        self._publish()

    async def run(self) -> None:
        running: dict[Poller, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._pollers_changed.clear()
                wanted = self._pollers()
                for poller in running.keys() - wanted:
                    running.pop(poller).cancel()
                for poller in wanted:
                    if poller not in running:
                        running[poller] = tasks.create_task(poller.run())
                await self._pollers_changed.wait()

    def _from_flag(self, location: str) -> Poller:
        if not is_url(location):
            directory = CatalogFolder(Path(location), self._parser)
            return Poller(LoadedCatalog(location, None), directory, self._publish)
        name = public_name(location)
        download = Download(location, name, self._ca, self._parser)
        return Poller(LoadedCatalog(name, None), download, self._publish)

    def _from_cluster(
        self, name: str, catalog: ClusterCatalog, earlier: LoadedCatalog | None
    ) -> Poller:
        label = f"ClusterCatalog {name}"
        content = earlier.catalog if earlier else None
        if not catalog.url:
            source = LoadedCatalog(label, content, f"{label}: {catalog.delay}", name, outdated=True)
            return Poller(source, None, self._publish)
        download = Download(catalog.url, label, self._ca, self._parser, proxied=False)
        source = LoadedCatalog(label, content, "", name, outdated=True)
        return Poller(source, download, self._publish)

    def _pollers(self) -> list[Poller]:
        ranked = [(0, poller) for poller in self._flagged]
        ranked += [(c.spec.priority, poller) for _, (c, poller) in sorted(self._served.items())]
        return [poller for _, poller in sorted(ranked, key=lambda pair: -pair[0])]

    def _publish(self) -> None:
        sources = tuple(poller.source for poller in self._pollers())
        if sources != self.sources:
            self.sources = sources
            self._changed()

    def _health(self) -> Iterable[Sample]:
        for source in self.sources:
            up = source.catalog and not source.problem and not source.catalog.problems
            yield [source.name], bool(up)
