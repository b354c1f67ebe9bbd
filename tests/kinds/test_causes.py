"""Why something waits or is stuck. Each trouble of a pod is tried on a Notebook and on a run."""

import pytest

from reconciler.kinds.jobset import JOBSET
from reconciler.kinds.notebook import NOTEBOOK
from tests.support.objects import (
    READY_POD,
    at,
    condition,
    container,
    crashed,
    exited,
    job,
    jobset,
    node,
    notebook,
    pod,
    pod_status,
    replicated,
    running,
    stamp,
    waiting,
    warning,
    worker,
    workload,
)
from tests.support.playback import Player

UNREADY = [condition("Ready", "False", "ContainersNotReady")]
CREATING = pod_status(waiting("ContainerCreating"), conditions=UNREADY)
MOUNT = ("FailedMount", 'secret "token" not found', 5)
TIMEOUT = ("FailedMount", "Unable to attach or mount volumes: timed out waiting", 120)
LIVENESS = ("Unhealthy", "Liveness probe failed: refused", 98, 10)


def ran(code, start, end, reason="Error"):
    return {"terminated": exited(code, end, reason)["terminated"] | {"startedAt": stamp(start)}}


def restarted(state, last, count, ready=False, conditions=UNREADY):
    status = container(state, ready=ready, last=last) | {"restartCount": count}
    return pod_status(phase="Running", conditions=conditions, containerStatuses=[status])


def backing_off(code=1, reason="Error"):
    return restarted(waiting("CrashLoopBackOff"), ran(code, 95, 100, reason), 4)


def unplaced(reason):
    return pod_status(conditions=[condition("PodScheduled", "False", reason, 0, "no room")])


# A pod's status; the Events on it; and then its owner's cause, and words of the message.
TROUBLES = {
    "healthy": (READY_POD, [], None, ""),
    "a harmless Warning": (CREATING, [("DNSConfigForming", "too many", 5)], None, ""),
    "no room": (unplaced("Unschedulable"), [], "Unschedulable", "no room"),
    "a gate": (unplaced("SchedulingGated"), [], "SchedulingGated", "gate"),
    "no Secret": (CREATING, [MOUNT], "FailedMount", '"token" not found'),
    "a timeout after it": (CREATING, [MOUNT, TIMEOUT], "FailedMount", '"token" not found'),
    "a timeout alone": (CREATING, [TIMEOUT], "FailedMount", "timed out"),
    "the Secret came": (READY_POD, [MOUNT], None, ""),
    "a disk in use": (
        CREATING,
        [("FailedAttachVolume", "Multi-Attach", 5), TIMEOUT],
        "FailedAttachVolume",
        "Multi-Attach",
    ),
    "no network": (CREATING, [("FailedCreatePodSandBox", "no IP", 5)], "SandboxFailed", "no IP"),
    "a bare back-off": (
        pod_status(waiting("ImagePullBackOff", "Back-off"), conditions=UNREADY),
        [("Failed", "Failed to pull image: not found", 5), ("Failed", "Error: ErrImagePull", 6)],
        "ImagePullBackOff",
        "not found",
    ),
    "a crash loop": (backing_off(), [], "CrashLooping", "code 1"),
    "a loop of OOMs": (backing_off(137, "OOMKilled"), [LIVENESS], "CrashLooping", "out of memory"),
    "a probe kills it": (backing_off(137), [LIVENESS], "ProbeFailed", "Liveness probe failed"),
    "it exits 0 when killed": (backing_off(0, "Completed"), [LIVENESS], "ProbeFailed", "Liveness"),
    "it crashes while a probe fails": (backing_off(1), [LIVENESS], "CrashLooping", "code 1"),
    "a probe failed long before": (
        backing_off(137),
        [("Unhealthy", "Liveness probe failed", 10)],
        "CrashLooping",
        "code 137",
    ),
    "not ready": (
        pod_status(running(), conditions=UNREADY),
        [("Unhealthy", "Readiness probe failed: 503", 50)],
        "NotReady",
        "container main is running but not ready: Readiness probe failed: 503",
    ),
    "a silent node": (
        pod_status(phase="Running", conditions=[condition("Ready", "False")])
        | {"containerStatuses": [container(running(), ready=True)]},
        [],
        "NodeNotReady",
        "node-1",
    ),
}


def cause_of(player):
    return player.row.cause, player.row.stuck


