"""Writes GPU accounts, each once its object's row is stored and has been judged."""

import asyncio
import math
from collections.abc import Callable
from itertools import islice
from typing import Any

import structlog

from reconciler.engine.core import Engine
from reconciler.model.usage import StoredAccount
from reconciler.store.connection import LockedError, RejectedError
from reconciler.store.scope import BATCH_SIZE, ScopeStore
from reconciler.util.times import utcnow

log = structlog.get_logger()

# Accounts wait this long for each other, since nothing that reads them is in a hurry.
GATHER_SECONDS = 0.25
# Between the batches of a backlog, rows get this long to be written.
_PAUSE_SECONDS = 0.005
# A batch takes no further account once it has this many intervals.
_ENOUGH_INTERVALS = 1000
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
        self._accounts.doubt_all(await self._store.open_accounts())

    async def write_next(self) -> None:
        ready = (uid for uid in self._accounts.dirty if uid not in self._failed)
        uids = list(islice(filter(self._is_ready, ready), BATCH_SIZE))
        done = await self._write(uids) if uids else 0
        self._is_behind = done < len(uids) or done == BATCH_SIZE
        self._next_at = self._clock() + (_PAUSE_SECONDS if self._is_behind else GATHER_SECONDS)

    async def retry_failed(self) -> None:
        self._failed &= self._accounts.dirty.keys()
        for uid in list(filter(self._is_ready, self._failed)):
            await self._write([uid])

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
        known = ((uid, accounts.by_uid.get(uid)) for uid in uids)
        if unread := [uid for uid, account in known if account and account.stored is None]:
            found = await store.load_accounts(unread)
            held = found.keys() & accounts.by_uid.keys()
            if pods := [(u, pod) for u in held for pod in accounts.pods_in_doubt(u, found[u])]:
                accounts.recall_ends(await store.load_ends(pods))
            for uid in filter(accounts.by_uid.__contains__, unread):
                accounts.recall(uid, found.get(uid, _NOTHING_STORED), store.alive_at, utcnow())
        batch = []
        periods = []
        size = 0
        for uid in uids:
            if (account := accounts.by_uid.get(uid)) is None or account.stored is None:
                continue  # it was forgotten while we read
            batch.append(accounts.write_for(uid))
            periods.append(account.periods)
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
        for write, then in zip(batch, periods, strict=True):
            accounts.committed(write, then)
            self._failed.discard(write.uid)
        return len(batch) if size >= _ENOUGH_INTERVALS else len(uids)
