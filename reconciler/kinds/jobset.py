"""JobSets."""

from reconciler.model.kinds import Kind
from reconciler.runs.details import Details
from reconciler.runs.presentation import PRESENTATION
from reconciler.runs.tracker import WATCHES, JobSetTracker

JOBSET = Kind(WATCHES, Details, JobSetTracker, "jobsets", PRESENTATION, ("js",), is_run=True)
