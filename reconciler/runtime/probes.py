"""/healthz, /readyz and /metrics."""

import asyncio
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from reconciler.kube.continuity import SHORTEST_RESTORE_SECONDS
from reconciler.settings import Address, Settings
from reconciler.telemetry.metrics import Metrics
from reconciler.util.errors import ReconcilerError
from reconciler.util.text import printable

# A check's name, and what is wrong, if anything.
Check = tuple[str, str | None]
Checks = Callable[[], Iterable[Check]]

_LAG_PROBE_SECONDS = 0.5
# The largest list holds the event loop up for far less than this, so such a lag is a fault.
_STUCK_SECONDS = 10
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


class LoopLag:
    """Measures how late the event loop runs what is due."""

    def __init__(self, metrics: Metrics, on_stall: Callable[[], None]) -> None:
        self._on_stall = on_stall
        self._lag = 0.0
        self._lags = metrics.histogram(
            "reconciler_event_loop_lag_seconds", "How late the event loop runs a timer."
        )
        metrics.gauge(
            "reconciler_event_loop_tasks", "Tasks that exist.", lambda: len(asyncio.all_tasks())
        )

    def problem(self) -> str | None:
        return f"stalled for {self._lag:.0f} s" if self._lag > _STUCK_SECONDS else None

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            due = clock() + _LAG_PROBE_SECONDS
            await asyncio.sleep(_LAG_PROBE_SECONDS)
            self._lag = max(0, clock() - due)
            self._lags.observe(self._lag)
            if self._lag > SHORTEST_RESTORE_SECONDS:
                self._on_stall()


@asynccontextmanager
async def serve(
    settings: Settings, metrics: Metrics, health: Checks, readiness: Checks
) -> AsyncIterator[None]:
    async def scrape(_: web.Request) -> web.Response:
        return web.Response(body=metrics.render(), headers={"Content-Type": _METRICS_TYPE})

    async def healthz(_: web.Request) -> web.Response:
        return _report(health())

    async def readyz(_: web.Request) -> web.Response:
        return _report(readiness())

    routes: dict[Address | None, list[web.RouteDef]] = defaultdict(list)
    routes[settings.metrics_address].append(web.get("/metrics", scrape))
    routes[settings.probe_address] += [web.get("/healthz", healthz), web.get("/readyz", readyz)]
    async with AsyncExitStack() as stack:
        for address, served in routes.items():
            if address is None:
                continue
            application = web.Application()
            application.add_routes(served)
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1)
            flag = "metrics" if address == settings.metrics_address else "health-probe"
            await listen(runner, address, f"--{flag}-bind-address", stack)
        yield


async def listen(runner: web.AppRunner, address: Address, flag: str, stack: AsyncExitStack) -> None:
    """Serve until the stack is closed. `flag` is the one that names the address."""
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    host, port = address
    try:
        await web.TCPSite(runner, host or None, port).start()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise ReconcilerError(
            f"can't listen on {host}:{port}: {cause}; choose another with {flag}"
        ) from None


def _report(checks: Iterable[Check]) -> web.Response:
    results = list(checks)
    lines = [
        f"[-]{name} failed: {printable(problem)}" if problem else f"[+]{name} ok"
        for name, problem in results
    ]
    failed = any(problem for _, problem in results)
    lines.append("failed" if failed else "ok")
    return web.Response(status=503 if failed else 200, text="\n".join(lines) + "\n")
