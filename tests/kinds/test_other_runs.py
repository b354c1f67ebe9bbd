"""TrainJobs, Kubeflow's training jobs and batch Jobs."""

import copy
import itertools

import pytest

from reconciler.kinds.job import JOB
from reconciler.kinds.kubeflow import PYTORCHJOB, TFJOB
from reconciler.kinds.trainjob import TRAINJOB
from reconciler.sandbox.replay import load_recording
from tests.support import objects
from tests.support.job_stories import CULPRITS, JOB_STORIES, title_of
from tests.support.objects import READY_POD, condition, crashed, jobset, stamp, template, worker
from tests.support.playback import Player, delayed, explain
from tests.support.stories import check_story

PREFIX = "training.kubeflow.org/"


def run_of(kind, spec, status=None, **meta):
    resource = kind.resource
    meta = {"name": "train", "namespace": "ns", "uid": "run-uid"} | meta
    head = {"apiVersion": resource.api_version, "kind": resource.kind}
    meta.setdefault("creationTimestamp", stamp(0))
    return head | {"metadata": meta, "spec": spec, "status": status or {}}


def owned_by(item):
    names = {key: item["metadata"][key] for key in ("name", "uid")}
    return [names | {"kind": item["kind"], "controller": True}]


def tfjob(*conditions, policy="Never", **run_policy):
    replicas = {"restartPolicy": policy, "template": template("tensorflow", gpus=2)}
    spec = {"tfReplicaSpecs": {"PS": replicas, "Worker": replicas}, "runPolicy": run_policy}
    return run_of(TFJOB, spec, {"conditions": list(conditions)})


def replica(group, status=READY_POD, **meta):
    marks = {"job-name": "train", "replica-type": group, "replica-index": "0"}
    labels = {PREFIX + k: v for k, v in (marks | {"operator-name": "tfjob-controller"}).items()}
    meta = {"labels": labels, "ownerReferences": owned_by(tfjob())} | meta
    return objects.pod(status, f"train-{group}-0", gpus=2, **meta)


@pytest.mark.parametrize("name", JOB_STORIES)
@pytest.mark.slow
def test_a_recording_tells_its_story_with_any_two_streams_late(name):
    lines = load_recording(name)
    streams = sorted({line["object"]["kind"] for line in lines} - {"LocalQueue", "ClusterQueue"})
    pairs = itertools.permutations(streams, 2)
    for delays in ({}, *({s: 2} for s in streams), *({a: 2, b: 1} for a, b in pairs)):
        items = explain(delayed(lines, delays))
        assert {item["kind"] for item in items} - {"JobSet"} == {title_of(name)}
        items = {item["name"]: item for item in items if item["kind"] == title_of(name)}
        for run, story in JOB_STORIES[name].items():
            item = items[run]
            check_story(story, item)
            assert [(f["rank"], f["exit_code"]) for f in item["failures"]] == CULPRITS.get(name, [])
            messages = [step["message"] for step in (*item["transitions"], item)]
            assert delays or all(any(w in m for m in messages) for w in story.words), messages


@pytest.mark.parametrize("name", ["pytorchjob/onfailure-forever", "trainjob/fails"])
def test_a_crash_loop_goes_on_when_the_kubelet_forgets_the_last_exit(name):
    item = explain(load_recording(name))[0]
    assert [step["cause"] for step in item["transitions"]].count("CrashLooping") == 1


def test_pods_that_outlive_their_job_are_named_with_their_gpus_until_they_end():
    done, server = tfjob(condition("Succeeded")), replica("ps")
    player = Player(TFJOB).see(done, server, replica("worker", {"phase": "Succeeded"}))
    assert player.row.message.endswith("1 pod still runs and holds 2 GPUs (train-ps-0)")
    assert (player.verdict, player.row.cause) == (("Success", "Completed"), None)
    assert copy.deepcopy(player).delete(server).row.message == "completed"
    assert player.restart(without=[done]).row.message == "completed"


def test_pods_that_the_operator_will_clean_up_are_not_named():
    done = tfjob(condition("Succeeded"), cleanPodPolicy="Running")
    assert Player(TFJOB).see(done, replica("ps")).row.message == "completed"


def test_a_pod_that_fails_as_its_leader_succeeds_fails_no_job():
    player = Player(TFJOB).see(tfjob(), replica("worker"), replica("ps"))
    player.see(replica("ps", crashed()), seconds=6).see(tfjob(condition("Succeeded")), seconds=7)
    assert (player.phases, player.row.failures) == (["Running", "Success"], ())


