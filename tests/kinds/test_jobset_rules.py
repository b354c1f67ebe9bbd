import itertools
import json

import pytest

from reconciler.kinds.jobset import JOBSET
from reconciler.model.objects import Change
from tests.support.objects import (
    READY_POD,
    at,
    condition,
    container,
    crashed,
    exited,
    job,
    jobs_status,
    jobset,
    pod_status,
    replicated,
    running,
    stamp,
    waiting,
    worker,
)
from tests.support.playback import Player

GOING = {"deletionTimestamp": stamp(9)}
NO_IMAGE = pod_status(
    waiting("ErrImagePull", "no such image"), conditions=[condition("Ready", "False")]
)
STARTING = pod_status(waiting("ContainerCreating"))
FAILED = {"conditions": [condition("Failed", "True", "FailedJobs", 9)]}


@pytest.fixture
def player():
    return Player(JOBSET)


def rule(action, **match):
    return {"name": "rule", "action": action} | match


def after(restarts, charged=None):
    return {
        "restarts": restarts,
        "restartsCountTowardsMax": restarts if charged is None else charged,
    }


FREE = rule("RestartJobSetAndIgnoreMaxRestarts")
PATTERN = {"onJobFailureMessagePatterns": ["(a+)+$"]}
RESTARTING = {"conditions": [condition("RestartingJobSet")]}

CASES = {
    "new": ([jobset()], "Initializing/Initializing"),
    "active counts Pending pods": ([jobset(jobs_status(active=1))], "Initializing/Initializing"),
    "active where pods can't be seen": (
        [jobset(jobs_status(active=1), spec={"managedBy": "kueue.x-k8s.io/multikueue"})],
        "Running/Running",
    ),
    "unknown conditions": (
        [jobset({"conditions": [condition("StartupPolicyCompleted"), condition("New")]})],
        "Initializing/Initializing",
    ),
    "budget left": ([jobset(max_restarts=1), worker(0, crashed())], "Running/Restarting"),
    "budget spent": (
        [jobset(after(1), 1), worker(0, crashed(), 1)],
        "RetryableFailure/ContainerFailed",
    ),
    "the last restart is being granted": (
        [
            jobset(after(1) | jobs_status(failed=1), 1),
            worker(0, crashed()),
            job("BackoffLimitExceeded"),
        ],
        "Running/Restarting",
    ),
    "RestartingJobSet": ([jobset(after(2) | RESTARTING, 3)], "Running/Restarting"),
    "restarts and no condition": ([jobset(after(1) | jobs_status(ready=1), 3)], "Running/Running"),
    "restarts are charged unless a rule frees them": (
        [jobset({"restarts": 1}, 1), job("DeadlineExceeded", 1)],
        "RetryableFailure/DeadlineExceeded",
    ),
    "a free restart": ([jobset(after(5, 0), 0, [FREE]), job("Any", 5)], "Running/Restarting"),
    "a rule for another reason": (
        [
            jobset(rules=[FREE | {"onJobFailureReasons": ["PodFailurePolicy"]}]),
            worker(0, crashed()),
        ],
        "RetryableFailure/ContainerFailed",
    ),
    "a rule for other jobs": (
        [jobset(None, 1, [rule("FailJobSet", targetReplicatedJobs=["driver"])]), job("Any")],
        "Running/Restarting",
    ),
    "the first rule wins": (
        [jobset(None, 9, [rule("FailJobSet"), FREE]), job("PodFailurePolicy")],
        "PermanentFailure/PodFailurePolicy",
    ),
    "a pattern could decide": ([jobset(rules=[FREE | PATTERN]), job("Any")], "Running/Running"),
    "a pattern could not": (
        [jobset(rules=[rule("RestartJobSet", **PATTERN)]), job("Any")],
        "RetryableFailure/Any",
    ),
    "an unknown action": ([jobset(rules=[rule("Shrink")]), job("Any")], "Running/Running"),
    "a Job absorbs it": (
        [jobset(jobs=[replicated(backoffLimit=2)]), worker(0, crashed()), worker(1)],
        "Running/Running",
    ),
    "a victim dooms nothing": (
        [jobset(), worker(1), worker(0, crashed(143), **GOING)],
        "Running/Running",
    ),
    "another UID's pod": (
        [jobset(uid="second"), worker(0, crashed())],
        "Initializing/Initializing",
    ),
    "a pod in another namespace": (
        [jobset(), worker(0, crashed(), namespace="other")],
        "Initializing/Initializing",
    ),
    "before UID labels": (
        [worker(0, crashed(), of={"metadata": {"name": "train"}}), jobset()],
        "RetryableFailure/ContainerFailed",
    ),
    "before UID labels, the last run's pod": (
        [
            jobset(creationTimestamp=stamp(60)),
            worker(0, crashed(), of={"metadata": {"name": "train"}}),
        ],
        "Initializing/Initializing",
    ),
    "our JobSet lags": (
        [jobset(max_restarts=1), worker(0, crashed()), worker(0, crashed(), 1)],
        "Running/Restarting",
    ),
    "a forged attempt doesn't hide a failure": (
        [jobset(), worker(0, crashed()), worker(0, attempt=7)],
        "RetryableFailure/ContainerFailed",
    ),
    "deleted": ([jobset(**GOING)], "Aborted/Deleted"),
    "deleted while doomed": ([jobset(**GOING), job("Any")], "RetryableFailure/Any"),
    "failed with no Job in view": ([jobset(FAILED)], "RetryableFailure/FailedJobs"),
}


