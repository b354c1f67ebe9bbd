"""Writes GPU accounts, each once its object's row is stored and has been judged."""

import asyncio
import math
from collections.abc import Callable
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

import structlog

from reconciler.engine.core import Engine
from reconciler.engine.stays import Absence
from reconciler.model.usage import AccountWrite, Holding, StoredAccount, Watched
from reconciler.store.connection import LockedError, RejectedError
from reconciler.store.scope import BATCH_SIZE, ScopeStore
from reconciler.util.times import LONG_AGO, utcnow

log = structlog.get_logger()

# Accounts wait this long for each other, since nothing that reads them is in a hurry.
GATHER_SECONDS = 0.25
# Between the batches of a backlog, rows get this long to be written.
_PAUSE_SECONDS = 0.005
# A batch takes no further account once it has this many intervals.
_ENOUGH_INTERVALS = 1000
# This soon after our start, we have let go of no pod that we saw.
_JUST_STARTED = timedelta(minutes=2)
_NOTHING_STORED = StoredAccount()


class AccountWriter:
    def __init__(
        self, engine: Engine[Any], store: ScopeStore[Any], in_contact: Callable[[], bool]
    ) -> None:
        self._engine = engine
        self._accounts = engine.accounts
        self._store = store
        self._in_contact = in_contact
        self._clock = asyncio.get_running_loop().time
        self._next_at = 0.0
        self._started_at = self._claimed_at = utcnow()
        # How long our scope was watched before our claim.
        self.watched = Watched(LONG_AGO, LONG_AGO)
        self._is_first_beat = True
        # More accounts may be ready than the last batch could take.
        self._is_behind = False
        # PostgreSQL has refused these accounts or found them locked. They are tried one by one.
        self._failed: set[str] = set()
        self._log = log.bind(controller=engine.kind.name)

    @property
    def due_at(self) -> float:
        return self._next_at if self._accounts.dirty else math.inf

    @property
    def is_behind(self) -> bool:
        return self._is_behind and bool(self._accounts.dirty)

    def hurry(self) -> None:
        self._next_at = 0
        self._is_behind = True

    async def doubt_all(self) -> None:
        self.watched = await self._store.last_watched()
        self._is_first_beat = True
        self._claimed_at = utcnow()
        self._accounts.doubt_all(await self._store.open_accounts())

    async def beat(self, watching_since: datetime) -> None:
        """Name the time since the last writer, however short, and take the standbys' reports."""
        store = self._store
        if self._is_first_beat:
            await store.note_gap(self.watched.surely_until, watching_since)
            self._is_first_beat = False
        if self._engine.kind.inference and utcnow() - self._claimed_at < _JUST_STARTED:
            await store.drop_under_former_owners(self.watched.surely_until)
        for uid, holding in await store.reported_pods():
            self._accounts.note_reported(uid, holding, utcnow())
        self._failed &= self._accounts.dirty.keys()
        for uid in list(filter(self._is_ready, self._failed)):
            await self._write([uid])

    async def write_next(self) -> None:
        ready = (uid for uid in self._accounts.dirty if uid not in self._failed)
        uids = list(islice(filter(self._is_ready, ready), BATCH_SIZE))
        done = await self._write(uids) if uids else 0
        self._is_behind = done < len(uids) or done == BATCH_SIZE
        self._next_at = self._clock() + (_PAUSE_SECONDS if self._is_behind else GATHER_SECONDS)

    def _is_ready(self, uid: str) -> bool:
        """Until then, a pod that we don't know may only be one that we have yet to hear of."""
        engine = self._engine
        entry = engine.buffer.entries.get(uid)
        if entry is None:
            return uid not in engine.versions and self._in_contact()
        is_ours = entry.stored is not None and (entry.stored.ours or uid not in engine.buffer.dirty)
        return is_ours and entry.unread is None and uid not in engine.inherited

    async def _write(self, uids: list[str]) -> int:
        """Return how many of the accounts have been dealt with."""
        accounts = self._accounts
        store = self._store
        await self._recall(uids)
        batch = []
        size = 0
        for uid in uids:
            if (account := accounts.by_uid.get(uid)) is None or account.stored is None:
                continue  # it was forgotten while we read
            batch.append(accounts.write_for(uid))
            if (size := size + len(batch[-1].intervals)) >= _ENOUGH_INTERVALS:
                break
        try:
            await store.write_accounts(batch)
        except (LockedError, RejectedError) as error:
            if len(batch) > 1:  # halve it until the account that is at fault fails alone
                tried = [each.uid for each in batch]
                await self._write(tried[: len(tried) // 2])
                return 0
            if batch[0].uid not in self._failed:
                self._failed.add(batch[0].uid)
                self._log.warning(
                    "can't write an object's GPU time; will try again",
                    uid=batch[0].uid,
                    error=str(error),
                )
            return 1
        await self._note_breaks(batch)
        for write in batch:
            accounts.committed(write)
            self._failed.discard(write.uid)
        return len(batch) if size >= _ENOUGH_INTERVALS else len(uids)

    async def _recall(self, uids: list[str]) -> None:
        """Read the accounts and the pods that the database may know more of than we do."""
        accounts = self._accounts
        store = self._store
        known = accounts.by_uid
        unread = {uid for uid in uids if uid in known and known[uid].stored is None}
        found = await store.load_accounts(list(unread)) if unread else {}
        pods = {
            uid: {*accounts.unread_pods(uid), *found.get(uid, _NOTHING_STORED).open_pods}
            for uid in uids
            if uid in known
        }
        asked = [(uid, pod) for uid in pods.keys() - (unread - found.keys()) for pod in pods[uid]]
        holdings = await store.load_pods(asked) if asked else {}
        now = utcnow()
        for uid in pods.keys() & known.keys():
            stored = found.get(uid, _NOTHING_STORED)
            watched = stored.watched or self.watched
            if uid in unread:
                accounts.recall(uid, stored, self._absence_after(watched, None, now), now)
            for pod in pods[uid]:
                holding = holdings.get(pod)
                absence = self._absence_after(watched, holding, now)
                accounts.recall_pod(uid, pod, holding, absence, now)

    def _absence_after(self, watched: Watched, pod: Holding | None, now: datetime) -> Absence:
        """Say when a stored pod went, if it is one that we never saw."""
        started_at = self._started_at
        if watched.surely_until < started_at:
            return Absence(watched.surely_until, min(watched.maybe_until, started_at), started_at)
        if pod and pod.since < started_at and now - started_at < _JUST_STARTED:
            return Absence(pod.since, started_at, started_at)  # the writer had fallen behind
        return Absence(watched.surely_until, min(watched.maybe_until, now), now)

    async def _note_breaks(self, batch: list[AccountWrite]) -> None:
        """A watch that has missed the end of a pod may have missed whole pods, too."""
        accounts = filter(None, (self._accounts.by_uid.get(write.uid) for write in batch))
        absences = {each for account in accounts for each in (account.absences or {}).values()}
        for absence in absences:
            if absence.is_break:
                await self._store.note_gap(absence.heard_at, absence.found_at)
