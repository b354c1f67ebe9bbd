"""Turns a run's verdict into its row."""

from datetime import datetime

import msgspec

from reconciler.model.rows import UNWATCHED, VANISHED, Row
from reconciler.runs.details import Details, FailedGroup, Member
from reconciler.runs.model import Run
from reconciler.runs.rules import FAILURES, Case, Verdict
from reconciler.util.text import NAME_LIMIT, storable

_PRIMARY_CONTAINER = "flyte.org/primary-container"


def open_row(case: Case, verdict: Verdict, user_key: str) -> Row[Details]:
    meta, previous, failures = case.run.metadata, case.previous, case.failures
    details = _details(case, verdict)
    last = [(failure.reason, failure.failed_at) for failure in failures[-1:]]
    last += filter(None, [details.last_blocked])
    last_reason, last_at = max(last, key=lambda pair: pair[1]) if last else (None, None)
    creator = meta.annotation_or_label(user_key)
    return Row(
        uid=meta.uid,
        namespace=meta.namespace,
        name=meta.name,
        labels=meta.labels,
        created_by=creator and storable(creator, NAME_LIMIT),
        image=storable(_image(case.run), NAME_LIMIT) or None,
        gpus=case.run.gpus,
        phase=verdict.phase,
        reason=verdict.reason,
        message=storable(verdict.message),
        attempt=case.evidence.number,
        final=verdict.final,
        last_failure_reason=last_reason,
        last_failure_at=last_at,
        created_at=meta.creation_timestamp or (previous.created_at if previous else case.now),
        details=details,
        failures=failures,
    )


def closed_row(row: Row[Details], reason: str, at: datetime) -> Row[Details]:
    replace = msgspec.structs.replace
    if row.final:
        return replace(row, deleted_at=at)
    if reason == UNWATCHED:  # the run goes on, for all we know
        return replace(row, reason=reason, message="it is no longer watched", deleted_at=at)
    row = replace(row, final=True, deleted_at=at, details=replace(row.details, finished_at=at))
    if row.phase in FAILURES:
        return row
    unseen = "deleted while nobody watched; it may have finished first"
    message = unseen if reason == VANISHED else "deleted before it finished"
    return replace(row, phase="Aborted", reason=reason, message=message)


def _details(case: Case, verdict: Verdict) -> Details:
    run, evidence, previous, failures = case.run, case.evidence, case.previous, case.failures
    parent, lowest = run.metadata.controller, evidence.attempt.lowest_started(run)
    pod, container = _primary(case, verdict, lowest)
    finished_at = previous and previous.final and previous.details.finished_at
    has_failed = bool(failures) and failures[-1].attempt == evidence.number
    last_blocked = (previous and previous.details.last_blocked) or evidence.stored_last_blocked
    if verdict.blocked:
        last_blocked = verdict.reason, verdict.began or case.now
    return Details(
        parent_kind=parent.kind if parent else None,
        parent_name=parent.name if parent else None,
        pods=run.pods,
        restarts_charged=run.budget.used,
        max_restarts=run.budget.limit,
        error_kind=verdict.error_kind,
        primary_pod=pod,
        primary_container=storable(container or "", NAME_LIMIT) or None,
        started_at=case.started_at,
        finished_at=(finished_at or verdict.began or case.now) if verdict.final else None,
        job_restarts=evidence.attempt.job_restarts,
        recovered=case.recovered,
        lowest_started=lowest and msgspec.structs.replace(lowest, alive=False),
        blocked=evidence.attempt.blocked.first(),
        failed_group=_failed_group(case),
        suspect=None if has_failed else evidence.cause,
        last_blocked=last_blocked,
    )


def _failed_group(case: Case) -> FailedGroup | None:
    """One failed job is enough to remember. Keeping to the same one saves writes."""
    known, attempt = case.previous and case.previous.details.failed_group, case.evidence.attempt
    if known and attempt.still_holds(known):
        return known
    return next(iter(attempt.failed_groups(case.run)), None)


def _image(run: Run) -> str:
    group = run.group(run.rank_zero[0])
    container = run.metadata.annotation_or_label(_PRIMARY_CONTAINER)
    return group.template.image_of(container) if group else ""


def _primary(case: Case, verdict: Verdict, lowest: Member | None) -> tuple[str | None, str | None]:
    """Return the pod and the container whose logs are most worth reading."""
    chosen = case.run.metadata.annotation_or_label(_PRIMARY_CONTAINER)
    usual = chosen or (lowest.container if lowest else None)
    if verdict.blocked:
        return verdict.blocked.pod, verdict.blocked.problem.container
    if verdict.phase in FAILURES and (cause := case.evidence.cause) and cause.pod:
        return cause.pod, cause.container or usual
    return (lowest.name, usual) if lowest else (None, None)
