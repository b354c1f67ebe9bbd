"""Kubeflow Notebooks."""

from reconciler.kinds.notebook.model import NotebookDetails
from reconciler.kinds.notebook.presentation import PRESENTATION
from reconciler.kinds.notebook.tracker import WATCHES, NotebookTracker
from reconciler.model.kinds import Kind

NOTEBOOK = Kind(
    watches=WATCHES,
    details=NotebookDetails,
    tracker=NotebookTracker,
    view="notebooks",
    presentation=PRESENTATION,
    aliases=("nb",),
)
