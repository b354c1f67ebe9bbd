"""The root cause of one attempt: the earliest real failure among all its ranks."""

from datetime import datetime

import msgspec

from reconciler.model.rows import Culprit, Failure
from reconciler.pods.diagnosis import DISRUPTIONS, SYSTEM

MOST_OTHERS = 10


class Causes:
    def __init__(self) -> None:
        # The root cause, then the next few. Equals stay in the order they were seen in.
        self.culprits: list[Culprit] = []
        # The Job's reason or else the JobSet's, for when no pod is to blame.
        self.fallback: Culprit | None = None
        # The attempt has failed. Until then its Jobs may absorb what its pods do.
        self.failed = False

    @property
    def root(self) -> Culprit | None:
        return self.culprits[0] if self.culprits else self.fallback

    def clear_recovered(self, pod: str) -> None:
        """The pod shows no fault any more: its sidecar or init container has recovered."""
        if not self.failed:
            self.culprits = [culprit for culprit in self.culprits if culprit.pod != pod]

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

    def restore(self, stored: list[Culprit]) -> None:
        """What was stored was seen first, and may be all that is left of a pod."""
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


def culprits_of(failure: Failure) -> list[Culprit]:
    root = Culprit(**{name: getattr(failure, name) for name in Culprit.__struct_fields__})
    return [root, *failure.others]


def _order(culprit: Culprit) -> tuple[datetime, bool, bool]:
    """Times are whole seconds, and in a collective the other ranks die right after the first."""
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
