"""Judges saved objects and watch events through the same journals as `run`, with no cluster."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import msgspec

from reconciler.engine.core import Engine
from reconciler.kinds.notebook.tracker import NotebookTracker
from reconciler.model.objects import Change, Object
from reconciler.model.rows import Record
from reconciler.reading.views import failure_view, object_view, transition_view
from reconciler.runs.tracker import JobSetTracker
from reconciler.settings import Settings
from reconciler.util.decoding import UndecodableError, convert
from reconciler.util.documents import Document
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import parse_time

_EVENT_TYPES = {"ADDED": Change.SEEN, "MODIFIED": Change.SEEN, "DELETED": Change.DELETED}
_SUBJECTS = ("Notebook", "JobSet")


@dataclass(frozen=True)
class _Sighting:
    place: str
    kind: str
    value: dict[str, Any]
    # None for an object of a snapshot, which is judged once it is whole.
    change: Change | None = None
    time: datetime | None = None


@dataclass
class _Subject:
    kind: str
    engine: Engine[Any]
    transitions: list[Record[Any]] = field(default_factory=list)
    updated_at: datetime | None = None


def explain(
    documents: Iterable[Document], settings: Settings, now: datetime, at: datetime | None = None
) -> tuple[list[dict[str, Any]], datetime]:
    """Return each object's view row and history in order of first sight, and the end's time."""
    sightings = [sighting for document in documents for sighting in _sightings(document)]
    playback = _Playback(settings, pods_in_view=any(s.kind == "Pod" for s in sightings))
    clock = min(now, at or now)
    for sighting in sightings:
        clock = sighting.time or (clock if sighting.change else at or now)
        playback.take(sighting, clock)
    playback.finish(at or clock)
    return playback.report(), at or clock


class _Playback:
    def __init__(self, settings: Settings, pods_in_view: bool) -> None:
        self._cluster = settings.cluster_name
        self._engines: list[Engine[Any]] = [
            Engine(NotebookTracker(settings)),
            Engine(JobSetTracker(settings, pods_in_view=pods_in_view)),
        ]
        self._subjects: dict[str, _Subject] = {}
        self._snapshot: list[tuple[Engine[Any], Object]] = []
        self._rechecks: list[tuple[datetime, str]] = []

    def take(self, sighting: _Sighting, now: datetime) -> None:
        for engine in self._engines:
            if item := _decode(sighting, engine):
                if sighting.kind in _SUBJECTS:
                    self._subjects.setdefault(item.metadata.uid, _Subject(sighting.kind, engine))
                if sighting.change is None:
                    self._snapshot.append((engine, item))
                    continue
                self.finish(now)
                if uid := engine.observe(sighting.change, item, now):
                    self._judge(uid, now)

    def finish(self, now: datetime) -> None:
        """Let time pass until `now`, and judge the snapshot that has been gathered."""
        while self._rechecks and self._rechecks[0][0] <= now:
            due, uid = heapq.heappop(self._rechecks)
            self._judge(uid, due)
        # Owners first, as `run` lists them.
        snapshot = sorted(
            self._snapshot, key=lambda pair: pair[1].metadata.uid not in self._subjects
        )
        self._snapshot = []
        for touched in {engine.observe(Change.SEEN, item, now) for engine, item in snapshot}:
            if touched:
                self._judge(touched, now)

    def report(self) -> list[dict[str, Any]]:
        items = []
        for uid, subject in self._subjects.items():
            record = subject.engine.buffer.entries[uid].record
            names = {"cluster": self._cluster, "kind": subject.kind}
            item = names | object_view(subject.kind, record) | {"updated_at": subject.updated_at}
            item["transitions"] = [names | transition_view(step) for step in subject.transitions]
            if subject.kind == "JobSet":
                owner = {"cluster": self._cluster, "uid": uid}
                item["failures"] = [owner | failure_view(f) for f in record.row.failures]
            items.append(item)
        return items

    def _judge(self, uid: str, now: datetime) -> None:
        subject = self._subjects[uid]
        due = subject.engine.judge(uid, now)
        if due and due > now and (due, uid) not in self._rechecks:
            heapq.heappush(self._rechecks, (due, uid))
        buffer = subject.engine.buffer
        for write in buffer.batch(1):
            subject.transitions += write.transitions
            subject.updated_at = now
            buffer.committed(write)


def _sightings(document: Document) -> Iterator[_Sighting]:
    for value in document.value if isinstance(document.value, list) else [document.value]:
        yield from _unwrap(value, document.place)


def _unwrap(value: Any, place: str, kind: str = "") -> Iterator[_Sighting]:
    if not isinstance(value, dict):
        raise ReconcilerError(f"{place}: not a Kubernetes object; use kubectl get -o yaml or json")
    kind = str(value.get("kind") or kind)
    if not kind and "object" in value:
        time = parse_time(str(value.get("time")))
        if value.get("time") and not time:
            raise ReconcilerError(f"{place}: the time {value['time']!r:.80} is not RFC 3339")
        if str(value.get("type")) in ("BOOKMARK", "ERROR"):
            return
        if not (change := _EVENT_TYPES.get(str(value.get("type")))):
            raise ReconcilerError(f"{place}: the event's type is not ADDED, MODIFIED or DELETED")
        for inner in _unwrap(value["object"], place):
            yield _Sighting(place, inner.kind, inner.value, change, time)
    elif "items" in value and (kind.endswith("List") or not kind):
        if not isinstance(value["items"] or [], list):
            raise ReconcilerError(f"{place}: `items` is not a list")
        for number, item in enumerate(value["items"] or (), 1):
            yield from _unwrap(item, f"{place}, item {number}", kind.removesuffix("List"))
    elif kind:
        yield _Sighting(place, kind, value)
    else:
        raise ReconcilerError(f"{place}: not a Kubernetes object, as it has no `kind`")


def _decode(sighting: _Sighting, engine: Engine[Any]) -> Object | None:
    value = sighting.value
    group = str(value.get("apiVersion") or "").rpartition("/")[0]
    if (sighting.kind, group) == ("Event", "events.k8s.io"):
        renamed = {"involvedObject": "regarding", "message": "note"}
        renamed["lastTimestamp"] = "deprecatedLastTimestamp"
        value, group = value | {old: value.get(new) for old, new in renamed.items()}, ""
    for resource in engine.tracker.resources:
        if resource.kind == sighting.kind and (group == resource.group or not group):
            try:
                item: Object = convert(value, resource.shape)
            except UndecodableError as error:
                raise ReconcilerError(
                    f"{sighting.place}: a broken {sighting.kind}: {error}"
                ) from None
            meta = item.metadata
            if not meta.name and sighting.kind in _SUBJECTS:
                raise ReconcilerError(f"{sighting.place}: a {sighting.kind} has no metadata.name")
            # A manifest that was never applied has no UID.
            uid = meta.uid or f"{sighting.kind}/{meta.namespace}/{meta.name}"
            item.metadata = msgspec.structs.replace(meta, uid=uid)
            return item
    return None
