"""Keeps the cache of one resource in one namespace current, through every kind of failure."""

import asyncio
import math
from datetime import datetime
from typing import TYPE_CHECKING, Generic, TypeVar

import structlog

from reconciler.kube.errors import ApiError, KubeError, OverdueError, UnreachableError
from reconciler.kube.watch import ListWatch, Undecodable
from reconciler.model.objects import Change, Identity, Object
from reconciler.util.backoff import Backoff
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import utcnow

if TYPE_CHECKING:
    from reconciler.kube.informer import Informer

log = structlog.get_logger()

T = TypeVar("T", bound=Object)

# These are client-go's timings.
BACKOFF = Backoff(first=0.8, longest=30)
# We ask for an absent resource often enough to start within 10 s of its CRD appearing.
ABSENT_POLL_SECONDS = 5
# A watch that ends sooner than this didn't work, whatever its status.
SHORTEST_WATCH_SECONDS = 1
# A watch that has run for this long has delivered whatever came this long ago.
CATCH_UP_SECONDS = 10
# If this many watches in a row are accepted and never end, a proxy is holding their events back.
_MUTE_WATCHES = 2
# Whatever Retry-After asks for, we try again before we would count as deaf.
LONGEST_WAIT_SECONDS = 120
# After delivering this many objects of a list, we let the probes and the Lease run.
OBJECTS_A_TURN = 1000
# After this many failed lists in a row, the start no longer waits for an optional resource.
_OPTIONAL_TRIES = 3


