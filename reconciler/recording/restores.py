"""Follows a restore of the cluster, which each of a kind's streams notices at its own time."""

import asyncio
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from reconciler.kube.relist import Intact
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
# The watch whose objects may be evidence after they have gone.
_PODS = "pods"


class _Event(NamedTuple):
    change: Change
    item: Object
    # The item's version at the time. A list gives another to an item that it lacks.
    version: int


@dataclass(slots=True)
class _Record:
    # These lead to what the watch's last list had.
    listed: list[_Event]
    later: list[_Event] = field(default_factory=list)


class EventsSinceRestore:
    """Each stream's notice makes us gather the evidence anew, and caches forget what is deleted."""

    def __init__(self) -> None:
        # Each watch that is back has a record.
        self.by_watch: dict[str, _Record] = {}
        self._until = LONG_AGO

    def begin(self, watch: str, cached: Sequence[Object], intact: Intact) -> None:
        """Begin a watch's record at a list. Of the last record, what is surely true stays."""
        self.by_watch[watch] = _Record(self._leading_to(watch, cached, intact))

    def note_restore(self, now: datetime) -> None:
        self._until = now + _SPREAD

    def note(self, watch: str, change: Change, item: Object) -> None:
        events = self.by_watch[watch].later
        events.append(_Event(change, item, item.metadata.version))
        if len(events) > _MOST_EVENTS:
            del self.by_watch[watch]

    def replay(
        self, caches: Mapping[str, list[Object]], stale: Container[str], intact_until: int
    ) -> Iterator[tuple[str, Change, Object]]:
        """Yield events that lead to the present caches. Those of `stale` watches may be undone."""
        for watch, cached in caches.items():
            record = self.by_watch.get(watch)
            if record and watch not in stale:
                events = record.listed + record.later
            else:
                events = self._leading_to(watch, cached, Intact(intact_until))
                if record:
                    self.by_watch[watch] = _Record(events)
            yield from ((watch, event.change, event.item) for event in events)

    def expire(self, now: datetime) -> None:
        if now > self._until:
            self.by_watch.clear()

    def _leading_to(self, watch: str, cached: Sequence[Object], intact: Intact) -> list[_Event]:
        """Return the cached objects, after the pods that are gone and that no restore undid."""
        present = [_Event(Change.SEEN, item, item.metadata.version) for item in cached]
        record = self.by_watch.get(watch)
        if record is None or watch != _PODS:
            return present
        uids = {item.metadata.uid for item in cached}
        past = [
            event
            for event in record.listed + record.later
            if event.item.metadata.uid not in uids
            if intact.covers(event.item.metadata.namespace, event.version)
        ][-_MOST_EVENTS:]
        last_events = {event.item.metadata.uid: event for event in past}.values()
        endings = [
            event._replace(change=Change.VANISHED)
            for event in last_events
            if event.change is Change.SEEN
        ]
        return past + endings + present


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
