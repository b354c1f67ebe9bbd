"""What a JobSet's Jobs do by themselves: retry pods, wait for sidecars, and succeed early."""

import itertools

import pytest

from reconciler.kinds.jobset import JOBSET
from tests.kinds.timeline import ended
from tests.support.objects import (
    condition,
    container,
    crashed,
    exited,
    job,
    jobset,
    replicated,
    stamp,
    worker,
)
from tests.support.playback import Player

RETRYING = jobset(jobs=[replicated(pods=2, backoffLimit=6, podFailurePolicy={})])


def preempted(seconds):
    target = condition("DisruptionTarget", "True", "PreemptionByScheduler", seconds)
    return crashed(143, seconds + 5) | {"conditions": [target]}


def test_a_crash_is_the_cause_although_a_slow_sidecar_kept_its_job_from_counting_it():
    status = crashed(137, 600, "OOMKilled")
    status["containerStatuses"].append(container(exited(0, 1100, "Completed"), "uploader"))
    failed = job("BackoffLimitExceeded", seconds=1101)
    player = Player(JOBSET).see(RETRYING, failed, worker(1, status), seconds=1101)
    assert player.verdict == ("RetryableFailure", "OOMKilled")


def test_a_rule_on_a_pod_condition_blames_the_pod_that_it_names():
    failed = job("PodFailurePolicy", seconds=606)
    words = "Pod ns/workers-0-1-a0 has condition DisruptionTarget matching FailJob rule at index 0"
    failed["status"]["conditions"][0]["message"] = words
    for pods in itertools.permutations((worker(0, crashed(1, 590)), worker(1, preempted(600)))):
        [failure] = Player(JOBSET).see(RETRYING, failed, *pods, seconds=606).row.failures
        assert (failure.pod, failure.reason) == ("workers-0-1-a0", "Preempted")


def test_a_pod_that_has_been_replaced_leaves_the_message():
    lost, second = worker(0, preempted(600)), worker(0, name="new", creationTimestamp=stamp(612))
    player = Player(JOBSET).see(RETRYING, job(), worker(1), lost, seconds=606)
    assert "was preempted" in player.row.message
    assert player.see(second, seconds=620).row.message == "running (restart attempt 0)"
    assert player.restart(without=[lost]).row.message == "running (restart attempt 0)"
    listed = Player(JOBSET).see(RETRYING, job(), second, worker(1), lost, seconds=620)
    assert listed.row.message == "running (restart attempt 0)"


@pytest.mark.parametrize(
    ("policy", "phase"),
    [
        ({"operator": "All", "targetReplicatedJobs": ["launcher"]}, "Running"),
        ({"operator": "Any"}, "Running"),
        ({"operator": "All"}, "RetryableFailure"),
    ],
)
def test_a_crash_after_the_deciding_job_has_succeeded_is_left_to_the_jobset(policy, phase):
    jobs = [replicated("launcher", pods=1), replicated(pods=1)]
    run = jobset(jobs=jobs, spec={"successPolicy": policy})
    player = Player(JOBSET).see(run, worker(0), worker(0, ended(0, 60), group="launcher"))
    player.see(worker(0, crashed(1, 61)), job("BackoffLimitExceeded", seconds=61), seconds=61)
    assert player.row.phase == phase
