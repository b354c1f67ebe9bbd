"""Runs one kind: its watches feed the engine, and the engine's rows go to PostgreSQL."""

import asyncio
import dataclasses
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Generic

import structlog

from reconciler.engine.buffer import Entry
from reconciler.engine.core import Engine, Removal
from reconciler.kube.errors import KubeError
from reconciler.kube.relist import Intact
from reconciler.kube.shared import SharedInformers
from reconciler.kube.watch import is_forbidden, look_up
from reconciler.model.demands import Fit
from reconciler.model.kinds import Kind, Surroundings
from reconciler.model.objects import Change, LabelledObject, Object
from reconciler.model.rows import UNWATCHED, D, Row
from reconciler.model.selectors import parse_selector
from reconciler.recording.listener import Listener
from reconciler.recording.restores import EventsSinceRestore, Pause
from reconciler.recording.watches import KindWatches
from reconciler.recording.writer.culprits import MissedCulprits
from reconciler.recording.writer.sync import DatabaseSync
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
# Verdicts between an object's events are limited, so that a flood still collapses in the queue.
EARLY_VERDICTS_A_SECOND = 1000
_TIDY_SECONDS = 30
_GONE_POLL_SECONDS = 1
_REFUSED_POLL_SECONDS = 60
_SWEEP_SECONDS = 600
_SWEEP_PAUSE_SECONDS = 0.1


