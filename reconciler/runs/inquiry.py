"""Follows up a run's failures: opens an incident for each, and hands on what it shows."""

from datetime import datetime, timedelta
from typing import Any

from reconciler.model.rows import Culprit
from reconciler.pods.model import Pod
from reconciler.pods.nodes import Nodes
from reconciler.runs import blame
from reconciler.runs.causes import RootCauses
from reconciler.runs.exits import CRASH
from reconciler.runs.findings import LOGS_READ, LOGS_SKIPPED, UNKNOWN
from reconciler.runs.incidents import Incident
from reconciler.runs.members import Members, placed
from reconciler.runs.model import Placement, Run, RunAdapter
from reconciler.runs.suspects import ONE_COLLAPSE
from reconciler.util.times import LONG_AGO

# By this time the logs have been read, and a lost node has been marked.
_OPEN_FOR = timedelta(minutes=5)
# A run's logs are read for this many failures in a row, and then for one in each interval.
_BURST, _INTERVAL = 5, timedelta(minutes=5)


class Inquiry:
    def __init__(
        self,
        adapter: RunAdapter[Any],
        members: Members,
        nodes: Nodes,
        causes: RootCauses,
        logs: bool,
    ) -> None:
        self._logs = logs
        self.incidents: dict[int, Incident] = {}
        self._adapter = adapter
        self._members = members
        self._nodes = nodes
        self._causes = causes
        # The attempt of the last incident that was opened, and the time of its first failure.
        self._last = -1, LONG_AGO
        # By this time the run has earned back all the reads that it has used.
        self._rested_at: datetime | None = None

    def note_pod(self, pod: Pod, place: Placement, gone: bool, run: Run, now: datetime) -> None:
        first = self._causes.by_status(place.attempt)
        if first and first.pod == pod.metadata.name:
            incident = self.incidents.get(place.attempt)
            if self._is_new(place.attempt, first):
                self._open(first, pod, place, run, now)
            elif incident and incident.first.pod != first.pod:
                incident.changed = True  # we have seen the first failure after a later one
        self._add(pod, place, gone, run)

    def conclude(self, run: Run, is_last_failure: bool) -> None:
        for attempt, incident in self.incidents.items():
            if is_last_failure and attempt == run.attempt:
                incident.reads_logs = True
                incident.skips_logs = False
            if (suspects := self._causes.of(attempt)) and suspects.has_stored_answer:
                incident.reads_logs = False
            if incident.changed and (first := self._causes.by_status(attempt)):
                incident.changed = False
                if incident.logs or incident.skips_logs:
                    self._causes.note_logs(attempt, LOGS_READ if incident.logs else LOGS_SKIPPED)
                finding = blame.weigh(incident, first, run)
                incident.decided = bool(finding and finding.scope != UNKNOWN and incident.logs)
                if finding:
                    self._causes.note_finding(attempt, finding, keep_excerpt=self._logs)
                elif first.pod != incident.first.pod:  # that pod was only the first that we saw
                    self._causes.drop_finding_about(attempt, incident.first.pod)

    def expire(self, now: datetime) -> None:
        for attempt, incident in list(self.incidents.items()):
            if now - incident.opened_at > _OPEN_FOR:
                del self.incidents[attempt]

    def _is_new(self, attempt: int, first: Culprit) -> bool:
        """In a snapshot the pods come in any order, so an earlier failure may be seen later."""
        number, at = self._last
        is_much_earlier = attempt == number and first.failed_at < at - ONE_COLLAPSE
        return (attempt, first.failed_at) > self._last or is_much_earlier

    def _open(self, first: Culprit, pod: Pod, place: Placement, run: Run, now: datetime) -> None:
        incident = Incident(first, pod, now, has_logs=self._logs)
        if first.reason == CRASH:
            incident.reads_logs = self._may_read(now)
            incident.skips_logs = self._logs and not incident.reads_logs
        self._last = place.attempt, first.failed_at
        # Only the last attempt's pods can still be there beside this one's.
        kept = {n: each for n, each in self.incidents.items() if n == place.attempt - 1}
        self.incidents = kept | {place.attempt: incident}
        for other, theirs in placed(self._members.pods.values(), self._adapter, place.attempt):
            self._add(other, theirs, False, run)

    def _add(self, pod: Pod, place: Placement, gone: bool, run: Run) -> None:
        incident = self.incidents.get(place.attempt)
        if incident and _takes_part(pod, place, incident.first, run):
            reports = self._members.reports_of(pod.metadata.uid)
            incident.note_pod(pod, place, gone, reports, self._nodes.fault_of(pod.spec.node_name))

    def _may_read(self, now: datetime) -> bool:
        rested_at = max(self._rested_at or now, now)
        if rested_at - now >= _BURST * _INTERVAL:
            return False
        self._rested_at = rested_at + _INTERVAL
        return True


def _takes_part(pod: Pod, place: Placement, first: Culprit, run: Run) -> bool:
    """Say whether a pod works together with the one that failed first."""
    one, other = first.replicated_job or "", place.rank[0]
    groups = list(filter(None, (run.group(one), run.group(other))))
    if any(group.works_alone for group in groups):
        return pod.metadata.name == first.pod
    return one == other or not any(group.runs_first for group in groups)
