"""Forgets the cursor while webhooks are off, so that turning them on again replays nothing."""

import asyncio
from typing import Any

import structlog

from reconciler.recording.controller import KindController
from reconciler.recording.listener import Listener
from reconciler.runtime.controller import Part
from reconciler.store import webhook_cursor
from reconciler.store.connection import Connection, DatabaseError
from reconciler.store.database import RETRY, Database

log = structlog.get_logger()


class WebhooksOff(Listener[Any], Part):
    def __init__(self, controller: KindController[Any], database: Database) -> None:
        self._store = controller.sync.store
        self._url = database.url
        self._claimed = asyncio.Event()
        controller.listeners.append(self)

    def claimed(self) -> None:
        self._claimed.set()

    async def run(self) -> None:
        while await self._claimed.wait():
            self._claimed.clear()
            try:
                async with Connection(self._url) as connection:
                    dropped = await webhook_cursor.turn_off(connection, self._store.token)
            except DatabaseError:  # the pings report an outage
                await asyncio.sleep(RETRY.longest)
                self._claimed.set()
                continue
            if dropped:
                log.warning("webhooks are off; dropped those that were waiting", webhooks=dropped)
