"""Posts one kind's queued webhooks: each object's in order, and several objects' at once."""

import asyncio
import math
import time
import uuid
from typing import Any, NamedTuple

from reconciler.outputs.notifications import cloud_events, signing
from reconciler.outputs.notifications.endpoint import Endpoint, Problem
from reconciler.outputs.notifications.follower import IDLE_SECONDS, Follower
from reconciler.outputs.notifications.status import DELIVERED, EXPIRED, REFUSED, RETRIED, Status
from reconciler.recording.controller import KindController
from reconciler.runtime.controller import Context
from reconciler.store import webhook_queue
from reconciler.store.connection import Connection
from reconciler.store.webhook_queue import Backlog, Webhook
from reconciler.util.backoff import Backoff
from reconciler.util.errors import ReconcilerError
from reconciler.util.times import format_duration, utcnow

MOST_AT_ONCE = 8
# Answers that come within this time are stored together. Later ones don't hold up other webhooks.
_BATCH_SECONDS = 0.25
# Each webhook has its own waits, so one that the receiver chokes on holds up only its own object.
RETRY = Backoff(first=0.25, longest=30)
# A new scope's first commits claim the objects whose webhooks it adopts, so it soon looks again.
_TIDY = Backoff(first=1, longest=IDLE_SECONDS)


class _Post(NamedTuple):
    webhook: Webhook
    # After a restore, the webhook's position may be another's. The scope then has a new token.
    token: uuid.UUID | None
    answer: asyncio.Task[Problem | None]


class WebhookSender(Follower):
    def __init__(
        self,
        controller: KindController[Any],
        connection: Connection,
        status: Status,
        context: Context,
        endpoint: Endpoint,
    ) -> None:
        super().__init__(controller, connection, status)
        self._endpoint = endpoint
        self._secret_file = context.settings.webhook_secret_file
        self._backlog = Backlog()
        self._tasks = asyncio.TaskGroup()
        # A post stays here, by its position in the queue, until its outcome is stored.
        self._posts: dict[int, _Post] = {}
        self._tidy_at, self._tidied = -math.inf, 0
        context.metrics.gauge(
            "reconciler_webhooks_pending",
            "Webhooks that the receiver has yet to take.",
            lambda: self._backlog.size * self._sync.may_write,
            controller=self._kind.name,
        )
        context.metrics.gauge(
            "reconciler_webhooks_oldest_pending_seconds",
            "How long the oldest of them has waited.",
            self._age_of_oldest,
            controller=self._kind.name,
        )

    async def run(self) -> None:
        async with self._tasks:
            await super().run()

    async def step(self) -> float:
        await self._store_outcomes()
        connection, token = self._connection, self._sync.store.token
        if self._clock() >= self._tidy_at:
            await self._tidy()
        self._backlog = await webhook_queue.backlog(connection, token)
        first = await webhook_queue.upcoming(connection, token, MOST_AT_ONCE)
        if not first:
            self._status.note_success(self)
        upcoming = [each for each in first if each.position not in self._posts]
        del upcoming[MOST_AT_ONCE - len(self._posts) :]
        wait = max(self._endpoint.pause, upcoming[0].due_in) if upcoming else math.inf
        if wait > 0 or not self._sync.may_write:
            return max(0, min(wait, self._tidy_at - self._clock()))
        try:
            # The file is read anew each time, so that a key can be rotated without a restart.
            keys = signing.read_keys(self._secret_file) if self._secret_file else []
        except ReconcilerError as error:
            self._status.note_failure(self, Problem(error.cause, error.remedy))
            return 1
        started = [self._start(each, token, keys) for each in upcoming if each.due_in <= 0]
        await asyncio.wait(started, timeout=_BATCH_SECONDS)
        return 0

    async def _finish(self) -> None:
        """Store each answer as it comes, since the stop may not wait for the slowest."""
        while self._posts:
            answers = [post.answer for post in self._posts.values()]
            await asyncio.wait(answers, return_when=asyncio.FIRST_COMPLETED)
            await self._store_outcomes()

    def _start(
        self, webhook: Webhook, token: uuid.UUID | None, keys: list[bytes]
    ) -> asyncio.Task[Problem | None]:
        answer = self._tasks.create_task(self._post(webhook, keys))
        answer.add_done_callback(lambda _: self.wake())
        self._posts[webhook.position] = _Post(webhook, token, answer)
        return answer

    async def _store_outcomes(self) -> None:
        token = self._sync.store.token
        answered = {position: post for position, post in self._posts.items() if post.answer.done()}
        ours = {position: post for position, post in answered.items() if post.token == token}
        again = {
            position: RETRY.delay(post.webhook.tries)
            for position, post in ours.items()
            if (problem := post.answer.result()) and not problem.is_permanent
        }
        if ours:
            await webhook_queue.settle(self._connection, token, list(ours.keys() - again), again)
            if not again:
                self._status.note_success(self)
        for position in answered:
            del self._posts[position]

    async def _post(self, webhook: Webhook, keys: list[bytes]) -> Problem | None:
        body = cloud_events.encode(webhook)
        headers = signing.headers(webhook.id, int(time.time()), body, keys)
        headers["Content-Type"] = cloud_events.CONTENT_TYPE
        problem = await self._endpoint.post(body, headers)
        if problem is None:
            self._status.count(DELIVERED)
        elif problem.is_permanent:
            self._status.count(REFUSED)
            self._status.log.error(
                "the receiver refused a webhook; skipping it",
                error=problem.cause,
                remedy=problem.remedy,
                id=webhook.id,
                namespace=webhook.data["namespace"],
                name=webhook.data["name"],
            )
        else:
            self._status.count(RETRIED)
            self._status.note_failure(self, problem)
        return problem

    async def _tidy(self) -> None:
        token = self._sync.store.token
        await webhook_queue.adopt(self._connection, token)
        if count := await webhook_queue.expire(self._connection, token):
            self._status.count(EXPIRED, count)
            self._status.log.error(
                f"giving up webhooks after {format_duration(webhook_queue.KEPT_FOR)}",
                webhooks=count,
                remedy="mend the receiver; the view `transitions` has what it missed",
            )
        self._tidy_at = self._clock() + _TIDY.delay(self._tidied)
        self._tidied += 1

    def _age_of_oldest(self) -> float:
        oldest = self._backlog.oldest
        return max(0, (utcnow() - oldest).total_seconds()) if oldest and self._sync.may_write else 0
