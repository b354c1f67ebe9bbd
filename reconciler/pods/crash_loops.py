"""Whether a container keeps failing, and since when."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta

from reconciler.model.rows import Value
from reconciler.pods import diagnosis, events
from reconciler.pods.model import ContainerStatus, Pod, Terminated
from reconciler.util.times import LONG_AGO

# The kubelet waits these many seconds before each restart, and 300 before each one after them.
_BACKOFFS = (0, 10, 20, 40, 80, 160)
_LONGEST_BACKOFF = 300
_BACKOFF = re.compile(r"back-off (?:(\d)m)?(\d\d?)s")
# The kubelet forgets a container's failures once it has run for this long.
HEALTHY_RUN = timedelta(minutes=10)
_SHORTEST_RECOVERY = timedelta(minutes=1)


class CrashLoop(Value, frozen=True):
    status: ContainerStatus
    last_exit: Terminated | None
    since: datetime | None
    # The container runs just now. If it still does at this time, it has recovered.
    until: datetime | None = None


def find_crash_loop(pod: Pod) -> CrashLoop | None:
    """Find a container that has failed at least twice in a row, and is restarted in place."""
    if pod.status.phase in ("Succeeded", "Failed"):
        return None
    loops = (_loop_of(pod, status) for status in diagnosis.relevant_statuses(pod))
    return min(filter(None, loops), key=lambda loop: loop.until is not None, default=None)


def patience_after(last_run: timedelta) -> timedelta:
    """Return how long something that crashed after `last_run` must run to count as recovered."""
    return min(HEALTHY_RUN, max(_SHORTEST_RECOVERY, 2 * last_run))


def long_runs(pod: Pod) -> Iterator[events.EventReport]:
    """Yield the end of each long run. No crash loop goes back further, whatever the count says."""
    for status in pod.status.init_container_statuses + pod.status.container_statuses:
        end = status.last_state.terminated
        if end and (at := end.finished_at) and _ran_for(end) >= HEALTHY_RUN:
            yield events.EventReport(events.LONG_RUN, "", at, at, container=status.name)


def _loop_of(pod: Pod, status: ContainerStatus) -> CrashLoop | None:
    state = status.state
    last = status.last_state.terminated
    if state.waiting and state.waiting.reason == "CrashLoopBackOff":
        failures = _failures_behind(state.waiting.message) or status.restart_count + 1
        return CrashLoop(status, last, _began(pod, last, failures)) if failures > 1 else None
    if last is None:
        return _loop_without_last_exit(pod, status)
    # A container that exits 0 is restarted too, in a notebook. An init container is meant to exit
    # 0, and runs again whenever the pod gets a new sandbox.
    completed = last.reason == "Completed" and status in pod.status.container_statuses
    if not (diagnosis.is_crash(last) or completed):
        return None
    if end := state.terminated:
        failed = diagnosis.is_crash(end) or (end.exit_code == last.exit_code == 0)
        if not failed or _ran_for(end) >= HEALTHY_RUN:
            return None
        return CrashLoop(status, end, _began(pod, end, status.restart_count + 1))
    if status.restart_count < 2 or _ran_for(last) >= HEALTHY_RUN:
        return None
    since = _began(pod, last, status.restart_count)
    if not (started_at := state.running and state.running.started_at):
        return CrashLoop(status, last, since)
    return CrashLoop(status, last, since, started_at + patience_after(_ran_for(last)))


def _loop_without_last_exit(pod: Pod, status: ContainerStatus) -> CrashLoop | None:
    """The kubelet forgets a container's last exit when it collects the dead container."""
    end = status.state.terminated
    running = status.state.running
    restarts = status.restart_count
    if restarts and end and diagnosis.is_crash(end) and _ran_for(end) < HEALTHY_RUN:
        return CrashLoop(status, end, _began(pod, end, restarts + 1))
    if restarts >= 2 and running and running.started_at:
        return CrashLoop(status, None, running.started_at, running.started_at + _SHORTEST_RECOVERY)
    return None


def _failures_behind(backoff_message: str) -> int | None:
    """The length of a back-off tells how many failures in a row led to it, up to the longest."""
    found = _BACKOFF.search(backoff_message)
    seconds = 60 * int(found[1] or 0) + int(found[2]) if found else None
    return _BACKOFFS.index(seconds) + 1 if seconds in _BACKOFFS[1:] and seconds else None


def _began(pod: Pod, newest: Terminated | None, failures: int) -> datetime | None:
    """A pod shows only its last exits, so we work back to the first through the back-offs."""
    if newest is None or newest.finished_at is None:
        return pod.unready_since
    restarts = min(max(0, failures - 1), 10_000)
    waits = sum(_BACKOFFS[:restarts]) + _LONGEST_BACKOFF * max(0, restarts - len(_BACKOFFS))
    took = timedelta(seconds=waits) + restarts * min(_ran_for(newest), HEALTHY_RUN)
    began = max(newest.finished_at - took, pod.metadata.creation_timestamp or LONG_AGO)
    return min(began, pod.unready_since or began)


def _ran_for(end: Terminated) -> timedelta:
    return end.finished_at - end.started_at if end.finished_at and end.started_at else timedelta()
