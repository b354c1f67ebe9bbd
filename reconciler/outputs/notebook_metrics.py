"""The Notebook controller: the shared recorder, plus the start-up metric and the mirror."""

import asyncio
from collections.abc import Iterable
from datetime import datetime

from reconciler.kinds.notebook.model import Details
from reconciler.kinds.notebook.tracker import NotebookTracker
from reconciler.model.rows import Row
from reconciler.outputs.table_mirror import Mirror
from reconciler.recording.controller import KindController
from reconciler.runtime.controller import Context
from reconciler.runtime.probes import Check
from reconciler.store.database import Database
from reconciler.telemetry.metrics import HUMAN_SECONDS


class NotebookController(KindController[Details]):
    def __init__(self, context: Context, database: Database) -> None:
        super().__init__(context, database, NotebookTracker(context.settings))
        table = context.settings.notebook_table
        self._mirror = Mirror(table, database, self.sync, context.metrics) if table else None
        self._startups = context.metrics.histogram(
            "reconciler_notebook_startup_seconds",
            "From a notebook's creation, or the end of its stop, to running.",
            buckets=HUMAN_SECONDS,
        )

    def report(self, before: Row[Details] | None, after: Row[Details], at: datetime) -> None:
        super().report(before, after, at)
        if before and after.phase == "running" and (since := before.details.starting_since):
            self._startups.observe(max(0, (at - since).total_seconds()))

    def readiness(self) -> Iterable[Check]:
        yield from super().readiness()
        if self._mirror:
            yield f"{self.name}/table", self._mirror.problem()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(super().run())
            if self._mirror:
                tasks.create_task(self._mirror.run())

    async def drain(self) -> None:
        await super().drain()
        if self._mirror:
            await self._mirror.flush()
