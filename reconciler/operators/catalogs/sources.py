"""Polls every catalog source, and keeps the last good content of one that breaks."""

import asyncio
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Protocol

import structlog

from reconciler.operators.catalogs.download import Download, is_url, public_name
from reconciler.operators.catalogs.files import fingerprint
from reconciler.operators.catalogs.loader import LoaderError, load
from reconciler.operators.catalogs.model import Catalog, LoadedCatalog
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


class Directory:
    """Fetches a catalog from a directory or from a single file."""

    def __init__(self, path: Path, parser: asyncio.Lock) -> None:
        self._path, self._parser = path, parser
        self._seen: int | None = None

    async def fetch(self) -> Catalog | None:
        seen, self._seen = self._seen, None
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
        self, source: LoadedCatalog, fetcher: Fetcher, changed: Callable[[], None]
    ) -> None:
        self.source = source
        self._fetcher = fetcher
        self._changed = changed
        self._log = log.bind(catalog=source.name)

    async def run(self) -> None:
        failures = 0
        interval = PATH_POLL_SECONDS if isinstance(self._fetcher, Directory) else URL_POLL_SECONDS
        while True:
            began = time.monotonic()
            try:
                if catalog := await self._fetcher.fetch():
                    self._take(catalog, time.monotonic() - began)
                failures = 0
            except ReconcilerError as error:
                self._fail(str(error))
                failures += 1
            await asyncio.sleep(RETRY.delay(failures - 1) if failures else interval)

    def _take(self, catalog: Catalog, seconds: float) -> None:
        earlier = self.source.catalog or Catalog()
        catalog = catalog.over(earlier)
        if self._update(catalog, ""):
            self._log.info("loaded", packages=len(catalog.packages), seconds=round(seconds, 2))
            known = set(earlier.problems)
            for problem in [p for p in catalog.problems if p not in known][:_PROBLEMS_LOGGED]:
                self._log.warning("part of a catalog is broken; the rest is used", error=problem)

    def _fail(self, problem: str) -> None:
        if self._update(self.source.catalog, problem):
            consequence = (
                "its last good content stays" if self.source.catalog else "going on without it"
            )
            self._log.warning(f"can't load a catalog; {consequence}", error=problem)

    def _update(self, catalog: Catalog | None, problem: str) -> bool:
        source = LoadedCatalog(self.source.name, catalog, problem, self.source.in_cluster)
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
        if catalog and catalog.url:
            if not (known and poller) or known.content != catalog.content:
                label = f"ClusterCatalog {name}"
                source = poller.source if poller else LoadedCatalog(label, None, in_cluster=True)
                download = Download(catalog.url, label, self._ca, self._parser, proxied=False)
                poller = Poller(source, download, self._publish)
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
            directory = Directory(Path(location), self._parser)
            return Poller(LoadedCatalog(location, None), directory, self._publish)
        name = public_name(location)
        download = Download(location, name, self._ca, self._parser)
        return Poller(LoadedCatalog(name, None), download, self._publish)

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
