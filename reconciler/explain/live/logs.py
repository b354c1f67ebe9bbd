"""Reads the logs that `why` needs, with the user's own rights."""

import asyncio
from datetime import datetime

from msgspec.structs import replace

from reconciler.explain.live.cluster_reader import ClusterReader
from reconciler.explain.playback import Playback
from reconciler.kube.errors import ApiError
from reconciler.kube.pod_logs import read_log
from reconciler.model.log_requests import LogPlan, LogRequest, due_requests

_AT_ONCE = 16
# A namespace may hold thousands of old failures, and someone is waiting for the answer.
_MOST_REQUESTS = 256


async def read_logs(
    cluster: ClusterReader, playback: Playback, uids: list[str], now: datetime
) -> None:
    slots = asyncio.Semaphore(_AT_ONCE)
    left = _MOST_REQUESTS

    async def answer(plan: LogPlan, request: LogRequest) -> None:
        nonlocal left
        text = None
        async with slots:
            if left and not cluster.logs_refused:
                left -= 1
                try:
                    text = await read_log(cluster.client, replace(request, follow=False))
                except ApiError:
                    cluster.logs_refused = True
        plan.note_log(request, text, now)

    async def read_all_of(uid: str) -> None:
        reader = playback.log_reader(uid)
        while reader and (requests := due_requests(reader, uid, now)):
            await asyncio.gather(*(answer(plan, request) for plan, request in requests))
            reader.note_logs_read(uid, now)

    if playback.settings.logs:
        await asyncio.gather(*map(read_all_of, uids))
