"""A controller whose verdicts go to PostgreSQL. Its tracker supplies the kind."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any, Generic

import structlog

from reconciler.engine.buffer import Entry
from reconciler.engine.core import Engine, Removal, Tracker
from reconciler.kube.informer import Informer
from reconciler.kube.watch import OVERDUE_SECONDS, WATCH_SECONDS, look_up
from reconciler.model.objects import Change, LabelledObject, Object
from reconciler.model.rows import UNWATCHED, D, Row
from reconciler.model.selectors import parse_selector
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

# A deleted object is kept this long, for the evidence that a slower stream may still bring.
LINGER = timedelta(minutes=2)
# A standby keeps what it saw for this long, in case the leader died before writing it.
STANDBY_MEMORY = timedelta(minutes=5)
_TIDY_SECONDS = 30
_SWEEP_SECONDS = 600
_SWEEP_PAUSE_SECONDS = 0.1


class KindController(Generic[D]):
    def __init__(self, context: Context, database: Database, tracker: Tracker[D]) -> None:
        settings, metrics = context.settings, context.metrics
        self._own = tracker.resources[0]
        self.name = self._own.kind.lower()
        self.context = context
        self.database = database
        self.engine = Engine(tracker, self._has_caught_up)
        self.queue: WorkQueue[str] = WorkQueue(self.name, metrics)
        self.informers: list[Informer[Any]] = [
            Informer(context.client, resource, self._hear, metrics, settings.namespaces)
            for resource in tracker.resources
        ]
        self.informers[0].on_unreadable = lambda meta: self.queue.add(meta.uid)
        scope, connection = settings.scope(self.name), Connection(database.url)
        writer = ScopeStore(
            connection, settings.cluster_name, scope, self._own.kind, tracker.details
        )
        self.sync = DatabaseSync(
            self.name, context, database, writer, self.engine, self.queue.add, self._in_contact
        )
        self._workers = Workers(self.queue, self._reconcile, settings.workers, metrics)
        self._clock = asyncio.get_running_loop().time
        self._heard_at: dict[str, float] = {}
        self._log = log.bind(controller=self.name)
        metrics.gauges(
            f"reconciler_{self._own.plural}",
            f"Live {self._own.kind}s. Only the leader reports them.",
            ["namespace", "phase"],
            self._count_by_phase,
        )

    def report(self, before: Row[D] | None, after: Row[D], at: datetime) -> None:
        """Tell the world of a changed row. Across replicas and restarts, this happens once."""
        if before and before.state != after.state:
            self._log.info(
                "transition",
                namespace=after.namespace,
                name=after.name,
                phase=after.phase,
                reason=after.reason,
            )

    def counts(self) -> Iterable[tuple[Any, int]]:
        return self.engine.buffer.counts.items() if self.sync.leads else ()

    def health(self) -> Iterable[Check]:
        yield f"{self.name}/workers", self._workers.problem()

    def readiness(self) -> Iterable[Check]:
        yield from informer_checks(self.name, self.informers)
        if self.informers[0].synced:
            yield f"{self.name}/rows", None if self.sync.loaded.is_set() else "not read yet"

    async def run(self) -> None:
        own, *evidence = self.informers
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(own.run())
            await own.ever_served.wait()
            for informer in evidence:
                tasks.create_task(informer.run())
            for informer in self.informers:
                await informer.wait_synced()
            tasks.create_task(self.sync.run())
            tasks.create_task(self._tidy())
            await self.sync.loaded.wait()
            tasks.create_task(self._workers.run())
            tasks.create_task(self._enforce_retention())

    async def drain(self) -> None:
        if self.sync.loaded.is_set():
            await self.queue.drain()
            await self.sync.flush()

    def _hear(self, change: Change, item: Object, now: datetime) -> None:
        if uid := self.engine.observe(change, item, now):
            if uid not in self._heard_at:
                self._heard_at[uid] = self._clock()
            self.queue.add(uid)

    async def _reconcile(self, uid: str) -> float | None:
        removal = self.engine.removals.get(uid)
        if removal and not removal.certain and not await self._confirm(uid, removal):
            return _TIDY_SECONDS
        now = utcnow()
        recheck_at = self.engine.judge(uid, now, self._heard_at.pop(uid, None))
        if self.sync.may_write and (entry := self.engine.buffer.entries.get(uid)):
            self._report_entry(entry)
            self.sync.wake()
        return (recheck_at - now).total_seconds() if recheck_at else None

    def _report_entry(self, entry: Entry[D]) -> None:
        before, entry.reported = entry.reported, entry.record.row
        if before is not entry.reported:
            self.report(before, entry.reported, entry.record.changed_at)

    async def _confirm(self, uid: str, removal: Removal) -> bool:
        """Ask whether an object that we no longer see is gone; return whether its row may close."""
        resource = dataclasses.replace(self._own, shape=LabelledObject)
        found, client = None, self.context.client
        if not self.informers[0].absent:  # else it went with its CRD
            found = await look_up(client, resource, removal.namespace, removal.name)
        if found and found.metadata.uid == uid:
            selector = parse_selector(resource.label_selector)
            selected = all(term.holds(found.metadata.labels) for term in selector)
            if selected and self.engine.tracker.admits(found):
                return False  # our watch is behind, or can't decode it
            removal.reason = UNWATCHED
        removal.certain = True
        # An event that came meanwhile has queued the key again.
        return self.engine.removals.get(uid) is removal

    async def _tidy(self) -> None:
        """Let go of what no verdict or takeover can need any more."""
        engine, buffer = self.engine, self.engine.buffer
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            now = utcnow()
            engine.tracker.expire(now)
            # While nobody can write, what we hold may be the only account.
            standing_by = self.sync.another_writes
            if standing_by:
                buffer.trim(now - STANDBY_MEMORY)
            for uid, removal in list(engine.removals.items()):
                expired = now - removal.at > (STANDBY_MEMORY if standing_by else LINGER)
                if expired and (standing_by or engine.is_settled(uid)):
                    engine.forget(uid)

    async def _enforce_retention(self) -> None:
        retention = self.context.settings.retention
        while retention:
            if not self.sync.may_write:
                await asyncio.sleep(1)
                continue
            try:
                async with Connection(self.database.url) as connection:
                    while await sweep(connection, self.sync.store.token, retention):
                        await asyncio.sleep(_SWEEP_PAUSE_SECONDS)
            except DatabaseError as error:
                self._log.warning("can't remove old rows; will try later", error=str(error))
            await asyncio.sleep(min(_SWEEP_SECONDS, max(1, retention.total_seconds() / 2)))

    def _has_caught_up(
        self, slot: int, namespace: str, version: int | None, since: datetime
    ) -> bool:
        stream = self.informers[slot].stream_of(namespace)
        if stream is None or (version is not None and stream.position >= version):
            return True
        return stream.has_delivered_all_before(since)  # after an etcd restore, it never will

    def _in_contact(self) -> bool:
        longest_silence = max(WATCH_SECONDS) + OVERDUE_SECONDS
        return all(informer.silent_seconds < longest_silence for informer in self.informers)

    def _count_by_phase(self) -> Iterable[Sample]:
        counts: Counter[tuple[str, str]] = Counter()
        for (namespace, phase, *_), count in self.counts():
            counts[namespace, phase] += count
        return counts.items()
