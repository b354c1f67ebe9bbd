"""Gives all controllers that watch the same thing one informer, so that it is cached once."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from reconciler.kube.client import Client
from reconciler.kube.informer import Handler, Informer
from reconciler.kube.stream import Ledger
from reconciler.model.kinds import Watch
from reconciler.model.objects import Resource
from reconciler.telemetry.metrics import Metrics


class SharedInformers:
    def __init__(self, client: Client, namespaces: Sequence[str], metrics: Metrics) -> None:
        self._client = client
        self._namespaces = namespaces
        self._metrics = metrics
        self._informers: dict[tuple[Resource[Any], bool], Informer[Any]] = {}
        self._to_start: asyncio.Queue[Informer[Any]] = asyncio.Queue()
        self._starts_after: dict[Informer[Any], Informer[Any]] = {}

    def informer_for(self, watch: Watch) -> Informer[Any]:
        """Return the watch's informer. It asks the server nothing until someone subscribes."""
        key = watch.resource, watch.optional
        if key not in self._informers:
            namespaces = () if watch.cluster_scoped else self._namespaces
            self._informers[key] = Informer(
                self._client, watch.resource, None, self._metrics, namespaces, watch.if_missing
            )
        self._informers[key].takers.add(watch.takes)
        return self._informers[key]

    def keep(self, watch: Watch, ledger: Ledger[Any]) -> None:
        """Keep a ledger of a resource that has one stream, once someone else subscribes to it."""
        [stream] = self.informer_for(replace(watch, takes=lambda _: False)).streams
        stream.keep(ledger)

    def start_after(self, later: Watch, first: Watch) -> None:
        """Whoever subscribes to `later` starts `first` too, and that is listed before it."""
        self._starts_after[self.informer_for(later)] = self.informer_for(first)

    async def subscribe(self, watch: Watch, handler: Handler[Any]) -> None:
        informer = self.informer_for(watch)
        await informer.subscribe(handler, watch.takes)
        self._start(informer)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                tasks.create_task(self._run(await self._to_start.get()))

    def _start(self, informer: Informer[Any]) -> None:
        if not informer.started:
            informer.started = True
            self._to_start.put_nowait(informer)

    async def _run(self, informer: Informer[Any]) -> None:
        if first := self._starts_after.get(informer):
            self._start(first)
            await first.wait_synced()
        await informer.run()
