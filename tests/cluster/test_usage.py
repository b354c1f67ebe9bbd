"""GPU time from pods on a real API server to `gpu_usage`, the metrics and the commands."""

import json
from datetime import timedelta

import pytest

from reconciler.util.times import utcnow
from tests.support import objects as make
from tests.support.objects import T0, condition
from tests.support.process import cli
from tests.support.waiting import eventually

OPEN = "SELECT pod, state, gpus FROM reconciler.gpu_usage WHERE ended_at IS NULL ORDER BY pod"
SLICED = "A100-MIG-1g.5gb"


def ago(seconds):
    return int((utcnow() - timedelta(seconds=seconds) - T0).total_seconds())


def holding(pod, since, gpus="2", resource="nvidia.com/gpu"):
    pod["spec"]["containers"][0]["resources"] = {"limits": {resource: gpus}}
    conditions = [condition("PodScheduled", seconds=since), condition("Ready", seconds=since)]
    return pod | {"status": make.pod_status(make.running(since), conditions=conditions)}


def test_gpu_time_reaches_the_view_the_metrics_and_the_report(start, scene, api, db, namespace):
    api.patch(api.get(f"/api/v1/namespaces/{namespace}"), {"metadata": {"labels": {"team": "ml"}}})
    running, hour_ago = start("--team-label", "team"), ago(3600)
    run = scene.create(make.jobset(jobs=[make.replicated(pods=2, gpus=2)], labels={"team": "nlp"}))
    pods = [scene.create(holding(make.worker(rank, of=run), hour_ago)) for rank in (0, 1)]
    lab = scene.notebook()
    slice_ = scene.create(holding(make.pod(), hour_ago, "1", "nvidia.com/mig-1g.5gb"))
    scene.create(make.jobset(name="next", jobs=[make.replicated(gpus=8)], spec={"suspend": True}))
    scene.expect(run, gpus_held=4, team="nlp")
    scene.expect(lab, gpus_held=1 / 7, team="ml")
    workers = [(pod["metadata"]["name"], "running", 2) for pod in pods]
    eventually(lambda: db.tuples(OPEN), [("lab-0", "running", 1 / 7), *workers])
    assert running.metric("reconciler_gpus_held", state="running") == 4 + 1 / 7
    eventually(lambda: running.metric("reconciler_gpus_queued", namespace=namespace), 24)
    assert running.metric("reconciler_runs", kind="JobSet", phase="Queued") == 1

    api.patch(api.get(f"/api/v1/namespaces/{namespace}"), {"metadata": {"labels": {"team": "cv"}}})
    scene.expect(lab, team="cv")
    teams = """SELECT team FROM reconciler.gpu_usage WHERE name = 'lab'
               GROUP BY team ORDER BY min(started_at)"""
    eventually(lambda: db.tuples(teams), [("ml",), ("cv",)])
    api.delete(run)  # no garbage collector runs here, so its pods stay
    eventually(lambda: [state for _, state, _ in db.tuples(OPEN)], ["running", *["leftover"] * 2])
    running.kill()
    api.delete(slice_)
    api.delete(pods[0])
    running = start("--team-label", "team")
    eventually(lambda: db.tuples(OPEN), [(workers[1][0], "leftover", 2)])
    assert running.metric("reconciler_gpus_held", state="leftover", namespace=namespace) == 2
    api.delete(pods[1])
    eventually(lambda: db.tuples(OPEN), [])

    answer = cli("report", "--since", "30m", "--by", "team", "-o", "json", "--database-url", db.url)
    hours = {group["name"]: group["held"] for group in json.loads(answer.stdout)["groups"]}
    assert hours == pytest.approx({"nlp": 2, "ml": 1 / 14, "cv": 0}, rel=0.05, abs=0.003)


def test_what_a_node_becomes_leaves_its_pods_past_alone(start, scene, api, db, namespace):
    def label(product):
        api.patch(node, {"metadata": {"labels": {"nvidia.com/gpu.product": product}}})

    def shares():
        query = """SELECT pod, product, round(gpus * 7) FROM reconciler.gpu_usage
                   GROUP BY 1, 2, 3 ORDER BY 1, min(started_at)"""
        return db.tuples(query)

    node = api.create(make.fresh(make.node(name=namespace)))
    label(SLICED)
    run = scene.create(make.jobset(jobs=[make.replicated(pods=2, gpus=1)]))
    pods = [
        holding(make.worker(rank, of=run, name=name), ago(60), "1")
        for rank, name in enumerate(("done", "live"))
    ]
    done = make.pod_status(make.exited(0, ago(10), "Completed"), "Succeeded")
    pods[0]["status"] = done | {"conditions": pods[0]["status"]["conditions"][:1]}
    for pod in pods:
        pod["spec"]["nodeName"] = namespace
    _, live = map(scene.create, pods)
    running = start()
    eventually(shares, [("done", SLICED, 1), ("live", SLICED, 1)])
    label("A100")
    expected = [("done", SLICED, 1), ("live", SLICED, 1), ("live", "A100", 7)]
    eventually(shares, expected)

    running.kill()
    api.delete(node)
    start()
    api.delete(live)
    eventually(lambda: db.tuples(OPEN), [])
    assert shares() == expected