@pytest.mark.parametrize("events_first", [False, True])
@pytest.mark.parametrize(("status", "told", "cause", "words"), TROUBLES.values(), ids=TROUBLES)
def test_a_pods_trouble_is_its_owners_cause(subject, events_first, status, told, cause, words):
    player, make_pod = subject
    item = make_pod(status)
    events = [warning(item, *each) for each in told]
    player.see(*(*events, item) if events_first else (item, *events), seconds=130)
    assert cause_of(player) == (cause, False) and words in player.row.message
    player.advance(at(800))
    assert cause_of(player) == (cause, bool(cause))
    message = player.row.message
    assert cause_of(player.restart(800)) == (cause, bool(cause)) and player.row.message == message


def test_a_cause_outlives_its_event(subject):
    player, make_pod = subject
    attach = warning(make_pod(CREATING), "FailedAttachVolume", "Multi-Attach", 5)
    player.see(make_pod(CREATING), attach, warning(make_pod(CREATING), *TIMEOUT), seconds=130)
    assert "Multi-Attach" in player.restart(4000, without=[attach]).row.message


def test_an_event_that_repeats_itself_causes_no_write(subject):
    player, make_pod = subject
    writes = player.see(make_pod(CREATING), warning(make_pod(CREATING), *MOUNT), seconds=5).writes
    assert player.see(warning(make_pod(CREATING), *MOUNT[:2], 65, 5), seconds=65).writes == writes


def test_an_event_from_another_namespace_is_ignored(subject):
    player, make_pod = subject
    forged = warning(make_pod(CREATING), *MOUNT, namespace="other")
    assert cause_of(player.see(make_pod(CREATING), forged)) == (None, False)


def test_a_node_that_goes_down_and_comes_back(subject):
    player, make_pod = subject
    writes = player.see(make_pod(READY_POD)).writes
    assert player.see(node(), node("Unknown", name="other")).writes == writes
    assert cause_of(player.see(node("Unknown", 100), seconds=100)) == ("NodeNotReady", False)
    assert player.recheck_at == at(700)
    assert cause_of(player.see(node("True", 200), seconds=200)) == (None, False)


def test_one_node_affects_every_run_on_it():
    runs = [jobset(name=name) for name in ("a", "b")]
    pods = [worker(0, of=run, name=run["metadata"]["name"] + "-0") for run in runs]
    player = Player(JOBSET).see(*runs, *pods).see(node("False"), judge=False)
    assert list(player.pending) == ["a-uid", "b-uid"]


def test_a_crash_loop_lasts_through_its_brief_runs_and_ends_with_a_long_one(subject):
    player, make_pod = subject
    player.see(make_pod(backing_off()), seconds=100)
    up = restarted(running(690), ran(1, 95, 100), 5, True, [condition("Ready", seconds=690)])
    assert cause_of(player.see(make_pod(up), seconds=690)) == ("CrashLooping", True)
    player.advance(at(760))
    assert cause_of(player) == (None, False)


def test_one_crash_is_no_loop(subject):
    player, make_pod = subject
    up = restarted(running(101), ran(1, 95, 100), 1, True, [condition("Ready", seconds=101)])
    assert cause_of(player.see(make_pod(up), seconds=102)) == (None, False)


def test_a_slow_pull_after_a_failed_mount_is_no_trouble(subject):
    player, make_pod = subject
    item = make_pod(CREATING)
    pull = warning(item, "Pulling", "Pulling image", 20, kind="Normal")
    assert cause_of(player.see(item, warning(item, *MOUNT), pull, seconds=900)) == (None, False)


def test_the_kubelets_word_of_a_kill_counts_whatever_the_exit_code():
    item = worker(0, crashed(1, 100))
    kill = warning(item, "Killing", "Container main failed liveness probe", 99, kind="Normal")
    player = Player(JOBSET).see(jobset(), item).see(kill)
    assert (player.row.reason, player.row.cause) == ("ContainerFailed", "ProbeFailed")


def test_a_refusal_counts_while_pods_are_missing():
    def refusal(seconds):
        words = f'Error creating: pods "p-{seconds}" is forbidden: exceeded quota'
        return warning(job(), "FailedCreate", words, seconds)

    player = Player(JOBSET).see(jobset(), job(), worker(0), refusal(1), seconds=1)
    assert player.row.message == "1 of 3 ranks runs; 2 pods can't be created: exceeded quota"
    writes = player.writes
    assert player.see(refusal(300), seconds=300).writes == writes
    assert cause_of(player.restart(601, without=[refusal(1)])) == ("FailedCreate", True)
    assert cause_of(player.see(worker(1), worker(2))) == (None, False)


