"""Makes a whole kind from an adapter and the watches of what it reads."""

from functools import partial
from typing import Any

from reconciler.model.kinds import Kind, Watch
from reconciler.runs.details import Details
from reconciler.runs.model import RunAdapter
from reconciler.runs.presentation import PRESENTATION
from reconciler.runs.tracker import RunTracker


def run_kind(
    adapter: RunAdapter[Any], *watches: Watch, view: str, aliases: tuple[str, ...] = ()
) -> Kind[Details]:
    """`watches` are the job's own, and then those of its Jobs and pods."""
    return Kind(
        watches=watches,
        details=Details,
        tracker=partial(RunTracker, adapter),
        view=view,
        presentation=PRESENTATION,
        aliases=aliases,
        is_run=True,
    )