def test_a_crash_takes_back_no_time_and_its_gap_is_named(start, scene, api, db):
    scene.notebook()
    pod = scene.create(holding(make.pod(), ago(0)))
    running = start()
    eventually(lambda: db.tuples(OPEN), [("lab-0", "running", 2)])
    shown_until = db.value("SELECT now()")
    running.kill()
    api.delete(pod)
    restarted_at = db.value("SELECT now()")
    start()
    eventually(lambda: db.tuples(OPEN), [])
    assert db.value("SELECT max(ended_at) FROM reconciler.gpu_usage") >= shown_until
    gaps = """SELECT count(*) FROM reconciler.unwatched_times
              WHERE kind = 'Notebook' AND isfinite(started_at) AND ended_at > $1"""
    eventually(lambda: db.value(gaps, restarted_at), 1)


def test_a_kind_that_is_switched_off_stops_counting_until_it_is_back(start, scene, db):
    def ends():
        return db.tuples("""SELECT ended_at FROM reconciler.gpu_usage
                            UNION ALL SELECT ended_at FROM reconciler.gpu_waits""")

    run = scene.create(make.jobset(jobs=[make.replicated(pods=1, gpus=2)]))
    scene.create(holding(make.worker(0, of=run), ago(60)))
    scene.create(make.jobset(name="next", jobs=[make.replicated(gpus=8)], spec={"suspend": True}))
    running = start()
    eventually(ends, [(None,)] * 2)
    assert running.stop() == 0
    stopped_at = db.value("SELECT stopped_at FROM reconciler.scopes WHERE kind = 'JobSet'")
    assert ends() == [(stopped_at,)] * 2

    running = start()
    eventually(ends, [(None,)] * 2)
    running.kill()
    db.execute("""UPDATE reconciler.scopes
                  SET last_seen_at = last_seen_at - interval '46 s', stopped_at = NULL""")
    assert (None,) not in ends()


def test_a_trainjob_that_is_recorded_later_keeps_its_jobsets_past(start, scene, api, db):
    head = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob"}
    parent = scene.create(head | {"metadata": {"name": "train"}, "spec": {}})
    owner = head | {"name": "train", "uid": parent["metadata"]["uid"], "controller": True}
    jobs = [make.replicated(pods=1, gpus=2)]
    run = scene.create(make.jobset(max_restarts=3, jobs=jobs, ownerReferences=[owner]))
    first = scene.create(holding(make.worker(0, of=run), ago(3600)))
    running = start("--controllers", "jobset")
    error = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    crash = make.pod_status(make.exited(1, ago(0), message=error), "Failed")
    api.set_status(first, crash | {"conditions": first["status"]["conditions"][:1]})
    api.delete(first)
    api.set_status(run, {"restarts": 1})
    second = scene.create(holding(make.worker(0, attempt=1, of=run), ago(0)))
    eventually(lambda: db.tuples(OPEN), [(second["metadata"]["name"], "running", 2)])
    eventually(lambda: db.tuples("SELECT cause FROM reconciler.run_failures"), [("GpuHardware",)])
    assert running.stop() == 0

    start("--controllers", "jobset,trainjob")
    api.delete(second)
    held = """SELECT kind, count(DISTINCT pod), bool_and(ended_at IS NOT NULL),
                     round(extract(epoch FROM sum(gpus * (ended_at - started_at))) / 3600)
              FROM reconciler.gpu_usage GROUP BY kind"""
    eventually(lambda: db.tuples(held), [("TrainJob", 2, True, 2)])
    failures = db.tuples("SELECT kind, attempt, cause FROM reconciler.run_failures")
    assert failures == [("TrainJob", 0, "GpuHardware")]
    assert "kubectl cordon node-1" in cli("get", "nodes", "--database-url", db.url).stdout


def test_a_node_with_a_hardware_fault_is_suspect(start, scene, db):
    running = start()
    run = scene.create(make.jobset(max_restarts=1))
    error = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
    end = make.pod_status(make.exited(1, ago(5), message=error), "Failed")
    scene.create(make.worker(0, end, of=run))
    eventually(lambda: running.metric("reconciler_node_suspect", node="node-1"), 1)
    lines = cli("get", "nodes", "--database-url", db.url).stdout.splitlines()
    assert lines[1].split()[:6] == ["node-1", "1", "1", "1", "1", "GpuHardware"]
    assert lines[-1] == "  kubectl cordon node-1"
