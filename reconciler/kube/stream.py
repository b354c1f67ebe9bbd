"""Keeps the cache of one resource in one namespace current, through every kind of failure."""

import asyncio
import enum
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Generic, Protocol, TypeVar

import structlog
from prometheus_client import Counter

from reconciler.kube import relist
from reconciler.kube.continuity import WATCH_SECONDS_OF, Check, Continuity
from reconciler.kube.errors import ApiError, KubeError, OverdueError, UnreachableError, explain
from reconciler.kube.recovery import SHORTEST_WATCH_SECONDS, Recovery, Remedy
from reconciler.kube.watch import ListWatch, Undecodable
from reconciler.model.objects import Change, Identity, Object, Resource
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import LONG_AGO, utcnow

log = structlog.get_logger()

T = TypeVar("T", bound=Object)
T_contra = TypeVar("T_contra", bound=Object, contravariant=True)

# A watch that breaks after this long did work, so the next one needn't wait any longer for it.
_STEADY_WATCH_SECONDS = 3
# If this many watches in a row are accepted and never end, a proxy is holding their events back.
_MUTE_WATCHES = 2
# A watch that is cut after this long was cut for idling, as a load balancer does to a quiet one.
_IDLE_CUT_SECONDS = 30
# After delivering this many objects of a list, we let the probes and the Lease run.
OBJECTS_A_TURN = 1000


class State(enum.Enum):
    """What we know of whether the resource can be had. Any list that works leads to SERVED."""

    # Nothing says otherwise. The first list may still be to come, and requests may be failing.
    SERVED = enum.auto()
    # A custom resource was not found. The cache stays, since a server that starts says so too.
    NOT_FOUND = enum.auto()
    # After NOT_FOUND, discovery has confirmed that the CRD is gone, and so are its objects.
    CRD_GONE = enum.auto()
    # An optional resource isn't served. Its cache is dropped, and we go on without it.
    OPTIONAL_NOT_FOUND = enum.auto()
    # The same, for one that is forbidden or whose lists keep failing.
    OPTIONAL_REFUSED = enum.auto()


class Ledger(Protocol[T_contra]):
    """Is shown every object, also those that aren't cached. It drops those that a list lacks."""

    def note(self, item: T_contra, *, gone: bool) -> None: ...
    def begin_list(self) -> None: ...
    def end_list(self) -> None: ...


class StreamHost(Protocol[T]):
    """What a stream needs of the informer that it works for."""

    resource: Resource[T]
    if_missing: str
    ever_served: asyncio.Event
    before_event: list[Callable[[Object], None]]
    on_unreadable: Callable[[Identity], None]
    relists: Counter
    undecodables: Counter

    def is_taken(self, item: T) -> bool: ...
    def report(self, change: Change, item: T, now: datetime) -> None: ...
    def note_progress(self) -> None: ...
    def note_failure(self) -> None: ...
    def note_listed(self, intact: relist.Intact, *, shows_restore: bool) -> None: ...


