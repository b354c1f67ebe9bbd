"""Follows a restore of the cluster, which each of a kind's streams notices at its own time."""

from collections import deque
from collections.abc import Iterator
from datetime import datetime, timedelta

from reconciler.model.objects import Change, Object

# All streams have noticed a restore within this time of the first.
_SPREAD = timedelta(minutes=3)
_MOST_DELETIONS = 10_000


class DeletedSinceRestore:
    """Each stream's notice makes us gather the evidence anew, but no cache holds these objects."""

    def __init__(self) -> None:
        self.by_watch: dict[str, deque[Object]] = {}
        self._until: datetime | None = None

    def begin(self, watch: str, now: datetime) -> None:
        self.by_watch[watch], self._until = deque(maxlen=_MOST_DELETIONS), now + _SPREAD

    def events(self) -> Iterator[tuple[str, Change, Object]]:
        for watch, items in self.by_watch.items():
            yield from ((watch, Change.DELETED, item) for item in items)

    def expire(self, now: datetime) -> None:
        if self._until and now > self._until:
            self.by_watch.clear()
