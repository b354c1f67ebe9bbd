"""The schedulers that we read. The rest of the program reaches them only through this module."""

from reconciler.model.kinds import IsVisible
from reconciler.schedulers.kueue.advice import command_for
from reconciler.schedulers.kueue.listing import refers_to_others, selector_for
from reconciler.schedulers.kueue.model import CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS
from reconciler.schedulers.kueue.rules import CAUSES
from reconciler.schedulers.kueue.scheduler import Kueue
from reconciler.schedulers.protocol import Scheduler
from reconciler.settings import Settings

__all__ = [
    "CAUSES",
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


def new_scheduler(settings: Settings, is_visible: IsVisible) -> Scheduler:
    return Kueue(settings.stuck_after, is_visible)
