"""The JobSet controller: the shared recorder, plus Events and metrics of restarts."""

import asyncio
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from reconciler.kube.events import NewEvent
from reconciler.model.rows import Failure, Row
from reconciler.pods.diagnosis import SYSTEM, USER
from reconciler.recording.controller import KindController
from reconciler.runs import rules
from reconciler.runs.model import API_VERSION, Details
from reconciler.runs.tracker import JobSetTracker
from reconciler.runtime.controller import Context
from reconciler.runtime.event_poster import EventPoster
from reconciler.store.database import Database
from reconciler.telemetry.metrics import HUMAN_SECONDS, Sample

# The label values of reconciler_jobset_failures_total. Any other reason counts as Other.
_REASONS = {
    USER: (
        *("OOMKilled", "ContainerFailed", "Evicted", "Other"),
        *("BackoffLimitExceeded", "DeadlineExceeded", "PodFailurePolicy"),
    ),
    SYSTEM: ("Preempted", "Evicted", "HostMaintenance", "Other"),
}


class JobSetController(KindController[Details]):
    def __init__(self, context: Context, database: Database) -> None:
        super().__init__(context, database, JobSetTracker(context.settings))
        self._events = EventPoster(self.name, context)
        self._declare(context)

    def report(self, before: Row[Details] | None, after: Row[Details], at: datetime) -> None:
        super().report(before, after, at)
        if after.phase in rules.FAILURES and not (before and before.phase in rules.FAILURES):
            self._post(after, f"failed/{after.attempt}", after.reason, after.message, at)
        if before is None:  # what it did before we first saw it is no news
            return
        started_at = after.details.started_at
        if started_at and not before.details.started_at:
            self._queued.observe(max(0, (started_at - after.created_at).total_seconds()))
        restarted = _restart(after) > _restart(before)
        if restarted:
            cause = f": {rules.tell(after.failures[-1])}" if after.failures else ""
            message = f"restarting (attempt {after.attempt}){cause}"
            self._post(after, f"restart/{_restart(after)}", "Restarting", message, at)
        recovered = after.details.recovered and (restarted or not before.details.recovered)
        if recovered and any(_restart(after)) and after.failures:
            self._recoveries.observe(max(0, (at - after.failures[-1].failed_at).total_seconds()))
        if restarted or after.final != before.final:
            for failure in _settled(after)[len(_settled(before)) :]:
                known = failure.reason in _REASONS[failure.error_kind]
                self._failures.labels(
                    failure.reason if known else "Other", failure.error_kind
                ).inc()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(super().run())
            tasks.create_task(self._events.run())

    async def drain(self) -> None:
        await super().drain()
        await self._events.drain()

    def _post(
        self, row: Row[Details], occasion: str, reason: str, message: str, at: datetime
    ) -> None:
        subject = (API_VERSION, "JobSet", row.namespace, row.name, row.uid)
        event = NewEvent(*subject, occasion, warning=True, reason=reason, message=message, at=at)
        self._events.post(event)

    def _count_near_budget(self) -> Iterable[Sample]:
        counts: Counter[tuple[str]] = Counter()
        for (namespace, _, near), count in self.counts():
            counts[(namespace,)] += count * near
        return counts.items()

    def _declare(self, context: Context) -> None:
        metrics = context.metrics
        self._queued = metrics.histogram(
            "reconciler_jobset_queued_seconds",
            "From a JobSet's creation to its start.",
            buckets=HUMAN_SECONDS,
        )
        self._recoveries = metrics.histogram(
            "reconciler_jobset_recovery_seconds",
            "From a failure to all pods of the restart being up.",
            buckets=HUMAN_SECONDS,
        )
        self._failures = metrics.counter(
            "reconciler_jobset_failures_total", "Attempts that failed.", "reason", "error_kind"
        )
        for kind, reasons in _REASONS.items():
            for reason in reasons:
                self._failures.labels(reason, kind)
        metrics.gauges(
            "reconciler_jobsets_near_budget",
            "Unfinished JobSets that have been restarted and have at most one restart left.",
            ["namespace"],
            self._count_near_budget,
        )


def _restart(row: Row[Details]) -> tuple[int, int]:
    return row.attempt or 0, row.details.job_restarts


def _settled(row: Row[Details]) -> list[Failure]:
    """A failure is counted when its attempt is over, by which time its culprit is known."""
    return [failure for failure in row.failures if row.final or failure.attempt != row.attempt]
