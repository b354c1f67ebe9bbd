"""Posts a Kubernetes Event on a run when it restarts or fails."""

from datetime import datetime

from reconciler.kube.events import NewEvent
from reconciler.model.kinds import Kind
from reconciler.model.rows import Row
from reconciler.recording.listener import Listener
from reconciler.runs import rules
from reconciler.runs.details import Details, restart_of
from reconciler.runtime.event_poster import EventPoster


class RunEvents(Listener[Details]):
    def __init__(self, kind: Kind[Details], poster: EventPoster) -> None:
        self._kind = kind
        self._poster = poster

    def changed(self, before: Row[Details] | None, after: Row[Details], at: datetime) -> None:
        if after.phase in rules.FAILURES and not (before and before.phase in rules.FAILURES):
            self._post(after, f"failed/{after.attempt}", after.reason, after.message, at)
        # Restarts from before we first saw the run are not announced.
        if before and restart_of(after) > restart_of(before):
            cause = f": {rules.tell(after.failures[-1])}" if after.failures else ""
            message = f"restarting (attempt {after.attempt}){cause}"
            self._post(after, f"restart/{restart_of(after)}", "Restarting", message, at)

    def _post(
        self, row: Row[Details], occasion: str, reason: str, message: str, at: datetime
    ) -> None:
        kind = self._kind
        subject = (kind.resource.api_version, kind.title, row.namespace, row.name, row.uid)
        self._poster.post(
            NewEvent(*subject, occasion, warning=True, reason=reason, message=message, at=at)
        )
