"""What a run's row holds in `details`. The JSON names are a released storage format."""

from datetime import datetime

import msgspec

from reconciler.model.rows import Culprit, Row, Value
from reconciler.pods.diagnosis import PodProblem

# A job is named by its group and its index there. A JobSet has many; other kinds have one a group.
JobKey = tuple[str, int]
# A rank adds the pod's index within its job, which is -1 if the job's pods have none.
Rank = tuple[str, int, int]


class Member(Value, frozen=True):
    """What we keep of a pod, also once it is gone."""

    name: str
    rank: Rank
    container: str
    created_at: datetime
    started: bool
    alive: bool


class BlockedPod(Value, frozen=True):
    """A pod that can't start."""

    pod: str
    rank: Rank
    problem: PodProblem = msgspec.field(name="trouble")
    since: datetime


class FailedGroup(Value, frozen=True):
    """A job that has failed or, if there is no `reason`, one of whose pods has."""

    job: JobKey
    job_attempt: int
    reason: str | None


class Details(Value, frozen=True, kw_only=True, omit_defaults=True):
    parent_kind: str | None = None
    parent_name: str | None = None
    pods: int | None = None
    restarts_charged: int | None = None
    max_restarts: int | None = None
    error_kind: str | None = None
    primary_pod: str | None = None
    primary_container: str | None = None
    started_at: datetime | None = None
    finished_at: datetime | None = None

    # The remaining fields are what the next process must remember. These are of the row's attempt:
    job_restarts: int = 0
    # All pods have come up since the last restart.
    recovered: bool = False
    lowest_started: Member | None = msgspec.field(name="foremost", default=None)
    blocked: BlockedPod | None = msgspec.field(name="stuck", default=None)
    failed_group: FailedGroup | None = msgspec.field(name="doom", default=None)
    # This pod has failed, though the attempt hasn't yet.
    suspect: Culprit | None = None

    # The reason and time of the last pod that failed the run by not starting, in any attempt.
    last_blocked: tuple[str, datetime] | None = msgspec.field(name="last_stuck", default=None)


def restart_of(row: Row[Details]) -> tuple[int, int]:
    """Return how often the run has been restarted as a whole, and then job by job."""
    return row.attempt or 0, row.details.job_restarts
