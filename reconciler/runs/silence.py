"""Finds a run whose ranks all run, and have all stopped printing."""

from collections.abc import Callable
from datetime import datetime, timedelta

from reconciler.logs.lines import last_stamp
from reconciler.model.log_requests import LogRequest
from reconciler.pods.model import Pod
from reconciler.runs.members import Placed
from reconciler.util.times import LONG_AGO

NO_PROGRESS = "NoProgress"

_SAMPLE, _CONTAINERS = 8, 4
_SHORTEST_PAUSE, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(minutes=5)


class Silence:
    def __init__(self, silent_after: timedelta, ranks: Callable[[], list[Placed]]) -> None:
        """`ranks` gives the running pods, with rank 0 first."""
        # If the run is silent, this is the time of its last line.
        self.since: datetime | None = None
        self.look_at = LONG_AGO
        self._silent_after = silent_after
        self._ranks = ranks
        self._due: list[Pod] = []
        self._others: list[Pod] = []
        self._awaited = 0
        self._last_line: datetime | None = None
        self._unreadable = False

    def start_over(self, since: datetime) -> None:
        """A pod has started, so the run can't have been silent for long."""
        if self.since and since > self.since:
            self.since = None
        self.look_at = max(self.look_at, since + self._silent_after)

    def next_requests(self, now: datetime) -> list[LogRequest]:
        if now >= self.look_at and not (self._awaited or self._due):
            self.look_at = now + self._silent_after
            pods = [pod for pod, _ in self._ranks()]
            step = max(1, len(pods) // _SAMPLE)
            self._due, self._others = pods[:1], pods[:0:-step][:_SAMPLE]
            self._last_line, self._unreadable = None, False
        due, self._due = self._due, []
        # Nothing says which container trains, so all of them have to be silent.
        requests = [
            LogRequest(pod.metadata.namespace, pod.metadata.name, status.name, lines=1)
            for pod in due
            for status in pod.status.container_statuses[:_CONTAINERS]
        ]
        self._awaited += len(requests)
        return requests

    def note_log(self, request: LogRequest, text: str | None, now: datetime) -> None:
        self._awaited -= 1
        stamp = last_stamp(text or "")
        self._unreadable |= text is None or (bool(text.strip()) and stamp is None)
        self._last_line = max(filter(None, (stamp, self._last_line)), default=None)
        if self._awaited:
            return
        last = self._last_line
        if last and now - last < self._silent_after:
            self.since, self.look_at = None, min(last, now) + self._silent_after
        elif self._unreadable:  # we can't tell, so the verdict stays as it was
            self.look_at = now + self._pause(_LONGEST_PAUSE)
        elif self._others:
            self._due, self._others = self._others, []
        elif last:
            self.since, self.look_at = last, now + self._pause((now - last) / 30)

    def _pause(self, wanted: timedelta) -> timedelta:
        return max(_SHORTEST_PAUSE, min(wanted, _LONGEST_PAUSE, self._silent_after))
