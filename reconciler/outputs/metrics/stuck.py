"""Counts the stuck objects of any kind."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from reconciler.kinds.jobset import JOBSET
from reconciler.outputs.parents import Parents
from reconciler.recording.controller import KindController
from reconciler.telemetry.metrics import Metrics, Sample


def declare_stuck_gauge(
    controller: KindController[Any], parents: Parents, metrics: Metrics
) -> None:
    def count_stuck() -> Iterable[Sample]:
        counts: Counter[tuple[str, str, str]] = Counter()
        for (namespace, _, cause, *_), count in controller.counts():
            if cause:
                counts[namespace, controller.kind.title, cause] += count
        for row in parents.children().values() if controller.kind is JOBSET else ():
            if row.stuck and row.cause:
                counts[row.namespace, JOBSET.title, row.cause] -= 1
        return [(labels, count) for labels, count in counts.items() if count > 0]

    metrics.gauges(
        "reconciler_stuck",
        "Objects for which waiting is unlikely to help. Only the leader reports them.",
        ["namespace", "kind", "cause"],
        count_stuck,
    )
