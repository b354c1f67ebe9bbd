"""Writes excerpts to `failure_logs`, and removes them at their age."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

import structlog

from reconciler.model.log_requests import Excerpt
from reconciler.runtime.controller import Context, Part
from reconciler.store import excerpts
from reconciler.store.connection import Connection, DatabaseError
from reconciler.store.database import Database

log = structlog.get_logger()

# While the database is away we hold this many excerpts, which is at most 8 MiB.
_MOST_HELD = 1000
_BATCH_SIZE = 100
_RETRY_SECONDS = 5
_SWEEP_SECONDS = 600


class ExcerptWriter(Part):
    def __init__(self, context: Context, database: Database) -> None:
        self._context = context
        self._database = database
        self._unwritten: dict[tuple[str, int], Excerpt] = {}
        self._wake = asyncio.Event()

    def offer(self, uid: str, found: Iterable[Excerpt]) -> None:
        for excerpt in found:
            self._unwritten[uid, excerpt.attempt] = excerpt
            if len(self._unwritten) > _MOST_HELD:
                del self._unwritten[next(iter(self._unwritten))]
            self._wake.set()

    async def run(self) -> None:
        await self._database.prepared.wait()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._enforce_retention())
            tasks.create_task(self._write_as_they_come())

    async def drain(self) -> None:
        with suppress(DatabaseError):
            await self._write()

    async def _write_as_they_come(self) -> None:
        warned = False
        while await self._wake.wait():
            try:
                await self._write()
                self._wake.clear()
                warned = False
            except DatabaseError as error:
                if not warned:
                    log.warning("can't store excerpts of logs; will try again", error=str(error))
                warned = True
                await asyncio.sleep(_RETRY_SECONDS)

    async def _write(self) -> None:
        while self._unwritten:
            batch = list(islice(self._unwritten.items(), _BATCH_SIZE))
            async with Connection(self._database.url) as connection:
                found = [(uid, excerpt) for (uid, _), excerpt in batch]
                await excerpts.save(connection, self._context.settings.cluster_name, found)
            for key, excerpt in batch:
                if self._unwritten.get(key) is excerpt:
                    del self._unwritten[key]

    async def _enforce_retention(self) -> None:
        """This runs without --logs too, so that turning that off leaves nothing behind."""
        settings = self._context.settings
        retention = min(filter(None, (settings.logs_retention, settings.retention)), default=None)
        while retention:
            await asyncio.sleep(min(_SWEEP_SECONDS, max(1, retention.total_seconds() / 2)))
            if self._context.leadership.held:
                with suppress(DatabaseError):  # the pings report an outage
                    async with Connection(self._database.url) as connection:
                        while await excerpts.sweep(connection, settings.cluster_name, retention):
                            pass
