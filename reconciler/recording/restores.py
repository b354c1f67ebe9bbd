"""Follows a restore of the cluster, which each of a kind's streams notices at its own time."""

import asyncio
import math
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from reconciler.model.objects import Change, Object
from reconciler.util.times import LONG_AGO

# All streams have noticed a restore within this time of the first.
_SPREAD = timedelta(minutes=3)
_MOST_EVENTS = 10_000
# A stream that has compared its cache at an old version gets this long to catch up.
CATCH_UP_SECONDS = 1
# Verdicts wait for a stream's longest backoff and its list, but not for a stream that is broken.
LONGEST_PAUSE_SECONDS = 40
_POLL_SECONDS = 0.1

_Event = tuple[Change, Object]


class EventsSinceRestore:
    """Each stream's notice makes us gather the evidence anew, and caches forget what is deleted."""

    def __init__(self) -> None:
        # For each watch that is back, these are the objects that it had then, and its events.
        self.by_watch: dict[str, tuple[list[Object], list[_Event]]] = {}
        self._until = LONG_AGO

    def begin(self, watch: str, cached: Iterable[Object]) -> None:
        self.by_watch[watch] = list(cached), []

    def note_restore(self, now: datetime) -> None:
        self._until = now + _SPREAD

    def note(self, watch: str, change: Change, item: Object) -> None:
        _, events = self.by_watch[watch]
        events.append((change, item))
        if len(events) > _MOST_EVENTS:
            del self.by_watch[watch]

    def replay(
        self, caches: Mapping[str, list[Object]], stale: Container[str]
    ) -> Iterator[tuple[str, Change, Object]]:
        """Yield events that lead to the present caches. Those of `stale` watches may be undone."""
        for watch, cached in caches.items():
            if watch in stale:
                self.by_watch.pop(watch, None)
            items, events = self.by_watch.get(watch, (cached, []))
            yield from ((watch, Change.SEEN, item) for item in items)
            yield from ((watch, *event) for event in events)

    def expire(self, now: datetime) -> None:
        if now > self._until:
            self.by_watch.clear()


class Pause:
    """Holds verdicts back, since one on a restored run and its undone pods was never true."""

    def __init__(self, stale_watches: Callable[[], object]) -> None:
        self._stale_watches = stale_watches
        self._clock = asyncio.get_running_loop().time
        self._until = self._limit = -math.inf

    @property
    def is_on(self) -> bool:
        return self._clock() < self._until

    def begin(self, first_noticed_at: float) -> None:
        self._until = self._clock() + CATCH_UP_SECONDS
        self._limit = first_noticed_at + LONGEST_PAUSE_SECONDS

    async def wait(self) -> None:
        while (now := self._clock()) < self._until:
            if now < self._limit and self._stale_watches():
                self._until = now + CATCH_UP_SECONDS
            await asyncio.sleep(_POLL_SECONDS)
