"""Runs the webhooks and alerts of all kinds, which share their endpoints and one connection."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from typing import Any
from urllib.parse import urlsplit

from reconciler.outputs.notifications import signing
from reconciler.outputs.notifications.alerter import Alerter
from reconciler.outputs.notifications.delivery_status import DeliveryStatus
from reconciler.outputs.notifications.endpoint import Endpoint
from reconciler.outputs.notifications.webhook_collector import WebhookCollector
from reconciler.outputs.notifications.webhook_sender import WebhookSender
from reconciler.outputs.notifications.webhooks_off import WebhooksOff
from reconciler.recording.controller import KindController
from reconciler.runtime.controller import Context, Part
from reconciler.runtime.probes import Check
from reconciler.store.database import Database
from reconciler.store.shared_connection import SharedConnection

_ALERTS_PATH = "/api/v2/alerts"


class Notifier(Part):
    def __init__(
        self, controllers: Sequence[KindController[Any]], context: Context, database: Database
    ) -> None:
        self._context = context
        self._connection = SharedConnection(database.url)
        self._endpoints: list[Endpoint] = []
        self._parts: list[Part] = []
        if context.settings.webhook_url:
            self._add_webhooks(controllers)
        else:
            self._parts += [WebhooksOff(each, database) for each in controllers]
        if context.settings.alertmanager_urls:
            self._add_alerts(controllers)

    def readiness(self) -> Iterable[Check]:
        for part in self._parts:
            yield from part.readiness()

    async def run(self) -> None:
        async with self._connection, AsyncExitStack() as stack:
            for endpoint in self._endpoints:
                stack.push_async_callback(endpoint.aclose)
            async with asyncio.TaskGroup() as tasks:
                for part in self._parts:
                    tasks.create_task(part.run())

    async def drain(self) -> None:
        await asyncio.gather(*(part.drain() for part in self._parts))

    def _add_webhooks(self, controllers: Sequence[KindController[Any]]) -> None:
        context = self._context
        connection = self._connection
        settings = context.settings
        if settings.webhook_secret_file:
            signing.read_keys(settings.webhook_secret_file)  # a bad file ends the program at once
        endpoint = self._open(settings.webhook_url, "--webhook-url")
        status = self._status("webhook")
        for controller in controllers:
            sender = WebhookSender(controller, connection, status, context, endpoint)
            collector = WebhookCollector(controller, connection, status, settings, sender)
            self._parts += [sender, collector]

    def _add_alerts(self, controllers: Sequence[KindController[Any]]) -> None:
        settings = self._context.settings
        urls = list(dict.fromkeys(map(_alerts_url, settings.alertmanager_urls)))
        endpoints = []
        for number, url in enumerate(urls, 1):
            # A URL may be a secret, so the log tells them apart by their place.
            which = f" number {number}" if len(urls) > 1 else ""
            endpoints.append(self._open(url, f"--alertmanager-url{which}"))
        status = self._status("alertmanager")
        for each in controllers:
            self._parts.append(
                Alerter(each, self._connection, status, endpoints, logs=settings.logs)
            )

    def _open(self, url: str, flag: str) -> Endpoint:
        self._endpoints.append(Endpoint(url, flag))
        return self._endpoints[-1]

    def _status(self, sink: str) -> DeliveryStatus:
        return DeliveryStatus(sink, self._context.metrics, lambda: self._context.leadership.held)


def _alerts_url(base: str) -> str:
    url = urlsplit(base)
    path = url.path.rstrip("/").removesuffix(_ALERTS_PATH) + _ALERTS_PATH
    return url._replace(path=path).geturl()
