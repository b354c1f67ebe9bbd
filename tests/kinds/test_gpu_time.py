"""Each GPU-second that a pod holds, and the state that it is put down to."""

from datetime import timedelta

import pytest

from reconciler.engine.accounts import gpu_seconds
from reconciler.engine.core import Engine
from reconciler.engine.stays import Absence
from reconciler.kinds import KINDS
from reconciler.kinds.jobset import JOBSET
from reconciler.kinds.kubeflow import PYTORCHJOB, TFJOB
from reconciler.kinds.notebook import NOTEBOOK
from reconciler.model.idleness import QuietPods
from reconciler.model.objects import Change
from reconciler.model.usage import STATES, StoredAccount
from reconciler.sandbox.replay import load_recording
from reconciler.util.decoding import convert
from tests.chaos.short_jobs import SHORT_JOBS
from tests.kinds import timeline
from tests.kinds.timeline import UNPLACED, Timeline
from tests.support import objects as make
from tests.support.endings import recording_names
from tests.support.gpu_time import held_by_pods
from tests.support.objects import at, condition, stamp
from tests.support.playback import Player, delayed, explain

NAMES = [name for kind in KINDS if kind.is_run for name in recording_names(kind.name)]
WITH_GPUS = [name for name in NAMES if held_by_pods(load_recording(name))]
LAST_ACTIVITY = "notebooks.kubeflow.org/last-activity"
IN_KUEUE = {"kueue.x-k8s.io/queue-name": "gpu"}


def sums(lines):
    items = [item for item in explain(lines) if item.get("parent_kind") != "TrainJob"]
    return {
        name: sum(item["gpu_seconds"][name] for item in items) for name in items[0]["gpu_seconds"]
    }


def with_gpus(pod, scheduled=10, limits=None, **spec):
    """Give a pod two GPUs and a node."""
    pod["spec"]["containers"][0]["resources"] = {"limits": limits or {"nvidia.com/gpu": "2"}}
    pod["spec"] |= spec
    status = pod.get("status") or {}
    conditions = [*status.get("conditions", ()), condition("PodScheduled", seconds=scheduled)]
    return pod | {"status": status | {"conditions": conditions}}


def up(seconds):
    return make.pod_status(make.running(seconds), conditions=[condition("Ready", seconds=seconds)])


def figures(player, seconds):
    player.step([], at(seconds))
    return {name: value for name, value in player.report()[-1]["gpu_seconds"].items() if value}


def gang(**options):
    return make.jobset(jobs=[make.replicated(pods=2, gpus=2)], **options)


def ranks(status, attempt=0, scheduled=10):
    return [with_gpus(make.worker(rank, status, attempt), scheduled) for rank in (0, 1)]


@pytest.mark.parametrize("name", WITH_GPUS)
def test_the_states_add_up_to_what_the_pods_held(name):
    lines = load_recording(name)
    found = sums(lines)
    assert found["held"] == pytest.approx(sum(held_by_pods(lines).values()))
    assert sum(found[state] for state in STATES) == pytest.approx(found["held"])
    assert found["in_failed_attempts"] <= found["running"]
    for slow in ("Pod", "JobSet"):  # late streams move little between the states
        late = sums(delayed(lines, {slow: 2}))
        longer = late["held"] - found["held"]  # the recording itself ends later
        most = 0.1 * found["held"] + 16 + longer
        assert all(abs(late[state] - found[state]) <= most for state in STATES)


def test_many_recordings_hold_gpus():
    assert len(WITH_GPUS) > 20


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("jobset/stuck/half-gang", {"stuck": 24.88, "running": 0, "starting": 0}),
        (
            "trainjob/fails",
            {"running": 12, "in_failed_attempts": 12, "stuck": pytest.approx(760, abs=10)},
        ),
        ("job/retries", {"starting": 33, "running": 14, "recovering": 37}),
    ],
)
def test_a_recording_s_time_goes_where_its_story_says(name, expected):
    found = sums(load_recording(name))
    assert {key: found[key] for key in expected} == expected


