"""Follows a restore of the cluster, which each of a kind's streams notices at its own time."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta

from reconciler.model.objects import Change, Object

# All streams have noticed a restore within this time of the first.
_SPREAD = timedelta(minutes=3)
_MOST_EVENTS = 10_000

_Event = tuple[Change, Object]


class EventsSinceRestore:
    """Each stream's notice makes us gather the evidence anew, and caches forget what is deleted."""

    def __init__(self) -> None:
        # For each watch that has noticed, these are the objects that it had then, and its events.
        self.by_watch: dict[str, tuple[list[Object], list[_Event]]] = {}
        self._until: datetime | None = None
        self._noticed_at: float | None = None

    def note_restore(self, first_noticed_at: float) -> None:
        """A further restore may have undone the events that came after the last one."""
        if first_noticed_at != self._noticed_at:
            self._noticed_at = first_noticed_at
            self.by_watch.clear()

    def begin(self, watch: str, cached: Iterable[Object], now: datetime) -> None:
        self.by_watch[watch], self._until = (list(cached), []), now + _SPREAD

    def note(self, watch: str, change: Change, item: Object) -> None:
        _, events = self.by_watch[watch]
        events.append((change, item))
        if len(events) > _MOST_EVENTS:
            del self.by_watch[watch]

    def replay(self, caches: Mapping[str, list[Object]]) -> Iterator[tuple[str, Change, Object]]:
        """Yield events that lead to the present caches, in the order of the watches."""
        for watch, cached in caches.items():
            items, events = self.by_watch.get(watch, (cached, []))
            yield from ((watch, Change.SEEN, item) for item in items)
            yield from ((watch, *event) for event in events)

    def expire(self, now: datetime) -> None:
        if self._until and now > self._until:
            self.by_watch.clear()
