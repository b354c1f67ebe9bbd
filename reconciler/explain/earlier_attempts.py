"""Recovers a run's earlier attempts from its Events, once their pods and Jobs are gone."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from reconciler.explain.sightings import Sighting, decode
from reconciler.model.kinds import ViewRow
from reconciler.model.rows import Failure
from reconciler.pods.events import Event
from reconciler.pods.problems import SYSTEM, USER
from reconciler.reading.views import failure_view
from reconciler.util.times import LONG_AGO

# This is the Event that `reconciler run` posts, if it watches the cluster.
_OUR_RESTART = re.compile(
    r"restarting \(attempt (?P<attempt>\d{1,9})\): (?P<group>[^\s/]+)/(?P<job>\d{1,9})"
    r"(?:/(?P<index>\d{1,9}))? \(pod (?P<pod>\S+)(?: on (?P<node>\S+))?\) failed: (?P<message>.*)",
    re.DOTALL,
)
_EXIT_CODE = re.compile(r"with code (\d{1,3})")
# The Event has only our message, so these words of it give the reason and whose fault it was.
_REASONS = {
    "(OOMKilled)": ("OOMKilled", USER),
    "the pod was preempted": ("Preempted", SYSTEM),
    "the pod was evicted": ("Evicted", SYSTEM),
    "its node": ("HostMaintenance", SYSTEM),
    "its deadline": ("DeadlineExceeded", USER),
}
# An Event's count is anyone's to write.
_MOST_REPEATS = 1000


def add_earlier_attempts(items: list[ViewRow], sightings: Iterable[Sighting]) -> None:
    restarted = [item for item in items if item.get("attempt")]
    events: dict[str, list[Event]] = defaultdict(list)
    for sighting in sightings if restarted else ():
        if sighting.kind == "Event" and str(sighting.value.get("reason")).startswith("Restart"):
            event = decode(sighting, Event, must_be_named=False)
            assert isinstance(event, Event)
            events[event.involved_object.uid].append(event)
    for item in restarted:
        told = events[item["uid"]]
        found = (*_told_by_the_run(told, item["attempt"]), *filter(None, map(_told_by_us, told)))
        owner = {"cluster": item["cluster"], "uid": item["uid"]}
        rows = {
            f.attempt: owner | failure_view(f) for f in found if 0 <= f.attempt < item["attempt"]
        }
        for seen in item["failures"]:
            if seen["pod"] or not rows.get(seen["attempt"], {}).get("pod"):
                rows[seen["attempt"]] = seen
        item["failures"] = [rows[attempt] for attempt in sorted(rows)]


def _told_by_the_run(events: list[Event], attempt: int) -> Iterator[Failure]:
    """The run's Events have no numbers, so we count back from the present attempt."""
    restarts = [event for event in events if event.reason.startswith("RestartJobSet")]
    for event in sorted(restarts, key=lambda each: each.at or LONG_AGO, reverse=True):
        for _ in range(min(max(1, event.count), _MOST_REPEATS)):
            attempt -= 1
            yield Failure(
                attempt=attempt,
                reason="FailedJobs",
                message=event.message,
                error_kind=USER,
                failed_at=event.at or LONG_AGO,
            )


def _told_by_us(event: Event) -> Failure | None:
    if not (found := _OUR_RESTART.fullmatch(event.message)):
        return None
    message = found["message"]
    ours, code = message.partition(": ")[0], _EXIT_CODE.search(message)
    reason, whose = next((v for k, v in _REASONS.items() if k in ours), ("ContainerFailed", USER))
    return Failure(
        attempt=int(found["attempt"]) - 1,
        pod=found["pod"],
        replicated_job=found["group"],
        job_index=int(found["job"]),
        completion_index=int(found["index"]) if found["index"] else None,
        node=found["node"],
        exit_code=int(code[1]) if code else None,
        reason=reason,
        message=message,
        error_kind=whose,
        failed_at=event.at or LONG_AGO,
    )