def test_a_run_starts_runs_recovers_and_leaves_pods_behind():
    player = Player(JOBSET).see(gang(max_restarts=1))
    player.see(*ranks({"phase": "Pending"}), seconds=10)
    assert player.row.gpus_held == 4
    player.see(*ranks(up(30)), seconds=31)
    player.see(with_gpus(make.worker(1, make.crashed(seconds=100))), seconds=102)
    player.delete(ranks(up(30))[0], seconds=120)
    player.see(gang(max_restarts=1, status={"restarts": 1}), seconds=121)
    player.see(*ranks(up(150), attempt=1, scheduled=130), seconds=151)
    done = {"restarts": 1, "conditions": [condition("Completed", seconds=200)]}
    player.see(gang(max_restarts=1, status=done), seconds=201)
    assert figures(player, 210) == {
        "held": 2 * (90 + 110) + 4 * 80,
        "starting": 4 * 20,
        "running": 4 * 70 + 4 * 50,
        "recovering": 2 * 20 + 4 * 20,
        "leftover": 4 * 10,
        "in_failed_attempts": 4 * 70,
    }


def test_a_run_first_seen_after_its_end_is_summed_from_its_pods():
    end = make.exited(0, 100, "Completed")
    end["terminated"]["startedAt"] = stamp(30)
    done = gang(status={"conditions": [condition("Completed", seconds=101)]})
    player = Player(JOBSET).see(*ranks(make.pod_status(end, "Succeeded")), done, seconds=5000)
    assert figures(player, 9000) == {"held": 360, "starting": 80, "running": 280}
    assert player.row.gpus_held == 0


DAY = 86_400
READY_AGAIN = make.pod_status(make.running(20), conditions=[condition("Ready", seconds=DAY)])
RESTARTED = make.pod_status(
    make.running(DAY),
    conditions=[condition("Ready", seconds=DAY)],
    last=timeline.end(1, DAY, since=20),
)


@pytest.mark.parametrize("status", [READY_AGAIN, RESTARTED], ids=["ready again", "restarted"])
def test_what_was_up_long_before_we_saw_it_was_not_starting_all_that_time(status):
    pods = [ranks(up(20))[0], ranks(status)[1]]
    player = Player(JOBSET).see(gang(), *pods, seconds=2 * DAY)
    assert figures(player, 2 * DAY)["starting"] == 4 * 10

    lab = make.notebook(gpus=2, annotations={LAST_ACTIVITY: stamp(100)})
    player = Player(NOTEBOOK).see(lab, with_gpus(make.pod(status)), seconds=2 * DAY)
    found = figures(player, 2 * DAY)
    assert (found["starting"], found["running"]) == (2 * 10, 2 * 3680)


def test_a_slow_start_that_we_watched_stays_a_start():
    unready = make.pod_status(make.running(20), conditions=[condition("Ready", "False")])
    ready = make.pod_status(make.running(20), conditions=[condition("Ready", seconds=50)])
    player = Player(JOBSET).see(gang(), *ranks(unready), seconds=21).see(*ranks(ready), seconds=51)
    assert figures(player, 60) == {"held": 200, "starting": 160, "running": 40}


def with_gpus_in(story):
    """Give a GPU to each pod of a story that has been placed, from the pod's creation on."""
    for line in story.lines:
        item = line["object"]
        if item["kind"] == "Pod" and item["status"] is not UNPLACED:
            item["spec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": "1"}}
    return story


@pytest.mark.parametrize("last", [timeline.up(3010), {"phase": "Pending"}])
def test_pods_that_took_turns_before_we_saw_them_were_running(last):
    story = Timeline.of_job(1, indexed=False, completions=4)
    for turn in range(3):
        status = timeline.ended(0, 1000 * turn + 1000, since=1000 * turn + 10)
        story.pods(1000 * turn, status, f"main-x-{turn}")
    for player in with_gpus_in(story.pods(3000, last, "main-x-3")).snapshots():
        found = figures(player, 3020)
        assert (found["held"], found["starting"] <= 30) == (3020, True)


