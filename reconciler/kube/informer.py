"""Keeps a cache of one resource true to the cluster, and reports each change to it."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Generic, TypeVar

import structlog

from reconciler.kube.client import Client
from reconciler.kube.relist import Intact
from reconciler.kube.stream import OBJECTS_A_TURN, Stream
from reconciler.kube.watch import ListWatch, Undecodable
from reconciler.model.objects import Change, Identity, Object, Resource
from reconciler.telemetry.metrics import Metrics
from reconciler.util.times import utcnow

log = structlog.get_logger()

T = TypeVar("T", bound=Object)
Handler = Callable[[Change, T, datetime], None]
# Picks objects. None stands for all of them.
Takes = Callable[[T], bool] | None

# A stream counts as deaf once two whole watches could have run to their deadlines.
DEAF_AFTER_SECONDS = 180


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        resource: Resource[T],
        handler: Handler[T] | None,
        metrics: Metrics,
        namespaces: Sequence[str] = (),
        if_missing: str = "",
    ) -> None:
        self.resource = resource
        # What users lose without this resource. If that is stated, the resource is optional.
        self.if_missing = if_missing
        self._handlers: dict[Handler[T], Takes[T]] = {handler: None} if handler else {}
        # Called when the resource starts or stops being served.
        self.on_served_change: Callable[[], None] = lambda: None
        # Called when an object that can't be read appears, changes or goes.
        self.on_unreadable: Callable[[Identity], None] = lambda _: None
        # Called after a list has shown a restore, in the same turn as its changes are reported.
        self.on_restored: list[Callable[[Intact], None]] = []
        # Called after the changes of any other list have been reported.
        self.on_listed: list[Callable[[Intact], None]] = []
        # Called with the object of each watch event, before the event is reported.
        self.before_event: list[Callable[[Object], None]] = []
        # An object is cached if one of these takes it.
        self.takers: set[Takes[T]] = {None} if handler else set()
        self.started = False
        self.ever_served = asyncio.Event()
        self.namespaces = namespaces or [""]
        self.streams = [Stream(self, ListWatch(client, resource, ns), ns) for ns in self.namespaces]
        self._progress = asyncio.Event()
        self._declare(metrics)

    @property
    def absent(self) -> bool:
        """The server has said that it doesn't serve this resource."""
        return all(stream.absent for stream in self.streams)

    @property
    def gone(self) -> bool:
        """The resource's CRD is known to be gone."""
        return all(stream.gone for stream in self.streams)

    @property
    def unfilled_namespaces(self) -> set[str]:
        return {s.namespace for s in self.streams if not (s.synced or s.missing or s.gone)}

    @property
    def synced(self) -> bool:
        return all(stream.synced for stream in self.streams)

    @property
    def visible(self) -> bool:
        """The cache shows what the cluster has, in every namespace."""
        return all(stream.synced and not stream.missing for stream in self.streams)

    @property
    def silent_seconds(self) -> float:
        return max(stream.silent_seconds for stream in self.streams)

    def stream_of(self, namespace: str) -> Stream[T] | None:
        return next((s for s in self.streams if s.namespace in ("", namespace)), None)

    def unreadable(self, name: str) -> Undecodable | None:
        items = (item for stream in self.streams for item in stream.unreadable.values())
        return next((item for item in items if item.metadata.name == name), None)

    def problem(self) -> str | None:
        """Say why the cache can't be trusted, if it can't."""
        failing: dict[str, list[str]] = defaultdict(list)
        for stream in self.streams:
            failing[stream.error] += filter(None, [stream.namespace])
        error = "".join(
            f": {cause}" + (f" (namespace {', '.join(names)})" if names else "")
            for cause, names in failing.items()
            if cause
        )
        if not self._settled and not self.absent:
            return f"not synced{error}"
        if self.silent_seconds > DEAF_AFTER_SECONDS:
            return f"no contact for {self.silent_seconds:.0f} s{error}"
        return None

    async def run(self) -> None:
        self.started = True
        async with asyncio.TaskGroup() as tasks:
            for stream in self.streams:
                tasks.create_task(stream.run())

    def add_handler(self, handler: Handler[T], takes: Takes[T]) -> None:
        """Report each change from now on to one more handler, if it takes the object."""
        self._handlers[handler] = takes

    def remove_handler(self, handler: Handler[T]) -> None:
        del self._handlers[handler]

    async def subscribe(self, handler: Handler[T], takes: Takes[T] = None) -> None:
        """Add a handler, and report to it what the cache already holds."""
        self.add_handler(handler, takes)
        for stream in self.streams:
            if (
                self.resource.uncached
                and self.ever_served.is_set()
                and (stream.synced or not stream.error)
            ):
                await stream.report_again()
            for count, uid in enumerate(list(stream.cache), 1):
                item = stream.cache.get(uid)  # it may have changed during a pause
                if item and (takes is None or takes(item)):
                    self.tell(handler, Change.SEEN, item, utcnow())
                if count % OBJECTS_A_TURN == 0:
                    await asyncio.sleep(0)

    async def wait_synced(self, *, or_absent: bool = False) -> None:
        """Wait until the cache is filled, or an optional resource is known to be missing."""
        while not (self._settled or (or_absent and self.absent)):
            self._progress.clear()
            await self._progress.wait()

    async def wait_usable(self) -> None:
        """Wait until the cache is filled, but not for a namespace that fails while others work."""
        while self.unfilled_namespaces and not (
            any(s.synced for s in self.streams)
            and all(s.synced or s.missing or s.error for s in self.streams)
        ):
            self._progress.clear()
            await self._progress.wait()

    def is_taken(self, item: T) -> bool:
        return any(takes is None or takes(item) for takes in self.takers)

    def report(self, change: Change, item: T, now: datetime) -> None:
        for handler, takes in self._handlers.items():
            if takes is None or takes(item):
                self.tell(handler, change, item, now)

    def tell(self, handler: Handler[T], change: Change, item: T, now: datetime) -> None:
        """Call one handler. Its fault with one object must not stop the stream."""
        try:
            handler(change, item, now)
        except Exception:
            name = item.metadata.name
            log.exception("can't take in an object", resource=self.resource.name, name=name)

    def note_progress(self) -> None:
        self._progress.set()
        self.on_served_change()

    def note_failure(self) -> None:
        self._progress.set()

    def note_listed(self, intact: Intact, *, shows_restore: bool) -> None:
        for callback in self.on_restored if shows_restore else self.on_listed:
            callback(intact)

    @property
    def _settled(self) -> bool:
        return all(stream.synced or stream.missing for stream in self.streams)

    def _declare(self, metrics: Metrics) -> None:
        name = self.resource.plural

        def gauge(metric: str, meaning: str, read: Callable[[], float]) -> None:
            metrics.gauges(
                metric, meaning, ["resource"], lambda: [([name], read())] if self.started else []
            )

        gauge(
            "reconciler_informer_synced",
            "1 once the cache is filled, or the resource is known not to be served or allowed.",
            lambda: self._settled or self.absent,
        )
        gauge(
            "reconciler_informer_last_contact_timestamp_seconds",
            "When the most silent stream last heard from the API server.",
            lambda: time.time() - self.silent_seconds,
        )
        self.relists = metrics.counter(
            "reconciler_informer_relists_total", "Lists after the first.", "resource"
        ).labels(name)
        self.undecodables = metrics.counter(
            "reconciler_informer_undecodable_total", "Objects that could not be read.", "resource"
        ).labels(name)
