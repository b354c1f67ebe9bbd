import pytest

from reconciler.kinds.notebook import NOTEBOOK
from reconciler.model.objects import Change
from reconciler.util.log_marks import with_log, without_log
from tests.support.objects import (
    READY,
    READY_POD,
    at,
    condition,
    copied,
    event,
    exited,
    notebook,
    pod,
    pod_status,
    running,
    stamp,
    waiting,
)
from tests.support.playback import Player

STOP = {"kubeflow-resource-stopped": stamp(10)}
GOING = {"deletionTimestamp": stamp(10)}
STARTING = pod_status(waiting("ContainerCreating"))
EVICTION = condition("DisruptionTarget", "True", "EvictionByEvictionAPI")


@pytest.fixture
def player():
    return Player(NOTEBOOK)


def history(*entries):
    """A status of Kubeflow 1.5, from (type, reason, lastProbeTime)."""
    return {"conditions": [dict(type=t, reason=r, lastProbeTime=time) for t, r, time in entries]}


CASES = {
    "no status": ([notebook()], "creating/Creating"),
    "nulls": ([notebook({"conditions": None, "containerState": None})], "creating/Creating"),
    "ready": ([notebook(READY)], "running/Ready"),
    "being deleted": ([notebook(READY, **GOING)], "terminating/Deleting"),
    "stopping": ([notebook(READY, annotations=STOP)], "terminating/Stopping"),
    "pod remains": ([notebook(annotations=STOP), pod(STARTING)], "terminating/Stopping"),
    "stopped": ([notebook(annotations=STOP)], "stopped/Stopped"),
    "Open Data Hub's lock": (
        [notebook(annotations={"kubeflow-resource-stopped": "odh-notebook-controller-lock"})],
        "creating/Creating",
    ),
    "replicas alone": ([notebook({"readyReplicas": 1})], "running/Ready"),
    "conditions outrank replicas": (
        [notebook(copied(exited(1)) | {"readyReplicas": 1})],
        "failed/ContainerFailed",
    ),
    "out of order": (
        [notebook(history(("Waiting", "Pulling", stamp(1)), ("Running", "Started", stamp(5))))],
        "running/Started",
    ),
    "malformed time": (
        [notebook(history(("Waiting", "Failed", "soon"), ("Waiting", "Pulling", stamp(1))))],
        "pulling/Pulling",
    ),
    "a number for a time": ([notebook(history(("Waiting", "BackOff", 7)))], "failed/BackOff"),
    "an old reason": (
        [notebook(history(("Waiting", "Failed", stamp(1)), ("Waiting", "Other", stamp(2))))],
        "creating/Creating",
    ),
    "ended for no reason": (
        [notebook(history(("Terminated", "", None)))],
        "terminating/Terminated",
    ),
    "ended with a code": (
        [notebook(history(("Terminated", "", None)) | {"containerState": exited(2)})],
        "failed/ContainerFailed",
    ),
    "stale copy": (
        [notebook(copied(exited(137), condition("Ready", "False", "PodFailed")))],
        "waiting/Restarting",
    ),
    "lost container": (
        [notebook(copied(exited(137, reason="ContainerStatusUnknown")))],
        "waiting/Restarting",
    ),
    "the pod outranks the copy": ([notebook(copied(exited(1))), pod(READY_POD)], "running/Ready"),
    "a pod elsewhere": ([notebook(), pod(READY_POD, namespace="other")], "creating/Creating"),
    "a debugging copy": (
        [notebook(), pod(READY_POD), pod(STARTING, "debug", labels={"notebook-name": "lab"})],
        "running/Ready",
    ),
    "evicted": (
        [notebook(), pod(pod_status(exited(143), "Failed", [EVICTION]), **GOING)],
        "waiting/Evicted",
    ),
    "refused": ([notebook(), event("FailedCreate")], "failed/FailedCreate"),
    "refused, seen first": ([event("FailedCreate"), notebook()], "failed/FailedCreate"),
    "refused, then created": (
        [notebook(), event("FailedCreate"), pod(STARTING)],
        "creating/Creating",
    ),
    "another UID's Event": ([notebook(), event("FailedCreate", of="old")], "creating/Creating"),
    "a forged Event": ([notebook(), event("FailedCreate", namespace="other")], "creating/Creating"),
    "a harmless Warning": ([notebook(), pod(STARTING), event("BackOff")], "creating/Creating"),
    "no volume": (
        [notebook(), pod(STARTING), event("FailedAttachVolume")],
        "waiting/FailedAttachVolume",
    ),
    "volume came": (
        [notebook(), pod(STARTING), event("FailedMount"), event("Pulling", 5)],
        "pulling/Pulling",
    ),
    "pulled": (
        [notebook(), pod(STARTING), event("Pulling"), event("Pulled", 1)],
        "creating/Creating",
    ),
    "the next image in the same second": (
        [
            notebook(),
            pod(STARTING),
            event("Pulled", resourceVersion="1"),
            event("Pulling", resourceVersion="2"),
        ],
        "pulling/Pulling",
    ),
    "an earlier pod's Event": (
        [notebook(), pod(STARTING, creationTimestamp=stamp(9)), event("FailedMount", 8)],
        "creating/Creating",
    ),
}


