"""Sorts Notebooks, Pods and Events into evidence, and turns verdicts into rows."""

from collections.abc import Hashable, Iterable, Mapping
from datetime import datetime

import msgspec

from reconciler.kinds.notebook import rules
from reconciler.kinds.notebook.evidence import TELLING_EVENTS, Evidence
from reconciler.kinds.notebook.model import ID_LABEL, Details, Event, Notebook, NotebookPod
from reconciler.model.kinds import IsVisible, Judgement, Watch
from reconciler.model.objects import LabelledObject, Object, Resource
from reconciler.model.rows import DELETED, UNWATCHED, VANISHED, Row
from reconciler.pods.model import Pod
from reconciler.settings import Settings
from reconciler.util.text import NAME_LIMIT, storable
from reconciler.util.times import LONG_AGO

_Place = tuple[str, str]  # a namespace, and a Notebook's name

_ENDINGS = {
    DELETED: "the notebook was deleted",
    VANISHED: "the notebook was deleted while nobody watched",
    UNWATCHED: "the notebook is no longer watched",
}


WATCHES = (
    Watch("notebooks", Resource("kubeflow.org/v1", "Notebook", "notebooks", Notebook)),
    Watch("pods", Resource("v1", "Pod", "pods", NotebookPod, "notebook-name")),
    Watch(
        "events",
        Resource("v1", "Event", "events", Event, field_selector="involvedObject.kind=Notebook"),
    ),
)


class NotebookTracker:
    def __init__(self, settings: Settings, is_visible: IsVisible) -> None:
        self._settings = settings
        self._evidence: dict[str, Evidence] = {}
        # Pods name their Notebook but don't carry its UID, and may be seen before it.
        self._live: dict[_Place, Evidence] = {}
        self._pods: dict[_Place, tuple[Pod, ...]] = {}
        # Pods that outlived their Notebook, and must not count for the next of that name.
        self._leftovers: set[str] = set()
        # Events whose Notebook we haven't seen wait here, by its UID and then by their own.
        self._early: dict[str, dict[str, Event]] = {}

    def admits(self, subject: LabelledObject) -> bool:
        owner = self._settings.owner_uid
        return not owner or any(ref.uid == owner for ref in subject.metadata.owner_references)

    def observe(self, watch: str, item: Object, gone: bool, now: datetime) -> Iterable[str]:
        evidence = None
        if isinstance(item, Notebook):
            evidence = self._observe_notebook(item, gone, now)
        elif isinstance(item, NotebookPod):
            evidence = self._observe_pod(item, gone, now)
        elif isinstance(item, Event) and item.reason in TELLING_EVENTS:
            evidence = self._observe_event(item, gone, now)
        if evidence is None:
            return ()
        evidence.note_progress(now)
        return (evidence.notebook.metadata.uid,)

    def early_versions(self, uid: str) -> Mapping[str, int]:
        evidence = self._evidence[uid]
        events = (report.order for report in (evidence.reports or {}).values())
        pod = evidence.pod.metadata.version if evidence.pod else 0
        return {"pods": pod, "events": max(events, default=0)}

    def restore(self, row: Row[Details], now: datetime) -> None:
        self._evidence[row.uid].restore(row, now)

    def judge(self, uid: str, previous: Row[Details] | None, now: datetime) -> Judgement[Details]:
        evidence = self._evidence[uid]
        verdict = rules.judge(evidence, previous, now)
        notebook = evidence.notebook
        meta, template = notebook.metadata, notebook.spec.template.spec
        failure_reason, failure_at = _last_failure(evidence, verdict, previous, now)
        creator = meta.annotation_or_label(self._settings.user_key)
        row = Row(
            uid=uid,
            namespace=meta.namespace,
            name=meta.name,
            labels=meta.labels,
            created_by=creator and storable(creator, NAME_LIMIT),
            image=storable(template.image_of(meta.name), NAME_LIMIT) or None,
            gpus=template.gpus,
            phase=verdict.phase,
            reason=verdict.reason,
            message=storable(verdict.message),
            last_failure_reason=failure_reason,
            last_failure_at=failure_at,
            created_at=meta.creation_timestamp or (previous.created_at if previous else now),
            details=_details(evidence, verdict, previous, now),
        )
        return Judgement(row, verdict.began, verdict.recheck_at)

    def close(self, row: Row[Details], reason: str, at: datetime) -> Row[Details]:
        return msgspec.structs.replace(
            row,
            phase="deleted",
            reason=reason,
            message=_ENDINGS[reason],
            final=reason != UNWATCHED,
            deleted_at=at,
            details=Details(claimed_at=row.details.claimed_at),
        )

    def forget(self, uid: str) -> None:
        del self._evidence[uid]

    def expire(self, now: datetime) -> None:
        """Early Pods and Events are dropped when the cluster drops them."""

    def tally(self, row: Row[Details]) -> tuple[Hashable, ...]:
        return row.namespace, row.phase

    def _observe_notebook(self, notebook: Notebook, gone: bool, now: datetime) -> Evidence:
        meta = notebook.metadata
        place = (meta.namespace, meta.name)
        if evidence := self._evidence.get(meta.uid):
            evidence.note_notebook(notebook, now)
        else:
            evidence = Evidence(notebook, now, starting_since=meta.creation_timestamp)
            self._evidence[meta.uid] = evidence
            for event in self._early.pop(meta.uid, {}).values():
                self._observe_event(event, False, now)
        if gone:
            if self._live.get(place) is evidence:
                del self._live[place]
                self._leftovers.update(pod.metadata.uid for pod in self._pods.get(place, ()))
        elif self._live.get(place) is not evidence:
            self._live[place] = evidence
            self._attach(evidence, place, now)
        return evidence

    def _observe_pod(self, pod: NotebookPod, gone: bool, now: datetime) -> Evidence | None:
        meta = pod.metadata
        place = (meta.namespace, meta.labels.notebook_name)
        others = tuple(p for p in self._pods.pop(place, ()) if p.metadata.uid != meta.uid)
        if not gone:
            self._pods[place] = (*others, pod)
        else:
            self._leftovers.discard(meta.uid)
            if others:
                self._pods[place] = others
        if evidence := self._live.get(place):
            self._attach(evidence, place, now, last_state=pod)
        return evidence

    def _attach(
        self, evidence: Evidence, place: _Place, now: datetime, last_state: Pod | None = None
    ) -> None:
        """Choose the pod: the StatefulSet's own before a debugging copy, then the newest."""
        born = evidence.notebook.metadata.creation_timestamp or LONG_AGO
        current = evidence.pod

        def is_ours(pod: Pod) -> bool:
            meta = pod.metadata
            if (meta.creation_timestamp or born) >= born:
                return True
            if current and current.metadata.uid == meta.uid:
                return True
            return not pod.deleting and meta.uid not in self._leftovers

        def rank(pod: Pod) -> tuple[bool, datetime]:
            meta = pod.metadata
            return meta.name == f"{place[1]}-0", meta.creation_timestamp or LONG_AGO

        if pod := max(filter(is_ours, reversed(self._pods.get(place, ()))), key=rank, default=None):
            evidence.note_pod(pod, now)
        elif current:
            evidence.note_pod_removed(last_state or current, now)

    def _observe_event(self, event: Event, gone: bool, now: datetime) -> Evidence | None:
        uid = event.involved_object.uid
        evidence = self._evidence.get(uid)
        if evidence is None:
            early = self._early.setdefault(uid, {})
            early[event.metadata.uid] = event
            if gone:
                del early[event.metadata.uid]
                if not early:
                    del self._early[uid]
        elif not gone and event.metadata.namespace == evidence.notebook.metadata.namespace:
            evidence.note_event(event, now)
            return evidence
        return None


