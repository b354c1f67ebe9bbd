"""The terms of GPU accounting: what a pod holds, and what its owner does meanwhile."""

from datetime import datetime

from msgspec.structs import force_setattr

from reconciler.model.limits import MOST_QUEUED_GPUS
from reconciler.model.rows import Value

RUNNING = "running"
STARTING = "starting"
RECOVERING = "recovering"
STUCK = "stuck"
IDLE = "idle"
LEFTOVER = "leftover"
# Each second that a GPU is held is in exactly one of these states.
STATES = (RUNNING, STARTING, RECOVERING, STUCK, IDLE, LEFTOVER)
# These two figures stand beside the states, and are no part of their sum.
QUEUED = "queued"
IN_FAILED_ATTEMPTS = "in_failed_attempts"
FIGURES = ("held", *STATES, QUEUED, IN_FAILED_ATTEMPTS)

# Amounts are counted in MIG slices, so that their sums are exact.
SLICES_A_GPU = 7

# The name of each GPU resource, and its amount in slices.
Amounts = tuple[tuple[str, int], ...]


class Holding(Value, frozen=True):
    """A pod's stay on its node. A run's pod has one even if it holds no GPU."""

    pod_uid: str
    pod: str
    attempt: int
    node: str
    product: str | None
    amounts: Amounts
    # It claims devices through Dynamic Resource Allocation, which we can't count.
    has_claims: bool
    since: datetime
    until: datetime | None = None

    @property
    def slices_now(self) -> int:
        return 0 if self.until else sum(slices for _, slices in self.amounts)


class Period(Value, frozen=True, omit_defaults=True):
    """What an object does from `start` until its next period. The JSON names are stored."""

    start: datetime
    state: str
    cause: str | None = None
    attempt: int = 0
    # The slices that it asks for, if it is waiting in a queue.
    queued: int = 0

    def __post_init__(self) -> None:
        if self.queued > MOST_QUEUED_GPUS * SLICES_A_GPU:
            force_setattr(self, "queued", 0)

    @property
    def meaning(self) -> tuple[object, ...]:
        return self.state, self.cause, self.attempt, self.queued


class Activity(Value, frozen=True):
    """What an object does now. Its `start` is LONG_AGO if the evidence doesn't date it."""

    present: Period
    # The evidence shows that these periods came before, whether or not anyone watched them.
    earlier: tuple[Period, ...] = ()
    # When the state will change although no event has come.
    changes_at: datetime | None = None


class Interval(Value, frozen=True):
    """A row of `gpu_usage`. One whose state is QUEUED has no pod."""

    pod_uid: str
    pod: str | None
    attempt: int
    node: str | None
    resource: str
    product: str | None
    gpus: float
    state: str
    cause: str | None
    started_at: datetime
    ended_at: datetime | None


class StoredAccount(Value, frozen=True):
    periods: tuple[Period, ...] = ()
    # The pods that have an open interval.
    holdings: tuple[Holding, ...] = ()
    # If another scope wrote the account, this is when that scope last gave a sign of life.
    watched_until: datetime | None = None


class AccountWrite(Value, frozen=True):
    """One object's part of a batch."""

    uid: str
    periods: tuple[Period, ...]
    # The pods that have changed.
    holdings: list[Holding]
    # For each of these pods, `intervals` replace all that is stored from this time on.
    replaced_from: dict[str, datetime]
    intervals: list[Interval]


def in_gpus(slices: int) -> float:
    return slices / SLICES_A_GPU
