"""What the pods' exits alone say of who is to blame."""

from collections.abc import Sequence

from reconciler.logs.weighing import TIE
from reconciler.model.rows import Culprit
from reconciler.pods.diagnosis import DISRUPTIONS
from reconciler.pods.problems import SYSTEM
from reconciler.runs.findings import ALL, ONE, UNKNOWN, Basis, Finding

CRASH, OOM = "ContainerFailed", "OOMKilled"

# These sentences are stored, and tell the next process that a failure rests on exits alone.
_REPORTED = "Kubernetes itself reports how this pod ended."
_ALONE = "No other pod failed by itself."
_FIRST = "It was the first to exit. Its peers' logs could still show another culprit."
_TIED = "Several pods failed at the same time, and no log tells them apart."
_ALL_ALIKE = "Every rank ended in the same way."
_NO_POD = "No pod was seen to fail."
WHYS_OF_EXITS = (None, _REPORTED, _ALONE, _FIRST, _TIED, _ALL_ALIKE, _NO_POD)


def by_exits(failed: Sequence[Culprit], ranks: int) -> Finding:
    """`failed` has the root cause first."""
    root, *others = failed
    alike = [other for other in others if weight(other) == weight(root)]
    tied = [other for other in alike if other.failed_at - root.failed_at <= TIE]
    share_a_node = root.reason in DISRUPTIONS and {other.node for other in tied} == {root.node}
    scope: str
    if not root.pod:
        scope, why = UNKNOWN, _NO_POD
    elif root.reason == OOM and 1 < ranks <= len(alike) + 1:
        scope, why = ALL, _ALL_ALIKE
    elif tied and not share_a_node:
        scope, why = UNKNOWN, _TIED
    else:
        scope, why = ONE, _REPORTED if root.reason != CRASH else _FIRST if others else _ALONE
    return Finding(culprit=root, scope=scope, why=why, basis=Basis.EXITS, summary=root.message)


def weight(culprit: Culprit) -> int:
    """A lower weight is less likely a victim's. NCCL aborts a victim, and a teardown ends one."""
    code = culprit.exit_code or 0
    by_signal = 128 < code < 160
    signs = (
        culprit.error_kind == SYSTEM,
        culprit.reason == OOM,
        by_signal and code not in (134, 143),
    )
    return (*signs, by_signal, True).index(True)
