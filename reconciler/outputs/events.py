"""Posts a Kubernetes Event on any object that gets stuck, and on a run that restarts or fails."""

from datetime import datetime
from typing import Any

from reconciler.kube.events import warning_on
from reconciler.model.kinds import Kind
from reconciler.model.rows import Row
from reconciler.recording.listener import Listener
from reconciler.runs import phase
from reconciler.runs.blame.event_annotations import as_annotations
from reconciler.runs.details import RunDetails, restart_of
from reconciler.runs.wording import tell_failure
from reconciler.runtime.event_poster import EventPoster
from reconciler.util.times import utcnow


class StuckEvents(Listener[Any]):
    def __init__(self, kind: Kind[Any], poster: EventPoster) -> None:
        self._kind = kind
        self._poster = poster

    def changed(self, before: Row[Any] | None, after: Row[Any], at: datetime) -> None:
        if (
            after.stuck
            and after.cause
            and after.namespace  # we have no right to write about cluster-scoped objects
            and not (before and before.stuck and before.cause == after.cause)
        ):
            occasion = f"stuck/{after.cause}/{after.details.cause_since}"
            resource = self._kind.resource
            message = f"stuck: {after.message}"
            self._poster.post(warning_on(resource, after, occasion, after.cause, message, utcnow()))


class RunEvents(Listener[RunDetails]):
    def __init__(self, kind: Kind[RunDetails], poster: EventPoster) -> None:
        self._kind = kind
        self._poster = poster

    def changed(self, before: Row[RunDetails] | None, after: Row[RunDetails], at: datetime) -> None:
        if after.phase in phase.FAILURES and not (before and before.phase in phase.FAILURES):
            self._post(after, f"failed/{after.attempt}", after.reason, after.message, at)
        elif before and after.phase in phase.FAILURES and _blamed(after) != _blamed(before):
            occasion = f"failed/{after.attempt}/{_blamed(after)}"
            self._post(after, occasion, after.reason, after.message, utcnow())
        # Restarts from before we first saw the run are not announced.
        if before and restart_of(after) > restart_of(before):
            self._announce_restart(after, "", at)
        elif before and _corrects_announced_restart(before, after):
            self._announce_restart(after, f"/{_blamed(after)}", utcnow())

    def _announce_restart(self, row: Row[RunDetails], correction: str, at: datetime) -> None:
        cause = f": {tell_failure(row.failures[-1])}" if row.failures else ""
        message = f"restarting (attempt {row.attempt}){cause}"
        self._post(row, f"restart/{restart_of(row)}{correction}", "Restarting", message, at)

    def _post(
        self, row: Row[RunDetails], occasion: str, reason: str, message: str, at: datetime
    ) -> None:
        facts = as_annotations(row.failures[-1]) if row.failures else None
        event = warning_on(self._kind.resource, row, occasion, reason, message, at, facts)
        self._poster.post(event)


def _blamed(row: Row[RunDetails]) -> str:
    """An Event is followed by another if later evidence changes any of this."""
    return "/".join(
        f"{f.attempt}/{f.pod}/{f.cause}/{f.scope}/{f.exit_code}/{f.error_kind}"
        for f in row.failures[-1:]
    )


def _corrects_announced_restart(before: Row[RunDetails], after: Row[RunDetails]) -> bool:
    last = [row.failures[-1].attempt + 1 for row in (before, after) if row.failures]
    return last == [after.attempt, after.attempt] and _blamed(before) != _blamed(after)