def test_a_pod_that_outlives_its_grace_matters_only_while_it_blocks_something():
    old = worker(0, name="old", deletionTimestamp=stamp(30))
    player = Player(JOBSET).see(jobset(), old, worker(1), worker(2), seconds=60)
    assert (cause_of(player), player.recheck_at) == ((None, False), at(90))
    assert cause_of(player.judge(630)) == ("StuckTerminating", True)
    assert cause_of(player.see(worker(0))) == (None, False)


def test_a_run_that_is_resumed_after_a_long_wait_is_not_at_once_without_pods():
    said = {"conditions": [condition("Suspended")]}
    player = (
        Player(JOBSET).see(jobset(said, spec={"suspend": True})).see(jobset(said), seconds=9000)
    )
    assert (cause_of(player), player.recheck_at) == ((None, False), at(9600))
    assert cause_of(player.judge(9600)) == ("NoPod", True)


def refused(message, reason="Pending"):
    return condition("QuotaReserved", "False", reason, 1, message)


ASSIGN = "couldn't assign flavors to pod set w: "
BUSY = "insufficient unused quota for gpu in flavor {}, 1 more needed"
SMALL = "insufficient quota for gpu in flavor {}, request > maximum capacity (8 > 4)"
WAITS = {
    "not looked at": ([], "WaitingForQuota"),
    "busy": ([refused(ASSIGN + BUSY.format("a"))], "WaitingForQuota"),
    "too large": ([refused(ASSIGN + SMALL.format("a"))], "ExceedsQuota!"),
    "another flavor is only busy": (
        [refused(f"{ASSIGN}{SMALL.format('a')}, {BUSY.format('b')}")],
        "WaitingForQuota",
    ),
    "one flavor is both": (
        [refused(f"{ASSIGN}{SMALL.format('a')}, {BUSY.format('a')}")],
        "ExceedsQuota!",
    ),
    "another pod set is only busy": (
        [refused(f"{ASSIGN}{BUSY.format('b')}; {ASSIGN}{SMALL.format('a')}")],
        "ExceedsQuota!",
    ),
    "a taint": (
        [refused(ASSIGN + "untolerated taint {k v NoSchedule} in flavor a")],
        "ExceedsQuota!",
    ),
    "affinity": ([refused(ASSIGN + "flavor a doesn't match node affinity")], "ExceedsQuota!"),
    "the new reason alone": ([refused("Bypassed scheduling", "ExceedsMaxQuota")], "ExceedsQuota!"),
    "a topology": (
        [refused(ASSIGN + 'topology "t" allows to fit only 2')],
        "TopologyPlacementFailed",
    ),
    "a flavor that is named after one": (
        [refused(ASSIGN + SMALL.format("h100-topology"))],
        "ExceedsQuota!",
    ),
    "a taint that is named after one": (
        [refused(ASSIGN + "untolerated taint {topology.io/pool v NoSchedule} in flavor topology")],
        "ExceedsQuota!",
    ),
    "another flavor only lacks room in its topology": (
        [refused(f'{ASSIGN}{SMALL.format("a")}, topology "t" allows to fit only 2')],
        "TopologyPlacementFailed",
    ),
    "a LimitRange": ([refused("resources didn't satisfy LimitRange constraints")], "ExceedsQuota!"),
    "no queue": ([refused("LocalQueue gpu doesn't exist", "Misconfigured")], "QueueUnavailable"),
    "a stopped queue": (
        [refused("LocalQueue gpu is inactive", "Inadmissible")],
        "QueueUnavailable",
    ),
    "another team's queue": (
        [refused("workload namespace doesn't match ClusterQueue selector")],
        "QueueUnavailable",
    ),
    "an old Kueue's preemption": (
        [condition("Evicted", "True", "Preempted", 1, "Preempted to accommodate a workload")],
        "Preempted",
    ),
    "node failures": ([condition("Evicted", "True", "NodeFailures", 1)], "WaitingForQuota"),
    "finished": ([refused(ASSIGN + SMALL.format("a")), condition("Finished")], None),
    "admitted": ([condition("QuotaReserved"), condition("Admitted")], None),
}


@pytest.mark.parametrize(("conditions", "cause"), WAITS.values(), ids=WAITS)
def test_why_kueue_holds_it(conditions, cause):
    player = Player(JOBSET)
    player.is_visible = lambda watch: "queues" not in watch.name
    row = player.see(jobset(spec={"suspend": True}), workload(*conditions), seconds=5).row
    assert (row.cause and row.cause + "!" * row.stuck) == cause
    assert (row.phase, row.reason, row.details.queue) == ("Queued", "Suspended", "gpu")