@pytest.mark.parametrize(
    ("story", "unplaced", "state"),
    [
        (Timeline.of_job(3, indexed=False), "main-2", "running"),
        (Timeline.of_job(3), "main-2", "stuck"),
        (Timeline.of_job(3, successPolicy={}), "main-2", "stuck"),
        (Timeline.of_replicas(TFJOB, "Never", Worker=2, Evaluator=1), "evaluator-0", "running"),
        *(
            (Timeline.of_replicas(PYTORCHJOB, "Never", spec, Worker=3), "worker-2", state)
            for spec, state in (
                ({"elasticPolicy": {"minReplicas": 2}}, "running"),
                ({"elasticPolicy": {"minReplicas": 3}}, "stuck"),
                ({}, "stuck"),
            )
        ),
    ],
)
def test_gpus_that_can_work_without_an_unplaced_pod_are_not_stuck(story, unplaced, state):
    group = "main" if unplaced.startswith("main") else "worker"
    story.pods(0, timeline.up(), f"{group}-0", f"{group}-1").pods(0, UNPLACED, unplaced)
    for player in with_gpus_in(story).plays():
        assert player.row.cause == "Unschedulable"
        assert figures(player, 100)[state] >= 2 * 98


def test_the_next_of_pods_that_take_turns_is_starting():
    story = Timeline.of_job(1, indexed=False, completions=2).pods(0, timeline.up(), "main-x-0")
    story.pods(100, timeline.ended(0, 100), "main-x-0").pods(100, {"phase": "Pending"}, "main-x-1")
    player = with_gpus_in(story.pods(400, up(400), "main-x-1")).play()
    assert figures(player, 500) == {"held": 500, "running": 200, "starting": 300}


def away(player, since, until, *items):
    """Stop the controller. When the next one starts, the cluster holds only these objects."""
    player.advance(at(since))
    [(uid, account)] = player.engine.accounts.by_uid.items()
    still_open = {pod: each for pod, each in account.holdings.items() if not each.until}
    player.cluster = Player(player.kind).see(*items, judge=False).cluster
    accounts = player.restart(until).engine.accounts
    absence = Absence(at(since), at(since), at(until))
    stored = StoredAccount(account.periods, account.teams, tuple(still_open))
    accounts.recall(uid, stored, absence, at(until))
    for pod, holding in still_open.items():
        accounts.recall_pod(uid, pod, holding, absence, at(until))
    return figures(player, until)


def test_a_trouble_that_ended_while_we_were_away_ended_when_the_pod_was_ready():
    unready = make.pod_status(make.running(20), conditions=[condition("Ready", "False", "", 1000)])
    player = Player(JOBSET).see(gang(), *ranks(up(20)), seconds=21)
    player.see(ranks(unready)[1], seconds=1000)
    found = away(player, 5000, 2 * DAY, gang(), ranks(up(20))[0], ranks(READY_AGAIN)[1])
    assert found["stuck"] == 4 * (DAY - 1000)


@pytest.mark.parametrize(
    ("active_at", "idle"), [(100, DAY - 3700), (DAY - 60, 1300), (DAY - 4000, 1300 + 400)]
)
def test_a_notebook_that_was_used_while_we_were_away_was_not_idle_then(active_at, idle):
    def lab(seconds):
        return make.notebook(gpus=2, annotations={LAST_ACTIVITY: stamp(seconds)})

    pod = with_gpus(make.pod(up(20)))
    player = Player(NOTEBOOK).see(lab(100), pod, seconds=101)
    assert away(player, 5000, DAY, lab(active_at), pod)["idle"] == 2 * idle


@pytest.mark.parametrize(
    ("quiet_from", "idle"), [(1000, DAY - 1000), (None, 4000), (DAY - 7200, 4000 + 7200)]
)
def test_gpus_that_worked_while_we_were_away_were_not_idle_then(quiet_from, idle):
    def since(seconds):
        return {("ns", pod["metadata"]["name"]): at(seconds) for pod in ranks(up(20)) if seconds}

    quiet = QuietPods(timedelta(hours=1))

    class WithPrometheus(Player):
        def new_engine(self, kind):
            engine = super().new_engine(kind)
            engine.quiet_pods = quiet
            return engine

    player = WithPrometheus(JOBSET).see(gang(), *ranks(up(20)), seconds=21)
    quiet.since, quiet.as_of = since(1000), at(4900)
    assert player.judge(4900).row.cause == "GpuIdle"
    quiet.as_of = None
    away(player, 5000, DAY, gang(), *ranks(up(20)))
    quiet.since, quiet.as_of = since(quiet_from), at(DAY)
    assert figures(player.judge(), DAY)["idle"] == 4 * idle