@pytest.mark.parametrize(("objects", "verdict"), CASES.values(), ids=CASES)
def test_verdict(player, objects, verdict):
    assert "/".join(player.see(*objects).verdict) == verdict


def test_a_pod_deleted_by_hand_waits_for_a_stop_that_may_be_coming(player):
    player.see(notebook(READY), pod(READY_POD))
    killed = pod(pod_status(exited(137), "Failed"), **GOING)
    assert player.see(killed, seconds=10).verdict == ("running", "Ready")
    assert player.recheck_at == at(13)
    assert player.judge(13).verdict == ("waiting", "Restarting")
    player.delete(killed).see(notebook(copied(exited(137))))
    assert player.phases == ["running", "waiting", "creating"]
    assert player.row.last_failure_reason is None


def test_a_new_pod_ends_that_wait(player):
    player.see(notebook(READY), pod(READY_POD)).delete(pod(READY_POD), seconds=10)
    assert player.see(pod(STARTING, uid="second"), seconds=11).verdict == ("creating", "Creating")


def test_a_first_readiness_gets_thirty_seconds(player):
    player.see(notebook(), pod(pod_status(running(5))), event("Unhealthy", 7, "refused"), seconds=8)
    assert (player.verdict, player.recheck_at) == (("creating", "Creating"), at(35))
    assert player.judge(35).verdict == ("waiting", "NotReady")
    assert player.row.message == "container main is running but not ready: refused"


def test_a_crash_that_was_over_before_we_looked_is_remembered(player):
    player.see(notebook(), pod(READY_POD))
    player.see(pod(pod_status(exited(137, 20, "OOMKilled"))), pod(READY_POD), seconds=22)
    assert player.phases == ["running"]
    assert (player.row.last_failure_reason, player.row.last_failure_at) == ("OOMKilled", at(20))


def test_a_recovered_crash_is_not_blamed_for_a_failing_probe(player):
    ready = pod_status(running(2), last=exited(1, 1), conditions=[condition("Ready", seconds=3)])
    player.see(notebook(), pod(ready), seconds=3)
    assert player.see(pod(pod_status(running(2), last=exited(1, 1)))).verdict[1] == "NotReady"


def test_a_cause_outlives_its_event_and_a_restart_but_not_its_pod(player):
    mount = event("FailedMount", 1, "no such volume")
    player.see(notebook(), pod(STARTING), mount, seconds=2).delete(mount, seconds=300).restart()
    assert (player.row.reason, player.row.message, player.writes) == (
        "FailedMount",
        "no such volume",
        1,
    )
    player.see(pod(STARTING, uid="second", creationTimestamp=stamp(4000)), seconds=4000)
    assert player.verdict == ("creating", "Creating")


