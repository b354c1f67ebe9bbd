"""Measures how long notebooks take to start."""

from datetime import datetime

from reconciler.kinds.notebook.model import NotebookDetails
from reconciler.model.rows import Row
from reconciler.recording.listener import Listener
from reconciler.telemetry.metrics import HUMAN_SECONDS, Metrics


class NotebookMetrics(Listener[NotebookDetails]):
    def __init__(self, metrics: Metrics) -> None:
        self._startups = metrics.histogram(
            "reconciler_notebook_startup_seconds",
            "From a notebook's creation, or the end of its stop, to running.",
            buckets=HUMAN_SECONDS,
        )

    def changed(
        self, before: Row[NotebookDetails] | None, after: Row[NotebookDetails], at: datetime
    ) -> None:
        if before and after.phase == "running" and (since := before.details.starting_since):
            self._startups.observe(max(0, (at - since).total_seconds()))