def test_pods_that_were_replaced_while_we_were_away_dont_count_beside_the_new_ones():
    player = Player(JOBSET).see(gang(max_restarts=1), *ranks(up(10)), seconds=11)
    restarted = gang(max_restarts=1, status={"restarts": 1})
    pending = ranks({"phase": "Pending"}, attempt=1, scheduled=200)
    assert away(player, 100, 1000, restarted, *pending)["held"] == 4 * (90 + 800)


class BrokenWatches(Player):
    """Its watches last delivered at 50 s, and were found broken at 60 s."""

    def new_engine(self, kind):
        return Engine(kind, self.settings, lost_sight=lambda *_: (at(50), at(60)))


@pytest.mark.parametrize("pods_first", [True, False])
@pytest.mark.parametrize(
    ("run", "change", "end"),
    [
        (gang(status={"conditions": [condition("Completed", seconds=55)]}), Change.SEEN, 55),
        (gang(status={"conditions": [condition("Completed", seconds=200)]}), Change.SEEN, 200),
        (gang(status={"conditions": [condition("Failed", seconds=200)]}), Change.SEEN, 200),
        (gang(), Change.SEEN, 60),
        (gang(), Change.VANISHED, 60),
    ],
    ids=["completed early", "completed", "failed", "no word", "gone too"],
)
def test_pods_that_went_while_a_watch_was_broken(run, change, end, pods_first):
    player = BrokenWatches(JOBSET).see(gang(), *ranks(up(10)), seconds=11)
    lists = [(ranks(up(10)), Change.VANISHED), ([run], change)]
    for delay, (items, how) in enumerate(lists if pods_first else reversed(lists)):
        player.see(*items, change=how, seconds=900 + delay)
    assert figures(player, 1000)["held"] == 4 * (end - 10)


@pytest.mark.parametrize(("heard_at", "end"), [(80, 51), (50, 80)], ids=["late", "slow to go"])
def test_a_deletion_that_is_heard_of_late_is_dated_by_the_pod(heard_at, end):
    pods = ranks(up(10))
    player = Player(JOBSET).see(gang(), *pods, seconds=11)
    deleting = [
        pod | {"metadata": pod["metadata"] | {"deletionTimestamp": stamp(50)}} for pod in pods
    ]
    player.see(*deleting, seconds=heard_at).delete(*deleting, seconds=80)
    assert figures(player, 100)["held"] == 4 * (end - 10)


@pytest.mark.parametrize("was_judged", [True, False])
def test_a_restore_loses_no_pod_of_a_run_that_has_just_come_and_gone(was_judged):
    player = Player(JOBSET).see(gang(), seconds=9, judge=was_judged)
    player.delete(gang(), seconds=12, judge=was_judged)
    player.engine.start_over([], [], at(12))
    player.see(*ranks(up(10)), seconds=12).delete(*ranks(up(10)), seconds=12)
    assert figures(player, 100)["held"] == 4 * 2


def test_a_pod_that_is_heard_of_again_after_a_restore_keeps_its_end():
    pods = ranks(up(10))
    player = Player(JOBSET).see(gang(), *pods, seconds=11).delete(*pods, seconds=20)
    shapes = {watch.name: watch.resource.shape for watch in JOBSET.watches}
    events = [("jobsets", Change.SEEN, convert(gang(), shapes["jobsets"]))]
    for change in (Change.SEEN, Change.DELETED):
        events += [("pods", change, convert(pod, shapes["pods"])) for pod in pods]
    player.engine.start_over(events, [], at(50))
    assert figures(player, 100)["held"] == 4 * 10