def _last_failure(
    evidence: Evidence, verdict: rules.Verdict, previous: Row[Details] | None, now: datetime
) -> tuple[str | None, datetime | None]:
    known = (previous.last_failure_reason, previous.last_failure_at) if previous else (None, None)
    crash = evidence.last_crash
    if crash and crash.at and crash.at > (known[1] or LONG_AGO):
        known = crash.reason, crash.at
    if verdict.phase != "failed":
        return known
    if previous and (previous.phase, previous.reason, known[0]) == (
        "failed",
        *[verdict.reason] * 2,
    ):
        return known
    return verdict.reason, verdict.began or now


def _details(
    evidence: Evidence, verdict: rules.Verdict, previous: Row[Details] | None, now: datetime
) -> Details:
    notebook, pod, start_at = evidence.notebook, evidence.pod, evidence.start_at
    if verdict.phase == "stopped":
        # If nobody sees the stop end, the next start is known to have begun after this time.
        stopped_at = previous and previous.phase == "stopped" and previous.details.start_at
        start_at = max(stopped_at or now.replace(microsecond=0), start_at or LONG_AGO)
    return Details(
        node=(pod and pod.spec.node_name) or None,
        claimed_at=evidence.claimed_at if ID_LABEL in notebook.metadata.labels else None,
        blank=notebook.status.blank and verdict.reason == "Creating" and not evidence.has_history,
        pod_seen=evidence.pod_seen,
        pod_uid=pod.metadata.uid if pod else None,
        ready_at=evidence.ready_at,
        start_at=start_at,
        starting_since=evidence.starting_since,
    )
