"""Every held device is counted once, whoever owns its pod, and on one watch of pods."""

import json
from collections import Counter

import pytest

from tests.cluster.test_usage import ago, holding
from tests.support import objects as make
from tests.support.accounts import Account
from tests.support.owned_pods import of_deployment, owned, reference
from tests.support.process import cli
from tests.support.waiting import eventually

HELD = "SELECT kind, name, sum(gpus) FROM reconciler.gpu_usage WHERE ended_at IS NULL GROUP BY 1, 2"
TRAINJOB = {"apiVersion": "trainer.kubeflow.org/v1alpha1", "kind": "TrainJob"}


@pytest.fixture
def start_unnamed(launch, cluster, db, namespace):
    def start(*flags, kubeconfig=cluster.kubeconfig):
        return launch(
            "--kubeconfig", kubeconfig, "--database-url", db.url, "--namespace", namespace, *flags
        )

    return start


def owner_of(item):
    meta = item["metadata"]
    return reference(item["kind"], meta["name"], item["apiVersion"]) | {"uid": meta["uid"]}


def batch_job(name, gpus):
    template = make.template(gpus=gpus, restartPolicy="Never")
    head = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}}
    return head | {"spec": {"template": template}}


def test_a_mixed_platform_adds_up_to_its_pods(start_unnamed, scene, api, db):
    running = start_unnamed("--team-label", "team").wait_ready()
    trainjob = owner_of(scene.create(TRAINJOB | {"metadata": {"name": "train"}, "spec": {}}))
    jobs = [make.replicated(pods=1, gpus=2)]
    child = scene.create(make.jobset(jobs=jobs, ownerReferences=[trainjob]))
    stepchild = scene.create(make.jobset(name="eval", jobs=jobs, ownerReferences=[trainjob]))
    scene.notebook()
    scene.create(batch_job("chore", 0))
    sweep = scene.create(batch_job("sweep", 2))
    wanted = [
        make.worker(0, of=child),
        make.worker(0, of=stepchild, name="eval-0"),
        make.pod(),
        owned("sweep-a", owner_of(sweep)),
        owned("alone"),
        of_deployment("serve-a", labels={"team": "nlp"}),
        of_deployment("serve-b", "77ab", labels={"team": "nlp"}),
        owned("ray-0", reference("RayCluster", "ray", "ray.io/v1")),
    ]
    pods = [scene.create(holding(pod, ago(3600))) for pod in wanted]
    scene.create(owned("no-accelerator", gpus=0))
    held = {
        ("TrainJob", "train", 2),
        ("JobSet", "eval", 2),
        ("Notebook", "lab", 2),
        ("Job", "sweep", 2),
        ("Pod", "alone", 2),
        ("Deployment", "serve", 4),
        ("RayCluster", "ray", 2),
    }
    workloads = "SELECT kind, name, gpus_held FROM reconciler.workloads WHERE deleted_at IS NULL"

    def is_counted_once(process):
        eventually(lambda: set(db.tuples(HELD)), held)
        eventually(lambda: Counter(db.tuples(workloads)), Counter(held))
        eventually(lambda: process.metric("reconciler_gpus_held"), 2 * len(pods))

    is_counted_once(running)
    assert running.output.count("resource=pods") + running.output.count('"resource": "pods"') <= 1
    assert {kind for (kind,) in db.tuples("SELECT kind FROM reconciler.runs")} == {
        "TrainJob",
        "JobSet",
        "Job",
    }
    answer = cli("report", "--since", "30m", "--by", "kind", "-o", "json", "--database-url", db.url)
    hours = {group["name"]: group["held"] for group in json.loads(answer.stdout)["groups"]}
    assert hours == pytest.approx({kind: gpus / 2 for kind, _, gpus in held}, rel=0.05)
    teams = "SELECT DISTINCT team FROM reconciler.gpu_usage WHERE kind = 'Deployment'"
    assert db.tuples(teams) == [("nlp",)]

    for pod in pods:
        api.patch(pod, {"metadata": {"labels": {"jobset.sigs.k8s.io/restart-attempt": "3"}}})
        api.patch(pod, {"metadata": {"labels": {"jobset.sigs.k8s.io/restart-attempt": "0"}}})
    is_counted_once(running)
    assert running.stop() == 0
    is_counted_once(start_unnamed("--team-label", "team").wait_ready())


