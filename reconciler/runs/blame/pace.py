"""How long a run may be silent, going by how it has printed so far."""

from datetime import datetime, timedelta
from itertools import pairwise

from reconciler.util.times import LONG_AGO

# This leaves room for a first checkpoint or evaluation, which no earlier pause foretells.
SHORTEST_LIMIT = timedelta(minutes=15)
_LIMIT_WITHOUT_PACE = timedelta(minutes=30)
_LONGEST_LIMIT = timedelta(hours=6)
_PAUSES_ALLOWED = 2
# The pace is known once the run has printed for this long, and we have seen this many pauses.
_KNOWN_AFTER = timedelta(minutes=45)
_KNOWN_PAUSES = 100


class Pace:
    """The pauses between the lines of one log."""

    def __init__(self) -> None:
        self._longest_pause = timedelta()
        self._pauses = 0
        self._last_line = LONG_AGO

    def note_lines(self, times: list[datetime]) -> None:
        """Take in the times of consecutive lines. Some of them may have been seen before."""
        pauses = [later - earlier for earlier, later in pairwise(times) if later > self._last_line]
        self._longest_pause = max([self._longest_pause, *pauses])
        self._pauses += len(pauses)
        self._last_line = max(self._last_line, times[-1])

    def limit(self, started_at: datetime | None) -> timedelta:
        has_run_long = started_at and self._last_line - started_at >= _KNOWN_AFTER
        is_known = has_run_long and self._pauses >= _KNOWN_PAUSES
        least = SHORTEST_LIMIT if is_known else _LIMIT_WITHOUT_PACE
        return min(max(least, _PAUSES_ALLOWED * self._longest_pause), _LONGEST_LIMIT)
