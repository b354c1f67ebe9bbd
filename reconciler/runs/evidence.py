"""What is known about one JobSet, including the pods and Jobs that are gone."""

from datetime import datetime, timedelta

import msgspec

from reconciler.model.objects import Condition
from reconciler.model.rows import Culprit, Failure, Row
from reconciler.pods import diagnosis
from reconciler.runs.attempts import Attempt
from reconciler.runs.causes import Causes, culprits_of
from reconciler.runs.details import Details, FailedGroup
from reconciler.runs.model import (
    Job,
    JobSet,
    JobSetPod,
    MemberMetadata,
    number,
    rank_of,
)
from reconciler.util.text import NAME_LIMIT, storable


class Evidence:
    """Pods and Jobs may be seen before their JobSet, and of an attempt that it hasn't reached."""

    def __init__(self, graces: dict[str, timedelta], now: datetime) -> None:
        self._graces = graces
        self.jobset: JobSet | None = None
        self.gone = False
        # The UIDs of its pods and Jobs that exist.
        self.members: set[str] = set()
        self.oldest_member: datetime | None = None
        # The highest resourceVersions seen.
        self.newest_job = self.newest_pod = 0
        self.pods_seen = False
        self.heard_at = now
        self.attempt = 0
        self._ranks: dict[int, Attempt] = {}
        self._causes: dict[int, Causes] = {}
        # Made from `_causes` when they have changed, not at each verdict.
        self._failures: dict[int, Failure] = {}
        self._failure_rows: tuple[Failure, ...] = ()
        self._revised: set[int] = set()
        self.first_pod_ran_at: datetime | None = None
        self.started_at: datetime | None = None
        # The last restart after which all pods came up: the JobSet's count, and its Jobs' own.
        self.recovered = (0, 0)
        self.last_stuck: tuple[str, datetime] | None = None

    @property
    def ranks(self) -> Attempt:
        return self._ranks_of(self.attempt)

    @property
    def restart(self) -> tuple[int, int]:
        return self.attempt, self.ranks.job_restarts

    @property
    def cause(self) -> Culprit | None:
        causes = self._causes.get(self.attempt)
        return causes.root if causes else None

    def note_jobset(self, jobset: JobSet, now: datetime) -> None:
        watched = self.jobset is not None
        self.jobset = jobset
        if jobset.status.restarts > self.attempt and watched:
            self._revise(self.attempt)
        self._move_to(max(0, jobset.status.restarts), jobset.condition("RestartingJobSet"), now)
        for status in jobset.status.replicated_jobs_status:
            for index, count in enumerate(status.job_restarts):
                self.ranks.note_job_attempt((status.name, index), count)
        if failed := jobset.condition("Failed"):
            self._fail(self.attempt, _blame_condition(failed, None, now))

    def note_job(self, job: Job, gone: bool, now: datetime) -> None:
        meta = job.metadata
        attempt, _ = self._note_member(meta, gone, now)
        key, job_attempt = rank_of(meta)[:2], number(meta.labels.job_attempt)
        failure, self.newest_job = job.failure, max(self.newest_job, meta.version)
        if attempt >= self.attempt:
            ranks = self._ranks_of(attempt)
            ranks.note_job_attempt(key, job_attempt)
            if failure:
                ranks.note_doom(FailedGroup(key, job_attempt, failure.reason or "Failed"))
        if failure:
            self._fail(attempt, _blame_condition(failure, meta, now))

    def note_pod(self, pod: JobSetPod, gone: bool, now: datetime) -> None:
        meta = pod.metadata
        attempt, first_sight = self._note_member(meta, gone, now)
        self.pods_seen, self.newest_pod = True, max(self.newest_pod, meta.version)
        if since := pod.running_since or (now if pod.status.phase == "Running" else None):
            self.first_pod_ran_at = min(since, self.first_pod_ran_at or since)
        if trouble := diagnosis.blame(pod):
            causes = self._revise(attempt)
            causes.note(_blame_pod(pod, trouble, now), by_kubelet=bool(pod.status.reason))
            causes.failed |= attempt < self.attempt
        elif attempt in self._causes and not pod.deleting and pod.status.phase != "Succeeded":
            self._causes[attempt].clear_recovered(meta.name)
        if attempt < self.attempt:
            return
        current = self._ranks_of(attempt).note_pod(pod, gone, first_sight, now)
        is_victim = pod.deleting and not (trouble and trouble.reason in diagnosis.DISRUPTIONS)
        if current and pod.status.phase == "Failed" and not is_victim:
            doom = FailedGroup(rank_of(meta)[:2], number(meta.labels.job_attempt), None)
            self._ranks_of(attempt).note_doom(doom)

    def note_failed(self) -> None:
        """A Job of this attempt is doomed, though it may not have said so yet."""
        causes = self._causes.get(self.attempt)
        if causes and not causes.failed:
            self._revise(self.attempt).failed = True

    def restore(self, row: Row[Details], now: datetime) -> None:
        stored, attempt = row.details, row.attempt or 0
        self.last_stuck = self.last_stuck or stored.last_blocked
        self.started_at = stored.started_at or self.started_at
        if row.phase in ("Running", "Success") or row.reason == "Requeued":
            self.started_at = self.started_at or self.first_pod_ran_at or now
        if stored.suspect:
            self._revise(attempt).restore([stored.suspect])
        for failure in row.failures:
            self._revise(failure.attempt).restore(culprits_of(failure))
            self._causes[failure.attempt].failed = True
        if attempt < self.attempt:
            self._fail(attempt, _blame_condition(_UNSEEN, None, now))
        elif attempt == self.attempt:
            self._restore_attempt(stored)

    def failures(self) -> tuple[Failure, ...]:
        # An attempt that the JobSet hasn't reached waits for it: anyone can label a pod.
        if ready := {attempt for attempt in self._revised if attempt <= self.attempt}:
            self._revised -= ready
            for attempt in ready:
                if failure := self._causes[attempt].failure(attempt):
                    self._failures[attempt] = failure
            self._failure_rows = tuple(self._failures[key] for key in sorted(self._failures))
        return self._failure_rows

    def _restore_attempt(self, stored: Details) -> None:
        ranks = self.ranks
        if stored.recovered:
            self.recovered = max(self.recovered, (self.attempt, stored.job_restarts))
        if stored.lowest_started and not ranks.has_member(stored.lowest_started):
            ranks.note_member(stored.lowest_started)
        if stored.blocked:
            ranks.restore_stuck(stored.blocked)
        if stored.failed_group:
            ranks.note_doom(stored.failed_group)

    def _move_to(self, attempt: int, restarting: Condition | None, now: datetime) -> None:
        if attempt == self.attempt:
            return
        self.attempt = attempt
        # Attempts that passed wholly unseen get no row: there is nothing true to say of them.
        for earlier in {*self._ranks, *self._causes}:
            if earlier < attempt:
                self._ranks.pop(earlier, None)
                self._fail(earlier, _blame_condition(restarting or _UNSEEN, None, now))

    def _note_member(self, meta: MemberMetadata, gone: bool, now: datetime) -> tuple[int, bool]:
        first_sight = meta.uid not in self.members
        self.members.discard(meta.uid)
        if not gone:
            self.members.add(meta.uid)
        self.heard_at = now
        self.oldest_member = self.oldest_member or meta.creation_timestamp
        return number(meta.labels.attempt), first_sight

    def _ranks_of(self, attempt: int) -> Attempt:
        if attempt not in self._ranks:
            self._ranks[attempt] = Attempt(self._graces)
        return self._ranks[attempt]

    def _revise(self, attempt: int) -> Causes:
        self._revised.add(attempt)
        if attempt not in self._causes:
            self._causes[attempt] = Causes()
        return self._causes[attempt]

    def _fail(self, attempt: int, fallback: Culprit) -> None:
        causes = self._revise(attempt)
        causes.failed = True
        causes.note(fallback)


_UNSEEN = Condition(reason="FailedJobs", message="a Job failed, and was gone before we saw why")


def _blame_condition(condition: Condition, job: MemberMetadata | None, now: datetime) -> Culprit:
    culprit = Culprit(
        reason=storable(condition.reason, NAME_LIMIT) or "Failed",
        message=storable(condition.message),
        error_kind=diagnosis.USER,
        failed_at=condition.last_transition_time or now,
    )
    if job is None:
        return culprit
    name, index, _ = rank_of(job)
    return msgspec.structs.replace(culprit, replicated_job=name, job_index=index)


def _blame_pod(pod: JobSetPod, trouble: diagnosis.PodProblem, now: datetime) -> Culprit:
    name, job_index, completion_index = rank_of(pod.metadata)
    return Culprit(
        pod=pod.metadata.name,
        replicated_job=name,
        job_index=job_index,
        completion_index=completion_index if completion_index >= 0 else None,
        node=pod.spec.node_name or None,
        container=trouble.container and storable(trouble.container, NAME_LIMIT),
        exit_code=trouble.exit_code,
        reason=trouble.reason,
        message=trouble.message,
        error_kind=trouble.error_kind,
        failed_at=trouble.at or now.replace(microsecond=0),
    )
