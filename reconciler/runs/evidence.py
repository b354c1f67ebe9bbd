"""What is known about one run, including the pods and Jobs that are gone."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from reconciler.model.kinds import IsVisible
from reconciler.model.objects import Condition, Identity
from reconciler.model.rows import Culprit, Row
from reconciler.pods import diagnosis
from reconciler.pods.model import Pod
from reconciler.runs.attempts import Attempt
from reconciler.runs.causes import RootCauses, blame_condition, blame_pod
from reconciler.runs.details import Details, FailedGroup
from reconciler.runs.jobs import MemberJob
from reconciler.runs.model import Placement, Run

_UNSEEN = Condition(reason="FailedJobs", message="a Job failed, and was gone before we saw why")


class Evidence:
    """Pods and Jobs may be seen before their run, or before it has reached their attempt."""

    def __init__(
        self, graces: Mapping[str, timedelta], is_visible: IsVisible, now: datetime
    ) -> None:
        self._graces = graces
        self._is_visible = is_visible
        self.run: Run | None = None
        self.gone = False
        # The UIDs of the run's pods and Jobs that exist.
        self.members: set[str] = set()
        self.oldest_member: datetime | None = None
        # The highest resourceVersion that each watch has brought.
        self.versions: dict[str, int] = {}
        self.pods_seen = False
        self.heard_at = now
        self.number = 0
        self._attempts = {0: Attempt(graces)}
        self.causes = RootCauses()
        # The start that a stored row gave, the first pod's start, and when anything else showed it.
        self.stored_start: datetime | None = None
        self.first_pod_ran_at: datetime | None = None
        self.start_noticed_at: datetime | None = None
        # The last restart after which all pods came up, in the form of `restart`.
        self.recovered = (0, 0)
        self.stored_last_blocked: tuple[str, datetime] | None = None

    @property
    def attempt(self) -> Attempt:
        return self._attempts[self.number]

    @property
    def restart(self) -> tuple[int, int]:
        """How often the run has been restarted as a whole, and then job by job."""
        return self.number, self.attempt.job_restarts

    @property
    def cause(self) -> Culprit | None:
        return self.causes.root(self.number)

    @property
    def sees_pods(self) -> bool:
        return self._is_visible("pods") and not (self.run and self.run.runs_elsewhere)

    def note_run(self, run: Run, now: datetime) -> None:
        if self.run and run.attempt > self.number:  # we watched the last attempt, and it failed
            self.causes.fail(self.number, blame_condition(run.restarting or _UNSEEN, None, now))
        self.run = run
        self._move_to(run, now)
        for job, restarts in run.job_attempts:
            self.attempt.note_job_attempt(job, restarts)
        if run.ending and not run.ending.succeeded:
            self.causes.fail(self.number, blame_condition(run.ending.condition, None, now))

    def note_job(self, job: MemberJob, place: Placement, gone: bool, now: datetime) -> None:
        self._note_member(job.metadata, gone, now)
        failure = job.status.failure
        if place.attempt >= self.number:
            attempt = self._attempt(place.attempt)
            attempt.note_job_attempt(place.job, place.job_attempt)
            if failure:
                reason = failure.reason or "Failed"
                attempt.note_failure(FailedGroup(place.job, place.job_attempt, reason))
        if failure:
            self.causes.fail(place.attempt, blame_condition(failure, place, now))

    def note_pod(self, pod: Pod, place: Placement, gone: bool, now: datetime) -> None:
        first_sight = self._note_member(pod.metadata, gone, now)
        self.pods_seen = True
        if since := pod.running_since or (now if pod.status.phase == "Running" else None):
            self.first_pod_ran_at = min(since, self.first_pod_ran_at or since)
        if problem := diagnosis.blame(pod):
            culprit = blame_pod(pod, place, problem, now)
            self.causes.note(place.attempt, culprit, by_kubelet=bool(pod.status.reason))
            if place.attempt < self.number:
                self.causes.fail(place.attempt)
        elif not pod.deleting and pod.status.phase != "Succeeded":
            self.causes.clear_recovered(place.attempt, pod.metadata.name)
        if place.attempt < self.number:
            return
        attempt = self._attempt(place.attempt)
        current = attempt.note_pod(pod, place, gone, first_sight, now)
        is_victim = pod.deleting and not (problem and problem.reason in diagnosis.DISRUPTIONS)
        if current and pod.status.phase == "Failed" and not is_victim:
            attempt.note_failure(FailedGroup(place.job, place.job_attempt, None))

    def note_progress(self, now: datetime) -> None:
        """Note that the run has started, failed or recovered, since later events may hide it."""
        if (run := self.run) is None:
            return
        failed = any(self.attempt.failed_groups(run))
        if failed:
            self.causes.fail(self.number)
        blindly_active = run.reported.active and not self.sees_pods
        if failed or run.reported.ran or blindly_active or any(self.restart):
            self.start_noticed_at = self.start_noticed_at or now
        if self.recovered != self.restart and (
            self.reports_recovery(run, trust_active=not self.sees_pods)
            or self.attempt.up_count >= max(1, run.pods)
        ):
            self.recovered = self.restart

    def reports_recovery(self, run: Run, *, trust_active: bool) -> bool:
        """Say whether the run's own status shows all pods up after the latest restart."""
        reported = run.reported
        is_up = reported.all_up or (trust_active and reported.active and not reported.failed)
        return is_up and sum(count for _, count in run.job_attempts) >= self.attempt.job_restarts

    def restore(self, row: Row[Details], now: datetime) -> None:
        stored, number = row.details, row.attempt or 0
        self.stored_last_blocked = stored.last_blocked
        self.stored_start = stored.started_at or self.stored_start
        if row.phase in ("Running", "Success") or row.reason == "Requeued":
            self.start_noticed_at = self.start_noticed_at or now
        self.causes.restore(number, stored.suspect, row.failures)
        if number < self.number:
            self.causes.fail(number, blame_condition(_UNSEEN, None, now))
        elif number == self.number:
            self._restore_attempt(stored)
        self.note_progress(now)

    def _restore_attempt(self, stored: Details) -> None:
        attempt = self.attempt
        if stored.recovered:
            self.recovered = max(self.recovered, (self.number, stored.job_restarts))
        if stored.lowest_started and not attempt.has_member(stored.lowest_started):
            attempt.note_member(stored.lowest_started)
        if stored.blocked:
            attempt.restore_blocked(stored.blocked)
        if stored.failed_group:
            attempt.note_failure(stored.failed_group)

    def _move_to(self, run: Run, now: datetime) -> None:
        if run.attempt == self.number:
            return
        self.number = run.attempt
        self._attempt(self.number)
        # An attempt of which we saw nothing gets no failure, as we have nothing true to say of it.
        for earlier in {*self._attempts, *self.causes.attempts}:
            if earlier < self.number:
                ended = self._attempts.pop(earlier, None)
                if earlier in self.causes.attempts or (ended and ended.was_seen):
                    self.causes.fail(earlier, blame_condition(run.restarting or _UNSEEN, None, now))

    def _note_member(self, meta: Identity, gone: bool, now: datetime) -> bool:
        """Return whether this is the first that we hear of a pod or a Job."""
        first_sight = meta.uid not in self.members
        self.members.discard(meta.uid)
        if not gone:
            self.members.add(meta.uid)
        self.heard_at = now
        self.oldest_member = self.oldest_member or meta.creation_timestamp
        return first_sight

    def _attempt(self, number: int) -> Attempt:
        if number not in self._attempts:
            self._attempts[number] = Attempt(self._graces)
        return self._attempts[number]
