"""Reads the end of a container's log, within bounds of size and time."""

import asyncio
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from reconciler.kube.client import JSON, Client
from reconciler.kube.errors import ApiError, KubeError, OverdueError
from reconciler.model.log_requests import FOLLOW_FOR, TAIL_BYTES, LogRequest

# A lost node may never answer.
_ANSWER_SECONDS = 10
# The kubelet splits lines at 16 KiB, so no honest tail is longer than this.
_MOST_BYTES = 20 * 2**20
# By this time a rank's peers have noticed its end, so what a followed log holds is worth weighing.
_SETTLE_SECONDS = 2
# A failed pod's log can be gone in two seconds, so a second try can't wait long.
_RETRY_SECONDS = 0.5
# A log that is gone comes with status 200, and one of these in place of its lines.
_GONE = (b"unable to retrieve container logs for", b"failed to try resolving symlinks")


async def read_log(
    client: Client,
    request: LogRequest,
    so_far: Callable[[str], Awaitable[None]] | None = None,
    keep_following: Callable[[], bool] = lambda: True,
    *,
    may_retry: bool = False,
) -> str | None:
    """Return the tail, or None if there is none to be had. Raise only if reading is forbidden.

    A log that is followed also goes to `so_far`, once, if the container doesn't end soon.
    """
    path = f"/api/v1/namespaces/{request.namespace}/pods/{quote(request.pod, safe='')}/log"
    query = {"container": request.container, "timestamps": "true", "tailLines": str(request.lines)}
    query |= {name: "true" for name in ("previous", "follow") if getattr(request, name)}
    tail = bytearray()
    fetching = asyncio.create_task(_fetch(client, path, query, tail, may_retry))
    try:
        await asyncio.wait([fetching], timeout=_SETTLE_SECONDS if request.follow else None)
        if so_far and not fetching.done() and tail:
            await so_far(_text(tail))
        while not fetching.done() and (keep_following() or not tail):
            await asyncio.wait([fetching], timeout=1)
        return _text(tail) if not fetching.done() or fetching.result() else None
    finally:
        fetching.cancel()


async def _fetch(
    client: Client, path: str, query: dict[str, str], tail: bytearray, may_retry: bool
) -> bool:
    """Keep the log's end in `tail`, and return whether that is of any use."""
    follows = "follow" in query
    size = 0
    seconds = FOLLOW_FOR.total_seconds() if follows else _ANSWER_SECONDS
    try:
        async with client.open("GET", path, None, query, JSON, seconds) as response:
            async for chunk in response.content.iter_chunked(TAIL_BYTES):
                tail += chunk
                if len(tail) > TAIL_BYTES:
                    _shorten(tail)
                if (size := size + len(chunk)) > _MOST_BYTES:
                    return follows
            return response.status == 200 and not tail.startswith(_GONE)
    except KubeError as error:
        if error.code == 403:
            raise
        if follows and tail:
            return True
        if not (may_retry and _may_pass(error)):
            return False
    tail.clear()
    await asyncio.sleep(_RETRY_SECONDS)
    return await _fetch(client, path, query, tail, may_retry=False)


def _may_pass(error: KubeError) -> bool:
    """A node that has let a whole deadline go by isn't waited for again."""
    if isinstance(error, ApiError):
        return error.code in (401, 429) or error.code >= 500
    return not isinstance(error, OverdueError)


def _shorten(tail: bytearray) -> None:
    """Drop whole lines, since a part could begin within a secret. A huge one loses its middle."""
    start = tail.rfind(b"\n", 0, -1) + 1
    if len(tail) - start > TAIL_BYTES // 2:
        del tail[start + TAIL_BYTES // 8 : -TAIL_BYTES // 8]
    if len(tail) > TAIL_BYTES:
        del tail[: tail.find(b"\n", -TAIL_BYTES) + 1]


def _text(tail: bytearray) -> str:
    return tail.decode(errors="replace")
