"""Finds the JobSets that a recorded TrainJob stands for, so that sums count each run once."""

from collections.abc import Iterator, Sequence
from typing import Any

from reconciler.kinds.jobset import JOBSET
from reconciler.kinds.trainjob import TRAINJOB
from reconciler.model.rows import Row
from reconciler.recording.controller import KindController


class Parents:
    def __init__(self, controllers: Sequence[KindController[Any]]) -> None:
        self._controllers = {controller.kind.title: controller for controller in controllers}

    def children(self) -> dict[str, Row[Any]]:
        """Return those JobSets' rows, by UID. The view `counted_objects` has the same rule."""
        parents = {(row.namespace, row.name) for row in self._rows(TRAINJOB.title)}
        rows = self._rows(JOBSET.title) if parents else ()
        return {r.uid: r for r in rows if _names_a_parent(r) and (r.namespace, r.name) in parents}

    def stands_for(self, row: Row[Any]) -> bool:
        return _names_a_parent(row) and row.uid in self.children()

    def _rows(self, title: str) -> Iterator[Row[Any]]:
        if controller := self._controllers.get(title):
            yield from (entry.record.row for entry in controller.engine.buffer.entries.values())


def _names_a_parent(row: Row[Any]) -> bool:
    return (row.details.parent_kind, row.details.parent_name) == (TRAINJOB.title, row.name)
