"""Sorts JobSets, Jobs and Pods into evidence, and turns verdicts into rows."""

from collections.abc import Hashable, Iterable, Mapping
from datetime import datetime, timedelta

import msgspec

from reconciler.model.kinds import IsVisible, Judgement, Watch
from reconciler.model.objects import LabelledObject, Object, Resource
from reconciler.model.rows import UNWATCHED, VANISHED, Row
from reconciler.pods import diagnosis
from reconciler.runs import budget, rules
from reconciler.runs.details import Details, FailedGroup, Member
from reconciler.runs.evidence import Evidence
from reconciler.runs.model import API_VERSION, JOBSET_PREFIX, Job, JobSet, JobSetPod, MemberMetadata
from reconciler.settings import Settings
from reconciler.util.text import NAME_LIMIT, storable
from reconciler.util.times import LONG_AGO

_Place = tuple[str, str]  # a namespace, and a JobSet's name or UID

_MEMBERS = JOBSET_PREFIX + "jobset-name"
_PRIMARY_CONTAINER = "flyte.org/primary-container"
# Longer than a dead watch on JobSets can go unnoticed.
_UNCLAIMED_FOR = timedelta(minutes=5)


WATCHES = (
    Watch("jobsets", Resource(API_VERSION, "JobSet", "jobsets", JobSet)),
    Watch("jobs", Resource("batch/v1", "Job", "jobs", Job, _MEMBERS)),
    Watch("pods", Resource("v1", "Pod", "pods", JobSetPod, _MEMBERS)),
)


