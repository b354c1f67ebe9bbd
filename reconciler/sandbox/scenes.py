"""What the demo plays into the cluster."""

import asyncio
from collections.abc import Awaitable
from datetime import datetime
from pathlib import Path

from reconciler.kube.errors import ApiError
from reconciler.sandbox.api import Api, Json
from reconciler.sandbox.replay import Replay, load_recording

CATALOG = Path(__file__).parent / "catalog"
OPERATORS = "/apis/operators.operatorframework.io/v1alpha1/operators"

# The name that each recording is played under, and the phase that it ends in.
WORKLOADS = {
    "notebook/start": ("starting", "running"),
    "notebook/image-pull": ("bad-image", "failed"),
    "notebook/oom-then-recovers": ("out-of-memory", "running"),
    "notebook/stopped": ("culled", "stopped"),
    "jobset/v0.12/restart-then-success": ("restarts-once", "Success"),
    "jobset/v0.12/oom-on-rank-2": ("oom-on-rank-2", "RetryableFailure"),
}
# The second is misspelt, to show what a failure says.
PACKAGES = {"model-registry": "True", "model-registy": "False"}

_NAMESPACE = "demo"
_LONGEST_PAUSE_SECONDS = 1.5
_BUNDLE_DEPLOYMENTS = "/apis/core.rukpak.io/v1alpha1/bundledeployments"


def scenes(api: Api) -> list[Awaitable[None]]:
    plays = [_play(api, recording, name) for recording, (name, _) in WORKLOADS.items()]
    return [*plays, _install(api)]


async def _play(api: Api, recording: str, name: str) -> None:
    lines = load_recording(recording)
    renames = {lines[0]["object"]["metadata"]["name"]: name}
    replay = await asyncio.to_thread(Replay, api, _NAMESPACE, renames)
    for before, line in zip([lines[0], *lines], lines, strict=False):
        await _pause(before, line)
        await asyncio.to_thread(replay.apply, line)


async def _install(api: Api) -> None:
    """Ask for two packages, and answer the one that resolves as the recorded installer did."""
    for package in PACKAGES:
        operator = {
            "apiVersion": "operators.operatorframework.io/v1alpha1",
            "kind": "Operator",
            "metadata": {"name": package},
            "spec": {"packageName": package},
        }
        await asyncio.to_thread(api.create, operator)
    while True:
        try:
            owned = await asyncio.to_thread(
                api.get, f"{_BUNDLE_DEPLOYMENTS}/{next(iter(PACKAGES))}"
            )
            break
        except ApiError:
            await asyncio.sleep(0.2)
    lines = [
        line for line in load_recording("bundledeployment/install-ok") if "status" in line["object"]
    ]
    for before, line in zip([lines[0], *lines], lines, strict=False):
        await _pause(before, line, longest=6)
        status = line["object"]["status"] | {"observedGeneration": owned["metadata"]["generation"]}
        await asyncio.to_thread(api.set_status, owned, status)


async def _pause(before: Json, line: Json, longest: float = _LONGEST_PAUSE_SECONDS) -> None:
    gap = datetime.fromisoformat(line["time"]) - datetime.fromisoformat(before["time"])
    await asyncio.sleep(min(gap.total_seconds(), longest))
