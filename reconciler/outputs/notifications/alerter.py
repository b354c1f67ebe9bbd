"""Keeps Alertmanager's alerts equal to one kind's committed rows."""

import hashlib
import math
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec

from reconciler.model.rows import Row
from reconciler.outputs.notifications import wording
from reconciler.outputs.notifications.endpoint import Endpoint
from reconciler.outputs.notifications.follower import IDLE_SECONDS, Follower
from reconciler.outputs.notifications.status import DELIVERED, RETRIED, Status
from reconciler.pods.troubles import CRASH_LOOP
from reconciler.recording.controller import KindController
from reconciler.store import alerts
from reconciler.store.alerts import Alert, Trouble
from reconciler.store.connection import Connection, DatabaseError
from reconciler.util.times import utcnow

# Alertmanager keeps alerts only in memory, so after its restart it lacks them for this long.
RENEW_SECONDS = 30.0
# Alertmanager resolves an alert that nobody has renewed for this long.
LAPSES_AFTER = timedelta(minutes=15)
_RETRY_SECONDS = 2.0
_LOG_POLL_SECONDS = 1.0
_BATCH_SIZE = 200
# Alertmanager ignores an end that lies in its future, and its clock may be behind ours.
_CLOCK_SKEW = timedelta(seconds=5)


class Alerter(Follower):
    rest_seconds = 0.5

    def __init__(
        self,
        controller: KindController[Any],
        connection: Connection,
        status: Status,
        endpoint: Endpoint,
        *,
        logs: bool,
    ) -> None:
        super().__init__(controller, connection, status)
        self._endpoint = endpoint
        self._logs = logs
        # These are the objects in trouble and their alerts, as of our last reading.
        self._uids: set[str] = set()
        self._firing: dict[str, Alert] = {}
        # Alertmanager has taken these since the last renewal.
        self._posted: dict[str, Alert] = {}
        self._renew_at = -math.inf

    def committed(self, row: Row[Any]) -> None:
        is_failed = row.phase in self._kind.presentation.failed_phases or row.cause == CRASH_LOOP
        if is_failed or row.stuck or row.uid in self._uids:
            self._uids.add(row.uid)
            self.wake()

    async def step(self) -> float:
        if self._clock() >= self._renew_at:
            self._renew_at, self._posted = self._clock() + RENEW_SECONDS, {}
        try:
            wait = await self._catch_up()
        except DatabaseError:
            await self._fire()  # our own outage must not look like the end of their trouble
            raise
        return max(0, min(wait, self._renew_at - self._clock()))

    def _stand_by(self) -> float:
        """Another leader may resolve our alerts, so what we knew of them no longer holds."""
        self._firing, self._posted = {}, {}
        return super()._stand_by()

    async def _catch_up(self) -> float:
        connection, token = self._connection, self._sync.store.token
        failed_phases, heard_of = self._kind.presentation.failed_phases, set(self._uids)
        troubles = await alerts.troubled(connection, token, failed_phases, CRASH_LOOP)
        # This comes second: if we have been fenced out, the first answer was empty for that reason.
        if (raised := await alerts.raised(connection, token)) is None:
            return self._stand_by()
        self._uids = (self._uids - heard_of) | {each.uid for each in troubles}
        known = [each for each in troubles if not (self._logs and each.awaits_logs)]
        firing = {_key(alert): alert for alert in map(alert_for, known)}
        # An alert is stored before it is raised, so that whoever leads next can resolve it.
        if fresh := {key: alert for key, alert in firing.items() if raised.get(key) != alert}:
            await alerts.remember(connection, token, fresh)
        self._firing = firing
        self._posted = {key: self._posted[key] for key in self._posted.keys() & firing.keys()}
        ended = {key: alert for key, alert in raised.items() if key not in firing}
        if not (await self._fire() and await self._post(ended, utcnow() - _CLOCK_SKEW)):
            return self._endpoint.pause or _RETRY_SECONDS
        if ended:
            await alerts.forget(connection, token, list(ended))
        self._status.note_success(self)
        return _LOG_POLL_SECONDS if len(known) < len(troubles) else IDLE_SECONDS

    async def _fire(self) -> bool:
        due = {key: alert for key, alert in self._firing.items() if self._posted.get(key) != alert}
        if is_taken := await self._post(due, utcnow() + LAPSES_AFTER):
            self._posted |= due
        return is_taken

    async def _post(self, chosen: Mapping[str, Alert], ends_at: datetime) -> bool:
        """Return whether all were taken. A refusal is retried too, since the alerts still hold."""
        latest_start = min(ends_at, utcnow())
        items = [
            {
                "labels": alert.labels,
                "annotations": alert.annotations,
                "startsAt": min(alert.since, latest_start),
                "endsAt": ends_at,
            }
            for alert in chosen.values()
        ]
        for start in range(0, len(items), _BATCH_SIZE):
            if self._endpoint.pause or not self._sync.may_write:
                return False
            batch = items[start : start + _BATCH_SIZE]
            body = msgspec.json.encode(batch)
            problem = await self._endpoint.post(body, {"Content-Type": "application/json"})
            self._status.count(RETRIED if problem else DELIVERED, len(batch))
            if problem:
                self._status.note_failure(self, problem)
                return False
        return True


def alert_for(trouble: Trouble) -> Alert:
    names = ("cluster", "namespace", "kind", "name", "team", "cause", "error_kind")
    labels = {"alertname": "WorkloadFailed" if trouble.failed else "WorkloadStuck"}
    labels |= {name: value for name in names if (value := getattr(trouble, name))}
    who = wording.subject(trouble.cluster, trouble.kind, trouble.namespace, trouble.name)
    what = "failed" if trouble.failed else "is stuck"
    summary = wording.sentence(who, what, trouble.cause, trouble.message)
    return Alert(labels, {"message": trouble.message, "summary": summary}, trouble.since)


def _key(alert: Alert) -> str:
    """Alertmanager knows an alert by its labels, so objects that reuse a name may share one."""
    return hashlib.sha256(msgspec.json.encode(alert.labels, order="sorted")).hexdigest()
