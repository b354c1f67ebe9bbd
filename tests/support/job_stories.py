"""What a user needs to hear of the other kinds of run. The answers are model-labelled."""

from reconciler.kinds import KINDS
from tests.support.stories import Story

_DONE = Story("Initializing Running Success")
_PAUSED = Story("Queued Initializing Running Queued Running Success")
_NAN = "exited with code 1: RuntimeError: loss is NaN"

JOB_STORIES = {
    "job/retries": {
        "train": Story(
            "Queued Running Exception",
            ("retrying; main", "after 2 restarts", "/data/train.parquet; 2 of 2 restarts used"),
        )
    },
    "pytorchjob/backoff-limit": {
        "train": Story("Running CrashLooping NonFiniteLoss", (f"{_NAN}; 2 of 2 restarts used",))
    },
    "pytorchjob/exitcode-retry": {"train": Story(_DONE.steps, ("retrying; worker/1", "code 137"))},
    "pytorchjob/image-pull": {"train": Story("ImagePullBackOff", ("trainer:typo",))},
    "pytorchjob/never": {
        "train": Story(
            "Running NonFiniteLoss", (_NAN, "2 pods still run (train-master-0, train-worker-0)")
        )
    },
    "pytorchjob/onfailure-forever": {"train": Story("Running CrashLooping", ("namely worker/1",))},
    "pytorchjob/onfailure-recovers": {
        "train": Story(_DONE.steps, ("retrying; worker/1", "completed after 1 restart"))
    },
    "pytorchjob/succeeds": {"train": _DONE},
    "pytorchjob/suspended": {"train": _PAUSED},
    "tfjob/fails": {"train": Story("Running NonFiniteLoss", ("(train-ps-0, train-worker-0)",))},
    "trainjob/deadline": {"train": Story("Running DeadlineExceeded", ("active deadline",))},
    "trainjob/fails": {
        "train": Story("Running CrashLooping ContainerFailed", ("backoff limit of 6",))
    },
    "trainjob/kueue": {
        "sweep": Story("Running Preempted Running Success", ("by TrainJob urgent",), preemptions=1),
        "urgent": Story("WaitingForQuota Running Success"),
    },
    "trainjob/no-jobset": {"train": Story("FailedCreate", ("exceeded quota: team",))},
    "trainjob/runtime-deleted": {"train": Story("Queued Running Success")},
    "trainjob/succeeds": {"train": _DONE},
    "trainjob/suspended": {"train": _PAUSED},
    "xgboostjob/succeeds": {"train": _DONE},
}
# The rank and the exit code of each failure. The other recordings have none.
CULPRITS = {
    "job/retries": [("main", 2)],
    "pytorchjob/backoff-limit": [("worker/1", 1)],
    "pytorchjob/never": [("worker/1", 1)],
    "tfjob/fails": [("worker/1", 1)],
    "trainjob/deadline": [(None, None)],
    "trainjob/fails": [("node/0/1", 1)],
}


def title_of(recording):
    return next(kind.title for kind in KINDS if recording.startswith(f"{kind.name}/"))