@pytest.mark.parametrize(("objects", "verdict"), CASES.values(), ids=CASES)
def test_verdict(player, objects, verdict):
    assert "/".join(player.see(*objects).verdict) == verdict


def test_messages_name_the_attempt(player):
    assert (
        player.see(jobset(after(2) | RESTARTING, 3)).row.message
        == "restart in progress (attempt 2)"
    )
    player.see(jobset(after(2), 3), *(worker(rank, attempt=2) for rank in range(3)))
    assert player.row.message == "running (restart attempt 2)"
    gone = [worker(rank, attempt=2) for rank in range(3)]
    assert player.restart(without=gone).verdict == ("Running", "Running")


def test_a_pull_past_its_grace_fails_whatever_the_budget_and_gives_way(player):
    player.see(jobset(max_restarts=99), worker(2, STARTING)).see(worker(2, NO_IMAGE), seconds=600)
    assert (player.row.phase, player.recheck_at) == ("Initializing", at(780))
    player.see(worker(2, NO_IMAGE | pod_status(waiting("ImagePullBackOff"))), seconds=700).restart()
    assert player.judge(779).row.phase == "Initializing"
    assert player.judge(780).verdict == ("RetryableFailure", "ImagePullBackOff")
    assert "no such image" in player.row.message and not player.row.final
    assert player.see(worker(2), seconds=800).verdict == ("Running", "Running")
    assert player.restart().row.last_failure_reason == "ImagePullBackOff"


def test_with_no_memory_a_grace_runs_from_the_latest_condition(player):
    stuck = pod_status(
        waiting("CreateContainerConfigError"), conditions=[condition("Initialized", seconds=600)]
    )
    assert player.see(jobset(), worker(0, stuck), seconds=700).recheck_at == at(780)
    assert player.judge(780).verdict == ("PermanentFailure", "CreateContainerConfigError")


def test_a_stuck_run_that_is_deleted_keeps_its_verdict_though_the_pod_goes_first(player):
    player.see(jobset(), worker(0, NO_IMAGE), seconds=500).delete(worker(0, NO_IMAGE), seconds=501)
    player.delete(jobset(), seconds=503).judge(600)
    assert (player.phases, player.row.final) == (["RetryableFailure"], True)


def test_a_stored_running_never_falls_back(player):
    player.see(jobset(), worker(0)).restart(without=[worker(0)]).see(
        worker(0, STARTING, name="new")
    )
    assert player.phases == ["Running"]


def test_a_doom_outlives_its_pod_and_a_restart(player):
    player.see(jobset(), worker(1, crashed())).restart(without=[worker(1)])
    assert (player.phases, player.row.failures[0].completion_index) == (["RetryableFailure"], 1)


def test_a_failure_and_its_deletion_in_one_turn_of_the_queue(player):
    player.see(jobset(max_restarts=1), worker(2)).see(worker(2, crashed(7)), judge=False)
    player.delete(worker(2, crashed(7), **GOING), judge=False).see(jobset(after(1), 1))
    [failure] = player.row.failures
    assert (failure.attempt, failure.completion_index, failure.exit_code) == (0, 2, 7)