def short_job(name):
    """Return a player of this kind, a job that runs, and its pod."""
    shape = SHORT_JOBS[name]
    job = shape.named("train")
    job["metadata"] |= {"namespace": "ns", "uid": "job", "creationTimestamp": stamp(0)}
    job["status"] = shape.running(job)
    pod = with_gpus(make.pod(up(10), "train", **shape.pod_metadata(job)))
    return Player(next(kind for kind in KINDS if kind.name == name)), job, pod


@pytest.mark.parametrize("name", SHORT_JOBS)
def test_a_pod_counts_although_it_came_and_went_before_its_run_was_seen(name):
    player, job, pod = short_job(name)
    player.see(pod, seconds=11).delete(pod, seconds=20)
    player.see(job, seconds=21).delete(job, seconds=22)
    assert gpu_seconds(player.engine.accounts.by_uid["job"], {}, at(100))["held"] == 2 * 10


@pytest.mark.parametrize("name", SHORT_JOBS)
def test_a_pod_that_outlives_its_run_through_a_restore_still_ends(name):
    player, job, pod = short_job(name)
    player.see(job, pod, seconds=11)
    player.see(job, change=Change.VANISHED, seconds=20)
    player.engine.start_over([], [], at(20))
    player.see(pod, seconds=20).delete(pod, seconds=30)
    assert gpu_seconds(player.engine.accounts.by_uid["job"], {}, at(100))["held"] == 2 * 20


def test_a_start_that_we_missed_is_no_leftover_of_the_stop_before_it():
    stopped = make.notebook(gpus=2, annotations={"kubeflow-resource-stopped": stamp(5)})
    player = Player(NOTEBOOK).see(stopped, seconds=5)
    found = away(player, 100, 1000, make.notebook(gpus=2), with_gpus(make.pod(up(500)), 200))
    assert found == {"held": 1600, "starting": 600, "running": 1000}


def test_a_pod_that_its_kubelet_refused_held_nothing():
    refusal = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
    refusal["message"] = "Pod was rejected: Allocate failed due to no healthy devices present"
    pod = ranks(None)[0] | {"status": refusal}
    assert figures(Player(JOBSET).see(gang(), pod, seconds=5000), 9000) == {}


def test_pods_that_outlive_their_deleted_run_are_leftovers():
    player = Player(JOBSET).see(gang(), *ranks(up(10)), seconds=11).delete(gang(), seconds=50)
    player.delete(*ranks(up(10)), seconds=80)
    assert figures(player, 500) == {"held": 280, "running": 160, "leftover": 120}


@pytest.mark.parametrize(
    ("generation", "labels", "queued"),
    [(2, {}, 2000), (3, {}, 0), (4, {}, 0), (3, IN_KUEUE, 2000), (4, IN_KUEUE, 0)],
)
def test_a_run_first_seen_resumed_has_waited_only_if_it_cannot_have_run(generation, labels, queued):
    status = {"conditions": [condition("Suspended", "False", "ResumeJobs", 500)]}
    run = gang(status=status, generation=generation, labels=labels)
    player = Player(JOBSET).see(run, *ranks(up(510), scheduled=505), seconds=1000)
    assert figures(player, 1000).get("queued", 0) == queued


def test_a_suspended_run_waits_for_what_it_asks_for():
    player = Player(JOBSET).see(gang(spec={"suspend": True}), seconds=1)
    assert figures(player, 100) == {"queued": 400}


