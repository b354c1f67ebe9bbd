"""The root cause of each attempt: the earliest real failure among all its ranks."""

from collections.abc import Collection, Iterable
from datetime import datetime

import msgspec

from reconciler.model.objects import Condition
from reconciler.model.rows import Culprit, Failure
from reconciler.pods.diagnosis import DISRUPTIONS, SYSTEM, USER, PodProblem
from reconciler.pods.model import Pod
from reconciler.runs.model import Placement
from reconciler.util.text import NAME_LIMIT, storable

MOST_OTHERS = 10


class _Suspects:
    """Those who may be to blame for one attempt."""

    def __init__(self) -> None:
        # The root cause comes first, then the next few. Equals stay in the order they were seen in.
        self.culprits: list[Culprit] = []
        # The job's reason or else the run's, which stands in when no pod is to blame.
        self.fallback: Culprit | None = None
        # Until the attempt has failed, its jobs may still retry the pods that fail.
        self.failed = False

    @property
    def root(self) -> Culprit | None:
        return self.culprits[0] if self.culprits else self.fallback

    def note(self, culprit: Culprit, *, by_kubelet: bool = False) -> None:
        if culprit.pod is None:
            known = self.fallback
            if known is None or (culprit.replicated_job and not known.replicated_job):
                self.fallback = culprit
            return
        for position, known in enumerate(self.culprits):
            if known.pod == culprit.pod:
                self.culprits[position] = _merge(known, culprit, by_kubelet)
                break
        else:
            self.culprits.append(culprit)
        self.culprits.sort(key=_order)
        del self.culprits[MOST_OTHERS + 1 :]

    def restore(self, stored: Iterable[Culprit]) -> None:
        """Stored culprits go first: they were seen first, and their pods may be gone."""
        seen = [*self.culprits, *filter(None, [self.fallback])]
        self.culprits, self.fallback = [], None
        for culprit in (*stored, *seen):
            self.note(culprit)

    def failure(self, attempt: int) -> Failure | None:
        root = self.root
        if root is None or not self.failed:
            return None
        others = tuple(msgspec.structs.replace(other, message="") for other in self.culprits[1:])
        return Failure(**msgspec.structs.asdict(root), attempt=attempt, others=others)


class RootCauses:
    def __init__(self) -> None:
        self._suspects: dict[int, _Suspects] = {}
        # A run may have thousands of failures, so each is built again only when it has changed.
        self._failures: dict[int, Failure] = {}
        self._in_order: tuple[Failure, ...] = ()
        self._changed: set[int] = set()

    @property
    def attempts(self) -> Collection[int]:
        return self._suspects.keys()

    def root(self, attempt: int) -> Culprit | None:
        suspects = self._suspects.get(attempt)
        return suspects.root if suspects else None

    def failures(self, up_to: int) -> tuple[Failure, ...]:
        """Later attempts wait until the run has reached them, since anyone can label a pod."""
        if ready := {attempt for attempt in self._changed if attempt <= up_to}:
            self._changed -= ready
            for attempt in ready:
                if failure := self._suspects[attempt].failure(attempt):
                    self._failures[attempt] = failure
            self._in_order = tuple(self._failures[key] for key in sorted(self._failures))
        return self._in_order

    def note(self, attempt: int, culprit: Culprit, *, by_kubelet: bool) -> None:
        self._change(attempt).note(culprit, by_kubelet=by_kubelet)

    def fail(self, attempt: int, fallback: Culprit | None = None) -> None:
        if fallback:
            self._change(attempt).note(fallback)
        if attempt in self._suspects and not self._suspects[attempt].failed:
            self._change(attempt).failed = True

    def clear_recovered(self, attempt: int, pod: str) -> None:
        """The pod shows no fault any more, because its sidecar or init container has recovered."""
        if (suspects := self._suspects.get(attempt)) and not suspects.failed:
            suspects.culprits = [culprit for culprit in suspects.culprits if culprit.pod != pod]

    def restore(self, attempt: int, suspect: Culprit | None, failures: Iterable[Failure]) -> None:
        if suspect:
            self._change(attempt).restore([suspect])
        for failure in failures:
            root = Culprit(**{name: getattr(failure, name) for name in Culprit.__struct_fields__})
            self._change(failure.attempt).restore([root, *failure.others])
            self.fail(failure.attempt)

    def _change(self, attempt: int) -> _Suspects:
        self._changed.add(attempt)
        if attempt not in self._suspects:
            self._suspects[attempt] = _Suspects()
        return self._suspects[attempt]


def blame_condition(condition: Condition, job: Placement | None, now: datetime) -> Culprit:
    return Culprit(
        replicated_job=job.rank[0] if job else None,
        job_index=job.rank[1] if job else None,
        reason=storable(condition.reason, NAME_LIMIT) or "Failed",
        message=storable(condition.message),
        error_kind=USER,
        failed_at=condition.last_transition_time or now,
    )


def blame_pod(pod: Pod, place: Placement, problem: PodProblem, now: datetime) -> Culprit:
    group, job_index, pod_index = place.rank
    return Culprit(
        pod=pod.metadata.name,
        replicated_job=group,
        job_index=job_index,
        completion_index=pod_index if pod_index >= 0 else None,
        node=pod.spec.node_name or None,
        container=problem.container and storable(problem.container, NAME_LIMIT),
        exit_code=problem.exit_code,
        reason=problem.reason,
        message=problem.message,
        error_kind=problem.error_kind,
        failed_at=problem.at or now.replace(microsecond=0),
    )


def _order(culprit: Culprit) -> tuple[datetime, bool, bool]:
    """Ties are common: times are whole seconds, and the other ranks die right after the first."""
    return culprit.failed_at, culprit.error_kind != SYSTEM, culprit.reason != "OOMKilled"


def _merge(known: Culprit, later: Culprit, by_kubelet: bool) -> Culprit:
    """A pod's first crash stands, unless it turns out that the pod was being disrupted."""
    if later.reason not in DISRUPTIONS:
        return known
    if known.reason not in DISRUPTIONS:  # the kubelet kills first, and says why afterwards
        return later if by_kubelet or later.failed_at <= known.failed_at else known
    if later.exit_code is None and known.exit_code is not None:
        return known
    return msgspec.structs.replace(later, failed_at=min(known.failed_at, later.failed_at))
