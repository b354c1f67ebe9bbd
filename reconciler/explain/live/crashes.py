"""Tells which pods had crashed, from Events, where a run's end has deleted them all."""

import re
from collections.abc import Iterable, Iterator
from datetime import timedelta

from reconciler.explain.raw_objects import RawObject, decode
from reconciler.model.kinds import ViewRow, Watch
from reconciler.model.objects import Resource
from reconciler.pods.events import Event
from reconciler.pods.problems import quote
from reconciler.pods.termination_messages import gist_of
from reconciler.runs.batch_jobs import BACKOFF_LIMIT
from reconciler.util.text import storable
from reconciler.util.times import LONG_AGO

# These are too many to watch, so they are listed only when a run needs them.
BACK_OFFS = Watch(
    "back-offs",
    Resource("v1", "Event", "events", Event, field_selector="reason=BackOff"),
    if_missing="which pods had crashed",
)
# Kubeflow's operator copies a container's exit into an Event on the job.
_EXIT = re.compile(
    r"Error pod (\S+) container (\S+) exitCode: ([1-9]\d*) terminated message: ?(.*)", re.DOTALL
)
_BACK_OFF = "Back-off restarting failed container"
# The kubelet waits for up to five minutes before the restart that reaches the limit.
_LATELY = timedelta(minutes=10)
_MOST_NAMED = 3


def lost_its_culprit(item: ViewRow) -> bool:
    failures = item.get("failures")
    return item["reason"] == BACKOFF_LIMIT and bool(failures and not failures[-1]["pod"])


def add_last_crashes(items: list[ViewRow], raw_objects: Iterable[RawObject]) -> None:
    """Events don't tell a culprit from its victims, so they only add to the message."""
    decoded = (decode(s, Event, must_be_named=False) for s in raw_objects if s.kind == "Event")
    events = [each for each in decoded if isinstance(each, Event)]
    events = [each for each in events if each.message.startswith(("Error pod ", _BACK_OFF))]
    events.sort(key=lambda event: event.at or LONG_AGO)
    for item in items:
        crashes = dict(_crashes(item, events))
        names = sorted(crashes)
        if len(names) == 1:
            what = f"pod {names[0]} had crashed{crashes[names[0]]}"
        else:
            more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
            what = f"these pods had crashed: {', '.join(names[:_MOST_NAMED])}{more}"
        if names:
            item["message"] = storable(f"{item['message']}; Events tell that {what}")


def _crashes(item: ViewRow, events: list[Event]) -> Iterator[tuple[str, str]]:
    """Yield each pod's name, and how it ended if that is known."""
    failure = item["failures"][-1]
    # A Job names its pods after itself, and a JobSet names its Jobs after their place in it.
    parts = item["name"], failure["replicated_job"], failure["job_index"]
    job = "-".join(str(part) for part in parts if part is not None)
    of_the_job = re.compile(rf"{re.escape(job)}-(\d+-)?[a-z0-9]{{5}}")
    since = max(item["created_at"], failure["failed_at"] - _LATELY)
    for event in events:
        subject = event.involved_object
        if (event.at or LONG_AGO) < since:
            continue
        if subject.uid == item["uid"] and (found := _EXIT.fullmatch(event.message)):
            pod, container, code, words = found.groups()
            yield pod, quote(f": container {container} exited with code {code}", gist_of(words))
        elif event.message.startswith(_BACK_OFF) and of_the_job.fullmatch(subject.name):
            yield subject.name, ""