def test_a_late_culprit_corrects_the_reason_but_not_the_phase(player):
    player.see(jobset(FAILED), seconds=9).delete(jobset(FAILED)).see(job("BackoffLimitExceeded"))
    assert player.verdict == ("RetryableFailure", "BackoffLimitExceeded")
    player.see(worker(2, crashed(137, reason="OOMKilled")), seconds=11)
    assert player.verdict == ("RetryableFailure", "OOMKilled")
    assert [failure.pod for failure in player.row.failures] == ["workers-0-2-a0"]


def test_an_aborted_run_stays_aborted(player):
    player.see(jobset(), worker(0)).delete(jobset()).see(worker(0, crashed()))
    assert player.phases == ["Running", "Aborted"]


def test_a_run_whose_end_was_not_seen_has_vanished(player):
    player.see(jobset(), worker(0)).see(jobset(), change=Change.VANISHED)
    assert player.verdict == ("Aborted", "Vanished")


def test_a_node_shutdown_is_the_systems_failure(player):
    shutdown = crashed(137) | {"reason": "Terminated", "message": "imminent node shutdown"}
    player.see(jobset(), worker(0, pod_status(exited(137, 5)))).see(worker(0, shutdown))
    assert player.verdict == ("RetryableFailure", "HostMaintenance")
    assert (player.row.details.error_kind, player.row.failures[0].error_kind) == (
        "SYSTEM",
        "SYSTEM",
    )


def test_the_earliest_failure_is_the_root_and_ties_go_to_the_system_then_to_memory(player):
    lost = crashed(1, 5) | {"reason": "NodeLost"}
    deaths = [
        crashed(1, 6),
        crashed(1, 5),
        crashed(137, 5, "OOMKilled"),
        lost,
        *[crashed(1, 7)] * 20,
    ]
    pods = [worker(rank, status) for rank, status in enumerate(deaths)]
    [failure] = player.see(jobset(), *pods).restart(without=pods[:4]).row.failures
    order = [culprit.completion_index for culprit in (failure, *failure.others)]
    assert order == [3, 2, 1, 0, 4, 5, 6, 7, 8, 9, 10]


def test_an_absorbed_failure_is_a_row_only_if_the_attempt_fails(player):
    player.see(jobset(jobs=[replicated(backoffLimit=1)]), worker(0), worker(1, crashed(3)))
    assert "exited with code 3" in player.row.message and not player.row.failures
    player.restart(without=[worker(1)]).see(job("BackoffLimitExceeded"))
    assert [failure.exit_code for failure in player.row.failures] == [3]


def test_one_jobs_last_restart_is_not_a_failure(player):
    def two_jobs(status=None):
        return jobset(status, 1, [rule("RestartJob")], [replicated(replicas=2, pods=1)])

    player.see(two_jobs(), worker(0), worker(0, index=1)).see(worker(0, crashed(), index=1))
    player.see(
        two_jobs(jobs_status(ready=1, jobRestarts=[0, 1], jobRestartsCountTowardsMax=[0, 1]))
    )
    assert (player.restart().verdict, player.row.details.restarts_charged) == (
        ("Running", "Restarting"),
        1,
    )
    assert player.see(worker(0, index=1, job_attempt=1)).verdict == ("Running", "Running")
    assert player.see(worker(0, crashed(), index=1, job_attempt=1)).row.phase == "RetryableFailure"


def test_rank_zero_is_the_same_in_any_order():
    pods = [
        worker(0, crashed(143), name="zero-zzzzz", creationTimestamp=stamp(9), **GOING),
        worker(0, name="zero-older", creationTimestamp=stamp(1)),
        worker(0, name="zero-aaaaa", creationTimestamp=stamp(5)),
        worker(0, name="zero-bbbbb", creationTimestamp=stamp(5)),
    ]
    for order in itertools.permutations(pods):
        player = Player(JOBSET).see(jobset(), worker(1), *order)
        assert player.row.details.primary_pod == "zero-bbbbb"


