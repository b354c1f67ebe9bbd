"""A queue of keys that need looking at, however many times they were asked for."""

import asyncio
import heapq
from typing import Generic, TypeVar

from reconciler.telemetry.metrics import Metrics
from reconciler.util.backoff import Backoff

K = TypeVar("K")

RETRY = Backoff(first=0.005, longest=60)


class WorkQueue(Generic[K]):
    def __init__(self, name: str, metrics: Metrics) -> None:
        self.name = name
        self._loop = asyncio.get_running_loop()
        # Keys that need a run, and since when.
        self._dirty: dict[K, float] = {}
        # Keys that a worker has, and since when. If one is also dirty, `done` queues it again.
        self._processing: dict[K, float] = {}
        # Exactly the keys that are dirty and not processing, oldest first.
        self._ready: asyncio.Queue[K] = asyncio.Queue()
        # When each delayed key is due. The heap may also hold times that were superseded.
        self._due: dict[K, float] = {}
        self._heap: list[tuple[float, int, K]] = []
        self._tiebreak = 0
        # The one timer fires when the first entry of the heap is due.
        self._timer: asyncio.TimerHandle | None = None
        self._failures: dict[K, int] = {}
        self._closed = False
        self._declare(metrics)

    def __len__(self) -> int:
        return self._ready.qsize()

    @property
    def longest_running_seconds(self) -> float:
        now = self._loop.time()
        return now - min(self._processing.values(), default=now)

    def add(self, key: K) -> None:
        if key in self._dirty or self._closed:
            return
        self._adds.inc()
        self._dirty[key] = self._loop.time()
        if key not in self._processing:
            self._ready.put_nowait(key)

    def add_after(self, key: K, seconds: float) -> None:
        due = self._loop.time() + seconds
        if key in self._due and self._due[key] <= due:
            return
        self._due[key] = due
        self._tiebreak += 1
        heapq.heappush(self._heap, (due, self._tiebreak, key))
        if self._heap[0][1] == self._tiebreak:
            self._arm()

    def retry(self, key: K) -> int:
        """Add a key after a delay that grows until `forget`; return how often it has failed."""
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        self._retries.inc()
        self.add_after(key, RETRY.delay(failures))
        return failures + 1

    def forget(self, key: K) -> None:
        self._failures.pop(key, None)

    async def get(self) -> K:
        key = await self._ready.get()
        now = self._processing[key] = self._loop.time()
        self._waits.observe(now - self._dirty.pop(key))
        return key

    def done(self, key: K) -> None:
        self._runs.observe(self._loop.time() - self._processing.pop(key))
        if key in self._dirty:
            self._ready.put_nowait(key)
        self._ready.task_done()

    async def drain(self) -> None:
        """Take no more keys, and wait until those already taken are done."""
        self._closed = True
        await self._ready.join()

    def _arm(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if self._heap:
            due = self._heap[0][0]
            self._timer = self._loop.call_at(due, self._release, due)

    def _release(self, fired_for: float) -> None:
        now = max(fired_for, self._loop.time())  # a timer may fire a clock tick early
        while self._heap and self._heap[0][0] <= now:
            due, _, key = heapq.heappop(self._heap)
            if self._due.get(key) == due:
                del self._due[key]
                self.add(key)
        self._arm()

    def _declare(self, metrics: Metrics) -> None:
        labels = {"name": self.name, "controller": self.name}
        self._adds = metrics.counter(
            "workqueue_adds_total", "Keys added, less those that collapsed.", *labels
        ).labels(**labels)
        self._retries = metrics.counter(
            "workqueue_retries_total", "Keys added again after a failure.", *labels
        ).labels(**labels)
        self._waits = metrics.histogram(
            "workqueue_queue_duration_seconds", "How long a key waits for a worker.", *labels
        ).labels(**labels)
        self._runs = metrics.histogram(
            "workqueue_work_duration_seconds", "How long a worker has a key.", *labels
        ).labels(**labels)
        metrics.gauge("workqueue_depth", "Keys that wait for a worker.", self.__len__, **labels)
        metrics.gauge(
            "workqueue_unfinished_work_seconds",
            "How long the runs under way have taken, together.",
            lambda: sum(self._loop.time() - began for began in self._processing.values()),
            **labels,
        )
        metrics.gauge(
            "workqueue_longest_running_processor_seconds",
            "How long the oldest run under way has taken.",
            lambda: self.longest_running_seconds,
            **labels,
        )
