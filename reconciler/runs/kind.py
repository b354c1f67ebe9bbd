"""Makes a whole kind from an adapter and the watches of what it reads."""

from functools import partial
from typing import Any

from reconciler.cluster.nodes import NODES
from reconciler.model.kinds import RUNS_VIEW, Kind, Watch
from reconciler.pods.events import POD_PROGRESS, WARNINGS
from reconciler.runs.adapter import RunAdapter
from reconciler.runs.details import RunDetails
from reconciler.runs.presentation import PRESENTATION
from reconciler.runs.tracker import RunTracker
from reconciler.schedulers import known as schedulers


def run_kind(
    adapter: RunAdapter[Any],
    *watches: Watch,
    view: str = RUNS_VIEW,
    aliases: tuple[str, ...] = (),
    tracker: type[RunTracker] = RunTracker,
) -> Kind[RunDetails]:
    """`watches` are the job's own, and then those of its Jobs and pods."""
    return Kind(
        watches=(*watches, WARNINGS, POD_PROGRESS, NODES, *schedulers.WATCHES),
        details=RunDetails,
        tracker=partial(tracker, adapter),
        view=view,
        presentation=PRESENTATION,
        aliases=aliases,
        is_run=True,
    )