class Stream(Generic[T]):
    """Lists, then watches from the list's version for as long as the server can resume."""

    def __init__(self, informer: StreamHost[T], source: ListWatch[T], namespace: str) -> None:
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
        self.unreadable: dict[str, Undecodable] = {}
        # A list has worked at least once.
        self.synced = False
        self.state = State.SERVED
        self.contact_at = self._clock()
        self._continuity = Continuity(self._clock)
        self._recovery = Recovery(
            self._clock, is_optional=bool(informer.if_missing), is_custom=resource.is_custom
        )
        self.error = ""
        # Where to resume from; None calls for a list.
        self._version: str | None = None
        # The resourceVersion up to which everything has been delivered.
        self.position = 0
        self._mute_watches = 0
        # When the stream last delivered, and when its connection was last known to be whole.
        self.delivered_at = LONG_AGO
        self.connected_until = LONG_AGO
        # The cluster's newest version, and when we asked for it.
        self._newest = (0, LONG_AGO)
        self._ledger: Ledger[T] | None = None

    @property
    def absent(self) -> bool:
        """The server has said that it doesn't serve the resource."""
        return self.state in (State.NOT_FOUND, State.CRD_GONE, State.OPTIONAL_NOT_FOUND)

    @property
    def gone(self) -> bool:
        return self.state is State.CRD_GONE

    @property
    def missing(self) -> bool:
        """The resource is optional, and we go on without it."""
        return self.state in (State.OPTIONAL_NOT_FOUND, State.OPTIONAL_REFUSED)

    @property
    def silent_seconds(self) -> float:
        return self._clock() - self.contact_at

    @property
    def is_in_doubt(self) -> bool:
        return self._continuity.is_in_doubt

    @property
    def has_missed_a_restore(self) -> bool:
        """Another stream has noticed a restore since this one last worked."""
        return self._source.restore_noticed_at > self._continuity.verified_at

    def has_delivered_all_before(self, moment: datetime) -> bool:
        ago = (utcnow() - moment).total_seconds()
        return self._continuity.is_complete_until(self._clock() - ago)

    async def was_undone(self, version: int, known_at: datetime) -> bool:
        """Say whether the cluster is now behind a version that it had reached by some time."""
        if version <= max(self.position, self._newest[0]) or not self.synced or self.missing:
            return False
        if self._newest[1] < known_at:
            await self._ask_newest()
        return 0 < self._newest[0] < version

    async def report_again(self) -> None:
        """List an uncached resource once more, for a handler that came after the first list."""
        while not self.missing:
            try:
                await self._source.list_all(self._take_page)
                return
            except KubeError:  # the stream's own requests meet the same error, and log it
                await asyncio.sleep(self._recovery.next_delay)

    async def run(self) -> None:
        self.contact_at = self._clock()
        while True:
            verb = "list"
            try:
                await self._list_if_needed()
                verb = "watch"
                await self._watch(self._version or "")
            except KubeError as error:
                await asyncio.sleep(await self._recover(error, verb))

    def keep(self, ledger: Ledger[T]) -> None:
        self._ledger = ledger
        self._source.on_list_begun = ledger.begin_list

    def make_urgent(self) -> None:
        self._source.is_urgent = True

    async def _recover(self, error: KubeError, verb: str) -> float:
        """Prepare the next try, and return how long to wait first."""
        name = self._informer.resource.name
        verbs = "verbs list and watch" if self._informer.if_missing else f"verb {verb}"
        complaint = explain(error, f"the {verbs} on {name}")
        remedy = self._recovery.remedy_for(error, verb, is_filled=self.synced and not self.missing)
        wait = self._recovery.note_failure(error, remedy)
        if remedy is not Remedy.RETRY:
            self._version = None
        match remedy:
            case Remedy.GIVE_UP:
                raise ReconcilerError(f"can't {verb} {name}: {error}")
            case Remedy.DO_WITHOUT:
                self._go_on_without(complaint, is_absent=error.code == 404)
            case Remedy.AWAIT_CRD:
                await self._note_absence()
            case Remedy.LIST_LATER | Remedy.RETRY:
                self._continuity.note_failure(error)
                if complaint != self.error:
                    self._log.warning(f"can't {verb}; will keep trying", error=complaint)
                self.error = complaint
                self._informer.note_failure()
        return wait

    def _go_on_without(self, complaint: str, *, is_absent: bool) -> None:
        """Drop what we have of an optional resource, since it would go stale unnoticed."""
        now = utcnow()
        dropped = self.cache.values()
        self.cache = {}
        if self._ledger:
            self._ledger.begin_list()
            self._ledger.end_list()
        self.position = 0
        self.contact_at = self._clock()
        self._continuity.note_listed(self.contact_at)
        if not self.missing:
            self.state = State.OPTIONAL_NOT_FOUND if is_absent else State.OPTIONAL_REFUSED
            report = self._log.info if is_absent else self._log.warning
            why = "it is not served" if is_absent else complaint
            report("going on without this resource", why=why, lost=self._informer.if_missing)
            self._informer.note_progress()
        for item in dropped:
            self._informer.report(Change.VANISHED, item, now)

    async def _note_absence(self) -> None:
        # A server that is starting may not know its CRDs yet, so the first 404 proves nothing.
        if self.state is State.NOT_FOUND:
            await self._check_whether_gone()
        if not self.cache:  # if it holds objects, we have yet to hear what became of them
            self.contact_at = self._clock()
            self.error = ""
        if self.state is State.CRD_GONE:
            self._continuity.note_listed(self.contact_at)
        if self.state is State.SERVED:
            self._log.info("not served; idle until its CRD is installed")
            self.state = State.NOT_FOUND
            self._informer.note_progress()

    async def _check_whether_gone(self) -> None:
        try:
            versions = await self._source.served_as()
        except KubeError as error:
            self.error = f"it is not found, and we can't ask why: {error}"
            return
        if versions:
            self.error = f"it is not found, though the server lists it in {', '.join(versions)}"
            return
        self.state = State.CRD_GONE
        self.position = 0
        await self._replace_cache((), "")
        self._informer.note_progress()

    async def _list_if_needed(self) -> None:
        """Make sure that the cache fits the version that we are about to watch from."""
        continuity = self._continuity
        if self.missing:  # if we may list but not watch, a list would only be dropped again
            await self._source.try_watching()
        if self._version is None or continuity.needs_proof:
            await self._list()
            return
        asked_at = self._clock()
        await self._ask_newest()
        continuity.note_answer(asked_at, self._source.woke_at)
        if 0 < self._newest[0] < self.position or continuity.check is Check.LIST:
            await self._list()
        elif continuity.check is Check.COMPARE:
            await self._compare(self._version)

    async def _ask_newest(self) -> None:
        asked_at = utcnow()
        self._newest = await self._source.newest_version(), asked_at

    async def _compare(self, version: str) -> None:
        """Compare the cache with the objects at our own version, so that no event is skipped."""
        try:
            items = await self._source.list_at(version, self._take_page)
        except ApiError as error:
            if not error.version_is_lost and error.code not in (400, 422):
                raise
            self._continuity.check = Check.CATCH_UP
            return
        if await self._replace_cache(items, version):
            self._informer.note_progress()

    async def _list(self) -> None:
        began = self._clock()
        items, version = await self._source.list_all(self._take_page)
        if self.synced:
            self._informer.relists.inc()
        await self._replace_cache(items, version)
        if not self.synced or self.state is not State.SERVED:
            self._log.info("watching", objects=len(self.cache))
        self.synced = True
        self.state = State.SERVED
        self._recovery.listed_at = self.contact_at = self._clock()
        self._continuity.note_listed(began)
        self._informer.note_progress()

    async def _replace_cache(self, items: Sequence[T | Undecodable], version: str) -> bool:
        """Report how a list differs from the cache, and return whether it does."""
        now = utcnow()
        if self._ledger:
            self._ledger.end_list()
        before = self.position
        after = Identity(resource_version=version).version
        self.cache, changes = relist.compare(self.cache, self.unreadable, items, version)
        is_proof = 0 < after < before or relist.rewrites_the_past(changes, before)
        # Objects that a restore took away look merely deleted, so another stream's notice counts.
        is_known = self.has_missed_a_restore
        restored = is_proof or (is_known and before > 0 and bool(changes))
        if is_proof and not is_known:
            self._source.note_restore()
        if restored:
            self._log.warning("the cluster has gone back in time, as after an etcd restore")
            self._newest = (0, LONG_AGO)
        for count, (change, item) in enumerate(changes, 1):
            self._deliver(change, item, now)
            if count % OBJECTS_A_TURN == 0 and not restored:
                await asyncio.sleep(0)
        self._version = version or None
        self.position = after
        self.delivered_at = self.connected_until = now
        self._continuity.note_verified()
        intact = relist.Intact(relist.intact_until(self.cache, changes), self.namespace)
        self._informer.note_listed(intact, shows_restore=restored)
        return bool(changes)

    def _take_page(self, page: Sequence[T | Undecodable]) -> Sequence[T | Undecodable]:
        """Return the objects that the list has to keep."""
        self._informer.ever_served.set()
        now = utcnow()
        for item in page:
            self._note_in_ledger(item, gone=False)
        items = list(filter(self._is_taken, page))
        if self._informer.resource.uncached:
            for item in items:
                self._apply_uncached(item, now)
            return ()
        if not self.synced:  # a later list may show a restore, so it is compared as a whole
            for item in items:
                if not isinstance(item, Undecodable):
                    self.cache[item.metadata.uid] = item
                    self._deliver(Change.SEEN, item, now)
        return items

    def _note_in_ledger(self, item: T | Undecodable, *, gone: bool) -> None:
        if self._ledger and not isinstance(item, Undecodable):
            self._ledger.note(item, gone=gone)

    def _is_taken(self, item: T | Undecodable) -> bool:
        if isinstance(item, Undecodable):
            return True
        if earlier := self.cache.get(item.metadata.uid):
            item.follow(earlier)
            return True
        return self._informer.is_taken(item)

    def _apply_uncached(self, item: T | Undecodable, now: datetime) -> None:
        if isinstance(item, Undecodable):
            self._informer.undecodables.inc()
        else:
            self._informer.report(Change.SEEN, item, now)

    async def _watch(self, version: str) -> None:
        began = self._clock()
        last_contact = self.contact_at
        accepted_at = 0.0
        check = self._continuity.check
        try:
            async with self._source.watch(version, WATCH_SECONDS_OF.get(check)) as batches:
                accepted_at = self._clock()
                if self._mute_watches < _MUTE_WATCHES:
                    self.contact_at = accepted_at
                async for lines in batches:
                    if check is not Check.TRY_WATCH:
                        await self._take_in(lines, accepted_at)
                    elif lines and self._source.decode(lines[0])[0] != "UNKNOWN":
                        break
                else:
                    if self._clock() - began < SHORTEST_WATCH_SECONDS and self._version == version:
                        raise UnreachableError("the watch closed at once")
        except KubeError as error:
            seconds = self._clock() - began
            quiet = self._version == version
            if seconds < SHORTEST_WATCH_SECONDS and quiet:
                self.contact_at = last_contact  # it was accepted, but we are no less deaf
            elif accepted_at:
                self._note_broken(isinstance(error, OverdueError), seconds, quiet)
            raise
        self._note_working(accepted_at)
        self._continuity.note_watch_ended(self._version == version)

    def _note_broken(self, overdue: bool, seconds: float, quiet: bool) -> None:
        if overdue:
            self._mute_watches += quiet
        else:
            if not self.is_in_doubt:
                self.connected_until = utcnow()
            self._continuity.note_watch_ended(quiet)
            if seconds >= _IDLE_CUT_SECONDS:
                self._mute_watches = 0
        if seconds >= _STEADY_WATCH_SECONDS:
            self._recovery.failures = 0

    async def _take_in(self, lines: list[bytes], accepted_at: float) -> None:
        now = utcnow()
        version = self._version
        for line in filter(None, lines):
            self._apply(*self._source.decode(line), now)
        if self._version != version:
            self.position = Identity(resource_version=self._version or "").version
            self._note_working(accepted_at)
        if len(lines) > 1:  # a full buffer never makes us wait, so offer a turn
            await asyncio.sleep(0)

    def _apply(self, kind: str, item: T | Undecodable, now: datetime) -> None:
        uid = item.metadata.uid
        if kind != "BOOKMARK":
            self._note_in_ledger(item, gone=kind == "DELETED")
        if not (self._is_taken(item) or uid in self.unreadable):
            kind = "BOOKMARK"
        for callback in self._informer.before_event:
            callback(item)
        if self._informer.resource.uncached:
            if kind not in ("DELETED", "BOOKMARK"):
                self._apply_uncached(item, now)
        elif kind == "DELETED":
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
        if not self._continuity.check:
            self.delivered_at = self.connected_until = utcnow()
        self.contact_at = self._clock()
        self._mute_watches = 0
        self._continuity.note_delivery(accepted_at)
        if self.error:
            self._log.info("the watch works again")
        self.error = ""
        self._recovery.failures = 0