def test_an_owner_comes_back_with_its_next_pod_across_a_restart(start, scene, api, db):
    state = "SELECT kind, reason, deleted_at IS NULL FROM reconciler.workloads"
    running = start("--controllers", "other")
    first = scene.create(holding(of_deployment("a"), ago(60)))
    eventually(lambda: db.tuples(state), [("Deployment", "Running", True)])
    running.kill()
    api.delete(first)
    running = start("--controllers", "other")
    eventually(lambda: db.tuples(state), [("Deployment", "NoPods", False)])
    assert running.stop() == 0
    running = start("--controllers", "other")
    scene.create(holding(of_deployment("b"), ago(0)))
    eventually(lambda: db.tuples(state), [("Deployment", "Running", True)])
    eventually(lambda: db.tuples(HELD), [("Deployment", "serve", 2)])
    assert db.tuples("SELECT DISTINCT kind FROM reconciler.transitions") == [("Deployment",)]
    assert running.metric("reconciler_other_workloads", phase="Running") == 1


def test_a_trainjob_and_its_jobset_count_once_in_the_metrics(start, scene, api):
    running = start("--controllers", "jobset,trainjob", "--stuck-after", "1s")
    trainjob = owner_of(scene.create(TRAINJOB | {"metadata": {"name": "train"}, "spec": {}}))
    run = scene.create(make.jobset(jobs=[make.replicated(pods=1)], ownerReferences=[trainjob]))
    pod = scene.create(make.worker(0, make.pod_status(make.waiting("InvalidImageName")), of=run))
    scene.expect(run, stuck=True)
    eventually(lambda: running.metric("reconciler_stuck", kind="TrainJob"), 1)
    assert running.metric("reconciler_stuck") == 1
    api.set_status(pod, make.crashed(137, ago(0), "OOMKilled"))
    api.set_status(run, {"conditions": [make.condition("Failed", reason="FailedJobs")]})
    api.delete(pod)
    api.delete(run)
    api.delete(TRAINJOB | {"metadata": {"name": "train", "namespace": scene.namespace}})
    eventually(lambda: running.metric("reconciler_jobset_failures_total"), 1)
    eventually(lambda: running.metric("reconciler_trainjob_failures_total"), 1)
    assert running.metric("reconciler_run_failures_total") == 1


def test_kinds_that_were_not_named_cost_a_line_if_they_are_not_allowed(
    start_unnamed, cluster, scene, namespace, tmp_path
):
    account = Account(cluster, namespace, tmp_path)
    only_optional = ("--controllers", "operator", "--optional-controllers", "notebook")
    refused = start_unnamed(*only_optional, kubeconfig=account.kubeconfig)
    eventually(lambda: "[-]rights failed: not allowed" in refused.http("/readyz")[1])
    account.allow(["list", "watch"], ["notebooks", "pods", "events"])
    flags = ("--controllers", "notebook", "--optional-controllers", "pytorchjob,job,other")
    running = start_unnamed(*flags, kubeconfig=account.kubeconfig).wait_ready()
    scene.expect(scene.notebook(), phase="running")
    assert running.output.count("not recorded until we may list") == 2


def test_a_pod_that_has_changed_owners_by_a_restart_counts_once(start, scene, api, db):
    running = start("--controllers", "other")
    pod = scene.create(holding(owned("p", reference("Pool", "old")), ago(3600)))
    eventually(lambda: db.tuples(HELD), [("Pool", "old", 2)])
    assert running.stop() == 0
    api.patch(pod, {"metadata": {"ownerReferences": [reference("Pool", "new")]}})
    start("--controllers", "other")
    eventually(
        lambda: db.tuples("SELECT DISTINCT name FROM reconciler.gpu_usage"), [("new",)], seconds=90
    )