class JobSetTracker:
    def __init__(self, settings: Settings, is_visible: IsVisible) -> None:
        self._settings = settings
        self._is_visible = is_visible
        self._graces = dict.fromkeys(diagnosis.CREATE_ERRORS, settings.create_grace)
        self._graces[diagnosis.PULL] = settings.pull_grace
        self._evidence: dict[str, Evidence] = {}
        self._live: dict[_Place, Evidence] = {}
        # For pods and Jobs whose JobSet we haven't seen: by its UID, or by name before JobSet 0.9.
        self._unclaimed: dict[_Place, Evidence] = {}

    def admits(self, subject: LabelledObject) -> bool:
        return True

    def observe(self, watch: str, item: Object, gone: bool, now: datetime) -> Iterable[str]:
        if isinstance(item, JobSet):
            self._observe_jobset(item, gone, now)
            return (item.metadata.uid,)
        assert isinstance(item, JobSetPod | Job)
        if not (evidence := self._owner(item.metadata, now)):
            return ()
        if isinstance(item, JobSetPod):
            evidence.note_pod(item, gone, now)
        else:
            evidence.note_job(item, gone, now)
        return (evidence.jobset.metadata.uid,) if evidence.jobset else ()

    def early_versions(self, uid: str) -> Mapping[str, int]:
        return {"jobs": self._evidence[uid].newest_job, "pods": self._evidence[uid].newest_pod}

    def restore(self, row: Row[Details], now: datetime) -> None:
        self._evidence[row.uid].restore(row, now)

    def judge(self, uid: str, previous: Row[Details] | None, now: datetime) -> Judgement[Details]:
        evidence = self._evidence[uid]
        jobset = evidence.jobset
        assert jobset is not None
        meta = jobset.metadata
        created_at = meta.creation_timestamp or (previous.created_at if previous else now)
        doom = _doom(jobset, evidence, previous)
        self._note_progress(jobset, evidence, doom, now if previous else created_at)
        verdict = rules.judge(jobset, evidence, previous, now)
        if verdict.stuck:
            evidence.last_stuck = (verdict.reason, verdict.began or now)
        failures = evidence.failures()
        last = [(failure.reason, failure.failed_at) for failure in failures[-1:]]
        last += filter(None, [evidence.last_stuck])
        last_reason, last_at = max(last, key=lambda pair: pair[1]) if last else (None, None)
        creator = meta.annotation_or_label(self._settings.user_key)
        row = Row(
            uid=uid,
            namespace=meta.namespace,
            name=meta.name,
            labels=meta.labels,
            created_by=creator and storable(creator, NAME_LIMIT),
            image=storable(_image(jobset), NAME_LIMIT) or None,
            gpus=jobset.gpus,
            phase=verdict.phase,
            reason=verdict.reason,
            message=storable(verdict.message),
            attempt=evidence.attempt,
            final=verdict.final,
            last_failure_reason=last_reason,
            last_failure_at=last_at,
            created_at=created_at,
            details=_details(jobset, evidence, verdict, doom, previous, now),
            failures=failures,
        )
        return Judgement(row, verdict.began, verdict.recheck_at)

    def close(self, row: Row[Details], reason: str, at: datetime) -> Row[Details]:
        replace = msgspec.structs.replace
        if row.final:
            return replace(row, deleted_at=at)
        if reason == UNWATCHED:  # it goes on, for all we know
            return replace(row, reason=reason, message="it is no longer watched", deleted_at=at)
        row = replace(row, final=True, deleted_at=at, details=replace(row.details, finished_at=at))
        if row.phase in rules.FAILURES:
            return row
        unseen = "deleted while nobody watched; it may have finished first"
        message = unseen if reason == VANISHED else "deleted before it finished"
        return replace(row, phase="Aborted", reason=reason, message=message)

    def forget(self, uid: str) -> None:
        evidence = self._evidence.pop(uid)
        if evidence.jobset and evidence.members:  # it may only have left our selector
            self._unclaimed[evidence.jobset.metadata.namespace, uid] = evidence
            evidence.jobset = None

    def expire(self, now: datetime) -> None:
        for place, evidence in list(self._unclaimed.items()):
            if not evidence.members and now - evidence.heard_at > _UNCLAIMED_FOR:
                del self._unclaimed[place]

    def tally(self, row: Row[Details]) -> tuple[Hashable, ...]:
        used, limit = row.details.restarts_charged or 0, row.details.max_restarts or 0
        return row.namespace, row.phase, not row.final and used > 0 and limit - used <= 1

    def _observe_jobset(self, jobset: JobSet, gone: bool, now: datetime) -> None:
        meta = jobset.metadata
        place = (meta.namespace, meta.name)
        evidence = self._evidence[meta.uid] = (
            self._evidence.get(meta.uid)
            or self._unclaimed.pop((meta.namespace, meta.uid), None)
            or self._adopt_by_name(jobset)
            or Evidence(self._graces, now)
        )
        evidence.note_jobset(jobset, now)
        evidence.gone = gone
        if not gone:
            self._live[place] = evidence
        elif self._live.get(place) is evidence:
            del self._live[place]

    def _adopt_by_name(self, jobset: JobSet) -> Evidence | None:
        meta = jobset.metadata
        found = self._unclaimed.pop((meta.namespace, meta.name), None)
        born = meta.creation_timestamp or LONG_AGO
        return found if found and (found.oldest_member or born) >= born else None

    def _owner(self, meta: MemberMetadata, now: datetime) -> Evidence | None:
        """Pods are matched by label: their names end at random, and may be cut short."""
        uid, name = meta.labels.jobset_uid, meta.labels.jobset_name
        place = (meta.namespace, uid or name)
        evidence = self._evidence.get(uid) if uid else self._live.get(place)
        if evidence and evidence.jobset:
            owner = evidence.jobset.metadata
            born = owner.creation_timestamp or LONG_AGO
            leftover = not uid and (meta.creation_timestamp or born) < born
            return None if leftover or owner.namespace != meta.namespace else evidence
        if place not in self._unclaimed:
            if not name or (meta.deletion_timestamp and not uid):
                return None
            self._unclaimed[place] = Evidence(self._graces, now)
        return self._unclaimed[place]

    def _note_progress(
        self, jobset: JobSet, evidence: Evidence, doom: FailedGroup | None, now: datetime
    ) -> None:
        """Note what never comes undone: it has started, has recovered, or has failed."""
        statuses = jobset.status.replicated_jobs_status
        blind = not self._is_visible("pods") or jobset.runs_elsewhere
        active = any(status.active for status in statuses)  # that counts Pending pods too
        ran = any(status.ready or status.succeeded or status.failed for status in statuses)
        if doom:
            evidence.note_failed()
        evidence.started_at = evidence.started_at or evidence.first_pod_ran_at
        if ran or doom or (blind and active) or any(evidence.restart):
            evidence.started_at = evidence.started_at or now
        if evidence.recovered == evidence.restart:
            return
        jobs = sum(job.replicas for job in jobset.spec.replicated_jobs)
        jobs_up = sum(status.ready + status.succeeded for status in statuses) >= max(1, jobs)
        if blind or not evidence.pods_seen:
            jobs_up |= active and not any(status.failed for status in statuses)
        counted = sum(sum(status.job_restarts) for status in statuses) >= evidence.restart[1]
        if (jobs_up and counted) or evidence.ranks.up_count >= max(1, jobset.pods):
            evidence.recovered = evidence.restart


