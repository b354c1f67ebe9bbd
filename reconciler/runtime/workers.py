"""The one place where a reconcile's outcome becomes a queue action and a metric."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic

import structlog

from reconciler.kube.errors import ApiError, KubeError
from reconciler.runtime.queue import K, WorkQueue
from reconciler.telemetry.metrics import Metrics
from reconciler.util.errors import describe

log = structlog.get_logger()

# Returns in how many seconds to look again, or None to wait for the next event.
Reconcile = Callable[[K], Awaitable[float | None]]

# A reconcile has time for an apply and a status write, even if both run to their own deadlines.
DEADLINE_SECONDS = 45
# Most reconciles never wait, so the workers offer the watches and the writer a turn this often.
_TURN_SECONDS = 0.008


class Workers(Generic[K]):
    def __init__(
        self, queue: WorkQueue[K], reconcile: Reconcile[K], count: int, metrics: Metrics
    ) -> None:
        self._queue = queue
        self._reconcile = reconcile
        self._count = count
        self._loop = asyncio.get_running_loop()
        # When each reconcile under way has to end. They share one timer, because setting a timer
        # costs a tenth of what a reconcile does.
        self._deadlines: dict[asyncio.Timeout, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._declare(metrics)

    def problem(self) -> str | None:
        seconds = self._queue.longest_running_seconds
        return f"a worker is stuck for {seconds:.0f} s" if seconds > 2 * DEADLINE_SECONDS else None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._count):
                tasks.create_task(self._work())

    async def _work(self) -> None:
        clock = self._loop.time
        busy = 0.0
        while True:
            key = await self._queue.get()
            began = clock()
            try:
                self._results[await self._attempt(key, began + DEADLINE_SECONDS)].inc()
            finally:
                self._queue.done(key)
            seconds = clock() - began
            self._times.observe(seconds)
            if (busy := busy + seconds) >= _TURN_SECONDS / self._count:
                busy = 0
                await asyncio.sleep(0)

    def _end_overdue(self, fired_for: float) -> None:
        for timeout, deadline in list(self._deadlines.items()):
            if deadline <= fired_for and timeout.when() is None:
                timeout.reschedule(deadline)
        due = min((each for each in self._deadlines.values() if each > fired_for), default=None)
        self._timer = None if due is None else self._loop.call_at(due, self._end_overdue, due)

    async def _attempt(self, key: K, deadline: float) -> str:
        self._timer = self._timer or self._loop.call_at(deadline, self._end_overdue, deadline)
        try:
            async with asyncio.Timeout(None) as timeout:
                self._deadlines[timeout] = deadline
                try:
                    again = await self._reconcile(key)
                finally:
                    del self._deadlines[timeout]
        except Exception as error:
            failures = self._queue.retry(key)
            if isinstance(error, ApiError) and error.code == 409:
                return "requeue_after"  # the cache was behind, and is about to catch up
            self._errors.inc()
            if failures.bit_count() == 1:  # the 1st, 2nd, 4th...: an outage must not flood the log
                log.error(
                    "reconcile failed; will retry",
                    controller=self._queue.name,
                    key=str(key),
                    error=describe(error),
                    failures=failures,
                    exc_info=not isinstance(error, KubeError | TimeoutError),
                )
            return "error"
        self._queue.forget(key)
        if again is None:
            return "success"
        self._queue.add_after(key, again)
        return "requeue_after"

    def _declare(self, metrics: Metrics) -> None:
        name = self._queue.name
        total = metrics.counter(
            "controller_runtime_reconcile_total", "Reconciles, by result.", "controller", "result"
        )
        self._results = {r: total.labels(name, r) for r in ("success", "error", "requeue_after")}
        self._errors = metrics.counter(
            "controller_runtime_reconcile_errors_total", "Reconciles that failed.", "controller"
        ).labels(name)
        self._times = metrics.histogram(
            "controller_runtime_reconcile_time_seconds", "How long a reconcile takes.", "controller"
        ).labels(name)
        metrics.gauge(
            "controller_runtime_active_workers",
            "Workers in a reconcile.",
            lambda: len(self._deadlines),
            controller=name,
        )
        metrics.gauge(
            "controller_runtime_max_concurrent_reconciles",
            "Workers in all.",
            lambda: self._count,
            controller=name,
        )
