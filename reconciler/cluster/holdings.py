"""What a pod holds, and from when until when, by its own timestamps."""

import re
from datetime import datetime, timedelta
from functools import lru_cache

from reconciler.model.limits import CLOCK_SKEW
from reconciler.model.usage import SLICES_A_GPU, Amounts, Holding
from reconciler.pods.model import Pod
from reconciler.util.times import LONG_AGO

# With MIG's strategy `single`, a slice goes by the name of a whole GPU, and only its product tells.
_SLICED_PRODUCT = re.compile(r"-MIG-(\d)g\.")
# The cluster's times are rounded down to whole seconds.
_ROUNDING = timedelta(seconds=1)


def holding_of(
    pod: Pod, attempt: int, product: str | None, gone: bool, now: datetime
) -> Holding | None:
    """Return None for a pod that has no node yet."""
    meta = pod.metadata
    spec = pod.spec
    scheduled_at = _believed(pod.status.scheduled_at, pod, now)
    since = scheduled_at or (spec.node_name and (meta.creation_timestamp or now))
    if not since:
        return None
    # A kubelet that restarts may also refuse a pod that had been running.
    never_ran = pod.was_refused and not pod.has_run_a_container
    until = since if never_ran else _end_of(pod, gone, now)
    deleted_at = _believed(meta.deletion_timestamp, pod, now) if until in (None, now) else None
    return Holding(
        pod_uid=meta.uid,
        pod=meta.name,
        attempt=attempt,
        node=spec.node_name,
        product=product,
        amounts=_as_on(product, spec.gpus) if product else spec.gpus,
        has_claims=bool(spec.resource_claims),
        since=since,
        until=until and max(since, until),
        due_to_go_at=deleted_at and deleted_at + _ROUNDING,
    )


def _end_of(pod: Pod, gone: bool, now: datetime) -> datetime | None:
    """Until a pod is over or gone, its containers may be started again."""
    status = pod.status
    is_over = status.phase in ("Succeeded", "Failed")
    if not (is_over or gone):
        return None
    statuses = status.init_container_statuses + status.container_statuses
    # A container that never ran, as after a failed init container, doesn't hold the pod up.
    ran = [
        s.state for s in statuses if not s.state.waiting or s.last_state.terminated or not is_over
    ]
    finished = (state.terminated.finished_at for state in ran if state.terminated)
    ends = [at for at in finished if at and _believed(at, pod, now)]
    if ends and len(ends) == len(ran):
        return max(ends)
    return (_believed(status.changed_at, pod, now) or now) if is_over else now


def _believed(at: datetime | None, pod: Pod, now: datetime) -> datetime | None:
    """A pod holds nothing before it is created, or in the future."""
    earliest = (pod.metadata.creation_timestamp or LONG_AGO) - CLOCK_SKEW
    return at if at and earliest <= at <= now + CLOCK_SKEW else None


@lru_cache(maxsize=256)
def _as_on(product: str, amounts: Amounts) -> Amounts:
    if not (sliced := _SLICED_PRODUCT.search(product)):
        return amounts
    return tuple(
        (name, slices // SLICES_A_GPU * int(sliced[1]) if name.endswith("/gpu") else slices)
        for name, slices in amounts
    )
