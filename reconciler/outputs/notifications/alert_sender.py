"""Posts one kind's alerts to one Alertmanager, at its own pace, so that it holds up no other."""

import asyncio
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import msgspec

from reconciler.outputs.notifications.delivery_status import DeliveryStatus
from reconciler.outputs.notifications.endpoint import Endpoint
from reconciler.store.alerts import Alert
from reconciler.util.times import utcnow

# Alertmanager resolves an alert that nobody has renewed for this long.
LAPSES_AFTER = timedelta(minutes=15)
_RETRY_SECONDS = 2.0
_BATCH_SIZE = 200
# Alertmanager ignores an end that lies in its future, and its clock may be behind ours.
_CLOCK_SKEW = timedelta(seconds=5)


class Notice(NamedTuple):
    """What Alertmanager should know of one alert."""

    alert: Alert
    is_firing: bool


class AlertSender:
    def __init__(
        self,
        endpoint: Endpoint,
        status: DeliveryStatus,
        *,
        renew_seconds: float,
        may_send: Callable[[], bool],
        on_resolved: Callable[[], None],
    ) -> None:
        self._endpoint = endpoint
        self._status = status
        self._renew_seconds = renew_seconds
        self._may_send = may_send
        self._on_resolved = on_resolved
        self._wanted: Mapping[str, Notice] = {}
        # Alertmanager has taken these. A renewal takes the firing ones out, so they are due again.
        self._taken: dict[str, Notice] = {}
        self._woken = asyncio.Event()

    def send(self, wanted: Mapping[str, Notice]) -> None:
        """Make Alertmanager know these, and keep it so until the next call."""
        self._wanted = wanted
        self._taken = {key: each for key, each in self._taken.items() if wanted.get(key) == each}
        self._woken.set()

    def has_resolved(self, key: str) -> bool:
        return key in self._taken and not self._taken[key].is_firing

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        renew_at = -math.inf
        while True:
            self._woken.clear()
            if clock() >= renew_at:
                renew_at = clock() + self._renew_seconds
                self._taken = {key: each for key, each in self._taken.items() if not each.is_firing}
            wake_at = renew_at
            if await self._post_due():
                self._status.note_success(self)
            else:
                wake_at = clock() + (self._endpoint.pause or _RETRY_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(wake_at):
                    await self._woken.wait()

    async def _post_due(self) -> bool:
        """Return whether all were taken. A refusal is retried too, since the alerts still hold."""
        due = [key for key, notice in self._wanted.items() if self._taken.get(key) != notice]
        for start in range(0, len(due), _BATCH_SIZE):
            if self._endpoint.pause or not self._may_send():
                return False
            keys = due[start : start + _BATCH_SIZE]
            batch = {key: self._wanted[key] for key in keys if key in self._wanted}
            now = utcnow()
            body = msgspec.json.encode([_as_posted(notice, now) for notice in batch.values()])
            problem = await self._endpoint.post(body, {"Content-Type": "application/json"})
            self._status.count("retried" if problem else "delivered", len(batch))
            if problem:
                self._status.note_failure(self, problem)
                return False
            self._taken |= batch
            if not all(notice.is_firing for notice in batch.values()):
                self._on_resolved()
        return True


def _as_posted(notice: Notice, now: datetime) -> dict[str, Any]:
    ends_at = now + LAPSES_AFTER if notice.is_firing else now - _CLOCK_SKEW
    return {
        "labels": notice.alert.labels,
        "annotations": notice.alert.annotations,
        "startsAt": min(notice.alert.since, now, ends_at),
        "endsAt": ends_at,
    }
