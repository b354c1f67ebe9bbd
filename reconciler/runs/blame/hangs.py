"""Finds a run whose ranks all run, and have all stopped printing."""

import re
from collections.abc import Callable
from datetime import datetime, timedelta

from msgspec.structs import replace

from reconciler.logs.parse import lines
from reconciler.model.log_requests import LogRequest
from reconciler.pods.model import Pod
from reconciler.runs.blame.pace import SHORTEST_LIMIT, Pace
from reconciler.runs.members import Placed
from reconciler.util.times import LONG_AGO

_SAMPLE = 8
_LINES_FOR_PACE = 300
# A run whose sample has more containers than this is not looked at.
_MOST_LOGS = 256
# Meshes, secret stores and storage drivers add these containers, which print whatever a run does.
_INJECTED = re.compile(
    r"istio-proxy|linkerd-proxy|envoy(?:-sidecar)?|consul-dataplane|kuma-sidecar|daprd"
    r"|vault-agent|cloud-?sql-proxy|gke-gcsfuse-sidecar|tcpx?o?-daemon|otc-container"
)
_SECOND_LOOK_AFTER = timedelta(minutes=3)
_SHORTEST_PAUSE = timedelta(seconds=1)
_LONGEST_PAUSE = timedelta(minutes=5)


class Silence:
    def __init__(self, silent_after: timedelta | None, ranks: Callable[[], list[Placed]]) -> None:
        """`ranks` gives the running pods, with rank 0 first. With no limit, the pace sets one."""
        # If the run is silent, this is the time of its last line.
        self.since: datetime | None = None
        self.look_at = LONG_AGO
        self._fixed_limit = silent_after
        self._lines = 1 if silent_after else _LINES_FOR_PACE
        self._started_at: datetime | None = None
        self._paces: dict[LogRequest, Pace] = {}
        # This is the pace of the log that had the latest line.
        self._pace = Pace()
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

    @property
    def _silent_after(self) -> timedelta:
        return self._fixed_limit or self._pace.limit(self._started_at)

    def start_over(self, since: datetime) -> None:
        """A pod has started, so the run can't have been silent for long."""
        if self.since and since > self.since:
            self.since = None
        self.look_at = max(self.look_at, since + (self._fixed_limit or SHORTEST_LIMIT))
        self._started_at = max(since, self._started_at or since)

    def next_requests(self, now: datetime) -> list[LogRequest]:
        if now >= self.look_at and not (self._awaited or self._due):
            self._begin_look(now)
        requests = self._due
        self._due = []
        self._awaited += len(requests)
        return requests

    def note_log(self, request: LogRequest, text: str | None, now: datetime) -> None:
        self._awaited -= 1
        if text and request.lines > 1 and _ends_in_a_bar(text):
            # A progress bar's line has the time of its first part. Asked for one line, the kubelet
            # gives the last part, with that part's time.
            self._due.append(replace(request, lines=1))
        request = replace(request, lines=self._lines)
        if stamps := lines.stamps_in(text or ""):
            pace = self._paces.setdefault(request, Pace())
            pace.note_lines(stamps)
            if stamps[-1] >= (self._last_line or LONG_AGO):
                self._pace = pace
            self._has_printed.add(request)
            self._empty_since.pop(request, None)
            self._note_line(stamps[-1])
        elif text is None or text.strip():
            self._unreadable = True
        else:
            self._note_empty(request, now)
        if not (self._awaited or self._due):
            self._conclude(now)

    def _begin_look(self, now: datetime) -> None:
        self.look_at = now + self._silent_after
        pods = _sample(self._ranks())
        self._first = _requests_for(pods[:1], self._lines)
        self._others = _requests_for(pods[1:], self._lines)
        wanted = {*self._first, *self._others}
        if len(wanted) <= _MOST_LOGS:
            self._due = list(self._first)
        self._has_printed &= wanted
        self._paces = {log: pace for log, pace in self._paces.items() if log in wanted}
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
            # By the next look the pace may be known, and allow less than it does now.
            soonest = min(last, now) + (self._fixed_limit or SHORTEST_LIMIT)
            self.look_at = (
                soonest if soonest > now else min(last + self._silent_after, now + SHORTEST_LIMIT)
            )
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


def _ends_in_a_bar(text: str) -> bool:
    last_line = text.rstrip("\r\n").rpartition("\n")[2]
    return "\r" in last_line or not text.endswith("\n")


def _sample(ranks: list[Placed]) -> list[Pod]:
    """Choose rank 0, both ends of every group, and a few more. A launcher may print for all."""
    groups: dict[str, list[Pod]] = {}
    for pod, place in ranks:
        groups.setdefault(place.rank[0], []).append(pod)
    ends = [pod for group in groups.values() for pod in (group[0], group[-1])]
    step = max(1, len(ranks) // _SAMPLE)
    spread = [pod for pod, _ in ranks[:0:-step][:_SAMPLE]]
    return list({pod.metadata.uid: pod for pod in ends + spread}.values())


def _requests_for(pods: list[Pod], lines: int) -> list[LogRequest]:
    """A container may print for another, so all that aren't the platform's have to be silent."""
    return [
        LogRequest(
            pod.metadata.namespace, pod.metadata.name, status.name, lines=lines, for_times=True
        )
        for pod in pods
        for status in pod.status.container_statuses
        if not _INJECTED.fullmatch(status.name) or len(pod.status.container_statuses) == 1
    ]
