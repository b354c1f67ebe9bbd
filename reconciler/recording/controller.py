"""Runs one kind: its watches feed the engine, and the engine's rows go to PostgreSQL."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic

import structlog

from reconciler.engine.buffer import Entry
from reconciler.engine.core import Engine, Removal
from reconciler.kube.shared import SharedInformers
from reconciler.kube.watch import OVERDUE_SECONDS, WATCH_SECONDS, look_up
from reconciler.model.kinds import Kind, Watch
from reconciler.model.objects import Change, LabelledObject, Object
from reconciler.model.rows import UNWATCHED, D
from reconciler.model.selectors import parse_selector
from reconciler.recording.listener import Listener
from reconciler.recording.sync import DatabaseSync
from reconciler.runtime.controller import Context, informer_checks
from reconciler.runtime.probes import Check
from reconciler.runtime.queue import WorkQueue
from reconciler.runtime.workers import Workers
from reconciler.store.connection import Connection, DatabaseError
from reconciler.store.database import Database
from reconciler.store.retention import sweep
from reconciler.store.scope import ScopeStore
from reconciler.telemetry.metrics import Sample
from reconciler.util.times import utcnow

log = structlog.get_logger()

# A deleted object is kept this long, because a slower stream may still bring evidence about it.
LINGER = timedelta(minutes=2)
# A standby keeps what it saw for this long, in case the leader died before writing it.
STANDBY_MEMORY = timedelta(minutes=5)
_TIDY_SECONDS = 30
_SWEEP_SECONDS = 600
_SWEEP_PAUSE_SECONDS = 0.1


class KindController(Generic[D]):
    def __init__(
        self, kind: Kind[D], context: Context, informers: SharedInformers, database: Database
    ) -> None:
        settings, metrics = context.settings, context.metrics
        self.kind = kind
        self.listeners: list[Listener[D]] = []
        # Each is given the UID of every object that has been judged, whether or not it changed.
        self.after_judging: list[Callable[[str], None]] = []
        self.engine = Engine(kind, settings, self._is_visible, self._has_caught_up)
        self._context = context
        self._database = database
        self._shared = informers
        self._informers = {w.name: informers.informer_for(w) for w in self.engine.watches}
        self._subscribed: set[str] = set()
        self._own = self._informers[kind.watches[0].name]
        self._queue: WorkQueue[str] = WorkQueue(kind.name, metrics)
        self._own.on_unreadable = lambda meta: self._queue.add(meta.uid)
        scope, connection = settings.scope(kind.name), Connection(database.url)
        self.sync = DatabaseSync(
            self.engine,
            ScopeStore(connection, settings.cluster_name, scope, kind.title, kind.details),
            database,
            context.leadership,
            metrics,
            listeners=self.listeners,
            rejudge=self._queue.add,
            in_contact=self._in_contact,
        )
        self._workers = Workers(self._queue, self._reconcile, settings.workers, metrics)
        self._clock = asyncio.get_running_loop().time
        self._heard_at: dict[str, float] = {}
        self._log = log.bind(controller=kind.name)
        metrics.gauges(
            f"reconciler_{kind.resource.plural}",
            f"Live {kind.title}s. Only the leader reports them.",
            ["namespace", "phase"],
            self._count_by_phase,
        )

    def counts(self) -> Iterable[tuple[Any, int]]:
        """Return how many live rows there are of each of the tracker's tallies, if we lead."""
        return self.engine.buffer.counts.items() if self.sync.leads else ()

    def rejudge(self, uid: str) -> None:
        self._queue.add(uid)

    def health(self) -> Iterable[Check]:
        yield f"{self.kind.name}/workers", self._workers.problem()

    def readiness(self) -> Iterable[Check]:
        name = self.kind.name
        yield from informer_checks(name, self._informers.values())
        if self._own.synced:
            yield f"{name}/rows", None if self.sync.loaded.is_set() else "not read yet"

    async def run(self) -> None:
        own, *evidence = self.engine.watches
        await self._subscribe(own)
        await self._own.ever_served.wait()
        # An uncached resource comes last, because what it says of an unknown object is lost.
        for uncached in (False, True):
            chosen = [w for w in evidence if w.resource.uncached == uncached and not w.needs]
            await self._fill(own, *chosen)
        dependent = [watch for watch in evidence if watch.needs]
        await self._fill(*(watch for watch in dependent if self._is_visible(watch.needs)))
        async with asyncio.TaskGroup() as tasks:
            for watch in dependent:
                tasks.create_task(self._subscribe_when_of_use(watch))
            tasks.create_task(self.sync.run())
            tasks.create_task(self._tidy())
            await self.sync.loaded.wait()
            tasks.create_task(self._workers.run())
            tasks.create_task(self._enforce_retention())

    async def drain(self) -> None:
        if self.sync.loaded.is_set():
            await self._queue.drain()
            await self.sync.flush()

    async def _fill(self, *watches: Watch) -> None:
        for watch in watches:
            await self._subscribe(watch)
        for watch in watches:
            await self._informers[watch.name].wait_synced()

    async def _subscribe_when_of_use(self, watch: Watch) -> None:
        await self._informers[watch.needs].ever_served.wait()
        await self._subscribe(watch)

    async def _subscribe(self, watch: Watch) -> None:
        if watch.name not in self._subscribed:
            self._subscribed.add(watch.name)
            await self._shared.subscribe(watch, partial(self._hear, watch.name))

    def _hear(self, watch: str, change: Change, item: Object, now: datetime) -> None:
        for uid in self.engine.observe(watch, change, item, now):
            if uid not in self._heard_at:
                self._heard_at[uid] = self._clock()
            self._queue.add(uid)

    async def _reconcile(self, uid: str) -> float | None:
        removal = self.engine.removals.get(uid)
        if removal and not removal.certain and not await self._confirm(uid, removal):
            return _TIDY_SECONDS
        now = utcnow()
        recheck_at = self.engine.judge(uid, now, self._heard_at.pop(uid, None))
        if self.sync.may_write and (entry := self.engine.buffer.entries.get(uid)):
            self._report(entry)
            self.sync.wake()
        for hook in self.after_judging:
            hook(uid)
        return (recheck_at - now).total_seconds() if recheck_at else None

    def _report(self, entry: Entry[D]) -> None:
        before, after = entry.reported, entry.record.row
        if before is after:
            return
        entry.reported = after
        if before and before.state != after.state:
            self._log.info(
                "transition",
                namespace=after.namespace,
                name=after.name,
                phase=after.phase,
                reason=after.reason,
                cause=after.cause,
                stuck=after.stuck,
            )
        for listener in self.listeners:
            listener.changed(before, after, entry.record.changed_at)

    async def _confirm(self, uid: str, removal: Removal) -> bool:
        """Ask whether an object that we no longer see is gone; return whether its row may close."""
        resource = dataclasses.replace(self._own.resource, shape=LabelledObject)
        found = None
        if not self._own.absent:  # if its CRD is gone, so is the object
            found = await look_up(self._context.client, resource, removal.namespace, removal.name)
        if found and found.metadata.uid == uid:
            selector = parse_selector(resource.label_selector)
            selected = all(term.holds(found.metadata.labels) for term in selector)
            if selected and self.engine.tracker.admits(found):
                return False  # our watch is behind, or can't decode the object
            removal.reason = UNWATCHED
        removal.certain = True
        # If an event replaced the removal while we asked, it has also queued the key again.
        return self.engine.removals.get(uid) is removal

    async def _tidy(self) -> None:
        """Let go of what no verdict or takeover can need any more."""
        engine = self.engine
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            now = utcnow()
            engine.tracker.expire(now)
            # Unwritten history is dropped only while another replica writes. When nobody can
            # write, ours may be the only copy.
            standing_by = self.sync.another_writes
            if standing_by:
                engine.buffer.trim(now - STANDBY_MEMORY)
            for uid, removal in list(engine.removals.items()):
                expired = now - removal.at > (STANDBY_MEMORY if standing_by else LINGER)
                if expired and (standing_by or engine.is_settled(uid)):
                    engine.forget(uid)

    async def _enforce_retention(self) -> None:
        retention = self._context.settings.retention
        while retention:
            if not self.sync.may_write:
                await asyncio.sleep(1)
                continue
            try:
                async with Connection(self._database.url) as connection:
                    while await sweep(connection, self.sync.store.token, retention):
                        await asyncio.sleep(_SWEEP_PAUSE_SECONDS)
            except DatabaseError as error:
                self._log.warning("can't remove old rows; will try later", error=str(error))
            await asyncio.sleep(min(_SWEEP_SECONDS, max(1, retention.total_seconds() / 2)))

    def _is_visible(self, watch: str) -> bool:
        informer = self._informers[watch]
        return not informer.if_missing or informer.visible

    def _has_caught_up(
        self, watch: str, namespace: str, version: int | None, since: datetime
    ) -> bool:
        stream = self._informers[watch].stream_of(namespace)
        if stream is None or stream.missing or watch not in self._subscribed:
            return True
        if version is not None and stream.position >= version:
            return True
        # After an etcd restore the stream may never reach the version, so time counts too.
        return stream.has_delivered_all_before(since)

    def _in_contact(self) -> bool:
        longest_silence = max(WATCH_SECONDS) + OVERDUE_SECONDS
        informers = (informer for informer in self._informers.values() if informer.started)
        return all(informer.silent_seconds < longest_silence for informer in informers)

    def _count_by_phase(self) -> Iterable[Sample]:
        counts: Counter[tuple[str, str]] = Counter()
        for (namespace, phase, *_), count in self.counts():
            counts[namespace, phase] += count
        return counts.items()
