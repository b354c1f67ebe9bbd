"""Decides when a stream must list, although its watch can be resumed.

After etcd is restored from a snapshot, it hands out the same resourceVersions again for other
changes. A watch from one of them is accepted, and never mentions what it has skipped.
"""

import enum
import math
from collections.abc import Callable

from reconciler.kube.errors import KubeError, OverdueError

# No restore is over sooner than this, so a shorter gap in our sight can't hide one.
SHORTEST_RESTORE_SECONDS = 2
# A watch that has run for this long has delivered whatever came this long ago.
CATCH_UP_SECONDS = 10
# If this many watches in a row end without proving that we are up to date, a list proves it.
_FRUITLESS_WATCHES = 2


class Check(enum.Enum):
    """The next step in ruling out a restore."""

    # See whether the watch can be resumed, and take nothing from it. If it can't, we list anyway.
    TRY_WATCH = enum.auto()
    # List the objects as they were at our version.
    COMPARE = enum.auto()
    # That version has been compacted, so take what the watch still has, and then list the present.
    CATCH_UP = enum.auto()
    LIST = enum.auto()


WATCH_SECONDS_OF: dict[Check | None, int] = {Check.TRY_WATCH: 2, Check.CATCH_UP: 3}
_AFTER_A_WATCH = {Check.TRY_WATCH: Check.COMPARE, Check.CATCH_UP: Check.LIST}


class Continuity:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        # This is set when the server has been out of our sight for long enough to be restored.
        self.check: Check | None = None
        # At this time the cache was last known to belong to the history that the cluster has.
        self.verified_at = -math.inf
        # Every change before this time has been delivered. Mere contact doesn't prove that.
        self._complete_at = -math.inf
        # The latest time for which someone has asked whether that holds.
        self._asked_about = -math.inf
        self._answered_at = -math.inf
        self._failures = 0
        self._fruitless = 0

    @property
    def is_in_doubt(self) -> bool:
        """The stream is out of touch, and may yet find that the cluster has been restored."""
        return self.check is not None or self._failures > 0

    @property
    def needs_proof(self) -> bool:
        """A balancer that resets idle connections lets no quiet watch reach its clean end."""
        return self._fruitless >= _FRUITLESS_WATCHES

    def is_complete_until(self, moment: float) -> bool:
        self._asked_about = max(self._asked_about, moment)
        return self._complete_at > moment

    def note_listed(self, began: float) -> None:
        self._complete_at = began
        self._answered_at = self._clock()
        self._fruitless = 0
        self.note_verified()

    def note_verified(self) -> None:
        self.verified_at = self._clock()
        self.check = None
        self._failures = 0

    def note_delivery(self, accepted_at: float) -> None:
        if self.check:
            return
        self.note_verified()
        if self._clock() - accepted_at > CATCH_UP_SECONDS:
            self._complete_at = self._clock() - CATCH_UP_SECONDS

    def note_watch_ended(self, quiet: bool) -> None:
        self._failures = 0
        if self.check:
            self.check = _AFTER_A_WATCH.get(self.check, self.check)
            return
        is_wanted = self._asked_about >= self._complete_at
        self._fruitless = self._fruitless + 1 if is_wanted and quiet else 0

    def note_answer(self, asked_at: float, woke_at: float) -> None:
        """The server has answered, maybe slowly, or after this process was frozen."""
        now = self._clock()
        if now - asked_at > SHORTEST_RESTORE_SECONDS or woke_at > max(
            self._answered_at, now - CATCH_UP_SECONDS
        ):
            self.check = self.check or Check.TRY_WATCH
        self._answered_at = now

    def note_failure(self, error: KubeError) -> None:
        """One broken connection is no outage, and a server that throttles us is there."""
        if error.code != 429:
            self._failures += 1
        if self._failures > 1 or isinstance(error, OverdueError):
            self.check = self.check or Check.TRY_WATCH
