"""A notebook or a run whose pod Kueue gates is judged by its Workload."""

import pytest

from reconciler.kinds.jobset import JOBSET
from reconciler.kinds.notebook import NOTEBOOK
from tests.support.objects import (
    at,
    condition,
    copied,
    jobset,
    notebook,
    pod,
    pod_status,
    replicated,
    stamp,
    worker,
    workload,
)
from tests.support.playback import Player

ADMISSION = "kueue.x-k8s.io/admission"
TOPOLOGY = "kueue.x-k8s.io/topology"
HOUR = 3600
BUSY = "insufficient unused quota for gpu in flavor a, 1 more needed"
SMALL = "insufficient quota for gpu in flavor a, request > maximum capacity (8 > 4)"
ADMITTED = [condition("QuotaReserved", seconds=HOUR), condition("Admitted", seconds=HOUR)]


def refused(message, reason="Pending"):
    return condition("QuotaReserved", "False", reason, 1, message)


def unplaced(item, *gates, reason="SchedulingGated"):
    status = pod_status(conditions=[condition("PodScheduled", "False", reason)])
    spec = item["spec"] | {"nodeName": "", "schedulingGates": [{"name": name} for name in gates]}
    return item | {"spec": spec, "status": status}


def reference(item):
    return {"kind": item["kind"]} | {key: item["metadata"][key] for key in ("name", "uid")}


class Scene:
    def __init__(self, kind, subject, its_pod, *owners):
        self.kind = kind
        self.subject = subject
        self.pod = its_pod
        self.owners = list(owners)

    def workload(self, *conditions, **meta):
        item = workload(*conditions, **meta)
        item["metadata"] |= {"ownerReferences": self.owners, "labels": {}}
        return item

    def play(self, *items, gates=(ADMISSION, TOPOLOGY), unseen="queues"):
        player = Player(self.kind)
        player.is_visible = lambda watch: not watch.name.endswith(unseen)
        return player.see(self.subject, unplaced(self.pod, *gates), *items, seconds=2)


RUN = jobset(jobs=[replicated(pods=1)])
STATEFUL_SET = {"kind": "StatefulSet", "name": "lab", "uid": "set-uid"}
RENAMED = pod(name="nb-x7-0", labels={"notebook-name": "lab"})
SCENES = {
    "a notebook's StatefulSet": Scene(NOTEBOOK, notebook(), pod(), STATEFUL_SET),
    "one of another name": Scene(NOTEBOOK, notebook(), RENAMED, STATEFUL_SET | {"name": "nb-x7"}),
    "a notebook's pod": Scene(NOTEBOOK, notebook(), pod(), reference(pod())),
    "a run's pod group": Scene(JOBSET, RUN, worker(0), reference(worker(9)), reference(worker(0))),
    "a run": Scene(JOBSET, RUN, worker(0), reference(RUN)),
}


@pytest.fixture(params=SCENES.values(), ids=SCENES)
def scene(request):
    return request.param


@pytest.mark.parametrize(
    ("conditions", "cause", "stuck", "words"),
    [
        ([], "WaitingForQuota", False, "in queue gpu"),
        ([refused(BUSY)], "WaitingForQuota", False, BUSY),
        ([refused(SMALL)], "ExceedsQuota", True, SMALL),
        (
            [refused("LocalQueue gpu doesn't exist", "Inadmissible")],
            "QueueUnavailable",
            True,
            "gpu",
        ),
        ([condition("Evicted", "True", "Preempted", 1)], "Preempted", False, "another workload"),
    ],
)
def test_the_workload_gives_the_cause(scene, conditions, cause, stuck, words):
    player = scene.play()
    player.see(scene.workload(*conditions), judge=False)
    player.judge_pending(player.now)
    player.advance(at(HOUR))
    row = player.row
    assert (row.reason, row.cause, row.stuck) == ("SchedulingGated", cause, stuck)
    assert words in row.message
    assert player.restart(HOUR).row == row


