"""Decides how a stream goes on after a list or a watch has failed."""

import asyncio
import math
from typing import TYPE_CHECKING, Any

from structlog.typing import FilteringBoundLogger

from reconciler.kube.continuity import Continuity
from reconciler.kube.errors import ApiError, KubeError, explain
from reconciler.kube.watch import ListWatch
from reconciler.model.objects import Change
from reconciler.util.backoff import Backoff
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import utcnow

if TYPE_CHECKING:
    from reconciler.kube.informer import Informer
    from reconciler.kube.stream import Stream

# These are client-go's timings.
BACKOFF = Backoff(first=0.8, longest=30)
# We ask for an absent resource often enough to start within 10 s of its CRD appearing.
ABSENT_POLL_SECONDS = 5
# A watch that ends sooner than this didn't work, whatever its status.
SHORTEST_WATCH_SECONDS = 1
# Whatever Retry-After asks for, we try again before we would count as deaf.
LONGEST_WAIT_SECONDS = 120
# After this many failed lists in a row, the start no longer waits for an optional resource.
_OPTIONAL_TRIES = 3


class Recovery:
    def __init__(
        self,
        stream: "Stream[Any]",
        informer: "Informer[Any]",
        source: ListWatch[Any],
        continuity: Continuity,
        log: FilteringBoundLogger,
    ) -> None:
        # This many requests have failed since a watch last worked.
        self.failures = 0
        self.listed_at = -math.inf
        self._stream = stream
        self._informer = informer
        self._source = source
        self._continuity = continuity
        self._log = log
        self._clock = asyncio.get_running_loop().time

    @property
    def next_delay(self) -> float:
        return BACKOFF.delay(self.failures)

    async def recover(self, error: KubeError, verb: str) -> float:
        """Prepare the stream's next try, and return how long to wait first."""
        stream, informer = self._stream, self._informer
        code = error.code if isinstance(error, ApiError) else 0
        verbs = "verbs list and watch" if informer.if_missing else f"verb {verb}"
        complaint = explain(error, f"the {verbs} on {informer.resource.name}")
        if informer.if_missing and self._can_do_without(code):
            return self._go_on_without(complaint, code)
        if code == 404 and informer.resource.is_custom:
            return await self._note_absence()
        if code == 400 and not stream.synced:
            raise ReconcilerError(f"can't {verb} {informer.resource.name}: {error}")
        if isinstance(error, ApiError) and error.version_is_lost and verb == "watch":
            stream.list_next()
            # That is ordinary after a quiet spell, but not straight after a list.
            if self._clock() - self.listed_at > SHORTEST_WATCH_SECONDS:
                return 0
        wait = self._count_failure()
        self._continuity.note_failure(error)
        if complaint != stream.error:
            self._log.warning(f"can't {verb}; will keep trying", error=complaint)
        stream.error = complaint
        informer.note_failure()
        return min(max(error.retry_after, wait), LONGEST_WAIT_SECONDS)

    def _count_failure(self) -> float:
        wait = self.next_delay
        self.failures += 1
        return wait

    def _can_do_without(self, code: int) -> bool:
        has_nothing = self._stream.missing or not self._stream.synced
        is_hopeless = code == 400 or self.failures + 1 >= _OPTIONAL_TRIES
        return code in (403, 404) or (has_nothing and is_hopeless)

    def _go_on_without(self, complaint: str, code: int) -> float:
        """Drop what we have of an optional resource, since it would go stale unnoticed."""
        stream, now, wait = self._stream, utcnow(), self._count_failure()
        dropped = stream.drop_cache()
        stream.contact_at = self._clock()
        self._continuity.note_listed(stream.contact_at)
        if not stream.missing:
            stream.missing, stream.absent = True, code == 404
            report = self._log.info if stream.absent else self._log.warning
            why = "it is not served" if stream.absent else complaint
            report("going on without this resource", why=why, lost=self._informer.if_missing)
            self._informer.note_progress()
        for item in dropped:
            self._informer.report(Change.VANISHED, item, now)
        return ABSENT_POLL_SECONDS if code == 404 else wait

    async def _note_absence(self) -> float:
        stream, self.failures = self._stream, 0
        stream.list_next()
        # A server that is starting may not know its CRDs yet, so the first 404 proves nothing.
        if stream.absent and not stream.gone:
            await self._check_whether_gone()
        if not stream.cache:  # if it holds objects, we have yet to hear what became of them
            stream.contact_at, stream.error = self._clock(), ""
        if stream.gone:
            self._continuity.note_listed(stream.contact_at)
        if not stream.absent:
            self._log.info("not served; idle until its CRD is installed")
            stream.absent = True
            self._informer.note_progress()
        return ABSENT_POLL_SECONDS

    async def _check_whether_gone(self) -> None:
        try:
            versions = await self._source.served_as()
        except KubeError as error:
            self._stream.error = f"it is not found, and we can't ask why: {error}"
            return
        if versions:
            listed = ", ".join(versions)
            self._stream.error = f"it is not found, though the server lists it in {listed}"
            return
        await self._stream.note_crd_gone()
        self._informer.note_progress()
