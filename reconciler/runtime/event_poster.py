"""Posts Events without making a reconcile wait for them."""

import structlog

from reconciler.kube.errors import ApiError
from reconciler.kube.events import NewEvent, post
from reconciler.runtime.controller import Context, Part
from reconciler.runtime.queue import WorkQueue
from reconciler.runtime.workers import Workers
from reconciler.util.times import utcnow

log = structlog.get_logger()

# The API server keeps an Event for an hour, so there is no point in posting an older one.
EVENT_LIFETIME_SECONDS = 3600


class EventPoster(Part):
    def __init__(self, controller: str, context: Context) -> None:
        self._context = context
        self._queue: WorkQueue[NewEvent] = WorkQueue(f"{controller}-events", context.metrics)
        self._workers = Workers(self._queue, self._post, 1, context.metrics)
        self._refusals: set[int] = set()

    def post(self, event: NewEvent) -> None:
        self._queue.add(event)

    async def run(self) -> None:
        await self._workers.run()

    async def drain(self) -> None:
        await self._queue.drain()

    async def _post(self, event: NewEvent) -> float | None:
        if (utcnow() - event.at).total_seconds() > EVENT_LIFETIME_SECONDS:
            return None
        if not self._context.leadership.held:
            # We may lead again later. If another leader has posted the Event by then, posting it
            # a second time changes nothing.
            return 30
        try:
            await post(self._context.client, event)
        except ApiError as error:
            if error.code not in (400, 403, 404, 422):
                raise
            if error.code not in self._refusals:
                self._refusals.add(error.code)
                log.warning("can't post an Event; is create on events granted?", error=str(error))
        return None