@pytest.mark.parametrize(
    ("spec", "pods", "primary"),
    [
        ({}, [worker(0, STARTING), worker(2), worker(1)], "workers-0-1-a0"),
        ({}, [worker(0, group="evaluator"), worker(2)], "workers-0-2-a0"),
        (
            {"coordinator": {"replicatedJob": "evaluator"}},
            [worker(0), worker(0, group="evaluator")],
            "evaluator-0-0-a0",
        ),
        ({}, [worker(None)], "workers-0-None-a0"),
        ({}, [worker(0, STARTING)], None),
    ],
)
def test_primary_pod(player, spec, pods, primary):
    player.see(jobset(jobs=[replicated(), replicated("evaluator")], spec=spec), *pods)
    assert player.row.details.primary_pod == primary
    assert player.restart(without=pods).row.details.primary_pod == primary


def test_primary_container(player):
    chosen = {"kubectl.kubernetes.io/default-container": "trainer"}
    assert (
        player.see(jobset(), worker(0, annotations=chosen)).row.details.primary_container
        == "trainer"
    )
    flyte = {"flyte.org/primary-container": "task"}
    assert player.see(jobset(annotations=flyte)).row.details.primary_container == "task"
    assert player.see(worker(0, crashed())).row.details.primary_container == "main"


def test_older_clusters_give_the_index_as_an_annotation(player):
    index = {"batch.kubernetes.io/job-completion-index": "2"}
    assert (
        player.see(jobset(), worker(None, crashed(), annotations=index))
        .row.failures[0]
        .completion_index
        == 2
    )


def test_the_row_says_whose_it_is_and_how_big(player):
    jobs = [replicated(replicas=2, pods=4, gpus=8), replicated("driver", pods=1)]
    parent = [{"kind": "TrainJob", "name": "llm", "uid": "u", "controller": True}]
    row = player.see(jobset(jobs=jobs, ownerReferences=parent)).row
    assert (row.gpus, row.details.pods, row.details.parent_kind) == (64, 9, "TrainJob")


def test_labels_that_are_no_numbers_do_no_harm(player):
    forged = json.loads(json.dumps(worker(0)).replace('"0"', '"99999999999999999999"'))
    assert player.see(jobset(), forged).verdict == ("Running", "Running")


def with_sidecar(status, state, **more):
    return status | {"initContainerStatuses": [container(state, "proxy", **more)]}


def test_a_sidecar_that_recovered_is_no_culprit_and_dooms_no_victim(player):
    recovered = {"state": running(11), "ready": True, "last": exited(1, 10)}
    player.see(jobset(), worker(0, with_sidecar(READY_POD, exited(1, 10))))
    player.see(worker(0, with_sidecar(READY_POD, **recovered)))
    player.see(worker(0, with_sidecar(crashed(143, 50), **recovered), **GOING))
    assert player.phases == ["Running"]
    player.see(worker(2, crashed(137, 3600, "OOMKilled")))
    assert (player.row.reason, player.row.failures[0].others) == ("OOMKilled", ())


def test_draining_a_dead_pod_does_not_change_why_it_died(player):
    dead = crashed(137, 100, "OOMKilled")
    drained = dead | {"conditions": [condition("DisruptionTarget", "True", "DeletionByPodGC", 900)]}
    player.see(jobset(FAILED), worker(0, dead)).see(worker(0, drained, **GOING)).restart()
    assert [step.row.reason for step in player.transitions] == ["OOMKilled"]


def test_a_node_fault_with_no_time_still_wins_a_tie(player):
    lost = pod_status(phase="Failed", reason="UnexpectedAdmissionError")
    player.see(jobset(), worker(0, crashed(1, 100)), worker(1, lost), seconds=100.3)
    assert player.row.reason == "HostMaintenance"


def test_a_run_starts_with_its_earliest_pod_and_never_in_1970(player):
    never = {"terminated": {"exitCode": 128, "startedAt": "1970-01-01T00:00:00Z"}}
    pods = [pod_status(state) for state in (never, running(30), running(20))]
    player.see(jobset(), *(worker(rank, status) for rank, status in enumerate(pods)), seconds=40)
    assert player.row.details.started_at == at(20)


def test_a_restart_that_finds_no_node_says_so(player):
    unplaced = pod_status(conditions=[condition("PodScheduled", "False", message="no GPU")])
    assert "no GPU" in player.see(jobset(after(1), 1), worker(0, unplaced, 1)).row.message


def test_before_uid_labels_a_new_run_does_not_inherit_a_failure(player):
    old = worker(0, crashed(), of={"metadata": {"name": "train"}})
    assert player.see(old, jobset(creationTimestamp=stamp(60))).row.phase == "Initializing"