@pytest.mark.parametrize(
    ("limits", "more", "product", "gpus"),
    [
        ({"amd.com/gpu": 3, "cpu": "8"}, {}, None, 3),
        ({"nvidia.com/mig-1g.5gb": "1"}, {}, None, 1 / 7),
        ({"nvidia.com/mig-3g.40gb": "2", "nvidia.com/gpu": "1"}, {}, None, 13 / 7),
        ({"nvidia.com/gpu": "1"}, {}, "A100-SXM4-40GB-MIG-2g.10gb", 2 / 7),
        ({"nvidia.com/gpu": "1"}, {}, "NVIDIA-H100-80GB-HBM3", 1),
        (None, {"initContainers": [{"resources": {"limits": {"nvidia.com/gpu": "5"}}}]}, None, 5),
        (None, {"initContainers": [{"resources": {"limits": {"nvidia.com/gpu": "1"}}}]}, None, 2),
        (
            None,
            {
                "initContainers": [
                    {"restartPolicy": "Always", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
                ]
            },
            None,
            3,
        ),
    ],
)
def test_it_counts_as_the_scheduler_does(limits, more, product, gpus):
    node = make.node()
    node["metadata"]["labels"] = {"nvidia.com/gpu.product": product} if product else {}
    player = Player(NOTEBOOK).see(make.notebook(), with_gpus(make.pod(up(10)), 10, limits, **more))
    player.see(node, seconds=20)
    assert player.row.gpus_held == pytest.approx(gpus)
    assert figures(player, 80)["held"] == pytest.approx(70 * gpus)


def test_a_notebook_is_idle_from_an_hour_after_its_last_activity():
    def lab(seconds):
        return make.notebook(gpus=2, annotations={LAST_ACTIVITY: stamp(seconds)})

    player = Player(NOTEBOOK).see(lab(100), with_gpus(make.pod(up(20))), seconds=101)
    assert player.recheck_at == at(3700)
    seen_late = Player(NOTEBOOK).see(lab(100), with_gpus(make.pod(up(20))), seconds=9000)
    assert figures(seen_late, 9000) == {
        "held": 2 * 8990,
        "starting": 2 * 10,
        "running": 2 * 3680,
        "idle": 2 * 5300,
    }
    player.advance(at(9000))
    player.see(lab(9000), seconds=9030)
    assert figures(player, 9100)["idle"] == 2 * 5300


def test_a_notebook_without_the_annotation_runs_until_it_is_stopped():
    player = Player(NOTEBOOK).see(make.notebook(gpus=2), with_gpus(make.pod(up(10))), seconds=11)
    stopped = make.notebook(gpus=2, annotations={"kubeflow-resource-stopped": stamp(90_010)})
    player.see(stopped, seconds=90_011).delete(with_gpus(make.pod(up(10))), seconds=90_040)
    assert figures(player, 99_000) == {"held": 180_060, "running": 180_000, "leftover": 60}


def test_a_notebook_recovers_from_a_crash_and_is_stuck_without_its_image():
    player = Player(NOTEBOOK).see(make.notebook(gpus=2), with_gpus(make.pod(up(10))), seconds=11)
    player.see(with_gpus(make.pod(make.pod_status(make.exited(137, 50, "OOMKilled")))), seconds=51)
    player.see(with_gpus(make.pod(up(60))), seconds=61)
    assert figures(player, 70) == {"held": 120, "running": 100, "recovering": 20}
    blocked = with_gpus(make.pod(make.pod_status(make.waiting("ImagePullBackOff"))))
    player = Player(NOTEBOOK).see(make.notebook(gpus=2), blocked, seconds=40)
    assert figures(player, 70) == {"held": 120, "stuck": 120}


@pytest.mark.parametrize("next_trouble", [make.crashed(1, 1000), None], ids=["crash", "deletion"])
def test_a_restart_that_is_noticed_late_takes_nothing_from_the_next_attempt(next_trouble):
    player = Player(JOBSET).see(gang(max_restarts=9), *ranks(up(10)), seconds=11)
    player.delete(*ranks(up(10)), seconds=50).see(*ranks(up(40), 1, 40), seconds=50)
    player.see(gang(status={"restarts": 1}, max_restarts=9), seconds=60)
    if next_trouble:
        player.see(ranks(next_trouble, 1, 40)[0], seconds=1000)
    else:
        player.delete(ranks(up(40), 1, 40)[0], seconds=1000)
    assert figures(player, 1000)["running"] >= 4 * (1000 - 60)


@pytest.mark.parametrize("late", ["Notebook", "Pod"])
def test_a_notebooks_pod_counts_although_it_came_and_went_while_a_stream_was_behind(late):
    lab, pod = make.notebook(gpus=2), with_gpus(make.pod(make.pod_status(make.exited(0, 30))))
    player = Player(NOTEBOOK)
    for item in (pod, lab) if late == "Notebook" else (lab, pod):
        player.see(item, seconds=40).delete(item, seconds=40)
    assert figures(player, 50)["held"] == 2 * 20
