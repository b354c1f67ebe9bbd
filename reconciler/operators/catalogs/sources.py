"""Keeps every catalog loaded, and the last good content of one that breaks."""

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

# A look at a directory is a stat of each file.
PATH_POLL_SECONDS = 1.0
# A look at a URL is a conditional request, or a whole download where the server takes none.
URL_POLL_SECONDS = 60.0
RETRY = Backoff(first=1, longest=30)
_PROBLEMS_LOGGED = 20


class Fetcher(Protocol):
    async def fetch(self) -> Catalog | None:
        """Return the catalog, or None if nothing has changed since the last call."""


class Directory:
    """Or a single file."""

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


class Source:
    def __init__(
        self, loaded: LoadedCatalog, fetcher: Fetcher, changed: Callable[[], None]
    ) -> None:
        self.loaded = loaded
        self._fetcher = fetcher
        self._changed = changed
        self._log = log.bind(catalog=loaded.name)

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
        earlier = self.loaded.catalog or Catalog()
        catalog = catalog.over(earlier)
        if self._show(catalog, ""):
            self._log.info("loaded", packages=len(catalog.packages), seconds=round(seconds, 2))
            known = set(earlier.problems)
            for problem in [p for p in catalog.problems if p not in known][:_PROBLEMS_LOGGED]:
                self._log.warning("part of a catalog is broken; the rest is used", error=problem)

    def _fail(self, problem: str) -> None:
        if self._show(self.loaded.catalog, problem):
            outcome = (
                "its last good content stays" if self.loaded.catalog else "going on without it"
            )
            self._log.warning(f"can't load a catalog; {outcome}", error=problem)

    def _show(self, catalog: Catalog | None, problem: str) -> bool:
        loaded = LoadedCatalog(self.loaded.name, catalog, problem, self.loaded.in_cluster)
        if loaded == self.loaded:
            return False
        self.loaded = loaded
        self._changed()
        return True


class CatalogSet:
    """The sources that the flags name and those that the cluster serves, best first."""

    def __init__(self, settings: Settings, metrics: Metrics, changed: Callable[[], None]) -> None:
        self.loaded_catalogs: tuple[LoadedCatalog, ...] = ()
        self._ca = settings.catalog_ca
        self._changed = changed
        # One parser at a time, so that the memory limit has to fit only the largest catalog.
        self._parser = asyncio.Lock()
        self._flagged = [self._from_flag(place) for place in dict.fromkeys(settings.catalogs)]
        self._served: dict[str, tuple[ClusterCatalog, Source]] = {}
        self._sources_changed = asyncio.Event()
        self._publish()
        metrics.gauges(
            "reconciler_catalog_up",
            "1 when the latest load of a catalog found nothing wrong.",
            ["source"],
            self._health,
        )

    def follow(self, name: str, catalog: ClusterCatalog | None) -> None:
        """Take note of a ClusterCatalog's new state, or of its absence."""
        known, source = self._served.pop(name, (None, None))
        if catalog and catalog.url:
            if not (known and source) or known.content != catalog.content:
                label = f"ClusterCatalog {name}"
                loaded = source.loaded if source else LoadedCatalog(label, None, in_cluster=True)
                download = Download(catalog.url, label, self._ca, self._parser, proxied=False)
                source = Source(loaded, download, self._publish)
            self._served[name] = catalog, source
        self._sources_changed.set()
        self._publish()

    async def run(self) -> None:
        running: dict[Source, asyncio.Task[None]] = {}
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._sources_changed.clear()
                wanted = self._sources()
                for source in running.keys() - wanted:
                    running.pop(source).cancel()
                for source in wanted:
                    if source not in running:
                        running[source] = tasks.create_task(source.run())
                await self._sources_changed.wait()

    def _from_flag(self, location: str) -> Source:
        if not is_url(location):
            directory = Directory(Path(location), self._parser)
            return Source(LoadedCatalog(location, None), directory, self._publish)
        name = public_name(location)
        download = Download(location, name, self._ca, self._parser)
        return Source(LoadedCatalog(name, None), download, self._publish)

    def _sources(self) -> list[Source]:
        ranked = [(0, source) for source in self._flagged]
        ranked += [(c.spec.priority, source) for _, (c, source) in sorted(self._served.items())]
        return [source for _, source in sorted(ranked, key=lambda pair: -pair[0])]

    def _publish(self) -> None:
        loaded_catalogs = tuple(source.loaded for source in self._sources())
        if loaded_catalogs != self.loaded_catalogs:
            self.loaded_catalogs = loaded_catalogs
            self._changed()

    def _health(self) -> Iterable[Sample]:
        for loaded in self.loaded_catalogs:
            up = loaded.catalog and not loaded.problem and not loaded.catalog.problems
            yield [loaded.name], bool(up)
