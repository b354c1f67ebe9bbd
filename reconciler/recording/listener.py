"""How metrics, Events and other outputs hear of a kind's rows."""

from datetime import datetime
from typing import Generic

from reconciler.model.rows import D, Row


class Listener(Generic[D]):
    """Only the leader calls its listeners. A listener overrides the calls that it needs."""

    def changed(self, before: Row[D] | None, after: Row[D], at: datetime) -> None:
        """A row has changed. This comes before the commit, so it may repeat after a takeover."""

    def committed(self, row: Row[D]) -> None:
        """A row is in the database."""

    def claimed(self) -> None:
        """We have taken over the kind's rows, or have read them again after a lost connection."""
