"""The schedulers that we read. The rest of the program reaches them only through this module."""

from reconciler.model import causes
from reconciler.model.kinds import IsVisible
from reconciler.schedulers.kueue.listing import refers_to_others, selector_for
from reconciler.schedulers.kueue.model import CLUSTER_QUEUES, JOB_UID_LABEL, LOCAL_QUEUES, WORKLOADS
from reconciler.schedulers.kueue.scheduler import Kueue
from reconciler.schedulers.protocol import Scheduler
from reconciler.settings import Settings

__all__ = [
    "QUEUES",
    "REQUESTS",
    "WATCHES",
    "command_for",
    "new_scheduler",
    "refers_to_others",
    "selector_for",
]

# A request asks a queue to admit one job or some pods.
REQUESTS = WORKLOADS
QUEUES = (LOCAL_QUEUES, CLUSTER_QUEUES)
WATCHES = (REQUESTS, *QUEUES)


def command_for(cause: str, *, queue: str | None = None, job_uid: str | None = None) -> list[str]:
    """`job_uid` is given if the request is the job's own, and not its parent's or a pod's."""
    return causes.command_for(
        cause,
        requests=f"{REQUESTS.resource.plural}.{REQUESTS.resource.group}",
        own_request=job_uid and f"{JOB_UID_LABEL}={job_uid}",
        queue=queue,
    )


def new_scheduler(settings: Settings, is_visible: IsVisible) -> Scheduler:
    return Kueue(settings.stuck_after, is_visible)