class KindController(Generic[D]):
    def __init__(
        self,
        kind: Kind[D],
        context: Context,
        informers: SharedInformers,
        database: Database,
        fit: Fit,
    ) -> None:
        settings = context.settings
        metrics = context.metrics
        self.kind = kind
        self.listeners: list[Listener[D]] = []
        # Each is given the UID of every object that has been judged, whether or not it changed.
        self.after_judging: list[Callable[[str], None]] = []
        # Says whether the row of an object that we don't see may be closed yet.
        self.may_close: Callable[[Row[D]], bool] = lambda _: True
        self._watches = watches = KindWatches(kind.watches_for(settings), informers, self.hear)
        self.listed = watches.listed
        surroundings = Surroundings(
            is_visible=watches.is_visible,
            fit=fit,
            sees_all_namespaces=not settings.namespaces,
            is_live=True,
        )
        self.engine = Engine(
            kind, settings, surroundings, watches.has_caught_up, watches.lost_sight
        )
        self._context = context
        self._database = database
        self._own = watches.own
        self._restored = asyncio.Event()
        self._since_restore = EventsSinceRestore()
        self._pause = Pause(watches.stale)
        for name, informer in watches.informers.items():
            informer.before_event.append(self._judge_before_it_changes)
            informer.on_listed.append(partial(self._note_listed, name))
            informer.on_restored.append(partial(self._start_over, name))
        if settings.logs and kind.is_run:  # a failed rank's pod may soon go, and its log with it
            watches.make_pods_urgent()
        self._queue: WorkQueue[str] = WorkQueue(kind.name, metrics)
        self._own.on_unreadable = lambda meta: self._queue.add(meta.uid)
        scope = settings.scope(kind.name)
        connection = Connection(database.url)
        self.sync = DatabaseSync(
            self.engine,
            ScopeStore(
                connection,
                settings.cluster_name,
                scope,
                kind.title,
                kind.details,
                watches=[watch.name for watch in self.engine.watches],
                namespaces=settings.namespaces,
            ),
            database,
            context.leadership,
            metrics,
            listeners=self.listeners,
            rejudge=self._queue.add,
            in_contact=watches.in_contact,
        )
        self._missed = MissedCulprits(self.engine.buffer, database, settings.cluster_name)
        self._workers = Workers(self._queue, self._reconcile, settings.workers, metrics)
        self._clock = asyncio.get_running_loop().time
        # For each object with events that no verdict has followed yet, when the first one came.
        self._heard_at: dict[str, float] = {}
        self._is_judging = False
        self._is_optional = kind.name in settings.optional_controllers
        # The kind is optional, and we aren't allowed to list it.
        self.is_refused = False
        self._early_verdicts = (0, 0)  # a second of the clock, and how many it has had
        self._log = log.bind(controller=kind.name)
        plural = "other_workloads" if kind.inference else kind.plural
        metrics.gauges(
            f"reconciler_{plural}",
            f"Live {plural.replace('_', ' ')}. Only the leader reports them.",
            ["namespace", "phase"],
            self._count_by_phase,
        )

    def counts(self) -> Iterable[tuple[Any, int]]:
        """Return how many live rows there are of each of the tracker's tallies, if we lead."""
        return self.engine.buffer.counts.items() if self.sync.leads else ()

    def rejudge(self, uid: str) -> None:
        self._queue.add(uid)

    def hear(self, watch: str, change: Change, item: Object, now: datetime) -> None:
        if watch in self._since_restore.by_watch:
            self._since_restore.note(watch, change, item)
        for uid in self.engine.observe(watch, change, item, now):
            if uid not in self._heard_at:
                self._heard_at[uid] = self._clock()
            self._queue.add(uid)
        if self.engine.accounts.has_news_of_removed:
            self.engine.accounts.has_news_of_removed = False
            self.sync.wake()

    def knows_its_pods(self) -> bool:
        """Say whether a pod that it doesn't claim by now is known to be none of its objects'."""
        if self.is_refused or self._own.absent:
            return True
        is_read = self.sync.may_write and self.engine.accounts.are_all_read
        return is_read and self._watches.in_contact() and not self._watches.any_in_doubt()

    def health(self) -> Iterable[Check]:
        yield f"{self.kind.name}/workers", self._workers.problem()

    def readiness(self) -> Iterable[Check]:
        name = self.kind.name
        if self.is_refused:
            return
        yield from informer_checks(name, self._watches.informers.values())
        if self._own.ever_served.is_set():
            yield f"{name}/rows", None if self.sync.loaded.is_set() else "not read yet"

    async def run(self) -> None:
        if self._is_optional:
            await self._wait_until_allowed()
        await self._watches.start()
        await _first_of(self._own.ever_served.wait(), self._own.wait_synced(or_absent=True))
        if not self._own.ever_served.is_set():
            self._watches.drop_early_events()
        await _first_of(self._own.ever_served.wait(), self._wait_for_rows_without_a_crd())
        await self._watches.fill()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._finish_listing())
            tasks.create_task(self._follow_restores())
            tasks.create_task(self.sync.run())
            await _first_of(self.sync.loaded.wait(), self._database.has_failed.wait())
            await _first_of(self.sync.loaded.wait(), self.listed.wait())
            if not self.sync.loaded.is_set():  # what happens during the outage is history too
                self.engine.began_unread_at = self._watches.positions()
            self._is_judging = True
            tasks.create_task(self._workers.run())
            await self.listed.wait()
            tasks.create_task(self._tidy())
            tasks.create_task(self._enforce_retention())

    async def drain(self) -> None:
        if self.sync.loaded.is_set():
            await self._queue.drain()
            await self.sync.flush()
            await self.sync.sign_off()

    async def _wait_until_allowed(self) -> None:
        resource = self._own.resource
        while await is_forbidden(self._context.client, resource, self._own.namespaces):
            if not self.is_refused:
                self._log.info("not recorded until we may list and watch it", what=resource.name)
            self.is_refused = True
            self._watches.drop_early_events()
            await asyncio.sleep(_REFUSED_POLL_SECONDS)
        self.is_refused = False

    async def _finish_listing(self) -> None:
        """Only a whole list shows which stored rows have lost their objects."""
        await self._watches.finish_listing()
        self.engine.tracker.expire(utcnow())
        for uid in self.engine.removals:
            self._queue.add(uid)
        self.sync.note_listed()
        await self._watches.complete(self._judge_all)

    async def _wait_for_rows_without_a_crd(self) -> None:
        """Return if the CRD went while we were away, and has left rows that we have to close."""
        await self._database.prepared.wait()
        while True:
            await asyncio.sleep(_GONE_POLL_SECONDS)
            if self._own.gone:
                self.sync.has_waited_for_crd = True
                with suppress(DatabaseError):
                    async with self.sync.store.connection:
                        count, _ = await self.sync.store.sum_live()
                    if count:
                        return
                    await asyncio.Event().wait()

    def _note_listed(self, watch: str, intact: Intact) -> None:
        """A stream that is still out of touch may yet notice a restore, and need these events."""
        has_record = watch in self._since_restore.by_watch
        if has_record and self._watches.stale():
            return  # the next notice is of a restore that came before the record's events
        if has_record or self._watches.any_in_doubt():
            self._since_restore.begin(watch, self._watches.cached(watch), intact)

    def _start_over(self, watch: str, intact: Intact) -> None:
        self._watches.drop_early_events()
        caches = self._watches.caches()
        now = utcnow()
        self._since_restore.note_restore(now)
        self._since_restore.begin(watch, self._watches.cached(watch), intact)
        # The list's changes were reported in this very turn, so their objects are still unjudged.
        undone = [u for u in self._heard_at if self.engine.rests_on_more(u, watch, intact.until)]
        events = self._since_restore.replay(caches, self._watches.stale() - {watch}, intact.until)
        self.engine.start_over(events, undone, now)
        self._pause.begin(self._context.client.restore_noticed_at)
        self._judge_all()
        self._restored.set()

    async def _follow_restores(self) -> None:
        while await self._restored.wait():
            self._restored.clear()
            await self._watches.report_uncached_again()

    def _judge_all(self) -> None:
        for uid in {*self.engine.versions, *self.engine.removals}:
            self._queue.add(uid)

    def _judge_before_it_changes(self, item: Object) -> None:
        """Events that were read together would otherwise leave only their last state in history."""
        uid = self.engine.tracker.subject_of(item) if self._heard_at else None
        if uid is None or uid not in self._heard_at or not self._can_judge_at_once(uid):
            return
        second = int(self._clock())
        (counted_in, count) = self._early_verdicts
        count = count + 1 if second == counted_in else 1
        self._early_verdicts = second, count
        if count <= EARLY_VERDICTS_A_SECOND:
            with suppress(Exception):  # the key is still queued, so a worker will report the fault
                self._judge(uid)

    def _can_judge_at_once(self, uid: str) -> bool:
        has_to_wait = uid in self.engine.inherited or uid in self.engine.removals
        return self._is_judging and not (has_to_wait or self._pause.is_on or self._lacks_lists(uid))

    async def _reconcile(self, uid: str) -> float | None:
        if self._lacks_lists(uid):
            return None
        if since := self.engine.inherited.since(uid):
            await self._look_for_restore(uid, since)
        await self._pause.wait()
        removal = self.engine.removals.get(uid)
        entry = self.engine.buffer.entries.get(uid)
        if removal and entry and not (removal.certain or self.may_close(entry.record.row)):
            return _GONE_POLL_SECONDS
        if removal and not removal.certain and not await self._confirm(uid, removal):
            return _TIDY_SECONDS
        return self._judge(uid)

    def _judge(self, uid: str) -> float | None:
        now = utcnow()
        recheck_at = self.engine.judge(uid, now, self._heard_at.pop(uid, None))
        if self.sync.may_write and (entry := self.engine.buffer.entries.get(uid)):
            self._report(entry)
            self.sync.wake()
        for hook in self.after_judging:
            hook(uid)
        return (recheck_at - now).total_seconds() if recheck_at else None

    def _lacks_lists(self, uid: str) -> bool:
        unfilled = self._watches.unfilled
        if removal := self.engine.removals.get(uid):
            return removal.namespace in unfilled or not self.listed.is_set()
        streams = self._own.streams if unfilled else ()
        return any(uid in stream.cache for stream in streams if stream.namespace in unfilled)

    async def _look_for_restore(self, uid: str, read_at: datetime) -> None:
        """The cluster may have been restored since another process wrote the object's row."""
        if stored := self.engine.buffer.entries[uid].stored:
            theirs = stored.record
            with suppress(KubeError):  # the row waits for our streams, and we will ask again
                if await self._watches.was_undone(theirs.row.namespace, theirs.version, read_at):
                    self.engine.note_undone(uid)

    def _report(self, entry: Entry[D]) -> None:
        before = entry.reported
        after = entry.record.row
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
        if not self._own.gone:  # if its CRD is gone, so is the object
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
            if not self._watches.any_in_doubt():
                self._since_restore.expire(now)
            is_standby = self.sync.another_writes
            is_known = engine.buffer.entries.__contains__
            memory = STANDBY_MEMORY if is_standby else LINGER
            engine.accounts.release(now - memory, is_known, all_written=is_standby)
            # Unwritten history is dropped only while another replica writes. When nobody can
            # write, ours may be the only copy.
            if not self.sync.another_writes:
                engine.release_removed(now - LINGER)
                continue
            engine.buffer.trim(now - STANDBY_MEMORY)
            for uid, removal in list(engine.removals.items()):
                if now - removal.at > STANDBY_MEMORY:
                    engine.forget(uid)
            if self.kind.is_run:
                with suppress(DatabaseError):  # the pings report an outage, and we will try again
                    await self._missed.save()

    async def _enforce_retention(self) -> None:
        retention = self._context.settings.retention
        while retention:
            if not self.sync.may_write:
                await asyncio.sleep(1)
                continue
            try:
                async with Connection(self._database.url) as connection:
                    async for _ in sweep(connection, self.sync.store.token, retention):
                        await asyncio.sleep(_SWEEP_PAUSE_SECONDS)
            except DatabaseError as error:
                self._log.warning("can't remove old rows; will try later", error=str(error))
            await asyncio.sleep(min(_SWEEP_SECONDS, max(1, retention.total_seconds() / 2)))

    def _count_by_phase(self) -> Iterable[Sample]:
        counts: Counter[tuple[str, str]] = Counter()
        for (namespace, phase, *_), count in self.counts():
            counts[namespace, phase] += count
        return counts.items()


async def _first_of(*waits: Coroutine[Any, Any, object]) -> None:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(wait) for wait in waits]
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in tasks:
            task.cancel()
