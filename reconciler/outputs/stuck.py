"""Tells of stuck objects of any kind, with a gauge and with an Event on each."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from reconciler.kube.events import warning_on
from reconciler.model.rows import Row
from reconciler.recording.controller import KindController
from reconciler.recording.listener import Listener
from reconciler.runtime.event_poster import EventPoster
from reconciler.telemetry.metrics import Metrics, Sample
from reconciler.util.times import utcnow


class StuckReporter(Listener[Any]):
    def __init__(self, controller: KindController[Any], poster: EventPoster, metrics: Metrics):
        self._controller = controller
        self._poster = poster
        metrics.gauges(
            "reconciler_stuck",
            "Objects for which waiting is unlikely to help. Only the leader reports them.",
            ["namespace", "kind", "cause"],
            self._count,
        )

    def changed(self, before: Row[Any] | None, after: Row[Any], at: datetime) -> None:
        if (
            after.stuck
            and after.cause
            and after.namespace  # we have no right to write about cluster-scoped objects
            and not (before and before.stuck and before.cause == after.cause)
        ):
            occasion = f"stuck/{after.cause}/{after.details.cause_since}"
            resource = self._controller.kind.resource
            message = f"stuck: {after.message}"
            self._poster.post(warning_on(resource, after, occasion, after.cause, message, utcnow()))

    def _count(self) -> Iterable[Sample]:
        counts: Counter[tuple[str, str, str]] = Counter()
        for (namespace, _, cause, *_), count in self._controller.counts():
            if cause:
                counts[namespace, self._controller.kind.title, cause] += count
        return counts.items()