def test_a_refusal_before_a_stop_does_not_count_after_it(player):
    player.see(notebook(), event("FailedCreate", 1), seconds=1)
    player.see(notebook(annotations=STOP), seconds=10).see(notebook(), seconds=20).restart()
    assert player.phases == ["failed", "stopped", "creating"]


def test_a_stop_that_ended_while_we_were_down_forgets_what_came_before(player):
    player.see(notebook(), event("FailedCreate", 1), seconds=1)
    player.see(notebook(annotations=STOP), seconds=10).see(notebook(), judge=False).restart(20)
    assert player.phases == ["failed", "stopped", "creating"]


def test_kubeflow_15_keeps_the_kill_of_a_stop_which_is_no_failure(player):
    killed = history(("Terminated", "Error", stamp(11))) | {"containerState": exited(137, 11)}
    player.see(notebook(killed, annotations=STOP), seconds=12).see(notebook(killed), seconds=60)
    assert player.phases == ["stopped", "creating"]


def test_churn_causes_no_write(player):
    for second in range(5):
        status = READY | {"conditions": [condition("Ready") | {"lastProbeTime": stamp(second)}]}
        activity = {"notebooks.kubeflow.org/last-activity": stamp(second)}
        player.see(notebook(status, annotations=activity), seconds=second)
    assert player.writes == 1


def test_the_last_notebooks_pod_is_not_this_ones(player):
    player.see(notebook(), pod(READY_POD)).delete(notebook(), seconds=50)
    player.see(notebook(uid="second", creationTimestamp=stamp(50)))
    assert (player.row.uid, player.row.phase) == ("second", "creating")


def test_since_comes_from_the_evidence_when_we_were_not_there(player):
    player.see(notebook(READY), seconds=86400)
    assert player.transitions[0].since == at(0)


def test_what_a_relist_lacks_has_vanished(player):
    player.see(notebook(READY)).see(notebook(READY), change=Change.VANISHED)
    assert (*player.verdict, player.row.final) == ("deleted", "Vanished", True)


def test_the_row_says_whose_it_is_and_how_big(player):
    creator = {"notebooks.kubeflow.org/creator": "user-1\x00\ud800"}
    row = player.see(notebook(gpus=2, annotations=creator), pod(READY_POD)).row
    assert (row.created_by, row.gpus, row.image, row.details.node) == (
        "user-1",
        2,
        "image",
        "node-1",
    )


def test_a_container_that_keeps_exiting_0_does_not_flap(player):
    player.see(notebook(), pod(pod_status(waiting("CrashLoopBackOff"), last=exited(0))))
    player.see(pod(pod_status(running(), last=exited(0))))
    assert player.phases == ["failed"]


def test_a_pod_that_went_while_we_were_down_takes_old_refusals_with_it(player):
    ready = pod(pod_status(running(), conditions=[condition("Ready", seconds=61)]))
    player.see(notebook(), event("FailedCreate", 5), ready).restart(100, without=[ready])
    assert player.phases == ["running", "creating"]


def test_a_pod_that_its_node_had_no_room_for(player):
    refused = pod(pod_status(phase="Failed", reason="OutOfnvidia.com/gpu"))
    assert player.see(notebook(), refused).verdict == ("failed", "OutOfResources")


@pytest.mark.parametrize("reason", ["Error", "OOMKilled"])
def test_kubeflows_copy_of_a_termination_message_is_taken_for_a_log(player, reason):
    end = exited(1, 5, reason, "loading\nKeyError: 'patient record 4471923'")
    message = player.see(notebook(copied(end)), seconds=6).row.message
    assert "4471923" in with_log(message) and "4471923" not in without_log(message)