def _doom(jobset: JobSet, evidence: Evidence, previous: Row[Details] | None) -> FailedGroup | None:
    """One doomed Job is enough to remember. Keeping to the same one saves writes."""
    known = previous and previous.details.failed_group
    if known and evidence.ranks.holds(known):
        return known
    return next(iter(evidence.ranks.dooms(jobset)), None)


def _image(jobset: JobSet) -> str:
    job = jobset.replicated_job(jobset.rank_zero[0])
    container = jobset.metadata.annotation_or_label(_PRIMARY_CONTAINER)
    return job.template.spec.template.spec.image_of(container) if job else ""


def _details(
    jobset: JobSet,
    evidence: Evidence,
    verdict: rules.Verdict,
    doom: FailedGroup | None,
    previous: Row[Details] | None,
    now: datetime,
) -> Details:
    parent, foremost = jobset.metadata.controller, evidence.ranks.foremost(jobset)
    pod, container = _primary(jobset, evidence, verdict, foremost)
    finished_at = previous and previous.final and previous.details.finished_at
    failures = evidence.failures()
    has_failed = bool(failures) and failures[-1].attempt == evidence.attempt
    return Details(
        parent_kind=parent.kind if parent else None,
        parent_name=parent.name if parent else None,
        pods=jobset.pods,
        restarts_charged=budget.charged(jobset),
        max_restarts=jobset.spec.failure_policy.max_restarts,
        error_kind=verdict.error_kind,
        primary_pod=pod,
        primary_container=storable(container or "", NAME_LIMIT) or None,
        started_at=evidence.started_at,
        finished_at=(finished_at or verdict.began or now) if verdict.final else None,
        job_restarts=evidence.restart[1],
        recovered=evidence.recovered == evidence.restart,
        lowest_started=foremost and msgspec.structs.replace(foremost, alive=False),
        blocked=evidence.ranks.stuck.first(),
        failed_group=doom,
        suspect=None if has_failed else evidence.cause,
        last_blocked=evidence.last_stuck,
    )


def _primary(
    jobset: JobSet, evidence: Evidence, verdict: rules.Verdict, foremost: Member | None
) -> tuple[str | None, str | None]:
    """Say where to read logs."""
    chosen = jobset.metadata.annotation_or_label(_PRIMARY_CONTAINER)
    usual = chosen or (foremost.container if foremost else None)
    if verdict.stuck:
        return verdict.stuck.pod, verdict.stuck.problem.container
    if verdict.phase in rules.FAILURES and (cause := evidence.cause) and cause.pod:
        return cause.pod, cause.container or usual
    return (foremost.name, usual) if foremost else (None, None)
