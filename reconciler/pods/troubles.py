"""What keeps a live pod from working. Notebooks and runs take their `cause` from here."""

from datetime import datetime, timedelta

from reconciler.model.objects import Condition, find
from reconciler.model.rows import Value
from reconciler.pods import diagnosis, events, starting
from reconciler.pods.crash_loops import find_crash_loop
from reconciler.pods.events import Report, Reports
from reconciler.pods.model import Pod
from reconciler.pods.problems import quote
from reconciler.util.text import plural
from reconciler.util.times import format_time

NODE_DOWN = "NodeNotReady"
TERMINATING = "StuckTerminating"
CRASH_LOOP = "CrashLooping"
NOT_READY = "NotReady"
NO_POD = "NoPod"
CANNOT_START = (starting.INVALID_IMAGE, *starting.CREATE_ERRORS, starting.PULL)

# These causes are part of every healthy stop and start, so they count only once they have lasted.
FIRST_READINESS = timedelta(seconds=30)
_SLOW_TEARDOWN = timedelta(minutes=1)


class Trouble(Value, frozen=True, kw_only=True):
    cause: str
    message: str
    # When it began, by the objects' own times.
    since: datetime
    # It is no trouble until it has lasted this long, and no more after `until`.
    delay: timedelta = timedelta()
    until: datetime | None = None
    # The Event behind it, which a restart may no longer find.
    report: Report | None = None

    def counts_from(self, stuck_after: timedelta) -> datetime:
        return self.since + min(self.delay, stuck_after)


def find_trouble(
    pod: Pod, reports: Reports, node_fault: Condition | None, now: datetime
) -> Trouble | None:
    if pod.deleting:
        return terminating(pod, node_fault)
    if pod.status.phase in ("Succeeded", "Failed") or (pod.ready and _is_calm(pod, node_fault)):
        return None
    return (
        node_down(pod, node_fault, now)
        or unscheduled(pod, now)
        or cannot_start(pod, reports, now)
        or cannot_set_up(pod, reports)
        or crash_loop(pod, reports, now)
        or not_ready(pod, reports)
    )


def terminating(pod: Pod, node_fault: Condition | None) -> Trouble | None:
    """A pod's `deletionTimestamp` is the time at which its grace ends."""
    if (due := pod.metadata.deletion_timestamp) is None:
        return None
    message = f"the pod should have ended by {format_time(due)} and is still terminating"
    if node_fault or _shows_lost_node(pod):
        message += f", as its node {pod.spec.node_name} is not ready"
    return Trouble(cause=TERMINATING, message=message, since=due, delay=_SLOW_TEARDOWN)


def node_down(pod: Pod, node_fault: Condition | None, now: datetime) -> Trouble | None:
    if node_fault:
        words, since = node_fault.message, node_fault.last_transition_time
    elif _shows_lost_node(pod):
        words, since = "it has stopped reporting", pod.unready_since
    else:
        return None
    message = quote(f"the pod's node {pod.spec.node_name} is not ready", words)
    return Trouble(cause=NODE_DOWN, message=message, since=since or now)


def unscheduled(pod: Pod, now: datetime) -> Trouble | None:
    if problem := starting.unschedulable(pod):
        since = problem.at or pod.metadata.creation_timestamp or now
        return Trouble(cause=problem.reason, message=problem.message, since=since)
    return None


def cannot_start(pod: Pod, reports: Reports, now: datetime) -> Trouble | None:
    if problem := starting.cannot_start(pod, pull_error(reports)):
        return Trouble(cause=problem.reason, message=problem.message, since=pod.changed_at or now)
    return None


def pull_error(reports: Reports) -> str:
    return reports[events.PULL_FAILED].words if events.PULL_FAILED in reports else ""


def cannot_set_up(pod: Pod | None, reports: Reports) -> Trouble | None:
    """Find a volume or a sandbox that failed, which only Events tell of."""
    if not reports or (pod and pod.has_run_a_container):
        return None
    failures = (events.MOUNT, events.ATTACH, events.SANDBOX)
    newest = events.latest(reports, *failures, events.MOUNT_TIMEOUT, events.PULLING, events.PULLED)
    # Images are pulled only once volumes and sandbox are ready, so a later pull shows they are.
    if newest is None or newest.topic in (events.PULLING, events.PULLED):
        return None
    report = events.latest(reports, *failures) or newest
    cause = report.topic if report.topic in failures else events.MOUNT
    # The pod has waited since it was scheduled, though the first Event may come minutes later.
    since = min(report.first_at, (pod and pod.changed_at) or report.first_at)
    return Trouble(cause=cause, message=report.words, since=since, report=report)


def crash_loop(pod: Pod, reports: Reports, now: datetime) -> Trouble | None:
    if (loop := find_crash_loop(pod)) is None:
        return None
    cause, message = CRASH_LOOP, f"container {loop.status.name} keeps crashing"
    if loop.last_exit:
        last = diagnosis.with_probe(diagnosis.exit_of(loop.status, loop.last_exit), reports)
        cause = events.PROBE_FAILED if last.cause == events.PROBE_FAILED else cause
        message = f"after {plural(loop.status.restart_count, 'restart')}, {last.message}"
    return Trouble(cause=cause, message=message, since=loop.since or now, until=loop.until)


def not_ready(pod: Pod, reports: Reports) -> Trouble | None:
    unready = find(pod.status.conditions, "Ready", "False")
    started_at = pod.running_since
    if unready is None or started_at is None or pod.status.phase != "Running":
        return None
    if not pod.unready_containers and unready.reason != "ReadinessGatesNotReady":
        return None  # a container has ended, which is no matter of readiness
    since = max(started_at, unready.last_transition_time or started_at)
    message = unreadiness(pod, events.latest(reports, events.UNREADY, events.PROBE_FAILED))
    return Trouble(cause=NOT_READY, message=message, since=since, delay=FIRST_READINESS)


def unreadiness(pod: Pod, report: Report | None) -> str:
    """Say which containers of a running pod are not ready, and what their probe found."""
    names = pod.unready_containers
    if not names:
        unready = find(pod.status.conditions, "Ready", "False")
        return quote("the pod runs but is not ready", unready.message if unready else "")
    subject = f"containers {', '.join(names)} are" if names[1:] else f"container {names[0]} is"
    return quote(f"{subject} running but not ready", report.words if report else "")


def _is_calm(pod: Pod, node_fault: Condition | None) -> bool:
    statuses = pod.status.init_container_statuses + pod.status.container_statuses
    return node_fault is None and all(status.restart_count < 2 for status in statuses)


def _shows_lost_node(pod: Pod) -> bool:
    """The node controller marks the pods of a silent node unready, and leaves their containers."""
    unready = find(pod.status.conditions, "Ready", "False")
    statuses = pod.status.container_statuses
    return (
        unready is not None
        and unready.reason in ("", "NodeNotReady")
        and bool(statuses)
        and all(status.ready for status in statuses)
    )
