"""Keeps the database equal to the row buffer, through outages and changes of leader."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Generic

import structlog

from reconciler.engine.core import Engine
from reconciler.model.rows import D, Stored
from reconciler.recording.listener import Listener
from reconciler.recording.writer.accounts import AccountWriter
from reconciler.recording.writer.commits import Committer
from reconciler.runtime.leadership import Leadership
from reconciler.store.connection import Connection, DatabaseError, UnavailableError
from reconciler.store.database import RETRY, Database
from reconciler.store.scope import BATCH_SIZE, FencedError, ScopeStore
from reconciler.telemetry.metrics import Metrics
from reconciler.util.times import utcnow

log = structlog.get_logger()

HEARTBEAT_SECONDS = 30
# Changes that come closer together than this share a commit, whichever streams they came on.
COMMIT_PAUSE_SECONDS = 0.02
# Another process that has taken our scope keeps it until it has missed a heartbeat.
_RIVAL_PATIENCE = timedelta(seconds=1.5 * HEARTBEAT_SECONDS)
_RIVAL_POLL_SECONDS = 2
# This much of the first list counts as watched time. A list that took longer was failing.
_FIRST_LIST_SECONDS = 45


class DatabaseSync(Generic[D]):
    def __init__(
        self,
        engine: Engine[D],
        store: ScopeStore[D],
        database: Database,
        leadership: Leadership,
        metrics: Metrics,
        *,
        listeners: Sequence[Listener[D]],
        rejudge: Callable[[str], None],
        in_contact: Callable[[], bool],
    ) -> None:
        self.store = store
        # This is set once the stored rows have been read. Nothing is judged before that.
        self.loaded = asyncio.Event()
        self._listeners = listeners
        self._leadership = leadership
        self._database = database
        self._engine = engine
        self._buffer = engine.buffer
        self._rejudge = rejudge
        self._in_contact = in_contact
        self._loop = asyncio.get_running_loop()
        self._wake = asyncio.Event()
        # This is set whenever there is nothing to write, or no way to write it.
        self._at_rest = asyncio.Event()
        # The term of leadership in which we last claimed the scope and read its rows.
        self._term = 0
        # Another instance watches the same scope under another Lease, or under none.
        self._has_rival = self._was_fenced = False
        self._failures = 0
        self._load_seconds = self._heartbeat_at = 0.0
        # The database has been replaced under us, so our connection may lead to the old one.
        self._replaced = False
        self._committer = Committer(engine.kind.name, engine.buffer, store, listeners, metrics)
        self._accounts = AccountWriter(engine, store, in_contact)
        # When our watches last came into contact. It is None while they are out of it.
        self._watching_since: float | None = None
        self._started_at = self._loop.time()
        # The kind's CRD was missing at first, so there was nothing to miss until the first list.
        self.has_waited_for_crd = False
        self._log = log.bind(controller=engine.kind.name)
        store.connection.on_lost = self.wake
        database.on_replaced.append(self._note_replaced)
        leadership.on_elected.append(self.wake)
        self._declare(engine.kind.name, metrics)

    @property
    def may_write(self) -> bool:
        """We lead, and know what the last leader wrote."""
        return self._term == self._leadership.term and self._leadership.held

    @property
    def leads(self) -> bool:
        return self._leadership.held and not self._has_rival

    @property
    def another_writes(self) -> bool:
        """Another process writes what we see, as far as we can tell."""
        return (self._has_rival or self._leadership.held_by_another) and self._database.is_up

    def wake(self) -> None:
        self._wake.set()

    def note_listed(self) -> None:
        """The first list is complete, so the rows are current and a heartbeat can say so."""
        earliest = 0 if self.has_waited_for_crd else self._loop.time() - _FIRST_LIST_SECONDS
        self._watching_since = max(self._started_at, earliest)
        self._heartbeat_at = 0
        self.wake()

    async def flush(self) -> None:
        """Write the rows, and then the GPU accounts, which wait for their rows."""
        for pending in (self._buffer.dirty, self._engine.accounts.dirty):
            if self.may_write and pending:
                self._at_rest.clear()
                self._accounts.hurry()
                self.wake()
                await self._at_rest.wait()
            if self.may_write and self._buffer.dirty:
                self._log.warning("stopping with rows unwritten", rows=len(self._buffer.dirty))
                return

    async def sign_off(self) -> None:
        """Say that we have watched until now. This has its own connection: ours may be in use."""
        if self.may_write and self._database.is_up and self._in_contact():
            with suppress(DatabaseError):
                async with Connection(self._database.url) as connection:
                    await self.store.sign_off(connection)

    async def run(self) -> None:
        await self._database.prepared.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._report_while_standing_by())
            await self._keep_serving()

    async def _report_while_standing_by(self) -> None:
        """This has its own connection, so that a slow report can't hold up a takeover."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS)
            pods = list(self._engine.accounts.seen_to_end()) if self.another_writes else []
            if pods:
                with suppress(DatabaseError):  # the pings report an outage, and we will try again
                    async with Connection(self._database.url) as connection:
                        await self.store.report_pods(connection, pods)

    async def _keep_serving(self) -> None:
        async with self.store.connection:
            while True:
                try:
                    await self._serve()
                except DatabaseError as error:
                    self._database.note_failure(self, error)
                    self._at_rest.set()
                    # A server that can read but not write would have us reload the rows without
                    # end, so we rest for four times as long as the last load took.
                    rest = 4 * self._load_seconds if self._failures else 0
                    self._load_seconds = 0
                    await asyncio.sleep(max(rest, RETRY.delay(self._failures)))
                    self._failures += 1
                except FencedError:
                    self._term = 0
                    self._was_fenced = True
                    self._at_rest.set()

    def _note_replaced(self) -> None:
        self._replaced = True
        self.wake()

    async def _wait_out_rival(self) -> None:
        """We were fenced out by another process, unless a restore has only changed the token."""
        while self._leadership.held and await self.store.is_tended(_RIVAL_PATIENCE):
            if not self._has_rival:
                self._log.warning("another process has taken over these rows; standing by")
            self._has_rival = True
            self._note_success()
            await asyncio.sleep(_RIVAL_POLL_SECONDS)
        self._has_rival = self._was_fenced = False

    async def _serve(self) -> None:
        if self._replaced:
            self._replaced = False
            await self.store.connection.close()
        if self._was_fenced:
            await self._wait_out_rival()
        self._wake.clear()
        term = self._leadership.term
        if self._leadership.held:
            if await self.store.claim(lambda: self._leadership.held):
                await self._load(taking_over=term != self._term)
                await self._accounts.doubt_all()
                self._term = term
                for listener in self._listeners:
                    listener.claimed()
                await self._write_while_allowed()
            return
        if not self.loaded.is_set():
            await self._load(taking_over=True)
        await self.store.connection.close()
        self._database.note_success(self)
        self._at_rest.set()
        await self._wake.wait()

    async def _load(self, *, taking_over: bool) -> None:
        """Read the stored rows. A failover may have dropped commits, or another leader written."""
        began = self._loop.time()
        unseen = {*self._engine.versions, *self._buffer.entries}
        async for stored in self.store.load_live():
            unseen.discard(stored.record.row.uid)
            self._recall(stored, taking_over)
        await self._reload(sorted(unseen), taking_over)
        if taking_over:
            for uid in self._engine.versions:
                self._rejudge(uid)
        self._load_seconds = self._loop.time() - began
        self.loaded.set()

    async def _reload(self, uids: list[str], taking_over: bool = False) -> None:
        missing = set(uids)
        async for stored in self.store.load(uids):
            missing.remove(stored.record.row.uid)
            self._recall(stored, taking_over)
        for uid in missing:
            self._buffer.note_missing(uid)

    def _recall(self, stored: Stored[D], taking_over: bool) -> None:
        row = stored.record.row
        if self._engine.recall(stored, utcnow(), first=not self.loaded.is_set()):
            if taking_over:
                self._buffer.entries[row.uid].reported = row
            self._rejudge(row.uid)

    async def _write_while_allowed(self) -> None:
        self._heartbeat_at = commit_at = self._loop.time()
        just_loaded = True
        committer = self._committer
        accounts = self._accounts
        while self.may_write and not self._replaced:
            self._wake.clear()
            if not self.store.connection.is_open:
                raise UnavailableError("the connection to PostgreSQL was lost")
            # A heartbeat says that the rows are current, so it waits while they can't be written.
            heartbeat_at = self._heartbeat_at
            if self._loop.time() >= heartbeat_at and not (self._failures and committer.has_work):
                self._heartbeat_at = self._loop.time() + HEARTBEAT_SECONDS
                if not await self._beat() or not (just_loaded or await self._rows_add_up()):
                    return
                just_loaded = False
            elif committer.locked and self._loop.time() >= committer.unlock_at:
                await committer.retry_locked()
            elif self._loop.time() >= accounts.due_at:
                await accounts.write_next()
            elif committer.has_work:
                if len(self._buffer.dirty) < BATCH_SIZE and self._loop.time() < commit_at:
                    await asyncio.sleep(commit_at - self._loop.time())
                    commit_at = 0
                    continue
                commit_at = self._loop.time() + COMMIT_PAUSE_SECONDS
                conflicts = await committer.commit_next()
                self._note_success()
                await self._reload(conflicts)
            else:
                self._note_success()
                if not accounts.is_behind:
                    self._at_rest.set()
                unlock_at = committer.unlock_at if committer.locked else heartbeat_at
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(min(heartbeat_at, unlock_at, accounts.due_at)):
                        await self._wake.wait()

    async def _beat(self) -> bool:
        for uid in self._committer.rejected:
            self._rejudge(uid)
        self._committer.rejected &= self._buffer.entries.keys()
        if not self._in_contact():
            self._watching_since = None
            return True
        if self._watching_since is None:
            self._watching_since = self._loop.time()
        watching_for = timedelta(seconds=self._loop.time() - self._watching_since)
        if not await self.store.heartbeat(watching_for):
            return False
        await self._accounts.beat(utcnow() - watching_for)
        for stored in await self.store.load_abandoned():
            self._engine.close_abandoned(stored, utcnow())
            self._rejudge(stored.record.row.uid)
        return True

    async def _rows_add_up(self) -> bool:
        """Another scope or a restore may have changed a row of ours, and nothing would tell us."""
        entries = self._buffer.entries.values()
        stored = (entry.stored for entry in entries if entry.stored and entry.stored.ours)
        revisions = [each.revision for each in stored if each.record.row.deleted_at is None]
        if await self.store.sum_live() == (len(revisions), sum(revisions)):
            return True
        self._log.info("the stored rows are not as we left them; reading them again")
        return False

    def _note_success(self) -> None:
        self._failures = 0
        self._database.note_success(self)

    def _declare(self, name: str, metrics: Metrics) -> None:
        dropped = metrics.counter(
            "reconciler_transitions_dropped_total",
            "Transitions given up before they could be written.",
            "controller",
        ).labels(name)
        self._buffer.on_dropped = lambda count: dropped.inc(count if self.leads else 0)
        self._engine.accounts.on_dropped = self._buffer.on_dropped
        metrics.gauge(
            "reconciler_database_pending_rows",
            "Rows that the leader has yet to write.",
            lambda: len(self._buffer.dirty) if self.leads else 0,
            controller=name,
        )
