"""What is known about one Notebook, including what Kubernetes has since thrown away."""

from datetime import datetime

import msgspec

from reconciler.kinds.notebook.model import ID_LABEL, SUBMARINE_PHASES, Details, Event, Notebook
from reconciler.model.objects import find
from reconciler.model.rows import Row, Value
from reconciler.pods import diagnosis
from reconciler.pods.model import ContainerState, ContainerStatus, Pod, PodMetadata, PodStatus
from reconciler.util.times import LONG_AGO

# Healthy pods emit Warnings too, so only these count.
TELLING_EVENTS = frozenset(
    {"FailedCreate", "FailedMount", "FailedAttachVolume", "Pulling", "Pulled", "Unhealthy"}
)

_NO_METADATA = PodMetadata()
_NO_STATE = ContainerState()


class Report(Value, frozen=True):
    """The latest Event with some reason. It outlives the Event, which expires after an hour."""

    reason: str
    words: str
    at: datetime
    # Times have a resolution of one second; the order of writing breaks ties.
    order: int = 0


class Evidence(msgspec.Struct, gc=False):
    notebook: Notebook
    claimed_at: datetime
    starting_since: datetime | None
    pod: Pod | None = None
    pod_seen: bool = False
    # When we learnt that the pod was being deleted, with nothing to say why.
    pod_deleted_at: datetime | None = None
    ready_at: datetime | None = None
    # The present start began when the last pod was removed, or the last stop ended.
    start_at: datetime | None = None
    reports: dict[str, Report] | None = None
    last_crash: diagnosis.PodProblem | None = None

    def note_notebook(self, notebook: Notebook, now: datetime) -> None:
        before, self.notebook = self.notebook, notebook
        if before.stop_requested and not notebook.stop_requested:
            self.start_at, self.starting_since = now.replace(microsecond=0), now
        if before.metadata.labels.get(ID_LABEL) != notebook.metadata.labels.get(ID_LABEL):
            self.claimed_at = now

    def note_pod(self, pod: Pod, now: datetime) -> None:
        if self.pod is None or self.pod.metadata.uid != pod.metadata.uid:
            self.ready_at = self.pod_deleted_at = None
        self.pod, self.pod_seen = pod, True
        if ready := pod.ready:
            self.ready_at = ready.last_transition_time or self.ready_at or now
        if diagnosis.disrupted(pod):
            self.pod_deleted_at = None
        elif pod.deleting:
            self.pod_deleted_at = self.pod_deleted_at or now
        else:  # a crash may be over before a worker looks
            for crash in diagnosis.crashes(pod):
                if crash.at and crash.at >= ((self.last_crash and self.last_crash.at) or LONG_AGO):
                    self.last_crash = crash

    def note_pod_removed(self, pod: Pod, now: datetime) -> None:
        if not diagnosis.disrupted(pod):
            self.pod_deleted_at = self.pod_deleted_at or now
        self.pod, self.pod_seen, self.ready_at = None, True, None
        self.start_at = now.replace(microsecond=0)

    def note_event(self, event: Event, now: datetime) -> None:
        report = Report(event.reason, event.words, event.at or now, event.metadata.version)
        self.reports = self.reports or {}
        known = self.reports.get(event.reason)
        if known is None or (report.at, report.order) >= (known.at, known.order):
            self.reports[event.reason] = report

    def note_progress(self, now: datetime) -> None:
        """Note what follows from the latest event, since a later one may hide it from the rules."""
        notebook, status = self.notebook, self.notebook.status
        newest = status.newest
        ready = self.is_ready or (newest and SUBMARINE_PHASES.get(newest.reason) == "running")
        if ready or notebook.stop_requested or notebook.metadata.deletion_timestamp:
            self.starting_since = None
        if not self.pod_seen:  # the copy doesn't say whether the pod was ready before
            if ready:
                self.ready_at = self.ready_at or now
            elif status.blank or status.container_state.waiting:
                self.ready_at = None

    @property
    def is_ready(self) -> bool:
        if self.pod_seen:
            return bool(self.pod and self.pod.ready and not self.pod.deleting)
        status = self.notebook.status
        if status.conditions is None:
            return status.ready_replicas > 0
        return find(status.conditions, "Ready", "True") is not None

    @property
    def has_history(self) -> bool:
        """It has been stopped or has lost a pod, so an empty status is no longer a first one."""
        return self.start_at is not None

    def restore(self, row: Row[Details], now: datetime) -> None:
        stored = row.details
        if not self.pod_seen:  # our own time is only when we first read the copy
            self.pod_seen, self.ready_at = stored.pod_seen, None
        self.start_at = max(filter(None, (self.start_at, stored.start_at)), default=None)
        self.starting_since = stored.starting_since
        if row.labels.get(ID_LABEL) == self.notebook.metadata.labels.get(ID_LABEL):
            self.claimed_at = stored.claimed_at or self.claimed_at
        if row.reason in ("Stopping", "Stopped") and not self.notebook.stop_requested:
            # The stop ended while nobody watched, at the latest when the pod was created.
            created = self.pod.metadata.creation_timestamp if self.pod else None
            self.starting_since = created or now
        elif stored.pod_uid == (self.pod.metadata.uid if self.pod else None):
            self.ready_at = self.ready_at or stored.ready_at
            self._restore_cause(row)
        elif stored.pod_uid and not self.pod:  # it went while nobody watched
            self.start_at = stored.ready_at or now.replace(microsecond=0)
        self.note_progress(now)

    def report(self, *reasons: str) -> Report | None:
        """Return the latest Event of this start that has one of these reasons."""
        if not self.reports:
            return None
        found = (self.reports[reason] for reason in reasons if reason in self.reports)
        latest = max(found, key=lambda report: (report.at, report.order), default=None)
        return latest if latest and latest.at >= self._this_start() else None

    def pod_or_copy(self) -> Pod | None:
        """Return the pod or, until one has been seen, Kubeflow's copy of its status."""
        if self.pod_seen:
            return self.pod
        copy = self.notebook.status
        if copy.blank:
            return None
        state = copy.container_state
        end = state.terminated
        if end and end.finished_at and self.start_at and end.finished_at <= self.start_at:
            state = _NO_STATE  # Kubeflow 1.5 keeps how the pod before the stop ended
        container = ContainerStatus(self.notebook.metadata.name, False, state, _NO_STATE)
        status = PodStatus(conditions=copy.conditions or (), container_statuses=(container,))
        return Pod(_NO_METADATA, status=status)

    def _this_start(self) -> datetime:
        created = self.pod.metadata.creation_timestamp if self.pod else None
        return created or self.start_at or LONG_AGO

    def _restore_cause(self, row: Row[Details]) -> None:
        """The Event behind a stored verdict may have expired, though its cause still holds."""
        reason = "Unhealthy" if row.reason == "NotReady" else row.reason
        if reason in TELLING_EVENTS and not self.report(reason):
            self.reports = self.reports or {}
            at = max(self._this_start(), self.ready_at or LONG_AGO)
            self.reports[reason] = Report(reason, row.message, at)
