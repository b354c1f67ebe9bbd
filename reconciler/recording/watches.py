"""One kind's watches, taken together: starting them in order, and asking how far they have come."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from reconciler.kube.informer import Informer
from reconciler.kube.shared import SharedInformers
from reconciler.kube.stream import Stream
from reconciler.kube.watch import OVERDUE_SECONDS, WATCH_SECONDS
from reconciler.model.kinds import Watch
from reconciler.model.objects import Change, Object
from reconciler.model.rows import Version

# Is given the watch's name, and then what an informer reports.
Hear = Callable[[str, Change, Object, datetime], None]

_UNFILLED_POLL_SECONDS = 1
_MOST_EARLY_EVENTS = 10_000


class _EarlyEvents:
    """Keeps a watch's events until it is subscribed to, since another kind may start it first."""

    def __init__(self, watch: Watch, informer: Informer[Any]) -> None:
        self._informer = informer
        self._events: deque[tuple[Change, Object, datetime]] = deque(maxlen=_MOST_EARLY_EVENTS)
        informer.add_handler(self._keep, watch.takes)

    def finish(self) -> Iterable[tuple[Change, Object, datetime]]:
        self._informer.remove_handler(self._keep)
        return self._events

    def _keep(self, change: Change, item: Object, now: datetime) -> None:
        self._events.append((change, item, now))


class KindWatches:
    def __init__(self, watches: Sequence[Watch], shared: SharedInformers, hear: Hear) -> None:
        self.informers = {watch.name: shared.informer_for(watch) for watch in watches}
        self.own = self.informers[watches[0].name]
        # In these namespaces a list has yet to succeed, so nothing can be said of their objects.
        self.unfilled: set[str] = set()
        # This is set once the kind's own objects have been listed, wherever they can be.
        self.listed = asyncio.Event()
        self._watches = watches
        self._shared = shared
        self._hear = hear
        self._subscribed: set[str] = set()
        self._early = {
            watch.name: _EarlyEvents(watch, self.informers[watch.name])
            for watch in watches
            if _is_of_pods(watch)
        }

    async def start(self) -> None:
        """Start the watch of the kind itself."""
        await self._subscribe(self._watches[0])

    async def fill(self) -> None:
        """Start the other watches, and wait for their caches but those of failing namespaces.

        The kind's own list goes on meanwhile, and each of its pages can be judged after this.
        """
        # Pods come after their Nodes, because one that has already gone isn't looked at again.
        evidence = sorted(self._watches[1:], key=_is_of_pods)
        # An uncached resource comes last, because what it says of an unknown object has to be held.
        for uncached in (False, True):
            chosen = [w for w in evidence if w.resource.uncached == uncached and not w.needs]
            await self._fill(*chosen)
        await self._fill(*(w for w in evidence if w.needs and self.is_visible(w.needs)))
        self.unfilled = self._find_unfilled(evidence)

    async def finish_listing(self) -> None:
        await self.own.wait_usable()
        self.unfilled |= self.own.unfilled_namespaces
        self.listed.set()

    async def complete(self, on_filled: Callable[[], None]) -> None:
        """Take in the namespaces and the watches that `fill` had to go on without."""
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches:
                if watch.needs:
                    tasks.create_task(self._subscribe_when_of_use(watch))
            while self.unfilled:
                await asyncio.sleep(_UNFILLED_POLL_SECONDS)
                if filled := self.unfilled - self._find_unfilled(self._watches):
                    self.unfilled -= filled
                    on_filled()
                    await self.report_uncached_again(filled)

    async def report_uncached_again(self, namespaces: set[str] | None = None) -> None:
        for informer in self.informers.values():
            for stream in informer.streams if informer.resource.uncached else ():
                if stream.synced and (namespaces is None or stream.namespace in namespaces):
                    await stream.report_again()

    def drop_early_events(self) -> None:
        """The kind won't be recorded for now, or a restore may have undone the events."""
        for early in self._early.values():
            early.finish()
        self._early.clear()

    def make_pods_urgent(self) -> None:
        for informer in self.informers.values():
            for stream in informer.streams if informer.resource.kind == "Pod" else ():
                stream.make_urgent()

    def caches(self) -> dict[str, list[Object]]:
        return {name: self.cached(name) for name in self.informers if name in self._subscribed}

    def cached(self, watch: str) -> list[Object]:
        items = (item for stream in self.informers[watch].streams for item in stream.cache.values())
        return list(filter(next(each.takes for each in self._watches if each.name == watch), items))

    def any_in_doubt(self) -> bool:
        return any(stream.is_in_doubt for _, stream in self._caching_streams())

    def stale(self) -> set[str]:
        """Return the watches whose caches are still as they were before a restore."""
        streams = self._caching_streams()
        return {name for name, each in streams if each.is_in_doubt and each.has_missed_a_restore}

    def positions(self) -> Version:
        return tuple(min(s.position for s in each.streams) for each in self.informers.values())

    def is_visible(self, watch: str) -> bool:
        informer = self.informers[watch]
        return not informer.if_missing or informer.visible

    def has_caught_up(
        self, watch: str, namespace: str, version: int | None, since: datetime
    ) -> bool:
        stream = self.informers[watch].stream_of(namespace)
        if stream is None or stream.missing or watch not in self._subscribed:
            return True
        if version is not None and stream.position >= version:
            return True
        # A quiet stream may never reach the version, so time counts too.
        return stream.has_delivered_all_before(since)

    def lost_sight(self, watch: str, namespace: str) -> tuple[datetime, datetime] | None:
        stream = self.informers[watch].stream_of(namespace)
        return (stream.delivered_at, stream.connected_until) if stream else None

    async def was_undone(self, namespace: str, version: Version, known_at: datetime) -> bool:
        """Say whether the cluster has been restored to a time before a stored row's evidence."""
        for informer, number in zip(self.informers.values(), version, strict=False):
            stream = informer.stream_of(namespace)
            if stream and await stream.was_undone(number, known_at):
                return True
        return False

    def in_contact(self) -> bool:
        longest_silence = max(WATCH_SECONDS) + OVERDUE_SECONDS
        started = (informer for informer in self.informers.values() if informer.started)
        is_filled = self.listed.is_set() and not self.unfilled
        return is_filled and all(each.silent_seconds < longest_silence for each in started)

    def _caching_streams(self) -> Iterator[tuple[str, Stream[Any]]]:
        for name in self._subscribed:
            if not (informer := self.informers[name]).resource.uncached:
                yield from ((name, s) for s in informer.streams if s.synced and not s.missing)

    def _find_unfilled(self, watches: Sequence[Watch]) -> set[str]:
        needed = (self.informers[w.name] for w in watches if not w.optional)
        return {name for informer in needed for name in informer.unfilled_namespaces}

    async def _fill(self, *watches: Watch) -> None:
        for watch in watches:
            await self._subscribe(watch)
        for watch in watches:
            await self.informers[watch.name].wait_usable()

    async def _subscribe_when_of_use(self, watch: Watch) -> None:
        await self.informers[watch.needs].ever_served.wait()
        await self._subscribe(watch)

    async def _subscribe(self, watch: Watch) -> None:
        if watch.name not in self._subscribed:
            self._subscribed.add(watch.name)
            hear = partial(self._hear, watch.name)
            if early := self._early.pop(watch.name, None):
                for change, item, at in early.finish():
                    self.informers[watch.name].tell(hear, change, item, at)
            await self._shared.subscribe(watch, hear)


def _is_of_pods(watch: Watch) -> bool:
    return watch.resource.kind == "Pod"
