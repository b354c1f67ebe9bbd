"""Keeps an application's own table current, as Apache Submarine's agent does.

It copies from our committed rows, on a connection of its own, so no trouble with that table can
hold up the views.
"""

import asyncio
import math
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import structlog

from reconciler.model.rows import Row
from reconciler.outputs.submarine import sql
from reconciler.outputs.submarine.layouts import Layout
from reconciler.recording.controller import KindController
from reconciler.recording.listener import Listener
from reconciler.runtime.controller import Part
from reconciler.runtime.probes import Check
from reconciler.store.connection import Connection, DatabaseError, RejectedError, UnavailableError
from reconciler.store.database import RETRY, Database
from reconciler.store.scope import BATCH_SIZE
from reconciler.telemetry.metrics import Metrics

log = structlog.get_logger()

# The application creates an object before its row, so a missing row is tried again for a while.
RETRY_SECONDS = 5
PATIENCE_SECONDS = 300


class TableMirror(Listener[Any], Part):
    def __init__(
        self,
        name: str,
        layout: Layout,
        controller: KindController[Any],
        database: Database,
        metrics: Metrics,
    ) -> None:
        self._name = name
        self._database = database
        self._layout = layout
        self._controller = controller.kind.name
        self._sync = controller.sync
        self._connection = Connection(database.url)
        self._clock = asyncio.get_running_loop().time
        # This is empty until the table has been checked.
        self._statement = ""
        # Ids to copy now, and ids to try again; each with the time at which to give up.
        self._due: dict[str, float] = {}
        self._postponed: dict[str, float] = {}
        self._retry_at = math.inf
        self._copy_all = False
        self._wake = asyncio.Event()
        self._at_rest = asyncio.Event()
        self._error = ""
        self._refused: set[str] = set()
        self._log = log.bind(table=name)
        self._errors = metrics.counter(
            f"reconciler_{layout.subject}_table_errors_total",
            f"Failed updates of --{layout.subject}-table.",
        )

    def claimed(self) -> None:
        self._copy_all = True
        self._wake.set()

    def committed(self, row: Row[Any]) -> None:
        if key := self._layout.id_of(row):
            self._due[key] = self._clock() + PATIENCE_SECONDS
            self._wake.set()

    def readiness(self) -> Iterable[Check]:
        yield f"{self._controller}/table", None if self._statement else "not checked yet"

    async def drain(self) -> None:
        if self._due and self._statement:
            self._at_rest.clear()
            await self._at_rest.wait()

    async def run(self) -> None:
        await self._database.prepared.wait()
        async with self._connection:
            await self._inspect()
            while True:
                self._wake.clear()
                try:
                    await self._catch_up()
                except DatabaseError as error:
                    self._note_failure(error)
                    self._retry_at = self._clock() + RETRY.longest
                self._at_rest.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(min(self._retry_at, self._clock() + 3600)):
                        await self._wake.wait()

    async def _inspect(self) -> None:
        while not self._statement:
            try:
                self._statement = await sql.copy_statement(
                    self._connection, self._name, self._layout
                )
            except UnavailableError:
                await asyncio.sleep(RETRY.longest)

    async def _catch_up(self) -> None:
        if self._clock() >= self._retry_at:
            self._due = self._postponed | self._due
            self._postponed = {}
            self._retry_at = math.inf
        token = self._sync.store.token
        if self._copy_all and self._sync.may_write:
            self._copy_all = False
            try:
                keys = await sql.claimed_ids(self._connection, token, self._layout)
            except DatabaseError:
                self._copy_all = True
                raise
            self._due |= dict.fromkeys(keys, self._clock() + PATIENCE_SECONDS)
        while self._due and self._sync.may_write:
            batch = {key: self._due.pop(key) for key in list(islice(self._due, BATCH_SIZE))}
            try:
                await self._copy(batch)
            except DatabaseError:
                self._due = batch | self._due
                raise

    async def _copy(self, batch: dict[str, float]) -> None:
        token = self._sync.store.token
        try:
            outcome = await sql.copy(self._connection, self._statement, token, list(batch))
        except RejectedError as error:
            if len(batch) > 1:  # let the row that is refused fail alone
                for key, deadline in batch.items():
                    await self._copy({key: deadline})
                return
            self._note_failure(error)
            outcome = sql.CopyResult(missing=list(batch))
        else:
            self._error = ""
        now = self._clock()
        for key in batch:
            self._postponed.pop(key, None)
        self._postponed |= {key: batch[key] for key in outcome.missing if now < batch[key]}
        self._postponed |= dict.fromkeys(outcome.locked, now + PATIENCE_SECONDS)
        if self._postponed:
            self._retry_at = min(self._retry_at, now + RETRY_SECONDS)
        for claim in set(outcome.refused) - self._refused:
            self._refused.add(claim)
            what = self._layout.subject
            self._log.warning(f"ignoring an id that is another {what}'s", **{what: claim})

    def _note_failure(self, error: DatabaseError) -> None:
        self._errors.inc()
        if str(error) != self._error:
            self._error = str(error)
            self._log.error("can't update the application's table; will retry", error=self._error)
