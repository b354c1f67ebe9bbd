"""Finds a run whose ranks all run, and have all stopped printing."""

from collections.abc import Callable
from datetime import datetime, timedelta

from reconciler.logs.parse.lines import last_stamp
from reconciler.model.log_requests import LogRequest
from reconciler.pods.model import Pod
from reconciler.runs.state.members import Placed
from reconciler.util.times import LONG_AGO

NO_PROGRESS = "NoProgress"

_SAMPLE = 8
# A run whose sample has more containers than this is not looked at.
_MOST_LOGS = 256
_SECOND_LOOK_AFTER = timedelta(minutes=3)
_SHORTEST_PAUSE = timedelta(seconds=1)
_LONGEST_PAUSE = timedelta(minutes=5)


class Silence:
    def __init__(self, silent_after: timedelta, ranks: Callable[[], list[Placed]]) -> None:
        """`ranks` gives the running pods, with rank 0 first."""
        # If the run is silent, this is the time of its last line.
        self.since: datetime | None = None
        self.look_at = LONG_AGO
        self._silent_after = silent_after
        self._ranks = ranks
        # Rank 0's logs are read first, and the others only if those are silent.
        self._first: list[LogRequest] = []
        self._others: list[LogRequest] = []
        self._due: list[LogRequest] = []
        self._awaited = 0
        self._last_line: datetime | None = None
        self._unreadable = False
        # The kubelet serves only a log's newest file, so a log that has just rotated is empty.
        self._has_printed: set[LogRequest] = set()
        self._empty_since: dict[LogRequest, datetime] = {}
        # Until this time, an empty log of the present look may only have rotated.
        self._in_doubt_until = LONG_AGO

    def start_over(self, since: datetime) -> None:
        """A pod has started, so the run can't have been silent for long."""
        if self.since and since > self.since:
            self.since = None
        self.look_at = max(self.look_at, since + self._silent_after)

    def next_requests(self, now: datetime) -> list[LogRequest]:
        if now >= self.look_at and not (self._awaited or self._due):
            self._begin_look(now)
        requests = self._due
        self._due = []
        self._awaited += len(requests)
        return requests

    def note_log(self, request: LogRequest, text: str | None, now: datetime) -> None:
        self._awaited -= 1
        if stamp := last_stamp(text or ""):
            self._has_printed.add(request)
            self._empty_since.pop(request, None)
            self._note_line(stamp)
        elif text is None or text.strip():
            self._unreadable = True
        else:
            self._note_empty(request, now)
        if not self._awaited:
            self._conclude(now)

    def _begin_look(self, now: datetime) -> None:
        self.look_at = now + self._silent_after
        pods = _sample(self._ranks())
        self._first = _requests_for(pods[:1])
        self._others = _requests_for(pods[1:])
        wanted = {*self._first, *self._others}
        if len(wanted) <= _MOST_LOGS:
            self._due = self._first
        self._has_printed &= wanted
        self._empty_since = {log: at for log, at in self._empty_since.items() if log in wanted}
        self._last_line = None
        self._unreadable = False
        self._in_doubt_until = LONG_AGO

    def _note_line(self, at: datetime) -> None:
        self._last_line = max(at, self._last_line or at)

    def _note_empty(self, request: LogRequest, now: datetime) -> None:
        since = self._empty_since.setdefault(request, now)
        if request in self._has_printed:  # it has rotated, which only writing brings about
            self._note_line(since)
            return
        # Other ranks often print nothing at all, so they get less time than rank 0 to show a line.
        wait = self._silent_after if request in self._first else self._pause(_SECOND_LOOK_AFTER)
        self._in_doubt_until = max(self._in_doubt_until, since + wait)

    def _conclude(self, now: datetime) -> None:
        """Where we can't tell, the verdict stays as it was."""
        last = self._last_line
        if last and now - last < self._silent_after:
            self.since = None
            self.look_at = min(last, now) + self._silent_after
        elif self._unreadable:
            self.look_at = now + self._pause(_LONGEST_PAUSE)
        elif self._others:
            self._due = self._others
            self._others = []
        elif last:
            if now >= self._in_doubt_until:
                self.since = last
            self.look_at = now + self._pause((now - last) / 30)

    def _pause(self, wanted: timedelta) -> timedelta:
        return max(_SHORTEST_PAUSE, min(wanted, _LONGEST_PAUSE, self._silent_after))


def _sample(ranks: list[Placed]) -> list[Pod]:
    """Choose rank 0, both ends of every group, and a few more. A launcher may print for all."""
    groups: dict[str, list[Pod]] = {}
    for pod, place in ranks:
        groups.setdefault(place.rank[0], []).append(pod)
    ends = [pod for group in groups.values() for pod in (group[0], group[-1])]
    step = max(1, len(ranks) // _SAMPLE)
    spread = [pod for pod, _ in ranks[:0:-step][:_SAMPLE]]
    return list({pod.metadata.uid: pod for pod in ends + spread}.values())


def _requests_for(pods: list[Pod]) -> list[LogRequest]:
    """Nothing says which container trains, so all of them have to be silent."""
    return [
        LogRequest(pod.metadata.namespace, pod.metadata.name, status.name, lines=1)
        for pod in pods
        for status in pod.status.container_statuses
    ]
