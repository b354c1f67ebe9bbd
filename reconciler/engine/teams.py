"""Names an object's team, from a label on the object or else on its namespace."""

from reconciler.model import limits
from reconciler.model.objects import LabelledObject
from reconciler.model.rows import D, Row


class Teams:
    def __init__(self, label: str) -> None:
        limits.always_keep(label)
        self._label = label
        self._of_namespace: dict[str, str | None] = {}

    def note_namespace(self, namespace: LabelledObject) -> bool:
        """Return whether its team has changed. A deleted one stays, for the rows that it closes."""
        name = namespace.metadata.name
        team = namespace.metadata.labels.get(self._label) or None
        if team == self._of_namespace.get(name):
            return False
        self._of_namespace[name] = team
        return True

    def team_of(self, row: Row[D]) -> str | None:
        return row.labels.get(self._label) or self._of_namespace.get(row.namespace)