def test_preemptions_are_counted_where_kueue_keeps_no_count_and_the_name_is_kept():
    def preempted(seconds):
        words = "Preempted to accommodate a workload (UID: theirs-uid) due to prioritization"
        return workload(condition("Evicted", "True", "Preempted", seconds, words))

    theirs = workload(of=jobset(name="urgent"), name="theirs")
    player = Player(JOBSET)
    player.is_visible = lambda watch: "queues" not in watch.name
    player.see(jobset(spec={"suspend": True}), theirs, preempted(1)).see(preempted(1)).restart()
    player.see(workload(), preempted(50)).delete(theirs).restart()
    assert (player.row.details.preemptions, player.row.details.preempted_by) == (2, "theirs-uid")
    assert "preempted by JobSet urgent" in player.row.message


RETRYING = jobset(jobs=[replicated(backoffLimit=2)])
LATER = {"creationTimestamp": stamp(20)}
LIMIT = job("BackoffLimitExceeded", seconds=1003)
# What happened in one attempt, in order, and the root cause's exit code or reason.
ENDINGS = {
    "a retried crash is history": (
        [worker(0, crashed(1, 10)), worker(1, crashed(2, 1000)), LIMIT],
        2,
    ),
    "the first of a collapse": (
        [worker(0, crashed(1, 10)), worker(2, crashed(3, 998)), worker(1, crashed(2, 1000)), LIMIT],
        3,
    ),
    "a replaced pod, however recent": (
        [
            worker(0, crashed(1, 10)),
            worker(0, name="second", **LATER),
            worker(1, crashed(2, 30)),
            job("BackoffLimitExceeded", seconds=31),
        ],
        2,
    ),
    "many retries don't crowd out the last": (
        [
            *(worker(0, crashed(1, n), name=f"p{n}") for n in range(40)),
            worker(1, crashed(2, 1000)),
            LIMIT,
        ],
        2,
    ),
    "the true culprit was never seen": ([worker(0, crashed(1, 10)), LIMIT], "BackoffLimitExceeded"),
    "a deadline": (
        [worker(0, crashed(1, 1000)), job("DeadlineExceeded", 0, 1003)],
        "DeadlineExceeded",
    ),
    "the last restart in place": (
        [
            worker(0, backing_off(1)),
            worker(0, restarted(ran(7, 990, 1000), ran(1, 95, 100), 5)),
            LIMIT,
        ],
        7,
    ),
}


@pytest.mark.parametrize(("objects", "root"), ENDINGS.values(), ids=ENDINGS)
def test_the_root_cause_is_the_failure_that_ended_the_attempt(objects, root):
    player = Player(JOBSET).see(RETRYING)
    for item in objects:
        player.see(item)
    for each in (player, Player(JOBSET).see(*objects, RETRYING)):
        for _ in range(2):
            [failure] = each.row.failures
            assert (failure.exit_code or failure.reason) == root
            each.restart()


def test_a_crash_survives_the_restart_of_all_containers_that_hides_it():
    in_place = jobset(jobs=[replicated(backoffLimit=99)])
    made_up = {"terminated": {"exitCode": 137, "reason": "RestartingAllContainers"}}
    player = Player(JOBSET).see(in_place, worker(1, pod_status(exited(137, 5, "OOMKilled"))))
    player.see(*(worker(n, restarted(running(9), made_up, 1, True, [])) for n in range(3)))
    player.see(in_place | {"status": {"conditions": [condition("Failed", seconds=10)]}})
    [failure] = player.row.failures
    assert (failure.completion_index, failure.reason, failure.others) == (1, "OOMKilled", ())
    lab = pod(restarted(waiting("RestartingAllContainers"), made_up, 1))
    assert Player(NOTEBOOK).see(notebook(), lab).verdict == ("waiting", "Restarting")


def test_a_verdict_does_not_depend_on_when_we_looked():
    restarted_run = jobset({"restarts": 1, "replicatedJobsStatus": [{"active": 1}]}, 1)
    invalid = worker(0, pod_status(waiting("InvalidImageName")), 1)
    for judge in (False, True):
        player = Player(JOBSET).see(restarted_run, judge=judge).see(invalid, judge=judge)
        row = player.see(worker(0, CREATING, 1)).row
        assert (row.reason, row.last_failure_reason) == ("Restarting", "InvalidImageName")
