"""What a user needs to hear of each queued or stuck recording. The answers are model-labelled."""

from dataclasses import dataclass
from itertools import groupby


@dataclass(frozen=True)
class Story:
    # The causes and phases that it goes through, in order. The last is how the recording ends.
    steps: str
    # Words that some message on the way must hold.
    words: tuple[str, ...] = ()
    stuck: bool = False
    preemptions: int = 0


_DONE = Story("Running Success")
_WAITS = Story("WaitingForQuota")
_SWEEP = {"first": Story("Running")} | {f"trial-{number}": _WAITS for number in range(3)}
_REFUSED = Story("AdmissionCheck Deactivated", ("The budget of this project is spent",), stuck=True)
_OVER_QUOTA = {
    "too-big": Story("ExceedsQuota", ("nvidia.com/gpu", "(8)", "(4)"), stuck=True),
    "uncovered": Story("ExceedsQuota", ("resource cpu",), stuck=True),
}
_PREEMPTED = {
    "sweep": Story("Running Preempted Running Success", ("by JobSet urgent",), preemptions=1),
    "urgent": Story("WaitingForQuota Running Success"),
}

STORIES = {
    "kueue/admission-check": {
        "train": Story("AdmissionCheck Running Success"),
        "refused": _REFUSED,
    },
    "kueue/admission-check-reasons": {"train": Story("AdmissionCheck"), "refused": _REFUSED},
    "kueue/clusterqueue-inactive": {"train": Story("QueueUnavailable", ("FlavorNotFound", "h100"))},
    "kueue/clusterqueue-stopped": {
        "train": Story("Running QueueUnavailable WaitingForQuota Running Success", ("stopped",)),
        "late": Story("QueueUnavailable Running Success", ("stopped",)),
    },
    "kueue/deactivated": {"train": Story("Running Deactivated Running Success", ("by request",))},
    "kueue/equivalent-pending": _SWEEP,
    "kueue/equivalent-pending-reasons": _SWEEP,
    "kueue/jobset-fails": {"train": Story("Running NonFiniteLoss", ("workers/0/1", "loss is NaN"))},
    "kueue/localqueue-missing": {
        "train": Story("QueueUnavailable Running Success", ("LocalQueue gpu doesn't exist",))
    },
    "kueue/max-execution-time": {
        "train": Story("Running Deactivated", ("maximum execution time of 35s",), stuck=True)
    },
    "kueue/over-quota": _OVER_QUOTA,
    "kueue/over-quota-reasons": _OVER_QUOTA,
    "kueue/pods-ready-timeout": {
        "train": Story(
            "Unschedulable StartTimeout " * 2 + "Unschedulable Deactivated",
            (
                "re-queuing retries; it won't run again by itself; before that",
                "Insufficient nvidia",
            ),
            stuck=True,
        )
    },
    "kueue/preempted-cohort": {
        "borrower": Story("Running Preempted Running Success", ("of ClusterQueue",), preemptions=1),
        "owner": Story("WaitingForQuota Running Success"),
    },
    "kueue/preempted-priority": _PREEMPTED,
    "kueue/preempted-priority-reasons": _PREEMPTED,
    "kueue/preempted-priority-v1beta1": _PREEMPTED,
    "kueue/quota-wait": {"first": _DONE, "second": Story("WaitingForQuota Running Success")},
    "kueue/strict-fifo": {
        "first": _DONE,
        "head": Story("WaitingForQuota Running Success"),
        "behind": Story("WaitingForQuota Running Success"),
    },
    "kueue/workload-deleted": {
        "train": Story("Running Queued Running Success", ("Workload was deleted",))
    },
    "stuck/half-gang": {
        "train": Story("Unschedulable", ("2 of 4 ranks run and hold 4 GPUs; 2 can't be scheduled",))
    },
    "stuck/missing-volume": {
        "needs-secret": Story("FailedMount", ('secret "hf-token" not found',)),
        "needs-configmap": Story("FailedMount", ('configmap "settings" not found',)),
    },
    "stuck/resource-quota": {"train": Story("FailedCreate", ("exceeded quota: team",))},
}


def check_story(story, item):
    """`item` is a view row with its `transitions` and `failures`."""
    steps = [step["cause"] or step["phase"] for step in item["transitions"]]
    told, wanted = iter(word for word, _ in groupby(steps)), story.steps.split()
    assert all(word in told for word in wanted) and steps[-1] == wanted[-1], steps
    assert (item["stuck"], item["preemptions"]) == (story.stuck, story.preemptions)
    assert not any(step["stuck"] for step in item["transitions"][:-1]), steps
    if "Failure" not in item["phase"]:
        assert not [step for step in item["transitions"] if "Failure" in step["phase"]]
        assert item["failures"] == [] or "Restarting" in str(item["transitions"])