@pytest.mark.parametrize("gate", [ADMISSION, "kueue.x-k8s.io/elastic-job"])
def test_it_is_not_stuck_where_workloads_cannot_be_read(scene, gate):
    row = scene.play(gates=[gate], unseen=("workloads", "queues")).judge(HOUR).row
    assert (row.cause, row.stuck) == ("WaitingForQuota", False)
    assert "can't be seen" in row.message


@pytest.mark.parametrize(
    ("gate", "unseen"),
    [("example.com/x", "workloads"), (TOPOLOGY, "workloads"), (ADMISSION, "queues")],
)
def test_a_gate_that_no_queue_accounts_for_is_stuck(scene, gate, unseen):
    row = scene.play(gates=[gate], unseen=unseen).judge(HOUR).row
    assert (row.cause, row.stuck) == ("SchedulingGated", True)


def test_a_workload_of_another_namespace_says_nothing(scene):
    row = scene.play(scene.workload(refused(SMALL), namespace="other")).row
    assert row.cause == "SchedulingGated"


@pytest.mark.parametrize("order", ["workload first", "pod first", "no workloads"])
@pytest.mark.parametrize("restarts", [False, True])
def test_the_time_in_the_queue_does_not_count_towards_being_stuck(scene, order, restarts):
    steps = [unplaced(scene.pod, TOPOLOGY), unplaced(scene.pod)]
    if order == "no workloads":
        player = scene.play(unseen=("workloads", "queues"))
    else:
        player = scene.play(scene.workload(refused(BUSY)))
        steps.insert(0 if order == "workload first" else 2, scene.workload(*ADMITTED))
    for step in (*steps, unplaced(scene.pod, reason="Unschedulable")):
        player.see(step, seconds=HOUR, judge=not restarts)
        if restarts:
            player.restart()
        assert not player.judge().row.stuck
    assert player.row.cause == "Unschedulable"
    assert player.judge(HOUR + 600).row.stuck


def test_a_snapshot_counts_from_the_admission(scene):
    player = Player(scene.kind)
    no_room = unplaced(scene.pod, reason="Unschedulable")
    row = player.see(scene.subject, no_room, scene.workload(*ADMITTED), seconds=HOUR + 5).row
    assert (row.cause, row.stuck, row.details.cause_since) == ("Unschedulable", False, at(HOUR))


def test_a_queue_that_stops_is_noticed(scene):
    def queue(*conditions):
        return workload(*conditions, name="gpu") | {"kind": "LocalQueue"}

    player = scene.play(scene.workload(), queue(), unseen="clusterqueues")
    player.see(queue(condition("Active", "False", "Stopped", 2)), judge=False)
    player.judge_pending(player.now)
    assert player.row.cause == "QueueUnavailable"


def test_a_notebook_waits_since_its_start_though_its_workload_outlives_stops():
    scene = SCENES["a notebook's StatefulSet"]
    player = scene.play(scene.workload(refused(BUSY))).delete(scene.pod)
    player.see(unplaced(pod(uid="next", creationTimestamp=stamp(HOUR)), ADMISSION), seconds=HOUR)
    assert (player.row.cause, player.row.details.cause_since) == ("WaitingForQuota", at(HOUR))


def test_a_queued_notebook_whose_pod_is_unseen_is_not_stuck():
    status = copied({}, condition("PodScheduled", "False", "SchedulingGated"))
    queued = notebook(status, labels={"kueue.x-k8s.io/queue-name": "gpu"})
    row = Player(NOTEBOOK).see(queued, seconds=HOUR).row
    assert (row.cause, row.stuck) == ("WaitingForQuota", False)


def test_the_next_command_shows_the_workload(scene):
    player = scene.play(scene.workload(refused(BUSY)))
    [item] = player.report()
    command = scene.kind.presentation.next_command(item)
    assert command == ["describe", "workloads.kueue.x-k8s.io"]