def test_a_replacement_of_the_same_name_is_blamed_for_its_own_failure():
    oom = objects.exited(137, 5, message="torch.OutOfMemoryError: CUDA out of memory.")
    oom["terminated"]["startedAt"] = stamp(0)
    first = replica("worker", objects.pod_status(oom, "Failed"))
    player = Player(TFJOB).see(tfjob(policy="ExitCode"), first, seconds=6).delete(first)
    second = {"uid": "second", "creationTimestamp": stamp(7)}
    assert player.see(replica("worker", {}, **second), seconds=7).verdict[1] == "Restarting"
    assert "code 137" in player.row.message
    assert player.see(replica("worker", **second), seconds=9).verdict[1] == "Running"
    failed = condition("Failed", "True", "TFJobFailed", 21, 'job "train" is failing because …')
    player.see(replica("worker", crashed(2, 20), **second), tfjob(failed, policy="ExitCode"))
    assert (player.row.phase, player.row.failures[0].exit_code) == ("PermanentFailure", 2)


def test_a_deadline_is_not_blamed_on_a_crash_that_was_retried():
    restarted = objects.pod_status(objects.running(6), last=objects.exited(1, 5))
    player = Player(TFJOB).see(tfjob(policy="OnFailure"), replica("worker", restarted), seconds=6)
    words = "Job train has failed because it was active longer than specified deadline"
    player.see(tfjob(condition("Failed", "True", "TFJobFailed", 30, words), policy="OnFailure"))
    assert player.verdict == ("RetryableFailure", "DeadlineExceeded")


def test_kinds_that_share_a_pod_watch_keep_to_their_own_pods():
    namesake = run_of(PYTORCHJOB, {"pytorchReplicaSpecs": {"Worker": {}}}, uid="other")
    player = Player(PYTORCHJOB).see(namesake, replica("worker", ownerReferences=[]))
    assert player.row.phase == "Initializing"


@pytest.mark.parametrize(
    ("spec", "status", "expected"),
    [
        ({}, {"failed": 1}, ("Running", "Restarting", 1, 6)),
        ({}, {"failed": 1, "active": 1}, ("Running", "Running", 1, 6)),
        ({}, {"failed": 1, "uncountedTerminatedPods": {"succeeded": ["a"]}}, ("Running",) * 2),
        ({"backoffLimit": 2**31 - 1}, {"failed": 9, "active": 1}, ("Running", "Running", 9, None)),
        (
            {},
            {"failed": 3, "conditions": [condition("FailureTarget", "True", "DeadlineExceeded")]},
            ("RetryableFailure", "DeadlineExceeded", 0, 6),
        ),
        (
            {},
            {"conditions": [condition("FailureTarget", "True", "PodFailurePolicy")]},
            ("PermanentFailure", "PodFailurePolicy"),
        ),
    ],
)
def test_a_jobs_own_status(spec, status, expected):
    row = Player(JOB).see(run_of(JOB, spec, status)).row
    found = row.phase, row.reason, row.details.restarts_charged, row.details.max_restarts
    assert found[: len(expected)] == expected


def test_a_trainjob_keeps_what_its_jobset_showed_after_deleting_it():
    parent = run_of(TRAINJOB, {}, labels={"team": "vision"})
    child = jobset({"restarts": 1}, 3, ownerReferences=owned_by(parent))
    player = Player(TRAINJOB).see(parent, child, worker(0, attempt=1))
    failed = {"conditions": [condition("Failed", "True", "DeadlineExceeded", 9)]}
    before = player.delete(child).see(parent | {"status": failed}).row
    assert (before.attempt, before.details.pods, before.labels) == (1, 3, {"team": "vision"})
    after = player.restart().row
    assert (after.state, after.image, after.details.pods, after.details.max_restarts) == (
        *(before.state, "image", 3, 3),
    )


def test_a_trainjob_that_is_first_seen_after_a_restart_gets_no_made_up_failure():
    parent = run_of(TRAINJOB, {})
    child = jobset({"restarts": 1}, 3, ownerReferences=owned_by(parent))
    player = Player(TRAINJOB).see(parent, child, worker(0, attempt=1))
    assert (player.row.attempt, player.row.failures) == (1, ())


def test_a_trainjob_ignores_a_jobset_of_its_name_that_it_does_not_own():
    player = Player(TRAINJOB).see(run_of(TRAINJOB, {}), jobset(), worker(0, crashed()))
    assert (player.row.phase, player.row.failures) == ("Initializing", ())


def test_a_trainjob_hears_of_the_events_on_its_jobset():
    parent = run_of(TRAINJOB, {})
    child = jobset(ownerReferences=owned_by(parent))
    refusal = objects.warning(child, "JobCreationFailed", "exceeded quota: team")
    for order in itertools.permutations((parent, child, refusal)):
        player = Player(TRAINJOB)
        for item in order:
            player.see(item)
        assert player.row.cause == "FailedCreate"
