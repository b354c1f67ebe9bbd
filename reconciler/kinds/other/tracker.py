"""Judges an inferred owner as a run whose pods work alone, and claims no more than they show."""

import dataclasses
from datetime import datetime

from msgspec.structs import replace

from reconciler.cluster.pods import ClusterPod
from reconciler.kinds.other.inference import BARE_POD, Owner
from reconciler.model.kinds import IsVisible, Judgement
from reconciler.model.objects import Condition
from reconciler.model.rows import NO_PODS, UNWATCHED, Row
from reconciler.pods.template import TemplateSpec, devices_in
from reconciler.runs.adapter import Group, Reported, Run, RunAdapter, RunEnding
from reconciler.runs.budget import Budget
from reconciler.runs.details import RunDetails
from reconciler.runs.tracker import RunTracker
from reconciler.settings import Settings


class OtherAdapter:
    def describe(self, job: Owner) -> Run:
        groups = tuple(_group(pod, count, job.kind) for pod, count in job.groups)
        return Run(
            kind=job.kind,
            metadata=job.metadata,
            groups=groups,
            rank_zero=(groups[0].name, -1, -1),
            budget=Budget(limit=None),
            reported=Reported(),
            retries_pods=True,
            ending=_ending(job.last_pod) if job.last_pod else None,
        )


def _group(pod: ClusterPod, count: int, kind: str) -> Group:
    """An owner that we can't read may do without any of its pods, so none of them fails it."""
    template = TemplateSpec(pod.spec.containers)
    template.gpus = devices_in(pod.spec.gpus)
    template.slices = sum(slices for _, slices in pod.spec.gpus)
    return Group(
        name=pod.metadata.place.rank[0],
        pods=count,
        template=template,
        counts_restarts=pod.spec.restart_policy != "Never",
        spare=0 if kind == BARE_POD else count,
        works_alone=True,
    )


def _ending(pod: ClusterPod) -> RunEnding:
    status = pod.status
    condition = Condition(
        reason=status.reason or status.phase,
        message=status.message,
        last_transition_time=status.changed_at,
    )
    return RunEnding(condition=condition, succeeded=status.phase == "Succeeded")


class OtherTracker(RunTracker):
    def __init__(
        self, adapter: RunAdapter[Owner], settings: Settings, is_visible: IsVisible
    ) -> None:
        # A server may rightly print nothing for hours, so no log is read.
        super().__init__(adapter, dataclasses.replace(settings, logs=False), is_visible)

    def judge(
        self, uid: str, previous: Row[RunDetails] | None, now: datetime
    ) -> Judgement[RunDetails]:
        judgement = super().judge(uid, previous, now)
        run = self._evidence[uid].run
        assert run is not None
        row = judgement.row
        row = replace(
            row,
            owner_kind=run.kind,
            # Any other owner may yet make more pods.
            final=row.final and run.kind == BARE_POD,
            created_at=min(row.created_at, (previous or row).created_at),
        )
        return replace(judgement, row=row)

    def close(self, row: Row[RunDetails], reason: str, at: datetime) -> Row[RunDetails]:
        if row.owner_kind == BARE_POD or reason == UNWATCHED:
            return super().close(row, reason, at)
        has_ended = row.details.finished_at is not None
        closed = super().close(replace(row, final=has_ended), reason, at)
        message = row.message if has_ended else "it has no pod that asks for accelerators any more"
        return replace(closed, reason=NO_PODS, message=message, final=False)