class Stream(Generic[T]):
    """Lists, then watches from the list's version for as long as the server can resume."""

    def __init__(self, informer: "Informer[T]", source: ListWatch[T], namespace: str) -> None:
        self._informer = informer
        self._source = source
        self.namespace = namespace
        self._clock = asyncio.get_running_loop().time
        resource = informer.resource
        self._log = log.bind(resource=resource.name, api_version=resource.api_version)
        if namespace:
            self._log = self._log.bind(namespace=namespace)
        # The cache is keyed by UID, so a name that is used again is a deletion and an addition.
        self.cache: dict[str, T] = {}
        # Unreadable objects still exist, so the cache keeps their last readable version.
        self.unreadable: dict[str, Undecodable] = {}
        self.synced = False
        # The server has said that it doesn't serve the resource.
        self.absent = False
        # The resource is optional, and we go on without it.
        self.missing = False
        self.contact_at = self._clock()
        # Every change before this time has been delivered. Mere contact doesn't prove that.
        self._complete_at = -math.inf
        self.error = ""
        # Where to resume from; None calls for a list.
        self._version: str | None = None
        self._failures = 0
        self._mute_watches = 0
        self._listed_at = -math.inf

    @property
    def position(self) -> int:
        """The resourceVersion up to which everything has been delivered."""
        return Identity(resource_version=self._version or "").version

    @property
    def silent_seconds(self) -> float:
        return self._clock() - self.contact_at

    def has_delivered_all_before(self, moment: datetime) -> bool:
        return self._clock() - self._complete_at < (utcnow() - moment).total_seconds()

    async def run(self) -> None:
        self.contact_at = self._clock()
        while True:
            verb = "list" if self._version is None else "watch"
            try:
                await (self._list() if self._version is None else self._watch(self._version))
            except KubeError as error:
                await asyncio.sleep(self._recover(error, verb))

    async def _list(self) -> None:
        began = self._clock()
        items, version = await self._source.list_all(self._informer.ever_served.set)
        now = utcnow()
        if self.synced:
            self._informer.relists.inc()
        before, self.cache = self.cache, {}
        for item in items:
            uid = item.metadata.uid
            if not isinstance(item, Undecodable):
                self.cache[uid] = item
            elif uid in before:
                self.cache[uid] = before[uid]
        changes: list[tuple[Change, T | Undecodable]] = []
        known: dict[str, T | Undecodable] = {**self.unreadable, **before}
        for uid in known.keys() - {item.metadata.uid for item in items}:
            known[uid].metadata.resource_version = version  # as the server stamps a deletion
            changes.append((Change.VANISHED, known[uid]))
        for item in items:
            old = before.get(item.metadata.uid)
            if old and old.metadata.resource_version == item.metadata.resource_version:
                self.cache[item.metadata.uid] = old  # others hold this one; don't keep two
            else:
                changes.append((Change.SEEN, item))
        for count, (change, item) in enumerate(changes, 1):
            self._deliver(change, item, now)
            if count % OBJECTS_A_TURN == 0:
                await asyncio.sleep(0)
        if not self.synced or self.absent or self.missing:
            self._log.info("watching", objects=len(self.cache))
        self._version, self.synced = version, True
        self.absent = self.missing = False
        self._listed_at = self.contact_at = self._clock()
        self._complete_at = began
        self._informer.note_progress()

    async def _watch(self, version: str) -> None:
        began, last_contact, accepted_at = self._clock(), self.contact_at, 0.0
        try:
            async with self._source.watch(version) as batches:
                accepted_at = self._clock()
                if self._mute_watches < _MUTE_WATCHES:
                    self.contact_at = accepted_at
                async for lines in batches:
                    await self._take_in(lines, accepted_at)
            if self._clock() - began < SHORTEST_WATCH_SECONDS and self._version == version:
                raise UnreachableError("the watch closed at once")
        except KubeError as error:
            seconds = self._clock() - began
            if accepted_at and isinstance(error, OverdueError):
                self._mute_watches += self._version == version
            elif accepted_at and seconds >= BACKOFF.longest:
                self._mute_watches = 0  # cut for idling, as a load balancer does to a quiet one
            if seconds < SHORTEST_WATCH_SECONDS and self._version == version:
                self.contact_at = last_contact  # it was accepted, but we are no less deaf
            elif seconds >= BACKOFF.longest and accepted_at:
                self._failures = 0
            raise
        self._note_working(accepted_at)

    async def _take_in(self, lines: list[bytes], accepted_at: float) -> None:
        now, version = utcnow(), self._version
        for line in filter(None, lines):
            self._apply(*self._source.decode(line), now)
        if self._version != version:
            self._note_working(accepted_at)
        if len(lines) > 1:  # a full buffer never makes us wait, so offer a turn
            await asyncio.sleep(0)

    def _apply(self, kind: str, item: T | Undecodable, now: datetime) -> None:
        uid = item.metadata.uid
        if kind == "DELETED":
            cached = self.cache.pop(uid, None)
            self._deliver(Change.DELETED, (isinstance(item, Undecodable) and cached) or item, now)
        elif kind != "BOOKMARK":
            if not isinstance(item, Undecodable):
                self.cache[uid] = item
            self._deliver(Change.SEEN, item, now)
        self._version = item.metadata.resource_version or self._version

    def _deliver(self, change: Change, item: T | Undecodable, now: datetime) -> None:
        reported = self.unreadable.pop(item.metadata.uid, None) is not None
        if not isinstance(item, Undecodable):
            self._informer.report(change, item, now)
            return
        if change is Change.SEEN:
            self._skip(item, reported)
        self._informer.on_unreadable(item.metadata)

    def _skip(self, item: Undecodable, reported: bool) -> None:
        meta = item.metadata
        self._informer.undecodables.inc()
        self.unreadable[meta.uid] = item
        if not reported:
            self._log.warning(
                "skipping a malformed object",
                namespace=meta.namespace,
                name=meta.name,
                error=item.problem,
            )

    def _note_working(self, accepted_at: float) -> None:
        self.contact_at, self._mute_watches = self._clock(), 0
        if self.contact_at - accepted_at > CATCH_UP_SECONDS:
            self._complete_at = self.contact_at - CATCH_UP_SECONDS
        if self.error:
            self._log.info("the watch works again")
        self.error, self._failures = "", 0

    def _recover(self, error: KubeError, verb: str) -> float:
        """Decide how to go on after a failure, and return how long to wait first."""
        code = error.code if isinstance(error, ApiError) else 0
        if self._informer.if_missing and self._can_do_without(code):
            return self._go_on_without(self._explain(error, code, verb), code)
        if code == 404 and self._informer.resource.is_custom:
            return self._note_absence()
        if code == 400 and not self.synced:
            raise ReconcilerError(f"can't {verb} {self._informer.resource.name}: {error}")
        if isinstance(error, ApiError) and error.version_is_lost and verb == "watch":
            self._version = None
            # That is ordinary after a quiet spell, but not straight after a list.
            if self._clock() - self._listed_at > SHORTEST_WATCH_SECONDS:
                return 0
        self._failures += 1
        complaint = self._explain(error, code, verb)
        if complaint != self.error:
            self._log.warning(f"can't {verb}; will keep trying", error=complaint)
        self.error = complaint
        wait = max(error.retry_after, BACKOFF.delay(self._failures - 1))
        return min(wait, LONGEST_WAIT_SECONDS)

    def _can_do_without(self, code: int) -> bool:
        has_nothing = self.missing or not self.synced
        return code in (403, 404) or (has_nothing and self._failures + 1 >= _OPTIONAL_TRIES)

    def _go_on_without(self, complaint: str, code: int) -> float:
        """Drop what we have of an optional resource, since it would go stale unnoticed."""
        now, cached, self.cache = utcnow(), self.cache, {}
        self._version, self._failures = None, self._failures + 1
        self.contact_at = self._complete_at = self._clock()
        if not self.missing:
            self.missing, self.absent = True, code == 404
            report = self._log.info if self.absent else self._log.warning
            why = "it is not served" if self.absent else complaint
            report("going on without this resource", why=why, lost=self._informer.if_missing)
            self._informer.note_progress()
        for item in cached.values():
            self._informer.report(Change.VANISHED, item, now)
        return ABSENT_POLL_SECONDS if code == 404 else BACKOFF.delay(self._failures - 1)

    def _note_absence(self) -> float:
        self._version, self.error, self._failures = None, "", 0
        self.contact_at = self._clock()
        if not self.cache:  # if it holds objects, we have yet to hear what became of them
            self._complete_at = self.contact_at
        if not self.absent:
            self._log.info("not served; idle until its CRD is installed")
            self.absent = True
            self._informer.note_progress()
        return ABSENT_POLL_SECONDS

    def _explain(self, error: KubeError, code: int, verb: str) -> str:
        if code == 403 and self._informer.if_missing:
            return f"forbidden; grant the verbs list and watch on {self._informer.resource.name}"
        if code == 403:
            return f"forbidden; grant the verb {verb} on {self._informer.resource.name}"
        if code == 401:
            return "the API server rejects our credentials; renew them, and they are read again"
        return str(error)
