"""Decides how a stream goes on after a list or a watch has failed. The stream then does it."""

import enum
import math
from collections.abc import Callable

from reconciler.kube.errors import ApiError, KubeError
from reconciler.util.backoff import Backoff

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


class Remedy(enum.Enum):
    # The resource is optional, and can't be had.
    DO_WITHOUT = enum.auto()
    # The resource is a custom one, and isn't served.
    AWAIT_CRD = enum.auto()
    # The server refuses our very first request as malformed, so it always will.
    GIVE_UP = enum.auto()
    # Our version is lost, which is ordinary after a quiet spell.
    LIST_AT_ONCE = enum.auto()
    # Our version is lost straight after a list, which counts as a failure.
    LIST_LATER = enum.auto()
    # Try again from where we were.
    RETRY = enum.auto()


class Recovery:
    def __init__(self, clock: Callable[[], float], *, is_optional: bool, is_custom: bool) -> None:
        # This many requests have failed since a watch last worked.
        self.failures = 0
        self.listed_at = -math.inf
        self._clock = clock
        self._is_optional = is_optional
        self._is_custom = is_custom

    @property
    def next_delay(self) -> float:
        return BACKOFF.delay(self.failures)

    def remedy_for(self, error: KubeError, verb: str, *, is_filled: bool) -> Remedy:
        """`is_filled` says that a list has filled the cache, and it hasn't been dropped since."""
        is_hopeless = error.code == 400 or self.failures + 1 >= _OPTIONAL_TRIES
        if self._is_optional and (error.code in (403, 404) or (is_hopeless and not is_filled)):
            return Remedy.DO_WITHOUT
        if error.code == 404 and self._is_custom:
            return Remedy.AWAIT_CRD
        if error.code == 400 and not is_filled:
            return Remedy.GIVE_UP
        if isinstance(error, ApiError) and error.version_is_lost and verb == "watch":
            has_just_listed = self._clock() - self.listed_at <= SHORTEST_WATCH_SECONDS
            return Remedy.LIST_LATER if has_just_listed else Remedy.LIST_AT_ONCE
        return Remedy.RETRY

    def note_failure(self, error: KubeError, remedy: Remedy) -> float:
        """Return how long to wait before the next try."""
        if remedy is Remedy.LIST_AT_ONCE:
            return 0
        if remedy is Remedy.AWAIT_CRD:
            self.failures = 0
            return ABSENT_POLL_SECONDS
        wait = self.next_delay
        self.failures += 1
        if remedy is Remedy.DO_WITHOUT:
            return ABSENT_POLL_SECONDS if error.code == 404 else wait
        return min(max(error.retry_after, wait), LONGEST_WAIT_SECONDS)
